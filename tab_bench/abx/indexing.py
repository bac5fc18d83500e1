"""Numbering combinations of labels, and other work on ranges of whole numbers."""

from collections.abc import Iterator, Sequence

import numpy as np


def combine(columns: Sequence[np.ndarray], n_rows: int) -> tuple[np.ndarray, int]:
    """Number the distinct rows of some columns of codes in sorted order. Return each row's number, and the count."""
    return _renumber(*_keys(columns, n_rows))


def _keys(columns: Sequence[np.ndarray], n_rows: int) -> tuple[np.ndarray, int]:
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
    values, numbers = np.flatnonzero(is_used), np.empty(n_keys, np.int64)
    numbers[values] = np.arange(len(values))
    return numbers[keys], len(values)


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
    """Return where pieces of these sizes start when laid end to end, and then where the last one stops."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def run_bounds(*columns: np.ndarray) -> np.ndarray:
    """Return the `bounds` of the runs of equal rows."""
    is_edge = np.zeros(len(columns[0]) + 1, bool)
    is_edge[[0, -1]] = True
    for column in columns:
        is_edge[1:-1] |= column[1:] != column[:-1]
    return np.flatnonzero(is_edge)


def expand(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each number in the given ranges, its range's position and the number itself."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) + (starts - bounds(sizes)[:-1])[owners]


def ordered(*columns: np.ndarray) -> np.ndarray:
    """Return the stable order by several columns of codes. Sorting numbers is faster than `argsort`."""
    n = len(columns[0])
    return np.sort(_keys([*columns, np.arange(n)], n)[0]) % max(n, 1)


def pieces(totals: np.ndarray, most: float) -> Iterator[tuple[int, int]]:
    """Cut things with the running totals `totals`, which start at 0, into ranges of at most `most`, or of one thing."""
    start = 0
    while start < len(totals) - 1:
        stop = max(start + 1, int(totals.searchsorted(totals[start] + most, "right")) - 1)
        yield start, stop
        start = stop
