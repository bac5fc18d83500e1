"""The mean difference between two algorithms over the tasks, with its interval and its t-test."""

from typing import NamedTuple

import numpy as np

from tab_bench.ranking import stats
from tab_bench.ranking.luck import task_luck
from tab_bench.ranking.pairs import Pairs
from tab_bench.scores.rounding import tolerance


class Estimate(NamedTuple):
    """For each pair, in the unit of `Pairs.scales`. A p-value of NaN means that there is no test."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray


class _Moments(NamedTuple):
    """The luck of each pair's difference, and of its level, on each task."""

    variance: np.ndarray
    covariance: np.ndarray
    level_variance: np.ndarray
    dof: np.ndarray


@np.errstate(invalid="ignore", divide="ignore")
def over_data_sets(pairs: Pairs) -> Estimate:
    """Student's interval and test, with the data sets as the units."""
    values = pairs.grid.by_data_set(pairs.differences / pairs.scales)
    n = (~np.isnan(values)).sum(axis=1)
    mean = np.nansum(values, axis=1) / n
    dof = np.where(n > 1, n - 1, np.nan)
    error = np.sqrt(np.nansum(np.square(values - mean[:, None]), axis=1) / (n * dof))
    has_spread = error > 1e-6 * np.abs(mean)
    reach = np.where(has_spread, stats.t_quantile(dof) * error, np.nan)
    # Equal values, as when one error is always 0, leave only the signs to count.
    by_signs = np.where(mean == 0, 1, np.minimum(1, 2.0 ** (1 - pairs.n_unequal)))
    p_value = np.where(has_spread | np.isnan(dof), stats.t_p_value(mean / error, dof), by_signs)
    return Estimate(mean, mean - reach, mean + reach, p_value)


@np.errstate(invalid="ignore", divide="ignore")
def over_new_rows(pairs: Pairs, mean: np.ndarray) -> Estimate:
    """Sum the luck of each task's sample, with Satterthwaite's degrees of freedom."""
    grid, moments, is_known = pairs.grid, _moments(pairs), ~np.isnan(pairs.differences)
    n_by_data_set = grid.by_data_set(1.0 * is_known) * np.bincount(grid.data_set_of)
    n_data_sets = (n_by_data_set > 0).sum(axis=1, keepdims=True)
    n_alike = n_by_data_set[:, grid.data_set_of]
    # The tasks of one data set may share all their luck, so their variances do not average out.
    factors = n_alike / np.square(n_alike * n_data_sets * pairs.scales)

    def total(values: np.ndarray) -> np.ndarray:
        return np.where(is_known, values, 0).sum(axis=1)

    variance = total(factors * moments.variance)
    dof = np.square(variance) / total(np.square(factors * moments.variance) * n_alike / moments.dof)
    p_value = np.where(mean == 0, 1, stats.t_p_value(mean / np.sqrt(variance), dof))
    p_value[np.isnan(variance + total(moments.dof))] = np.nan
    covariance = np.where(pairs.is_relative, total(factors * moments.covariance), 0)
    scale_variance = np.where(pairs.is_relative, total(factors * moments.level_variance), 0)
    low, high = stats.fieller(mean, variance, covariance, scale_variance, stats.t_quantile(dof))
    return Estimate(mean, low, high, p_value)


def _moments(pairs: Pairs) -> _Moments:
    grid, n_pairs = pairs.grid, len(pairs.others)
    algs = np.concatenate([pairs.others, np.full(n_pairs, pairs.against)])
    moments = _Moments(*np.full((len(_Moments._fields), *pairs.differences.shape), np.nan))
    for task, (start, size) in enumerate(zip(grid.starts, grid.sizes, strict=True)):
        facts = grid.scores.tasks[grid.tasks[task]]
        if facts.test_ratio is None and not grid.scores.blocks:
            continue
        deviations, dof = task_luck(grid, task, algs, np.tile(pairs.is_scored[:, start : start + size], (2, 1)))
        ours, theirs = deviations[:n_pairs], deviations[n_pairs:]
        differences, levels = ours - theirs, (ours + theirs) / 2
        variance, dof = np.square(differences).sum(axis=1), np.minimum(dof[:n_pairs], dof[n_pairs:])
        if facts.n_test:
            # The same difference on every split can be chance. At least this share of the rows must differ, though.
            is_steady = np.sqrt(variance) <= pairs.tolerances[:, task]
            variance[is_steady] = np.abs(pairs.differences[is_steady, task]) / facts.n_test
            dof[is_steady] = facts.n_groups or facts.n_test
        else:
            is_steady = np.sqrt(variance) <= tolerance(pairs.levels[:, task])
            variance[is_steady] = 0
        moments.variance[:, task], moments.dof[:, task] = variance, dof
        moments.covariance[:, task] = np.where(is_steady, 0, (differences * levels).sum(axis=1))
        moments.level_variance[:, task] = np.square(levels).sum(axis=1)
    return moments
