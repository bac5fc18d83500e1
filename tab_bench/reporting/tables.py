"""The report's tables. Each has rows of text for people, and records with whole numbers for programs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tab_bench.abx.result import Result
from tab_bench.data.common import ABX_METRIC
from tab_bench.formatting.tables import shown
from tab_bench.ranking import sentences
from tab_bench.ranking.leaderboard import Leaderboard, task_rows
from tab_bench.ranking.sentences import Remarks
from tab_bench.ranking.verdicts import UNDECIDED, judge_pairs
from tab_bench.reporting.canvas import NothingToDraw
from tab_bench.reporting.ranking_plots import MOST_ROWS

_MOST_CONFUSIONS = 10


@dataclass
class Table:
    rows: list[list[str]]
    records: list[dict[str, Any]]
    notes: list[str]
    bold: set[tuple[int, int]] = field(default_factory=set)
    n_left: int = 1


def leaderboard(board: Leaderboard) -> Table:
    if not board.algs:
        raise NothingToDraw("no algorithm is ranked")
    remarks, rows = Remarks(board.grid), board.rows()
    seconds = dict(zip(board.grid.names, board.grid.seconds.tolist(), strict=True))
    more = board.measures().to_dict("index") if board.grid.is_whole.any() and _has_reference(board) else {}
    records = [
        {**vars(row), "fit_s": seconds[row.name], **more.get(row.name, {}), **_policy(board, row.name)}
        for row in board.algs
    ]
    notes = [*remarks.first(), *remarks.all(board.notes, board.warnings)]
    if board.metric == ABX_METRIC:
        return Table(rows, records, notes)
    if "Shifted geomean" in rows[0]:  # it makes way for the time, so that names have room on a page
        rows = [row[:-1] for row in rows]
    if "Improvability" in rows[0]:
        rows[0][rows[0].index("Improvability")] = "Improv."
        notes.append("Improv. is the share of the error that the best algorithm avoids.")
    if not all(map(math.isnan, seconds.values())):
        times = ["Fit time (s)", *(_seconds(seconds[row.name]) for row in board.algs)]
        rows = [[*row, time] for row, time in zip(rows, times, strict=True)]
        notes += ["The time is that on the median task."] * (board.n_tasks > 1)
    return Table(rows, records, notes)


def errors_by_task(board: Leaderboard) -> Table:
    if not board.algs:
        raise NothingToDraw("no algorithm is ranked")
    grid, remarks, names = board.grid, Remarks(board.grid), [row.name for row in board.algs]
    order, _ = grid.scores.positions(names, [])
    # All of these are (tasks, algorithms).
    errors, filled = grid.by_task(grid.errors)[order].T, (grid.by_task(grid.filled)[order] > 0).T
    real = np.where(filled, np.nan, errors)
    is_best = real <= np.fmin.reduce(real, axis=1, keepdims=True) + grid.tolerances(grid.errors)[order].T
    records = [
        {"task": own.task, "name": own.alg, "error": own.error, "low": own.low, "high": own.high}
        | {"best": best, "filled": is_filled, "missing": grid.policy}
        for own, best, is_filled in zip(board.by_task, is_best.flat, filled.flat, strict=True)
    ]
    notes = [*remarks.first(), "Each error is the mean over the task's splits. The best is bold.", *remarks.all()]
    if board.leads_with_errors:
        bold = {(line + 1, 2) for line in np.flatnonzero(is_best).tolist()}
        return Table(task_rows(grid, board.by_task), records, notes, bold, n_left=2)
    rows = [["Task", *map(remarks.marked, names[:MOST_ROWS])]]
    for task, on_task, is_filled in zip(grid.tasks, errors[:, :MOST_ROWS], filled[:, :MOST_ROWS], strict=True):
        cells = ["†" * int(mark) + text for text, mark in zip(_aligned(on_task), is_filled, strict=True)]
        rows.append([task + remarks.task_mark(task), *cells])
    notes += [f"This shows the first {MOST_ROWS} of {len(names):,} algorithms."] * (len(names) > MOST_ROWS)
    return Table(rows, records, notes, {(t + 1, a + 1) for t, a in np.argwhere(is_best).tolist()})


def _aligned(errors: np.ndarray) -> list[str]:
    """Write errors with the same decimals: four digits of the least, as far as that stays short."""
    least = min((error for error in np.abs(errors) if 0 < error < math.inf), default=1)
    spec = f",.{max(0, min(5, 3 - math.floor(math.log10(least))))}f" if 1e-4 <= least < 1e7 else ".3g"
    return [shown(error, spec if abs(error) < 1e7 else ".3g") for error in errors]


def datasets(board: Leaderboard) -> Table:
    grid = board.grid
    headings = {"kind": "Type", "metric": "Metric", "n_rows": "Rows", "n_features": "Features"}
    headings |= {"n_categorical": "Categorical", "n_classes": "Classes", "n_splits": "Splits"}
    facts = [
        grid.scores.tasks[task]._asdict() | {"n_splits": n}
        for task, n in zip(grid.tasks, grid.sizes.tolist(), strict=True)
    ]
    if not facts:
        raise NothingToDraw("no task has results")
    keys = [key for key in headings if any(own[key] and own[key] != "error" for own in facts)]
    keys = [key for key in keys if key != "n_splits" or not grid.selection.average_splits]
    records = [{"task": task, **{key: own[key] for key in keys}} for task, own in zip(grid.tasks, facts, strict=True)]
    keys = [
        key for key in keys if key != "metric" or "n_rows" not in keys
    ]  # it follows from the type, and room is short
    rows = [[own["task"], *(_fact(key, own[key]) for key in keys)] for own in records]
    n_left = 1 + len({"kind", "metric"} & {*keys})
    notes = [Remarks(grid).scope()]
    names = {"kind": "task_type", "n_rows": "n_samples", "n_categorical": "n_cat"}  # as in scores.csv and `tasks`
    records = [{names.get(key, key): value for key, value in own.items()} for own in records]
    return Table([["Task", *map(headings.__getitem__, keys)], *rows], records, notes, n_left=n_left)


def data_checks(board: Leaderboard) -> Table:
    found = board.grid.scores.provenance.findings
    records = [
        {"task": task, "check": own.check, "message": own.message}
        for task in board.grid.tasks
        for own in found.get(task, ())
    ]
    rows = [[f"{own['task']}: {own['message']}", own["check"]] for own in records]
    return Table([["Warning", "Check"], *rows], records, [], n_left=2)


def changes(board: Leaderboard, reference: str) -> Table:
    grid, remarks, names = board.grid, Remarks(board.grid), [row.name for row in board.algs if row.name != reference]
    if not names or reference not in grid.names:
        raise NothingToDraw("it needs a ranked reference and another algorithm")
    results = judge_pairs(grid, grid.scores.positions(names, [])[0].tolist(), grid.names.index(reference))
    rows = [["Algorithm", "Change", "95% interval", "Wins, ties, losses", "p", "Shown to be"]]
    records, answers = [], [duel.answer(grid.scope) for duel in results]
    for name, duel, answer in zip(names, results, answers, strict=True):
        change, low, high = (_change(gap, duel.is_relative) for gap in (answer.gap, answer.gap_low, answer.gap_high))
        interval = "-" if low == "-" else f"{low} to {high}"
        p_text = "<0.001" if answer.p_value < 0.001 else shown(answer.p_value, ".3f")
        tally = {"wins": duel.wins, "ties": duel.ties, "losses": duel.losses}
        verdict = answer.verdict.replace(UNDECIDED, "-")
        rows.append([remarks.marked(name), change, interval, "/".join(map(str, tally.values())), p_text, verdict])
        numbers = {key: value for key, value in answer.to_dict().items() if key != "p_value"}
        records.append(
            {"name": name, "reference": reference, "scope": grid.scope, **tally, **numbers}
            | {"p_value": answer.raw_p_value, "holm_p": answer.p_value, **_policy(board, name)}
        )
    place = sentences.where(grid.scope, len(grid.tasks))
    note = f"The change in error from {remarks.marked(reference)}, {place}, and the tasks won."
    if tests := sorted({answer.test for answer in answers if answer.test}):
        note += f" p is from {' or '.join(tests)}" + (", with Holm's correction." if len(names) > 1 else ".")
    note += " Failures count in the wins and in p, but not in the change." * bool(np.isinf(grid.order).any())
    return Table(rows, records, [*remarks.first(), note, *remarks.all()])


def _change(gap: float, is_relative: bool) -> str:
    if not is_relative or not math.isfinite(gap):
        return shown(gap, "+.3g")
    return f"{100 * gap:+.1f}%" if abs(gap) < 10 else f"{100 * gap:+.0f}%" if abs(gap) < 1e4 else f"{100 * gap:+.0e}%"


def confusions(board: Leaderboard, results: Mapping[str, Result]) -> Table:
    if not results:
        raise NothingToDraw("the leader's results have no cells")
    records = [
        {"task": task, **pair._asdict(), "missing": board.grid.policy}
        for task, result in results.items()
        for pair in result.most_confused(_MOST_CONFUSIONS)
    ]
    rows = [
        [r["task"], str(r["first"]), str(r["second"]), f"{r['error']:.2%}", f"{r['n_triplets']:,}"] for r in records
    ]
    notes = [f"The pairs that {board.algs[0].name} confuses most."]
    return Table([["Task", "First", "Second", "Error", "Triplets"], *rows], records, notes, n_left=3)


def _has_reference(board: Leaderboard) -> bool:
    return board.grid.selection.baseline in (None, *board.grid.whole().names)


def _policy(board: Leaderboard, name: str) -> dict[str, Any]:
    return {"n_filled": board.filled.get(name, 0), "missing": board.grid.policy}


def _seconds(seconds: float) -> str:
    return shown(seconds, ",.0f" if seconds >= 10 else ".1f" if seconds >= 1 else ".2f" if seconds >= 0.1 else ".3f")


def _fact(key: str, value: Any) -> str:
    if value is None or (key == "n_classes" and not value):
        return "-"
    return value if isinstance(value, str) else f"{value:,}"
