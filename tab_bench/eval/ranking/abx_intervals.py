"""How sure a ranking on ABX tasks is. They are few, so the doubt comes from their speakers."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from tab_bench import jackknife
from tab_bench.eval.ranking import stats
from tab_bench.eval.reading.grid import Grid

CONFIDENCE = 1 - stats.ALPHA


class Doubt(NamedTuple):
    error_low: float = math.nan
    error_high: float = math.nan
    p_value: float = math.nan  # of the difference from the best, with Holm's correction


class Speakers:
    def __init__(self, grid: Grid) -> None:
        errors, known = grid.errors, grid.scores.errors_without
        without = [[known.get(name, {}).get(cell, {}) for cell in grid.scores.cells] for name in grid.names]
        self._errors, self._weights = errors, np.repeat(grid.weights / grid.sizes, grid.sizes)
        self._names = [sorted(set().union(*column)) for column in zip(*without, strict=True)]
        self.units = sorted(set().union(*self._names))
        self.fewest = min(map(len, self._names))  # of any task
        # A speaker whom several tasks share leaves them all at once.
        self._left_out = np.array(
            [
                [[own.get(unit, error) for unit in self.units] for own, error in zip(row, own_errors, strict=True)]
                for row, own_errors in zip(without, errors, strict=True)
            ]
        )

    @property
    def are_enough(self) -> bool:
        """Whether every task has speakers, and keeps some triplet without any one of them."""
        return all(len(names) > 1 for names in self._names) and not np.isnan(self._left_out).any()

    @property
    def resampled(self) -> str:
        by_column = Counter(column for column, _ in self.units)
        return " and ".join(f"{n} values of {column}" for column, n in by_column.items())

    def difference(self, first: int, second: int) -> tuple[float, float, float, float]:
        """Return the difference of two mean errors, the ends of its interval, and its p-value."""
        difference = float((self._errors[first] - self._errors[second]) @ self._weights)
        left_out = self._weights @ (self._left_out[first] - self._left_out[second])
        return difference, *jackknife.difference_test(difference, left_out.tolist(), CONFIDENCE)

    def doubts(self, best: int) -> list[Doubt]:
        means, left_out = (self._errors @ self._weights).tolist(), self._weights @ self._left_out
        p_values = {i: self.difference(i, best)[3] for i in range(len(means)) if i != best}
        adjusted = dict(zip(p_values, stats.holm(list(p_values.values())), strict=True))
        return [
            Doubt(*jackknife.rate_interval(mean, left_out[i].tolist(), CONFIDENCE), adjusted.get(i, math.nan))
            for i, mean in enumerate(means)
        ]

    def redrawn_errors(self) -> np.ndarray:
        """Return (rounds, algorithms, cells) errors for speakers drawn anew, by the jackknife's pseudo-values."""
        rounds = np.empty((stats.BOOTSTRAP_ROUNDS, *self._errors.shape))
        positions = {unit: i for i, unit in enumerate(self.units)}
        for cell, names in enumerate(self._names):
            own, n = self._left_out[:, cell, [positions[name] for name in names]], len(names)
            shares = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), len(rounds)) / n
            influence = (n - 1) * (own.mean(axis=1, keepdims=True) - own)
            rounds[:, :, cell] = self._errors[:, cell] + (shares[:, None, :] * influence).sum(axis=2)
        return rounds
