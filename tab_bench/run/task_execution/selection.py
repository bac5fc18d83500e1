"""Selecting among stored algorithms, under pytabkit's name."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.run.algorithms.algs import AlgWrapper
from tab_bench.run.config import RunConfig
from tab_bench.run.derived import Select
from tab_bench.run.jobs import RunReport
from tab_bench.run.manager import TabBenchJobManager


def run_alg_selection(
    paths: Paths,
    config: RunConfig,
    task_infos: Iterable[TaskInfo],
    target_alg_name: str,
    alg_names: Sequence[str],
    val_metric_name: str,
    tags: Sequence[str] = ("paper",),
    rerun: bool = False,
) -> RunReport:
    manager, wrapper = TabBenchJobManager(paths), AlgWrapper(Select(list(alg_names)))
    manager.add_jobs(task_infos, replace(config, val_metric=val_metric_name), target_alg_name, wrapper, tags, rerun)
    return manager.run_jobs(workers=0, progress=False)
