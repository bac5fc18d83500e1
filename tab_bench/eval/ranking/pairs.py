"""One algorithm against another. The tasks are the units, since the splits of a task share rows."""

import math
from typing import NamedTuple

import numpy as np

from tab_bench import jackknife
from tab_bench.eval.ranking import stats
from tab_bench.eval.reading.grid import Grid

_ROUNDING = 1e-12  # equal means of other numbers differ by less


class Duel(NamedTuple):
    """`gap` is the relative change in the shifted geometric mean error, from the second algorithm to the first."""

    wins: int
    ties: int
    losses: int
    lean: float  # below 0 if the test favours the first
    p_value: float
    gap: float
    gap_low: float
    gap_high: float

    @property
    def verdict(self) -> str:
        return ("better" if self.lean < 0 else "worse") if self.p_value < stats.ALPHA else "undecided"


def name_of_test(grid: Grid) -> str | None:
    if len(grid.tasks) > 1:
        return "Wilcoxon's signed-rank test over tasks"
    return "Nadeau and Bengio's corrected t-test over splits" if _test_ratio(grid) else None


def task_differences(grid: Grid, first: np.ndarray | int, second: np.ndarray | int) -> np.ndarray:
    """Return the differences of the mean errors on the splits that both have. Who fails more often loses the task."""
    ours, theirs = grid.order[first], grid.order[second]
    is_shared = ~np.isnan(ours) & ~np.isnan(theirs)
    is_finite = np.isfinite(ours) & np.isfinite(theirs)
    means = [
        grid.by_task_where_known(np.where(is_shared, np.where(is_finite, own, 0), np.nan)) for own in (ours, theirs)
    ]
    differences = np.where(np.abs(means[0] - means[1]) <= _ROUNDING * np.abs(means[0]), 0, means[0] - means[1])
    more_failures = grid.by_task(is_shared * (np.isinf(ours).astype(int) - np.isinf(theirs)))
    return np.where(more_failures == 0, differences, np.copysign(np.inf, more_failures))


def duels(grid: Grid, others: list[int], against: int) -> list[Duel]:
    """Set each of `others` against one algorithm."""
    if not others:
        return []
    differences = task_differences(grid, np.array(others), against)
    counts = [(own).sum(axis=1).tolist() for own in (differences < 0, differences == 0, differences > 0)]
    with np.errstate(invalid="ignore"):
        logs = grid.log_errors[others] - grid.log_errors[against]
    logs[np.isinf(grid.order[others]) | np.isinf(grid.order[against])] = np.nan  # a failure has no size
    if len(grid.tasks) > 1:
        _, leans, p_values = stats.wilcoxon(differences)
        changes = [_mean_with_interval(own, grid.weights, 0)[:3] for own in grid.by_task_where_known(logs)]
    else:
        by_split = [_mean_with_interval(own, np.ones(len(own)), _test_ratio(grid) or math.nan) for own in logs]
        changes, leans = [own[:3] for own in by_split], np.sign([own[0] for own in by_split])
        p_values = np.where(np.isinf(differences[:, 0]), np.nan, [own[3] for own in by_split])
    with np.errstate(over="ignore"):
        rows = zip(*counts, leans.tolist(), p_values.tolist(), *np.expm1(changes).T.tolist(), strict=True)
    return [Duel(*row) for row in rows]


def win_rate_matrix(grid: Grid) -> np.ndarray:
    """Return how often each row beats each column, on the splits that both have, with ties as half."""
    weights, is_present = np.repeat(grid.weights / grid.sizes, grid.sizes), ~np.isnan(grid.order)
    wins = np.array([(own < grid.order) @ weights for own in grid.order])
    with np.errstate(invalid="ignore"):
        rates = 0.5 + (wins - wins.T) / (2 * (is_present * weights) @ is_present.T)
    np.fill_diagonal(rates, np.nan)
    return rates.clip(0, 1)


def _test_ratio(grid: Grid) -> float | None:
    return grid.scores.tasks[grid.tasks[0]].test_ratio if len(grid.scores.cells) > 1 else None


def _mean_with_interval(values: np.ndarray, weights: np.ndarray, overlap: float) -> tuple[float, float, float, float]:
    """Return the mean, Student's interval and the p-value. `overlap` is Nadeau and Bengio's term for shared rows."""
    is_known = np.isfinite(values)
    if not (n := int(is_known.sum())):
        return (math.nan,) * 4
    values, weights = values[is_known], weights[is_known] / weights[is_known].sum()
    mean = float(weights @ values)
    if n < 2 or math.isnan(overlap):
        return mean, math.nan, math.nan, math.nan
    error = math.sqrt(n / (n - 1) * float(np.square(weights * (values - mean)).sum()) * (1 + n * overlap))
    reach = error * jackknife.t_quantile(1 - stats.ALPHA, n - 1)
    return mean, mean - reach, mean + reach, jackknife.t_p_value(mean, error, n - 1)
