"""When an algorithm keeps failing in one way, so that its other jobs are not worth trying."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tab_bench.run.jobs import Recipe
from tab_bench.run.scheduling.costs import cells_of
from tab_bench.store.failures import Cause

IN_A_ROW = 5  # on one task
IN_A_ROW_AGAIN = 2  # once that cause has paused the algorithm on another task
TASKS_WITHOUT_SUCCESS = 8


@dataclass
class _Alg:
    smallest: dict[str, Recipe] = field(default_factory=dict)  # for each kind of task
    has_succeeded: bool = False
    failed_on: dict[tuple[str, str], set[Recipe]] = field(default_factory=dict)  # by signature
    pausing: Counter[tuple[str, str]] = field(default_factory=Counter)
    paused: Cause | None = None


class Pauses:
    """A model often fails on some tasks alone: the large ones, or those with categories. So it is paused task by task,
    and as a whole only if it has done nothing, not even the smallest task of each kind. `hurry` brings those forward.
    """

    def __init__(self, recipes: Iterable[Recipe], hurry: Callable[[Recipe], None]) -> None:
        self._algs, self._hurry = dict[str, _Alg](), hurry
        self._streaks: dict[Recipe, tuple[tuple[str, str], int]] = {}
        self._paused: dict[Recipe, Cause] = {}
        for recipe in sorted(recipes, key=cells_of, reverse=True):
            self._algs.setdefault(recipe.series.alg, _Alg()).smallest[recipe.info.kind] = recipe

    def cause_for(self, recipe: Recipe) -> Cause | None:
        return self._paused.get(recipe) or self._algs[recipe.series.alg].paused

    def add(self, recipe: Recipe, cause: Cause | None) -> None:
        """Take note of a job that was tried."""
        alg, (last, n) = self._algs[recipe.series.alg], self._streaks.pop(recipe, (None, 0))
        if cause is None:
            alg.has_succeeded, alg.paused = True, None
            self._paused.pop(recipe, None)
            return
        signature = cause.signature
        self._streaks[recipe] = _, n = signature, n + 1 if last == signature else 1
        if n >= (IN_A_ROW_AGAIN if alg.pausing[signature] else IN_A_ROW):
            alg.pausing[signature] += 1
            self._paused[recipe] = _as_pause(cause, f"{n} jobs in a row on this task")
        (failed_on := alg.failed_on.setdefault(signature, set())).add(recipe)
        if not alg.has_succeeded and len(failed_on) >= TASKS_WITHOUT_SUCCESS // 2:
            untried = [own for own in alg.smallest.values() if own not in failed_on and own not in self._streaks]
            for own in untried:
                self._hurry(own)
            if len(failed_on) >= TASKS_WITHOUT_SUCCESS and failed_on.issuperset(alg.smallest.values()):
                alg.paused = _as_pause(cause, f"all jobs on {len(failed_on)} tasks")


def _as_pause(cause: Cause, which: str) -> Cause:
    message = f"paused, after {which} failed with: {cause.message}"
    return Cause(cause.kind, message, cause.traceback, paused=True)
