"""Counting wrong triplets from rows of distances. A wrong triplet counts 2 and a tie 1, so that sums stay whole."""

import numpy as np

from tab_bench.abx.kernels import LANES, RowCells, Rows
from tab_bench.abx.kernels.vectors import full, load, store, where
from tab_models.compiled.compiler import kernel


@kernel
def count_by_comparing(
    rows: Rows,
    cells: RowCells,
    start: int,
    stop: int,
    group_start: np.ndarray,
    distances: np.ndarray,
    by_b: np.ndarray,
    errors: np.ndarray,
) -> int:
    """Add the rows `start:stop` to `errors`, comparing each A with `LANES` B at once."""
    for r in range(start, stop):
        left, right, base = rows.left[r], rows.right[r], rows.offset[r] - rows.left[r]
        a_start, a_stop = group_start[cells.group[r]], group_start[cells.group[r] + 1]
        b = left
        while b < right:
            if a_start <= b < a_stop:
                b = a_stop
                continue
            to_b = load(distances, base + b)
            wrong = wrong_or_tied = full(distances, 0)
            for a in range(a_start, a_stop):
                if a != rows.x[r]:
                    to_a = distances[np.uintp(base + a)]
                    wrong = where(to_b < to_a, wrong + 1, wrong)
                    wrong_or_tied = where(to_b <= to_a, wrong_or_tied + 1, wrong_or_tied)
            store(by_b, b - left, wrong + wrong_or_tied)
            b += LANES
        cell = cells.cell[r]
        for group in range(cells.first[r], cells.stop[r]):
            if group != cells.group[r]:
                total = np.int64(0)
                for b in range(group_start[np.uintp(group)] - left, group_start[np.uintp(group + 1)] - left):
                    total += np.int32(by_b[np.uintp(b)])
                errors[np.uintp(cell)] += total
                cell += 1
    return 0


@kernel
def count_by_merging(
    rows: Rows,
    cells: RowCells,
    start: int,
    stop: int,
    group_start: np.ndarray,
    distances: np.ndarray,
    errors: np.ndarray,
) -> int:
    """Like `count_by_comparing`, for rows that are sorted within each group, with X's own distance last."""
    for r in range(start, stop):
        base = rows.offset[r] - rows.left[r]
        a_start, a_stop = group_start[cells.group[r]], group_start[cells.group[r] + 1]
        to_a = distances[base + a_start : base + a_stop - (a_start <= rows.x[r] < a_stop)]
        cell = cells.cell[r]
        for group in range(cells.first[r], cells.stop[r]):
            if group != cells.group[r]:
                errors[cell] += _merge(to_a, distances[base + group_start[group] : base + group_start[group + 1]])
                cell += 1
    return 0


@kernel
def _merge(to_a: np.ndarray, to_b: np.ndarray) -> int:
    """Walk through both twice at once, with ties going to A and to B. No step branches on the distances."""
    n_a, n_b = len(to_a), len(to_b)
    total = a = b = tied_a = tied_b = 0
    for _ in range(n_a + n_b):
        if a < n_a and b < n_b:
            is_wrong = to_b[np.uintp(b)] < to_a[np.uintp(a)]
            total += is_wrong * (n_a - a)
            a, b = a + 1 - is_wrong, b + is_wrong
        if tied_a < n_a and tied_b < n_b:
            is_wrong = to_b[np.uintp(tied_b)] <= to_a[np.uintp(tied_a)]
            total += is_wrong * (n_a - tied_a)
            tied_a, tied_b = tied_a + 1 - is_wrong, tied_b + is_wrong
    return total
