"""Compare a few baselines on a collection: `python scripts/run_experiments.py COLLECTION`.

Copy this file, and change the algorithms. The store is $TAB_BENCH_DATA_BASE_FOLDER, else ./tab_bench_data.
"""

import argparse
import sys

import tab_bench
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskCollection
from tab_bench.run.task_execution import AlgWrapper, RunConfig, TabBenchJobManager

ALGS = {
    "constant": AlgWrapper.of("constant"),
    "linear": AlgWrapper.of("linear"),
    "forest": AlgWrapper.of("rf", {"n_estimators": 300}),
    "hist-gbt": AlgWrapper.of("hist-gbt"),
}


def main(collection: str, n_splits: int) -> int:
    paths = Paths.from_env_variables()
    task_infos = TaskCollection.from_name(collection, paths).load_infos(paths)
    manager = TabBenchJobManager(paths)
    config = RunConfig(n_tt_splits=n_splits, save_y_pred=True, val_metric="classification=cross_entropy")
    for name, wrapper in ALGS.items():
        manager.add_jobs(task_infos, config, name, wrapper, tags=["baseline"])
    report = manager.run_jobs()
    print(tab_bench.leaderboard(paths, tasks=collection, algs=ALGS, n_splits=n_splits))
    return 1 if report.failed else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection")
    parser.add_argument("--splits", type=int, default=10)
    args = parser.parse_args()
    try:
        sys.exit(main(args.collection, args.splits))
    except tab_bench.InputError as error:
        parser.exit(2, f"error: {error}\n")
