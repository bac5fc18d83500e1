"""Plots with a row for each algorithm or label: intervals, mean ranks and heat maps."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tab_bench.ranking import sentences
from tab_bench.ranking.leaderboard import ResampledStanding
from tab_bench.ranking.verdicts import WORSE, judge_pairs
from tab_bench.reporting import canvas
from tab_bench.reporting.canvas import BLUE, GREY, ORANGE, SMALL
from tab_bench.reporting.sections import MOST_ALGS, NothingToDraw, Plot, Section
from tab_bench.scores.grid import HERE, Grid

Intervals = Sequence[tuple[float, float, float]]  # low, middle and high. One of NaN is not drawn.

_MOST_LINES, _LINES_BETWEEN = 68, 3  # of the errors by task: a title, an axis and a gap part two tasks
_LUMINANCE = (0.3, 0.59, 0.11)  # of red, green and blue


def elo(section: Section) -> Plot:
    standings = section.board.algs[:MOST_ALGS]
    _require_two(len(standings), "ranked algorithms")
    note = "The baseline has 1000." if section.board.grid.selection.baseline else "The mean is 1000."
    if section.board.scope == HERE:
        note += " So few data sets allow no interval, and a rating is arbitrary if it always or never wins."
    intervals = [(row.elo_low, row.elo, row.elo_high) for row in standings]
    figure, axes = _interval_plot(section, [row.name for row in standings], intervals, "Elo", note)
    axes.axvline(1000, color=GREY, lw=0.5, ls="--")
    return Plot("Elo", figure, "Higher is better. A lead of 400 points means odds of 10 to 1.")


def errors_by_task(section: Section) -> Plot:
    """Each task has an axis, since their errors have unlike scales."""
    grid, remarks = section.board.grid, section.remarks
    names = section.ranked[: _MOST_LINES // len(grid.tasks) - _LINES_BETWEEN]
    labels = canvas.fitted(names, [remarks.marks(name) for name in names], most=1.4)
    lines_of_task = ["", *labels] + [""] * (_LINES_BETWEEN - 1)
    lines = lines_of_task * len(grid.tasks)
    footnote = _footnote(section, len(names), "Lines are 95 % intervals for new rows.")
    figure, whole = canvas.row_axes(lines, footnote, row=0.125, below=0)
    whole.set_xticks([])
    whole.spines["bottom"].set_visible(False)
    intervals = {(entry.task, entry.alg): (entry.low, entry.error, entry.high) for entry in section.board.by_task}
    height = len(names) / len(lines)
    for number, task in enumerate(grid.tasks):
        top = 1 - (number * len(lines_of_task) + 1) / len(lines)
        axes = whole.inset_axes((0, top - height, 1, height))
        axes.set(ylim=(len(names) - 0.5, -0.5), yticks=[])
        axes.spines["left"].set_visible(False)
        _draw_intervals(axes, section, names, [intervals[task, name] for name in names])
        metric = grid.scores.tasks[task].metric
        ending = remarks.task_mark(task) + (f": {metric}" if len(metric) < 25 else "")
        (title,) = canvas.fitted([task], [ending], most=canvas.WIDTH * whole.get_position().width)
        axes.set_title(title, loc="left", size=SMALL, pad=2)
    caption = "The mean error on each task. Lower is better. Overlapping intervals may still differ in a test."
    return Plot("Errors", figure, caption)


def mean_errors(section: Section) -> Plot:
    """For a kind of task with one metric, whose errors can be averaged."""
    kind = section.task_kind
    standings = [row for row in section.board.algs if isinstance(row, ResampledStanding)]
    standings = [row for row in standings if math.isfinite(row.mean_error)][:MOST_ALGS]
    if not standings:
        raise NothingToDraw("no algorithm is ranked")
    intervals = [(row.error_low, row.mean_error, row.error_high) for row in standings]
    meaning = f"{kind.title} error in %" if kind.errors_are_rates else f"{kind.title} error"
    figure, axes = _interval_plot(section, [row.name for row in standings], intervals, meaning)
    if kind.errors_are_rates:
        axes.xaxis.set_major_formatter(lambda value, _: f"{round(100 * value, 9):g}")
        axes.set_xlim(left=0)
    chance = f", and chance is {kind.chance}" if kind.chance else ""
    return Plot(f"{kind.title} errors", figure, f"{kind.title} errors. Lower is better{chance}.")


def critical_difference(section: Section) -> Plot:
    """All names stand on one side, and each bar lies above its best member. So it needs no more room for more bars."""
    grid = section.board.grid
    standings = [row for row in section.board.algs if not math.isnan(row.mean_rank)][:MOST_ALGS]
    _require_two(len(standings), "algorithms with every result")
    _require_two(len(grid.tasks), "tasks")
    names = [row.name for row in standings]
    ranks = np.array([row.mean_rank for row in standings])
    place = sentences.where(grid.scope, len(grid.tasks))
    meaning = f"A bar reaches from an algorithm to the last one that it is not shown to beat {place}."
    labels = _labels(section, names, [f" [{rank:.2f}]" for rank in ranks] if len(names) <= canvas.FEW_ROWS else None)
    figure, axes = canvas.row_axes(labels, _footnote(section, len(names), meaning), top=0.25, below=0.06, left=0.62)

    # The axis of ranks, at the top
    last = min(len(grid.names), math.ceil(ranks[-1]) + 1)
    span = last - 1
    edge = 1 - 0.05 * span
    axes.set_xlim(edge, last)
    axes.spines["bottom"].set_visible(False)
    axes.spines["top"].set(visible=True, bounds=(1, last), position=("outward", 3))
    ticks = ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]).tick_values(1, last)
    axes.set_xticks([1, *(tick for tick in ticks if 1 + span / 15 < tick <= last)])
    axes.xaxis.tick_top()

    # A line from each name to its rank
    rows = np.arange(len(names))
    points_per_row = 72 * axes.get_position().height * figure.get_figheight() / len(names)
    axes.vlines(ranks, -0.5 - 3 / points_per_row, rows, color="0.45", lw=0.4, clip_on=False)
    axes.hlines(rows, edge, ranks, color="0.45", lw=0.4)

    # A bar that lies within an earlier one is left out.
    reach = _last_unbeaten(grid, names)
    reaches_further = np.diff(np.maximum.accumulate(reach), prepend=-1) > 0
    firsts = np.flatnonzero((reach > rows) & reaches_further)
    pad = 0.008 * span
    axes.hlines(firsts - 0.4, ranks[firsts] - pad, ranks[reach[firsts]] + pad, color=BLUE, lw=1.8, clip_on=False)
    axes.annotate("Mean rank", (0, 1), (-3, 9), "axes fraction", "offset points", ha="right")
    caption = "The leaderboard's mean ranks. Lower is better, and the bars follow the verdict's test."
    return Plot("Mean ranks", figure, caption)


def win_rates(section: Section) -> Plot:
    _require_two(len(section.ranked), "ranked algorithms")
    rates = section.board.win_rates().iloc[:MOST_ALGS, :MOST_ALGS]
    n = len(rates)
    step = next(step for step, most in ((1, 12), (2, 20), (5, 40), (10, MOST_ALGS)) if n <= most)
    numbers = {1, *range(step if step > 2 else 1, n + 1, step)}
    figure = heat_map(
        100 * rates.to_numpy(),
        rows=_labels(section, list(rates.index), [f"  {i + 1}" for i in range(n)]),
        columns={number - 1: str(number) for number in numbers},
        footnote=_footnote(section, n),
        meaning="How often the row beats the column, in %",
        colours="RdBu",
        top=100,
    )
    return Plot("Win rates", figure, "A tie counts half, and the columns are numbered as the rows.")


def confusions(section: Section, task: str) -> Plot:
    found = section.confusions[task]
    labels = canvas.fitted(found.labels, most=0.8)
    caption = f"{section.ranked[0]} on {task}. {found.meaning}"
    if len(labels) < found.n_labels:
        caption += f" The {len(labels)} most confused of {found.n_labels:,} labels."
    figure = heat_map(
        found.percent,
        rows=labels,
        columns=dict(enumerate(labels)),
        footnote=caption,
        meaning=f"{section.task_kind.title} error in %",
        colours="Blues",
        top=max(1, np.nanmax(found.percent)),
    )
    return Plot("Confusions", figure, caption)


def _last_unbeaten(grid: Grid, names: list[str]) -> np.ndarray:
    """Judge each algorithm as the verdict judges the leader, and return the place of the last that it does not beat."""
    algs, reach = grid.scores.rows(names).tolist(), []
    for place, alg in enumerate(algs):
        others = [other for other in range(len(grid.names)) if other != alg]
        pairs = zip(others, judge_pairs(grid, others, alg), strict=True)
        beaten = {other for other, pair in pairs if pair.answer(grid.scope).verdict == WORSE}
        reach.append(max(later for later in range(place, len(algs)) if algs[later] not in beaten))
    return np.array(reach)


def heat_map(
    values: np.ndarray,
    *,
    rows: list[str],
    columns: dict[int, str],
    footnote: str,
    meaning: str,
    colours: str,
    top: float,
) -> Figure:
    """Draw a square matrix of values from 0 to `top`. `columns` has a label for some or all of its columns."""
    side = (canvas.WIDTH - 0.23 - max(map(canvas.text_width, rows))) / len(rows)  # of one square, in inches
    widest = max(map(canvas.text_width, columns.values()))
    is_turned = len(columns) == len(rows) and widest > 0.95 * side
    above = 0.1 + (widest if is_turned else 0.08)
    figure, axes = canvas.row_axes(rows, footnote, row=min(0.3, max(side, 0.107)), top=above, below=0.45)
    colour_of = colormaps[colours].with_extremes(bad="0.85")
    image = axes.imshow(values, colour_of, vmin=0, vmax=top, aspect="auto", interpolation="none")
    axes.set_xticks(list(columns), list(columns.values()), rotation=90 if is_turned else 0)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines["bottom"].set_visible(False)
    if side >= 0.13:  # a number fits
        spec = ".1f" if top < 50 and side > 0.22 else ".0f"
        size = SMALL if side > 0.17 else 6
        for i, j in np.argwhere(~np.isnan(values)):
            is_dark = np.dot(colour_of(values[i, j] / top)[:3], _LUMINANCE) < 0.5
            colour = "white" if is_dark else "black"
            axes.text(j, i, format(values[i, j], spec), size=size, ha="center", va="center_baseline", color=colour)
    box, inch = axes.get_position(), 1 / figure.get_figheight()
    bar = figure.add_axes((box.x0, box.y0 - 0.13 * inch, box.width, 0.07 * inch))
    figure.colorbar(image, bar, location="bottom")
    canvas.label_x(bar, meaning)
    return figure


def _interval_plot(
    section: Section, names: list[str], intervals: Intervals, meaning: str, note: str = ""
) -> tuple[Figure, Axes]:
    figure, axes = canvas.row_axes(_labels(section, names), _footnote(section, len(names), note))
    _draw_intervals(axes, section, names, intervals)
    has_intervals = any(low < high for low, _, high in intervals)
    canvas.label_x(axes, f"{meaning}, with 95 % interval" if has_intervals else meaning)
    return figure, axes


def _draw_intervals(axes: Axes, section: Section, names: list[str], intervals: Intervals) -> None:
    low, middle, high = np.array(intervals).T
    colours = [ORANGE if name == section.board.grid.selection.baseline else BLUE for name in names]
    canvas.stripe(axes, len(names))
    axes.hlines(range(len(names)), low, high, colors=colours)
    axes.scatter(middle, range(len(names)), c=colours, s=12, lw=0, zorder=3)


def _labels(section: Section, names: list[str], endings: list[str] | None = None) -> list[str]:
    """Few names may take two lines each, which leaves more room for the plot."""
    marks = map(section.remarks.marks, names)
    endings = [mark + ending for mark, ending in zip(marks, endings or [""] * len(names), strict=True)]
    if len(names) <= canvas.FEW_ROWS:
        unbreakable = [ending.replace(" ", "\N{NO-BREAK SPACE}") for ending in endings]
        labels = [canvas.in_two_lines(label, 1.5) for label in canvas.fitted(names, unbreakable, most=2.8)]
        if max(map(canvas.text_width, labels)) <= canvas.MOST_LABEL:
            return labels
    return canvas.fitted(names, endings)


def _footnote(section: Section, n_shown: int, note: str = "") -> str:
    n_algs = len(section.board.algs)
    cut = f"Shows {n_shown} of {n_algs:,} algorithms." if n_shown < n_algs else ""
    return " ".join(filter(None, [note, cut, section.remarks.brief()]))


def _require_two(n: int, things: str) -> None:
    if n < 2:
        raise NothingToDraw(f"it needs at least 2 {things}")
