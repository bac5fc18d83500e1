"""Is one algorithm better than another? Leaderboards, comparisons, races and reports all ask here.

There are two questions. `here` is about new rows from the sources of these tasks, and `elsewhere` is about other
data sets like them. docs/statistics.md explains the tests.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tab_bench.data.common import ABX_METRIC
from tab_bench.ranking import estimates, stats
from tab_bench.ranking.abx_intervals import Speakers
from tab_bench.ranking.pairs import Pairs
from tab_bench.scores.grid import ELSEWHERE, HERE, Grid

BETTER, WORSE, UNDECIDED = "better", "worse", "undecided"
FEWEST_TO_TELL = 6  # about other data sets: even a win on each of 5 has p = 0.06
_WIDEST = 2  # an error differs from 0 by twice their mean


@dataclass(frozen=True, kw_only=True)
class Answer:
    """The answer to one question, from the side of the first algorithm. The gap is below 0 if its error is lower."""

    lean: float = 0  # below 0 if the test favours the first
    p_value: float = math.nan  # with Holm's correction, if there are several pairs
    own_p_value: float = math.nan  # without it
    gap: float = math.nan
    gap_low: float = math.nan
    gap_high: float = math.nan
    test: str | None = None
    alpha: float = stats.ALPHA

    @property
    def verdict(self) -> str:
        if self.lean and self.p_value < self.alpha:
            return BETTER if self.lean < 0 else WORSE
        return UNDECIDED

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("verdict", "p_value", "gap", "gap_low", "gap_high")}


@dataclass(frozen=True, kw_only=True)
class Duel:
    """One algorithm against another. An answer is None where these results allow no test."""

    wins: int  # tasks
    ties: int
    losses: int
    gap: float
    is_relative: bool  # gaps are changes from the second's error; otherwise, for ABX or negative errors, differences
    here: Answer | None
    elsewhere: Answer | None

    def answer(self, question: str) -> Answer:
        return {HERE: self.here, ELSEWHERE: self.elsewhere}[question] or Answer(gap=self.gap)


def duels(grid: Grid, others: Sequence[int], against: int, alpha: float = stats.ALPHA) -> list[Duel]:
    """Set each of `others` against one algorithm. With several, Holm's correction makes the verdicts hold together."""
    if not others:
        return []
    pairs = Pairs(grid.by_split, np.array(others), against)
    over_data_sets = estimates.over_data_sets(pairs)
    here, elsewhere = _here(pairs, over_data_sets.mean), _elsewhere(pairs, over_data_sets)
    # The spread between tasks holds the luck of each one, and their real differences on top. So a test over
    # tasks is safe for `here` too, where the luck of each one is not known.
    over_tasks = _answers(over_data_sets, pairs.is_relative, "a t-test over tasks")
    for i, failures in enumerate(pairs.failures):
        if here[i] is None and grid.n_data_sets >= FEWEST_TO_TELL:
            here[i] = elsewhere[i]
        else:
            here[i] = _with_failures(here[i] or over_tasks[i], pairs.grid, failures, pairs.is_relative[i])
    here, elsewhere = _with_holm(here, alpha), _with_holm(elsewhere, alpha)
    return [
        Duel(
            wins=int((outcomes < 0).sum()),
            ties=int((outcomes == 0).sum()),
            losses=int((outcomes > 0).sum()),
            gap=_as_gap(over_data_sets.mean[i], pairs.is_relative[i]),
            is_relative=bool(pairs.is_relative[i]),
            here=here[i],
            elsewhere=elsewhere[i],
        )
        for i, outcomes in enumerate(pairs.outcomes)
    ]


def _here(pairs: Pairs, mean: np.ndarray) -> list[Answer | None]:
    grid = pairs.grid
    if grid.scores.metric == ABX_METRIC and (speakers := Speakers(grid)).are_enough:
        return [_over_speakers(speakers, other, pairs.against) for other in pairs.others]
    return _answers(estimates.over_new_rows(pairs, mean), pairs.is_relative, _name_of_test(grid))


def _elsewhere(pairs: Pairs, over_data_sets: estimates.Estimate) -> list[Answer | None]:
    n_data_sets = (~np.isnan(pairs.grid.by_data_set(np.sign(pairs.outcomes)))).sum(axis=1)
    ranks = pairs.wilcoxon()
    estimate = over_data_sets._replace(p_value=np.where(n_data_sets > 1, ranks.p_value, np.nan))
    answers = _answers(estimate, pairs.is_relative, "Wilcoxon's signed-rank test over data sets")
    return [answer and replace(answer, lean=lean) for answer, lean in zip(answers, ranks.lean.tolist(), strict=True)]


def _over_speakers(speakers: Speakers, first: int, second: int) -> Answer:
    gap, low, high, p_value = speakers.difference(first, second)
    test = f"a jackknife test over {speakers.resampled}"
    return Answer(lean=gap, p_value=p_value, gap=gap, gap_low=low, gap_high=high, test=test)


def _name_of_test(grid: Grid) -> str:
    with_blocks = {task for by_cell in grid.scores.blocks.values() for task, _ in by_cell}
    n_by_rows = len(with_blocks.intersection(grid.tasks))
    if n_by_rows == 0:
        return "Nadeau and Bengio's corrected t-test over splits"
    return "a t-test over blocks of test rows" + " and over splits" * (n_by_rows < len(grid.tasks))


def _with_failures(answer: Answer | None, grid: Grid, failures: np.ndarray, is_relative: bool) -> Answer | None:
    """`answer` is from the splits where neither failed. Failing must never help, though a failure has no size."""
    if not failures.any() or not (share := float(grid.mean(failures))):  # above 0 if the first fails more often
        return answer
    by_signs = stats.sign_test(int((failures > 0).sum()), int((failures < 0).sum()))
    if answer and answer.lean * share > 0 and answer.p_value <= by_signs:
        return answer
    if answer and answer.lean * share < 0 and is_relative:
        # The one that fails more often leads. What is left of that if it loses each failed split by all there is?
        left = 1 - abs(share) - _WIDEST * abs(share / answer.lean)
        if left > 0:
            return replace(answer, p_value=stats.p_value_of_part(answer.p_value, left))
    return replace(answer or Answer(), lean=share, p_value=by_signs, test="a sign test of the failures")


def _with_holm(answers: list[Answer | None], alpha: float) -> list[Answer | None]:
    adjusted = iter(stats.holm([answer.p_value for answer in answers if answer]))
    return [
        answer and replace(answer, p_value=next(adjusted), own_p_value=answer.p_value, alpha=alpha)
        for answer in answers
    ]


def _answers(estimate: estimates.Estimate, is_relative: np.ndarray, test: str) -> list[Answer | None]:
    answers: list[Answer | None] = []
    for (mean, low, high, p_value), relative in zip(np.array(estimate).T.tolist(), is_relative, strict=True):
        gap, gap_low, gap_high = (_as_gap(value, relative) for value in (mean, low, high))
        answer = Answer(lean=mean, p_value=p_value, gap=gap, gap_low=gap_low, gap_high=gap_high, test=test)
        answers.append(None if math.isnan(p_value) else answer)
    return answers


def _as_gap(scaled: float, is_relative: bool) -> float:
    """Turn (a - b) / mean(a, b) into a / b - 1."""
    if not is_relative or math.isnan(scaled):
        return float(scaled)
    if scaled >= _WIDEST:
        return math.inf
    scaled = max(scaled, -_WIDEST)
    return float(2 * scaled / (_WIDEST - scaled))
