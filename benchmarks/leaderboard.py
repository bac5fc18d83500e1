"""How long does a repeated leaderboard over 10,000 results take, against listing and reading their files?"""

import shutil
import subprocess
import sys
import tempfile
import time

import numpy as np
from timing import TAB_BENCH, Command, median_seconds, print_ratios

import tab_bench
from tab_bench import AlgWrapper

N_ALGS, N_TASKS, N_SPLITS = 20, 50, 10
READ_FILES = """
import os, sys
for folder, _, names in os.walk(sys.argv[1]):
    for name in names:
        if name in sys.argv[2:]:
            with open(os.path.join(folder, name), "rb") as file:
                file.read()
"""


class Noisy:
    """Guesses from the first feature. More noise makes a worse algorithm, so that there is something to rank."""

    def __init__(self, noise: float) -> None:
        self.noise = noise

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        """There is nothing to learn."""

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-x[:, 0] - np.random.normal(0, self.noise, len(x))))


with tempfile.TemporaryDirectory() as store:
    tables = np.random.default_rng(0).normal(size=(N_TASKS, 200, 10))
    tasks = {f"t{i}": (x, x[:, 0] + x[:, 1] > 0) for i, x in enumerate(tables)}
    algs = {f"alg{i}": AlgWrapper.of(Noisy(0.1 * i)) for i in range(N_ALGS)}
    tab_bench.benchmark(algs, tasks, n_splits=N_SPLITS, store=store, workers=0)
    shutil.rmtree(f"{store}/cache")
    read: Command = [sys.executable, "-c", READ_FILES, f"{store}/results", "metrics.yaml"]
    rank: Command = [TAB_BENCH, "leaderboard", "--store", store]
    start = time.perf_counter()
    subprocess.run(rank, check=True, stdout=subprocess.DEVNULL)
    first = time.perf_counter() - start
    commands = {"metrics": read, "all": [*read, "other.msgpack.gz", "run.json", "y_preds_cv.npz"], "ours": rank}
    seconds = median_seconds(commands, repeats=11)
print_ratios(
    [
        ("repeated, against reading each metrics.yaml", seconds["ours"], seconds["metrics"], "s", 2),
        ("repeated, against reading all their files", seconds["ours"], seconds["all"], "s", 2),
        ("without a cache, against reading each metrics.yaml", first, seconds["metrics"], "s", None),
    ]
)
