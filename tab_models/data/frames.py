"""From a table's columns to a data set's arrays, in the same way for an import, at fitting and at predicting."""

import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from tab_models.data.data import DictDataset, Table, TensorInfo, rarer_class
from tab_models.data.schema import ColumnNames, Content, Level
from tab_models.errors import InputError, about
from tab_models.reading.rules import Reading

_MOST_PLAIN_LEVELS = 40  # of a column of phrases that is taken for categories alone
_SAMPLED_LEVELS = 1000
# Two words, or a run of letters in a script without spaces: Thai, Japanese or Chinese
_PHRASE = re.compile(r"[^\W\d]{2}\S*\s+(\S+\s+){0,3}\S{0,3}[^\W\d]{2}|[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{5}")

_NO_LEVELS = ("", np.inf, -np.inf)
_LAST_EXACT = 2**53  # of the whole numbers in float64
_EPOCH = pd.Timestamp("1970-01-01").as_unit("s")
_BLOCK_ROWS = 3000  # that are copied at once
_SAMPLE_ROWS = 10_000  # that decide whether a column lies far from 0
# How many times their spread the values lie from 0. When far, float32 leaves under 4 digits for their differences.
_FAR, _SOMEWHAT_FAR = 1000, 10
_MERGED_SHARE = 0.01  # of a column's distinct values that float32 may merge


def encode_table(
    frame: pd.DataFrame,
    readings: Mapping[str, Reading],
    *,
    texts: Collection[str] = (),
    categorical: Collection[str] = (),
    is_read: bool = False,
) -> DictDataset:
    """Return the features in `frame` as a data set without labels. Its `names` say how each column was encoded.

    `texts` are columns of free text, besides those that look like it and are not named as `categorical`.
    `is_read` says that the readings have been applied already.
    """
    columns = _read(frame, readings, is_read=is_read)
    numeric = {name: column for name, column in columns.items() if not _is_categorical(column)}
    levels = {name: levels_of(column) for name, column in columns.items() if _is_categorical(column)}
    offsets = {name: _offset_of(as_numbers(column)) for name, column in numeric.items()}
    guessed_texts = {name for name in levels if name not in categorical and _is_free_text(frame[name], levels[name])}
    names = ColumnNames(
        columns=list(columns),
        x_cont=list(numeric),
        x_cat=list(levels),
        categories=list(levels.values()),
        target="y",
        labels=[],
        dtypes=_plain_dtypes(frame, columns),
        dates=[name for name, column in numeric.items() if column.dtype.kind in "mM"],
        timestamps=[name for name, column in numeric.items() if column.dtype.kind == "M"],
        texts=[name for name in levels if name in texts or name in guessed_texts],
        offsets={name: offset for name, offset in offsets.items() if offset},
        readings={name: dict(vars(readings[name])) for name in columns},
    )
    ds = _encode(frame, columns, names)
    ds.names = replace(names, contents=_contents(frame, ds))
    return ds


def encode_like(frame: pd.DataFrame, names: ColumnNames) -> DictDataset:
    """Encode further rows as `encode_table` did the first ones. A category that those lacked counts as missing."""
    readings = {name: Reading(**reading) for name, reading in names.readings.items()}
    return _encode(frame, _read(frame, readings), names)


def with_target(ds: DictDataset, y: np.ndarray, labels: Sequence[Level], name: str = "y") -> DictDataset:
    """Add class numbers from 0 with their `labels`, or values with no labels."""
    offset = 0 if labels else _offset_of(y, is_target=True)
    return ds.changed(
        tensors=ds.tensors | {"y": (y - offset).astype(np.int32 if labels else np.float32)[:, None]},
        tensor_infos=ds.tensor_infos | {"y": TensorInfo(cat_sizes=[len(labels)])},
        names=replace(ds.column_names, target=name, labels=list(labels), target_offset=offset),
        positive_class=rarer_class(y, len(labels)),
    )


def _read(frame: pd.DataFrame, readings: Mapping[str, Reading], *, is_read: bool = False) -> dict[str, pd.Series]:
    def read(name: str) -> pd.Series:
        with about(f"column {name!r}"):
            values = cells[name] if is_read else readings[name].read(cells[name])
            return as_categorical(values) if readings[name].kind == "category" else values

    cells = dict(frame.items())
    with ThreadPoolExecutor(2) as pool:
        return dict(zip(cells, pool.map(read, cells), strict=True))


def _encode(frame: pd.DataFrame, columns: Mapping[str, pd.Series], names: ColumnNames) -> DictDataset:
    numbers, codes = [], []
    for name in names.x_cont:
        with about(f"column {name!r}"):
            values = as_numbers(columns[name])
        numbers.append(values - names.offsets[name] if name in names.offsets else values)
    for name, levels in zip(names.x_cat, names.categories, strict=True):
        with about(f"column {name!r}"):
            codes.append(codes_among(columns[name], levels))
    times = [_local_seconds(columns[name]) for name in names.timestamps]
    return DictDataset(
        {"x_cont": _side_by_side(numbers, len(frame), np.float32), "x_cat": _side_by_side(codes, len(frame), np.int32)},
        {
            "x_cont": TensorInfo([len(numbers)]),
            "x_cat": TensorInfo(cat_sizes=[len(levels) + 1 for levels in names.categories]),
            "y": TensorInfo(cat_sizes=[len(names.labels)]),
        },
        names=names,
        local_times=_side_by_side(times, len(frame), np.float64) if times else None,
        table=Table.of(frame),
    )


def _is_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def _is_free_text(cells: pd.Series, levels: Sequence[Any]) -> bool:
    """Many different phrases are. Codes are not, however many, and nor is what the user has declared as categories."""
    if _is_categorical(cells) or len(levels) <= _MOST_PLAIN_LEVELS:
        return False
    sample = levels[:: 1 + len(levels) // _SAMPLED_LEVELS]
    return sum(bool(_PHRASE.search(str(level)[:200])) for level in sample) > len(sample) / 2


def _plain_dtypes(frame: pd.DataFrame, columns: Mapping[str, pd.Series]) -> dict[str, str]:
    """Name the dtypes that are neither float nor category, so that a DataFrame can be rebuilt from the arrays."""
    dtypes = {}
    for name, column in columns.items():
        if _is_categorical(column) and not _is_categorical(frame[name]):
            dtypes[name] = "text"
        elif column.dtype.kind in "biu" and not column.hasnans:
            dtypes[name] = "bool" if column.dtype.kind == "b" else "int"
    return dtypes


def _contents(frame: pd.DataFrame, ds: DictDataset) -> list[str]:
    contents = set()
    for dtype in frame.dtypes:
        if isinstance(dtype, pd.CategoricalDtype):
            contents.add(Content.CATEGORIES)
        elif not types.is_numeric_dtype(dtype):
            contents.add(Content.OTHER)
    if not np.isfinite(ds.x_cont).all():
        contents.add(Content.OTHER if np.isinf(ds.x_cont).any() else Content.GAPS)
    return sorted(contents)


# Categories: their order, their codes, and how a later batch is matched to them


def as_categorical(column: pd.Series) -> pd.Series:
    """Return a Categorical of plain values. A declared order is kept; else they sort as numbers, or else as text."""
    if _is_categorical(column):
        positions, distinct = column.cat.codes.to_numpy(), column.cat.categories
    else:
        try:
            positions, distinct = pd.factorize(column)
        except (TypeError, NotImplementedError) as error:
            raise InputError("its cells hold lists or other collections. Drop it, or flatten it.") from error
    if isinstance(distinct.dtype, pd.StringDtype):  # then a million levels need no Python object each
        is_gap = distinct.isin([""])
    else:
        distinct = pd.Index([_as_level(value) for value in distinct.tolist()], dtype=object)
        is_gap = distinct.isin(_NO_LEVELS)
    level_numbers, levels = pd.factorize(distinct.where(~is_gap))
    order = np.arange(len(levels)) if _is_categorical(column) else _order_of(levels)
    # A gap has the number -1 at each step, and so picks the -1 that is appended.
    code_of_level = np.append(np.argsort(order), -1)
    code_of_distinct = code_of_level[np.append(level_numbers, -1)]
    values = pd.Categorical.from_codes(code_of_distinct[positions], levels[order], validate=False)
    return pd.Series(values, column.index, name=column.name)


def levels_of(column: pd.Series) -> list[Level]:
    """Return the categories that some row has."""
    categories = column.cat.categories
    is_used = np.zeros(len(categories) + 1, bool)  # the last is for gaps
    is_used[column.cat.codes.to_numpy()] = True
    return categories[is_used[:-1]].tolist()


def codes_among(column: pd.Series, levels: Sequence[Level]) -> np.ndarray:
    """Return each row's place among `levels`, from 1, with 0 for a gap or a new category."""
    found = column.cat.categories
    if found.tolist() == levels:
        return column.cat.codes.to_numpy(np.int32) + 1
    known, found = pd.Index(levels, dtype=object), found.astype(object)
    places = known.get_indexer(found)
    is_new = (places < 0) & found.isin(levels_of(column))
    if is_new.any():
        places[is_new] = _places_by_value(found[is_new], known)
    return np.append(places + 1, 0).astype(np.int32)[column.cat.codes.to_numpy()]


def _as_level(value: Any) -> Level:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < _LAST_EXACT else value
    return value if type(value) in (str, int, bool) else str(value)


def _order_of(levels: pd.Index) -> np.ndarray:
    by_text = levels.astype(str).argsort()
    try:
        pd.to_numeric(levels[:1])  # usually fails, and spares converting all
        return by_text[np.argsort(pd.to_numeric(levels[by_text]), kind="stable")]
    except (ValueError, TypeError):
        return by_text


def _places_by_value(found: pd.Index, known: pd.Index) -> list[int]:
    """Match levels that come back in another type, as the postcode `01007` does from a batch that has only digits."""
    places: dict[tuple[bool, Any], list[int]] = {}  # by whether a level is text, and its value
    for place, level in enumerate(known):
        places.setdefault((isinstance(level, str), _value_of(level)), []).append(place)
    if (_are_words(known) and _are_numbers(found)) or (_are_numbers(known) and _are_words(found)):
        raise InputError(f"it holds values such as {found[0]!r}, but in training it had such as {known[0]!r}.")
    matched = []
    for level in found:
        candidates = places.get((not isinstance(level, str), _value_of(level)), [])
        if len(candidates) > 1:
            first, second = known[candidates[:2]]
            raise InputError(f"{level!r} could be {first!r} or {second!r}. Give the column as text, as in training.")
        matched.append(candidates[0] if candidates else -1)
    return matched


def _are_words(levels: pd.Index) -> bool:
    return len(levels) > 0 and all(isinstance(_value_of(level), str) for level in levels)


def _are_numbers(levels: pd.Index) -> bool:
    return len(levels) > 0 and not any(isinstance(level, str) for level in levels)


def _value_of(level: Level) -> Any:
    if not isinstance(level, str):
        return level
    for convert in (int, float):
        try:
            return convert(level)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(level.lower(), level)


# Numbers, timestamps and durations on their way into float32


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


def _local_seconds(timestamps: pd.Series) -> np.ndarray:
    """Return the seconds since 1970 on the clock of the timestamps' own zone, which is what their hour means."""
    elapsed = timestamps.dt.tz_localize(None) - _EPOCH
    return (elapsed / pd.Timedelta(seconds=1).as_unit("s")).to_numpy(np.float64, na_value=np.nan)


def _offset_of(values: np.ndarray, *, is_target: bool = False) -> float:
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


def _side_by_side(columns: Sequence[np.ndarray], n_rows: int, dtype: type) -> np.ndarray:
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
