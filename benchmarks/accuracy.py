"""Are the tuned boosters and the networks as accurate as pytabkit's, on the same splits of real tables?

accuracy.py STORE [MODEL...]. It needs ../shared, and $PYTABKIT_PYTHON. Both sides resume, so it can be stopped.
The sets, caps and splits were fixed before the first measurement.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import t as student
from timing import Command, print_machine

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskCollection, TaskInfo
from tab_bench.formatting.tables import text_table
from tab_bench.importers.options import ReadOptions
from tab_bench.importers.tables import tasks_from_index
from tab_bench.run.results import ResultManager
from tab_bench.run.task_execution import AlgWrapper, RunConfig, TabBenchJobManager

ROOT = Path(__file__).absolute().parents[1]
SHARED = ROOT.parent / "shared"
SETS = {
    "CLASS": ["credit_g", "credit_approval", "sick", "phoneme", "segment", "soybean", "eucalyptus", "yeast"],
    "REG": ["concrete", "abalone", "ames", "wine_quality"],
}


class Rival(NamedTuple):
    wrapper: str
    preset: str
    n_splits: int
    max_trainval: int  # keeps the networks affordable on a CPU; the other rows are test rows


MODELS = {
    "lgbm": Rival("LGBM", "LGBM_TD", 3, 1400),
    "xgb": Rival("XGB", "XGB_TD", 3, 1400),
    "catboost": Rival("CatBoost", "CB_TD", 3, 1400),
    "realmlp": Rival("NN", "RealMLP_TD", 6, 1400),
    "realmlp-s": Rival("NN", "RealMLP_TD_S", 3, 1400),
    "tabm": Rival("TabM", "TABM_D", 2, 680),
}


def import_sets(paths: Paths) -> None:
    """pytabkit's networks take no missing numbers, so both sides get the median for them."""
    with tasks_from_index(SHARED / "data/tabular/index.csv", "real", ReadOptions()) as tasks:
        for kind, names in SETS.items():
            chosen = [task for task in tasks if task.task_info.task_desc.task_name in names]
            for task in chosen:
                x = task.ds.x_cont
                medians = np.nanmedian(np.where(np.isnan(x).all(axis=0), 0, x), axis=0)
                task.ds.tensors["x_cont"] = np.where(np.isnan(x), medians, x)
                task.save(paths)
            TaskCollection(kind, [task.task_info.task_desc for task in chosen]).save(paths)


def their_command(
    paths: Paths, collection: str, alg: str, rival: Rival, kind: str, config: dict[str, Any], params: dict[str, Any]
) -> Command:
    run = {"model": rival.wrapper, "preset": f"{rival.preset}_{kind}", "params": {**params, "use_gpu": False}}
    script: Command = [os.environ["PYTABKIT_PYTHON"], ROOT / "tests/compat/run_pytabkit.py"]
    return [
        SHARED / "tools/loopback-only",
        *script,
        paths.base(),
        collection,
        json.dumps({alg: {**run, "config": config}}),
    ]


def run_theirs(paths: Paths, name: str, config: dict[str, Any]) -> None:
    for kind in SETS:
        command = their_command(paths, kind, f"their-{name}", MODELS[name], kind, config, {})
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env={**os.environ, "OMP_NUM_THREADS": "1"})


def measured(paths: Paths, alg: str, infos: list[TaskInfo], n_splits: int) -> np.ndarray:
    """Return (tasks, splits) test errors."""
    errors = np.empty((len(infos), n_splits))
    for i, split in np.ndindex(errors.shape):
        folder = paths.results_alg_task_split(infos[i].task_desc, alg, 1, "random-split", split)
        values = ResultManager.load(folder, load_preds=False).metrics_dict["cv"]["test"]["1"]["0"]
        errors[i, split] = values["class_error" if infos[i].get_n_classes() else "nrmse"]
    return errors


def compare(paths: Paths, name: str) -> list[str]:
    rival, infos = MODELS[name], TaskCollection.from_source("real", paths).load_infos(paths)
    config: dict[str, Any] = {"n_tt_splits": rival.n_splits, "max_trainval_samples": rival.max_trainval}
    run_theirs(paths, name, config)
    manager = TabBenchJobManager(paths)
    manager.add_jobs(infos, RunConfig(**config), name, AlgWrapper(name))
    manager.run_jobs(workers=1)
    ours, theirs = (measured(paths, alg, infos, rival.n_splits) for alg in (name, f"their-{name}"))
    logs = (np.log(ours + 0.01) - np.log(theirs + 0.01)).mean(axis=1)
    margin = student.ppf(0.975, len(logs) - 1) * logs.std(ddof=1) / np.sqrt(len(logs))
    ratio, low, high = np.exp(logs.mean() + np.array([0, -margin, margin]))
    verdict = "yes" if low <= 1.02 and high < 1.08 else "NO"
    return [name, str(rival.n_splits), f"{ratio:.3f}", f"{low:.3f} to {high:.3f}", verdict]


if __name__ == "__main__":
    store = Paths(sys.argv[1])
    if not store.task_collection("REG").exists():
        import_sets(store)
    rows = [compare(store, name) for name in sys.argv[2:] or MODELS]
    print(text_table([["Model", "Splits", "Our error over theirs", "95 % interval", "Met"], *rows]))
    print_machine()
