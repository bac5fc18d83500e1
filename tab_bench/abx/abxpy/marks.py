"""Digests that tie a distance or score file to its task. ABXpy's own files have none, and it ignores ours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tab_bench.abx.items import Spans
from tab_bench.fileio.store_files import digest

_ODD = np.uint64(0x9E3779B97F4A7C15)


class Marks(NamedTuple):
    """Each is an attribute of the task file, and the one that a later file depends on is an attribute of that."""

    tab_bench_triplets: str  # whatever their order, so distances fit ABXpy's file of the same task too
    tab_bench_order: str


class Marking:
    def __init__(self, names: Sequence[str], spans: Spans) -> None:
        times = np.round(spans.times, 9) + 0.0  # ABXpy may parse a time one bit off
        self._items = digest(repr((list(names), spans.files.values().tolist())).encode() + times.tobytes())
        self._sums, self._n_triplets = np.zeros(2, np.uint64), 0

    def add(self, triplets: np.ndarray) -> None:
        """Take the next triplets, as positions among the items of all blocks."""
        hashes = np.zeros(len(triplets), np.uint64)
        for column in triplets.T:
            hashes = _mixed(hashes, column)
        rows = np.arange(self._n_triplets, self._n_triplets + len(triplets))
        self._sums += np.array([hashes.sum(), _mixed(hashes, rows).sum()])
        self._n_triplets += len(triplets)

    def marks(self) -> Marks:
        return Marks(*(digest(f"{self._items} {total}".encode()) for total in self._sums.tolist()))


def _mixed(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    hashes = (hashes + values.astype(np.uint64) + np.uint64(1)) * _ODD
    hashes = (hashes ^ hashes >> np.uint64(29)) * _ODD
    return hashes ^ hashes >> np.uint64(32)
