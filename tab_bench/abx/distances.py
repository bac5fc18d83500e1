"""Distances between items on the CPU: the built-in ones, and a user's own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tab_bench.abx.cells import Cells
from tab_bench.abx.indexing import bounds, expand, ordered, pieces, run_bounds
from tab_bench.abx.kernels import KERNELS, layout
from tab_bench.abx.kernels.layout import LANES, STRIP_ROWS, Frames, Pairs, Rows, Rule, Tally, aligned
from tab_bench.errors import InputError, unknown

DISTANCES = {
    "angular": Rule(layout.ANGULAR, layout.MEAN_COST),
    "euclidean": Rule(layout.EUCLIDEAN, layout.MEAN_COST),
    "kl_symmetric": Rule(layout.KL, layout.MEAN_COST),
    "identical": Rule(layout.IDENTICAL, layout.MEAN_COST),
    "levenshtein": Rule(layout.IDENTICAL, layout.EDITS),
}
_ALIASES = {"cosine": "angular", "kl": "kl_symmetric"}


def distance_name(name: Any) -> str:
    folded = str(name).lower()
    if _ALIASES.get(folded, folded) not in DISTANCES:
        raise unknown("distance", name, [*DISTANCES, "cosine"])
    return _ALIASES.get(folded, folded)


def list_pairs(rows: Rows, start: int, stop: int, n_items: int) -> Pairs:
    room = np.empty((4, (rows.right[start:stop] - rows.left[start:stop]) @ ~rows.in_panels[start:stop]), np.int64)
    n = KERNELS.call("pairs.list_pairs", rows, start, stop, np.full(n_items, -1, np.int32), Pairs(*room))
    return Pairs(*room[:, :n])


def measure_pairs(frames: Frames, rule: Rule, pairs: Pairs, out: np.ndarray) -> None:
    longest = frames.length[pairs.second].max(initial=0)
    KERNELS.call("pairs.measure_pairs", frames, rule, pairs, *_scratch(longest, out.dtype), out)


def measure_panels(frames: Frames, rule: Rule, rows: Rows, start: int, stop: int, out: np.ndarray) -> None:
    n_items, longest = len(frames.start), frames.length[rows.x[start:stop]].max()
    lists = np.full(n_items, -1, np.int32), np.empty(n_items, np.int32), np.empty(STRIP_ROWS, np.int64)
    panel = aligned(longest, frames.values.shape[1] * LANES, out.dtype)
    KERNELS.call(
        "panels.measure_panels", frames, rule, rows, start, stop, *lists, panel, *_scratch(longest, out.dtype), out
    )


def _scratch(n_columns: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Return room for some rows of frame distances, and for the state of DTW."""
    room = aligned(STRIP_ROWS + 3, (n_columns + layout.TILE_COLUMNS) * LANES, dtype)
    room[:] = 0  # idle lanes compute with whatever is here, and subnormal numbers are slow
    return room[:STRIP_ROWS].reshape(-1), room[STRIP_ROWS:].reshape(-1)


def warp(costs: Any, alignment: int) -> float:
    """Return the DTW distance for a (frames, frames) matrix of frame distances."""
    matrix, out = np.ascontiguousarray(costs, np.float64), np.empty(2)
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"DTW needs a matrix of frame distances, not shape {matrix.shape}.")
    if np.isnan(matrix).any():
        return np.nan
    KERNELS.call("warping.warp_matrix", matrix, alignment, *_scratch(matrix.shape[1], out.dtype), out)
    return float(out[0])


def item_frames(frames: Frames, item: int) -> np.ndarray:
    """Return a copy, which a user's function may change."""
    return frames.values[frames.start[item] : frames.start[item] + frames.length[item], : frames.dim].copy()


def measure_with(function: Callable[..., Any], frames: Frames, pairs: Pairs, out: np.ndarray) -> None:
    """`function(x, other)` gives the distance of two items, or the matrix of their frames' distances for DTW."""
    for first, second, forward, backward in zip(*(column.tolist() for column in pairs), strict=True):
        for x, other, place in ((first, second, forward), (second, first, backward))[: 1 + (backward >= 0)]:
            found = np.asarray(function(item_frames(frames, x), item_frames(frames, other)), np.float64)
            if found.ndim and found.shape != (shape := (int(frames.length[x]), int(frames.length[other]))):
                raise InputError(f"the distance must give a number or a matrix of shape {shape}, not {found.shape}.")
            out[place] = warp(found, layout.MEAN_COST) if found.ndim else found
            if np.isnan(out[place]):
                raise NotANumberError(x, other)


class NotANumberError(Exception):
    """A user's distance gave NaN for the two items that are its arguments."""


_BATCH_DISTANCES = 1 << 21
_MATRIX_DISTANCES = 1 << 26  # a larger matrix is cut, at the price of computing some pairs twice
_PANEL_ROWS = 16  # from this many rows a side, filling a panel pays
_STEP_WORK = 8e8  # in multiplications; about 20 ms
_STEP_DISTANCES = 1 << 17


@dataclass(frozen=True)
class Batch:
    rows: Rows
    tally: Tally
    work: np.ndarray  # the running total over the rows

    @property
    def n_distances(self) -> int:
        return int(self.rows.offset[-1] + self.rows.right[-1] - self.rows.left[-1])

    def items(self) -> np.ndarray:
        n = max(self.rows.right.max(), self.rows.x.max()) + 1
        is_used = (np.bincount(self.rows.left, minlength=n) - np.bincount(self.rows.right, minlength=n)).cumsum() > 0
        is_used[self.rows.x] = True
        return np.flatnonzero(is_used)

    def part(self, start: int, stop: int) -> tuple[Rows, Tally, slice]:
        """Return some rows for counting, and their range of cells, from whose start the tally then counts."""
        rows = Rows(*(column[start:stop] for column in self.rows))
        tally = Tally(*(column[start:stop] for column in self.tally))
        cells = slice(tally.cell.min(), (tally.cell + tally.stop - tally.first - 1).max())
        return rows, tally._replace(cell=tally.cell - cells.start), cells

    def steps(self, n_threads: int, scale: float = 1) -> list[tuple[float, tuple[int, int]]]:
        """Return (work, (start, stop)) for ranges of rows. No step splits a panel."""
        rows, n_rows = self.rows, len(self.rows.x)
        most_work = min(_STEP_WORK * scale, self.work[-1] / (4 * n_threads) if n_threads > 1 else np.inf)
        shares = self.work / most_work + np.append(rows.offset, self.n_distances) / (_STEP_DISTANCES * scale)
        sides = run_bounds(rows.first, rows.left)
        may_cut = ~rows.in_panels | (expand(np.zeros(len(sides) - 1, np.int64), np.diff(sides))[1] % LANES == 0)
        cuts = np.append(np.flatnonzero(may_cut), n_rows)
        ranges = [(int(cuts[start]), int(cuts[stop])) for start, stop in pieces(shares[cuts], 1)]
        return [(self.work[stop] - self.work[start], (start, stop)) for start, stop in ranges]


class Batches:
    def __init__(self, cells: Cells, lengths: np.ndarray, dim: int, frames_at_once: float, use_panels: bool) -> None:
        self._cells, self._lengths, self._cost = cells, lengths, dim + 50.0  # the arccos and DTW cost about 50 more
        self._panel_rows = _PANEL_ROWS * (1 + (cells.link_a[0] != cells.link_x[0])) if use_panels else np.inf
        self._frames_before = frames_before = bounds(lengths)
        self._left, self._right = left, right = cells.side_items(cells.link_a)
        self._n_x = np.diff(cells.group_start)[cells.link_x]
        sides = cells.side_of[cells.link_a], cells.side_of[cells.link_x]
        self._matrices = edges = run_bounds(np.minimum(*sides), np.maximum(*sides))
        side_frames = frames_before[right] - frames_before[left]
        x_frames = np.diff(frames_before[cells.group_start])[cells.link_x]
        self.total_work = float(self._cost * (x_frames.astype(float) * side_frames).sum())
        n_distances = np.add.reduceat(self._n_x * (right - left), edges[:-1])
        n_frames = np.maximum.reduceat(side_frames, edges[:-1]) + np.add.reduceat(x_frames, edges[:-1])
        self._shares = np.append(0, np.cumsum(n_distances / _BATCH_DISTANCES + n_frames / frames_at_once))

    def __iter__(self) -> Iterator[Batch]:
        cells = self._cells
        for low, high in pieces(self._shares, 1):
            edges = self._matrices[low : high + 1]
            links = slice(edges[0], edges[-1])
            link, x = expand(cells.group_start[cells.link_x[links]], self._n_x[links])
            matrix = np.repeat(np.arange(high - low), np.diff(edges))[link]
            link += edges[0]
            is_later_side = cells.side_of[cells.link_x[link]] > cells.side_of[cells.link_a[link]]
            by_length = ordered(matrix, is_later_side, self._lengths[x])
            link, x = link[by_length], x[by_length]
            n_rows = np.bincount(matrix)
            in_panels = (n_rows >= self._panel_rows)[matrix]
            totals = bounds(self._right[link] - self._left[link])
            for start, stop in pieces(totals, _MATRIX_DISTANCES):
                yield self._batch(*(column[start:stop] for column in (link, x, matrix, in_panels)))

    def _batch(self, link: np.ndarray, x: np.ndarray, matrix: np.ndarray, in_panels: np.ndarray) -> Batch:
        cells, left, right, edges = self._cells, self._left[link], self._right[link], run_bounds(matrix)
        first, stop = (np.repeat(ends, np.diff(edges)) for ends in (edges[:-1], edges[1:]))
        group = cells.link_a[link]
        side = cells.side_of[group]
        work = self._cost * self._lengths[x] * (self._frames_before[right] - self._frames_before[left])
        return Batch(
            Rows(x, left, right, bounds(right - left)[:-1], first, stop, in_panels),
            Tally(group, cells.side_start[side], cells.side_start[side + 1], cells.cell_start[link]),
            np.append(0, np.cumsum(work)),
        )
