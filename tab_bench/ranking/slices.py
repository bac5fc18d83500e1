"""The slices of a table where a model is worse than on its other rows, or worse than a rival, by more than luck.

Each question has intervals that hold for all slices together, at 95 %. A slice is a finding only if its interval lies
above 0, so luck alone gives one in at most 2.5 % of tables for each question. benchmarks/slices.py checks that.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from tab_bench.ranking.slicing import Cut, cuts_of
from tab_bench.ranking.stats import ALPHA
from tab_bench.scores.predictions import Predicted
from tab_bench.scores.task_facts import N_BLOCKS, blocks_of
from tab_models.data.data import DictDataset
from tab_models.data.schema import PROBABILITIES
from tab_models.metrics import classification, regression
from tab_models.reading.rules import Reading

LEAST_ROWS = 20  # in a slice, and outside it
_LEAST_BLOCKS = 3
_N_PERIODS = 20


class Slice(NamedTuple):
    column: str
    condition: str
    n_rows: int
    loss: float
    other_loss: float  # on the other rows, or the rival's on these
    low: float  # of the gap between the two
    high: float
    gap_by_classes: float  # what the mix of classes alone would give; NaN for regression, and against a rival

    @property
    def gap(self) -> float:
        return self.loss - self.other_loss


class Findings(NamedTuple):
    """The lists have the surest large gap first."""

    metric: str  # of the losses
    n_slices: int  # that were tested
    worst: list[Slice]
    lost: list[Slice]  # to the rival
    is_behind: bool = False  # the rival has the lower loss on all rows


def find_slices(ds: DictDataset, own: Sequence[Predicted], rival: Sequence[Predicted] = ()) -> Findings:
    """Test the slices of every column. `own` and `rival` have the predictions of the same splits."""
    metric = _metric(ds, [*own, *rival])
    rows = np.unique(np.concatenate([predicted.rows for predicted in own]))
    if ds.weights is not None:
        rows = rows[ds.weights[rows] > 0]
    if len(rows) < 2 * LEAST_ROWS:
        return Findings(metric, 0, [], [])
    sample = _Sample(ds, rows)
    losses = _row_losses(ds, own, metric)[rows]
    rival_losses = _row_losses(ds, rival, metric)[rows] if rival else losses
    by_class = sample.class_means(losses)

    tested = [slices for name, column in _columns(ds, rows) for slices in sample.slices(name, column)]
    n_slices = sum(len(slices.conditions) for slices in tested)
    worst, lost = [], []
    for slices in tested:
        inside, outside = slices.means(losses)
        reach = slices.reach(losses, n_slices, against_rest=True)
        worst += slices.found(inside, outside, reach, np.subtract(*slices.means(by_class)))
        if rival:
            reach = slices.reach(losses - rival_losses, n_slices, against_rest=False)
            lost += slices.found(inside, slices.means(rival_losses)[0], reach, np.full(len(reach), np.nan))
    worst, lost = (sorted(found, key=lambda one: -one.low) for found in (worst, lost))
    return Findings(metric, n_slices, worst, lost, is_behind=bool(sample.weights @ (losses - rival_losses) > 0))


def _metric(ds: DictDataset, predictions: Sequence[Predicted]) -> str:
    """The AUC is no mean over rows. In log loss or squared error, a few rows would outweigh a slice."""
    if not ds.get_n_classes():
        return "mae"
    return "brier" if all(predicted.output == PROBABILITIES for predicted in predictions) else "class_error"


def _row_losses(ds: DictDataset, splits: Sequence[Predicted], metric: str) -> np.ndarray:
    """A row counts once, with its mean loss over the splits that test it."""
    totals, counts = np.zeros((2, len(ds)))
    for rows, values, _ in splits:
        y = ds.y[rows]
        scored = classification.Scored(values, y[:, 0]) if ds.get_n_classes() else regression.Scored(values, y)
        totals[rows] += scored.row_losses()[metric]
        counts[rows] += 1
    return totals / counts.clip(min=1)


def _columns(ds: DictDataset, rows: np.ndarray) -> Iterator[tuple[str, pd.Series]]:
    """Yield the features and the times. Text that holds amounts or dates is read as those."""
    names = ds.column_names
    table = ds.table.whole() if ds.table else ds.to_df()
    for name, column in table.items():
        if name not in (names.target, names.group, names.weight):
            is_text = name in names.x_cont and name in names.readings and column.dtype.kind == "O"
            yield str(name), (Reading(**names.readings[name]).read(column) if is_text else column).take(rows)


class _Sample:
    """The tested rows, in blocks that are independent of each other: of rows, of whole groups, or periods."""

    def __init__(self, ds: DictDataset, rows: np.ndarray) -> None:
        self.weights = np.ones(len(rows)) if ds.weights is None else ds.weights[rows] / ds.weights[rows].max()
        self._classes = ds.y[rows, 0] if ds.get_n_classes() else None
        # With both groups and times, a finding must hold for each.
        by_time, by_group = (blocks_of(ds, rows, n_periods=_N_PERIODS, prefers_time=first) for first in (True, False))
        self.blockings = [by_time] if np.array_equal(by_time, by_group) else [by_time, by_group]

    def class_means(self, losses: np.ndarray) -> np.ndarray:
        """Return, for each row, the mean loss of its class."""
        if self._classes is None:
            return np.full(len(losses), np.nan)
        totals, weights = (np.bincount(self._classes, values) for values in (self.weights * losses, self.weights))
        return totals[self._classes] / weights[self._classes]

    def slices(self, name: str, column: pd.Series) -> Iterator["_Slices"]:
        """Yield the column's slices that are large enough to test."""
        for cut in cuts_of(column):
            whole = _Slices(self, name, cut)
            kept = np.flatnonzero(whole.are_testable())
            if len(kept):
                codes = pd.Index(kept).get_indexer(cut.codes).astype(np.int8)
                yield _Slices(self, name, Cut(codes, [cut.conditions[code] for code in kept.tolist()]))


class _Slices:
    """The slices of one cut. The methods return a number for each."""

    def __init__(self, sample: _Sample, column: str, cut: Cut) -> None:
        self._sample, self._column, self._codes, self.conditions = sample, column, cut.codes, cut.conditions
        self._n_rows = self._totals(np.ones(len(cut.codes)))

    def are_testable(self) -> np.ndarray:
        sample = self._sample
        n_blocks = [_n_equal_blocks(self._by_block(sample.weights, blocks)) for blocks in sample.blockings]
        return (self._n_rows.min(axis=0) >= LEAST_ROWS) & (np.min(n_blocks, axis=(0, 1)) >= _LEAST_BLOCKS)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Return (2, slices): inside and outside."""
        weights = self._sample.weights
        return self._totals(weights * values) / self._totals(weights)

    def reach(self, values: np.ndarray, n_slices: int, *, against_rest: bool) -> np.ndarray:
        """Return half the interval for the mean inside, or for its gap to the mean outside, by Bonferroni's rule."""
        weights = self._sample.weights
        signs = np.array([1, -1] if against_rest else [1])
        sides = slice(len(signs))
        # Losses are skewed: a part that happens to lack the few large ones looks steady. So it gets at least the
        # variance of as many rows from the whole table.
        shares = self._totals(weights**2) / self._totals(weights) ** 2
        least = np.cov(values, aweights=weights, ddof=0) * shares[sides].sum(axis=0)
        reaches = []
        for blocks in self._sample.blockings:
            totals, sizes = (self._by_block(summed, blocks)[sides] for summed in (weights * values, weights))
            variance = np.square(np.tensordot(signs, _jackknife(totals, sizes), 1)).sum(axis=1)
            dof = _n_equal_blocks(sizes).min(axis=0) - 1
            reaches.append(-special.stdtrit(dof, ALPHA / 2 / n_slices) * np.sqrt(np.maximum(variance, least)))
        return np.max(reaches, axis=0)

    def found(self, loss: np.ndarray, other: np.ndarray, reach: np.ndarray, by_classes: np.ndarray) -> list[Slice]:
        gap = loss - other
        numbers = np.column_stack([loss, other, gap - reach, gap + reach, by_classes]).tolist()
        is_found = (gap > reach) & ~np.isclose(loss, other, rtol=1e-5, atol=0)  # rounding has no spread to be told from
        return [
            Slice(self._column, self.conditions[i], int(self._n_rows[0, i]), *numbers[i])
            for i in np.flatnonzero(is_found).tolist()
        ]

    def _totals(self, values: np.ndarray) -> np.ndarray:
        return self._by_block(values, np.zeros(len(values), int)).sum(axis=2)

    def _by_block(self, values: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """Return (2, slices, blocks) sums: inside each slice, and outside it."""
        places = (self._codes.astype(int) + 1) * N_BLOCKS + blocks  # the rows of no slice come first
        sums = np.bincount(places, values, (len(self.conditions) + 1) * N_BLOCKS).reshape(-1, N_BLOCKS)
        return np.stack([sums[1:], sums.sum(axis=0) - sums[1:]])


def _jackknife(totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return how far each mean moves without each block. The blocks are on the last axis."""
    total, size = totals.sum(axis=-1, keepdims=True), sizes.sum(axis=-1, keepdims=True)
    return (total - totals) / (size - sizes) - total / size


@np.errstate(invalid="ignore")
def _n_equal_blocks(sizes: np.ndarray) -> np.ndarray:
    """Return how many equal blocks these are worth."""
    return sizes.sum(axis=-1) ** 2 / np.square(sizes).sum(axis=-1)
