"""One run: claim jobs, hand them to a pool, and record how they end, beside any other runners."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tqdm import tqdm

from tab_bench.errors import ConfigDriftError, DamagedFileError
from tab_bench.fileio.store_files import stamp
from tab_bench.machine.files import look_again
from tab_bench.run.jobs import Ending, Feed, Job, JobGroup, RunReport
from tab_bench.run.scheduling import Costs, Needs, Pool, Queue, Waiting, cells_of, seconds_for
from tab_bench.store.failures import Cause, Failure, failure_path, read_failure
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.results import read_result
from tab_bench.store.runners import Leases
from tab_bench.store.staleness import origin_differences

_POLL_SECONDS = 0.1
_LEASE_POLL_SECONDS = 0.5
_SAVE_COSTS_SECONDS = 30
_MAX_ATTEMPTS = 5  # counting those that were disturbed, as by a lost node


class Driver:
    def __init__(
        self,
        jobs: Sequence[Job],
        pool: Pool,
        leases: Leases,
        costs: Costs,
        report: RunReport,
        on_series_end: Callable[[Series], None],
        feed: Feed | None = None,
    ) -> None:
        """With a `feed`, no job is paused: whether one fails must not depend on which ran before it."""
        self._pool, self._leases, self._costs, self._report = pool, leases, costs, report
        self._on_series_end, self._paths = on_series_end, jobs[0].group.paths
        self._feed, self._waiting = feed, Waiting()
        self._queue = Queue(() if feed else self._waiting.add(jobs), costs)
        self._open = Counter(job.group for job in jobs)
        self._pauses = Pauses(self._open, self._queue.hurry)
        self._running: dict[ResultKey, tuple[JobGroup, float]] = {}  # with its start
        self._elsewhere: list[Job] = []  # leased by other runners
        self._closed: list[ResultKey] = []  # with leases to release
        self._ended_series: list[Series] = []
        self._resumed: set[ResultKey] = set()  # perhaps from a checkpoint, so that their time says nothing
        self._crashes: set[ResultKey] = set()
        self._sharing_gpu: set[ResultKey] = set()
        self._n_ended = self._n_failed = 0

    def run(self, progress: "Progress") -> None:
        self._fail_what_fits_nowhere()
        looked = saved = time.monotonic()
        while not self._is_over():
            self._start_what_fits()
            if self._queue and not self._running:  # the cluster has shrunk
                self._fail_what_fits_nowhere()
            while self._closed:  # only now, so that no worker waits for this
                self._leases.release(self._closed.pop())
            while self._ended_series:
                self._on_series_end(self._ended_series.pop())
            progress.show(self._n_ended, self._n_failed, self._seconds_left)
            for job, ending in (
                self._pool.wait(_POLL_SECONDS) if self._running or self._elsewhere or self._queue else ()
            ):
                self._take(job, ending)
            if (now := time.monotonic()) - looked > _LEASE_POLL_SECONDS:
                looked = now
                self._look_at_other_runners()
            if now - saved > _SAVE_COSTS_SECONDS:
                saved = now
                self._costs.save()
        progress.show(self._n_ended, self._n_failed, self._seconds_left)

    def _is_over(self) -> bool:
        if self._feed and self._feed.is_over:
            return True
        return not (self._queue or self._running or self._elsewhere or self._take_from_feed())

    def _take_from_feed(self) -> bool:
        """Only when the queue is empty, so that jobs start in the feed's order."""
        while self._feed and not self._queue and not self._feed.is_over and (jobs := self._feed.more()):
            for job in self._waiting.add(jobs):
                self._queue.put_back(job)
            self._fail_what_fits_nowhere()
        return bool(self._queue)

    def _fail_what_fits_nowhere(self) -> None:
        for group, _ in list(self._queue.counts()):
            if cause := self._pool.obstacle(self._costs.needs(group)):
                for job in self._queue.take_all(group):
                    if not self._is_settled(job):
                        self._fail(Failure(job.key, cause, None, False, attempts=0), job)

    def _start_what_fits(self) -> None:
        while (
            self._pool.has_room(Needs())
            and self._take_from_feed()
            and (found := self._queue.pop(self._pool.has_room, self._horizon))
        ):
            job, needs = found
            if self._is_settled(job):
                continue
            if not (lease := self._leases.claim(job.key)):
                self._elsewhere.append(job)
            elif self._is_settled(job):  # its last holder may have finished just before the claim
                pass
            elif not self._feed and (cause := self._pauses.cause_for(job.group)):
                self._fail(Failure(job.key, cause, job.group.terms, job.old_result is not None, attempts=0), job)
            else:
                if job.attempts:  # it may have been killed for memory before it had all that it needs
                    needs = needs._replace(n_bytes=max(needs.n_bytes, 2 * (job.attempts[-1].peak_bytes or 0)))
                self._running[job.key] = job.group, time.monotonic()
                if job.scratch.exists():
                    self._resumed.add(job.key)
                if needs.gpu and (needs.gpu < 1 or needs.gpu_bytes):
                    self._sharing_gpu.add(job.key)
                self._pool.submit(self._with_folder_as_now(job), needs, lease)

    def _with_folder_as_now(self, job: Job) -> Job:
        """A half-written folder may have appeared since the plan, and must give way too."""
        return job._replace(old_result=stamp(job.key.folder(self._paths)))

    def _look_at_other_runners(self) -> None:
        jobs, self._elsewhere = self._elsewhere, []
        for job in jobs:
            if not self._leases.is_free(job.key):
                self._elsewhere.append(job)
            elif not self._is_settled(job):
                self._queue.put_back(job)

    def _is_settled(self, job: Job) -> bool:
        """Tell whether another runner has done the job or failed at it since the plan, and count it if so."""
        self._look_again(job)
        if is_done := self._has_new_result(job):
            self._report.skipped += 1
            self._pauses.add(job.group, None)
        elif (
            stamp(failure_path(self._paths, job.key)) not in (None, job.old_failure)
            and (failure := read_failure(self._paths, job.key))
            and failure.holds_under(job.group.terms)
            and not (self._feed and failure.cause.paused)
        ):
            self._report.failed.append(failure)
            self._n_failed += 1
            if not failure.cause.paused:
                self._pauses.add(job.group, failure.cause)
        else:
            return False
        self._close(job, has_failed=not is_done)
        return True

    def _look_again(self, job: Job) -> None:
        """Another host may have written since we last looked: another runner's, or the node that ran our job."""
        look_again(job.key.folder(self._paths))
        look_again(failure_path(self._paths, job.key))

    def _has_new_result(self, job: Job) -> bool:
        if stamp(folder := job.key.folder(self._paths)) in (None, job.old_result):
            return False
        try:
            origin = read_result(str(folder), job.group.series.n_cv).origin
        except DamagedFileError:
            return False
        if origin and (changes := origin_differences(origin, job.group.record)):
            if job.old_result is not None:
                return False
            raise ConfigDriftError(f"another run has written {folder} under other settings ({', '.join(changes)}).")
        return True

    def _take(self, job: Job, ending: Ending) -> None:
        del self._running[job.key]
        self._look_again(job)
        may_have_shared_gpu = job.key in self._sharing_gpu
        self._sharing_gpu.discard(job.key)
        # A worker may die, or pass its limit, just after its commit.
        if ending.cause is None or self._has_new_result(job):
            self._report.done += 1
            self._report.retried += bool(job.attempts)
            failure_path(self._paths, job.key).unlink(missing_ok=True)
            self._pauses.add(job.group, None)
            if job.key not in self._resumed:
                self._costs.learn(job.group, ending)
            self._queue.reconsider(job.group)
            self._close(job, has_failed=False)
            return
        cause = replace(ending.cause, seconds=ending.seconds, peak_bytes=ending.peak_bytes)
        # A full card makes a model raise, whereas our own limits leave no traceback.
        if may_have_shared_gpu and cause.kind == "memory" and cause.traceback:
            self._costs.require_whole_gpu(job.group)
            ending = ending._replace(is_disturbed=True)
        is_first_crash = cause.kind == "crash" and not ending.is_disturbed and job.key not in self._crashes
        if is_first_crash or (ending.is_disturbed and len(job.attempts) + 1 < _MAX_ATTEMPTS):
            self._crashes |= {job.key} if is_first_crash else set()
            self._queue.put_back(job._replace(attempts=(*job.attempts, cause)))  # it keeps its lease
        else:
            if cause.kind != "blocked":
                self._pauses.add(job.group, cause)
            was_rerun = job.old_result is not None
            self._fail(Failure(job.key, cause, job.group.terms, was_rerun, len(job.attempts) + 1), job)

    def _fail(self, failure: Failure, job: Job) -> None:
        failure.save(self._paths)
        self._report.failed.append(failure)
        self._n_failed += 1
        self._close(job, has_failed=True)

    def _close(self, job: Job, has_failed: bool) -> None:
        if self._feed:
            self._feed.ended(job.key, has_failed)
        self._closed.append(job.key)
        for freed in self._waiting.freed_by(job.key):
            self._queue.put_back(freed)
        self._n_ended += 1
        self._open[job.group] -= 1
        if not self._open[job.group]:
            self._ended_series.append(job.group.series)

    def _remaining(self) -> list[Needs]:
        """Return the running jobs' needs, with the seconds that each should still take."""
        now, needs = time.monotonic(), [(self._costs.needs(group), start) for group, start in self._running.values()]
        return [own._replace(seconds=own.seconds and max(0, start + own.seconds - now)) for own, start in needs]

    def _horizon(self) -> float:
        """With nothing running, no job waits for room that could come."""
        return max((float("inf") if n.seconds is None else n.seconds for n in self._remaining()), default=float("inf"))

    def _seconds_left(self) -> float | None:
        jobs = [(self._costs.needs(group), n) for group, n in self._queue.counts()]
        return seconds_for([*jobs, *((needs, 1) for needs in self._remaining())], self._pool.parallelism)


IN_A_ROW = 5  # on one task
IN_A_ROW_AGAIN = 2  # once that cause has paused the algorithm on another task
TASKS_WITHOUT_SUCCESS = 8


@dataclass
class _Alg:
    smallest: dict[str, JobGroup] = field(default_factory=dict)  # for each kind of task
    has_succeeded: bool = False
    failed_on: dict[tuple[str, str], set[JobGroup]] = field(default_factory=dict)  # by signature
    pausing: Counter[tuple[str, str]] = field(default_factory=Counter)
    paused: Cause | None = None


class Pauses:
    """A model often fails on some tasks alone: the large ones, or those with categories. So it is paused task by task,
    and as a whole only if it has done nothing, not even the smallest task of each kind. `hurry` brings those forward.
    """

    def __init__(self, groups: Iterable[JobGroup], hurry: Callable[[JobGroup], None]) -> None:
        self._algs, self._hurry = dict[str, _Alg](), hurry
        self._streaks: dict[JobGroup, tuple[tuple[str, str], int]] = {}
        self._paused: dict[JobGroup, Cause] = {}
        for group in sorted(groups, key=cells_of, reverse=True):
            self._algs.setdefault(group.series.alg, _Alg()).smallest[group.info.kind] = group

    def cause_for(self, group: JobGroup) -> Cause | None:
        return self._paused.get(group) or self._algs[group.series.alg].paused

    def add(self, group: JobGroup, cause: Cause | None) -> None:
        """Take note of a job that was tried."""
        alg, (last, n) = self._algs[group.series.alg], self._streaks.pop(group, (None, 0))
        if cause is None:
            alg.has_succeeded, alg.paused = True, None
            self._paused.pop(group, None)
            return
        signature = cause.signature
        self._streaks[group] = _, n = signature, n + 1 if last == signature else 1
        if n >= (IN_A_ROW_AGAIN if alg.pausing[signature] else IN_A_ROW):
            alg.pausing[signature] += 1
            self._paused[group] = _as_pause(cause, f"{n} jobs in a row on this task")
        (failed_on := alg.failed_on.setdefault(signature, set())).add(group)
        if not alg.has_succeeded and len(failed_on) >= TASKS_WITHOUT_SUCCESS // 2:
            untried = [own for own in alg.smallest.values() if own not in failed_on and own not in self._streaks]
            for own in untried:
                self._hurry(own)
            if len(failed_on) >= TASKS_WITHOUT_SUCCESS and failed_on.issuperset(alg.smallest.values()):
                alg.paused = _as_pause(cause, f"all jobs on {len(failed_on)} tasks")


def _as_pause(cause: Cause, which: str) -> Cause:
    message = f"paused, after {which} failed with: {cause.message}"
    return Cause(cause.kind, message, cause.traceback, paused=True)


_LOG_LINE_SECONDS = 30
_BAR_FORMAT = "{percentage:3.0f}%|{bar:16}| {desc}"


class Progress:
    """A bar on a terminal or in a notebook. A log file gets a plain line now and then."""

    def __init__(self, total: int, show: bool) -> None:
        self._total, self._show, self._n_shown = total, show, 0
        self._start = self._due = time.monotonic()
        self._bar = None
        if show and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            # With `nrows`, tqdm also draws on a terminal that reports no size, as in a container.
            self._bar = tqdm(total=total, desc=f"0/{total} jobs", bar_format=_BAR_FORMAT, ncols=79, nrows=20)

    def show(self, n_ended: int, n_failed: int, seconds_left: Callable[[], float | None]) -> None:
        now, is_last = time.monotonic(), n_ended == self._total
        if not self._show or self._n_shown == self._total or (now < self._due and not is_last):
            return
        left = None if is_last else seconds_left()
        self._due = now + max(0.1, 100 * (time.monotonic() - now))  # estimating takes time in a large run
        parts = [f"{n_ended}/{self._total} jobs in {tqdm.format_interval(now - self._start)}"]
        parts += [f"{n_failed} failed"] if n_failed else []
        parts += [] if left is None else [f"about {tqdm.format_interval(left)} left"]
        if self._bar is not None:
            self._bar.n = self._n_shown = n_ended
            if (text := ", ".join(parts)) != self._bar.desc:  # a notebook keeps every redraw
                self._bar.set_description_str(text)
        elif is_last or left is not None or now - self._start > _LOG_LINE_SECONDS:
            with suppress(OSError):  # nobody reads this any more, which is no reason to stop
                print(", ".join(parts), file=sys.stderr, flush=True)
            self._n_shown, self._due = n_ended, now + _LOG_LINE_SECONDS

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
