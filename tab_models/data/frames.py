"""From a user's DataFrame or array to a data set, in the same way at fitting and at predicting."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.utils import check_array

from tab_models.data.data import DictDataset, TensorInfo


class FrameEncoder:
    """Numbers, dates and durations are numeric, and all other columns categorical, as they were at fitting.

    Categories go by their text, so 3, 3.0 and "3" are the same one. A new one counts as missing.
    """

    def __init__(self, x: Any) -> None:
        frame = as_frame(x)
        self._levels = {j: _levels(column) for j, column in enumerate(_columns(frame)) if not _is_numeric(column)}
        sizes = [len(levels) + 1 for levels in self._levels.values()]
        self._infos = {"x_cont": TensorInfo([frame.shape[1] - len(sizes)]), "x_cat": TensorInfo(cat_sizes=sizes)}

    def __call__(self, x: Any, n_classes: int, y: np.ndarray | None = None) -> DictDataset:
        columns = _columns(frame := as_frame(x))
        numbers = [_numbers(column) for j, column in enumerate(columns) if j not in self._levels]
        codes = [_codes(columns[j], levels) for j, levels in self._levels.items()]
        tensors = {
            name: np.reshape(own, (len(own), len(frame))).T for name, own in (("x_cont", numbers), ("x_cat", codes))
        }
        if np.isinf(tensors["x_cont"]).any():
            raise ValueError("X contains infinity, or a value too large for float32.")
        return DictDataset(
            tensors | ({} if y is None else {"y": y}), {**self._infos, "y": TensorInfo(cat_sizes=[n_classes])}
        )


def as_frame(x: Any) -> pd.DataFrame:
    if isinstance(x, pd.DataFrame) and x.size:
        return x
    return (
        x.to_pandas()
        if hasattr(x, "to_pandas")
        else pd.DataFrame(check_array(x, ensure_all_finite="allow-nan", dtype="numeric"))
    )


def _columns(frame: pd.DataFrame) -> list[pd.Series]:
    return [column for _, column in frame.items()]


def _is_time(column: pd.Series) -> bool:
    return types.is_datetime64_any_dtype(column) or types.is_timedelta64_dtype(column)


def _is_numeric(column: pd.Series) -> bool:
    has_fractions = types.infer_dtype(column, skipna=True) in ("floating", "mixed-integer-float", "decimal")
    return types.is_numeric_dtype(column) or _is_time(column) or has_fractions


def _numbers(column: pd.Series) -> np.ndarray:
    if types.is_datetime64_any_dtype(column):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")
    column = column / pd.Timedelta(days=1) if _is_time(column) else pd.to_numeric(column)
    with np.errstate(over="ignore"):
        return column.to_numpy(np.float32, na_value=np.nan)


def _text(value: Any) -> str:
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)


def _levels(column: pd.Series) -> dict[str, int]:
    return {level: code for code, level in enumerate(sorted(set(map(_text, column.dropna().unique()))), start=1)}


def _codes(column: pd.Series, levels: dict[str, int]) -> np.ndarray:
    positions, distinct = pd.factorize(column)
    return np.array([*(levels.get(_text(value), 0) for value in distinct), 0])[positions]
