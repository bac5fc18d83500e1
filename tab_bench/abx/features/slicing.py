"""Which frames of its file an item has."""

from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from tab_bench.abx.items import Spans
from tab_bench.errors import InputError

_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
_FAR = 2.0**52


def parse_frequency(frequency: Any) -> Fraction:
    """Take frames a second as a number, a decimal or a ratio. A float means the decimal that it prints as."""
    text = str(frequency).strip().lower().removesuffix("hz")
    try:
        if 1e-9 < float(text.partition("/")[0]) < 1e12 and (rate := Fraction(text)) > 0:
            return rate
    except (ValueError, ZeroDivisionError):
        pass
    raise InputError(f"the frequency must be a positive number of frames a second, such as 50, got {frequency!r}.")


def frames_at(rate: Fraction, spans: Spans) -> np.ndarray:
    """Return (2, items) starts and stops of the frames whose centres, (i + 1/2) / rate, are from onset to offset."""
    positions = np.clip(spans.times * float(rate) - 0.5, -_FAR, _FAR)
    ends = np.array([np.ceil(positions[0]), np.floor(positions[1]) + 1], np.int64)
    # Floats decide all but the times that lie on a centre, or nearly so.
    nearest = np.rint(positions)
    is_close = np.abs(positions - nearest) < 1e-9 * (1 + np.abs(positions))
    sides = np.zeros(positions.shape, np.int64)
    times, first, inverse = np.unique(spans.times[is_close], return_index=True, return_inverse=True)
    frames = nearest[is_close][first].tolist()
    found = [_side(repr(time), frame, rate) for time, frame in zip(times.tolist(), frames, strict=True)]
    sides[is_close] = np.array(found, np.int64)[inverse]
    for place, text in spans.exact.items():
        if is_close[place]:
            sides[place] = _side(text, nearest[place], rate)
    return np.where(is_close, nearest.astype(np.int64) + np.array([sides[0] > 0, sides[1] >= 0]), ends)


def _side(time: str, frame: float, rate: Fraction) -> int:
    """Return -1, 0 or 1 for a time before, at or after a frame's centre."""
    return int(_EXACT.multiply(Decimal(time), 2 * rate.numerator).compare((2 * int(frame) + 1) * rate.denominator))


def frames_between(centres: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `frames_at`, by comparing floats with stored centres."""
    return centres.searchsorted(times[0], "left"), centres.searchsorted(times[1], "right")
