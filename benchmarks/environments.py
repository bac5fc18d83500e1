"""Does a job cost more in an environment that uv has built than in ours? Building it needs the package index.

Both have the same versions, so any difference is that of running there. The build itself is not timed.
"""

import argparse
import json
import os
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
from timing import TAB_BENCH, median_seconds, print_ratios

import tab_bench

LIBRARIES = ("numpy", "pandas", "pyarrow", "scikit-learn", "scipy")
MODEL = {"model": "sklearn.tree:DecisionTreeClassifier"}
N_ROWS = 2000


def measure(folder: Path, n_jobs: int, repeats: int) -> dict[str, float]:
    """Return the seconds of a whole command with one job, and with `n_jobs`, in each environment."""
    x = np.random.default_rng(0).standard_normal((N_ROWS, 10))
    tab_bench.import_table(x, x[:, 0] * x[:, 1] > 0, name="t", store=folder / "store")
    algs = {"ours": MODEL, "built": MODEL | {"requires": [f"{name}=={version(name)}" for name in LIBRARIES]}}
    (folder / "spec.yaml").write_text(json.dumps({"algs": algs}))
    run = [str(TAB_BENCH), "run", str(folder / "spec.yaml"), "--store", str(folder / "store"), "--workers", "1"]
    subprocess.run([*run, "--dry-run"], check=True, stdout=subprocess.DEVNULL)
    commands = {}
    for size, n_splits in (("one", 1), ("many", n_jobs)):
        for alg in algs:
            commands[f"{alg} {size}"] = [*run, "--algs", alg, "--splits", str(n_splits), "--rerun"]
    return median_seconds(commands, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = os.path.join(folder, "cache")
        seconds = measure(Path(folder), args.jobs, args.repeats)
    print_ratios(
        [
            (f"{args.jobs} jobs in a built environment", seconds["built many"], seconds["ours many"], "s", 1.2),
            ("one job, which is mostly the start", seconds["built one"], seconds["ours one"], "s", 1.2),
        ]
    )


if __name__ == "__main__":
    main()
