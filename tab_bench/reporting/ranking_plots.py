"""Plots with a row for each algorithm."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tab_bench.abx.outputs import confusion_matrix
from tab_bench.abx.result import Result, errors_by_pair
from tab_bench.ranking import sentences
from tab_bench.ranking.leaderboard import Leaderboard, ResampledStanding, Standing
from tab_bench.ranking.sentences import Remarks
from tab_bench.ranking.verdicts import WORSE, judge_pairs
from tab_bench.reporting import canvas
from tab_bench.reporting.canvas import BLUE, GREY, ORANGE, SMALL, NothingToDraw, Plot
from tab_bench.scores.grid import HERE, Grid

MOST_ROWS = 75  # what a page holds
_MOST_LABELS = 20
_MOST_LINES, _LINES_BETWEEN = 68, 3  # of the errors by task: a title, an axis and a gap part two tasks


def elo(board: Leaderboard) -> Plot:
    rows, baseline = board.algs[:MOST_ROWS], board.grid.selection.baseline
    _require_two(len(rows), "ranked algorithms")
    anchor = "The baseline has 1000." if baseline else "The mean is 1000."
    if board.scope == HERE:
        anchor += " So few data sets allow no interval, and a rating is arbitrary if it always or never wins."
    figure, axes = _intervals(board, rows, [(row.elo_low, row.elo, row.elo_high) for row in rows], anchor)
    axes.axvline(1000, color=GREY, lw=0.5, ls="--")
    canvas.label_x(axes, "Elo" + ", with 95 % interval" * any(row.elo_low < row.elo_high for row in rows))
    return Plot(figure, "Higher is better. A lead of 400 points means odds of 10 to 1.")


def errors(board: Leaderboard) -> Plot:
    """Each task has its own axis, since their errors have unlike scales."""
    grid, remarks = board.grid, Remarks(board.grid)
    n_shown = min(len(board.algs), _MOST_LINES // len(grid.tasks) - _LINES_BETWEEN)
    labels = canvas.fitted(
        [row.name for row in board.algs[:n_shown]], [remarks.marks(row.name) for row in board.algs[:n_shown]], most=1.4
    )
    lines = ["", *labels, *[""] * (_LINES_BETWEEN - 1)] * len(grid.tasks)
    footnote = _footnote(board, n_shown, "Lines are 95 % intervals for new rows.")
    figure, whole = canvas.row_axes(lines, footnote, row=0.125, below=0)
    whole.set_xticks([])
    whole.spines["bottom"].set_visible(False)
    for number, task in enumerate(grid.tasks):
        on_task = board.by_task[number * len(board.algs) :][:n_shown]
        top = 1 - (number * (n_shown + _LINES_BETWEEN) + 1) / len(lines)
        axes = whole.inset_axes((0, top - n_shown / len(lines), 1, n_shown / len(lines)))
        axes.set(ylim=(n_shown - 0.5, -0.5), yticks=[])
        axes.spines["left"].set_visible(False)
        _draw_intervals(axes, board, [own.alg for own in on_task], [(own.low, own.error, own.high) for own in on_task])
        metric = grid.scores.tasks[task].metric
        most = canvas.WIDTH * whole.get_position().width
        (title,) = canvas.fitted([task], [remarks.task_mark(task) + f": {metric}" * (len(metric) < 25)], most=most)
        axes.set_title(title, loc="left", size=SMALL, pad=2)
    return Plot(
        figure, "The mean error on each task. Lower is better. Overlapping intervals may still differ in a test."
    )


def abx_errors(board: Leaderboard) -> Plot:
    rows = [row for row in board.algs if isinstance(row, ResampledStanding) and math.isfinite(row.mean_error)][
        :MOST_ROWS
    ]
    if not rows:
        raise NothingToDraw("no algorithm is ranked")
    figure, axes = _intervals(board, rows, [(r.error_low, r.mean_error, r.error_high) for r in rows], "")
    axes.xaxis.set_major_formatter(lambda value, _: f"{round(100 * value, 9):g}")
    axes.set_xlim(left=0)
    canvas.label_x(
        axes, "ABX error in %" + ", with 95 % interval" * any(row.error_low < row.error_high for row in rows)
    )
    return Plot(figure, "ABX errors. Lower is better, and chance is 50 %.")


def critical_difference(board: Leaderboard) -> Plot:
    """All names stand on one side, and each bar lies above its best member. So it needs no more room for more bars."""
    grid = board.grid
    standings = [row for row in board.algs if not math.isnan(row.mean_rank)][:MOST_ROWS]
    _require_two(len(standings), "algorithms with every result")
    _require_two(len(grid.tasks), "tasks")
    names, ranks = [row.name for row in standings], np.array([row.mean_rank for row in standings])
    place = sentences.where(grid.scope, len(grid.tasks))
    meaning = f"A bar reaches from an algorithm to the last one that it is not shown to beat {place}."
    labels = _labels(board, names, [f" [{rank:.2f}]" for rank in ranks] if len(names) <= canvas.FEW_ROWS else None)
    figure, axes = canvas.row_axes(labels, _footnote(board, len(names), meaning), top=0.25, below=0.06, left=0.62)
    low, high, rows = 1, min(len(grid.names), math.ceil(ranks[-1]) + 1), np.arange(len(names))
    edge = low - 0.05 * (high - low)
    axes.set_xlim(edge, high)
    axes.spines["bottom"].set_visible(False)
    axes.spines["top"].set(visible=True, bounds=(low, high), position=("outward", 3))
    ticks = ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]).tick_values(low, high)
    axes.set_xticks([1, *(tick for tick in ticks if 1 + (high - low) / 15 < tick <= high)])
    axes.xaxis.tick_top()
    row_points = 72 * axes.get_position().height * figure.get_figheight() / len(names)
    axes.vlines(ranks, -0.5 - 3 / row_points, rows, color="0.45", lw=0.4, clip_on=False)
    axes.hlines(rows, edge, ranks, color="0.45", lw=0.4)
    reach = _last_unbeaten(grid, names)
    firsts, pad = (
        np.flatnonzero((reach > rows) & (np.diff(np.maximum.accumulate(reach), prepend=-1) > 0)),
        0.008 * (high - low),
    )
    axes.hlines(firsts - 0.4, ranks[firsts] - pad, ranks[reach[firsts]] + pad, color=BLUE, lw=1.8, clip_on=False)
    axes.annotate("Mean rank", (0, 1), (-3, 9), "axes fraction", "offset points", ha="right")
    return Plot(figure, "The leaderboard's mean ranks. Lower is better, and the bars follow the verdict's test.")


def _last_unbeaten(grid: Grid, names: list[str]) -> np.ndarray:
    """Judge each algorithm as the verdict judges the leader, and return the place of the last that it does not beat."""
    numbers, reach = grid.scores.positions(names, [])[0].tolist(), []
    for place, number in enumerate(numbers):
        others = [other for other in range(len(grid.names)) if other != number]
        results = zip(others, judge_pairs(grid, others, number), strict=True)
        beaten = {other for other, duel in results if duel.answer(grid.scope).verdict == WORSE}
        reach.append(max(later for later in range(place, len(numbers)) if numbers[later] not in beaten))
    return np.array(reach)


def win_rates(board: Leaderboard) -> Plot:
    _require_two(len(board.algs), "ranked algorithms")
    rates = board.win_rates().iloc[:MOST_ROWS, :MOST_ROWS]
    n, names = len(rates), list(rates.index)
    labels = _labels(board, names, [f"  {i + 1}" for i in range(n)])
    step = 1 if n <= 12 else 2 if n <= 20 else 5 if n <= 40 else 10
    columns = {number - 1: str(number) for number in {1, *range(step if step > 2 else 1, n + 1, step)}}
    meaning = "How often the row beats the column, in %"
    figure = _matrix(100 * rates.to_numpy(), labels, columns, _footnote(board, n, ""), meaning, "RdBu", 100)
    return Plot(figure, "A tie counts half, and the columns are numbered as the rows.")


def confusions(board: Leaderboard, result: Result, alg: str, task: str) -> Plot:
    names, matrix, n_used = confusion_matrix(*errors_by_pair(result), _MOST_LABELS)
    labels, on = canvas.fitted(names, most=0.8), result.settings["on"]
    scope = f"The {len(names)} most confused of {n_used:,} labels. " * (len(names) < n_used)
    meaning = f"{alg} on {task}. Rows have the {on} of A and X, and columns that of B. {scope}"
    top = max(1, np.nanmax(matrix))
    return Plot(_matrix(matrix, labels, dict(enumerate(labels)), meaning, "ABX error in %", "Blues", top), meaning)


def _matrix(
    values: np.ndarray,
    labels: list[str],
    columns: dict[int, str],
    footnote: str,
    meaning: str,
    colours: str,
    top: float,
) -> Figure:
    n, widest = len(labels), max(map(canvas.text_width, columns.values()))
    cell = (canvas.WIDTH - 0.23 - max(map(canvas.text_width, labels))) / n
    is_turned, row = len(columns) == n and widest > 0.95 * cell, min(0.3, max(cell, 0.107))
    figure, axes = canvas.row_axes(labels, footnote, row=row, top=0.1 + (widest if is_turned else 0.08), below=0.45)
    cmap = colormaps[colours].with_extremes(bad="0.85")
    image = axes.imshow(values, cmap, vmin=0, vmax=top, aspect="auto", interpolation="none")
    axes.set_xticks(list(columns), list(columns.values()), rotation=90 * is_turned)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines["bottom"].set_visible(False)
    for i, j in np.argwhere(~np.isnan(values)) if cell >= 0.13 else ():
        colour = "white" if np.dot(cmap(values[i, j] / top)[:3], (0.3, 0.59, 0.11)) < 0.5 else "black"
        text = format(values[i, j], ".1f" if top < 50 and cell > 0.22 else ".0f")
        axes.text(j, i, text, size=SMALL if cell > 0.17 else 6, ha="center", va="center_baseline", color=colour)
    box, inch = axes.get_position(), 1 / figure.get_figheight()
    bar = figure.colorbar(
        image, figure.add_axes((box.x0, box.y0 - 0.13 * inch, box.width, 0.07 * inch)), location="bottom"
    )
    canvas.label_x(bar.ax, meaning)
    return figure


def _intervals(board: Leaderboard, rows: Sequence[Standing], values: Any, note: str) -> tuple[Figure, Axes]:
    figure, axes = canvas.row_axes(_labels(board, [row.name for row in rows]), _footnote(board, len(rows), note))
    _draw_intervals(axes, board, [row.name for row in rows], values)
    return figure, axes


def _draw_intervals(axes: Axes, board: Leaderboard, names: list[str], values: Any) -> None:
    """`values` has (low, middle, high) for each name. An interval of NaN is not drawn."""
    low, middle, high = np.array(values).T
    colours = [ORANGE if name == board.grid.selection.baseline else BLUE for name in names]
    canvas.stripe(axes, len(names))
    axes.hlines(range(len(names)), low, high, colors=colours)
    axes.scatter(middle, range(len(names)), c=colours, s=12, lw=0, zorder=3)


def _labels(board: Leaderboard, names: list[str], endings: list[str] | None = None) -> list[str]:
    """Few names may take two lines each, which leaves more room for the plot."""
    marks = map(Remarks(board.grid).marks, names)
    endings = [mark + ending for mark, ending in zip(marks, endings or [""] * len(names), strict=True)]
    if len(names) <= canvas.FEW_ROWS:
        labels = canvas.fitted(names, [ending.replace(" ", "\u00a0") for ending in endings], most=2.8)
        labels = [canvas.in_two_lines(label, 1.5) for label in labels]
        if max(map(canvas.text_width, labels)) <= canvas.MOST_LABEL:
            return labels
    return canvas.fitted(names, endings)


def _footnote(board: Leaderboard, n_shown: int, more: str) -> str:
    cut = f"Shows {n_shown} of {len(board.algs):,} algorithms." if n_shown < len(board.algs) else ""
    return " ".join(filter(None, [more, cut, Remarks(board.grid).brief()]))


def _require_two(n: int, things: str) -> None:
    if n < 2:
        raise NothingToDraw(f"it needs at least 2 {things}")
