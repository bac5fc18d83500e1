"""Checking frames, and copying those that are needed into the layout of the other kernels, in one pass."""

import numpy as np

from tab_bench.abx.kernels.layout import SKIP
from tab_models.compiled.compiler import kernel, reassociating, square_root


@kernel
def copy_frames(raw: np.ndarray, targets: np.ndarray, normalise: int, out: np.ndarray) -> int:
    """Copy each frame to its target row. Return the first that is not finite or could overflow, or else -1."""
    limit = 1e300 if normalise or out.itemsize == 8 else 1e36
    for i in range(len(raw)):
        if targets[i] != SKIP:
            frame = raw[i]
            square = _sum_of_squares(frame)
            if not square < limit:
                return i
            if targets[i] >= 0:
                scale, row = 1 / square_root(square) if normalise and square > 0 else 1.0, out[targets[i]]
                for k in range(len(frame)):
                    row[k] = frame[k] * scale
                for k in range(len(frame), len(row)):
                    row[np.uintp(k)] = 0
    return -1


@reassociating
def _sum_of_squares(frame: np.ndarray) -> float:
    total = 0.0
    for k in range(len(frame)):
        total += np.float64(frame[k]) * np.float64(frame[k])
    return total
