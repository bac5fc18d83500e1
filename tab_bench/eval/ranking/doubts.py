"""How far a ranking can be believed: the verdict, and the warnings that go with it."""

import numpy as np

from tab_bench.errors import count, some
from tab_bench.eval.ranking import stats
from tab_bench.eval.ranking.elo import Contests
from tab_bench.eval.ranking.pairs import duels, name_of_test
from tab_bench.eval.reading.grid import Grid

FEW_TASKS = 10
_TOO_FEW_TO_TEST = 5  # even a win on each of 5 tasks has p = 0.06


def judge(grid: Grid, contests: Contests, best_first: list[int]) -> tuple[str, list[str]]:
    """Return the verdict and warnings. The leader is tested against each other, with Holm's correction."""
    (leader, *others), names, test = best_first, grid.names, name_of_test(grid)
    if not others:
        return verdict(names[leader], 0, [], test), []
    if (grid.order == grid.order[0]).all():
        return f"All {len(names)} algorithms have the same errors.", task_warnings(grid)
    results, warnings = duels(grid, others, leader), task_warnings(grid)
    p_values = stats.holm([1 if np.isnan(duel.p_value) else duel.p_value for duel in results])
    close = [
        names[i] for i, duel, p in zip(others, results, p_values, strict=True) if p >= stats.ALPHA or duel.lean <= 0
    ]
    if unclear := [names[i] for i, p in zip(others, p_values, strict=True) if test and p >= stats.ALPHA]:
        warnings.append(f"Cannot be told apart from {names[leader]}: {some(unclear)}.")
    if len(grid.tasks) > 1:
        for i, duel in zip(others, results, strict=True):
            if duel.wins > duel.losses:
                warnings.append(
                    f"{names[leader]} ranks first, but loses to {names[i]} by {duel.losses} tasks to {duel.wins}."
                )
                break
        warnings += _hinges(grid, contests, leader)
    rates = contests.win_rates()
    if len(others) > 1 and (extreme := [names[i] for i in best_first if min(rates[i], 1 - rates[i]) < 1e-9]):
        warnings.append(
            f"Elo is arbitrary for what always or never wins, and that can widen all intervals: {some(extreme)}. "
            "See the rest with --without."
        )
    if not contests.are_connected():
        warnings.append("Some algorithms share no split with the rest, so their ratings cannot be compared.")
    return verdict(names[leader], len(others), close, test), warnings


def verdict(leader: str, n_others: int, close: list[str], test: str | None) -> str:
    if not n_others:
        return f"Only {leader} is ranked, so there is nothing to compare it with."
    if test is None:
        return f"{leader} ranks first, but these results allow no test of whether it is better."
    if not close:
        return f"{leader} is better than {'the other' if n_others == 1 else f'all {n_others} others'}."
    named = " or ".join([", ".join(close[:2]), *close[2:]] if len(close) == 3 else close)
    named = named if len(close) <= 3 else f"{close[0]} or {len(close) - 1} others"
    rest = {0: "", 1: " It is better than the remaining one."}
    beaten = rest.get(n_others - len(close), f" It is better than the remaining {n_others - len(close)}.")
    return f"{leader} ranks first, but is not shown to be better than {named}.{beaten}"


def method_notes(n_algs: int, test: str | None) -> list[str]:
    holm = ", with Holm's correction" * (n_algs > 2)
    return [f"The verdict is that of {test}, at 5 %{holm}."] if test and n_algs > 1 else []


def task_warnings(grid: Grid) -> list[str]:
    if (n := len(grid.tasks)) == 1:
        return ["With one task, this says nothing about other data sets."]
    if n <= _TOO_FEW_TO_TEST:
        return [f"Only {n} tasks: with fewer than {_TOO_FEW_TO_TEST + 1}, no test over tasks can show a difference."]
    return [f"Only {n} tasks: other data sets may well give another order."] if n < FEW_TASKS else []


def _hinges(grid: Grid, contests: Contests, leader: int) -> list[str]:
    """Leave out each task in turn. Where all have met equally often, the wins order them as the ratings would."""
    if grid.is_whole.all():
        without = (contests.wins.sum(axis=1, keepdims=True) - contests.wins).T
    else:
        without = contests.ratings_without_each()
    decisive = np.flatnonzero(without.max(axis=1) > without[:, leader] + 1e-6)
    if not len(decisive):
        return []
    task, other = grid.tasks[decisive[0]], grid.names[without[decisive[0]].argmax()]
    more = f" The same holds for {count(len(decisive) - 1, 'other task')}." if len(decisive) > 1 else ""
    return [f"The winner depends on one task: without {task}, {other} would rank first.{more}"]
