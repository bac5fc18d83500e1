"""How long do the built-in models take to fit on one thread, against pytabkit's on the same split?

It needs ../shared, and $PYTABKIT_PYTHON. Each side stores its own fit time.
"""

import argparse
import itertools
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import MODELS, SETS, import_sets, their_command
from timing import TAB_BENCH, print_ratios, run_measured

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskCollection, TaskDescription
from tab_bench.run.results import ResultManager

TASKS = ("segment", "abalone")
# The model, its folds and parameters, and the highest ratio that meets the target
CASES: dict[str, tuple[str, int, dict[str, Any], float]] = {
    "realmlp": ("realmlp", 1, {"n_epochs": 64}, 0.5),
    "realmlp-5": ("realmlp", 5, {"n_epochs": 32}, 0.5),
    "tabm": ("tabm", 1, {"n_epochs": 3}, 1),
    **{name: (name, 1, {}, 1) for name in ("lgbm", "xgb", "catboost")},
}


def fit_once(case: str, task: str) -> list[float]:
    """Return our seconds and theirs, and then our peak memory and theirs."""
    (model, n_cv, params, _), desc = CASES[case], TaskDescription("real", task)
    config, kind = {"n_tt_splits": 1, "n_cv": n_cv}, next(kind for kind in SETS if task in SETS[kind])
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(tables, folder, dirs_exist_ok=True)
        TaskCollection(task, [desc]).save(paths := Paths(folder))
        spec = {"tasks": task, "protocol": config, "algs": {"ours": {"model": model, "params": params}}}
        spec["val_metric"] = "classification=class_error"  # pytabkit's default
        (spec_file := Path(folder, "spec.yaml")).write_text(json.dumps(spec))
        ours = run_measured([TAB_BENCH, "run", spec_file, "--store", folder, "--workers", "0"])[1]
        theirs = run_measured(their_command(paths, task, "theirs", MODELS[model], kind, config, params))[1]
        results = (paths.results_alg_task_split(desc, alg, n_cv, "random-split", 0) for alg in ("ours", "theirs"))
        return [*(ResultManager.load(result).other_dict["cv"]["fit_time_s"] for result in results), ours, theirs]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
parser.add_argument("--repeats", type=int, default=3)
args = parser.parse_args()
os.environ["OMP_NUM_THREADS"] = "1"
rows: list[tuple[str, float, float, str, float | None]] = []
with tempfile.TemporaryDirectory() as tables:
    import_sets(Paths(tables))
    for case, task in itertools.product(args.cases, TASKS):
        figures = np.median([fit_once(case, task) for _ in range(args.repeats)], axis=0)
        rows.append((f"{case} on {task}", figures[0], figures[1], "s", CASES[case][3]))
        rows += [("  peak memory", figures[2], figures[3], "MiB", 1)] if CASES[case][0] == "realmlp" else []
print_ratios(rows)
