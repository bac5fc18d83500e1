"""Distances in large matrices. `LANES` rows of about equal length form a panel, and all columns stream past it."""

import numpy as np

from tab_bench.abx.kernels.close_frames import CLOSE, close_distance
from tab_bench.abx.kernels.layout import ANGULAR, KL, LANES, STRIP_ROWS, Frames, Rows, Rule
from tab_bench.abx.kernels.pairs import index_matrix
from tab_bench.abx.kernels.tiles import finish, narrow_tile, wide_tile
from tab_bench.abx.kernels.vectors import load, lowest_lane, true_lanes
from tab_bench.abx.kernels.warping import advance, outcome, restart
from tab_models.compiled.compiler import inlined, kernel


@kernel
def measure_panels(
    frames: Frames,
    rule: Rule,
    rows: Rows,
    start: int,
    stop: int,
    row_of: np.ndarray,
    todo: np.ndarray,
    strip: np.ndarray,
    panel: np.ndarray,
    costs: np.ndarray,
    state: np.ndarray,
    out: np.ndarray,
) -> int:
    """Fill the rows `start:stop` that go in panels. The arrays from `row_of` to `state` are scratch space."""
    begin = start
    while begin < stop:
        if not rows.in_panels[begin]:
            begin += 1
            continue
        if begin in (start, rows.first[begin]):
            index_matrix(rows, begin, row_of)
        end = begin + 1
        while end < min(begin + LANES, stop, rows.stop[begin]) and rows.left[end] == rows.left[begin]:
            end += 1
        n_todo = 0
        for y in range(rows.left[begin], rows.right[begin]):
            if not rows.first[begin] <= row_of[y] <= begin:
                todo[n_todo] = y
                n_todo += 1
        if n_todo:
            n_columns = _pack(frames, rule.metric, rows.x[begin:end], panel)
            item = i = 0  # the next frame to go through DTW
            next_item = next_i = 0  # the next to go into a strip
            while item < n_todo:
                for k in range(STRIP_ROWS):  # a strip runs on from one item into the next
                    strip[k] = (frames.start[todo[min(next_item, n_todo - 1)]] + next_i) * frames.values.shape[1]
                    next_i += 1
                    if next_item < n_todo and next_i == frames.length[todo[next_item]]:
                        next_item, next_i = next_item + 1, 0
                has_close = _fill_strip(frames, rule.metric, strip, panel, n_columns, costs)
                for k in range(STRIP_ROWS):
                    if i == 0:
                        restart(state, n_columns, rule.alignment)
                    at = k * n_columns * LANES
                    if has_close:
                        row = frames.start[todo[item]] + i
                        _measure_close(frames, rule.metric, row, rows.x[begin:end], n_columns, costs[at:])
                    advance(state, i, costs, at, n_columns, rule.alignment)
                    i += 1
                    if i == frames.length[todo[item]]:
                        _write(frames, rule.alignment, rows, begin, end, todo[item], row_of[todo[item]], state, out)
                        item, i = item + 1, 0
                        if item == n_todo:
                            break
        begin = end
    return 0


@inlined
def _fill_strip(
    frames: Frames, metric: int, strip: np.ndarray, panel: np.ndarray, n_columns: int, costs: np.ndarray
) -> bool:
    """Write the distances from a strip's frames to the panel's, and tell if any is `CLOSE`."""
    n_paired = n_columns & -2 if costs.itemsize == 4 else 0  # a vector of float64 takes two registers
    for j in range(0, n_paired, 2):
        wide_tile(frames.values, strip, panel, costs, (j, n_columns * LANES, frames.dim, metric))
    for j in range(n_paired, n_columns):
        narrow_tile(frames.values, strip, panel, costs, (j, n_columns * LANES, frames.dim, metric))
    return finish(costs, 0, STRIP_ROWS * n_columns * LANES, metric)


@kernel
def _measure_close(frames: Frames, metric: int, row: int, items: np.ndarray, n_columns: int, costs: np.ndarray) -> None:
    """Replace each `CLOSE` among the distances from one frame to a panel's items."""
    for j in range(n_columns):
        lanes = true_lanes(load(costs, j * LANES) <= CLOSE)
        while lanes:
            lane = lowest_lane(lanes)
            lanes &= lanes - 1
            if lane < len(items) and j < frames.length[items[lane]]:
                costs[j * LANES + lane] = close_distance(frames, metric, row, frames.start[items[lane]] + j)


@inlined
def _pack(frames: Frames, metric: int, items: np.ndarray, panel: np.ndarray) -> int:
    """Lay out the items' frames as `panel[frame, dimension * LANES + item]`, and return the longest's length."""
    n_frames, n_values = 0, frames.values.shape[1] if metric == KL else frames.dim
    if metric == ANGULAR and panel.itemsize == 4:
        n_values += 1  # the inverse of the frame's length
    for item in items:
        n_frames = max(n_frames, frames.length[item])
    for j in range(n_frames):
        target = panel[j]
        for lane in range(LANES):
            item = items[min(lane, len(items) - 1)]  # spare lanes and frames repeat real ones, which cannot be NaN
            source = frames.values[frames.start[item] + min(j, frames.length[item] - 1)]
            for k in range(n_values):
                target[np.uintp(k * LANES + lane)] = source[np.uintp(k)]
    return n_frames


@inlined
def _write(
    frames: Frames,
    alignment: int,
    rows: Rows,
    begin: int,
    end: int,
    y: int,
    mirror: int,
    state: np.ndarray,
    out: np.ndarray,
) -> None:
    column, has_mirror = y - rows.left[begin], mirror > begin
    mirror_offset = rows.offset[mirror] - rows.left[mirror] if has_mirror else 0
    for r in range(begin, end):
        x = rows.x[np.uintp(r)]
        from_y, from_x = outcome(state, r - begin, frames.length[np.uintp(x)], alignment)
        out[np.uintp(rows.offset[np.uintp(r)] + column)] = from_x
        if has_mirror:
            out[np.uintp(mirror_offset + x)] = from_y
