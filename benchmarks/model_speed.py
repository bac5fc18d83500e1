"""How long do the built-in models take to fit on one thread, against pytabkit's on the same split?

model_speed.py [CASE...]. It needs ../shared, and $PYTABKIT_PYTHON. Each side stores its own fit time.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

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

os.environ["OMP_NUM_THREADS"] = "1"
rows: list[tuple[str, float, float, str, float | None]] = []
with tempfile.TemporaryDirectory() as folder:
    import_sets(paths := Paths(folder))
    for case, task in ((case, task) for case in sys.argv[1:] or CASES for task in TASKS):
        (model, n_cv, params, target), desc = CASES[case], TaskDescription("real", task)
        TaskCollection(task, [desc]).save(paths)
        config, kind = {"n_tt_splits": 1, "n_cv": n_cv}, next(kind for kind in SETS if task in SETS[kind])
        spec = {"tasks": task, "protocol": config, "algs": {case: {"model": model, "params": params}}}
        (spec_file := Path(folder, "spec.yaml")).write_text(json.dumps(spec))
        ours = run_measured([TAB_BENCH, "run", spec_file, "--store", folder, "--workers", "0"])[1]
        theirs = run_measured(their_command(paths, task, f"their-{case}", MODELS[model], kind, config, params))[1]
        results = (paths.results_alg_task_split(desc, alg, n_cv, "random-split", 0) for alg in (case, f"their-{case}"))
        seconds = [ResultManager.load(result).other_dict["cv"]["fit_time_s"] for result in results]
        rows.append((f"{case} on {task}", seconds[0], seconds[1], "s", target))
        rows += [("  peak memory", ours, theirs, "MiB", 1)] if model == "realmlp" else []
print_ratios(rows)
