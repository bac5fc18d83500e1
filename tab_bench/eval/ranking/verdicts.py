"""Is one algorithm better than another? Leaderboards, comparisons, races and reports all ask here.

There are two questions. `here` is about new rows from the sources of these tasks, and `elsewhere` is about other
data sets like them. docs/statistics.md explains the tests.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tab_bench.data.common import ABX_METRIC
from tab_bench.eval.ranking import stats
from tab_bench.eval.ranking.abx_intervals import Speakers
from tab_bench.eval.ranking.luck import task_luck
from tab_bench.eval.ranking.pairs import Pairs
from tab_bench.eval.reading.grid import ELSEWHERE, HERE, Grid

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


class _Estimate(NamedTuple):
    """For each pair: the mean of the tasks' scaled differences, its interval, and its test."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray


def duels(grid: Grid, others: Sequence[int], against: int, alpha: float = stats.ALPHA) -> list[Duel]:
    """Set each of `others` against one algorithm. With several, Holm's correction makes the verdicts hold together."""
    if not others:
        return []
    pairs = Pairs(grid.by_split, np.array(others), against)
    is_relative = ~pairs.is_negative & (grid.scores.metric != ABX_METRIC)
    # Tasks have unlike scales, so each difference counts as a share of the two errors' mean.
    scales = np.where(is_relative[:, None] & (pairs.levels > 0), pairs.levels, 1)
    over_data_sets = _over_data_sets(pairs, scales)
    elsewhere = _elsewhere(pairs, is_relative, over_data_sets)
    here = _here(pairs, _by_luck(pairs, scales, is_relative, over_data_sets.mean), is_relative)
    # The spread between tasks holds the luck of each one, and their real differences on top. So a test over
    # tasks is safe for `here` too, where the luck of each one is not known.
    over_tasks = _answers(over_data_sets, is_relative, "a t-test over tasks")
    for i, failures in enumerate(pairs.failures):
        if here[i] is None and grid.n_data_sets >= FEWEST_TO_TELL:
            here[i] = elsewhere[i]
        else:
            here[i] = _with_failures(here[i] or over_tasks[i], pairs.grid, failures, is_relative[i])
    here, elsewhere = _with_holm(here, alpha), _with_holm(elsewhere, alpha)
    return [
        Duel(
            wins=int((outcomes < 0).sum()),
            ties=int((outcomes == 0).sum()),
            losses=int((outcomes > 0).sum()),
            gap=_as_gap(over_data_sets.mean[i], is_relative[i]),
            is_relative=bool(is_relative[i]),
            here=here[i],
            elsewhere=elsewhere[i],
        )
        for i, outcomes in enumerate(pairs.outcomes)
    ]


def _here(pairs: Pairs, by_luck: _Estimate, is_relative: np.ndarray) -> list[Answer | None]:
    grid = pairs.grid
    if grid.scores.metric == ABX_METRIC and (speakers := Speakers(grid)).are_enough:
        return [_over_speakers(speakers, other, pairs.against) for other in pairs.others]
    return _answers(by_luck, is_relative, _name_of_test(grid))


def _elsewhere(pairs: Pairs, is_relative: np.ndarray, over_data_sets: _Estimate) -> list[Answer | None]:
    n_data_sets = (~np.isnan(pairs.grid.by_data_set(np.sign(pairs.outcomes)))).sum(axis=1)
    ranks = pairs.wilcoxon()
    estimate = over_data_sets._replace(p_value=np.where(n_data_sets > 1, ranks.p_value, np.nan))
    answers = _answers(estimate, is_relative, "Wilcoxon's signed-rank test over data sets")
    return [answer and replace(answer, lean=lean) for answer, lean in zip(answers, ranks.lean.tolist(), strict=True)]


def _over_speakers(speakers: Speakers, first: int, second: int) -> Answer:
    gap, low, high, p_value = speakers.difference(first, second)
    test = f"a jackknife test over {speakers.resampled}"
    return Answer(lean=gap, p_value=p_value, gap=gap, gap_low=low, gap_high=high, test=test)


@np.errstate(invalid="ignore", divide="ignore")
def _over_data_sets(pairs: Pairs, scales: np.ndarray) -> _Estimate:
    """Student's interval and test, with the data sets as the units."""
    values = pairs.grid.by_data_set(pairs.differences / scales)
    n = (~np.isnan(values)).sum(axis=1)
    mean = np.nansum(values, axis=1) / n
    dof = np.where(n > 1, n - 1, np.nan)
    error = np.sqrt(np.nansum(np.square(values - mean[:, None]), axis=1) / (n * dof))
    has_spread = error > 1e-6 * np.abs(mean)
    reach = np.where(has_spread, stats.t_quantile(dof) * error, np.nan)
    # Equal values, as when one error is always 0, leave only the signs to count.
    by_signs = np.where(mean == 0, 1, np.minimum(1, 2.0 ** (1 - pairs.n_unequal)))
    p_value = np.where(has_spread | np.isnan(dof), stats.t_p_value(mean / error, dof), by_signs)
    return _Estimate(mean, mean - reach, mean + reach, p_value)


@np.errstate(invalid="ignore", divide="ignore")
def _by_luck(pairs: Pairs, scales: np.ndarray, is_relative: np.ndarray, mean: np.ndarray) -> _Estimate:
    """A t-test that sums the luck of each task's sample, with Satterthwaite's degrees of freedom."""
    grid, is_known = pairs.grid, ~np.isnan(pairs.differences)
    of_differences, between, of_levels, dof = _covariances(pairs)
    n_known = grid.by_data_set(1.0 * is_known) * np.bincount(grid.data_set_of)
    n_alike = n_known[:, grid.data_set_of]
    weights = 1 / (n_alike * (n_known > 0).sum(axis=1, keepdims=True))
    # The tasks of one data set may share all their luck, so their variances do not average out.
    factors = n_alike * np.square(weights / scales)

    def total(values: np.ndarray) -> np.ndarray:
        return np.where(is_known, values, 0).sum(axis=1)

    variance = total(factors * of_differences)
    total_dof = np.square(variance) / total(np.square(factors * of_differences) * n_alike / dof)
    p_value = np.where(mean == 0, 1, stats.t_p_value(mean / np.sqrt(variance), total_dof))
    p_value = np.where(variance == 0, np.where(mean == 0, 1, np.nan), p_value)
    p_value[np.isnan(variance + total(dof)) | np.isnan(mean)] = np.nan
    covariance, scale_variance = (np.where(is_relative, total(factors * moment), 0) for moment in (between, of_levels))
    low, high = stats.fieller(mean, variance, covariance, scale_variance, stats.t_quantile(total_dof))
    return _Estimate(mean, low, high, p_value)


def _covariances(pairs: Pairs) -> np.ndarray:
    """Return (4, pairs, tasks): the variance of the difference, its covariance with the level, the variance of
    the level, and the degrees of freedom."""
    grid, n_pairs = pairs.grid, len(pairs.others)
    algs = np.concatenate([pairs.others, np.full(n_pairs, pairs.against)])
    found = np.full((4, *pairs.differences.shape), np.nan)
    for task, (start, size) in enumerate(zip(grid.starts, grid.sizes, strict=True)):
        facts = grid.scores.tasks[grid.tasks[task]]
        if facts.test_ratio is None and not grid.scores.blocks:
            continue
        deviations, dof = task_luck(grid, task, algs, np.tile(pairs.is_scored[:, start : start + size], (2, 1)))
        ours, theirs = deviations[:n_pairs], deviations[n_pairs:]
        differences, levels = ours - theirs, (ours + theirs) / 2
        moments = [
            (x * y).sum(axis=1) for x, y in ((differences, differences), (differences, levels), (levels, levels))
        ]
        found[:, :, task] = *moments, np.minimum(dof[:n_pairs], dof[n_pairs:])
        # The same difference on every split can be chance. At least this share of the rows must differ, though.
        is_steady = np.sqrt(moments[0]) <= pairs.tolerances[:, task]
        found[0, is_steady, task] = 0
        found[1, is_steady, task] = 0
        if facts.n_test:
            found[0, is_steady, task] = np.abs(pairs.differences[is_steady, task]) / facts.n_test
            found[3, is_steady, task] = facts.n_groups or facts.n_test
    return found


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


def _answers(estimate: _Estimate, is_relative: np.ndarray, test: str) -> list[Answer | None]:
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
