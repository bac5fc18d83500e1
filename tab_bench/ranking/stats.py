"""Ranks, resampling and tests on plain arrays."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special  # scipy.stats would double the time of a small leaderboard

from tab_bench.scores.scores import tied

BOOTSTRAP_ROUNDS = 100
ALPHA = 0.05
# Up to so many differences, Wilcoxon's test is exact, as SciPy's is.
_MOST_EXACT = 50
_MOST_EXACT_WITH_TIES = 13


def ranks(errors: np.ndarray, ties: str = "average") -> np.ndarray:
    """Rank each column of errors from 1. NaN comes last, after infinity. `ties` is "average", "min" or "max"."""
    ordered = np.nan_to_num(errors, nan=np.inf, posinf=np.finfo(float).max)
    return pd.DataFrame(ordered).rank(method=ties).to_numpy()


@np.errstate(invalid="ignore", divide="ignore")
def improvability(errors: np.ndarray) -> np.ndarray:
    """Return the share of each error that the best one in its column avoids. Negative errors have no shares."""
    best = np.fmin.reduce(errors, axis=0)
    return np.select([best < 0, errors == best], [np.nan, 0], 1 - best / errors)


def bootstrap_counts(n: int) -> np.ndarray:
    """Return (rounds, n): how often each of n units is drawn. The draws are TabArena's."""
    rng = np.random.default_rng(0)
    return np.array([np.bincount(rng.choice(n, size=n), minlength=n) for _ in range(BOOTSTRAP_ROUNDS)])


def central_range(rounds: np.ndarray) -> np.ndarray:
    return np.quantile(rounds, [ALPHA / 2, 1 - ALPHA / 2], axis=0)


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
    ratio: np.ndarray, *, variance: np.ndarray, covariance: np.ndarray, scale_variance: np.ndarray, t: np.ndarray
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
    below = np.where(root - b > 0, c / (root - b), np.inf)
    above = np.where(root + b > 0, c / (root + b), np.inf)
    has_width = c > 1e-12 * ratio**2
    return np.where(has_width, ratio - below, np.nan), np.where(has_width, ratio + above, np.nan)


class SignedRanks(NamedTuple):
    statistic: np.ndarray  # the smaller of the two sums of ranks
    lean: np.ndarray  # the sign of the differences with the larger one
    p_value: np.ndarray


def wilcoxon(differences: np.ndarray, tolerances: np.ndarray) -> SignedRanks:
    """Test each row of (pairs, tasks), two-sided. Zeros and NaN are dropped.

    Sizes that differ by no more than their tolerance are equal, also to zero. Otherwise this gives SciPy's p-values.
    SciPy's own test takes half a second for each pair that has ties on a dozen tasks.
    """
    is_used = np.abs(differences) > tolerances
    sizes = np.where(is_used, np.abs(differences), np.nan)
    size_ranks = ranks(tied(sizes.T, 2 * tolerances.T)).T * is_used
    above = (size_ranks * (differences > 0)).sum(axis=1)
    below = size_ranks.sum(axis=1) - above
    statistic = np.minimum(above, below)
    squares = np.square(size_ranks).sum(axis=1)
    p_values = 2 * special.ndtr(-np.abs(above - below) / np.sqrt(squares.clip(min=1)))

    n = (~np.isnan(differences)).sum(axis=1)
    has_ties_or_zeros = squares != n * (n + 1) * (2 * n + 1) / 6
    for pair in np.flatnonzero(n <= np.where(has_ties_or_zeros, _MOST_EXACT_WITH_TIES, _MOST_EXACT)):
        doubled = np.sort(2 * size_ranks[pair, is_used[pair]]).astype(int)  # ties have half ranks
        chances = _chances_of_sums(tuple(doubled.tolist()))
        p_values[pair] = min(1, 2 * chances[int(2 * statistic[pair])])
    return SignedRanks(statistic, np.sign(above - below), p_values)


@lru_cache(maxsize=64)
def _chances_of_sums(numbers: tuple[int, ...]) -> np.ndarray:
    """Return the chance that a random subset sums to at most 0, 1, 2 and so on."""
    chances = np.zeros(sum(numbers) + 1)
    chances[0] = 1
    for number in numbers:
        chances = (chances + np.roll(chances, number)) / 2
    return chances.cumsum()
