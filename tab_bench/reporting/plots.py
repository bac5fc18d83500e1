"""Which plots a report holds, and those of costs, tasks and races. ranking_plots.py has those of the leaderboard."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from tab_bench.errors import InputError
from tab_bench.racing.stored import Recorded
from tab_bench.ranking.comparison import compare
from tab_bench.ranking.measures import tuning_curves
from tab_bench.ranking.sentences import Remarks
from tab_bench.reporting import canvas, ranking_plots
from tab_bench.reporting.canvas import BLUE, COLOURS, GREEN, GREY, MARKERS, ORANGE, SMALL
from tab_bench.reporting.sections import MOST_ALGS, NothingToDraw, Plot, Section
from tab_bench.scores.grid import GEOMEAN_SHIFT, Grid

_MOST_HEAT_MAPS = 12
_MOST_NAMED = 16  # points in the plot of error against time
_LEAST_SECONDS = 1e-3  # a log scale has no 0
_MOST_OPPONENTS = 10  # in one plot of a race
_RACE_BAND, _RACE_LABEL = 0.56, 0.17  # their heights in inches
_RACE_ENDINGS = {
    "better": (BLUE, "It beats"),
    "worse": (ORANGE, "It loses to"),
    "equivalent": (GREEN, "It is equivalent to"),
    "undecided": (GREY, "Undecided against"),
}
_LEADER_LINE = {"arrowstyle": "-", "lw": 0.4, "color": GREY, "shrinkA": 0, "shrinkB": 2}


def add_plots(section: Section) -> None:
    """Draw the section's plots, in the order of the page."""
    add = section.add_plot
    if section.task_kind.has_splits and len(section.board.grid.by_split.scores.cells) == 1 and len(section.ranked) > 1:
        # On one split, ratings and win rates would show the slightest lead as a sure one.
        add("errors", ranking_plots.errors_by_task)
        add("pareto", pareto)
        add("head_to_head", head_to_head)
        add("tuning", tuning)
    elif section.task_kind.has_splits:
        has_few_tasks = section.board.leads_with_errors and len(section.ranked) > 1
        if has_few_tasks:
            add("errors", ranking_plots.errors_by_task)
        else:
            add("elo", ranking_plots.elo)
        add("critical_difference", ranking_plots.critical_difference)
        add("win_rates", ranking_plots.win_rates)
        add("pareto", pareto)
        add("head_to_head", head_to_head)
        add("tuning", tuning)
        add("datasets", datasets)
        if has_few_tasks:  # it says least about them
            add("elo", ranking_plots.elo)
    else:
        add("errors", ranking_plots.mean_errors)
        add("head_to_head", head_to_head)
    for number, task in enumerate(list(section.confusions)[:_MOST_HEAT_MAPS], 1):
        add(f"confusions_{number}", partial(ranking_plots.confusions, task=task))
    for number, races in enumerate(_by_challenger(section.races), 1):
        section.plots[section.file_stem(f"race_{number}")] = race(races)


def pareto(section: Section) -> Plot:
    """Points have their places on the leaderboard as numbers, since names would overlap."""
    grid, remarks, names = section.board.grid, section.remarks, section.ranked
    order = grid.scores.rows(names)
    seconds = grid.seconds[order].clip(min=_LEAST_SECONDS)
    errors = grid.overall(grid.errors)[order]
    points = np.column_stack([seconds, errors])
    # These arrays hold places on the leaderboard, from 0.
    known = np.flatnonzero(np.isfinite(points).all(axis=1))
    if not len(known):
        raise NothingToDraw("the results have no fit times")
    by_time = known[np.lexsort([errors[known], seconds[known]])]
    front = by_time[_is_new_low(errors[by_time])]
    behind = np.setdiff1d(known, front)
    n_named = _MOST_NAMED if len(known) <= _MOST_NAMED else np.clip(len(front) + 3, 10, _MOST_NAMED)
    named = sorted([*front[::-1], *behind][:n_named])

    notes = ["Numbers are places on the leaderboard. The line is the Pareto front."]
    if len(known) < len(points):
        notes.append(f"{len(points) - len(known)} without a time or a finite error are left out.")
    if grid.scores.provenance.hardware_warnings(set(grid.names)):
        notes.append("The times are from different hardware.")
    labels = canvas.fitted([names[i] for i in named], [remarks.marks(names[i]) for i in named], most=2.9)
    key = [f"{i + 1}  {label}" for i, label in zip(named, labels, strict=True)]
    figure, axes = canvas.new_axes(2.1, " ".join([*notes, remarks.brief()]), key=key)
    canvas.scale(axes.xaxis, seconds[known])
    canvas.scale(axes.yaxis, errors[known])
    axes.plot(*points[behind].T, "o", color=GREY, mfc="white", mew=0.6)
    axes.plot(*points[np.setdiff1d(named, front)].T, "o", color="0.2", mew=0.6)
    (line,) = axes.step(*points[front].T, "o-", where="post", color=BLUE)
    axes.set(xlabel="Fit time on the median task, in seconds", ylabel=_name_of_error(grid))
    axes.margins(0.08)
    axes.grid()
    _write_beside(axes, {str(i + 1): points[i] for i in named}, points[known], line.get_path().vertices)
    meaning = "No algorithm is both faster and better than one on the line."
    return Plot("Error against training time", figure, f"{meaning} The times are {grid.scores.provenance.times}.")


def head_to_head(section: Section) -> Plot:
    pair, grid = section.pair or section.ranked[:2], section.board.grid
    if len(set(pair) & set(grid.names)) < 2:
        raise NothingToDraw("it needs 2 ranked algorithms")
    try:
        comparison = compare(grid, *pair)
    except InputError as error:
        raise NothingToDraw(str(error).rstrip(".")) from error
    remarks = Remarks(comparison.grid)
    gaps = sorted(comparison.tasks, key=lambda gap: -gap.advantage)
    percent = np.array([100 * gap.advantage for gap in gaps])
    is_forfeit = np.array([gap.failed_a != gap.failed_b for gap in gaps])

    footnote = remarks.brief()
    if is_forfeit.any():
        footnote = f"An empty bar is a task that was lost by failing. {footnote}"
    if len(gaps) <= MOST_ALGS:
        marks = [remarks.task_mark(gap.task) + (" †" if gap.filled else "") for gap in gaps]
        figure, axes = canvas.row_axes(canvas.fitted([gap.task for gap in gaps], marks, most=1.8), footnote, top=0.34)
        canvas.stripe(axes, len(gaps))
    else:
        figure, axes = canvas.new_axes(2.6, footnote, top=0.34)
        axes.set(ylim=(len(gaps), -1), ylabel="Tasks, in the order of their gaps")
        axes.grid(axis="x")
    a, b = canvas.fitted(pair, [remarks.marks(name) for name in pair], most=2.2)
    sides = [
        (percent > 0, BLUE, f"Right: {a} wins {comparison.wins}"),
        (percent < 0, ORANGE, f"Left: {b} wins {comparison.losses}"),
    ]
    for line, (is_won, colour, text) in enumerate(sides):
        for is_drawn, fill in ((is_won & ~is_forfeit, colour), (is_won & is_forfeit, "none")):
            axes.barh(np.flatnonzero(is_drawn), percent[is_drawn], 0.7, fc=fill, ec=colour, lw=0.4)
        figure.text(0.012, 1 - (0.13 + 0.13 * line) / figure.get_figheight(), text, color=colour)
    axes.axvline(0, color="black", lw=0.5)
    left, right = percent.min(), percent.max()  # each side keeps some room, also if it wins nothing
    axes.set_xlim(1.08 * min(left, -0.15 * right, -0.1), 1.08 * max(right, -0.15 * left, 0.1))
    axes.xaxis.set_major_formatter(lambda value, _: f"{round(abs(value), 9):g}")
    canvas.label_x(axes, "The winner's error is lower by, in %")
    return Plot("Head to head", figure, " ".join(comparison.sentences()))


def tuning(section: Section) -> Plot:
    grid = section.board.grid
    curves = tuning_curves(section.steps, grid) if section.steps and section.ranked else {}
    if not curves:
        raise NothingToDraw("no search has at least 2 steps with validation errors on all these splits")
    budgets = {name: steps for name, (steps, _) in curves.items()}
    errors = {name: values for name, (_, values) in curves.items()}
    names = sorted(curves, key=lambda name: errors[name][-1])[: len(COLOURS)]
    meaning = "The expected error of the step that validation picks, among so many of a search's steps."
    cut = f" Shows the best {len(names)} of {len(curves)} searches." if len(names) < len(curves) else ""
    figure, axes = canvas.new_axes(2, f"{meaning}{cut} {section.remarks.brief()}")
    for name, marker, colour in zip(names, MARKERS, COLOURS, strict=False):
        axes.plot(budgets[name], errors[name], marker=marker, color=colour)
    canvas.scale(axes.xaxis, np.concatenate([budgets[name] for name in names]))
    canvas.scale(axes.yaxis, np.concatenate([errors[name] for name in names]))
    axes.legend(axes.lines, canvas.fitted(names))
    axes.set(xlabel="Steps of random search", ylabel=_name_of_error(grid))
    axes.grid()
    return Plot("Error against tuning budget", figure, meaning)


def datasets(section: Section) -> Plot:
    grid = section.board.grid
    tasks = [grid.scores.tasks[name] for name in grid.tasks]
    tasks = [task for task in tasks if task.n_rows and task.n_features]
    if not tasks:
        raise NothingToDraw("the results do not tell the tasks' sizes")
    n_rows, n_features = np.array([(task.n_rows, task.n_features) for task in tasks]).T
    task_types = sorted({task.kind for task in tasks})[: len(COLOURS)]
    figure, axes = canvas.new_axes(1.9, section.remarks.brief())
    for task_type, marker, colour in zip(task_types, MARKERS, COLOURS, strict=False):
        is_of_type = [task.kind == task_type for task in tasks]
        axes.plot(n_rows[is_of_type], n_features[is_of_type], marker, color=colour, ms=4, mfc="none")
    canvas.scale(axes.xaxis, n_rows)
    canvas.scale(axes.yaxis, n_features)
    axes.legend(axes.lines, canvas.fitted([task_type or "task" for task_type in task_types]), handletextpad=0)
    axes.set(xlabel="Rows", ylabel="Features")
    axes.grid()
    return Plot("Data sets", figure, "The data sets, by their rows and features.")


def race(races: Sequence[Recorded]) -> Plot:
    """Draw one challenger's intervals as they narrowed, with a band for each opponent."""
    challenger = races[0].alg
    (name,) = canvas.fitted([challenger])
    meanings = " or ".join(dict.fromkeys(recorded.rules.meaning for recorded in races))
    footnote = f"The interval for {name}'s {meanings} on the full benchmark. It holds at every look."
    if any(recorded.warnings for recorded in races):
        footnote += " See the warnings below the table of races."
    height = (_RACE_BAND + _RACE_LABEL) * len(races)
    figure, whole = canvas.new_axes(height, footnote, left=0.33, top=0.02)
    longest = max(1, *(recorded.verdict.cells_used for recorded in races))
    whole.set(xlim=(0, 1.02 * longest), yticks=[], xlabel="Cells counted")
    whole.spines["left"].set_visible(False)
    whole.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    opponents = canvas.fitted([recorded.verdict.against for recorded in races], most=1.2)
    for i, (recorded, opponent) in enumerate(zip(races, opponents, strict=True)):
        bottom = 1 - (i + 1) / len(races)
        band = whole.inset_axes((0, bottom, 1, _RACE_BAND / height), xlim=whole.get_xlim(), xticks=[])
        _draw_band(band, recorded, opponent)
    return Plot("Race", figure, f"The race of {challenger}. It leads the full benchmark where the band lies above 0.")


def _by_challenger(races: Sequence[Recorded]) -> Iterator[list[Recorded]]:
    for _, group in groupby(races, key=lambda recorded: recorded.alg):
        against_all = list(group)
        for start in range(0, len(against_all), _MOST_OPPONENTS):
            yield against_all[start : start + _MOST_OPPONENTS]


def _draw_band(axes: Axes, recorded: Recorded, opponent: str) -> None:
    verdict, bound, margin = recorded.verdict, recorded.rules.bound, recorded.rules.margin
    colour, ending = _RACE_ENDINGS[verdict.verdict]
    axes.set(ylim=(-1.15 * bound, 1.05 * bound), yticks=[-bound, 0, bound])
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
    axes.spines["bottom"].set_visible(False)
    axes.patch.set_visible(False)
    intervals = np.array([(-bound, bound), *verdict.intervals])
    axes.fill_between(range(len(intervals)), *intervals.T, color=colour, alpha=0.3, lw=0)
    axes.plot(intervals, color=colour)
    axes.axhline(0, color="black", lw=0.5)
    if margin:
        for edge in (-margin, margin):
            axes.axhline(edge, color=GREY, lw=0.5, ls="--")
    if not verdict.scope:  # such a race did not test against luck
        ending = "Against"
    title = f"{ending} {opponent}: {verdict.cells_used:,} of {verdict.cells_total:,} cells"
    axes.set_title(title, loc="left", size=SMALL, pad=2)


def _is_new_low(values: np.ndarray) -> np.ndarray:
    return np.diff(np.minimum.accumulate(values), prepend=np.inf) < 0


def _name_of_error(grid: Grid) -> str:
    return f"Shifted geomean (of error + {GEOMEAN_SHIFT})" if grid.needs_geomean else "Mean error"


def _write_beside(axes: Axes, labels: Mapping[str, np.ndarray], points: np.ndarray, line: Any) -> None:
    """Put each label at the nearest place where it covers nothing. A thin line leads to one that is further away.

    `line` has the corners of a line to keep clear of. All lengths here are in typographic points.
    """
    axes.autoscale_view()
    pixels_per_point = axes.figure.dpi / 72

    def on_paper(values: np.ndarray) -> np.ndarray:
        return axes.transData.transform(values) / pixels_per_point

    frame = Bbox(axes.bbox.get_points() / pixels_per_point)
    taken = [Bbox([centre - 1.8, centre + 1.8]) for centre in on_paper(points)]
    taken += [Bbox(np.sort(ends, axis=0)) for ends in pairwise(on_paper(line))]
    angles = np.radians([45, 225, 135, 315, 90, 270, 0, 180])
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    for label, point in labels.items():
        half_size = np.array([36 * canvas.text_width(label) + 0.4, 3])
        offsets = [direction * (half_size + gap) for gap in (3.2, 7, 12, 18, 25, 33) for direction in directions]
        boxes = [Bbox([centre - half_size, centre + half_size]) for centre in on_paper(point) + offsets]
        best = int(np.argmin([box.count_overlaps(taken) - frame.count_contains(box.corners()) for box in boxes]))
        taken.append(boxes[best])
        axes.annotate(
            label,
            tuple(point),
            tuple(offsets[best]),
            textcoords="offset points",
            size=SMALL,
            ha="center",
            va="center_baseline",
            arrowprops=_LEADER_LINE if best >= len(directions) else None,
            bbox={"pad": 0, "fc": "none", "ec": "none"},
        )
