"""Which errors differ by rounding alone. Those tie."""

from decimal import Decimal
from typing import NamedTuple

import numpy as np

FLOAT32_STEP = 2.0**-22  # a store keeps float32, in which two sums of the same terms differ by up to this share
_FEWEST_DIGITS = 3  # shorter numbers were typed, not rounded
_SAMPLE_SIZE = 2000


class Digits(NamedTuple):
    """The most decimals, and the most significant digits, of a file's errors."""

    decimals: int
    significant: int

    @classmethod
    def of(cls, errors: np.ndarray) -> "Digits":
        errors = errors[np.isfinite(errors)]
        sample = errors[:: 1 + len(errors) // _SAMPLE_SIZE]
        numbers = [Decimal(repr(error)).normalize().as_tuple() for error in sample.tolist()]
        return cls(
            decimals=max((-int(number.exponent) for number in numbers), default=0),
            significant=max((len(number.digits) for number in numbers), default=0),
        )

    def last_place(self, largest: float) -> float:
        """Return the value of the last digit that was written, for errors up to `largest`."""
        places = [0.0]
        if self.decimals >= _FEWEST_DIGITS:
            places.append(10.0**-self.decimals)
        if self.significant >= _FEWEST_DIGITS and largest > 0:
            places.append(10.0 ** (np.floor(np.log10(largest)) + 1 - self.significant))
        return max(places)


def tolerance(size: np.ndarray, last_place: np.ndarray | float = 0, n_splits: np.ndarray | int = 1) -> np.ndarray:
    """Return how far rounding can part two equal means of `n_splits` errors of this size."""
    # Three standard deviations of the rounding. It never parts equal means by a whole last place.
    in_a_file = last_place * np.minimum(0.99, 1.25 / np.sqrt(n_splits))
    return FLOAT32_STEP * np.where(np.isfinite(size), np.abs(size), 0) + in_a_file


def tied(values: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
    """Make the values of each column equal where they lie within their tolerance of the next lower one."""
    order = np.argsort(values, axis=0)
    ascending = np.take_along_axis(values, order, axis=0)
    allowed = np.take_along_axis(tolerances, order, axis=0)
    with np.errstate(invalid="ignore"):  # infinity minus infinity
        is_tied = np.diff(ascending, axis=0) <= np.maximum(allowed[:-1], allowed[1:])
    if not is_tied.any():
        return values
    first_of_tie = np.zeros(values.shape, int)
    first_of_tie[1:] = np.where(is_tied, 0, np.arange(1, len(values))[:, None])
    first_of_tie = np.maximum.accumulate(first_of_tie, axis=0)
    result = np.empty_like(values)
    np.put_along_axis(result, order, np.take_along_axis(ascending, first_of_tie, axis=0), axis=0)
    return result


def are_tied(first: float, second: float) -> bool:
    return first == second or abs(first - second) <= FLOAT32_STEP * min(abs(first), abs(second))
