"""Adding jobs and running them, under pytabkit's names."""

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tab_bench.data.common import ABX, SplitType, as_list, check_name
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import Task, TaskDescription, TaskInfo
from tab_bench.errors import InputError, about, count, some, warn, whole_number
from tab_bench.fileio.store_files import canonical, digest
from tab_bench.machine.signals import stopping_gently
from tab_bench.run.algorithms import Algorithm, AlgWrapper, Search, importing_model, steps_of
from tab_bench.run.combining import Combining
from tab_bench.run.config import Limits, RunConfig
from tab_bench.run.derived import Select, candidates
from tab_bench.run.executors import InlineExecutor, LocalExecutor
from tab_bench.run.jobs import Feed, Job, RunReport, StoreError
from tab_bench.run.loop import Driver, Progress
from tab_bench.run.planning.checks import Members, Wanted
from tab_bench.run.planning.plan import AlgPlan
from tab_bench.run.ray_cluster import RayExecutor
from tab_bench.run.scheduling import Costs, Executor
from tab_bench.run.task_execution import results
from tab_bench.store.alg_folder import list_algs, read_fingerprint
from tab_bench.store.keys import ResultKey
from tab_bench.store.moving import SetAside, finish_pending
from tab_bench.store.origin import algorithm_fingerprint
from tab_bench.store.runners import Leases, Runner, shared_holds
from tab_bench.store.store import Store


class TabBenchJobManager:
    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        finish_pending(paths)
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
        keep_results: bool = False,
        limits: Limits | None = None,
        backup: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        """Plan the jobs that have no result. `backup` names further files to copy into the algorithm's `src/`.

        Raises `InputError` for a model that cannot run, and `ConfigDriftError` if the name has results from other
        parameters, code or rows, another protocol or another kind of device, unless `rerun` is set. `keep_results`
        declares that an edit of the code changes no result. A job that failed before runs again if its source or
        setting has changed, under a higher limit, or with `retry`.
        """
        if rerun and keep_results:
            raise InputError("--rerun replaces the results, and --keep-results keeps them. Give one of the two.")
        check_name("an algorithm", alg_name)
        given: list[TaskInfo] = [task_infos] if isinstance(task_infos, TaskInfo) else list(task_infos)
        if not all(isinstance(info, TaskInfo) for info in given) or not isinstance(run_config, RunConfig):
            raise InputError("add_jobs takes TaskInfos, as from TaskCollection.load_infos, and then a RunConfig.")
        limits = limits or Limits()
        wrapper = alg_wrapper if isinstance(alg_wrapper, AlgWrapper) else AlgWrapper(alg_wrapper)
        if isinstance(wrapper.model, Search):
            for name, step in steps_of(alg_name, wrapper).items():
                self.add_jobs(
                    given,
                    run_config,
                    name,
                    step,
                    tags,
                    rerun,
                    retry=retry,
                    keep_results=keep_results,
                    limits=limits,
                    backup=backup,
                )
            return
        with about(alg_name), importing_model(wrapper.model, limits):
            algorithm = Algorithm.resolve(wrapper)
            if isinstance(kind := algorithm.kind, Combining):
                members = kind.rule.members_among(candidates(self._plans, list_algs(self.paths)), alg_name)
                left_out = [self._plans[name].left_out if name in self._plans else set() for name in members]
                declined = frozenset(set.intersection(*left_out))
                algorithm = replace(algorithm, kind=Combining(kind.rule, tuple(members), declined))
            infos = algorithm.kind.usable_tasks(self.paths, alg_name, given, run_config)
            wanted = self._wanted_of(algorithm, infos, run_config)
        if changed := algorithm.sources.unlike_file:
            warn(
                f"{alg_name}: {changed[0]} differs from its file, which is what workers import. "
                "Reload the module, or pass the value as a parameter."
            )
        plan = self._plans.get(alg_name) or AlgPlan(self._index, alg_name, algorithm, self._members)
        plan.left_out |= {info.task_desc for info in given} - {info.task_desc for info in infos}
        plan.require_same(algorithm)
        plan.add(wanted, run_config, limits, rerun=rerun, retry=retry, keep=keep_results)
        self._check_rows(plan)
        _warn_of_splits(wanted, run_config)
        plan.extra_files |= {
            Path(file).name: Path(file).read_bytes() for file in ([backup] if isinstance(backup, str) else backup)
        }
        if tags is not None:
            plan.tags = [str(tag) for tag in as_list(tags)]
        self._plans[alg_name] = plan

    def expect_task(self, task: Task) -> TaskInfo:
        """Let `add_jobs` plan for a task that the caller stores only if the plan succeeds, and before `run_jobs`."""
        info = task.task_info.with_digests_of(task.ds)
        self._data[info.task_desc] = info.data_identity(self.paths)
        self._checked.add(info.task_desc)
        self._expected.add(info.task_desc)
        return info

    def pending(self) -> list[Job]:
        """Return the jobs that `run_jobs` would run."""
        return [job for plan in self._plans.values() for job in plan.jobs()]

    def requested(self, alg_name: str) -> list[ResultKey]:
        """Return all results that were asked of an algorithm, done or not."""
        return self._plans[alg_name].requested()

    def algorithm(self, alg_name: str) -> Algorithm:
        return self._plans[alg_name].algorithm

    def code_digests(self, alg_name: str) -> set[str]:
        return self._plans[alg_name].code_digests()

    def n_to_set_aside(self) -> int:
        """Return the number of stored results that `run_jobs` would set aside."""
        return sum(plan.n_to_set_aside for plan in self._plans.values())

    def record_kept_code(self) -> None:
        """Record what `keep_results` has declared, for a caller that may run no job."""
        with _store_errors(self.paths):
            for plan in self._plans.values():
                plan.record_kept_code()

    def found(self) -> RunReport:
        """Return what was found of the added jobs before running any."""
        plans = self._plans.values()
        return RunReport(0, sum(plan.n_skipped for plan in plans), [f for plan in plans for f in plan.failed()])

    def run_jobs(
        self, executor: "Executor | None" = None, *, workers: int | None = None, progress: bool = True
    ) -> RunReport:
        """Run the added jobs, and write the summaries. `workers=0` runs them in this process.

        A job that fails does not stop the others. It is recorded, counted in a warning, and listed in the report.
        """
        if executor is not None and workers is not None:
            raise InputError("give an executor or a number of workers, not both.")
        if workers is not None:
            whole_number("workers", workers, 0)
        plans, index, report, jobs = self._plans, self._index, self.found(), self.pending()
        with _store_errors(self.paths), stopping_gently():
            if jobs:
                self._run(jobs, executor or choose_executor(workers), report, progress)
            else:
                self._reset()
                aside = SetAside(self.paths)
                for plan in plans.values():
                    plan.apply(aside)
                for plan in plans.values():
                    plan.finish()
                index.save_cache()
            for plan in plans.values():
                plan.complete()
        report.failed.sort(key=lambda failure: failure.key)
        if report.retried:
            warn(f"{count(report.retried, 'job')} succeeded only on a later attempt. Their run.json says why.")
        if report.failed:
            first = next((failure for failure in report.failed if not failure.cause.paused), report.failed[0])
            series, n_failed = first.key.series, count(len(report.failed), "job")
            warn(f"{n_failed} failed. The first: {series.alg} on {series.task}: {first.cause.message}")
        return report

    def run_fed(self, feed: Feed, executor: "Executor") -> RunReport:
        """Run those of the added jobs that `feed` asks for. A rerun stays under way, so that a later one ends it."""
        with _store_errors(self.paths), stopping_gently():
            self._run(self.pending(), executor, report := RunReport(), show_progress=False, feed=feed)
        return report

    def _run(
        self, jobs: list[Job], executor: "Executor", report: RunReport, show_progress: bool, feed: Feed | None = None
    ) -> None:

        plans, index, costs = self._plans, self._index, Costs(self.paths)
        working = [plan for plan in plans.values() if plan.n_jobs]
        for plan in working:
            with about(plan.name):
                executor.check(plan.algorithm.kind)
                plan.algorithm.kind.prepare()
        fingerprints = self._holds(working)
        modules = {name: text for plan in working for name, text in plan.algorithm.sources.modules.items()}
        self.paths.prepare_for_writing()
        settings = {
            str(group.series): digest(canonical([group.record["protocol"], group.record["data"]]).encode())
            for group in {job.group for job in jobs}
        }
        settings |= shared_holds({job.group.series.task for job in jobs})
        with Runner(self.paths, fingerprints, settings) as runner:
            self._require_members(working)
            applied: list[AlgPlan] = []

            def finish() -> None:
                for plan in applied:
                    plan.algorithm.code.excuse_fits()
                    plan.finish()
                costs.save()
                index.save_cache()

            try:
                with closing(Leases(runner)) as leases, executor.open(runner, modules) as pool:
                    self._reset()
                    aside = SetAside(self.paths)
                    for plan in plans.values():
                        applied.append(plan)  # also if it stops halfway, when its summaries have gone
                        plan.apply(aside)
                        if feed is None:  # a race has its own plan
                            plan.begin()
                    driver = Driver(jobs, pool, leases, costs, report, lambda own: plans[own.alg].summarise(own), feed)
                    with closing(Progress(len(jobs), show_progress)) as progress:
                        driver.run(progress)
            except BaseException:
                with suppress(OSError):  # a full disk must not hide what stopped the run
                    finish()
                raise
            finish()

    def _holds(self, working: Sequence[AlgPlan]) -> dict[str, str]:
        """Return what other commands must not change during the run: its algorithms, and their members."""
        holds = {}
        for name in {*_members_of(working), *(plan.name for plan in working)}:
            if name in self._plans:
                algorithm = self._plans[name].algorithm
                holds[name] = algorithm_fingerprint(algorithm.identity)
                holds[f"{name} (its code or device)"] = f"{algorithm.code.digest} {algorithm.kind.device}"
            else:
                holds[name] = read_fingerprint(self.paths, name) or "a member"
        return holds

    def _require_members(self, working: Sequence[AlgPlan]) -> None:
        """They are held only from now on."""
        stored_members = _members_of(working) - self._plans.keys()
        if stored_members and (gone := stored_members.difference(list_algs(self.paths))):
            raise InputError(f"the member {min(gone)} has been removed or renamed since these jobs were added.")

    def _wanted_of(self, algorithm: Algorithm, infos: Sequence[TaskInfo], config: RunConfig) -> list[Wanted]:
        """Many algorithms meet the tasks in the same way, which is worked out once."""
        known = self._wanted.setdefault((algorithm.kind.setup_key, repr(config)), {})
        for info in infos:
            if id(info) not in known:
                setup, data = algorithm.kind.setup(self.paths, info, config), self._data_identity(info)
                known[id(info)] = Wanted(info, setup, data, canonical(setup.protocol), canonical(data))
        return [known[id(info)] for info in infos]

    def _data_identity(self, info: TaskInfo) -> dict[str, Any]:
        if info.task_desc in self._expected:
            return self._data[info.task_desc]
        stored = self._index.task_info(info.task_desc) or info.task_desc.load_info(self.paths)
        if not stored.has_sizes_of(info) or (ABX in (info.task_type, stored.task_type) and stored != info):
            raise InputError(f"{info.task_desc} was imported again since its TaskInfo was loaded. Load that anew.")
        info.array_digests, info.earlier_results = stored.array_digests, stored.earlier_results
        info.table_digests, info.table_file_digest = stored.table_digests, stored.table_file_digest
        if info.task_desc not in self._data:
            self._data[info.task_desc] = stored.data_identity(self.paths)
        return self._data[info.task_desc]

    def _check_rows(self, plan: AlgPlan) -> None:
        """Read the tasks that have jobs, to see that they are what was imported."""
        for info in {id(job.group.info): job.group.info for job in plan.jobs()}.values():
            if info.task_desc not in self._checked and (info.array_digests or info.task_type == ABX):
                info.data_identity(self.paths, check=True)
            self._checked.add(info.task_desc)

    def _reset(self) -> None:
        self._plans: dict[str, AlgPlan] = {}
        self._expected: set[TaskDescription] = set()
        self._checked: set[TaskDescription] = set()
        self._index = Store(self.paths)
        plans = self._plans
        self._members = Members(
            self._index,
            lambda key: plans[key.series.alg].job_for(key) if key.series.alg in plans else None,
            lambda key: key.series.alg in plans and plans[key.series.alg].declines(key),
        )
        self._data: dict[TaskDescription, dict[str, Any]] = {}
        self._wanted: dict[Hashable, dict[int, Wanted]] = {}


def _members_of(plans: Sequence[AlgPlan]) -> set[str]:
    kinds = [plan.algorithm.kind for plan in plans]
    return {member for kind in kinds if isinstance(kind, Combining) for member in kind.members}


def _warn_of_splits(wanted: Sequence[Wanted], config: RunConfig) -> None:
    """Say where tasks have fewer splits than were asked for, or validation rows that ignore their groups or times."""
    cut: dict[tuple[str, int], list[str]] = {}
    for info, setup, *_ in wanted:
        if info.task_type == ABX:
            continue
        if setup.splits.stop < config.n_tt_splits:
            cut.setdefault((setup.split_type, setup.splits.stop), []).append(str(info.task_desc))
        has_guides = SplitType.TIME in info.guides or SplitType.GROUP in info.guides
        if setup.split_type == SplitType.DEFAULT and has_guides and not info.validation_guide:
            warn(
                f"{info.task_desc}: its validation rows are random, and ignore its groups or times. If its training "
                "rows have several of those, import it again with the same options."
            )
    for (split_type, n_splits), tasks in cut.items():
        splits = count(n_splits, f"distinct {split_type.replace('-', ' ')}")
        warn(f"{some(tasks)}: only {splits} can be made, not {config.n_tt_splits:,}.")


@contextmanager
def _store_errors(paths: Paths) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        tops = tuple(map(str, (paths.base(), paths.results(), paths.result_summaries())))
        if error.errno is None or not str(error.filename or paths.base()).startswith(tops):
            raise
        raise StoreError(
            error.errno,
            f"{error.strerror}, so the run has stopped. Finished results are kept, and the same command goes on",
            error.filename or str(paths.base()),
        ) from error


def choose_executor(workers: int | None, ray: str | None = None) -> "Executor":
    if workers is not None:
        whole_number("workers", workers, 0)
    if ray is not None:
        if workers is not None:
            raise InputError("Ray decides how many jobs run at once, so a number of workers does not go with it.")
        return RayExecutor(ray)

    return InlineExecutor() if workers == 0 else LocalExecutor(workers)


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
