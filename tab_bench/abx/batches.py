"""Cutting the distances that a task needs into batches of bounded size, and these into steps for threads.

Each X of a link has a *row* of distances to the side of A and B. The rows between two sides form a *matrix*, in which
a pair of items is computed once for both of its orders.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tab_bench.abx.cells import Cells
from tab_bench.abx.coding import bounds, expand, ordered, pieces, run_bounds
from tab_bench.abx.kernels.layout import LANES, Rows, Tally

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
