"""Distances between items on the CPU: the built-in ones, and a user's own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tab_bench.abx.kernels import KERNELS, layout
from tab_bench.abx.kernels.layout import LANES, STRIP_ROWS, Frames, Pairs, Rows, Rule, aligned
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
