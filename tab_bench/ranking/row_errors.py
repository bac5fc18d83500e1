"""An error on one sample of rows, with the luck of that sample: its interval, and tests against other models."""

import math
from typing import NamedTuple

import numpy as np

from tab_bench.data.common import SplitType
from tab_bench.ranking import stats
from tab_bench.ranking.intervals import error_bounds, is_at_most_one, luck_of_blocks
from tab_bench.scores.predictions import Predicted
from tab_bench.scores.scores import Blocks
from tab_bench.scores.task_facts import N_BLOCKS, blocks_of
from tab_models.data.data import DictDataset
from tab_models.metrics import errors_on, weighting
from tab_models.metrics.influence import block_influences
from tab_models.metrics.measure import at_rows


class RowError(NamedTuple):
    metric: str
    value: float
    deviations: np.ndarray  # one for each block of rows. Their squares sum to the variance of `value`.
    dof: float
    n_chances: float = math.nan  # independent ones for a mistake, which tell something where no block differs
    n_units: float = math.nan  # that a test between two models rests on

    @classmethod
    def of(cls, ds: DictDataset, predicted: Predicted, metric: str) -> "RowError":
        rows, values, output = predicted
        metric = at_rows(metric, ds, rows)
        weights, blocks = weighting.of_rows(ds.weights, rows), blocks_of(ds, rows)
        value = errors_on(ds, rows, values, [metric], output=output)[metric]
        if math.isnan(value):
            return cls(str(metric), value, np.full(1, np.nan), math.nan)
        influences = block_influences(
            values, ds.y[rows], metric, ds.task_type, output=output, blocks=blocks, n_blocks=N_BLOCKS, weights=weights
        )
        shares = weighting.shares(blocks, N_BLOCKS, weights)
        luck = luck_of_blocks(np.array([[value]]), Blocks(shares[None, None], influences[None, None]))
        n_units = min(1 / np.square(shares).sum(), _n_outside_largest_class(ds, rows))
        return cls(str(metric), value, luck.deviations[0], luck.dof.item(), _n_chances(ds, rows, metric), n_units)

    def interval(self) -> tuple[float, float]:
        """Return the ends of a 95 % interval, which are NaN if the rows are too few to show their luck."""
        if self.value == 0 and is_at_most_one(self.metric):  # the highest rate that could have shown no mistake
            return 0, 1 - (stats.ALPHA / 2) ** (1 / self.n_chances)
        reach = stats.t_quantile(np.array(self.dof)) * np.linalg.norm(self.deviations)
        low, high = error_bounds(
            np.array([[self.value]]), np.array([[reach or np.nan]]), [self.metric], [self.value < 0]
        )
        return low.item(), high.item()

    def p_value_against(self, other: "RowError") -> float:
        """Test whether two models differ, from their errors on the same rows."""
        spread = np.linalg.norm(self.deviations - other.deviations)
        if self.value == other.value or math.isnan(spread):
            return 1.0
        if spread == 0:  # as between a perfect AUC and a constant's, which leaves only the signs to count
            return min(1.0, 2 ** (1 - self.n_chances))
        # `dof` allows for skewed losses. Here it would let a model's few bad rows hide any lead, however large.
        return float(stats.t_p_value(np.array((self.value - other.value) / spread), np.array(self.n_units - 1)))


def _n_outside_largest_class(ds: DictDataset, rows: np.ndarray) -> int:
    return len(rows) - np.bincount(ds.y[rows, 0]).max() if ds.get_n_classes() else len(rows)


def _n_chances(ds: DictDataset, rows: np.ndarray, metric: str) -> float:
    """Count the rows, or their groups. Most metrics of classes depend as much on the rarest class as on all others."""
    weights = weighting.of_rows(ds.weights, rows)
    share = 1 if weights is None else weighting.effective_share(weights)
    units = ds.guides[SplitType.GROUP][rows] if SplitType.GROUP in ds.guides else rows
    classes = ds.y[rows, 0] if ds.get_n_classes() and metric != "class_error" else np.zeros(len(rows))
    return share * min(len(np.unique(units[classes == label])) for label in np.unique(classes))
