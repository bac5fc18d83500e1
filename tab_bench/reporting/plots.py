"""Plots of costs and of tasks."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from tab_bench.ranking.comparison import Comparison
from tab_bench.ranking.leaderboard import Leaderboard
from tab_bench.ranking.sentences import Remarks
from tab_bench.reporting import canvas
from tab_bench.reporting.canvas import BLUE, COLOURS, GREY, MARKERS, ORANGE, SMALL, NothingToDraw, Plot
from tab_bench.reporting.ranking_plots import MOST_ROWS
from tab_bench.scores.grid import GEOMEAN_SHIFT, Grid

_MOST_NAMED, _LEAST_SECONDS = 16, 1e-3


def pareto(board: Leaderboard) -> Plot:
    """Points have their places on the leaderboard as numbers, since names would overlap."""
    grid, remarks = board.grid, Remarks(board.grid)
    seconds = dict(zip(grid.names, grid.seconds, strict=True))
    errors = dict(zip(grid.names, grid.overall(grid.errors), strict=True))
    points = np.array([(seconds[row.name], errors[row.name]) for row in board.algs]).reshape(-1, 2)
    if not len(known := np.flatnonzero(np.isfinite(points).all(axis=1))):
        raise NothingToDraw("the results have no fit times")
    points[:, 0] = points[:, 0].clip(min=_LEAST_SECONDS)
    by_time = known[np.lexsort(points[known].T[::-1])]
    front = by_time[np.diff(np.minimum.accumulate(points[by_time, 1]), prepend=np.inf) < 0]
    n_named = _MOST_NAMED if len(known) <= _MOST_NAMED else np.clip(len(front) + 3, 10, _MOST_NAMED)
    named = sorted([*front[::-1], *np.setdiff1d(known, front)][:n_named])
    names = [board.algs[i].name for i in named]
    labels = canvas.fitted(names, list(map(remarks.marks, names)), most=2.9)
    notes = ["Numbers are places on the leaderboard. The line is the Pareto front."]
    notes += [f"{len(points) - len(known)} without a time or a finite error are left out."] * (len(known) < len(points))
    notes += ["The times are from different hardware."] * bool(grid.scores.provenance.hardware_warnings({*grid.names}))
    key = [f"{i + 1}  {label}" for i, label in zip(named, labels, strict=True)]
    figure, axes = canvas.new_axes(2.1, " ".join([*notes, remarks.brief()]), key=key)
    canvas.scale(axes.xaxis, points[known, 0])
    canvas.scale(axes.yaxis, points[known, 1])
    axes.plot(*points[np.setdiff1d(known, front)].T, "o", color=GREY, mfc="white", mew=0.6)
    axes.plot(*points[np.setdiff1d(named, front)].T, "o", color="0.2", mew=0.6)
    line = axes.step(*points[front].T, "o-", where="post", color=BLUE)[0].get_path().vertices
    axes.set(xlabel="Fit time on the median task, in seconds", ylabel=_name_of_error(grid))
    axes.margins(0.08)
    axes.grid()
    _write_beside(axes, {str(i + 1): points[i] for i in named}, points[known], line)
    meaning = "No algorithm is both faster and better than one on the line."
    return Plot(figure, f"{meaning} The times are {grid.scores.provenance.times}.")


def head_to_head(comparison: Comparison) -> Plot:
    gaps, remarks = sorted(comparison.tasks, key=lambda gap: -gap.advantage), Remarks(comparison.grid)
    a, b = canvas.fitted([comparison.a, comparison.b], list(map(remarks.marks, (comparison.a, comparison.b))), most=2.2)
    shares = np.array([100 * gap.advantage for gap in gaps])
    is_forfeit = np.array([gap.failed_a != gap.failed_b for gap in gaps])
    footnote = "An empty bar is a task that was lost by failing. " * bool(is_forfeit.any()) + remarks.brief()
    if len(gaps) <= MOST_ROWS:
        labels = canvas.fitted(
            [gap.task for gap in gaps], [remarks.task_mark(gap.task) + " †" * gap.filled for gap in gaps], most=1.8
        )
        figure, axes = canvas.row_axes(labels, footnote, top=0.34)
        canvas.stripe(axes, len(gaps))
    else:
        figure, axes = canvas.new_axes(2.6, footnote, top=0.34)
        axes.set(ylim=(len(gaps), -1), ylabel="Tasks, in the order of their gaps")
        axes.grid(axis="x")
    sides = (shares > 0, BLUE, f"{a} wins {comparison.wins}"), (shares < 0, ORANGE, f"{b} wins {comparison.losses}")
    for line, ((is_own, colour, text), side) in enumerate(zip(sides, ("Right", "Left"), strict=True)):
        for is_drawn, fill in ((is_own & ~is_forfeit, colour), (is_own & is_forfeit, "none")):
            axes.barh(np.flatnonzero(is_drawn), shares[is_drawn], 0.7, fc=fill, ec=colour, lw=0.4)
        figure.text(0.012, 1 - (0.13 + 0.13 * line) / figure.get_figheight(), f"{side}: {text}", color=colour)
    axes.axvline(0, color="black", lw=0.5)
    axes.set_xlim(
        1.08 * min(shares.min(), -0.15 * shares.max(), -0.1), 1.08 * max(shares.max(), -0.15 * shares.min(), 0.1)
    )
    axes.xaxis.set_major_formatter(lambda value, _: f"{round(abs(value), 9):g}")
    canvas.label_x(axes, "The winner's error is lower by, in %")
    return Plot(figure, " ".join(comparison.sentences()))


def tuning(board: Leaderboard, curves: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Plot:
    if not curves:
        raise NothingToDraw("no search has at least 2 steps with validation errors on all these splits")
    names = sorted(curves, key=lambda name: curves[name][1][-1])[: len(COLOURS)]
    meaning = "The expected error of the step that validation picks, among so many of a search's steps."
    cut = f" Shows the best {len(names)} of {len(curves)} searches." * (len(names) < len(curves))
    figure, axes = canvas.new_axes(2, f"{meaning}{cut} {Remarks(board.grid).brief()}")
    lines = [axes.plot(*curves[n], marker=m, color=c)[0] for n, m, c in zip(names, MARKERS, COLOURS, strict=False)]
    budgets, errors = (np.concatenate([curves[name][i] for name in names]) for i in (0, 1))
    canvas.scale(axes.xaxis, budgets)
    canvas.scale(axes.yaxis, errors)
    axes.legend(lines, canvas.fitted(names))
    axes.set(xlabel="Steps of random search", ylabel=_name_of_error(board.grid))
    axes.grid()
    return Plot(figure, meaning)


def datasets(board: Leaderboard) -> Plot:
    facts = [own for own in map(board.grid.scores.tasks.get, board.grid.tasks) if own and own.n_rows and own.n_features]
    if not facts:
        raise NothingToDraw("the results do not tell the tasks' sizes")
    sizes, kinds = np.array([(own.n_rows, own.n_features) for own in facts]), sorted({own.kind for own in facts})
    figure, axes = canvas.new_axes(1.9, Remarks(board.grid).brief())
    kinds, lines = kinds[: len(COLOURS)], []
    for kind, marker, colour in zip(kinds, MARKERS, COLOURS, strict=False):
        lines += axes.plot(*sizes[[own.kind == kind for own in facts]].T, marker, color=colour, ms=4, mfc="none")
    canvas.scale(axes.xaxis, sizes[:, 0])
    canvas.scale(axes.yaxis, sizes[:, 1])
    axes.legend(lines, canvas.fitted([kind or "task" for kind in kinds]), handletextpad=0)
    axes.set(xlabel="Rows", ylabel="Features")
    axes.grid()
    return Plot(figure, "The data sets, by their rows and features.")


def _name_of_error(grid: Grid) -> str:
    return f"Shifted geomean (of error + {GEOMEAN_SHIFT})" if grid.needs_geomean else "Mean error"


def _write_beside(axes: Axes, labels: Mapping[str, np.ndarray], points: np.ndarray, corners: Any) -> None:
    """Put each label at the nearest place where it covers nothing. A line leads to one that is further away."""
    axes.autoscale_view()
    per_point = axes.figure.dpi / 72
    frame = Bbox(axes.bbox.get_points() / per_point)
    taken = [Bbox([own - 1.8, own + 1.8]) for own in axes.transData.transform(points) / per_point]
    taken += [Bbox(np.sort(ends, axis=0)) for ends in pairwise(axes.transData.transform(corners) / per_point)]
    angles = np.radians([45, 225, 135, 315, 90, 270, 0, 180])
    directions = np.array([np.cos(angles), np.sin(angles)]).T
    for label, point in labels.items():
        centre, half = axes.transData.transform(point) / per_point, np.array([36 * canvas.text_width(label) + 0.4, 3])
        offsets = [own * (half + gap) for gap in (3.2, 7, 12, 18, 25, 33) for own in directions]
        boxes = [Bbox([centre + offset - half, centre + offset + half]) for offset in offsets]
        costs = [box.count_overlaps(taken) + 4 - frame.count_contains(box.corners()) for box in boxes]
        taken.append(boxes[best := int(np.argmin(costs))])
        line = (
            {"arrowstyle": "-", "lw": 0.4, "color": GREY, "shrinkA": 0, "shrinkB": 2} if best >= len(angles) else None
        )
        axes.annotate(
            label,
            tuple(point),
            tuple(offsets[best]),
            textcoords="offset points",
            size=SMALL,
            ha="center",
            va="center_baseline",
            arrowprops=line,
            bbox={"pad": 0, "fc": "none", "ec": "none"},
        )
