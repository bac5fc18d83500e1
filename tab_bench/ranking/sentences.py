"""Verdicts in plain words."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tab_bench.data.common import ABX_METRIC
from tab_bench.errors import count, some
from tab_bench.formatting.tables import shown
from tab_bench.ranking.verdicts import BETTER, FEWEST_TO_TELL, WORSE, Answer, PairResult
from tab_bench.scores.grid import ELSEWHERE, HERE, Grid
from tab_bench.scores.selection import PARTS
from tab_bench.scores.task_facts import caveats

_MODELS = {"bag": "the bag of {} folds", "single": "one of {} folds' models", "refit": "the refitted models"}
_MOST_LISTED = 12


class Remarks:
    def __init__(self, grid: Grid) -> None:
        self._grid, scores = grid, grid.scores
        self.filled, self._lacking = self._counts(grid.filled), self._counts(np.isnan(grid.errors))
        self._failed, tasks = self._counts(scores.results["failed"]), set(grid.tasks)
        cut_short = {
            name: sum(n for task, n in scores.cut_short.get(name, {}).items() if task in tasks) for name in grid.names
        }
        self.cut_short = {name: n for name, n in cut_short.items() if n}
        self.caveats = caveats(scores.tasks, grid.tasks)

    def task_mark(self, task: str) -> str:
        return " (leak)" if self._grid.scores.tasks[task].leak else ""

    def policy(self) -> str:
        """Say what was done with missing results, if any is missing."""
        grid = self._grid
        if not (grid.incomplete or self.filled or self._lacking or grid.selection.missing == "common"):
            return ""
        return f"Missing results: {grid.policy}."

    def marks(self, name: str) -> str:
        kinds = {"†": self.filled, "‡": self._lacking, "*": self.cut_short}
        marks = "".join(mark for mark, names in kinds.items() if name in names)
        return marks and f" {marks}"

    def marked(self, name: str) -> str:
        return name + self.marks(name)

    def scope(self) -> str:
        grid, metric, selection = self._grid, self._grid.scores.metric, self._grid.selection
        if not isinstance(metric, str):
            kinds = {name: [kind for kind in metric if metric[kind] == name] for name in metric.values()}
            metric = ", ".join(f"{name} ({', '.join(named)})" for name, named in kinds.items())
        if selection.part != "test":
            is_refit = selection.models == "refit" and selection.part == "train"
            metric += " of single refitted models" if is_refit else " of the folds' models" * (selection.n_folds > 1)
        elif selection.models == "refit" or (selection.n_folds > 1 and selection.models != "all"):
            metric += f" of {_MODELS[selection.models].format(selection.n_folds)}"
        splits = f"with {count(len(grid.scores.cells), 'split')} in all"
        splits = "each averaged over its splits first" if selection.average_splits else splits
        weights = ", weighted by the prefixes of their names" if selection.weights == "prefix" else ""
        tasks = count(len(grid.tasks), "task")
        return f"{PARTS[selection.part]} {metric} on {tasks}{weights}, {splits}{self._split_types()}."

    def brief(self) -> str:
        """For a plot, which has room for one or two lines."""
        grid = self._grid
        legend = {
            "† has filled results.": self.filled,
            "‡ lacks results.": self._lacking,
            "* was cut short.": self.cut_short,
        }
        scope = f"{PARTS[grid.selection.part]} errors on {count(len(grid.tasks), 'task')}{self._split_types()}."
        apart = f"{len(grid.incomplete):,} not ranked." if grid.incomplete else ""
        doubt = "These errors may be far too low: see the warnings." if self.caveats else ""
        parts = [doubt, scope, self.policy(), apart, *(text for text, names in legend.items() if names)]
        return " ".join(filter(None, parts))

    def first(self) -> list[str]:
        """Return what a reader must know before the numbers."""
        return [f"Warning: {caveat}" for caveat in self.caveats]

    def all(self, notes: Sequence[str] = (), warnings: Sequence[str] = ()) -> list[str]:
        """Return what follows the numbers."""
        grid, lines = self._grid, [f"{self.scope()} {self.policy()}".rstrip()]
        incomplete = [f"{name} ({why})" for name, why in grid.incomplete.items()]
        lines += [f"Incomplete, so not ranked: {some(incomplete, _MOST_LISTED)}."] if incomplete else []
        filled = "† Results that their source imputed" if grid.selection.missing == "apart" else "† Filled results"
        for start, counts in (
            (filled, self.filled),
            ("Failures among them, which lose to every result and get the split's worst error", self._failed),
            ("‡ Absent results", self._lacking),
            ("* Results cut short by the time limit", self.cut_short),
        ):
            listed = some([f"{name} ({n:,})" for name, n in counts.items()], _MOST_LISTED)
            lines += [f"{start}: {listed}."] if counts else []
        return [*lines, *notes, *(f"Warning: {warning}" for warning in warnings if warning not in self.caveats)]

    def _split_types(self) -> str:
        grid = self._grid
        types = sorted({grid.scores.tasks[task].split_type for task in grid.tasks} - {""})
        return f" ({', '.join(types)})" if types and grid.scores.metric != ABX_METRIC else ""

    def _counts(self, mask: np.ndarray) -> dict[str, int]:
        return {name: n for name, n in zip(self._grid.names, mask.sum(axis=1).tolist(), strict=True) if n}


_MOST_NAMED = 4


def other_question(scope: str) -> str:
    return ELSEWHERE if scope == HERE else HERE


def where(question: str, n_tasks: int, *, is_abx: bool = False) -> str:
    if question == ELSEWHERE:
        return "on other data sets like " + ("this one" if n_tasks == 1 else "these")
    return f"on new {'speakers' if is_abx else 'rows'} from the same source{'s' * (n_tasks > 1)}"


def pair_sentence(a: str, b: str, verdict: str, place: str) -> str:
    """`verdict` is from the side of `a`."""
    if verdict in (BETTER, WORSE):
        return f"{a} is {verdict} than {b} {place}"
    return f"{a} and {b} cannot be told apart {place}"


def about_pair(grid: Grid, a: str, b: str, duel: PairResult, question: str) -> str:
    answer, place = duel.answer(question), _where_in(grid, question)
    reason = _why_untold(grid, question, has_test=answer.test is not None)
    if reason:
        return f"There is no verdict {place}: {reason}."
    return f"{pair_sentence(a, b, answer.verdict, place)}: {p_text(answer.p_value)} in {answer.test}."


def about_leader(grid: Grid, leader: str, duels: Mapping[str, PairResult], question: str) -> str:
    """`duels` has each other algorithm against the leader, best first."""
    if not duels:
        return f"Only {leader} is ranked, so there is nothing to compare it with."
    answers, place = {name: duel.answer(question) for name, duel in duels.items()}, _where_in(grid, question)
    is_lead = question == grid.scope
    reason = _why_untold(grid, question, has_test=any(answer.test for answer in answers.values()))
    if reason:
        start = f"{leader} ranks first, but there" if is_lead else "There"
        return f"{start} is no verdict {place}: {reason}."
    beaten = [name for name, answer in answers.items() if answer.verdict == WORSE]
    ahead = [name for name, answer in answers.items() if answer.verdict == BETTER]
    close = [name for name in answers if name not in {*beaten, *ahead}]
    if len(beaten) == len(answers):
        return f"{leader} is better than {beaten[0] if len(beaten) == 1 else f'all {len(beaten)} others'} {place}."
    start = f"{leader} ranks first, but" if is_lead else leader
    if ahead:
        text = f"{start} is worse than {_listed(ahead, 'and')} {place}."
        text += f" It is not shown to be better than {_listed(close, 'or')}." if close else ""
    else:
        text = f"{start} is not shown to be better than {_listed(close, 'or')} {place}."
    return text + (f" It is better than {_listed(beaten, 'and')}." if beaten else "")


def about_tests(leader: str, answers: Mapping[str, Answer]) -> list[str]:
    """Name the test behind a leaderboard's verdict, and say where two algorithms alone would get another."""
    tests = sorted({answer.test for answer in answers.values() if answer.test})
    holm = ", with Holm's correction" * (len(answers) > 1)
    notes = [f"The verdict is that of {' or '.join(tests)}, at 5 %{holm}."] if tests else []
    beaten_alone = [
        name
        for name, answer in answers.items()
        if answer.lean > 0 and answer.raw_p_value < answer.alpha <= answer.p_value
    ]
    if beaten_alone:
        notes.append(
            f"Taken as a pair, as by `compare`, {leader} also beats {_listed(beaten_alone, 'and')}. "
            f"Among {len(answers)} comparisons, that may be chance."
        )
    return notes


def too_few_data_sets(n: int) -> str:
    return f"There is no verdict {where(ELSEWHERE, n)}: {_needs_more(n)}."


def about_gap(answer: Answer, *, is_relative: bool, is_abx: bool) -> str:
    """Return "12.0 % lower (95 % interval: 20.1 % lower to 3.2 % lower)"."""

    def worded(gap: float) -> str:
        if math.isinf(gap):
            size = "far"
        elif is_abx:
            size = f"{100 * abs(gap):.2f} points"
        else:
            size = f"{100 * abs(gap):.1f} %" if is_relative else shown(abs(gap))
        return f"{size} {'lower' if gap < 0 else 'higher'}"

    text = worded(answer.gap) if answer.gap else "the same"
    if answer.gap_low < answer.gap_high:
        text += f" (95 % interval: {worded(answer.gap_low)} to {worded(answer.gap_high)})"
    return text


def p_text(p_value: float) -> str:
    return "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"


def _where_in(grid: Grid, question: str) -> str:
    return where(question, len(grid.tasks), is_abx=grid.scores.metric == ABX_METRIC)


def _why_untold(grid: Grid, question: str, *, has_test: bool) -> str | None:
    if question == ELSEWHERE and grid.n_data_sets < FEWEST_TO_TELL:
        return _needs_more(grid.n_data_sets)
    if has_test:
        return None
    if question == ELSEWHERE:
        return f"a test needs results of both on {count(FEWEST_TO_TELL, 'data set')}"
    if grid.scores.metric == ABX_METRIC:
        return "a test needs more speakers, or a column to resample (--resample)"
    if grid.scores.split_type is None:
        return "a test needs several random splits, and the share of rows that each tests in a column `test_share`"
    return "a test needs several random splits, or else test predictions and a built-in metric"


def _needs_more(n_data_sets: int) -> str:
    return f"that takes results on at least {FEWEST_TO_TELL}, not {n_data_sets}"


def _listed(names: list[str], conjunction: str) -> str:
    if len(names) > _MOST_NAMED:
        return f"{names[0]} {conjunction} {len(names) - 1} others"
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else names[0]
