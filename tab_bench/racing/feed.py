"""The source of a race's jobs. It gives them in the drawn order, and counts their results in that order."""

import time
from collections.abc import Iterator, Sequence

from tab_bench.racing.entrants import CellReader, Entrants
from tab_bench.racing.pair_race import Display, PairRace
from tab_bench.racing.rules import Budget
from tab_bench.racing.stored import StoredResults
from tab_bench.run.jobs import Job
from tab_bench.run.loop import Source
from tab_bench.scores.scores import Cell
from tab_bench.store.failures import Failure, is_a_loss
from tab_bench.store.keys import ResultKey


class RaceSource(Source):
    """`undone` holds the jobs whose outcome is not known. It shrinks as they end."""

    def __init__(
        self,
        *,
        entrants: Entrants,
        order: Sequence[Cell],
        pairs: Sequence[PairRace],
        undone: dict[ResultKey, Job],
        stored: StoredResults,
        reader: CellReader,
        display: Display,
    ) -> None:
        self._entrants = entrants
        self._cells = iter(order)
        self._pairs = pairs
        self._undone = undone
        self._stored = stored
        self._reader = reader
        self._display = display
        self._given: set[ResultKey] = set()
        self._in_budget = {pair.opponent: set(pair.cells[: pair.most_cells]) for pair in pairs}
        self._count_what_is_known()
        self._deadline = time.monotonic() + Budget.parse(pairs[0].rules.budget).seconds

    @property
    def is_over(self) -> bool:
        return all(pair.next_cell is None for pair in self._pairs) or time.monotonic() > self._deadline

    def more(self) -> list[Job]:
        """Return the jobs of the next cell that lacks any. It may lie far ahead of what has been counted."""
        for cell in self._cells:
            names = [pair.opponent for pair in self._pairs if pair.next_cell and cell in self._in_budget[pair.opponent]]
            if names:
                names.append(self._entrants.challenger)
            jobs = [job for name in names for job in self._with_inputs(self._entrants.keys[name][cell])]
            if jobs:
                return jobs
        return []

    def ended(self, job: Job, failure: Failure | None) -> None:
        key = job.key
        if failure and not is_a_loss(self._stored.paths, failure):
            self._stop_pairs_of(key.series.alg)
            return
        del self._undone[key]
        if failure is None:
            self._stored.read_new(key)
        self._count_what_is_known()

    def _stop_pairs_of(self, alg: str) -> None:
        """A job that could not run is no loss, and no later cell may count before it."""
        for pair in self._pairs:
            if alg in (self._entrants.challenger, pair.opponent):
                pair.stop()

    def _with_inputs(self, key: ResultKey) -> Iterator[Job]:
        job = self._undone.get(key)
        if job and key not in self._given:
            self._given.add(key)
            for other in job.group.kind.inputs(key):
                yield from self._with_inputs(other)
            yield job

    def _count_what_is_known(self) -> None:
        for pair in self._pairs:
            while cell := pair.next_cell:
                if any(key in self._undone for key in self._reader.keys(pair.opponent, cell)):
                    break
                self._reader.fill(pair.scores, pair.opponent, cell)
                pair.count_next()
        self._display.show()
