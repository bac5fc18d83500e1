"""Does anything get lost, torn or mixed when 4 racing runners and their workers are killed at random moments?

After each kill, every result that was there must be the same folder still, and each new one must equal a calm run's.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from timing import TAB_BENCH, print_machine
from toy_stores import toy_run

N_KILLS, N_RUNNERS = int(sys.argv[1]) if sys.argv[1:] else 1000, 4
ALGS, N_TASKS, SPLITS = {"a": 0, "b": 0.005, "c": 0.02}, 5, ["--splits", "40"]
PATTERN = "results/*/*/*/*/*/[0-9]*"


def content(result: Path) -> tuple[object, ...]:
    """Everything of a result that does not depend on when it ran."""
    record = json.loads((result / "run.json").read_bytes())
    files = [(result / name).read_bytes() for name in ("metrics.yaml", "y_preds_cv.npz")]
    return *files, record["key"], record["fingerprints"], sorted(path.name for path in result.iterdir())


def summaries(store: Path) -> dict[Path, bytes]:
    return {path.relative_to(store): path.read_bytes() for path in store.glob("result_summaries/*/*/*/*/metrics.*")}


def storm(folder: Path, calm: Path, tally: Counter[str]) -> None:
    """Kill until the store is full, or there have been enough kills."""
    command, store = [*toy_run(folder, ALGS, N_TASKS), *SPLITS, "--workers", "1", "--retry"], folder / "store"
    seen: dict[Path, int] = {}
    with open(folder / "errors", "a") as errors:

        def start() -> psutil.Popen:
            return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)

        runners = [start() for _ in range(N_RUNNERS)]
        while tally["runners killed"] + tally["workers killed"] < N_KILLS and len(seen) < len(expected):
            time.sleep(rng.uniform(0, 0.6))
            runners = [runner if runner.poll() is None else start() for runner in runners]
            runner = rng.choice(runners)
            with suppress(psutil.NoSuchProcess):
                workers = [child for child in runner.children(recursive=True) if not child.children()]
                victim = rng.choice(workers) if workers and rng.random() < 0.6 else runner
                victim.kill()
                tally["runners killed" if victim is runner else "workers killed"] += 1
            now = {path.relative_to(store): path.stat().st_ino for path in store.glob(PATTERN)}
            tally["lost or replaced"] += len(seen.items() - now.items())
            tally["torn or mixed"] += sum(content(store / key) != expected[key] for key in now.keys() - seen)
            seen = now
        for runner in runners:
            runner.wait()
    subprocess.run(command, check=True, capture_output=True)
    verdict = json.loads(subprocess.run([TAB_BENCH, "verify", "--store", store, "--json"], capture_output=True).stdout)
    tally["results"] += verdict["recomputed"]
    tally["problems that verify finds"] += len(verdict["problems"])
    tally["final results unlike the calm run's"] += sum(
        content(store / key) != calm_content for key, calm_content in expected.items()
    )
    tally["stores with other summaries"] += summaries(store) != summaries(calm)
    tally["tracebacks"] += (folder / "errors").read_text().count("Traceback")


rng, tally = random.Random(0), Counter[str]()
with tempfile.TemporaryDirectory() as top:
    subprocess.run([*toy_run(Path(top), ALGS, N_TASKS), *SPLITS, "--workers", "0"], check=True, capture_output=True)
    calm_store = Path(top, "store")
    expected = {path.relative_to(calm_store): content(path) for path in calm_store.glob(PATTERN)}
    while tally["runners killed"] + tally["workers killed"] < N_KILLS:
        with tempfile.TemporaryDirectory() as own_folder:
            storm(Path(own_folder), calm_store, tally)
for name, number in tally.items():
    print(f"{number:6,}  {name}")
print_machine()
sys.exit(any(number for name, number in tally.items() if not name.endswith(("killed", "results"))))
