"""The report's tables. Each has rows of text for people, and records with whole numbers for programs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tab_bench.abx.result import Result
from tab_bench.data.common import ABX_METRIC
from tab_bench.eval.ranking.leaderboard import Leaderboard
from tab_bench.eval.ranking.pairs import duels, name_of_test
from tab_bench.eval.ranking.remarks import Remarks
from tab_bench.eval.ranking.stats import holm
from tab_bench.reporting.canvas import NothingToDraw
from tab_bench.reporting.ranking_plots import MOST_ROWS
from tab_bench.tables import shown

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
    notes = remarks.all(board.notes, board.warnings)
    if board.metric != ABX_METRIC:  # the plain mean makes way for the time, so that names have room on a page
        times = ["Fit time (s)", *(_seconds(seconds[row.name]) for row in board.algs)]
        rows[0][2:] = ["95% interval", "Mean rank", "Win rate", "Improv.", "", "Error"]
        rows = [[*row[:6], row[7], *[time] * ({*times[1:]} != {"-"})] for row, time in zip(rows, times, strict=True)]
        notes.insert(
            0,
            "Improv. is the share of the error that the best algorithm avoids. Error is the geometric mean of error "
            "+ 0.01." + " The time is that on the median task." * (len(rows[0]) > 7),
        )
    return Table(rows, records, notes)


def errors_by_task(board: Leaderboard) -> Table:
    if not board.algs:
        raise NothingToDraw("no algorithm is ranked")
    grid, remarks, names = board.grid, Remarks(board.grid), [row.name for row in board.algs]
    order, _ = grid.scores.positions(names, [])
    errors, filled = grid.by_task(grid.errors)[order].T, (grid.by_task(grid.filled)[order] > 0).T
    real = np.where(filled, np.nan, errors)
    is_best = np.isclose(real, np.fmin.reduce(real, axis=1, keepdims=True), rtol=1e-12, atol=0)
    rows = [["Task", *map(remarks.marked, names[:MOST_ROWS])]]
    for task, own, own_filled in zip(grid.tasks, errors[:, :MOST_ROWS], filled, strict=True):
        least = min((error for error in np.abs(own) if 0 < error < math.inf), default=1)
        spec = f",.{max(0, min(5, 3 - math.floor(math.log10(least))))}f" if 1e-4 <= least < 1e7 else ".3g"
        rows.append(
            [
                task,
                *(
                    "†" * int(mark) + shown(e, spec if abs(e) < 1e7 else ".3g")
                    for e, mark in zip(own, own_filled, strict=False)
                ),
            ]
        )
    records = [
        {
            "task": task,
            "name": name,
            "error": errors[t, a],
            "best": is_best[t, a],
            "filled": filled[t, a],
            "missing": grid.policy,
        }
        for t, task in enumerate(grid.tasks)
        for a, name in enumerate(names)
    ]
    cut = [f"This shows the first {MOST_ROWS} of {len(names):,} algorithms."] * (len(names) > MOST_ROWS)
    notes = ["Each error is the mean over the task's splits. The best is bold.", *cut, *remarks.all()]
    return Table(rows, records, notes, {(t + 1, a + 1) for t, a in np.argwhere(is_best).tolist()})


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
    notes = [f"{Remarks(grid).scope()} Missing results: {grid.policy}."]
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
    return Table([["Warning", "Check"], *rows], records, [f"Missing results: {board.grid.policy}."], n_left=2)


def changes(board: Leaderboard, reference: str) -> Table:
    grid, remarks, names = board.grid, Remarks(board.grid), [row.name for row in board.algs if row.name != reference]
    if not names or reference not in grid.names:
        raise NothingToDraw("it needs a ranked reference and another algorithm")
    results = duels(grid, grid.scores.positions(names, [])[0].tolist(), grid.names.index(reference))
    p_values = np.array([duel.p_value for duel in results])
    p_values[~np.isnan(p_values)] = holm(p_values[~np.isnan(p_values)].tolist())
    rows, records = [["Algorithm", "Change (%)", "95% interval", "Wins, ties, losses", "p", "Shown to be"]], []
    for name, duel, p_value in zip(names, results, p_values.tolist(), strict=True):
        change, low, high = (shown(100 * own, "+.1f" if abs(own) < 1000 else "+.0e") for own in duel[-3:])
        interval, p_text = (
            "-" if low == "-" else f"{low} to {high}",
            "<0.001" if p_value < 0.001 else shown(p_value, ".3f"),
        )
        verdict = duel._replace(p_value=p_value).verdict.replace("undecided", "-")
        rows.append([remarks.marked(name), change, interval, "/".join(map(str, duel[:3])), p_text, verdict])
        numbers = {key: value for key, value in duel._asdict().items() if key != "lean"}
        records.append({"name": name, "reference": reference, **numbers, "holm_p": p_value, **_policy(board, name)})
    note = f"The change from {remarks.marked(reference)} in the geometric mean of error + 0.01, and the tasks won."
    note += f" p is from {test}, with Holm's correction." if (test := name_of_test(grid)) else ""
    note += " Failures count in the wins, and not in the change." * bool(np.isinf(grid.order).any())
    return Table(rows, records, [note, *remarks.all()])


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
    notes = [f"The pairs that {board.algs[0].name} confuses most. Missing results: {board.grid.policy}."]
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
