"""How long do commands take on a large store, against a `stat` of each folder of splits and one Parquet file?

    python benchmarks/large_store.py [FOLDER] [--results 100000 1000000]

A given folder keeps the stores for another time. A million results need a million inodes and 5 GB.
Each figure is the CPU time of a whole process, and the median of a few.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

N_TASKS, N_SPLITS = 100, 50
MODELS = ("constant", "linear", "knn")
N_REAL_SPLITS = 3
REPEATS = 3
MOST_RATIO, MOST_MB, MOST_GROWTH = 3, 600, 12

# `read_table` is the usual call. `ParquetFile` imports less, and is the least that any reader could spend.
BASELINE = f"""
import os, sys
from pyarrow.parquet import ParquetFile, read_table
path = sys.argv[1] + "/errors.parquet"
errors = ParquetFile(path).read() if "lean" in sys.argv else read_table(path)
for alg in os.listdir(sys.argv[1] + "/store/results"):
    for task in range({N_TASKS}):
        os.stat(f"{{sys.argv[1]}}/store/results/{{alg}}/custom/t{{task}}/1-fold/random-split")
"""
COUNTING_OPENS = """
import atexit, runpy, sys
opened = []
sys.addaudithook(lambda event, args: event == "open" and "/store/results/" in str(args[0]) and opened.append(1))
atexit.register(lambda: print(len(opened)))
runpy.run_module("tab_bench", run_name="__main__")
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--results", nargs="+", type=int, default=[100_000, 1_000_000])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        by_size = {size: measure_store((args.folder or Path(temporary)) / str(size), size) for size in args.results}
    smallest, largest = min(by_size), max(by_size)
    if smallest < largest:
        print(f"\n{largest:,} against {smallest:,} results (at ten times as many, at most {MOST_GROWTH} times)")
        for name, cost in by_size[largest].items():
            print(f"  {name:<34}{cost.seconds / by_size[smallest][name].seconds:6.1f} times")


def measure_store(folder: Path, n_results: int) -> dict[str, Cost]:
    if not (folder / "errors.parquet").exists():
        # In another process, since Linux counts the memory of this one into the peak of those that it starts.
        builder = multiprocessing.get_context("spawn").Process(target=build, args=(folder, n_results))
        builder.start()
        builder.join()
    store = ["--store", folder / "store"]
    tab_bench = [sys.executable, "-m", "tab_bench"]
    run = [*tab_bench, "run", folder / "spec.yaml", "--splits", N_SPLITS, "--predictions", "none", "--json", *store]
    commands = {
        "baseline": [sys.executable, "-c", BASELINE, folder],
        "lean baseline": [sys.executable, "-c", BASELINE, folder, "lean"],
        "status": [*tab_bench, "status", "--json", *store],
        "run with nothing to do": run,
        "repeated leaderboard": [*tab_bench, "leaderboard", *store],
    }
    cost_of(commands["status"])  # folders that an earlier measurement left young have settled since
    rounds = [{name: cost_of(command) for name, command in commands.items()} for _ in range(REPEATS)]
    costs = {name: statistics.median_low(of_round[name] for of_round in rounds) for name in commands}
    assert json.loads(costs["status"].output)["done"] == n_results
    assert json.loads(costs["run with nothing to do"].output)["skipped"] == n_results

    # A real run does five jobs again for every tenth algorithm.
    for alg in sorted((folder / "store/results").iterdir())[::10]:
        for task in range(5):
            shutil.rmtree(alg / f"custom/t{task}/1-fold/random-split/{N_SPLITS - 1}")
    assert json.loads(cost_of([*run, "--workers", 0]).output)["done"] > 0
    costs["first leaderboard after a run"] = cost_of(commands["repeated leaderboard"])
    print(f"\n{n_results:,} results (at most {MOST_RATIO} times the baseline, and under {MOST_MB} MB)")
    for name, cost in costs.items():
        usual, lean = (cost.seconds / costs[baseline].seconds for baseline in ("baseline", "lean baseline"))
        print(f"  {name:<34}{cost.seconds:6.2f} s {cost.megabytes:6.0f} MB {usual:6.1f} times ({lean:.1f} the lean)")

    counting = [sys.executable, "-c", COUNTING_OPENS]
    for name, out in (("export scores", "scores.csv"), ("report", "report")):
        cost = costs[name] = cost_of([*counting, *name.split(), "--out", folder / out, *store])
        n_opened = cost.output.split()[-1]
        print(
            f"  {name:<34}{cost.seconds:6.2f} s {cost.megabytes:6.0f} MB, opens {n_opened} files of results", flush=True
        )
    return costs


def cost_of(command: list[object]) -> Cost:
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)


def build(folder: Path, n_results: int) -> None:
    """Make a store whose results are hard links to a few real ones of the same model and task."""
    import numpy as np
    import pandas as pd

    import tab_bench
    from tab_bench.store import index
    from tab_bench.store.results import read_result

    shutil.rmtree(folder, ignore_errors=True)
    real, store = folder / "real", folder / "store"
    algs = {f"alg{i}": MODELS[i % len(MODELS)] for i in range(n_results // (N_TASKS * N_SPLITS))}
    folder.mkdir(parents=True)
    (folder / "spec.yaml").write_text(json.dumps({"algs": {name: {"model": model} for name, model in algs.items()}}))
    tables = np.random.default_rng(0).normal(size=(N_TASKS, 100, 4))
    tasks = {f"t{i}": (x[:, 1:], x[:, 0] + x[:, 1] > 0) for i, x in enumerate(tables)}
    known = {}

    def read_each_link_once(result: str, n_cv: int) -> object:
        inode = os.stat(f"{result}/run.json").st_ino
        if inode not in known:
            known[inode] = read_result(result, n_cv)
        return known[inode]

    with mock.patch("os.fsync"):
        tab_bench.benchmark(list(MODELS), tasks, n_splits=N_REAL_SPLITS, store=real, workers=0, progress=False)
        shutil.copytree(real / "tasks", store / "tasks")
        shutil.copy(real / "store.yaml", store)
        random.seed(0)
        for name, model in algs.items():
            shutil.copytree(real / "algs" / model, store / "algs" / name)
            link_results(real / "results" / model, store / "results" / name)
        with mock.patch.object(index, "read_result", read_each_link_once):
            for name in algs:
                write_summaries_and_index(store, name)
    time.sleep(index.SETTLED_AFTER_SECONDS)
    cost_of([sys.executable, "-m", "tab_bench", "export", "scores", "--out", folder / "scores.csv", "--store", store])
    errors = pd.read_csv(folder / "scores.csv", usecols=["method", "task", "split", "error"])
    errors.to_parquet(folder / "errors.parquet")


def link_results(real: Path, target: Path) -> None:
    for task in range(N_TASKS):
        series = f"custom/t{task}/1-fold/random-split"
        (target / series).mkdir(parents=True)
        for split in range(N_SPLITS):
            source, result = f"{real}/{series}/{random.randrange(N_REAL_SPLITS)}", f"{target}/{series}/{split}"
            os.mkdir(result)
            for name in ("metrics.yaml", "other.msgpack.gz", "run.json"):
                os.link(f"{source}/{name}", f"{result}/{name}")


def write_summaries_and_index(folder: Path, alg: str) -> None:
    """Do what a runner does as each series ends, and at its end."""
    from tab_bench.data.paths import Paths
    from tab_bench.data.tasks import list_tasks
    from tab_bench.store.store import Store
    from tab_bench.store.summaries import Summariser

    store = Store(Paths(folder))
    summariser = Summariser(store, alg)
    for task in list_tasks(store.paths):
        summariser.refresh(task, 1)
    store.index.complete(alg)


if __name__ == "__main__":
    main()
