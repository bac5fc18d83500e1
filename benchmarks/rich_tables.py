"""`hist-gbt` with its defaults against skrub's `tabular_pipeline`, on two tables with text and timestamps.

skrub runs by hand, on `pandas.read_csv`'s reading of each file and on our training and test rows.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import root_mean_squared_error
from skrub import tabular_pipeline

import tab_bench
from tab_bench.data.paths import Paths
from tab_bench.reporting.export import split_rows
from tab_bench.run.config import RunConfig

FOLDER = Path(__file__).parents[2] / "shared/data/rich"
TABLES = {
    "employee_salaries": ("current_annual_salary", []),
    "bike_hours": ("cnt", ["instant", "casual", "registered"]),
}
N_SPLITS = 10


def skrub_error(frame: pd.DataFrame, target: str, train_rows: list[int], test_rows: list[int]) -> float:
    x, y = frame.drop(columns=target), frame[target]
    model = tabular_pipeline("regressor").fit(x.iloc[train_rows], y.iloc[train_rows])
    return root_mean_squared_error(y.iloc[test_rows], model.predict(x.iloc[test_rows]))


def main() -> None:
    warnings.simplefilter("ignore", tab_bench.TabBenchWarning)
    np.random.seed(0)
    for name, (target, leaks) in TABLES.items():
        path = FOLDER / f"{name}.csv.gz"
        with tempfile.TemporaryDirectory() as store:
            info = tab_bench.import_table(path, target, drop=leaks, store=store)
            board = tab_bench.benchmark(["hist-gbt"], n_splits=N_SPLITS, metric="rmse", store=store, progress=False)
            splits = [split_rows(Paths(store), info, RunConfig(N_SPLITS), index) for index in range(N_SPLITS)]
        ours = board.to_dict()["by_task"][0]["error"]
        frame = pd.read_csv(path).drop(columns=leaks)
        theirs = np.mean([skrub_error(frame, target, split["folds"][0]["train"], split["test"]) for split in splits])
        print(f"{name}: RMSE {ours:,.1f}, skrub {theirs:,.1f}, ratio {ours / theirs:.3f} (target: at most 1.03)")


if __name__ == "__main__":
    main()
