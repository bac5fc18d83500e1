"""Ranks and Elo ratings on plain arrays, as TabArena defines them."""

from collections.abc import Sequence

import numpy as np

BOOTSTRAP_ROUNDS = 100
_ELO_PER_LOGIT = 400 / np.log(10)
_RIDGE = 0.5 / (1e6 * np.log(10) ** 2)  # keeps the ratings finite when a method never wins
_BATCH_CELLS = 2**21


def ranks(errors: np.ndarray) -> np.ndarray:
    """Rank the methods in each column of (methods, cells) errors from 1. Ties share their mean rank."""
    order = np.argsort(errors, axis=0)
    ordered = np.take_along_axis(errors, order, axis=0)
    places = np.arange(1, len(errors) + 1)[:, None]
    changes, edge = ordered[1:] != ordered[:-1], np.ones((1, errors.shape[1]), dtype=bool)
    first = np.maximum.accumulate(np.where(np.vstack([edge, changes]), places, 0), axis=0)
    last = np.minimum.accumulate(np.where(np.vstack([changes, edge]), places, len(errors))[::-1], axis=0)[::-1]
    result = np.empty(errors.shape)
    np.put_along_axis(result, order, (first + last) / 2, axis=0)
    return result


def improvability(errors: np.ndarray) -> np.ndarray:
    """Return the share of each error that the best method in its column avoids."""
    best = errors.min(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(errors == best, 0.0, 1 - best / errors)


def holm(p_values: Sequence[float]) -> list[float]:
    """Return p-values that hold for all the tests together."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def elo_with_interval(
    wins: np.ndarray, wins_by_round: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return ratings centred on 1000, with the ends of their 95 % intervals from resampling the columns.

    `wins` is (methods, tasks): how many of the other methods each one beats there, on average, with ties as half.
    Where those are in doubt themselves, `wins_by_round` has other ones for each round.
    """
    n_methods, n_tasks = wins.shape
    strengths = _fit(wins.sum(axis=1)[None], n_tasks, np.zeros(n_methods))[0]
    rng = np.random.default_rng(0)
    draws = [np.bincount(rng.choice(n_tasks, size=n_tasks), minlength=n_tasks) for _ in range(BOOTSTRAP_ROUNDS)]
    totals = np.array(draws) @ wins.T if wins_by_round is None else np.einsum("rt,rmt->rm", draws, wins_by_round)
    step = max(1, _BATCH_CELLS // n_methods**2)
    rounds = np.concatenate([_fit(totals[i : i + step], n_tasks, strengths) for i in range(0, len(totals), step)])
    low, high = _quantiles(rounds, (0.025, 0.975))
    elo, elo_low, elo_high = 1000 + _ELO_PER_LOGIT * np.array(
        [strengths, np.minimum(low, strengths), np.maximum(high, strengths)]
    )
    return elo, elo_low, elo_high


def _quantiles(rounds: np.ndarray, levels: tuple[float, ...]) -> list[np.ndarray]:
    """Like `np.quantile`, whose first call imports `numpy.ma` and takes longer than the whole bootstrap."""
    ordered = np.sort(rounds, axis=0)
    positions = [divmod(level * (len(rounds) - 1), 1) for level in levels]
    return [(1 - rest) * ordered[int(below)] + rest * ordered[int(below) + 1] for below, rest in positions]


def _fit(wins: np.ndarray, n_games: int, start: np.ndarray) -> np.ndarray:
    """Fit a Bradley-Terry model to each row of (batch, methods) total wins, by Newton's method.

    Every pair has met `n_games` times, so the totals are all that the likelihood needs.
    """
    n_methods = wins.shape[1]
    diagonal = np.arange(n_methods)

    def objective(strengths: np.ndarray, totals: np.ndarray) -> np.ndarray:
        pairs = np.logaddexp(strengths[:, :, None], strengths[:, None, :]).sum(axis=(1, 2)) - strengths.sum(axis=1)
        return (totals * strengths).sum(axis=1) - n_games * pairs / 2 - _RIDGE * np.square(strengths).sum(axis=1)

    result, active = np.tile(start, (len(wins), 1)), np.arange(len(wins))
    for _ in range(500):
        strengths, totals = result[active], wins[active]
        p = 0.5 + 0.5 * np.tanh((strengths[:, :, None] - strengths[:, None, :]) / 2)
        gradient = totals - n_games * (p.sum(axis=2) - 0.5) - 2 * _RIDGE * strengths
        curvature = -n_games * p * (1 - p)
        curvature[:, diagonal, diagonal] += 2 * _RIDGE - curvature.sum(axis=2)
        # Adding a constant to all strengths changes nothing, so that direction is pinned.
        step = np.linalg.solve(curvature + 1 / n_methods, gradient[:, :, None])[:, :, 0]
        sizes = np.abs(step).max(axis=1)
        for row in np.flatnonzero(sizes > 1):  # far from the optimum, a full step can overshoot
            here = strengths[[row]], totals[[row]]
            before = objective(*here)[0]
            while np.abs(step[row]).max() > 1 and objective(here[0] + step[row], here[1])[0] < before:
                step[row] /= 2
        result[active] += step
        active = active[sizes > 1e-6]
        if not len(active):
            break
    return result - result.mean(axis=1, keepdims=True)
