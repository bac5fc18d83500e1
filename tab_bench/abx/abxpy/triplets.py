"""Listing the triplets of cells, a chunk at a time, and keeping a random few of each cell."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tab_bench.abx.cells import Cells
from tab_bench.abx.coding import bounds, combine, expand, run_bounds

CHUNK = 1 << 17
_LISTED_UP_TO = 256  # a cell's triplets beyond the threshold; with more, drawing is faster than listing


class Chunk(NamedTuple):
    cell: np.ndarray  # rising, and before extra regressors split it
    items: np.ndarray  # (triplets, 3): A, B and X, as rows of the item table
    regressors: np.ndarray  # (triplets, regressors)

    def at(self, rows: np.ndarray) -> "Chunk":
        return Chunk(*(column[rows] for column in self))


class Listing:
    """The cells with the groups `a`, `b` and `x`, in that order. With `most`, large cells give only a draw."""

    def __init__(self, cells: Cells, groups: np.ndarray, most: int | None = None, seed: int = 0) -> None:
        self._cells, self._groups, self._most, self._seed = cells, groups, most, seed
        self._sizes = cells.sizes(*groups)
        self._is_drawn = self._sizes > (np.inf if most is None else most + _LISTED_UP_TO)
        self._starts = bounds(np.where(self._is_drawn, most or 0, self._sizes))
        self.n_triplets = int(self._starts[-1])

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each triplet's cell, and its items."""
        for start in range(0, self.n_triplets, CHUNK):
            stop = min(start + CHUNK, self.n_triplets)
            low, high = self._starts.searchsorted(start, "right") - 1, self._starts.searchsorted(stop)
            edges = np.clip(self._starts[low : high + 1], start, stop)
            cell, number = expand(edges[:-1] - self._starts[low:high], np.diff(edges))
            for i in np.flatnonzero(self._is_drawn[low:high]).tolist():
                own = number[edges[i] - start : edges[i + 1] - start]
                rng = np.random.default_rng([self._seed, 1, int(low + i)])
                own[:] = rng.choice(self._sizes[low + i], self._most, replace=False)[own]
            yield cell + low, self._items(cell + low, number)

    def _items(self, cell: np.ndarray, number: np.ndarray) -> np.ndarray:
        groups, group_start = self._groups[:, cell], self._cells.group_start
        first, is_shared = group_start[groups], groups[0] == groups[2]
        sizes = group_start[groups + 1] - first
        number, b = np.divmod(number, sizes[1])
        x, a = np.divmod(number, sizes[0] - is_shared)
        return self._cells.order[first + np.array([a + (is_shared & (a >= x)), b, x])].T


def thinned(chunks: Iterable[Chunk], most: int, seed: int) -> Iterator[Chunk]:
    """Keep the `most` triplets of each cell that get the lowest random keys."""
    rng, held, held_keys = np.random.default_rng([seed, 0]), None, np.empty(0)
    for chunk in chunks:
        keys = np.append(held_keys, rng.random(len(chunk.cell)))
        if held is not None:
            chunk = Chunk(*map(np.concatenate, zip(held, chunk, strict=True)))
        cell, _ = combine([chunk.cell, *chunk.regressors.T], len(keys))
        order = np.lexsort([keys, cell])
        edges = run_bounds(cell[order])
        kept = order[expand(edges[:-1], np.minimum(np.diff(edges), most))[1]]
        is_open = chunk.cell[kept] == chunk.cell[-1]  # the last cell may go on in the next chunk
        held, held_keys = chunk.at(kept[is_open]), keys[kept[is_open]]
        if not is_open.all():
            yield chunk.at(kept[~is_open])
    if held is not None:
        yield held
