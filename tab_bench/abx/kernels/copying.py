"""Checking frames, and copying those that are needed into the layout of the other kernels, in one pass."""

import numpy as np

from tab_bench.abx.kernels.layout import SKIP
from tab_models.compiled.compiler import inlined, kernel, reassociating, square_root

_EXPONENT_BITS = 0x7FF << 52
_LENGTH = 2.0**28  # of a float32 frame for the angular distance, within a factor of two


@kernel
def copy_frames(raw: np.ndarray, targets: np.ndarray, for_angles: int, out: np.ndarray) -> int:
    """Copy each frame to its target row. Return the first that is not finite or could overflow, or else -1."""
    limit = 1e300 if for_angles or out.itemsize == 8 else 1e36
    for i in range(len(raw)):
        if targets[i] != SKIP:
            frame = raw[i]
            square = _sum_of_squares(frame)
            if not square < limit:
                return i
            if targets[i] >= 0:
                row = out[targets[i]]
                has_direction = for_angles and square > 0
                inverse_length = 1 / square_root(square) if has_direction else 1.0
                keeps_digits = has_direction and out.itemsize == 4
                scale = _power_of_two_below(_LENGTH * inverse_length) if keeps_digits else inverse_length
                for k in range(len(frame)):
                    row[k] = frame[k] * scale
                for k in range(len(frame), len(row)):
                    row[np.uintp(k)] = 0
                if keeps_digits:
                    row[len(frame)] = inverse_length / scale
                    row[len(frame) + 1] = inverse_length / scale - row[len(frame)]
    return -1


@inlined
def _power_of_two_below(value: float) -> float:
    return np.int64(np.float64(value).view(np.int64) & _EXPONENT_BITS).view(np.float64)


@reassociating
def _sum_of_squares(frame: np.ndarray) -> float:
    total = 0.0
    for k in range(len(frame)):
        total += np.float64(frame[k]) * np.float64(frame[k])
    return total
