"""Distances of listed pairs of items. Each pair has a lane of its own, so no pair is computed in vain."""

import numpy as np

from tab_bench.abx.kernels.layout import LANES, TILE_COLUMNS, TILE_ROWS, Frames, Pairs, Rows, Rule
from tab_bench.abx.kernels.tiles import finish, pair_tile
from tab_bench.abx.kernels.vectors import lane_of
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
            for p in range(begin, end):
                if top < frames.length[pairs.first[p]]:
                    row = frames.start[pairs.first[p]] + top
                    _fill_lane(frames, rule.metric, row, pairs.second[p], costs, p - begin, row_size)
            for i in range(top, min(top + TILE_ROWS, n_rows)):
                finish(costs, (i - top) * row_size, (i - top) * row_size + n_columns * LANES, rule.metric)
                advance(state, i, costs, (i - top) * row_size, n_columns, rule.alignment)
                for p in range(begin, end):
                    if frames.length[np.uintp(pairs.first[np.uintp(p)])] == i + 1:
                        forward, backward = outcome(state, p - begin, frames.length[pairs.second[p]], rule.alignment)
                        out[pairs.forward[p]] = forward
                        if pairs.backward[p] >= 0:
                            out[pairs.backward[p]] = backward
    return 0


@inlined
def _fill_lane(frames: Frames, metric: int, row: int, item: int, costs: np.ndarray, lane: int, row_size: int) -> None:
    """Write the sums of `TILE_ROWS` frames to all frames of an item into one lane of `costs`."""
    first = frames.start[item]
    for j in range(0, frames.length[item], TILE_COLUMNS):
        tile = pair_tile(frames.values, row, first + j, frames.dim, metric)
        for i in range(TILE_ROWS):
            for k in range(TILE_COLUMNS):
                costs[np.uintp(i * row_size + (j + k) * LANES + lane)] = lane_of(tile, i * TILE_COLUMNS + k)
