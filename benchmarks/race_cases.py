"""Benchmarks whose answer is known, and how often races on them go wrong. The tests run small versions."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from tab_bench.racing.betting import draw
from tab_bench.racing.pair_race import replay
from tab_bench.racing.rules import Rules
from tab_bench.scores.published import load_published
from tab_bench.scores.scores import Scores
from tab_bench.scores.selection import Selection

Task = tuple[list[float], float]  # the challenger's log ratios, with ±inf for failures, and the cost of a cell


class Case(NamedTuple):
    scores: Scores
    score: str
    mean: float  # of the full benchmark


def case(tasks: Sequence[Task], score: str = "wins") -> Case:
    rows = [
        (method, f"t{i}", split, np.nan if gap == -sign * np.inf else np.exp(-sign * np.clip(gap, -9, 9) / 2), cost)
        for i, (gaps, cost) in enumerate(tasks)
        for split, gap in enumerate(gaps)
        for method, sign in (("a", 1), ("b", -1))
    ]
    frame = pd.DataFrame(rows, columns=["method", "task", "split", "error", "fit_s"])
    scored: Callable = np.sign if score == "wins" else lambda gaps: np.clip(gaps, -0.2, 0.2)
    return Case(load_published(Selection(results=frame)), score, float(np.mean([scored(g).mean() for g, _ in tasks])))


def ties(n_pairs: int) -> dict[str, Case]:
    """Each task that the challenger leads has a twin that it trails by as much."""
    rng = np.random.default_rng(0)

    def twins(n_won: int, n_lost: int, dear: float = 1, failing: float = 0) -> list[Task]:
        tasks: list[Task] = []
        for _ in range(n_pairs):
            gaps = abs(rng.normal()) + 0.5 * rng.normal(size=2)  # the splits of a task mostly agree
            lost = np.where((gaps > 0) & (rng.random(2) < failing), np.inf, gaps)
            tasks += [(list(np.tile(gaps, n_won // 2)), 1), (list(-np.tile(lost, n_lost // 2)), dear)]
        return tasks

    return {
        "correlated splits": case(twins(10, 10)),
        "unequal split counts": case(twins(16, 4)),
        "lost tasks cost 10,000 times as much": case(twins(10, 10, dear=1e4)),
        "some losses are failures": case(twins(10, 10, failing=0.5)),
        "all four": case(twins(16, 4, dear=1e4, failing=0.5)),
        "log ratios: small wins, rare failures": case([([0.2 / 9] * 9 + [-np.inf], 1)] * 2 * n_pairs, "log-ratio"),
    }


def just_outside(margin: float, n_tasks: int) -> dict[str, Case]:
    """The mean is above the margin by one cell's worth, with 10 splits of each task."""
    n_cells = 10 * n_tasks
    n_wins = round(n_cells * (1 + margin) / 2)
    in_turn = np.array([1] * n_wins + [0] + [-1] * (n_cells - n_wins - 1), float)
    mixed = np.random.default_rng(0).permutation(in_turn)
    return {
        "mixed tasks": case([(list(gaps), 1) for gaps in mixed.reshape(n_tasks, 10)]),
        "won tasks are dear": case([(list(gaps), 1e4 ** (gaps[0] > 0)) for gaps in in_turn.reshape(n_tasks, 10)]),
    }


def verdicts(case: Case, n_orders: int, margin: float = 0, alpha: float = 0.05) -> pd.DataFrame:
    """Return a race for each seed, and whether its interval ever lost the mean."""
    rows = []
    for seed in range(n_orders):
        race = replay(case.scores, "a", ["b"], Rules(alpha=alpha, margin=margin, score=case.score, seed=seed))["b"]
        rows.append((race.verdict, any(not low - 1e-9 <= case.mean <= high + 1e-9 for low, high in race.intervals)))
    return pd.DataFrame(rows, columns=["verdict", "missed"])


def t_test_alarms(case: Case, n_orders: int, alpha: float = 0.05) -> float:
    """Return how often a t-test after each cell, from the fifth, finds a gap. Its draws ignore the costs."""
    rules, cells, n_alarms = Rules(score=case.score), case.scores.cells, 0
    scores = dict(zip(cells, map(rules.score_of, *case.scores.results["error"].tolist()), strict=True))
    n = np.arange(1, len(cells) + 1)
    critical = stats.t.ppf(1 - alpha / 2, n[4:] - 1)
    for seed in range(n_orders):
        drawn = np.array([scores[cell] for cell in draw(cells, dict.fromkeys(case.scores.tasks, 1), seed).cells])
        means = np.cumsum(drawn) / n
        errors = np.sqrt((np.cumsum(drawn**2) / n - means**2).clip(min=0) / (n - 1).clip(min=1))
        n_alarms += (abs(means[4:]) > critical * errors[4:]).any()
    return n_alarms / n_orders


def allowed(alpha: float, n_orders: int) -> float:
    """Return alpha with three standard errors of the simulation."""
    return alpha + 3 * (alpha * (1 - alpha) / n_orders) ** 0.5


def replays(scores: Scores, n_orders: int) -> pd.DataFrame:
    """Race every ordered pair of the complete methods. No two races share a seed."""
    is_complete = ~(np.isnan(scores.results["error"]) | scores.results["imputed"]).any(axis=1)
    scores = scores.only([name for name, has_all in zip(scores.names, is_complete, strict=True) if has_all])
    errors = pd.DataFrame(scores.results["error"].T, [task for task, _ in scores.cells], scores.names)
    rows, seeds = [], itertools.count()
    for a, b in itertools.permutations(scores.names, 2):
        mean = round((errors[b] - errors[a]).apply(np.sign).groupby(level=0).mean().mean(), 12)
        truth = "better" if mean > 0 else "worse" if mean < 0 else "undecided"
        for seed in itertools.islice(seeds, n_orders):
            race = replay(scores, a, [b], Rules(seed=seed))[b]
            time = race.seconds_used / (race.seconds_used + race.seconds_saved)
            is_open = race.verdict == "undecided"
            rows.append((not is_open and race.verdict != truth, is_open, race.cells_used / race.cells_total, time))
    return pd.DataFrame(rows, columns=["wrong", "undecided", "cells", "time"])
