"""Columns of numbers, timestamps and durations on their way into float32."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from pandas.api import types

from tab_models.errors import InputError

_EPOCH = pd.Timestamp("1970-01-01").as_unit("s")
_BLOCK_ROWS = 3000
_SAMPLE_ROWS = 10_000
# How many times their spread the values lie from 0. When far, float32 leaves under 4 digits for their differences.
_FAR, _SOMEWHAT_FAR = 1000, 10
_MERGED_SHARE = 0.01


def as_numbers(column: pd.Series) -> np.ndarray:
    """Return int64 or float64 values, with timestamps as days since 1970 in UTC, and durations in days."""
    if types.is_datetime64_any_dtype(column):
        column = (column.dt.tz_convert(None) if column.dt.tz else column) - _EPOCH
    if types.is_timedelta64_dtype(column):
        column = column / pd.Timedelta(days=1).as_unit("s")
    if types.is_complex_dtype(column):
        raise InputError("it holds complex numbers. Drop it, or split it in two.")
    if column.dtype.kind == "i" and not column.hasnans:
        return column.to_numpy(np.int64)
    if column.dtype == np.float64:  # spares a copy
        return column.to_numpy()
    return column.to_numpy(np.float64, na_value=np.nan)


def local_seconds(timestamps: pd.Series) -> np.ndarray:
    """Return the seconds since 1970 on the clock of the timestamps' own zone, which is what their hour means."""
    elapsed = timestamps.dt.tz_localize(None) - _EPOCH
    return (elapsed / pd.Timedelta(seconds=1).as_unit("s")).to_numpy(np.float64, na_value=np.nan)


def offset_of(values: np.ndarray, *, is_target: bool = False) -> float:
    """Return the median if float32 would flatten the values with it, and else 0.

    A feature that float32 holds exactly needs no offset. A target does, since its predictions lie between its values.
    """
    sample = _finite(values[:: 1 + len(values) // _SAMPLE_ROWS])
    if not len(sample):
        return 0
    least, low, median, high, most = np.quantile(sample, [0, 0.25, 0.5, 0.75, 1], method="lower").tolist()
    spread = high - low or most - least
    if not spread or abs(median) <= _SOMEWHAT_FAR * spread:
        return 0
    values = _finite(values)
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    if abs(median) > _FAR * spread:
        return median if is_target or (rounded != values).any() else 0
    n_distinct = len(np.unique(values))
    return median if n_distinct - len(np.unique(rounded)) > _MERGED_SHARE * n_distinct else 0


def side_by_side(columns: Sequence[np.ndarray], n_rows: int, dtype: type) -> np.ndarray:
    """Return (rows, columns). Copying blocks of rows keeps the writes in the CPU's cache."""
    array: np.ndarray = np.empty((n_rows, len(columns)), dtype)

    def copy(start: int) -> None:
        rows = slice(start, start + _BLOCK_ROWS)
        with np.errstate(over="ignore"):
            array[rows] = np.array([column[rows] for column in columns], dtype).T

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(copy, range(0, n_rows if columns else 0, _BLOCK_ROWS)))
    return array


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]
