"""The report's tables.

To add one, write a function from a `Section` to a `Table`, and mark it with `@_table`. It then appears on the page,
in report.tex, and as `.tex`, `.md` and `.csv` files under the function's name. It may return None to stay out in
silence, or raise `NothingToDraw` to say what it lacks.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tab_bench.formatting.tables import shown
from tab_bench.racing.outcome import HEADER
from tab_bench.ranking import sentences
from tab_bench.ranking.leaderboard import Leaderboard, task_rows
from tab_bench.ranking.verdicts import UNDECIDED, judge_pairs
from tab_bench.reporting.sections import MOST_ALGS, NothingToDraw, Section, Table
from tab_bench.scores.grid import ELSEWHERE, HERE

MakeTable = Callable[[Section], Table | None]

_TABLES: list[MakeTable] = []  # in the order of this file
# The heading of each fact about a task, by its key in scores.csv and `tasks --json`
_FACTS = {
    "task_type": "Type",
    "metric": "Metric",
    "n_samples": "Rows",
    "n_features": "Features",
    "n_cat": "Categorical",
    "n_classes": "Classes",
    "n_splits": "Splits",
}


def add_tables(section: Section) -> None:
    for make in _TABLES:
        section.add_table(make.__name__, make)


def _table(make: MakeTable) -> MakeTable:
    _TABLES.append(make)
    return make


@_table
def leaderboard(section: Section) -> Table:
    board, remarks, names = section.board, section.remarks, _require_ranked(section)
    grid = board.grid
    seconds = dict(zip(grid.names, grid.seconds.tolist(), strict=True))
    has_measures = grid.is_whole.any() and grid.selection.baseline in (None, *grid.whole().names)
    measures = board.measures().to_dict("index") if has_measures else {}
    records = [
        {**vars(row), "fit_s": seconds[row.name], **measures.get(row.name, {}), **_policy(board, row.name)}
        for row in board.algs
    ]
    rows = board.rows()
    notes = [*remarks.first(), *remarks.all(board.notes, board.warnings)]
    if "Shifted geomean" in rows[0]:  # it makes way for the time, so that names have room on a page
        rows = [row[:-1] for row in rows]
    if "Improvability" in rows[0]:
        rows[0][rows[0].index("Improvability")] = "Improv."
        notes.append("Improv. is the share of the error that the best algorithm avoids.")
    if section.task_kind.has_splits and not np.isnan(grid.seconds).all():
        times = ["Fit time (s)", *(_seconds_text(seconds[name]) for name in names)]
        rows = [[*row, time] for row, time in zip(rows, times, strict=True)]
        if board.n_tasks > 1:
            notes.append("The time is that on the median task.")
    return Table("Leaderboard", rows, records, notes, is_first=True)


@_table
def errors_by_task(section: Section) -> Table:
    board, remarks, names = section.board, section.remarks, _require_ranked(section)
    grid = board.grid
    order = grid.scores.rows(names)
    # These arrays are (tasks, algorithms).
    errors = grid.by_task(grid.errors)[order].T
    is_filled = grid.by_task(grid.filled)[order].T > 0
    real = np.where(is_filled, np.nan, errors)
    is_best = real <= np.fmin.reduce(real, axis=1, keepdims=True) + grid.tolerances(grid.errors)[order].T
    records = [
        {"task": entry.task, "name": entry.alg, "error": entry.error, "low": entry.low, "high": entry.high}
        | {"best": best, "filled": filled, "missing": grid.policy}
        for entry, best, filled in zip(board.by_task, is_best.flat, is_filled.flat, strict=True)
    ]
    notes = [*remarks.first(), "Each error is the mean over the task's splits. The best is bold.", *remarks.all()]
    if board.leads_with_errors:  # a line for each task and algorithm, which leaves room for the intervals
        rows = task_rows(grid, board.by_task)
        bold = {(line + 1, rows[0].index("Error")) for line in np.flatnonzero(is_best).tolist()}
        has_several = board.n_tasks > 1
        return Table("Results by task", rows, records, notes, bold, 2, is_first=has_several, is_on_page=has_several)

    rows = [["Task", *map(remarks.marked, names[:MOST_ALGS])]]
    for task, on_task, filled in zip(grid.tasks, errors[:, :MOST_ALGS], is_filled[:, :MOST_ALGS], strict=True):
        texts = [f"†{text}" if mark else text for text, mark in zip(_aligned(on_task), filled, strict=True)]
        rows.append([task + remarks.task_mark(task), *texts])
    if len(names) > MOST_ALGS:
        notes.append(f"This shows the first {MOST_ALGS} of {len(names):,} algorithms.")
    bold = {(task + 1, alg + 1) for task, alg in np.argwhere(is_best[:, :MOST_ALGS]).tolist()}
    return Table("Results by task", rows, records, notes, bold)


@_table
def changes(section: Section) -> Table | None:
    if not section.task_kind.has_splits:
        return None
    grid, remarks = section.board.grid, section.remarks
    reference = section.reference or grid.selection.baseline or next(iter(section.ranked), "")
    names = [name for name in section.ranked if name != reference]
    if not names or reference not in grid.names:
        raise NothingToDraw("it needs a ranked reference and another algorithm")
    pairs = judge_pairs(grid, grid.scores.rows(names).tolist(), grid.names.index(reference))
    rows = [["Algorithm", "Change", "95% interval", "Wins, ties, losses", "p", "Shown to be"]]
    records, tests = [], set()
    for name, pair in zip(names, pairs, strict=True):
        answer = pair.answer(grid.scope)
        tests.add(answer.test)
        change, low, high = (_gap_text(gap, pair.is_relative) for gap in (answer.gap, answer.gap_low, answer.gap_high))
        interval = "-" if low == "-" else f"{low} to {high}"
        tally = f"{pair.wins}/{pair.ties}/{pair.losses}"
        p_value = "<0.001" if answer.p_value < 0.001 else shown(answer.p_value, ".3f")
        verdict = "-" if answer.verdict == UNDECIDED else answer.verdict
        rows.append([remarks.marked(name), change, interval, tally, p_value, verdict])
        records.append(
            {"name": name, "reference": reference, "scope": grid.scope}
            | {"wins": pair.wins, "ties": pair.ties, "losses": pair.losses}
            | {key: value for key, value in answer.to_dict().items() if key != "p_value"}
            | {"p_value": answer.raw_p_value, "holm_p": answer.p_value, **_policy(section.board, name)}
        )
    place = sentences.where(grid.scope, len(grid.tasks))
    note = f"The change in error from {remarks.marked(reference)}, {place}, and the tasks won."
    if any(tests):
        correction = ", with Holm's correction" if len(names) > 1 else ""
        note += f" p is from {' or '.join(sorted(filter(None, tests)))}{correction}."
    if np.isinf(grid.order).any():
        note += " Failures count in the wins and in p, but not in the change."
    return Table("Changes against the reference", rows, records, [*remarks.first(), note, *remarks.all()])


@_table
def datasets(section: Section) -> Table | None:
    if not section.task_kind.has_splits:
        return None
    grid = section.board.grid
    if not grid.tasks:
        raise NothingToDraw("no task has results")
    facts = [grid.scores.tasks[task] for task in grid.tasks]
    columns: dict[str, list[Any]] = {
        "task_type": [task.kind for task in facts],
        "metric": [task.metric for task in facts],
        "n_samples": [task.n_rows for task in facts],
        "n_features": [task.n_features for task in facts],
        "n_cat": [task.n_categorical for task in facts],
        "n_classes": [task.n_classes for task in facts],
        "n_splits": [] if grid.selection.average_splits else grid.sizes.tolist(),
    }
    known = [key for key, values in columns.items() if any(value and value != "error" for value in values)]
    records = [{"task": task} | {key: columns[key][i] for key in known} for i, task in enumerate(grid.tasks)]
    # The metric follows from the type, and room is short.
    keys = [key for key in known if key != "metric" or "n_samples" not in known]
    rows = [["Task", *(_FACTS[key] for key in keys)]]
    rows += [[record["task"], *(_fact_text(key, record[key]) for key in keys)] for record in records]
    n_left = 1 + keys.count("task_type") + keys.count("metric")
    return Table("Data sets", rows, records, [section.remarks.scope()], n_left=n_left)


@_table
def data_checks(section: Section) -> Table | None:
    grid = section.board.grid
    records = [
        {"task": task, "check": finding.check, "message": finding.message}
        for task in grid.tasks
        for finding in grid.scores.provenance.findings.get(task, ())
    ]
    if not records:
        return None
    rows = [[f"{record['task']}: {record['message']}", record["check"]] for record in records]
    return Table("Warnings about the data", [["Warning", "Check"], *rows], records, n_left=2, is_prose=True)


@_table
def confusions(section: Section) -> Table | None:
    counted = section.task_kind.confusions_count
    if not counted:
        return None
    if not section.confusions:
        raise NothingToDraw("the leader's results have no cells")
    rows, records = [["Task", "First", "Second", "Error", counted.capitalize()]], []
    for task, found in section.confusions.items():
        for first, second, error, n in found.pairs:
            rows.append([task, str(first), str(second), f"{error:.2%}", f"{n:,}"])
            record = {"task": task, "first": first, "second": second, "error": error, f"n_{counted}": n}
            records.append(record | {"missing": section.board.grid.policy})
    notes = [f"The pairs that {section.ranked[0]} confuses most."]
    return Table("Most confused pairs", rows, records, notes, n_left=3)


@_table
def races(section: Section) -> Table | None:
    if not section.races:
        return None
    n_columns = HEADER.index("Time used")  # times would take the room of the names
    rows, records = [["Algorithm", *HEADER[:n_columns]]], []
    verdicts, rules, warnings = [], [], []
    for race in section.races:
        rows.append([race.alg, *race.verdict.row()[:n_columns]])
        values = {key: value for key, value in race.verdict.to_dict().items() if key not in (HERE, ELSEWHERE)}
        records.append({"alg": race.alg, **values, "score": race.rules.score, "alpha": race.rules.alpha})
        verdicts.append(" ".join(race.verdict.sentences(race.alg)))
        rules += [race.rules.guarantee, f"The interval is for the {race.rules.meaning}."]
        warnings += race.warnings
    return Table("Races", rows, records, list(dict.fromkeys(verdicts + rules + warnings)), n_left=3)


def _require_ranked(section: Section) -> list[str]:
    if not section.ranked:
        raise NothingToDraw("no algorithm is ranked")
    return section.ranked


def _policy(board: Leaderboard, name: str) -> dict[str, Any]:
    return {"n_filled": board.filled.get(name, 0), "missing": board.grid.policy}


def _aligned(errors: np.ndarray) -> list[str]:
    """Write errors with the same decimals: four digits of the least, as far as that stays short."""
    least = min((error for error in np.abs(errors) if 0 < error < math.inf), default=1)
    decimals = np.clip(3 - math.floor(math.log10(least)), 0, 5)
    is_short = 1e-4 <= least < 1e7
    return [shown(error, f",.{decimals}f" if is_short and abs(error) < 1e7 else ".3g") for error in errors]


def _gap_text(gap: float, is_relative: bool) -> str:
    if not is_relative or not math.isfinite(gap):
        return shown(gap, "+.3g")
    if abs(gap) < 10:
        return f"{gap:+.1%}"
    return f"{gap:+.0%}" if abs(gap) < 1e4 else f"{100 * gap:+.0e}%"


def _seconds_text(seconds: float) -> str:
    decimals = sum(seconds < limit for limit in (10, 1, 0.1))
    return shown(seconds, f",.{decimals}f")


def _fact_text(key: str, value: Any) -> str:
    if value is None or (key == "n_classes" and not value):
        return "-"
    return value if isinstance(value, str) else f"{value:,}"
