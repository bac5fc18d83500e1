"""Parts for a user's own distance. Each metric takes two (frames, dim) arrays, and gives a matrix of distances."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tab_bench.abx.distances import warp
from tab_bench.abx.features.recording import as_frames
from tab_bench.abx.kernels.layout import CLOSE_COSINE_FLOAT64, MEAN_COST, TOTAL_COST
from tab_bench.errors import InputError


def dtw(x: np.ndarray, y: np.ndarray, metric: Callable[[np.ndarray, np.ndarray], Any], normalized: bool) -> float:
    """Return the cost of the best alignment, divided by its length if `normalized`."""
    if not len(x) or not len(y):
        return np.inf if len(x) or len(y) else 0.0
    return warp(metric(x, y), MEAN_COST if normalized else TOTAL_COST)


def cosine_distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The angle over pi. A frame of zeros is at 0 from another such frame, and at 1 from the rest."""
    x, y = (as_frames(frames).astype(np.float64) for frames in (x, y))
    x_size, y_size = np.linalg.norm(x, axis=1)[:, None], np.linalg.norm(y, axis=1)
    cosines = np.where(x_size == y_size, 1.0, -1.0)
    np.divide(x @ y.T, x_size * y_size, out=cosines, where=x_size * y_size != 0)
    angles = np.arccos(np.clip(cosines, -1, 1))
    # A cosine near 1 or -1 has few digits left for the angle. The chords between the directions have all.
    is_close = (1 - np.abs(cosines) < CLOSE_COSINE_FLOAT64) & (x_size * y_size != 0)
    for row in np.flatnonzero(is_close.any(axis=1)):
        columns = is_close[row]
        direction, others = x[row] / x_size[row], y[columns] / y_size[columns, None]
        apart = np.linalg.norm(direction - others, axis=1)
        together = np.linalg.norm(direction + others, axis=1)
        angles[row, columns] = 2 * np.arctan2(apart, together)
    return angles / np.pi


def kl_divergence(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The mean of the Kullback-Leibler divergences in both directions."""
    p, q = _probabilities(x)[:, None], _probabilities(y)
    return ((p - q) * (np.log(p) - np.log(q))).sum(axis=2) / 2


def js_divergence(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The Jensen-Shannon divergence, in nats."""
    p, q = _probabilities(x)[:, None], _probabilities(y)
    return (p * np.log(2 * p / (p + q)) + q * np.log(2 * q / (p + q))).sum(axis=2) / 2


def hellinger_distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The Hellinger distance, from 0 to 1."""
    p, q = (np.sqrt(_probabilities(frames, smooth=False)) for frames in (x, y))
    return np.linalg.norm(p[:, None] - q, axis=2) / np.sqrt(2)


def _probabilities(frames: np.ndarray, smooth: bool = True) -> np.ndarray:
    frames = as_frames(frames)
    if (frames < 0).any() or not frames.any(axis=1).all():
        raise InputError("this metric needs probabilities, but a frame has a negative value, or only zeros.")
    epsilon = float(np.finfo(np.promote_types(frames.dtype, np.float32)).eps) if smooth else 0
    p = frames / frames.sum(axis=1, keepdims=True, dtype=np.float64) + epsilon
    return p / p.sum(axis=1, keepdims=True)
