"""How long does ranking take against TabArena's bencheval, and how does Elo's time grow with the algorithms?

python benchmarks/ranking.py BENCHEVAL_PYTHON, a Python that has bencheval 0.1.0.
Without one, only the growth is measured.
"""

import json
import os
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from timing import TAB_BENCH, print_ratios, run_measured

from tab_bench.ranking.elo import Contests
from tab_bench.scores.grid import make_grid
from tab_bench.scores.published import load_published
from tab_bench.scores.selection import Selection

Row = tuple[str, float, float, str, float | None]

REPEATS = 5
TIMED = """
import json, sys, time
import pandas as pd
{setup}
results = pd.read_csv(sys.argv[1])
start = time.perf_counter()
elo = {call}
print(json.dumps([time.perf_counter() - start, (elo - elo["m0"]).sort_index().tolist()]))
"""
OURS = "import tab_bench.api.results"
THEIRS = """
from bencheval.evaluator import BenchmarkEvaluator
evaluator = BenchmarkEvaluator(error_col="error", seed_column="split", columns_to_agg_extra=None)
"""
# The shape, the rows left out, both calls, and the highest ratio that meets the target
CASES = {
    "200 x 100 x 10, the leaderboard": (
        (200, 100, 10),
        0,
        "tab_bench.leaderboard(results=results).to_frame()['elo']",
        "evaluator.leaderboard(results)['elo']",
        1 / 3,
    ),
    "50 x 50 x 10 less a row, unfilled Elo": (
        (50, 50, 10),
        1,
        "tab_bench.leaderboard(results=results, missing='pairs').to_frame()['elo']",
        "evaluator.compute_elo(results)['elo']",
        1 / 10,
    ),
}


def write_results(path: Path, shape: tuple[int, int, int], n_left_out: int = 0) -> Path:
    rng, (method, task, split) = np.random.default_rng(0), np.indices(shape).reshape(3, -1)
    by_task = rng.normal(0, 0.2, (shape[0], 1)) + rng.normal(-2, 1, shape[1]) + rng.normal(0, 0.2, shape[:2])
    errors = np.exp(by_task[:, :, None] + rng.normal(0, 0.1, shape)).ravel()
    rows = pd.DataFrame({"method": "m" + method.astype(str), "task": "t" + task.astype(str), "split": split})
    rows.assign(error=errors).iloc[n_left_out:].to_csv(path, index=False)
    return path


def timed(python: str, setup: str, call: str, path: Path) -> tuple[float, float, list[float]]:
    _, memory, output = run_measured([python, "-c", TIMED.format(setup=setup, call=call), path])
    seconds, ratings = json.loads(output)
    return seconds, memory, ratings


def against_bencheval(their_python: str, folder: Path) -> list[Row]:
    rows: list[Row] = []
    for case, (shape, n_left_out, our_call, their_call, target) in CASES.items():
        path = write_results(folder / "results.csv", shape, n_left_out)
        runs = [
            (timed(sys.executable, OURS, our_call, path), timed(their_python, THEIRS, their_call, path))
            for _ in range(REPEATS)
        ]
        np.testing.assert_allclose(runs[0][0][2], runs[0][1][2], atol=0.11)  # it rounds to one decimal
        ours, theirs = (np.median([run[side][:2] for run in runs], axis=0) for side in (0, 1))
        rows += [(case, ours[0], theirs[0], "s", target), ("  peak memory", ours[1], theirs[1], "MiB", None)]
    for shape in ((100, 1000, 10), (1000, 100, 10)):
        path = write_results(folder / "million.csv", shape)
        ranked = [run_measured([TAB_BENCH, "leaderboard", "--from", path])[:2] for _ in range(3)]
        seconds, memory = np.median(ranked, axis=0)
        script = TIMED.format(setup=THEIRS, call="evaluator.leaderboard(results)['elo']")
        their_seconds, their_memory, _ = run_measured([their_python, "-c", script, path])
        name = "a million, {} x {} x {}, whole commands".format(*shape)
        rows += [(name, seconds, their_seconds, "s", None), ("  peak memory", memory, their_memory, "MiB", None)]
    return rows


def elo_cpu_seconds(n_algs: int, folder: Path) -> float:
    """Time the ratings with their intervals, on 50 tasks of 3 splits."""
    selection = Selection(results=write_results(folder / "many.csv", (n_algs, 50, 3)))
    grid = make_grid(load_published(selection), selection)
    with threadpool_limits(1):
        seconds = timeit.repeat(lambda: Contests(grid).ratings_with_interval(), timer=time.process_time, number=1)
    return statistics.median(seconds)


os.environ["OMP_NUM_THREADS"] = "1"
with tempfile.TemporaryDirectory() as temporary:
    many, few = (elo_cpu_seconds(n_algs, Path(temporary)) for n_algs in (3200, 800))
    growth = ("Elo for 3,200 algorithms against 800, CPU time", many, few, "s", 16)
    print_ratios([growth, *(against_bencheval(sys.argv[1], Path(temporary)) if sys.argv[1:] else [])])
