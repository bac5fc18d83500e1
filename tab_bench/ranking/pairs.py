"""Who wins which tasks and splits."""

import numpy as np

from tab_bench.data.common import ABX_METRIC
from tab_bench.ranking import stats
from tab_bench.scores.grid import Grid


class Pairs:
    """Each of `others` against one algorithm, on the splits that both have. The arrays have a row for each pair."""

    def __init__(self, grid: Grid, others: np.ndarray, against: int) -> None:
        self.grid, self.others, self.against = grid, others, against
        ours, theirs = grid.order[others], grid.order[against]
        is_shared = ~np.isnan(ours) & ~np.isnan(theirs)
        self.is_scored = np.isfinite(ours) & np.isfinite(theirs)  # (pairs, cells)
        self.failures = is_shared * (np.isinf(ours).astype(np.int8) - np.isinf(theirs))  # 1 where only ours failed
        is_negative = (self.is_scored & ((ours < 0) | (theirs < 0))).any(axis=1)
        self.is_relative = ~is_negative & (grid.scores.metric != ABX_METRIC)
        self.n_unequal = (self.is_scored & (ours != theirs)).sum(axis=1)

        # The rest is (pairs, tasks), on the splits where neither failed.
        errors = [np.where(self.is_scored, grid.errors[rows], np.nan) for rows in (others, against)]
        first, second = map(grid.by_task_where_known, errors)
        self.tolerances = np.nan_to_num(np.maximum(*map(grid.tolerances, errors)))
        self.differences = np.where(np.abs(first - second) <= self.tolerances, 0, first - second)
        self.levels = (first + second) / 2
        # Tasks have unlike scales, so each difference counts as a share of the two errors' mean.
        self.scales = np.where(self.is_relative[:, None] & (self.levels > 0), self.levels, 1)
        more_failures = grid.by_task(self.failures)
        all_failed = (grid.by_task(is_shared) > 0) & np.isnan(self.differences)
        # Below 0 where ours wins the task. Who fails more often loses it.
        self.outcomes = np.select(
            [more_failures != 0, all_failed], [np.copysign(np.inf, more_failures), 0], self.differences
        )

    def wilcoxon(self) -> stats.SignedRanks:
        """Test the outcomes of the data sets."""
        by_data_set = self.grid.by_data_set
        is_forfeit = np.isinf(self.outcomes)
        forfeits = by_data_set(np.where(is_forfeit, np.sign(self.outcomes), 0))
        outcomes = by_data_set(np.where(is_forfeit, 0, self.outcomes))
        outcomes = np.where(forfeits != 0, np.copysign(np.inf, forfeits), outcomes)
        return stats.wilcoxon(outcomes, by_data_set(self.tolerances))


def win_rate_matrix(grid: Grid) -> np.ndarray:
    """Return how often each row beats each column, on the splits that both have, with ties as half."""
    weights, is_present = np.repeat(grid.weights / grid.sizes, grid.sizes), ~np.isnan(grid.order)
    wins = np.array([(errors < grid.order) @ weights for errors in grid.order])
    with np.errstate(invalid="ignore"):
        rates = 0.5 + (wins - wins.T) / (2 * (is_present * weights) @ is_present.T)
    np.fill_diagonal(rates, np.nan)
    return rates.clip(0, 1)
