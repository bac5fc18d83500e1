"""Warnings that a ranking's order cannot be believed."""

from collections.abc import Mapping

import numpy as np

from tab_bench.errors import count, some
from tab_bench.ranking.elo import Contests
from tab_bench.ranking.verdicts import Duel
from tab_bench.scores.grid import ELSEWHERE, Grid


def ranking_warnings(grid: Grid, contests: Contests, leader: str, duels: Mapping[str, Duel]) -> list[str]:
    """`duels` has each other algorithm against the leader, best first."""
    if not duels or (grid.order == grid.order[0]).all():
        return []
    warnings = []
    if grid.n_data_sets > 1:
        for name, duel in duels.items():
            if duel.wins > duel.losses:
                warnings.append(f"{leader} ranks first, but loses to {name} by {duel.losses} tasks to {duel.wins}.")
                break
        warnings += _hinges(grid, contests, grid.names.index(leader))
    if grid.scope == ELSEWHERE and len(duels) > 1:
        rates = dict(zip(grid.names, contests.win_rates(), strict=True))
        extreme = [name for name in (leader, *duels) if min(rates[name], 1 - rates[name]) < 1e-9]
        if extreme:
            warnings.append(f"Elo is arbitrary for what always or never wins, so it has no interval: {some(extreme)}.")
    if not contests.are_connected():
        warnings.append("Some algorithms share no split with the rest, so their ratings cannot be compared.")
    return warnings


def _hinges(grid: Grid, contests: Contests, leader: int) -> list[str]:
    """Leave out each data set in turn. Where all have met equally often, the wins order them as the ratings would."""
    if grid.is_whole.all():
        without = (contests.wins.sum(axis=1, keepdims=True) - contests.wins).T
    else:
        without = contests.ratings_without_each()
    decisive = np.flatnonzero(without.max(axis=1) > without[:, leader] + 1e-6)
    if not len(decisive):
        return []
    tasks = [task for task, number in zip(grid.tasks, grid.data_set_of, strict=True) if number == decisive[0]]
    other = grid.names[without[decisive[0]].argmax()]
    more = f" The same holds for {count(len(decisive) - 1, 'other')}." if len(decisive) > 1 else ""
    return [f"The first place depends on one data set: without {some(tasks)}, {other} would rank first.{more}"]
