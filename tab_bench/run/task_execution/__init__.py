"""Adding jobs and running them, under pytabkit's names."""

from tab_bench.run.algorithms.algs import AlgWrapper
from tab_bench.run.config import Limits, RunConfig
from tab_bench.run.executors.local import LocalExecutor
from tab_bench.run.executors.ray import RayExecutor
from tab_bench.run.jobs import RunReport
from tab_bench.run.manager import TabBenchJobManager
from tab_bench.run.task_execution import results
from tab_bench.run.task_execution.selection import run_alg_selection

__all__ = [
    "AlgWrapper",
    "Limits",
    "LocalExecutor",
    "RayExecutor",
    "RunConfig",
    "RunReport",
    "TabBenchJobManager",
    "results",
    "run_alg_selection",
]
