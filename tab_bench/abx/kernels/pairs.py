"""Distances of listed pairs of items. Each pair has a lane of its own, so no pair is computed in vain."""

import numpy as np

from tab_bench.abx.kernels.close_frames import CLOSE, are_close, close_distance
from tab_bench.abx.kernels.layout import LANES, TILE_COLUMNS, TILE_ROWS, Frames, Pairs, Rows, Rule
from tab_bench.abx.kernels.tiles import finish, pair_tile
from tab_bench.abx.kernels.vectors import lane_of, lowest_lane, true_lanes
from tab_bench.abx.kernels.warping import advance, outcome, restart
from tab_models.compiled.compiler import inlined, kernel


@inlined
def index_matrix(rows: Rows, r: int, row_of: np.ndarray) -> None:
    """Note the row of each item in the matrix of row `r`. What earlier matrices left is below its first row."""
    for q in range(rows.first[r], rows.stop[r]):
        row_of[rows.x[q]] = q


@kernel
def list_pairs(rows: Rows, start: int, stop: int, row_of: np.ndarray, pairs: Pairs) -> int:
    """List the pairs of the rows `start:stop` that are in no panel, and return their number."""
    n = 0
    for r in range(start, stop):
        if rows.in_panels[r]:
            continue
        if r in (start, rows.first[r]):
            index_matrix(rows, r, row_of)
        for y in range(rows.left[r], rows.right[r]):
            mirror = row_of[y]
            if not rows.first[r] <= mirror <= r:
                pairs.first[n], pairs.second[n] = rows.x[r], y
                pairs.forward[n] = rows.offset[r] + y - rows.left[r]
                pairs.backward[n] = rows.offset[mirror] + rows.x[r] - rows.left[mirror] if mirror > r else -1
                n += 1
    return n


@kernel
def measure_pairs(
    frames: Frames, rule: Rule, pairs: Pairs, costs: np.ndarray, state: np.ndarray, out: np.ndarray
) -> int:
    for begin in range(0, len(pairs.first), LANES):
        end = min(begin + LANES, len(pairs.first))
        n_rows = n_columns = 0
        for p in range(begin, end):
            n_rows = max(n_rows, frames.length[pairs.first[p]])
            n_columns = max(n_columns, frames.length[pairs.second[p]])
        row_size = (n_columns + TILE_COLUMNS) * LANES
        restart(state, n_columns, rule.alignment)
        for top in range(0, n_rows, TILE_ROWS):
            close_lanes = 0  # a bit for each
            for p in range(begin, end):
                if top < frames.length[pairs.first[p]]:
                    row = frames.start[pairs.first[p]] + top
                    if _fill_lane(frames, rule.metric, row, pairs.second[p], costs, p - begin, row_size):
                        close_lanes |= 1 << (p - begin)
            for i in range(top, min(top + TILE_ROWS, n_rows)):
                at = (i - top) * row_size
                finish(costs, at, at + n_columns * LANES, rule.metric)
                lanes = close_lanes
                while lanes:
                    lane = lowest_lane(lanes)
                    lanes &= lanes - 1
                    first, second = pairs.first[begin + lane], pairs.second[begin + lane]
                    if i < frames.length[first]:
                        _measure_close(frames, rule.metric, frames.start[first] + i, second, costs[at + lane :])
                advance(state, i, costs, at, n_columns, rule.alignment)
                for p in range(begin, end):
                    if frames.length[np.uintp(pairs.first[np.uintp(p)])] == i + 1:
                        forward, backward = outcome(state, p - begin, frames.length[pairs.second[p]], rule.alignment)
                        out[pairs.forward[p]] = forward
                        if pairs.backward[p] >= 0:
                            out[pairs.backward[p]] = backward
    return 0


@inlined
def _fill_lane(frames: Frames, metric: int, row: int, item: int, costs: np.ndarray, lane: int, row_size: int) -> bool:
    """Write the sums of `TILE_ROWS` frames to an item's frames into one lane of `costs`. Tell if any may be close."""
    first = frames.start[item]
    close_frames = 0
    for j in range(0, frames.length[item], TILE_COLUMNS):
        tile = pair_tile(frames.values, row, first + j, frames.dim, metric)
        close_frames |= true_lanes(are_close(tile, metric, costs.itemsize))
        for i in range(TILE_ROWS):
            for k in range(TILE_COLUMNS):
                costs[np.uintp(i * row_size + (j + k) * LANES + lane)] = lane_of(tile, i * TILE_COLUMNS + k)
    return close_frames != 0


@inlined
def _measure_close(frames: Frames, metric: int, row: int, item: int, costs: np.ndarray) -> None:
    """Replace each `CLOSE` among the distances from one frame to an item, which are the first lane of `costs`."""
    for j in range(frames.length[item]):
        place = np.uintp(j * LANES)
        if costs[place] == CLOSE:
            costs[place] = close_distance(frames, metric, row, frames.start[item] + j)
