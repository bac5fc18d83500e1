"""Two algorithms, head to head, in plain words."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tab_bench.data.common import ABX_METRIC
from tab_bench.data.paths import Paths
from tab_bench.errors import InputError, count, unknown
from tab_bench.eval.ranking.abx_intervals import Speakers
from tab_bench.eval.ranking.doubts import task_warnings
from tab_bench.eval.ranking.measures import advantage
from tab_bench.eval.ranking.pairs import duels, name_of_test, task_differences
from tab_bench.eval.ranking.remarks import Remarks
from tab_bench.eval.reading.grid import GEOMEAN_SHIFT, Grid, make_grid
from tab_bench.eval.reading.loading import load_scores
from tab_bench.eval.reading.selection import Selection
from tab_bench.store.index import ResultIndex
from tab_bench.tables import html_table, json_ready, printable, shown, text_table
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


@dataclass(frozen=True, repr=False)
class Comparison:
    """All is from the side of `a`. `gap` is the relative change in error from `b`; for ABX it is the difference."""

    a: str
    b: str
    verdict: str  # better, worse or undecided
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
    missing: str
    filled: dict[str, int]
    notes: list[str]
    warnings: list[str]
    grid: Grid = field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "grid"}
        return json_ready({**own, "tasks": [task._asdict() for task in self.tasks]})

    def sentences(self) -> list[str]:
        a, b = self.a, self.b
        verdicts = {"better": f"{a} is better than {b}", "worse": f"{a} is worse than {b}"}
        verdict = verdicts.get(self.verdict, f"{a} and {b} cannot be told apart")
        test = "these results allow no test" if math.isnan(self.p_value) else f"p = {self.p_value:.2g} in {self.test}"
        by_task = f"{a} wins {count(self.wins, 'task')}, ties {self.ties} and loses {self.losses}."
        by_split = f"{count(self.split_wins, 'split')}, ties {self.split_ties:,} and loses {self.split_losses:,}."
        if len(self.tasks) == 1:
            tally = f"{a} wins {by_split}"
        else:
            tally = by_task + f" It wins {by_split}" * (len(self.grid.scores.cells) > len(self.grid.tasks))
        return [f"{verdict}: {test}.", tally, *self._gap(), self._cost()]

    def _gap(self) -> list[str]:
        is_abx = self.metric == ABX_METRIC

        unit, digits = ("points", 2) if is_abx else ("%", 1)

        def worded(gap: float) -> str:
            return f"{100 * abs(gap):.{digits}f} {unit} {'lower' if gap < 0 else 'higher'}"

        if math.isnan(self.gap):
            return []
        interval = f" (95 % interval: {worded(self.gap_low)} to {worded(self.gap_high)})" * (
            self.gap_low < self.gap_high
        )
        measure = "" if is_abx else f", by the geometric mean of error + {GEOMEAN_SHIFT}"
        measure += " where neither failed" * (not is_abx and bool(np.isinf(self.grid.order).any()))
        lines = [f"Its error is {worded(self.gap) if self.gap else 'the same'}{interval}{measure}."]
        if self.verdict == ("worse" if self.gap < 0 else "better"):
            lines.append("That mean points the other way than the test, so a few tasks dominate it.")
        return lines

    def _cost(self) -> str:
        if math.isnan(self.fit_s_a) or math.isnan(self.fit_s_b):
            return "Their fit times are not known."
        seconds = f"{format_seconds(self.fit_s_a)} for {self.a} and {format_seconds(self.fit_s_b)} for {self.b}"
        return f"A fit takes {seconds}" + (", on the median task." if len(self.tasks) > 1 else ".")

    def _rows(self) -> list[list[str]]:
        return [["Where they differ most", self.a, self.b, "Winner", "Lower by"]] + [
            [
                own.task + " †" * own.filled,
                f"{own.failed_a} failed" if own.failed_a else shown(own.error_a),
                f"{own.failed_b} failed" if own.failed_b else shown(own.error_b),
                self.a if own.advantage > 0 else self.b if own.advantage else "tie",
                "-" if own.failed_a or own.failed_b else shown(abs(own.advantage), ".1%"),
            ]
            for own in self.tasks[:_MOST_TASKS_SHOWN]
        ]

    def _repr_html_(self) -> str:
        return html_table(self._rows(), [*self.sentences(), *Remarks(self.grid).all(self.notes, self.warnings)])

    def __repr__(self) -> str:
        above, below = self.sentences(), Remarks(self.grid).all(self.notes, self.warnings)
        return "\n".join([*map(printable, above), "", text_table(self._rows()), "", *map(printable, below)])


def compare_selection(paths: Paths, selection: Selection, a: str, b: str) -> Comparison:
    """The other algorithms matter only where results are filled from them, or where groups choose among them."""
    index, needs_others = ResultIndex(paths), selection.missing in ("baseline", "worst")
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
    if (grid := make_grid(scores, selection)).incomplete and selection.missing == "apart":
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
    if not (shared := grid.shared()).scores.cells:
        raise InputError(f"{a} and {b} have no split in common.")
    notes = list(grid.scores.notes)
    if n_lacking := len(grid.scores.cells) - len(shared.scores.cells):
        notes.append(f"Left out {count(n_lacking, 'split')} that one of them lacks.")
    grid, i, j = shared, grid.names.index(a), grid.names.index(b)
    (duel,), test, warnings = duels(grid, [i], j), name_of_test(grid), task_warnings(grid)
    if grid.scores.metric == ABX_METRIC:
        speakers, gap, test, warnings = Speakers(grid), float(grid.mean(grid.errors[i] - grid.errors[j])), None, []
        low = high = p_value = math.nan
        if speakers.are_enough:
            (gap, low, high, p_value), test = speakers.difference(i, j), f"a jackknife test over {speakers.resampled}"
        duel = duel._replace(lean=gap, p_value=p_value, gap=gap, gap_low=low, gap_high=high)
    ours, theirs = grid.order[i], grid.order[j]
    warnings = [*grid.scores.warnings, *warnings, *grid.scores.provenance.hardware_warnings({a, b})]
    return Comparison(
        a,
        b,
        duel.verdict,
        *duel[:3],
        int((ours < theirs).sum()),
        int((ours == theirs).sum()),
        int((ours > theirs).sum()),
        duel.gap,
        duel.gap_low,
        duel.gap_high,
        test,
        duel.p_value,
        float(grid.seconds[i]),
        float(grid.seconds[j]),
        _task_gaps(grid, i, j),
        grid.scores.metric,
        grid.selection.missing,
        Remarks(grid).filled,
        notes,
        warnings,
        grid,
    )


def _task_gaps(grid: Grid, i: int, j: int) -> list[TaskGap]:
    """The one that fails more often loses a task by 100 %."""
    errors, differences = grid.by_task(grid.errors), task_differences(grid, i, j)
    shares = np.where(
        np.isfinite(differences), advantage(errors[i], errors[j]) * (differences != 0), -np.sign(differences)
    )
    filled = grid.by_task(grid.filled).max(axis=0) > 0
    failed = np.add.reduceat(grid.scores.results["failed"].astype(int), grid.starts, axis=1)
    columns = (own.tolist() for own in (errors[i], errors[j], shares, filled, failed[i], failed[j]))
    gaps = [TaskGap(*row) for row in zip(grid.tasks, *columns, strict=True) if not math.isnan(row[3])]
    return sorted(gaps, key=lambda gap: -abs(gap.advantage))
