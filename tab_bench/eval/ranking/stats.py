"""Ranks, resampling and rank tests on plain arrays. Importing SciPy for them would take longer than a leaderboard."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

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
    """Return the share of each error that the best method in its column avoids."""
    best = np.fmin.reduce(errors, axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(errors == best, 0.0, 1 - best / errors)


def holm(p_values: Sequence[float]) -> list[float]:
    """Return p-values that hold for all the tests together."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def bootstrap_counts(n: int) -> np.ndarray:
    """Return (rounds, n): how often each of n units is drawn. The draws are TabArena's."""
    rng = np.random.default_rng(0)
    return np.array([np.bincount(rng.choice(n, size=n), minlength=n) for _ in range(BOOTSTRAP_ROUNDS)])


def central_range(rounds: np.ndarray) -> list[np.ndarray]:
    """Like `np.quantile`, whose first call imports `numpy.ma` and takes longer than the whole bootstrap."""
    ordered = np.sort(rounds, axis=0)
    positions = [divmod(level * (len(rounds) - 1), 1) for level in (ALPHA / 2, 1 - ALPHA / 2)]
    return [(1 - rest) * ordered[int(below)] + rest * ordered[int(below) + 1] for below, rest in positions]


class SignedRanks(NamedTuple):
    statistic: np.ndarray  # the smaller of the two sums of ranks
    lean: np.ndarray  # the sign of the differences with the larger one
    p_value: np.ndarray


def wilcoxon(differences: np.ndarray) -> SignedRanks:
    """Test each row of (pairs, tasks), two-sided. Zeros and NaN are dropped. It is exact where SciPy's default is."""
    n_known, is_used = (~np.isnan(differences)).sum(axis=1), np.abs(differences) > 0
    sizes = ranks(np.where(is_used, np.abs(differences), np.nan).T).T * is_used
    above, total, squares = (sizes * (differences > 0)).sum(axis=1), sizes.sum(axis=1), (sizes**2).sum(axis=1)
    statistic = np.minimum(above, total - above)
    z = (total - 2 * statistic) / np.sqrt(squares.clip(min=1))
    p_values = np.array([math.erfc(own / math.sqrt(2)) for own in z.tolist()])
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
