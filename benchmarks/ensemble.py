"""How long does an ensemble of 50 members on 10,000 real rows take, against one `lgbm` fit? It needs ../shared."""

import tempfile
import time

import pandas as pd
from accuracy import SHARED
from timing import print_ratios

import tab_bench
from tab_bench import AlgWrapper, Ensemble, Search
from tab_bench.data.paths import Paths
from tab_bench.run.results import ResultManager
from tab_bench.run.task_execution import RunConfig, TabBenchJobManager

MEMBERS = Search("extra-trees", 50, space={"n_estimators": 3, "min_samples_leaf": {"log_int": [1, 50]}})

rows: list[tuple[str, float, float, str, float | None]] = []
for name, target in (("magic", "class"), ("letter", "class"), ("california_housing", "median_house_value")):
    with tempfile.TemporaryDirectory() as store:
        table = pd.read_csv(SHARED / f"data/tabular/{name}.csv.gz").sample(10_000, random_state=0)
        info, paths = tab_bench.import_table(table, target, name=name, store=store), Paths(store)
        for alg, model in (("lgbm", "lgbm"), ("member", MEMBERS), ("ensemble", Ensemble("member"))):
            start, manager = time.perf_counter(), TabBenchJobManager(paths)
            manager.add_jobs([info], RunConfig(1, save_y_pred=True), alg, AlgWrapper(model))
            assert not manager.run_jobs(workers=0, progress=False).failed
            seconds = time.perf_counter() - start
        fit = ResultManager.load(paths.results_alg_task_split(info.task_desc, "lgbm", 1, "random-split", 0))
        rows.append((f"{name}, from planning to the result", seconds, fit.other_dict["cv"]["fit_time_s"], "s", 1))
print_ratios(rows)
