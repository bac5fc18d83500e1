"""Distances between frames that are too close for the tiles, one pair at a time and in float64.

Frames with a large common offset are nearly parallel, and their cosine has hardly a digit left for the angle.
Whether two frames are close depends on these two alone, so they still give the same bits wherever they meet.
"""

import math
from typing import Any

import numpy as np

from tab_bench.abx.kernels import layout
from tab_bench.abx.kernels.layout import ANGULAR, EUCLIDEAN, KL, KL_EPSILON, LANES, Frames
from tab_bench.abx.kernels.vectors import absolute, as_float64, full, load, sum_of_lanes, true_lanes, where
from tab_models.compiled.compiler import inlined, square_root

CLOSE = -1.0  # stands in for a distance until `close_distance` gives it


@inlined
def are_close(sums: Any, metric: int, itemsize: int) -> Any:
    """Tell for each of a tile's sums whether its frames are close."""
    if metric == ANGULAR:
        return 1 - absolute(sums) < (layout.CLOSE_COSINE if itemsize == 4 else layout.CLOSE_COSINE_FLOAT64)
    if metric == EUCLIDEAN and itemsize == 4:
        return sums < layout.CLOSE_SQUARE
    if metric == KL and itemsize == 4:
        return sums < layout.CLOSE_DIVERGENCE
    return sums < -np.inf  # none


@inlined
def close_distance(frames: Frames, metric: int, first_row: int, second_row: int) -> float:
    first, second = frames.values[np.uintp(first_row)], frames.values[np.uintp(second_row)]
    if _are_equal(first, second, frames.dim):  # the usual case in quantised features
        return 0.0
    if metric == ANGULAR:
        return _angle(first, second, frames.dim)
    if metric == EUCLIDEAN:
        return square_root(_squared_gap(first, 1.0, second, 1.0, frames.dim))
    return _divergence(first, second, frames.dim)


@inlined
def _angle(first: np.ndarray, second: np.ndarray, dim: int) -> float:
    """Return the angle over pi of nearly parallel or opposite frames, from the chord between their directions."""
    first_scale, second_scale = _inverse_length(first, dim), _inverse_length(second, dim)
    squared_chord = _squared_gap(first, first_scale, second, second_scale, dim)
    if squared_chord < 1:
        return _small_angle(squared_chord)
    squared_chord = _squared_gap(first, first_scale, second, -second_scale, dim)
    if squared_chord < 1:
        return 1 - _small_angle(squared_chord)
    return 1.0  # one of them is ABXpy's frame of zeros, which has no unit length


@inlined
def _inverse_length(frame: np.ndarray, dim: int) -> float:
    return np.float64(frame[dim]) + np.float64(frame[dim + 1]) if frame.itemsize == 4 else 1.0


@inlined
def _small_angle(squared_chord: float) -> float:
    """Return 2 arcsin(chord / 2) / pi, by its series."""
    if squared_chord < layout.LEAST_CHORD**2:
        return 0.0
    series = 1 + squared_chord * (1 / 24 + squared_chord * (3 / 640))
    return square_root(squared_chord) * series * (1 / math.pi)


@inlined
def _are_equal(first: np.ndarray, second: np.ndarray, dim: int) -> bool:
    gaps = full(first, 0)
    for at in range(0, dim, LANES):
        gaps = gaps + absolute(load(first, at) - load(second, at))
    return not true_lanes(full(first, 0) < gaps)


@inlined
def _squared_gap(first: np.ndarray, first_scale: float, second: np.ndarray, second_scale: float, dim: int) -> float:
    total = as_float64(full(first, 0))
    for at in range(0, dim, LANES):
        gaps = as_float64(load(first, at)) * first_scale - as_float64(load(second, at)) * second_scale
        total = total + gaps * gaps
    return sum_of_lanes(total)


@inlined
def _divergence(first: np.ndarray, second: np.ndarray, dim: int) -> float:
    """The stored logarithms of near values cancel. Half their difference is artanh(ratio), whose series does not."""
    to_logarithms = (dim + LANES - 1) // LANES * LANES
    total = as_float64(full(first, 0))
    for at in range(0, dim, LANES):
        p, q = as_float64(load(first, at)), as_float64(load(second, at))
        ratio = (p - q) / (p + q + 2 * KL_EPSILON)
        by_series = ratio * (1 + ratio * ratio * (1 / 3 + ratio * ratio * (1 / 5)))
        by_logarithms = as_float64(load(first, to_logarithms + at) - load(second, to_logarithms + at))
        total = total + (p - q) * where(absolute(ratio) < 0.1, by_series, by_logarithms)
    return sum_of_lanes(total)
