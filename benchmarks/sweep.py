"""What does the runner cost on cheap jobs, against the bare fits and against pytabkit's runner?

It needs ../shared, whose pytabkit_sweep.py times both. pytabkit takes part if $PYTABKIT_PYTHON names a Python that
has it. Every run starts from a store with tasks and no results, and includes the start of Python.
"""

import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
from timing import TAB_BENCH, Command, print_ratios

import tab_bench

SHARED = Path(__file__).absolute().parents[2] / "shared"
PEER_SCRIPT = SHARED / "peers/pytabkit_sweep.py"
OFFLINE = SHARED / "tools/loopback-only"
REPEATS = 3
SPEC = """
algs:
  dummy: {model: "%s"}
  lgbm: {model: lgbm-d, params: {n_estimators: 50, learning_rate: 0.1, num_leaves: 31}}
"""


def ours(n_tasks: int, n_splits: int, dummy: str = "constant", on_ray: bool = False) -> tuple[float, float]:
    """Return the seconds, and the peak PSS of the process tree in MB."""
    task_arrays = runpy.run_path(str(PEER_SCRIPT))["task_arrays"]
    with tempfile.TemporaryDirectory() as store:
        for i in range(n_tasks):
            tab_bench.import_table(*task_arrays(i, 1000), name=f"t{i:03d}", store=store)
        (spec := Path(store, "spec.yaml")).write_text(SPEC % dummy)
        command: Command = [TAB_BENCH, "run", spec, "--store", store, "--splits", str(n_splits), "--json"]
        command = [OFFLINE, *command, "--ray", "local"] if on_ray else [*command, "--workers", "2"]
        start, peak = time.perf_counter(), 0
        runner = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        while True:
            try:
                report = json.loads(runner.communicate(timeout=0.5)[0])
                break
            except subprocess.TimeoutExpired:
                with suppress(psutil.Error):
                    tree = psutil.Process().children(recursive=True)
                    peak = max(peak, sum(process.memory_full_info().pss for process in tree))
        seconds = time.perf_counter() - start
    assert report["done"] == 2 * n_tasks * n_splits, report
    return seconds, peak / 2**20


def theirs(python: Command, modes: list[str], n_tasks: int, n_splits: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as store:
        for mode in modes:
            command = [*python, PEER_SCRIPT, store, "--mode", mode, "--tasks", str(n_tasks), "--splits", str(n_splits)]
            report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])
    assert report["jobs"] == 2 * n_tasks * n_splits, report
    return report["wall_s"], report["peak_pss_mb"]


if not PEER_SCRIPT.exists():
    sys.exit(f"{PEER_SCRIPT} is absent, so there is nothing to compare with.")
peer = os.environ.get("PYTABKIT_PYTHON")
runs = defaultdict(list)
for _ in range(REPEATS):
    runs["bare 400"].append(theirs([sys.executable], ["bare"], 20, 10))
    runs["ours 400"].append(ours(20, 10))
    runs["estimator 400"].append(ours(20, 10, "sklearn.dummy:DummyClassifier"))
    runs["ray 400"].append(ours(20, 10, on_ray=True))
    if peer:
        runs["pytabkit 100"].append(theirs([OFFLINE, peer], ["make", "runner"], 10, 5))
        runs["ours 100"].append(ours(10, 5))
seconds, megabytes = (
    {name: statistics.median(run[i] for run in measured) for name, measured in runs.items()} for i in (0, 1)
)
rows = [
    ("400 jobs, against the bare fits", seconds["ours 400"], seconds["bare 400"], "s", 1.5),
    ("the same, with sklearn's DummyClassifier", seconds["estimator 400"], seconds["bare 400"], "s", 1.5),
    ("400 jobs on Ray, with its start", seconds["ray 400"], seconds["bare 400"], "s", None),
]
if peer:
    rows.append(("100 jobs, against pytabkit", seconds["ours 100"], seconds["pytabkit 100"], "s", 1 / 8))
    rows.append(("their peak memory (PSS)", megabytes["ours 100"], megabytes["pytabkit 100"], "MB", 1 / 4))
print_ratios(rows)
