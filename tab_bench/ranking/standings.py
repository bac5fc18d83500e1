"""The lines of a leaderboard, as values and as text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tab_bench.data.common import ABX_METRIC
from tab_bench.formatting.tables import shown, shown_interval
from tab_bench.ranking.remarks import Remarks
from tab_bench.scores.grid import ELSEWHERE, Grid

Rows = list[list[str]]
Columns = dict[str, Callable[[Any], str]]  # the text of a line under each heading


@dataclass(frozen=True, kw_only=True)
class Standing:
    name: str
    elo: float
    elo_low: float
    elo_high: float
    mean_rank: float
    win_rate: float
    improvability: float
    mean_error: float
    shifted_geomean: float
    accuracy: float


@dataclass(frozen=True, kw_only=True)
class AbxStanding(Standing):
    """With a 95 % interval for the mean error, and the p-value of its difference from the best one's."""

    error_low: float
    error_high: float
    p_value: float


class TaskError(NamedTuple):
    alg: str
    task: str
    error: float
    low: float
    high: float


_ON_MANY_TASKS: Columns = {
    "Elo": lambda row: f"{row.elo:.0f}",
    "95% interval": lambda row: shown_interval(row.elo_low, row.elo_high, ".0f"),
    "Mean rank": lambda row: shown(row.mean_rank, ".2f"),
    "Win rate": lambda row: shown(row.win_rate, ".1%"),
    "Improvability": lambda row: shown(row.improvability, ".1%"),
    "Mean error": lambda row: shown(row.mean_error),
    "Shifted geomean": lambda row: shown(row.shifted_geomean),
}
_ON_FEW_TASKS: Columns = {
    "Mean error": lambda row: shown(row.mean_error),
    "Accuracy": lambda row: shown(row.accuracy, ".1%"),
    **{heading: _ON_MANY_TASKS[heading] for heading in ("Mean rank", "Win rate", "Improvability")},
}
_ON_ABX_TASKS: Columns = {
    "ABX error": lambda row: shown(row.mean_error, ".4%"),
    "95% interval": lambda row: shown_interval(row.error_low, row.error_high, ".2%"),
    "p against the best": lambda row: shown(row.p_value, ".2g"),
    **{heading: _ON_MANY_TASKS[heading] for heading in ("Mean rank", "Elo")},
}


def standing_rows(grid: Grid, standings: Sequence[Standing], on_only_task: Sequence[TaskError]) -> Rows:
    if grid.scores.metric == ABX_METRIC:
        columns = _ON_ABX_TASKS
    elif on_only_task:
        intervals = {error.alg: shown_interval(error.low, error.high) for error in on_only_task}
        columns = {
            "Error": _ON_FEW_TASKS["Mean error"],
            "95% interval": lambda row: intervals[row.name],
            "Accuracy": _ON_FEW_TASKS["Accuracy"],
        }
    else:
        columns = _ON_MANY_TASKS if grid.scope == ELSEWHERE else _ON_FEW_TASKS
    marked = Remarks(grid).marked
    lines = [[marked(row.name), *(cell(row) for cell in columns.values())] for row in standings]
    return _without_empty_columns([["Algorithm", *columns], *lines])


def task_rows(grid: Grid, errors: Sequence[TaskError]) -> Rows:
    """Return a line for each task and algorithm."""
    remarks, rows = Remarks(grid), [["Task", "Algorithm", "Error", "95% interval", "Accuracy"]]
    accuracies, filled = grid.by_task(grid.scores.results["accuracy"]), grid.by_task(grid.filled) > 0
    algs, tasks = ({name: i for i, name in enumerate(names)} for names in (grid.names, grid.tasks))
    for error in errors:
        place = algs[error.alg], tasks[error.task]
        task, value = error.task + remarks.task_mark(error.task), "†" * int(filled[place]) + shown(error.error)
        rows.append([task, error.alg, value, shown_interval(error.low, error.high), shown(accuracies[place], ".1%")])
    return _without_empty_columns(rows)


def grouped_task_rows(grid: Grid, errors: Sequence[TaskError]) -> Rows:
    """Like `task_rows`, for a table that nobody sorts: it names each task once, with the metric below."""
    header, *lines = task_rows(grid, errors)
    for i, (line, error) in enumerate(zip(lines, errors, strict=True)):
        place, metric = i % len(grid.names), grid.scores.tasks[error.task].metric
        if place > 0:
            line[0] = f"({metric})" if place == 1 and metric != "error" else ""
    return [header, *lines]


def _without_empty_columns(rows: Rows) -> Rows:
    header, *lines = rows
    kept = [j for j in range(len(header)) if j == 0 or not lines or any(line[j] != "-" for line in lines)]
    return [[row[j] for j in kept] for row in rows]
