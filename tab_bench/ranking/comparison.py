"""Two algorithms, head to head, in plain words."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tab_bench.data.common import ABX_METRIC
from tab_bench.data.paths import Paths
from tab_bench.errors import InputError, count, unknown
from tab_bench.formatting.tables import html_table, json_ready, printable, shown, text_table
from tab_bench.ranking import sentences
from tab_bench.ranking.measures import advantage
from tab_bench.ranking.sentences import Remarks
from tab_bench.ranking.verdicts import BETTER, WORSE, Answer, PairResult, Pairs, judge_pairs
from tab_bench.scores.grid import Grid, make_grid
from tab_bench.scores.loading import load_scores
from tab_bench.scores.selection import Selection
from tab_bench.store.store import Store
from tab_bench.units import format_seconds

_MOST_TASKS_SHOWN = 5


class TaskGap(NamedTuple):
    task: str
    error_a: float
    error_b: float
    advantage: float  # by what share the lower error lies below the higher, and above 0 if it is A's
    filled: bool
    failed_a: int  # splits
    failed_b: int


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison:
    """All is from the side of `a`. The verdict, its test and the gap are those of the question that `scope` names.

    `gap` is the relative change in error from `b`. For ABX, and where an error is negative, it is the difference.
    """

    a: str
    b: str
    verdict: str  # better, worse or undecided
    scope: str
    here: Answer | None
    elsewhere: Answer | None
    wins: int
    ties: int
    losses: int
    split_wins: int
    split_ties: int
    split_losses: int
    gap: float
    gap_low: float
    gap_high: float
    test: str | None
    p_value: float
    fit_s_a: float
    fit_s_b: float
    tasks: list[TaskGap]  # those where they differ most come first
    metric: str | dict[str, str]
    split_type: str | dict[str, str] | None
    missing: str
    filled: dict[str, int]
    notes: list[str]
    warnings: list[str]
    grid: Grid = field(compare=False)
    duel: PairResult = field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        values = {name: value for name, value in vars(self).items() if name not in ("grid", "duel")}
        answers = {"here": self.here and self.here.to_dict(), "elsewhere": self.elsewhere and self.elsewhere.to_dict()}
        return json_ready({**values, **answers, "tasks": [task._asdict() for task in self.tasks]})

    def sentences(self) -> list[str]:
        questions = self.scope, sentences.other_question(self.scope)
        verdict, other = (sentences.about_pair(self.grid, self.a, self.b, self.duel, asked) for asked in questions)
        return [verdict, *self._gap(), other, self._tally(), *self._cost()]

    def _tally(self) -> str:
        a = self.a
        by_task = f"{a} wins {count(self.wins, 'task')}, ties {self.ties} and loses {self.losses}."
        by_split = f"{count(self.split_wins, 'split')}, ties {self.split_ties:,} and loses {self.split_losses:,}."
        if len(self.tasks) == 1:
            return f"{a} wins {by_split}"
        return by_task + f" It wins {by_split}" * (len(self.grid.scores.cells) > len(self.grid.tasks))

    def _gap(self) -> list[str]:
        if math.isnan(self.gap):
            return []
        answer, is_abx = self.duel.answer(self.scope), self.metric == ABX_METRIC
        gap = sentences.about_gap(answer, is_relative=self.duel.is_relative, is_abx=is_abx)
        measure = ", on average over the tasks" * (len(self.tasks) > 1)
        measure += ", where neither failed" * bool(np.isinf(self.grid.order).any())
        lines = [f"The error of {self.a} is {gap}{measure}."]
        if self.verdict == (WORSE if self.gap < 0 else BETTER):
            lines.append("That mean points the other way than the test, so failures or a few tasks decide one of them.")
        return lines

    def _cost(self) -> list[str]:
        if math.isnan(self.fit_s_a) or math.isnan(self.fit_s_b):
            return []
        seconds = f"{format_seconds(self.fit_s_a)} for {self.a} and {format_seconds(self.fit_s_b)} for {self.b}"
        return [f"A fit takes {seconds}" + (", on the median task." if len(self.tasks) > 1 else ".")]

    def _rows(self) -> list[list[str]]:
        mark = Remarks(self.grid).task_mark
        return [["Where they differ most", self.a, self.b, "Winner", "Lower by"]] + [
            [
                on_task.task + mark(on_task.task) + " †" * on_task.filled,
                f"{on_task.failed_a} failed" if on_task.failed_a else shown(on_task.error_a),
                f"{on_task.failed_b} failed" if on_task.failed_b else shown(on_task.error_b),
                self.a if on_task.advantage > 0 else self.b if on_task.advantage else "tie",
                "-" if on_task.failed_a or on_task.failed_b else shown(abs(on_task.advantage), ".1%"),
            ]
            for on_task in self.tasks[:_MOST_TASKS_SHOWN]
        ]

    def _repr_html_(self) -> str:
        remarks = Remarks(self.grid)
        return html_table(self._rows(), remarks.all(self.notes, self.warnings), [*remarks.first(), *self.sentences()])

    def __repr__(self) -> str:
        remarks = Remarks(self.grid)
        above, below = [*remarks.first(), *self.sentences()], remarks.all(self.notes, self.warnings)
        return "\n".join([*map(printable, above), "", text_table(self._rows()), "", *map(printable, below)])


def compare_selection(paths: Paths, selection: Selection, a: str, b: str) -> Comparison:
    """The other algorithms matter only where results are filled from them, or where groups choose among them."""
    index, needs_others = Store(paths), selection.missing in ("baseline", "worst")
    is_narrowed = selection.algs or selection.without or selection.tags
    is_plain = selection.results is None and not (selection.best_of or selection.algs or selection.models == "all")
    if is_plain and not needs_others and not selection.without:
        selection = replace(selection, algs=[a, b, *filter(None, [selection.baseline])])
    scores = load_scores(index, selection, with_times=True)
    for name in {a, b} - {*scores.names} if is_narrowed else ():
        raise unknown("algorithm", name, scores.names, where="among those that --algs, --without and --tag choose")
    check_pair(a, b, scores.names)
    if selection.baseline not in (None, *scores.names):
        raise unknown("baseline", selection.baseline, scores.names)
    if not needs_others:
        scores, selection = scores.only([a, b]), replace(selection, baseline=None)
    grid = make_grid(scores, selection)
    if grid.incomplete and selection.missing == "apart":
        grid = make_grid(scores, replace(selection, missing="pairs"))  # with one set apart, nothing would be left
    for name in {a, b} & grid.incomplete.keys():
        raise InputError(f"{name} cannot be compared ({grid.incomplete[name]}).")
    comparison = compare(grid, a, b)
    index.save_cache()
    return comparison


def check_pair(a: str, b: str, names: list[str]) -> None:
    for name in (a, b):
        if name not in names:
            raise unknown("algorithm", name, names)
    if a == b:
        raise InputError(f"{a} is named twice. Give two algorithms.")


def compare(grid: Grid, a: str, b: str) -> Comparison:
    grid = replace(grid.only([a, b]), incomplete={})
    shared = grid.shared()
    if not shared.scores.cells:
        raise InputError(f"{a} and {b} have no split in common.")
    notes = list(grid.scores.notes)
    n_lacking = len(grid.scores.cells) - len(shared.scores.cells)
    if n_lacking:
        notes.append(f"Left out {count(n_lacking, 'split')} that one of them lacks.")
    grid, i, j = shared, grid.names.index(a), grid.names.index(b)
    (duel,), remarks = judge_pairs(grid, [i], j), Remarks(grid)
    answer, ours, theirs = duel.answer(grid.scope), grid.order[i], grid.order[j]
    return Comparison(
        a=a,
        b=b,
        verdict=answer.verdict,
        scope=grid.scope,
        here=duel.here,
        elsewhere=duel.elsewhere,
        wins=duel.wins,
        ties=duel.ties,
        losses=duel.losses,
        split_wins=int((ours < theirs).sum()),
        split_ties=int((ours == theirs).sum()),
        split_losses=int((ours > theirs).sum()),
        gap=answer.gap,
        gap_low=answer.gap_low,
        gap_high=answer.gap_high,
        test=answer.test,
        p_value=answer.p_value,
        fit_s_a=float(grid.seconds[i]),
        fit_s_b=float(grid.seconds[j]),
        tasks=_task_gaps(grid, i, j),
        metric=grid.scores.metric,
        split_type=grid.scores.split_type,
        missing=grid.selection.missing,
        filled=remarks.filled,
        notes=notes,
        warnings=[*remarks.caveats, *grid.scores.warnings, *grid.scores.provenance.hardware_warnings({a, b})],
        grid=grid,
        duel=duel,
    )


def _task_gaps(grid: Grid, i: int, j: int) -> list[TaskGap]:
    """The one that fails more often loses a task by 100 %."""
    errors, (outcomes,) = grid.by_task(grid.errors), Pairs(grid.by_split, np.array([i]), j).outcomes
    shares = np.where(np.isfinite(outcomes), advantage(errors[i], errors[j]) * (outcomes != 0), -np.sign(outcomes))
    filled = grid.by_task(grid.filled).max(axis=0) > 0
    failed = np.add.reduceat(grid.scores.results["failed"].astype(int), grid.starts, axis=1)
    columns = (column.tolist() for column in (errors[i], errors[j], shares, filled, failed[i], failed[j]))
    gaps = [TaskGap(*row) for row in zip(grid.tasks, *columns, strict=True) if not math.isnan(row[3])]
    return sorted(gaps, key=lambda gap: -abs(gap.advantage))
