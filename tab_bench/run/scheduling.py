"""What the driver asks of a place to run jobs."""

from __future__ import annotations

import heapq
import itertools
import json
import math
import zlib
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import InputError, count
from tab_bench.fileio.atomic import write_file
from tab_bench.run.jobs import Ending, Job, JobGroup, JobKind
from tab_bench.store.failures import Cause
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.origin import algorithm_fingerprint
from tab_bench.units import format_bytes

if TYPE_CHECKING:
    from tab_bench.store.runners import Runner


_LEAST_GPU_SHARE = 0.25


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
    cores: int
    n_bytes: float
    n_gpus: int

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


class Pool(Machines, Protocol):
    def has_room(self, needs: Needs) -> bool:
        """Tell whether such a job can start now."""

    def submit(self, job: Job, needs: Needs, lease: str | None) -> None:
        """Start a job. `lease` is the file that says where it runs."""

    def wait(self, seconds: float) -> list[tuple[Job, Ending]]:
        """Return the jobs that have ended, after at most about this long."""


class Executor(Protocol):
    def check(self, kind: JobKind) -> None:
        """Raise `InputError` if this executor cannot run the algorithm."""

    def survey(self) -> Machines:
        """Look at the machines, and start no job."""

    def open(self, runner: Runner, modules: Mapping[str, bytes]) -> AbstractContextManager[Pool]:
        """Give a pool, and stop all that still runs in it afterwards. `modules` are the user's, by their paths."""


def obstacle_among(machines: Sequence[Capacity], needs: Needs, whose: str) -> Cause | None:
    if any(machine.could_run(needs) for machine in machines):
        return None
    wanted = [count(needs.threads, "core"), *["a GPU"] * bool(needs.gpu)]
    wanted += (
        [f"the {format_bytes(needs.measured_bytes)} that it used before (see resources/costs)"]
        if needs.measured_bytes
        else []
    )
    offers = (f"{count(m.cores, 'core')}, {count(m.n_gpus, 'GPU')} and {format_bytes(m.n_bytes)}" for m in machines)
    is_memory = any(machine.could_run(needs._replace(measured_bytes=0)) for machine in machines)
    message = f"it needs {' and '.join(wanted)}, but {whose} {'; or '.join(dict.fromkeys(offers)) or 'nothing'}"
    return Cause("memory" if is_memory else "error", message)


def check_sendable(kind: JobKind) -> None:
    import cloudpickle

    try:
        cloudpickle.dumps(kind)
    except Exception as error:
        raise InputError(
            f"the model cannot be sent to a worker ({error}). Create that part in fit(), or use 0 workers."
        ) from error


_MEMORY_MARGIN = 1.2
_BYTES_OF_A_WORKER = 200e6
_BYTES_PER_CELL = 40  # ten float32 copies of the table
_REMEMBERED_JOBS = 10  # the mean follows about the last so many, so that new hardware shows


class Cost(NamedTuple):
    cells: int  # rows times columns
    fits: int
    n_jobs: int
    seconds: float
    peak_bytes: int
    gpu_bytes: int = 0
    source: int = 0  # a short digest of the user's code


def table_size(info: TaskInfo) -> int:
    return info.n_samples * max(1, sum(own.get_n_features() for own in info.tensor_infos.values()))


def cells_of(group: JobGroup) -> int:
    return table_size(group.info)


class Costs:
    def __init__(self, paths: Paths) -> None:
        self._paths, self._algs = paths, dict[str, _AlgCosts]()
        self._on_whole_gpu: set[JobGroup] = set()

    def require_whole_gpu(self, group: JobGroup) -> None:
        """For the rest of this run, let these jobs share their device with no other."""
        self._on_whole_gpu.add(group)

    def is_measured(self, group: JobGroup) -> bool:
        return _label(group) in self._of(group).by_label

    def needs(self, group: JobGroup) -> Needs:
        """Go by the same job on this task, else by the algorithm's tasks of the nearest sizes, else by the limits."""
        own, limits, cells = self._of(group), group.limits, cells_of(group)
        measured = own.by_label.get(_label(group))
        cost = measured or own.interpolated(cells, _fits(group))
        if cost and cost.peak_bytes:
            n_bytes = min(_MEMORY_MARGIN * cost.peak_bytes, limits.n_bytes or math.inf)
        else:
            n_bytes = limits.n_bytes or _BYTES_OF_A_WORKER + _BYTES_PER_CELL * cells
        gpu = 0.0 if group.kind.device == "cpu" else limits.gpu or 1.0
        known_bytes = measured.peak_bytes if measured and measured.source == _source(group) else 0
        gpu_bytes = 0.0
        if group in self._on_whole_gpu:
            gpu = 1.0
        elif gpu and not limits.gpu and measured and measured.source == _source(group):
            gpu_bytes = _MEMORY_MARGIN * measured.gpu_bytes
        return Needs(limits.threads, n_bytes, gpu, cost and cost.seconds, known_bytes, gpu_bytes)

    def learn(self, group: JobGroup, ending: Ending) -> None:
        own, label = self._of(group), _label(group)
        old = own.by_label.get(label)
        old = old if old and old.source == _source(group) else Cost(0, 0, 0, 0, 0, 0)
        seconds = old.seconds + (ending.seconds - old.seconds) / min(old.n_jobs + 1, _REMEMBERED_JOBS)
        # The peak fades, since one job may have shared its worker with what an earlier one left.
        peak = max(ending.peak_bytes or old.peak_bytes, int(0.9 * old.peak_bytes))
        gpu_bytes = max(ending.gpu_bytes or 0, old.gpu_bytes)
        own.put(label, Cost(cells_of(group), _fits(group), old.n_jobs + 1, seconds, peak, gpu_bytes, _source(group)))
        own.changed.add(label)

    def save(self) -> None:
        for alg, own in self._algs.items():
            if own.changed:
                costs = _read(self._paths, alg, own.fingerprint) | {label: own.by_label[label] for label in own.changed}
                content = {"fingerprint": own.fingerprint, "jobs": {k: cost._asdict() for k, cost in costs.items()}}
                write_file(self._paths.alg_costs(alg), json.dumps(content, indent=1, sort_keys=True).encode())
                own.changed.clear()

    def _of(self, group: JobGroup) -> _AlgCosts:
        if (alg := group.series.alg) not in self._algs:
            own = self._algs[alg] = _AlgCosts(algorithm_fingerprint(group.record["algorithm"]))
            for label, cost in _read(self._paths, alg, own.fingerprint).items():
                own.put(label, cost)
        return self._algs[alg]


class _AlgCosts:
    def __init__(self, fingerprint: str) -> None:
        self.fingerprint, self.by_label, self.changed = fingerprint, dict[str, Cost](), set[str]()
        self._by_size: list[Cost] = []

    def put(self, label: str, cost: Cost) -> None:
        if label in self.by_label:
            del self._by_size[bisect_left(self._by_size, self.by_label[label])]
        self.by_label[label] = cost
        insort(self._by_size, cost)

    def interpolated(self, cells: int, fits: int) -> Cost | None:
        """Take the mean of what the next smaller and larger tasks suggest."""
        place = bisect_left(self._by_size, (cells,))
        if not (near := self._by_size[max(0, place - 1) : place + 1]):
            return None
        # Time grows with the size, but does not shrink as fast: much of a small fit is overhead.
        guesses = [c.seconds / c.fits * max(cells / c.cells, math.sqrt(cells / c.cells)) for c in near]
        peak = near[-1].peak_bytes and near[-1].peak_bytes + _BYTES_PER_CELL * max(0, cells - near[-1].cells)
        return Cost(cells, fits, 0, fits * math.prod(guesses) ** (1 / len(near)), peak, 0)


def _source(group: JobGroup) -> int:
    return zlib.crc32(str(group.record["source_hash"]).encode())


def _fits(group: JobGroup) -> int:
    return group.setup.n_cv + group.setup.protocol.get("n_refit", 0)


def _label(group: JobGroup) -> str:
    sizes = f"cells={cells_of(group)} fits={_fits(group)} threads={group.limits.threads}"
    return f"{group.series.task} {sizes} {group.kind.device}"


def _read(paths: Paths, alg: str, fingerprint: str) -> dict[str, Cost]:
    """Estimates are only hints, so those of other parameters, or in a damaged file, are forgotten."""
    with suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
        content = json.loads(paths.alg_costs(alg).read_bytes())
        costs = {
            label: Cost(**{name: cost[name] for name in Cost._fields if name in cost})
            for label, cost in content["jobs"].items()
        }
        is_sound = all(c.cells and c.fits and all(0 <= number < math.inf for number in c) for c in costs.values())
        return costs if is_sound and content["fingerprint"] == fingerprint else {}
    return {}


_LOOK_AHEAD = 16  # series of one shape that are tried when the first does not fit
_URGENT, _UNMEASURED, _USUAL = range(3)
_Entry = tuple[int, float, float, int, JobGroup]


class Queue:
    """Gives one job of each series whose cost is unknown, to learn that, and then the longest jobs first."""

    def __init__(self, jobs: Iterable[Job], costs: Costs) -> None:
        self._costs, self._jobs = costs, dict[JobGroup, deque[Job]]()
        for job in jobs:
            self._jobs.setdefault(job.group, deque()).append(job)
        self._heaps: dict[tuple[int, str], list[_Entry]] = {}  # by threads and device
        self._current: dict[JobGroup, _Entry] = {}  # a series' other entries are outdated
        self._serials = itertools.count()
        for group in self._jobs:
            self._push(group, _USUAL if costs.is_measured(group) else _UNMEASURED)

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def counts(self) -> Iterator[tuple[JobGroup, int]]:
        return ((group, len(jobs)) for group, jobs in self._jobs.items())

    def pop(self, has_room: Callable[[Needs], bool], horizon: Callable[[], float]) -> tuple[Job, Needs] | None:
        """Return the first job that fits.

        One may pass a job that waits for cores or memory only if it should end within `horizon()` seconds, when the
        running ones do, so that the wait does not grow.
        """
        looked_at, is_passing, found = list[tuple[list[_Entry], _Entry]](), False, None
        while found is None and (heap := self._first_heap(looked_at)):
            looked_at.append((heap, entry := heapq.heappop(heap)))
            needs = self._costs.needs(entry[-1])
            if not has_room(needs):
                is_passing = is_passing or not (needs.gpu and has_room(needs._replace(gpu=0)))
            elif not is_passing or (needs.seconds or math.inf) <= horizon():
                found = entry[-1], needs
        for heap, entry in looked_at:
            heapq.heappush(heap, entry)
        return found and (self._take_one(found[0]), found[1])

    def take_all(self, group: JobGroup) -> deque[Job]:
        self._current.pop(group, None)
        return self._jobs.pop(group, deque())

    def put_back(self, job: Job) -> None:
        self._jobs.setdefault(job.group, deque()).appendleft(job)
        self.hurry(job.group)

    def hurry(self, group: JobGroup) -> None:
        """Let the next job of this series go first."""
        if group in self._jobs:
            self._push(group, _URGENT)

    def reconsider(self, group: JobGroup) -> None:
        """Place a series by its new estimate."""
        if group in self._jobs and self._current[group][0] != _URGENT:
            self._push(group, _USUAL)

    def _take_one(self, group: JobGroup) -> Job:
        job = self._jobs[group].popleft()
        if not self._jobs[group]:
            self.take_all(group)
        elif self._current[group][0] != _USUAL:
            self._push(group, _USUAL)
        return job

    def _push(self, group: JobGroup, stage: int) -> None:
        seconds = self._costs.needs(group).seconds
        place = stage, -(math.inf if seconds is None else seconds), -cells_of(group)
        old = self._current.get(group)
        if old is None or old[0] != stage or not math.isclose(old[1], place[1], rel_tol=0.1):
            self._current[group] = entry = (*place, next(self._serials), group)
            heapq.heappush(self._heaps.setdefault((group.limits.threads, group.kind.device), []), entry)

    def _first_heap(self, looked_at: list[tuple[list[_Entry], _Entry]]) -> list[_Entry] | None:
        for heap in self._heaps.values():
            while heap and self._current.get(heap[0][-1]) is not heap[0]:
                heapq.heappop(heap)
        open_heaps = [h for h in self._heaps.values() if h and sum(seen is h for seen, _ in looked_at) < _LOOK_AHEAD]
        return min(open_heaps, key=lambda heap: heap[0], default=None)


class Waiting:
    """Jobs that are made from results which this run has yet to give, or to fail at."""

    def __init__(self) -> None:
        self._after, self._n_inputs = dict[ResultKey, list[Job]](), dict[ResultKey, int]()

    def add(self, jobs: Sequence[Job]) -> list[Job]:
        """Return those that need not wait for others among them."""
        keys = {job.key for job in jobs} if any(job.group.kind.inputs(job.key) for job in jobs) else set()
        ready = []
        for job in jobs:
            if inputs := keys.intersection(job.group.kind.inputs(job.key)):
                self._n_inputs[job.key] = len(inputs)
            else:
                ready.append(job)
            for key in inputs:
                self._after.setdefault(key, []).append(job)
        return ready

    def freed_by(self, ended: ResultKey) -> Iterator[Job]:
        for job in self._after.pop(ended, ()):
            self._n_inputs[job.key] -= 1
            if not self._n_inputs[job.key]:
                yield job


def seconds_for(jobs: Iterable[tuple[Needs, int]], parallelism: Callable[[Needs], int]) -> float | None:
    """Estimate the time for so many jobs of each need: that of the longest, or of all when spread evenly."""
    total = longest = 0.0
    for needs, n in jobs:
        if needs.seconds is None:
            return None
        total, longest = total + n * needs.seconds / parallelism(needs), max(longest, needs.seconds)
    return max(total, longest)


class Planned(NamedTuple):
    """The jobs of one series."""

    series: Series
    splits: list[int]
    needs: Needs
    obstacle: str | None
    input: str | None  # what a user's estimator gets

    def to_dicts(self) -> list[dict[str, Any]]:
        (alg, task, n_cv, split_type), needs = self.series, self.needs
        where = {"alg": alg, "task": str(task), "n_cv": n_cv, "split_type": split_type}
        costs = {"threads": needs.threads, "gpu": needs.gpu, "bytes": int(needs.n_bytes), "seconds": needs.seconds}
        return [
            {**where, "split": split, **costs, "obstacle": self.obstacle, "input": self.input} for split in self.splits
        ]


@dataclass(frozen=True)
class Forecast:
    planned: list[Planned]
    seconds: float  # for the jobs that have an estimate
    n_unknown: int  # jobs of algorithms that have finished none yet

    @classmethod
    def of(cls, jobs: Iterable[Job], costs: Costs, machines: Machines) -> Forecast:
        splits: dict[JobGroup, list[int]] = {}
        for job in jobs:
            splits.setdefault(job.group, []).append(job.split)
        planned = []
        for group, own in splits.items():
            cause = machines.obstacle(needs := costs.needs(group))
            given = group.kind.describe_input(group.paths, group.info)
            planned.append(Planned(group.series, sorted(own), needs, cause.message if cause else None, given))
        possible = [(own.needs, len(own.splits)) for own in planned if not own.obstacle]
        seconds = seconds_for([(needs, n) for needs, n in possible if needs.seconds is not None], machines.parallelism)
        return cls(planned, seconds or 0.0, sum(n for needs, n in possible if needs.seconds is None))
