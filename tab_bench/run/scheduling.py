"""What jobs need, what machines offer, which job starts next, and how long a run should take."""

from __future__ import annotations

import heapq
import itertools
import json
import math
import zlib
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import count
from tab_bench.fileio.atomic import write_file
from tab_bench.run.jobs import Ending, Job, JobGroup
from tab_bench.store.failures import Cause
from tab_bench.store.keys import Series
from tab_bench.store.origin import algorithm_fingerprint
from tab_bench.units import format_bytes

_LEAST_GPU_SHARE = 0.25
_MEMORY_MARGIN = 1.2
_BYTES_OF_A_WORKER = 200e6
_BYTES_PER_CELL = 40  # ten float32 copies of the table
_REMEMBERED_JOBS = 10  # the mean follows about the last so many, so that new hardware shows
_LOOK_AHEAD = 16  # groups with the same threads and device that are tried when the first does not fit
_URGENT, _UNMEASURED, _USUAL = range(3)  # the stages of the queue


class Needs(NamedTuple):
    threads: int = 1
    n_bytes: float = 0  # to set aside. A job with more than a machine has runs alone there.
    gpu: float = 0  # its share of one device
    seconds: float | None = None
    measured_bytes: int = 0  # what such a job has really used
    gpu_bytes: float = 0  # to set aside on its device, where that has been learned

    def on_cards(self, smallest_card_bytes: Callable[[], int | None]) -> Needs:
        """Turn the learned bytes into a share that is enough on each of the cards, if their sizes are known."""
        card_bytes = smallest_card_bytes() if self.gpu and self.gpu_bytes else None
        if not card_bytes:
            return self
        return self._replace(gpu=min(1, max(_LEAST_GPU_SHARE, self.gpu_bytes / card_bytes)))


@dataclass(frozen=True)
class Capacity:
    """What one machine offers."""

    cores: int
    n_bytes: float
    n_gpus: int

    def __str__(self) -> str:
        return f"{count(self.cores, 'core')}, {count(self.n_gpus, 'GPU')} and {format_bytes(self.n_bytes)}"

    def parallelism(self, needs: Needs) -> int:
        """Return how many such jobs run at once."""
        by_gpus = self.n_gpus * (1 + 1e-9) // needs.gpu if needs.gpu else math.inf
        return max(1, int(min(self.cores // needs.threads, self.n_bytes // max(1, needs.n_bytes), by_gpus)))

    def could_run(self, needs: Needs) -> bool:
        return needs.threads <= self.cores and needs.measured_bytes <= self.n_bytes and needs.gpu <= self.n_gpus


class Machines(Protocol):
    def obstacle(self, needs: Needs) -> Cause | None:
        """Say why no machine could run such a job, even if it were idle."""

    def parallelism(self, needs: Needs) -> int:
        """Return how many such jobs run at once."""


def obstacle_among(machines: Sequence[Capacity], needs: Needs, whose: str) -> Cause | None:
    if any(machine.could_run(needs) for machine in machines):
        return None
    wanted = [count(needs.threads, "core")]
    if needs.gpu:
        wanted.append("a GPU")
    if needs.measured_bytes:
        wanted.append(f"the {format_bytes(needs.measured_bytes)} that it used before (see resources/costs)")
    offers = "; or ".join(dict.fromkeys(map(str, machines))) or "nothing"
    lacks_only_memory = any(machine.could_run(needs._replace(measured_bytes=0)) for machine in machines)
    return Cause("memory" if lacks_only_memory else "error", f"it needs {' and '.join(wanted)}, but {whose} {offers}")


def table_size(info: TaskInfo) -> int:
    """Return rows times columns."""
    return info.n_samples * max(1, sum(tensor.get_n_features() for tensor in info.tensor_infos.values()))


class _Cost(NamedTuple):
    """What the jobs of one algorithm have used on one task. The names are those of the stored file."""

    cells: int  # the table's size
    fits: int
    n_jobs: int
    seconds: float
    peak_bytes: int
    gpu_bytes: int = 0
    source: int = 0  # a short digest of the user's code


class Costs:
    """What jobs need, learned from those that have finished, and kept in `resources/`."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._algs: dict[str, _AlgCosts] = {}
        self._on_whole_gpu: set[JobGroup] = set()

    def require_whole_gpu(self, group: JobGroup) -> None:
        """For the rest of this run, let these jobs share their device with no other."""
        self._on_whole_gpu.add(group)

    def is_measured(self, group: JobGroup) -> bool:
        return _label(group) in self._of(group).by_label

    def needs(self, group: JobGroup) -> Needs:
        """Go by the same job on this task, else by the algorithm's tasks of the nearest sizes, else by the limits."""
        costs, limits, cells = self._of(group), group.limits, table_size(group.info)
        measured = costs.by_label.get(_label(group))
        cost = measured or costs.interpolated(cells, _n_fits(group))
        if cost and cost.peak_bytes:
            n_bytes = min(_MEMORY_MARGIN * cost.peak_bytes, limits.n_bytes or math.inf)
        else:
            n_bytes = limits.n_bytes or _BYTES_OF_A_WORKER + _BYTES_PER_CELL * cells
        needs = Needs(threads=limits.threads, n_bytes=n_bytes, seconds=cost.seconds if cost else None)
        if group.kind.device != "cpu":
            needs = needs._replace(gpu=1.0 if group in self._on_whole_gpu else limits.gpu or 1.0)
        if measured and measured.source == _source(group):
            learns_share = needs.gpu and not limits.gpu and group not in self._on_whole_gpu
            gpu_bytes = _MEMORY_MARGIN * measured.gpu_bytes if learns_share else 0.0
            needs = needs._replace(measured_bytes=measured.peak_bytes, gpu_bytes=gpu_bytes)
        return needs

    def learn(self, group: JobGroup, ending: Ending) -> None:
        costs, label = self._of(group), _label(group)
        old = costs.by_label.get(label)
        if old is None or old.source != _source(group):
            old = _Cost(cells=0, fits=0, n_jobs=0, seconds=0, peak_bytes=0)
        new = _Cost(
            cells=table_size(group.info),
            fits=_n_fits(group),
            n_jobs=old.n_jobs + 1,
            seconds=old.seconds + (ending.seconds - old.seconds) / min(old.n_jobs + 1, _REMEMBERED_JOBS),
            # The peak fades, since one job may have shared its worker with what an earlier one left.
            peak_bytes=max(ending.peak_bytes or old.peak_bytes, int(0.9 * old.peak_bytes)),
            gpu_bytes=max(ending.gpu_bytes or 0, old.gpu_bytes),
            source=_source(group),
        )
        costs.put(label, new)
        costs.unsaved[label] = new

    def save(self) -> None:
        for alg, costs in self._algs.items():
            if costs.unsaved:
                merged = self._read(alg, costs.fingerprint) | costs.unsaved  # with other runners' entries
                jobs = {label: cost._asdict() for label, cost in merged.items()}
                content = json.dumps({"fingerprint": costs.fingerprint, "jobs": jobs}, indent=1, sort_keys=True)
                write_file(self._paths.alg_costs(alg), content.encode())
                costs.unsaved.clear()

    def _of(self, group: JobGroup) -> _AlgCosts:
        alg = group.series.alg
        if alg not in self._algs:
            costs = self._algs[alg] = _AlgCosts(algorithm_fingerprint(group.record["algorithm"]))
            for label, cost in self._read(alg, costs.fingerprint).items():
                costs.put(label, cost)
        return self._algs[alg]

    def _read(self, alg: str, fingerprint: str) -> dict[str, _Cost]:
        """Estimates are only hints, so those of other parameters, or in a damaged file, are forgotten."""
        with suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
            content = json.loads(self._paths.alg_costs(alg).read_bytes())
            costs = {
                label: _Cost(**{name: cost[name] for name in _Cost._fields if name in cost})
                for label, cost in content["jobs"].items()
            }
            if content["fingerprint"] == fingerprint and all(map(_is_sound, costs.values())):
                return costs
        return {}


class _AlgCosts:
    def __init__(self, fingerprint: str) -> None:
        self.fingerprint = fingerprint
        self.by_label: dict[str, _Cost] = {}
        self.unsaved: dict[str, _Cost] = {}
        self._by_size: list[_Cost] = []

    def put(self, label: str, cost: _Cost) -> None:
        if label in self.by_label:
            del self._by_size[bisect_left(self._by_size, self.by_label[label])]
        self.by_label[label] = cost
        insort(self._by_size, cost)

    def interpolated(self, cells: int, fits: int) -> _Cost | None:
        """Take the geometric mean of what the next smaller and larger tasks suggest."""
        place = bisect_left(self._by_size, (cells,))
        neighbours = self._by_size[max(0, place - 1) : place + 1]
        if not neighbours:
            return None
        guesses = []
        for cost in neighbours:
            ratio = cells / cost.cells
            # Time grows with the size, but does not shrink as fast: much of a small fit is overhead.
            guesses.append(cost.seconds / cost.fits * max(ratio, math.sqrt(ratio)))
        seconds = fits * math.prod(guesses) ** (1 / len(guesses))
        largest = neighbours[-1]
        peak = largest.peak_bytes + _BYTES_PER_CELL * max(0, cells - largest.cells) if largest.peak_bytes else 0
        return _Cost(cells=cells, fits=fits, n_jobs=0, seconds=seconds, peak_bytes=peak)


def _is_sound(cost: _Cost) -> bool:
    return cost.cells > 0 and cost.fits > 0 and all(0 <= number < math.inf for number in cost)


def _source(group: JobGroup) -> int:
    return zlib.crc32(str(group.record["source_hash"]).encode())


def _n_fits(group: JobGroup) -> int:
    return group.series.n_cv + group.record["protocol"].get("n_refit", 0)


def _label(group: JobGroup) -> str:
    sizes = f"cells={table_size(group.info)} fits={_n_fits(group)} threads={group.limits.threads}"
    return f"{group.series.task} {sizes} {group.kind.device}"


class _Entry(NamedTuple):
    """A group's place in the queue. The least goes first."""

    stage: int
    minus_seconds: float
    minus_size: int
    serial: int
    group: JobGroup


class Queue:
    """Gives one job of each group whose cost is unknown, to learn that, and then the longest jobs first."""

    def __init__(self, costs: Costs) -> None:
        self._costs = costs
        self._jobs: dict[JobGroup, deque[Job]] = {}
        self._heaps: dict[tuple[int, str], list[_Entry]] = {}  # by threads and device
        self._current: dict[JobGroup, _Entry] = {}  # a group's other entries are outdated
        self._serials = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def counts(self) -> Iterator[tuple[JobGroup, int]]:
        return ((group, len(jobs)) for group, jobs in self._jobs.items())

    def add(self, job: Job) -> None:
        if job.group not in self._jobs:
            self._place(job.group, _USUAL if self._costs.is_measured(job.group) else _UNMEASURED)
        self._jobs.setdefault(job.group, deque()).append(job)

    def add_first(self, job: Job) -> None:
        self._jobs.setdefault(job.group, deque()).appendleft(job)
        self._place(job.group, _URGENT)

    def reconsider(self, group: JobGroup) -> None:
        """Place a group by its new estimate."""
        if group in self._jobs and self._current[group].stage != _URGENT:
            self._place(group, _USUAL)

    def pop(self, has_room: Callable[[Needs], bool], horizon: Callable[[], float]) -> tuple[Job, Needs] | None:
        """Return the first job that fits.

        One may pass a job that waits for cores or memory only if it should end within `horizon()` seconds, when the
        running ones do, so that the wait does not grow.
        """
        is_passing = False
        for group in self._front():
            needs = self._costs.needs(group)
            if not has_room(needs):
                lacks_only_a_gpu = needs.gpu and has_room(needs._replace(gpu=0))
                is_passing = is_passing or not lacks_only_a_gpu
            elif not is_passing or (needs.seconds or math.inf) <= horizon():
                return self._take_one(group), needs
        return None

    def take_all(self, group: JobGroup) -> deque[Job]:
        del self._current[group]
        return self._jobs.pop(group)

    def _take_one(self, group: JobGroup) -> Job:
        job = self._jobs[group].popleft()
        if not self._jobs[group]:
            self.take_all(group)
        elif self._current[group].stage != _USUAL:
            self._place(group, _USUAL)
        return job

    def _place(self, group: JobGroup, stage: int) -> None:
        seconds = self._costs.needs(group).seconds
        minus_seconds = -math.inf if seconds is None else -seconds
        old = self._current.get(group)
        if old and old.stage == stage and math.isclose(old.minus_seconds, minus_seconds, rel_tol=0.1):
            return
        entry = self._current[group] = _Entry(stage, minus_seconds, -table_size(group.info), next(self._serials), group)
        heapq.heappush(self._heaps.setdefault((group.limits.threads, group.kind.device), []), entry)

    def _front(self) -> list[JobGroup]:
        """Return the first few groups of each heap, in their order."""
        front = []
        for heap in self._heaps.values():
            first: list[_Entry] = []
            while heap and len(first) < _LOOK_AHEAD:
                entry = heapq.heappop(heap)
                if self._current.get(entry.group) is entry:
                    first.append(entry)
            for entry in first:
                heapq.heappush(heap, entry)
            front += first
        return [entry.group for entry in sorted(front)]


def seconds_for(jobs: Iterable[tuple[Needs, int]], parallelism: Callable[[Needs], int]) -> float | None:
    """Estimate the time for so many jobs of each need: that of the longest, or of all when spread evenly."""
    total = longest = 0.0
    for needs, n_jobs in jobs:
        if needs.seconds is None:
            return None
        total += n_jobs * needs.seconds / parallelism(needs)
        longest = max(longest, needs.seconds)
    return max(total, longest)


class Planned(NamedTuple):
    """The jobs of one group, as a dry run shows them."""

    series: Series
    splits: list[int]
    needs: Needs
    obstacle: str | None
    input: str | None  # what a user's estimator gets

    def to_dicts(self) -> list[dict[str, Any]]:
        series, needs = self.series, self.needs
        where = {"alg": series.alg, "task": str(series.task), "n_cv": series.n_cv, "split_type": series.split_type}
        costs = {"threads": needs.threads, "gpu": needs.gpu, "bytes": int(needs.n_bytes), "seconds": needs.seconds}
        remarks = {"obstacle": self.obstacle, "input": self.input}
        return [{**where, "split": split, **costs, **remarks} for split in self.splits]


@dataclass(frozen=True)
class Forecast:
    """What a run would do, and how long that should take."""

    planned: list[Planned]
    seconds: float  # for the jobs that have an estimate
    n_unknown: int  # jobs of algorithms that have finished none yet

    @classmethod
    def of(cls, jobs: Iterable[Job], costs: Costs, machines: Machines) -> Forecast:
        splits_by_group: dict[JobGroup, list[int]] = {}
        for job in jobs:
            splits_by_group.setdefault(job.group, []).append(job.split)
        planned = []
        for group, splits in splits_by_group.items():
            needs = costs.needs(group)
            cause = machines.obstacle(needs)
            given = group.kind.describe_input(group.paths, group.info)
            planned.append(Planned(group.series, sorted(splits), needs, cause.message if cause else None, given))
        possible = [(entry.needs, len(entry.splits)) for entry in planned if not entry.obstacle]
        estimated = [(needs, n_jobs) for needs, n_jobs in possible if needs.seconds is not None]
        n_unknown = sum(n_jobs for needs, n_jobs in possible if needs.seconds is None)
        return cls(planned, seconds_for(estimated, machines.parallelism) or 0.0, n_unknown)
