"""What a store has finished, what runs, and what failed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tab_bench.data.common import select_names
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import select_tasks
from tab_bench.store.alg_folder import list_algs
from tab_bench.store.failures import Failure, read_failures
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

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "failed": len(self.failed), "running": len(self.running)}


def store_status(
    paths: Paths, tasks: Iterable[str] | None = None, algs: Iterable[str] | None = None
) -> list[AlgStatus]:
    chosen = set(select_tasks(paths, tasks)) if tasks else None
    index, statuses, running = Store(paths), [], running_jobs(paths)
    running = [job for job in running if chosen is None or job["task"] in map(str, chosen)]
    for alg in select_names("algorithm", algs, list_algs(paths)):
        results, status, covered = index.scan_with_summaries(alg), AlgStatus(alg), set()
        current = set()
        for series, splits in results.done.items():
            if chosen is None or series.task in chosen:
                stale = index.stale_splits(series, splits)
                status.stale += len(stale)
                status.done += len(splits) - len(stale)
                current |= {(series, split) for split in splits.keys() - stale}
                covered.add(series.task)
        status.n_tasks = len(covered)
        status.half_written = sum(chosen is None or key.series.task in chosen for key in results.unfinished)
        failures = read_failures(paths, alg)
        left = [key for key in noted_jobs(paths, alg) if key not in current and key not in failures]
        status.unfinished = sum(chosen is None or key.series.task in chosen for key in left)
        status.failed = [
            f
            for key, f in failures.items()
            if (f.was_rerun or key not in current) and (chosen is None or key.series.task in chosen)
        ]
        status.running = [job for job in running if job["alg"] == alg]
        statuses.append(status)
    index.save_cache()
    return statuses
