"""The blocks of items that share their `by` labels, as ABXpy names and numbers them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tab_bench.abx.coding import bounds, combine, expand, ordered
from tab_bench.abx.items import Items


@dataclass(frozen=True)
class Blocks:
    items: Items
    by: Sequence[str]
    order: np.ndarray  # the items, by block and then as in their table
    start: np.ndarray  # bounds of the blocks in `order`
    block_of: np.ndarray  # for each item of the table
    number_of: np.ndarray  # within its block

    @classmethod
    def of(cls, items: Items, chosen: np.ndarray, by: Sequence[str]) -> "Blocks":
        blocks, _ = combine([items.labels[name].codes[chosen] for name in by], len(chosen))
        order, sizes = chosen[ordered(blocks)], np.bincount(blocks)
        block_of, number_of = np.zeros((2, len(items)), np.int64)
        block_of[order], number_of[order] = expand(np.zeros_like(sizes), sizes)
        return cls(items, by, order, bounds(sizes), block_of, number_of)

    def names(self, blocks: np.ndarray) -> list[str]:
        columns = [self.items.labels[name].values(self.order[self.start[blocks]]) for name in self.by]
        return [str(row[0] if len(row) == 1 else row) for row in zip(*columns, strict=True)] or ["0"]

    def members(self, blocks: np.ndarray) -> np.ndarray:
        return self.order[expand(self.start[blocks], np.diff(self.start)[blocks])[1]]
