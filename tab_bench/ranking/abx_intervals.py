"""How sure a ranking on ABX tasks is. They are few, so the doubt comes from their speakers."""

from collections import Counter

import numpy as np

from tab_bench import jackknife
from tab_bench.ranking import stats
from tab_bench.scores.grid import Grid

CONFIDENCE = 1 - stats.ALPHA


class Speakers:
    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        errors, known = grid.errors, grid.scores.errors_without
        without = [[known.get(name, {}).get(cell, {}) for cell in grid.scores.cells] for name in grid.names]
        self._errors, self._weights = errors, np.repeat(grid.weights / grid.sizes, grid.sizes)
        self._names = [sorted(set().union(*column)) for column in zip(*without, strict=True)]
        self.units = sorted(set().union(*self._names))
        self.fewest = min(map(len, self._names))  # of any task
        # A speaker whom several tasks share leaves them all at once.
        self._left_out = np.array(
            [
                [
                    [by_unit.get(unit, error) for unit in self.units]
                    for by_unit, error in zip(row, row_errors, strict=True)
                ]
                for row, row_errors in zip(without, errors, strict=True)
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

    def mean_intervals(self) -> list[tuple[float, float]]:
        """Return an interval for each algorithm's mean error."""
        means, left_out = (self._errors @ self._weights).tolist(), self._weights @ self._left_out
        return [jackknife.rate_interval(mean, left_out[i].tolist(), CONFIDENCE) for i, mean in enumerate(means)]

    def task_intervals(self) -> np.ndarray:
        """Return the ends of an interval for each error, as (2, algorithms, tasks)."""
        errors, left_out = self._grid.by_task(self._errors), self._grid.by_task(self._left_out.transpose(0, 2, 1))
        positions = {unit: i for i, unit in enumerate(self.units)}
        ends = np.empty((2, *errors.shape))
        for alg, task in np.ndindex(errors.shape):
            units = [positions[name] for name in self._names[self._grid.starts[task]]]
            ends[:, alg, task] = jackknife.rate_interval(
                float(errors[alg, task]), left_out[alg, units, task].tolist(), CONFIDENCE
            )
        return np.where(ends[0] < ends[1], ends, np.nan)

    def redrawn_errors(self) -> np.ndarray:
        """Return (rounds, algorithms, cells) errors for speakers drawn anew, by the jackknife's pseudo-values."""
        rounds = np.empty((stats.BOOTSTRAP_ROUNDS, *self._errors.shape))
        positions = {unit: i for i, unit in enumerate(self.units)}
        for cell, names in enumerate(self._names):
            left_out, n = self._left_out[:, cell, [positions[name] for name in names]], len(names)
            shares = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), len(rounds)) / n
            influence = (n - 1) * (left_out.mean(axis=1, keepdims=True) - left_out)
            rounds[:, :, cell] = self._errors[:, cell] + (shares[:, None, :] * influence).sum(axis=2)
        return rounds
