"""How good is the model that `pick` hands over, does it keep its budget, and does its interval hold?

    python benchmarks/picking.py accuracy FLAML_PYTHON [--budget 60] [--tables NAME ...]    # needs ../shared
    python benchmarks/picking.py coverage [--trials 240]

FLAML_PYTHON has `flaml[automl]` and CatBoost. FLAML may start Ray, so run this without a network.
"""

import argparse
import itertools
import json
import pickle
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from known_sources import N_ROWS, SPLITS, TARGETS, Table, draw_table
from sklearn import datasets, metrics, model_selection
from timing import TAB_BENCH, print_machine

import tab_bench
from tab_bench.formatting.tables import shown, text_table

TABLES = Path(__file__).parents[2] / "shared/data/tabular"
# None of these shaped pick's design. On `soybean`, FLAML had not ended after 17 minutes.
NAMES = (
    *("adult", "credit_approval", "sick", "phoneme", "lending_club", "satimage", "eucalyptus"),
    *("california_housing", "abalone", "wine_quality", "hotel_rates", "communities_crime"),
)
BOOSTERS = ("lgbm", "xgb", "catboost")
MOST_SECONDS = 1000  # of any command
N_FRESH_TABLES = 20  # whose rows give a model's true error
FLAML = """
import sys, time
import pandas as pd
from flaml import AutoML
folder, target, task_type, budget = sys.argv[1:]
train, new = pd.read_csv(folder + "/train.csv"), pd.read_csv(folder + "/new.csv")
task = "regression" if task_type == "regression" else "classification"
metric = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}[task_type]
automl = AutoML()
automl.fit(train.drop(columns=target), train[target], task=task, metric=metric, time_budget=float(budget), verbose=0)
if task == "regression":
    predicted = pd.DataFrame({"prediction": automl.predict(new)})
else:
    predicted = pd.DataFrame(automl.predict_proba(new), columns=[f"p_{label}" for label in automl.classes_])
predicted.to_csv(folder + "/flaml.csv", index=False)
"""


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("what", choices=["accuracy", "coverage"])
    parser.add_argument("flaml_python", nargs="?")
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--tables", nargs="+", default=NAMES)
    parser.add_argument("--trials", type=int, default=240)
    args = parser.parse_args()
    warnings.simplefilter("ignore", tab_bench.TabBenchWarning)
    if args.what == "accuracy":
        accuracy(args.flaml_python, args.budget, args.tables)
    else:
        coverage(args.trials)
    print_machine()


def accuracy(flaml_python: str, budget: float, names: Sequence[str]) -> None:
    index = pd.read_csv(TABLES / "index.csv", index_col="name")
    rows = {}
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            rows[name] = on_one_table(index.loc[name], Path(folder), flaml_python, budget)
        print(name, json.dumps(rows[name]), flush=True)
    found = pd.DataFrame.from_dict(rows, orient="index")
    print(text_table([["Table", *found.columns], *([name, *map(shown, row)] for name, row in found.iterrows())]))
    found["the best booster of each table"] = found[list(BOOSTERS)].min(axis=1)
    for other in ("FLAML", *BOOSTERS, "the best booster of each table"):
        ratios = found["pick"] / found[other]
        print(f"Against {other}: {statistics.geometric_mean(ratios):.3f}, lower on {(ratios < 1).sum()} tables")
    used = found["pick_s"] / budget
    print(f"pick took {used.min():.2f} to {used.max():.2f} of its budget (target: at most 1.1)")


def on_one_table(entry: pd.Series, folder: Path, flaml_python: str, budget: float) -> dict[str, float]:
    table = pd.read_csv(TABLES / entry.file)
    classes = None if entry.task_type == "regression" else table[entry.target]
    train, held_back = model_selection.train_test_split(table, test_size=0.2, random_state=0, stratify=classes)
    y, new = held_back[entry.target], held_back.drop(columns=entry.target)
    train.to_csv(folder / "train.csv", index=False)
    new.to_csv(folder / "new.csv", index=False)

    task_type = "regression" if classes is None else "classification"
    options = ["--target", entry.target, "--task-type", task_type, "--budget", budget, "--out", "model.pkl"]
    pick_seconds = seconds_of([TAB_BENCH, "pick", "train.csv", *options, "--store", "store"], folder)
    flaml_seconds = seconds_of([flaml_python, "-c", FLAML, folder, entry.target, entry.task_type, budget], folder)
    seconds_of([TAB_BENCH, "predict", "model.pkl", "new.csv", "--out", "pick.csv"], folder)
    from_file = pd.read_csv(folder / "pick.csv")
    in_memory = predictions_of(pickle.loads((folder / "model.pkl").read_bytes()), pd.read_csv(folder / "new.csv"))
    errors = {"pick": error_of(y, from_file), "FLAML": error_of(y, pd.read_csv(folder / "flaml.csv"))}
    for booster in BOOSTERS:
        errors[booster] = error_of(y, predictions_of(tab_bench.fit(booster, "train", folder / "store"), new))
    file_differs_by = np.abs(from_file[in_memory.columns] - in_memory).max(axis=None)
    return errors | {"pick_s": pick_seconds, "FLAML_s": flaml_seconds, "file_differs_by": float(file_differs_by)}


def seconds_of(command: list[Any], folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), cwd=folder, check=True, stdout=subprocess.DEVNULL, timeout=MOST_SECONDS)
    return time.perf_counter() - start


def predictions_of(model: Any, rows: pd.DataFrame) -> pd.DataFrame:
    if not hasattr(model, "classes_"):
        return pd.DataFrame({"prediction": model.predict(rows)})
    return pd.DataFrame(model.predict_proba(rows), columns=[f"p_{label}" for label in model.classes_])


def error_of(y: pd.Series, predicted: pd.DataFrame) -> float:
    """Our default metrics, as scikit-learn computes them."""
    probabilities = predicted.filter(regex="^p_").sort_index(axis=1)
    if probabilities.empty:
        return metrics.root_mean_squared_error(y, predicted["prediction"]) / y.std(ddof=0)
    columns = "p_" + y.astype(str)
    if probabilities.shape[1] == 2:
        return 1 - metrics.roc_auc_score(columns == probabilities.columns[1], probabilities.iloc[:, 1])
    return metrics.log_loss(columns, probabilities, labels=probabilities.columns)


def coverage(n_trials: int) -> None:
    sources = [*itertools.product(SPLITS, TARGETS), *itertools.product(["curved"], TARGETS)]
    trials = [(*source, seed) for seed, source in zip(range(n_trials), itertools.cycle(sources), strict=False)]
    with ProcessPoolExecutor() as pool:
        places = list(pool.map(place_of_truth, *zip(*trials, strict=True)))
    found = pd.DataFrame(trials, columns=["rows", "target", "seed"]).assign(place=places)
    for column in ("rows", "target"):
        print(pd.crosstab(found[column], found["place"], normalize="index", margins=True).round(3), end="\n\n")
    print(f"Held in {places.count('held') / n_trials:.1%} of {n_trials} trials (target: 92 %)")


def place_of_truth(rows: str, target: str, seed: int) -> str:
    """Say where the true error of the model that is handed over lies. The quick models keep a trial short."""
    rng = np.random.default_rng(seed)
    frame, options = draw(rows, target, rng)
    without = ["*boost*", "realmlp", "xgb", "rf", "extra-trees", "hist-gbt"]
    with tempfile.TemporaryDirectory() as store:
        found = tab_bench.pick(frame, "y", budget=4, without=without, workers=0, store=store, **options)
    fresh = pd.concat([draw(rows, target, rng).frame for _ in range(N_FRESH_TABLES)], ignore_index=True)
    truth = error_of(fresh["y"], predictions_of(found.model, fresh))
    if not found.low < found.high:
        return "no interval"
    return "below" if truth < found.low else "above" if truth > found.high else "held"


def draw(rows: str, target: str, rng: np.random.Generator) -> Table:
    """On curved tables, a model still gains much from more rows."""
    if rows != "curved":
        return draw_table(rows, target, rng)
    x, y = datasets.make_friedman1(N_ROWS, noise=1, random_state=int(rng.integers(2**32)))
    labels = {"regression": y, "balanced": y > 14.4, "rare": y > 22.5}
    return Table(pd.DataFrame(x).add_prefix("x").assign(y=labels[target]), {})


if __name__ == "__main__":
    main()
