"""Ranks, resampling and tests on plain arrays."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from tab_bench.scores.scores import tied

BOOTSTRAP_ROUNDS = 100
ALPHA = 0.05
_MOST_EXACT, _MOST_EXACT_WITH_TIES = 50, 13  # pairs, as in SciPy


def ranks(errors: np.ndarray) -> np.ndarray:
    """Rank the methods in each column of (methods, cells) errors from 1. Ties share their mean rank. NaN is last."""
    first, last = places(errors)
    return (first + last) / 2


def places(errors: np.ndarray) -> np.ndarray:
    """Return the first and the last place that each error shares with those that equal it."""
    order = np.argsort(errors, axis=0)
    ordered = np.take_along_axis(errors, order, axis=0)
    numbers = np.arange(1, len(errors) + 1, dtype=np.int32)[:, None]
    changes, edge = ordered[1:] != ordered[:-1], np.ones((1, errors.shape[1]), dtype=bool)
    first = np.maximum.accumulate(np.where(np.vstack([edge, changes]), numbers, 0), axis=0)
    last = np.minimum.accumulate(np.where(np.vstack([changes, edge]), numbers, len(errors))[::-1], axis=0)[::-1]
    result = np.empty((2, *errors.shape), np.int32)
    np.put_along_axis(result, order[None], np.array([first, last]), axis=1)
    return result


def improvability(errors: np.ndarray) -> np.ndarray:
    """Return the share of each error that the best method in its column avoids. Negative errors have no shares."""
    best = np.fmin.reduce(errors, axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.select([best < 0, errors == best], [np.nan, 0], 1 - best / errors)


def holm(p_values: Sequence[float]) -> list[float]:
    """Return p-values that hold for all the tests together."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def t_quantile(dof: np.ndarray | int) -> np.ndarray:
    """Return the t that a 95 % interval reaches to each side."""
    return special.stdtrit(dof, 1 - ALPHA / 2)


def t_p_value(t: np.ndarray, dof: np.ndarray) -> np.ndarray:
    return 2 * special.stdtr(dof, -np.abs(t))


def p_value_of_part(p_value: float, share: float) -> float:
    """Return the p-value that this share of an effect would have."""
    return float(2 * special.ndtr(share * special.ndtri(p_value / 2)))


def sign_test(n_above: int, n_below: int) -> float:
    return min(1.0, 2 * float(special.bdtr(min(n_above, n_below), n_above + n_below, 0.5)))


@np.errstate(invalid="ignore", divide="ignore")
def fieller(
    ratio: np.ndarray, variance: np.ndarray, covariance: np.ndarray, scale_variance: np.ndarray, t: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return Fieller's interval for a difference over a scale that is uncertain too. The moments are over scale².

    It holds each r for which a t-test finds no gap in difference - r scale. So it holds 0 just when the plain test
    of the difference finds none.
    """
    # With r = ratio + x, the ends solve a x² + 2 b x = c. This form of the roots holds when one is infinite.
    a = 1 - t**2 * scale_variance
    b = t**2 * (covariance - ratio * scale_variance)
    c = t**2 * (variance - 2 * ratio * covariance + ratio**2 * scale_variance)
    root = np.sqrt(b**2 + a * c)
    below, above = (np.where(root + sign * b > 0, c / (root + sign * b), np.inf) for sign in (-1, 1))
    has_width = c > 1e-12 * ratio**2
    return np.where(has_width, ratio - below, np.nan), np.where(has_width, ratio + above, np.nan)


def bootstrap_counts(n: int) -> np.ndarray:
    """Return (rounds, n): how often each of n units is drawn. The draws are TabArena's."""
    rng = np.random.default_rng(0)
    return np.array([np.bincount(rng.choice(n, size=n), minlength=n) for _ in range(BOOTSTRAP_ROUNDS)])


def central_range(rounds: np.ndarray) -> np.ndarray:
    return np.quantile(rounds, [ALPHA / 2, 1 - ALPHA / 2], axis=0)


class SignedRanks(NamedTuple):
    statistic: np.ndarray  # the smaller of the two sums of ranks
    lean: np.ndarray  # the sign of the differences with the larger one
    p_value: np.ndarray


def wilcoxon(differences: np.ndarray, tolerances: np.ndarray) -> SignedRanks:
    """Test each row of (pairs, tasks), two-sided. It is exact where SciPy's default is.

    Zeros and NaN are dropped. Sizes that differ by no more than their tolerance are equal, also to zero.
    """
    n_known, is_used = (~np.isnan(differences)).sum(axis=1), np.abs(differences) > tolerances
    sizes = ranks(tied(np.where(is_used, np.abs(differences), np.nan).T, 2 * tolerances.T)).T * is_used
    above, total, squares = (sizes * (differences > 0)).sum(axis=1), sizes.sum(axis=1), (sizes**2).sum(axis=1)
    statistic = np.minimum(above, total - above)
    z = (total - 2 * statistic) / np.sqrt(squares.clip(min=1))
    p_values = special.erfc(z / math.sqrt(2))
    is_plain = squares == n_known * (n_known + 1) * (2 * n_known + 1) / 6  # without ties or zeros
    for i in np.flatnonzero(n_known <= np.where(is_plain, _MOST_EXACT, _MOST_EXACT_WITH_TIES)):
        doubled = tuple(sorted((2 * sizes[i, is_used[i]]).astype(int).tolist()))
        p_values[i] = min(1, 2 * _chances_of_sums(doubled)[int(2 * statistic[i])])
    return SignedRanks(statistic, np.sign(2 * above - total), p_values)


@lru_cache(maxsize=64)
def _chances_of_sums(numbers: tuple[int, ...]) -> np.ndarray:
    """Return the chance that a random subset sums to at most 0, 1, 2 and so on."""
    chances = np.zeros(sum(numbers) + 1)
    chances[0] = 1
    for number in numbers:
        chances = (chances + np.roll(chances, number)) / 2
    return chances.cumsum()
