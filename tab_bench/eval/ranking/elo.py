"""Elo ratings as TabArena defines them: a Bradley-Terry fit to all pairwise results, with tasks resampled."""

import numpy as np

from tab_bench.eval.ranking import stats
from tab_bench.eval.reading.grid import Grid

_ELO_PER_LOGIT = 400 / np.log(10)
_RIDGE = 0.5 / (1e6 * np.log(10) ** 2)  # keeps the ratings finite when a method never wins

Games = float | np.ndarray  # how often each pair has met: one number for all, or (algorithms, algorithms)


class Contests:
    """All that the likelihood needs is each algorithm's wins, and how often each pair has met.

    The units that are resampled are the tasks. Where there is only one, they are its splits, if `may_use_splits`.
    """

    def __init__(self, grid: Grid, may_use_splits: bool = True) -> None:
        self._grid, self._by_split = grid, may_use_splits and len(grid.tasks) == 1
        sizes = np.ones(len(grid.scores.cells), int) if self._by_split else grid.sizes
        self._unit_of = np.repeat(np.arange(len(sizes)), sizes)
        self._unit_weights = np.ones(len(sizes)) if self._by_split else grid.weights * len(sizes)
        self._cell_weights = (self._unit_weights / sizes)[self._unit_of]
        self.n_units, self.wins = len(sizes), self._wins(grid.order)
        # Fitting in the order of the results makes even the rounding independent of the names.
        self._sorted = np.lexsort([*self.wins.T, self.wins.sum(axis=1)])
        self._present = None if grid.is_whole.all() else (~np.isnan(grid.order[self._sorted])).astype(float)
        self._start, self._inverse = np.zeros(len(self.wins)), None
        self._start = self._fit(np.ones(self.n_units), self.wins)
        self._inverse = np.linalg.inv(_curvature(_chances(self._start), self._games(np.ones(self.n_units))))

    def ratings(self, counts: np.ndarray | None = None, order: np.ndarray | None = None) -> np.ndarray:
        """Return ratings with a mean of 1000, perhaps with each unit counted so often, or for other errors."""
        wins, ratings = self.wins if order is None else self._wins(order), np.empty(len(self.wins))
        ratings[self._sorted] = self._start if counts is None else self._fit(counts, wins)
        return 1000 + _ELO_PER_LOGIT * ratings

    def ratings_with_interval(self, redrawn: np.ndarray | None = None) -> np.ndarray:
        """Return the ratings and the ends of their 95 % intervals. `redrawn` may have other errors for each round."""
        ratings, draws = self.ratings(), stats.bootstrap_counts(self.n_units)
        rounds = [self.ratings(counts, None if redrawn is None else redrawn[i]) for i, counts in enumerate(draws)]
        low, high = stats.central_range(np.array(rounds))
        return np.array([ratings, np.minimum(low, ratings), np.maximum(high, ratings)])

    def win_rates(self) -> np.ndarray:
        """Return the share that each algorithm wins of its games."""
        games, n_games = self._games(np.ones(self.n_units)), np.empty(len(self.wins))
        n_games[self._sorted] = games.sum(axis=1) if isinstance(games, np.ndarray) else games * (len(n_games) - 1)
        with np.errstate(invalid="ignore"):
            return self.wins.sum(axis=1) / n_games

    def are_connected(self) -> bool:
        """Tell whether a chain of games links any two algorithms. If not, their ratings cannot be compared."""
        if not isinstance(games := self._games(np.ones(self.n_units)), np.ndarray):
            return True
        from scipy.sparse.csgraph import connected_components

        return connected_components(games > 0)[0] == 1

    def _wins(self, order: np.ndarray) -> np.ndarray:
        """Return (algorithms, units): how many others each one beats there, on average, with ties as half."""
        is_present = ~np.isnan(order)
        beaten = np.where(is_present, is_present.sum(axis=0) - stats.ranks(order), 0)
        return (beaten if self._by_split else self._grid.by_task(beaten)) * self._unit_weights

    def _games(self, counts: np.ndarray) -> Games:
        if self._present is None:
            return float(counts @ self._unit_weights)
        games = (self._present * (self._cell_weights * counts[self._unit_of])) @ self._present.T
        np.fill_diagonal(games, 0)
        return games

    def _fit(self, counts: np.ndarray, wins: np.ndarray) -> np.ndarray:
        """Newton's method. It keeps an old inverse of the curvature for as long as that halves the steps."""
        totals, games = wins[self._sorted] @ counts, self._games(counts)
        strengths, inverse, size = self._start.copy(), self._inverse, 2.0
        for _ in range(500):
            chances = _chances(strengths)
            gradient = totals - (games * chances).sum(axis=1) - 2 * _RIDGE * strengths
            if np.abs(gradient).max() <= 1e-14 * totals.max():  # only rounding is left
                break
            if inverse is None or np.abs(step := inverse @ gradient).max() > min(1, size / 2):
                inverse = np.linalg.inv(_curvature(chances, games))
                step = _shortened(inverse @ gradient, strengths, totals, games)
            strengths += step
            if (size := np.abs(step).max()) < 1e-8:
                break
        return strengths - strengths.mean()


def _chances(strengths: np.ndarray) -> np.ndarray:
    """Return the chance that each row beats each other column."""
    chances = np.subtract.outer(strengths / 2, strengths / 2)
    np.tanh(chances, out=chances)
    chances += 1
    chances /= 2
    np.fill_diagonal(chances, 0)
    return chances


def _curvature(chances: np.ndarray, games: Games) -> np.ndarray:
    curvature = -games * chances * chances.T
    np.fill_diagonal(curvature, 2 * _RIDGE - curvature.sum(axis=1))
    return curvature + 1 / len(chances)  # adding a constant to all strengths changes nothing, so that is pinned


def _shortened(step: np.ndarray, strengths: np.ndarray, totals: np.ndarray, games: Games) -> np.ndarray:
    """Far from the optimum, a full step can overshoot."""

    def likelihood(at: np.ndarray) -> float:
        pairs = np.triu(games * np.logaddexp.outer(at, at), 1).sum()
        return totals @ at - pairs - _RIDGE * at @ at

    before = likelihood(strengths) if np.abs(step).max() > 1 else 0
    while np.abs(step).max() > 1 and likelihood(strengths + step) < before:
        step = step / 2
    return step
