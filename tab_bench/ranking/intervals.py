"""The luck of the sample: how far a task's mean error would move with other rows from the same source."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from tab_bench import jackknife
from tab_bench.ranking import stats
from tab_bench.scores.grid import Grid
from tab_bench.scores.scores import Blocks, tolerance

# Splits that test the same rows differ only by their training rows, most of which they share. So the luck of
# those rows is this multiple of the variance between the splits. benchmarks/calibration.py checks the choice.
_TRAINING_LUCK = 0.5
_AT_MOST_ONE = ("class_error", "1-auc_ovr", "1-auc_ovo", "1-auc_mu", "1-auc_ovr_alt", "1-balanced_accuracy", "ece")


class Luck(NamedTuple):
    """The squares of a row of `deviations` sum to the variance of a mean error. NaN is unknown.

    The deviations of a sum or difference of errors are the sum or difference of theirs.
    """

    deviations: np.ndarray  # (rows, terms)
    dof: np.ndarray  # (rows,)


def task_luck(grid: Grid, task: int, algs: np.ndarray, is_used: np.ndarray) -> Luck:
    """Return the luck of these algorithms' mean errors, each over the splits that its row of `is_used` marks."""
    facts, start = grid.scores.tasks[grid.tasks[task]], grid.starts[task]
    columns = slice(start, start + grid.sizes[task])
    errors = np.where(is_used, grid.errors[algs, columns], np.nan)
    blocks = _blocks(grid, columns, algs, is_used, needs_all=facts.test_ratio is not None)
    if blocks is not None:
        return _by_blocks(errors, blocks)
    if facts.test_ratio is None:
        return Luck(np.full((len(algs), 1), np.nan), np.full(len(algs), np.nan))
    luck = _by_splits(errors, facts.test_ratio)
    return luck._replace(dof=np.minimum(luck.dof, facts.n_groups - 1)) if facts.n_groups else luck


@np.errstate(invalid="ignore", divide="ignore")
def error_intervals(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of 95 % intervals for the mean errors, as (algorithms, tasks). NaN where none is honest."""
    grid = grid.by_split
    means, algs = grid.by_task(grid.errors), np.arange(len(grid.names))
    is_used = np.isfinite(grid.order)
    reaches = np.empty(means.shape)
    for task, (start, size) in enumerate(zip(grid.starts, grid.sizes, strict=True)):
        deviations, dof = task_luck(grid, task, algs, is_used[:, start : start + size])
        reaches[:, task] = stats.t_quantile(dof) * np.linalg.norm(deviations, axis=1)
    # No spread, as with no mistake on any split, shows only that the sample is too small to see one.
    is_honest = (reaches > tolerance(means)) & (grid.by_task(grid.filled | ~is_used) == 0)
    reaches = np.where(is_honest, reaches, np.nan)
    # A few bad rows make most of a small error, so it reaches further up than down. Its root does not.
    roots, root_reaches = np.sqrt(means), reaches / (2 * np.sqrt(means))
    is_signed = (grid.by_task(grid.errors < 0) > 0).any(axis=0)
    low = np.where(is_signed, means - reaches, np.maximum(roots - root_reaches, 0) ** 2)
    high = np.where(is_signed, means + reaches, (roots + root_reaches) ** 2)
    most = [1 if grid.scores.tasks[task].metric in _AT_MOST_ONE else np.inf for task in grid.tasks]
    return low, np.minimum(high, np.maximum(most, means))


@np.errstate(invalid="ignore", divide="ignore")
def _by_splits(errors: np.ndarray, test_ratio: float) -> Luck:
    """Nadeau and Bengio's variance: random splits share rows, so more of them do not bring it down to 0."""
    n_splits = (~np.isnan(errors)).sum(axis=1, keepdims=True)
    deviations = np.nan_to_num(errors - np.nansum(errors, axis=1, keepdims=True) / n_splits)
    dof = np.where(n_splits > 1, n_splits - 1, np.nan)
    return Luck(deviations * np.sqrt((1 / n_splits + test_ratio) / dof), dof[:, 0])


@np.errstate(invalid="ignore", divide="ignore")
def _by_blocks(errors: np.ndarray, blocks: Blocks) -> Luck:
    """The blocks are the independent units, in however many splits each is tested.

    `errors` is (rows, splits), and `blocks` has (rows, splits, blocks), with zeros for the splits that are not used.
    """
    n_splits = (~np.isnan(errors)).sum(axis=1, keepdims=True)
    above_mean = np.nan_to_num(errors - np.nansum(errors, axis=1, keepdims=True) / n_splits)
    # Where one block holds a whole class, its luck shows only against other splits, and only if most are sound.
    n_unsound = (~np.isfinite(blocks.influences)).any(axis=2).sum(axis=1, keepdims=True)
    influences = np.where(np.isfinite(blocks.influences), blocks.influences, 0)
    influences[(2 * n_unsound > n_splits)[:, 0]] = np.nan
    influences += blocks.shares * above_mean[..., None]
    shares, mean_influences = blocks.shares.sum(axis=1) / n_splits, influences.sum(axis=1) / n_splits
    of_test_rows = mean_influences / np.sqrt(1 - shares)

    # What a split's model loses against the other splits' models on the same blocks
    on_same_blocks = np.einsum("rsb,rb->rs", blocks.shares, np.nan_to_num(mean_influences / shares))
    of_training_rows = (above_mean - on_same_blocks) * np.sqrt((1 / n_splits + _TRAINING_LUCK) / (n_splits - 1).clip(1))

    n_equal_blocks = 1 / np.square(shares).sum(axis=1)
    # With a rare class, a few blocks make most of the variance. For normal ones, this gives about their number.
    n_telling_blocks = 3 * np.square(of_test_rows).sum(axis=1) ** 2 / np.power(of_test_rows, 4).sum(axis=1)
    dof = np.where(n_equal_blocks > 1.5, np.fmin(n_equal_blocks, n_telling_blocks) - 1, np.nan)
    return Luck(np.hstack([of_test_rows, of_training_rows]), dof)


def _blocks(grid: Grid, columns: slice, algs: np.ndarray, is_used: np.ndarray, *, needs_all: bool) -> Blocks | None:
    """Stack the blocks of the used results. A row that lacks some is NaN, or with `needs_all` there are none."""
    if not grid.scores.blocks:
        return None
    cells = grid.scores.cells[columns]
    found = {
        (row, split): grid.scores.blocks.get(grid.names[algs[row]], {}).get(cells[split])
        for row, split in np.argwhere(is_used).tolist()
    }
    present = [blocks for blocks in found.values() if blocks]
    if not present or (needs_all and len(present) < len(found)):
        return None
    stacked = Blocks(*np.zeros((2, *is_used.shape, len(present[0].shares))))
    for place, blocks in found.items():
        stacked.shares[place], stacked.influences[place] = blocks or (np.nan, np.nan)
    return stacked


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
