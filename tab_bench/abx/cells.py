"""The cells of a task, as ranges of sorted items. No triplet is ever listed.

A *block* is the items that share their `by` labels. A *side* is those of a block that share their `across` labels, and
a *group* those of a side that share their `on` label. A *link* joins a group of A to a group of X, and has a cell for
each other group on A's side. An *island* is blocks that share their files with no other, such as those of one speaker.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tab_bench.abx.indexing import bounds, combine, expand, ordered, pieces, run_bounds, sample_groups
from tab_bench.abx.items import Items
from tab_bench.errors import InputError

MAX_CELLS = 100_000_000


@dataclass(frozen=True)
class Cells:
    order: np.ndarray  # the items, sorted by side and group. All other item numbers are positions in this.
    group_start: np.ndarray  # bounds of the groups among the items
    side_start: np.ndarray  # bounds of the sides among the groups
    side_of: np.ndarray  # for each group
    link_a: np.ndarray  # for each link, the groups of A and X. Links between two sides are adjacent.
    link_x: np.ndarray
    cell_start: np.ndarray  # bounds of the links among the cells
    island_start: np.ndarray  # bounds of the islands among the items

    def __len__(self) -> int:
        return int(self.cell_start[-1])

    @property
    def leaders(self) -> np.ndarray:
        """The first item of each group, as a row of the item table."""
        return self.order[self.group_start[:-1]]

    def parts(self, n_items: float) -> Iterator[tuple["Cells", slice]]:
        """Cut it into whole islands of about `n_items` items. Yield each part, and the range of its cells."""
        for islands in pieces(self.island_start, n_items):
            start, stop = self.island_start[list(islands)]
            first, last = self.group_start.searchsorted([start, stop])
            # Links are in the order of their islands, which is all that this search needs.
            low, high = (bisect_left(self.link_a, group) for group in (first, last))
            side_of, cell_start = self.side_of[first:last], self.cell_start[low : high + 1]
            part = Cells(
                order=self.order[start:stop],
                group_start=self.group_start[first : last + 1] - start,
                side_start=self.side_start[side_of[0] : side_of[-1] + 2] - first,
                side_of=side_of - side_of[0],
                link_a=self.link_a[low:high] - first,
                link_x=self.link_x[low:high] - first,
                cell_start=cell_start - cell_start[0],
                island_start=np.array([0, stop - start]),
            )
            yield part, slice(cell_start[0], cell_start[-1])

    def groups(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the groups of A, B and X for each cell."""
        link, b = expand(self.side_start[self.side_of[self.link_a]], np.diff(self.cell_start))
        a = self.link_a[link]
        return a, b + (b >= a), self.link_x[link]  # B skips the group of A

    def sizes(self, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the number of triplets in the cells with these groups. X is never its own A."""
        n_items = np.diff(self.group_start)
        return (n_items[a] - (a == x)) * n_items[b] * n_items[x]

    def side_items(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where the sides of these groups start and stop among the items."""
        sides = self.side_of[groups]
        return self.group_start[self.side_start[sides]], self.group_start[self.side_start[sides + 1]]

    def n_distances(self) -> int:
        left, right = self.side_items(self.link_a)
        return int((right - left) @ np.diff(self.group_start)[self.link_x])

    def is_used(self) -> np.ndarray:
        """Tell for each item whether it occurs in a triplet."""
        has_a = np.zeros(len(self.side_start) - 1, bool)
        has_a[self.side_of[self.link_a]] = True
        is_used = has_a[self.side_of]
        is_used[self.link_x] = True
        return np.repeat(is_used, np.diff(self.group_start))


def find_cells(
    items: Items,
    chosen: np.ndarray,
    on: str,
    by: Sequence[str],
    across: Sequence[str],
    *,
    max_size_group: int | None = None,
    max_x_across: int | None = None,
    seed: int = 0,
) -> Cells:
    """Sort the items `chosen` into cells, or raise `InputError` with the reason why there is none."""
    if not len(chosen):
        raise InputError("the task has no triplet: no item is left.")

    def codes(names: Sequence[str], rows: np.ndarray) -> list[np.ndarray]:
        return [items.labels[name].codes[rows] for name in names]

    blocks, _ = combine(codes(by, chosen), len(chosen))
    islands = _islands(blocks, items.spans.files.codes[chosen]) if items.spans else np.zeros_like(blocks)
    groups, _ = combine([islands, blocks, *codes([*across, on], chosen)], len(chosen))
    order = ordered(groups)
    if max_size_group is not None:
        order = order[_sample(groups[order], max_size_group, np.random.default_rng([seed, 0]))]
    group_start, island_start = run_bounds(groups[order]), run_bounds(islands[order])
    blocks = blocks[order[group_start[:-1]]]  # from here on, of each group
    order = chosen[order]
    leaders = order[group_start[:-1]]
    side_start = run_bounds(blocks, *codes(across, leaders))
    side_of = np.repeat(np.arange(len(side_start) - 1), np.diff(side_start))
    n_others = np.diff(side_start)[side_of] - 1  # the groups that can be its B
    if across:
        shared = [blocks, *codes([on], leaders)]
        link_a, link_x = _links_across(np.flatnonzero(n_others), shared, codes(across, leaders))
        if max_x_across is not None:
            kept = _sample(link_a, max_x_across, np.random.default_rng([seed, 1]))
            link_a, link_x = link_a[kept], link_x[kept]
        sides = side_of[link_a], side_of[link_x]
        by_matrix = ordered(np.minimum(*sides), np.maximum(*sides))
        link_a, link_x = link_a[by_matrix], link_x[by_matrix]
    else:
        link_a = link_x = np.flatnonzero((n_others > 0) & (np.diff(group_start) > 1))
    if not len(link_a):
        raise InputError(f"the task has no triplet: {_reason(on, by, across, bool(n_others.any()))}.")
    _check_size(n_others[link_a].sum())
    return Cells(order, group_start, side_start, side_of, link_a, link_x, bounds(n_others[link_a]), island_start)


def _islands(blocks: np.ndarray, files: np.ndarray) -> np.ndarray:
    """Return for each item the first file that blocks and files connect it to."""
    root = np.arange(files.max() + 1)
    while True:
        islands = root[files]
        least = np.full(blocks.max() + 1, len(root))  # the first island that each block touches
        np.minimum.at(least, blocks, islands)
        if (least[blocks] == islands).all():
            return islands
        np.minimum.at(root, islands, least[blocks])
        while (root[root] != root).any():
            root = root[root]


def _links_across(
    with_b: np.ndarray, shared: list[np.ndarray], across: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Pair each group that has a B with the groups that agree in `shared`, and differ in every one of `across`."""
    keys, _ = combine(shared, len(shared[0]))
    by_key, starts = ordered(keys), bounds(np.bincount(keys))
    n_partners = np.diff(starts)[keys[with_b]]
    _check_size(n_partners.sum() - len(with_b))
    owners, partners = expand(starts[keys[with_b]], n_partners)
    a, x = with_b[owners], by_key[partners]
    differs = np.logical_and.reduce([column[a] != column[x] for column in across])
    return a[differs], x[differs]


def _sample(keys: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Return the positions of at most `most` random entries from each run of the sorted `keys`, in order."""
    return np.sort(sample_groups(keys, rng.random(len(keys)), most))


def _check_size(n_cells: int) -> None:
    if n_cells > MAX_CELLS:
        raise InputError(
            f"the task has about {n_cells:,} cells, and the limit is {MAX_CELLS:,}. "
            "Does a column that is on or across have a value of its own for nearly every item?"
        )


def _reason(on: str, by: Sequence[str], across: Sequence[str], has_b: bool) -> str:
    if not has_b:
        alike = f"items with the same {' and '.join([*by, *across])}" if by or across else "all items"
        return f"{alike} have the same {on}, so there is no B"
    if across:
        return f"no A has an X with the same {' and '.join([on, *by])} but another {' and '.join(across)}"
    return f"A and X must be two items with the same {' and '.join([on, *by])}, but there are none beside a B"
