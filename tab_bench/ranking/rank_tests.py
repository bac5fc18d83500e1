"""Demšar's tests on each data set's mean error: Friedman's, Nemenyi's, and Wilcoxon's with Holm's correction."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats as distributions

from tab_bench.ranking import stats
from tab_bench.ranking.pairs import Pairs
from tab_bench.scores.grid import Grid
from tab_bench.scores.rounding import tied


class RankTests:
    """The grid must be whole, with at least two algorithms and two data sets."""

    def __init__(self, grid: Grid) -> None:
        errors, tolerances = map(grid.by_data_set, (grid.by_task(grid.order), grid.tolerances(grid.errors)))
        self._grid, ranks = grid, stats.ranks(tied(errors, tolerances))
        (m, n), self.mean_rank = ranks.shape, ranks.mean(axis=1)
        between, total = n * np.square(self.mean_rank - (m + 1) / 2).sum(), np.square(ranks - (m + 1) / 2).sum()
        self.friedman_chi2 = float(n * (m - 1) * between / total) if total else 0.0  # this form allows for ties
        self.friedman_p = float(distributions.chi2.sf(self.friedman_chi2, m - 1))
        rest = n * (m - 1) - self.friedman_chi2
        self.iman_davenport_f = (n - 1) * self.friedman_chi2 / rest if rest > 1e-9 else math.inf
        self.iman_davenport_p = float(distributions.f.sf(self.iman_davenport_f, m - 1, (m - 1) * (n - 1)))
        self._unit = math.sqrt(m * (m + 1) / (12 * n))

    @cached_property
    def critical_difference(self) -> float:
        return self._unit * float(distributions.studentized_range.isf(stats.ALPHA, len(self.mean_rank), math.inf))

    def pairs(self) -> list[dict[str, Any]]:
        names, m = self._grid.names, len(self.mean_rank)
        first, second = np.triu_indices(m, 1)
        gaps, gap_of = np.unique(np.abs(self.mean_rank[first] - self.mean_rank[second]).round(12), return_inverse=True)
        by_first = [Pairs(self._grid.by_split, np.arange(i + 1, m), i).wilcoxon() for i in range(m - 1)]
        statistics, _, p_values = (np.concatenate(parts).tolist() for parts in zip(*by_first, strict=True))
        columns = {
            "first": [names[i] for i in first],
            "second": [names[i] for i in second],
            "nemenyi_p": distributions.studentized_range.sf(gaps / self._unit, m, math.inf)[gap_of].tolist(),
            "wilcoxon_statistic": statistics,
            "wilcoxon_p": p_values,
            "wilcoxon_holm_p": stats.holm(p_values),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def to_dict(self) -> dict[str, Any]:
        numbers = ("friedman_chi2", "friedman_p", "iman_davenport_f", "iman_davenport_p", "critical_difference")
        mean_rank = dict(zip(self._grid.names, self.mean_rank.tolist(), strict=True))
        return {**{name: getattr(self, name) for name in numbers}, "mean_rank": mean_rank, "pairs": self.pairs()}
