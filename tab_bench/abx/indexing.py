"""Grouping rows by columns of codes, and working on ranges of rows, without a loop in Python.

*Codes* are small whole numbers that stand for labels. The *bounds* of n ranges that lie end to end are n + 1 numbers:
range i is `bounds[i]:bounds[i + 1]`.
"""

from collections.abc import Iterator, Sequence

import numpy as np


def combine(columns: Sequence[np.ndarray], n_rows: int) -> tuple[np.ndarray, int]:
    """Number the distinct rows of some columns of codes in sorted order. Return each row's number, and the count."""
    return _renumber(*_keys(columns, n_rows))


def ordered(*columns: np.ndarray) -> np.ndarray:
    """Return the stable order by several columns of codes. Sorting numbers is faster than `argsort`."""
    n_rows = len(columns[0])
    keys, _ = _keys([*columns, np.arange(n_rows)], n_rows)
    return np.sort(keys) % max(n_rows, 1)


def distinct(numbers: np.ndarray) -> np.ndarray:
    """Like `np.unique`, which hashes first and is several times as slow."""
    numbers = np.sort(numbers)
    return numbers[run_bounds(numbers)[:-1]]


def representatives(numbers: np.ndarray, n: int) -> np.ndarray:
    """Return one position of each number below `n`."""
    positions = np.empty(n, np.int64)
    positions[numbers] = np.arange(len(numbers))
    return positions


def bounds(sizes: np.ndarray) -> np.ndarray:
    """Return the bounds of ranges of these sizes: [2, 3] gives [0, 2, 5]."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def run_bounds(*columns: np.ndarray) -> np.ndarray:
    """Return the bounds of the runs of equal rows: [7, 7, 4] gives [0, 2, 3]."""
    is_edge = np.zeros(len(columns[0]) + 1, bool)
    is_edge[[0, -1]] = True
    for column in columns:
        is_edge[1:-1] |= column[1:] != column[:-1]
    return np.flatnonzero(is_edge)


def expand(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List the numbers in some ranges, after the range of each: [5, 9] and [2, 1] give [0, 0, 1] and [5, 6, 9]."""
    ranges = np.repeat(np.arange(len(sizes)), sizes)
    return ranges, np.arange(len(ranges)) + (starts - bounds(sizes)[:-1])[ranges]


def covered(starts: np.ndarray, stops: np.ndarray, n: int) -> np.ndarray:
    """Tell for each number below `n` whether it lies in one of these ranges, which may overlap."""
    changes = np.bincount(starts, minlength=n + 1) - np.bincount(stops, minlength=n + 1)
    return changes.cumsum()[:-1] > 0


def overlap(edges: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Return which of the ranges with the bounds `edges` meet `start:stop`, and their bounds clipped to that."""
    low, high = edges.searchsorted(start, "right") - 1, edges.searchsorted(stop)
    return np.arange(low, high), np.clip(edges[low : high + 1], start, stop)


def sample_groups(groups: np.ndarray, random_keys: np.ndarray, most: int) -> np.ndarray:
    """Return the positions of the `most` rows of each group that have the lowest keys, by group and key."""
    order = np.lexsort([random_keys, groups])
    edges = run_bounds(groups[order])
    _, kept = expand(edges[:-1], np.minimum(np.diff(edges), most))
    return order[kept]


def pieces(totals: np.ndarray, most: float) -> Iterator[tuple[int, int]]:
    """Cut things with the running totals `totals`, which start at 0, into ranges of at most `most`, or of one thing."""
    start = 0
    while start < len(totals) - 1:
        stop = max(start + 1, int(totals.searchsorted(totals[start] + most, "right")) - 1)
        yield start, stop
        start = stop


def _keys(columns: Sequence[np.ndarray], n_rows: int) -> tuple[np.ndarray, int]:
    """Read each row as one number, whose digits are its codes. Also return a limit on these numbers."""
    keys, n_keys = np.zeros(n_rows, np.int64), 1
    for column in columns:
        n_codes = int(column.max(initial=0)) + 1
        if n_keys * n_codes >= 2**62:
            keys, n_keys = _renumber(keys, n_keys)
        keys *= n_codes
        keys += column
        n_keys *= n_codes
    return keys, n_keys


def _renumber(keys: np.ndarray, n_keys: int) -> tuple[np.ndarray, int]:
    if n_keys > 8 * len(keys):
        values, numbers = np.unique(keys, return_inverse=True)
        return numbers, len(values)
    is_used = np.zeros(n_keys, bool)  # a table is several times as fast as sorting
    is_used[keys] = True
    values = np.flatnonzero(is_used)
    numbers = np.empty(n_keys, np.int64)
    numbers[values] = np.arange(len(values))
    return numbers[keys], len(values)
