"""`add_jobs` plans and checks without writing anything; `run_jobs` does the work."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tab_bench.data.common import ABX, as_list, check_name
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import Task, TaskDescription, TaskInfo
from tab_bench.errors import InputError, about, count, warn, whole_number
from tab_bench.run.algs import Algorithm, AlgWrapper
from tab_bench.run.config import Limits, RunConfig
from tab_bench.run.executors.inline import InlineExecutor
from tab_bench.run.executors.local import LocalExecutor
from tab_bench.run.failures import Failure, failure_path
from tab_bench.run.index import ResultIndex
from tab_bench.run.jobs import Executor, Job
from tab_bench.run.plan import AlgPlan
from tab_bench.run.progress import Progress


@dataclass
class RunReport:
    done: int = 0  # jobs that finished now
    skipped: int = 0  # jobs found finished
    failed: list[Failure] = field(default_factory=list)  # now, or earlier and not tried again

    def to_dict(self) -> dict[str, Any]:
        return {"done": self.done, "skipped": self.skipped, "failed": [failure.to_dict() for failure in self.failed]}


class TabBenchJobManager:
    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self._reset()

    def add_jobs(
        self,
        task_infos: Iterable[TaskInfo],
        run_config: RunConfig,
        alg_name: str,
        alg_wrapper: AlgWrapper,
        tags: Sequence[str] | None = None,
        rerun: bool = False,
        *,
        retry: bool = False,
        limits: Limits | None = None,
        backup: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        """Plan the jobs that have no result. `backup` names further files to copy into the algorithm's `src/`.

        Raises `InputError` for a model that cannot run, and `ConfigDriftError` if the name has results from other
        parameters, another protocol or other rows, unless `rerun` is set. A job that failed before runs again if
        anything about it has changed, or with `retry`.
        """
        check_name("an algorithm", alg_name)
        given: list[TaskInfo] = [task_infos] if isinstance(task_infos, TaskInfo) else list(task_infos)
        if not all(isinstance(info, TaskInfo) for info in given) or not isinstance(run_config, RunConfig):
            raise InputError("add_jobs takes TaskInfos, as from TaskCollection.load_infos, and then a RunConfig.")
        with about(alg_name):
            algorithm = Algorithm.resolve(
                alg_wrapper if isinstance(alg_wrapper, AlgWrapper) else AlgWrapper(alg_wrapper)
            )
            infos = _tasks_for(self.paths, alg_name, algorithm, given, run_config)
            algorithm.kind.check(infos)
        if changed := algorithm.sources.unlike_file:
            warn(
                f"{alg_name}: {changed[0]} differs from its file, which is what workers import. "
                "Reload the module, or pass the value as a parameter."
            )
        plan = self._plans.get(alg_name) or AlgPlan(self._index, alg_name, algorithm)
        plan.require_same(algorithm)
        tasks = [(info, self._data_identity(info)) for info in infos]
        plan.add(tasks, run_config, limits or Limits(), rerun=rerun, retry=retry)
        plan.extra_files |= {
            Path(file).name: Path(file).read_bytes() for file in ([backup] if isinstance(backup, str) else backup)
        }
        if tags is not None:
            plan.tags = [str(tag) for tag in as_list(tags)]
        self._plans[alg_name] = plan

    def expect_task(self, task: Task) -> TaskInfo:
        """Let `add_jobs` plan for a task that the caller stores only if the plan succeeds, and before `run_jobs`."""
        self._data[task.task_info.task_desc] = identity = task.data_identity()
        self._expected.add(task.task_info.task_desc)
        return replace(task.task_info, array_digests={name: identity[name] for name in task.ds.tensors})

    @property
    def n_pending(self) -> int:
        """The number of jobs that `run_jobs` would run."""
        return sum(len(plan.jobs) for plan in self._plans.values())

    def found(self) -> RunReport:
        """Return what was found of the added jobs before running any."""
        plans = self._plans.values()
        return RunReport(0, sum(len(p.skipped) for p in plans), [f for p in plans for f in p.failed.values()])

    def run_jobs(
        self, executor: Executor | None = None, *, workers: int | None = None, progress: bool = True
    ) -> RunReport:
        """Run the added jobs, and write the summaries. `workers=0` runs them in this process.

        A job that fails does not stop the others. It is recorded, counted in a warning, and listed in the report.
        """
        if executor is None:
            is_inline = workers is not None and whole_number("workers", workers, 0) == 0
            executor = InlineExecutor() if is_inline else LocalExecutor(workers)
        elif workers is not None:
            raise InputError("give an executor or a number of workers, not both.")
        plans, index, report = list(self._plans.values()), self._index, self.found()
        for plan in plans:
            if plan.jobs:
                with about(plan.name):
                    executor.check(plan.algorithm.kind)
                plan.algorithm.kind.prepare()
        jobs = sorted((job for plan in plans for job in plan.jobs.values()), key=_running_order)
        self._reset()
        if jobs:
            self.paths.prepare_for_writing()
        for plan in plans:
            plan.apply()
        try:
            self._run(jobs, executor, Progress(jobs, executor, progress), report)
        finally:
            for plan in plans:
                plan.finish()
            index.save_cache()
        report.failed.sort(key=lambda failure: failure.key)
        if report.failed:
            series, cause = report.failed[0].key.series, report.failed[0].cause
            warn(
                f"{count(len(report.failed), 'job')} failed. The first: {series.alg} on {series.task}: {cause.message}"
            )
        return report

    def _run(self, jobs: Sequence[Job], executor: Executor, progress: Progress, report: RunReport) -> None:
        with closing(progress), closing(executor.run(jobs)) as outcomes:
            for outcome in outcomes:
                job = outcome.job
                if outcome.cause is None:
                    report.done += 1
                    failure_path(self.paths, job.key).unlink(missing_ok=True)
                else:
                    report.failed.append(
                        Failure(job.key, outcome.cause, job.recipe.code, job.recipe.setting, job.replace)
                    )
                    report.failed[-1].save(self.paths)
                progress.add(outcome)

    def _data_identity(self, info: TaskInfo) -> dict[str, Any]:
        if info.task_desc in self._expected:
            return self._data[info.task_desc]
        stored = self._index.task_info(info.task_desc) or info.task_desc.load_info(self.paths)
        if not stored.has_sizes_of(info) or (ABX in (info.task_type, stored.task_type) and stored != info):
            raise InputError(f"{info.task_desc} was imported again since its TaskInfo was loaded. Load that anew.")
        info.array_digests, info.earlier_results = stored.array_digests, stored.earlier_results
        if info.task_desc not in self._data:
            self._data[info.task_desc] = stored.data_identity(self.paths, check=True)
        return self._data[info.task_desc]

    def _reset(self) -> None:
        self._plans: dict[str, AlgPlan] = {}
        self._expected: set[TaskDescription] = set()
        self._index = ResultIndex(self.paths)
        self._data: dict[TaskDescription, dict[str, Any]] = {}


def _tasks_for(
    paths: Paths, name: str, algorithm: Algorithm, infos: list[TaskInfo], config: RunConfig
) -> list[TaskInfo]:
    """Leave out the tasks that lack the split type or that the model cannot do. One must remain."""
    if not infos:
        raise InputError("there is no task to run. Import one with `tab-bench import`.")
    reasons: dict[str | None, list[TaskInfo]] = {}
    for info in infos:
        reasons.setdefault(algorithm.kind.obstacle(paths, info, config), []).append(info)
    kept = reasons.pop(None, [])
    described = [f"{count(len(own), 'task')} {reason}, such as {own[0].task_desc}" for reason, own in reasons.items()]
    if not kept:
        raise InputError(f"nothing to run: it is given {'; '.join(described)}.")
    for text in described:
        warn(f"{name}: left out {text}.")
    return kept


def _running_order(job: Job) -> tuple[Any, ...]:
    """Split by split, so that an interrupted run can be ranked; large tasks first, so that the last jobs are short."""
    return job.recipe.limits.threads, job.split, -job.recipe.info.get_ds_size_gb(), job.recipe.series.task
