"""Runs on loopback alone: pytabkit and we import the recorded OpenML tasks into one store, with the same steps."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from fake_servers import serving

from tab_bench.data.paths import Paths
from tab_bench.importers.downloads import Batch, Server
from tab_bench.importers.openml import Steps, import_openml

store, python, replay = sys.argv[1:]
task_ids = [3, 59, 1882, 900561, 900062, 940945, 942585]
with serving(runpy.run_path(replay)["Handler"]) as server:
    options = json.dumps({"normalize_y": True, "min_n_samples": 120, "max_n_samples": 200})
    theirs = [python, Path(__file__).with_name("import_with_pytabkit.py"), store, server.url, options]
    subprocess.run([*theirs, *map(str, task_ids)], check=True)
    steps = Steps(standardise=True, min_rows=120, max_rows=200)
    import_openml(Batch(Paths(store), "ours", None), Server(server.url), task_ids=task_ids, steps=steps)
