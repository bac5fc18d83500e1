"""What the cells of a race say beyond the luck of the sample. The judge is the one that `compare` asks."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from tab_bench.data.common import SplitType
from tab_bench.data.task_kinds import ErrorsWithout
from tab_bench.ranking.verdicts import BETTER, Answer, Duel, duels
from tab_bench.scores.grid import HERE, filled_grid, scope_for
from tab_bench.scores.scores import Blocks, Cell, Scores
from tab_bench.scores.selection import Selection, TaskFacts

_HOPE = 0.99  # a race gives up if even this quantile of what is left would decide nothing
_NAMES = ("challenger", "opponent")
_ON_SHARED_CELLS = Selection(missing="pairs")
_NOTHING = Duel(wins=0, ties=0, losses=0, gap=math.nan, is_relative=True, here=None, elsewhere=None)


class Result(NamedTuple):
    error: float = math.nan  # NaN if the job failed
    seconds: float = math.nan
    blocks: Blocks | None = None
    errors_without: ErrorsWithout | None = None


class Counted(NamedTuple):
    """Both results on one cell."""

    challenger: Result
    opponent: Result
    facts: TaskFacts


class Evidence:
    def __init__(self, cells: Sequence[Cell]) -> None:
        """`cells` are those of the full benchmark."""
        self._n_splits = Counter(task for task, _ in cells)
        self.n_tasks, self.scope = len(self._n_splits), scope_for(len(self._n_splits))
        self._counted: dict[Cell, Counted] = {}

    def add(self, cell: Cell, counted: Counted) -> None:
        self._counted[cell] = counted

    @property
    def facts(self) -> dict[str, TaskFacts]:
        """Of the tasks so far. A failed job does not tell how it was split, so results have the last word."""
        by_success = sorted(self._counted.items(), key=lambda item: not math.isnan(_difference(item[1])))
        return {task: counted.facts for (task, _), counted in by_success}

    def duel(self, alpha: float) -> Duel:
        return self._duel(self._counted, alpha)

    def answer(self, alpha: float) -> Answer:
        return self.duel(alpha).answer(self.scope)

    def could_show(self, verdict: str, alpha: float) -> bool:
        """Tell whether the full benchmark could give this verdict, if the rest of the splits turn out well for it."""
        by_task: dict[str, list[Counted]] = {task: [] for task in self._n_splits}
        for (task, _), counted in self._counted.items():
            by_task[task].append(counted)
        unfinished = {task: seen for task, seen in by_task.items() if len(seen) < self._n_splits[task]}
        # Each further time split brings other rows, about which those so far say nothing.
        if any(len(seen) < 2 or seen[0].facts.split_type == SplitType.TIME for seen in unfinished.values()):
            return True
        dof = sum(len(seen) - 1 for seen in unfinished.values())
        n_errors = special.stdtrit(dof, _HOPE) / math.sqrt(len(unfinished))  # the tasks' luck is independent
        hoped: dict[Cell, Counted] = {}
        for task, seen in by_task.items():
            differences = [difference for difference in map(_difference, seen) if math.isfinite(difference)]
            spread = float(np.std(differences, ddof=1)) if len(differences) > 1 else 0
            gain = n_errors * spread * math.sqrt(1 / len(seen) - 1 / self._n_splits[task])
            repeated = [_favouring(counted, verdict, gain) for counted in seen]
            repeated *= math.ceil(self._n_splits[task] / len(seen))
            hoped |= {(task, split): counted for split, counted in enumerate(repeated)}
        return self._duel(hoped, alpha).answer(self.scope).verdict == verdict

    def _duel(self, counted: Mapping[Cell, Counted], alpha: float) -> Duel:
        facts = self.facts
        # Until every task has had a cell, the luck lies in which ones were drawn. Only their spread shows that.
        has_all_tasks = len(facts) == self.n_tasks
        if not has_all_tasks:
            if self.scope == HERE:
                return _NOTHING
            facts = {task: known._replace(test_ratio=None) for task, known in facts.items()}
        scores, rows = Scores.empty([], [], facts), {}
        for side, name in enumerate(_NAMES):
            results = {cell: (both.challenger, both.opponent)[side] for cell, both in counted.items()}
            rows[name] = {
                cell: (result.error, math.nan, math.nan, math.nan, math.isnan(result.error), False)
                for cell, result in results.items()
            }
            blocks = {cell: result.blocks for cell, result in results.items() if result.blocks}
            if blocks and has_all_tasks:
                scores.blocks[name] = blocks
            scores.errors_without[name] = {cell: result.errors_without or {} for cell, result in results.items()}
        return duels(filled_grid(scores.with_rows(rows), _ON_SHARED_CELLS, {}), [0], 1, alpha)[0]


def _difference(counted: Counted) -> float:
    return counted.challenger.error - counted.opponent.error


def _favouring(counted: Counted, verdict: str, gain: float) -> Counted:
    if verdict == BETTER:
        return counted._replace(opponent=counted.opponent._replace(error=counted.opponent.error + gain))
    return counted._replace(challenger=counted.challenger._replace(error=counted.challenger.error + gain))
