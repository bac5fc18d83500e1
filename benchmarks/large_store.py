"""How long does a `run` with nothing to do take on 100,000 results, against listing them and one `stat` each?"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import median_seconds, print_ratios
from toy_stores import toy_run

N_ALGS, N_TASKS, N_SPLITS = 20, 100, 50
LIST_AND_STAT = """
import os, sys
folders = [sys.argv[1]]
for _ in range(6):
    folders = [f"{folder}/{name}" for folder in folders for name in os.listdir(folder)]
for folder in folders:
    os.stat(f"{folder}/metrics.yaml")
assert len(folders) == 100_000
"""

with tempfile.TemporaryDirectory() as temporary:
    folder = Path(sys.argv[1] if sys.argv[1:] else temporary)  # a given folder keeps the store for another time
    run = [*toy_run(folder, {f"alg{i}": 0 for i in range(N_ALGS)}, N_TASKS), "--splits", str(N_SPLITS)]
    subprocess.run([*run, "--predictions", "none"], check=True, stdout=subprocess.DEVNULL)
    assert json.loads(subprocess.check_output(run)) == {"done": 0, "skipped": 100_000, "failed": []}
    baseline = [sys.executable, "-c", LIST_AND_STAT, str(folder / "store/results")]
    seconds = median_seconds({"ours": run, "baseline": baseline}, repeats=9)
print_ratios([("a run with nothing to do", seconds["ours"], seconds["baseline"], "s", 2)])
