"""From rows of distances to the wrong triplets of each cell, in halves: a tie is half wrong."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tab_bench.abx.cells import Cells
from tab_bench.abx.coding import pieces, run_bounds
from tab_bench.abx.constraints import Constraint
from tab_bench.abx.kernels import KERNELS
from tab_bench.abx.kernels.layout import LANES, Rows, Tally

_SORTED_FROM = 400  # items in a side's average group; below, comparing all with all is faster
_MASK_TRIPLETS = 1 << 20


def count_errors(cells: Cells, rows: Rows, tally: Tally, distances: np.ndarray, errors: np.ndarray) -> None:
    widths = rows.right - rows.left
    is_large = widths >= _SORTED_FROM * (tally.stop - tally.first)
    for low, high in pairwise(run_bounds(is_large, is_large * rows.left).tolist()):
        if is_large[low]:
            edges = cells.group_start[tally.first[low] : tally.stop[low] + 1]
            _sort_groups(distances[rows.offset[low] :], rows.x[low:high], edges)
            KERNELS.call("counting.count_by_merging", rows, tally, low, high, cells.group_start, distances, errors)
        else:
            by_b = np.empty(widths.max() + LANES, distances.dtype)
            KERNELS.call(
                "counting.count_by_comparing", rows, tally, low, high, cells.group_start, distances, by_b, errors
            )


def _sort_groups(distances: np.ndarray, x: np.ndarray, edges: np.ndarray) -> None:
    """Sort each group's distances in the rows from some X to one side, whose groups have these edges."""
    matrix = distances[: len(x) * (edges[-1] - edges[0])].reshape(len(x), -1)
    if edges[0] <= x[0] < edges[-1]:
        matrix[np.arange(len(x)), x - edges[0]] = np.inf
    for low, high in pairwise(edges - edges[0]):
        matrix[:, low:high].sort()


def count_allowed(
    cells: Cells, rows: Rows, tally: Tally, distances: np.ndarray, constraints: Sequence[Constraint], counts: np.ndarray
) -> None:
    """Add to (2, cells) counts the errors among the triplets that meet the constraints, and the number of those."""
    by_link = np.argsort(tally.cell, kind="stable")
    for low, high in pairwise(run_bounds(tally.cell[by_link]).tolist()):
        r = by_link[low]
        edges, own = cells.group_start[tally.first[r] : tally.stop[r] + 1], tally.group[r] - tally.first[r]
        side = np.arange(edges[0], edges[-1])
        is_a = (edges[own] <= side) & (side < edges[own + 1])
        all_a, b, by_b = side[is_a], side[~is_a], np.zeros((2, len(side)), np.int64)
        n_a = max(1, min(len(all_a), _MASK_TRIPLETS // len(b)))
        for first, last in pieces(np.arange(high - low + 1) * n_a * len(b), _MASK_TRIPLETS):
            chosen = by_link[low + first : low + last, None, None]
            x, base = rows.x[chosen], rows.offset[chosen] - edges[0]
            to_b = distances[base + b]
            for i in range(0, len(all_a), n_a):
                a = all_a[i : i + n_a, None]
                members = {"x": cells.order[x], "a": cells.order[a][None], "b": cells.order[b][None, None]}
                allowed, to_a = np.broadcast_to(a != x, (len(x), len(a), len(b))), distances[base + a]
                for constraint in constraints:
                    allowed = allowed & constraint.allows(members)
                halves = ((to_b < to_a).view(np.uint8) + (to_b <= to_a)) * allowed
                by_b[:, ~is_a] += [halves.sum(axis=(0, 1), dtype=np.int32), allowed.sum(axis=(0, 1), dtype=np.int32)]
        by_group = np.add.reduceat(by_b, edges[:-1] - edges[0], axis=1)
        counts[:, tally.cell[r] : tally.cell[r] + len(edges) - 2] += by_group[:, np.arange(len(edges) - 1) != own]
