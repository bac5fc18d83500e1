"""Checking frames, and bringing them into the form that a distance needs."""

from dataclasses import dataclass

import numpy as np

from tab_bench.abx.coding import expand
from tab_bench.abx.kernels import KERNELS
from tab_bench.abx.kernels.layout import ANGULAR, CHECK_ONLY, KL, KL_EPSILON, SKIP, padded
from tab_bench.errors import warn

POOLINGS = ("mean", "hamming")
_LARGE = 2.0**60


class BadFrameError(Exception):
    def __init__(self, frame: int, problem: str) -> None:
        self.frame, self.problem = frame, problem


@dataclass(frozen=True)
class Preparation:
    metric: int | None  # None keeps the frames as they are, for a user's own distance
    as_abxpy: bool = False  # in float64, and with ABXpy's rules for zero frames and for KL

    def layout(self, dim: int, dtype: np.dtype, is_pooled: bool = False) -> tuple[int, int, np.dtype]:
        """Return the dimensions, the width of a row, and the dtype of frames that are prepared from such ones."""
        dim += self.as_abxpy and self.metric == ANGULAR
        # Under an offset, float32 lacks the digits in which the means of frames differ.
        needs_float64 = self.metric is not None and (self.as_abxpy or is_pooled)
        dtype = np.dtype(np.float64) if needs_float64 else _as_float(dtype)
        if self.metric == KL:
            width = 2 * padded(dim)
        elif self.metric == ANGULAR and dtype == np.float32:
            width = padded(dim + 2)
        else:
            width = padded(dim)
        return dim, width + 16 * (width % 512 == 0), dtype  # rows a power of two apart would share a few cache sets

    def copy(self, raw: np.ndarray, targets: np.ndarray, out: np.ndarray, written: slice) -> None:
        """Write each frame to its target among the rows `written` of `out`, or raise `BadFrameError`."""
        frames, dim = np.require(raw, _as_float(raw.dtype), ["C", "A"]), raw.shape[1]
        if (bad := KERNELS.call("copying.copy_frames", frames, targets, self.metric == ANGULAR, out)) >= 0:
            is_huge = np.isfinite(frames[bad]).all()
            raise BadFrameError(
                bad, "a frame with values too large to square" if is_huge else "a NaN or infinite frame"
            )
        out = out[written]
        if self.metric == ANGULAR and self.as_abxpy:
            # One more dimension, too small to matter between other frames, puts a zero frame opposite all of them.
            out[:, dim] = np.where(out.any(axis=1), -1 / _LARGE, _LARGE)
        if self.metric == KL:
            _refuse(frames.min(axis=1) < 0, targets, "a negative value, and KL needs probabilities")
            p, epsilon = out[:, :dim], KL_EPSILON
            if self.as_abxpy:
                _refuse(frames.max(axis=1) == 0, targets, "a frame of zeros, and KL needs probabilities")
                p[:] = p / p.sum(axis=1, keepdims=True) + np.finfo(frames.dtype).eps
                p, epsilon = np.divide(p, p.sum(axis=1, keepdims=True), out=p), 0
            elif (np.abs(p.sum(axis=1) - 1) > 0.02).any():
                warn("kl_symmetric is meant for probabilities, but some frames do not sum to 1.")
            out[:, padded(dim) : padded(dim) + dim] = np.log(p + epsilon) / 2

    def check(self, raw: np.ndarray, is_covered: np.ndarray) -> None:
        """Raise `BadFrameError` for a frame that is about to be pooled."""
        _, width, dtype = self.layout(raw.shape[1], raw.dtype, is_pooled=True)
        self.copy(raw, np.where(is_covered, CHECK_ONLY, SKIP), np.empty((0, width), dtype), slice(0))


def _as_float(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def _refuse(is_bad: np.ndarray, targets: np.ndarray, problem: str) -> None:
    if len(bad := np.flatnonzero(is_bad & (targets != SKIP))):
        raise BadFrameError(bad[0], problem)


def pooled(raw: np.ndarray, starts: np.ndarray, stops: np.ndarray, pooling: str) -> np.ndarray:
    """Return one float64 frame for each item: the mean of its frames, perhaps under a Hamming window."""
    lengths = stops - starts
    owners, rows = expand(starts, lengths)
    weights = np.ones(len(rows))
    if pooling == "hamming":
        weights = 0.54 - 0.46 * np.cos(2 * np.pi * (rows - starts[owners]) / np.maximum(lengths - 1, 1)[owners])
    frames = np.require(raw, _as_float(raw.dtype), ["C", "A"])
    means = np.zeros((len(starts), raw.shape[1]))
    KERNELS.call("pooling.weighted_means", frames, starts, stops, weights, means)
    return means
