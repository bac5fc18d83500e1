"""What a store has finished, what runs, and what failed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tab_bench.data.common import select_names
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo, list_tasks, select_tasks
from tab_bench.store.alg_folder import list_algs
from tab_bench.store.domains import not_applicable, read_domain
from tab_bench.store.failures import Failure, read_failures
from tab_bench.store.keys import ResultKey
from tab_bench.store.run_notes import noted_jobs
from tab_bench.store.runners import running_jobs
from tab_bench.store.store import Store


@dataclass
class AlgStatus:
    name: str
    n_tasks: int = 0
    done: int = 0
    unfinished: int = 0  # jobs that a run has yet to end, or was interrupted before
    stale: int = 0  # finished, but on rows that the task no longer has
    half_written: int = 0  # or damaged folders, which `run` replaces
    failed: list[Failure] = field(default_factory=list)
    running: list[dict[str, Any]] = field(default_factory=list)
    not_applicable: dict[str, str] = field(default_factory=dict)  # tasks without results, each with the reason

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "failed": len(self.failed), "running": len(self.running)}


def store_status(
    paths: Paths, tasks: Iterable[str] | None = None, algs: Iterable[str] | None = None
) -> list[AlgStatus]:
    chosen = set(map(str, select_tasks(paths, tasks))) if tasks else None

    def is_chosen(task: object) -> bool:
        return chosen is None or str(task) in chosen

    store, statuses = Store(paths), []
    running = [job for job in running_jobs(paths) if is_chosen(job["task"])]
    for alg in select_names("algorithm", algs, list_algs(paths)):
        status = _status_of(store, alg, is_chosen)
        status.running = [job for job in running if job["alg"] == alg]
        statuses.append(status)
    store.save_cache()
    return statuses


def _status_of(store: Store, alg: str, is_chosen: Callable[[object], bool]) -> AlgStatus:
    results = store.scan_with_summaries(alg, with_values=False).only(lambda series: is_chosen(series.task))
    current = results.without(store.stale(results))
    failures = read_failures(store.paths, alg)

    def is_open(key: ResultKey) -> bool:
        return is_chosen(key.series.task) and not current.is_done(key)

    def infos_without_results() -> Iterator[TaskInfo | None]:
        with_results = {series.task for series in current.done}
        yield from (
            store.task_info(task) for task in list_tasks(store.paths) if is_chosen(task) and task not in with_results
        )

    return AlgStatus(
        name=alg,
        n_tasks=len({series.task for series in results.done}),
        done=len(current),
        unfinished=sum(is_open(key) and key not in failures for key in noted_jobs(store.paths, alg)),
        stale=len(results) - len(current),
        half_written=sum(is_chosen(key.series.task) for key in results.unfinished),
        failed=[
            failure
            for key, failure in failures.items()
            if is_open(key) or (failure.was_rerun and is_chosen(key.series.task))
        ],
        not_applicable=not_applicable(read_domain(store.paths, alg), infos_without_results()),
    )
