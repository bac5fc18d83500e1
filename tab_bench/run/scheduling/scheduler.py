"""Which job starts next. It knows no process and no file."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from tab_bench.run.executors.base import Needs
from tab_bench.run.jobs import Job, Recipe
from tab_bench.run.scheduling.costs import Costs, cells_of
from tab_bench.store.keys import ResultKey

_LOOK_AHEAD = 16  # series of one shape that are tried when the first does not fit
_URGENT, _UNMEASURED, _USUAL = range(3)
_Entry = tuple[int, float, float, int, Recipe]


class Queue:
    """Gives one job of each series whose cost is unknown, to learn that, and then the longest jobs first."""

    def __init__(self, jobs: Iterable[Job], costs: Costs) -> None:
        self._costs, self._jobs = costs, dict[Recipe, deque[Job]]()
        for job in jobs:
            self._jobs.setdefault(job.recipe, deque()).append(job)
        self._heaps: dict[tuple[int, str], list[_Entry]] = {}  # by threads and device
        self._current: dict[Recipe, _Entry] = {}  # a series' other entries are outdated
        self._serials = itertools.count()
        for recipe in self._jobs:
            self._push(recipe, _USUAL if costs.is_measured(recipe) else _UNMEASURED)

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def counts(self) -> Iterator[tuple[Recipe, int]]:
        return ((recipe, len(jobs)) for recipe, jobs in self._jobs.items())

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

    def take_all(self, recipe: Recipe) -> deque[Job]:
        self._current.pop(recipe, None)
        return self._jobs.pop(recipe, deque())

    def put_back(self, job: Job) -> None:
        self._jobs.setdefault(job.recipe, deque()).appendleft(job)
        self.hurry(job.recipe)

    def hurry(self, recipe: Recipe) -> None:
        """Let the next job of this series go first."""
        if recipe in self._jobs:
            self._push(recipe, _URGENT)

    def reconsider(self, recipe: Recipe) -> None:
        """Place a series by its new estimate."""
        if recipe in self._jobs and self._current[recipe][0] != _URGENT:
            self._push(recipe, _USUAL)

    def _take_one(self, recipe: Recipe) -> Job:
        job = self._jobs[recipe].popleft()
        if not self._jobs[recipe]:
            self.take_all(recipe)
        elif self._current[recipe][0] != _USUAL:
            self._push(recipe, _USUAL)
        return job

    def _push(self, recipe: Recipe, stage: int) -> None:
        seconds = self._costs.needs(recipe).seconds
        place = stage, -(math.inf if seconds is None else seconds), -cells_of(recipe)
        old = self._current.get(recipe)
        if old is None or old[0] != stage or not math.isclose(old[1], place[1], rel_tol=0.1):
            self._current[recipe] = entry = (*place, next(self._serials), recipe)
            heapq.heappush(self._heaps.setdefault((recipe.limits.threads, recipe.kind.device), []), entry)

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
        keys = {job.key for job in jobs} if any(job.recipe.kind.inputs(job.key) for job in jobs) else set()
        ready = []
        for job in jobs:
            if inputs := keys.intersection(job.recipe.kind.inputs(job.key)):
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
