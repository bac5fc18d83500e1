"""From a table's columns to a data set's arrays, in the same way for an import, at fitting and at predicting."""

import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from tab_models.data.data import DictDataset, TensorInfo
from tab_models.data.levels import as_categorical, codes_among, levels_of
from tab_models.data.numbers import as_numbers, local_seconds, offset_of, side_by_side
from tab_models.data.schema import ColumnNames, Content, Level
from tab_models.data.table import Table
from tab_models.errors import about
from tab_models.reading.rules import Reading

_MOST_PLAIN_LEVELS = 40  # of a column of phrases that is taken for categories alone
_SAMPLED_LEVELS = 1000
# Two words, or a run of letters in a script without spaces: Thai, Japanese or Chinese
_PHRASE = re.compile(r"[^\W\d]{2}\S*\s+(\S+\s+){0,3}\S{0,3}[^\W\d]{2}|[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{5}")


def encode_table(
    frame: pd.DataFrame,
    readings: Mapping[str, Reading],
    *,
    texts: Collection[str] = (),
    categorical: Collection[str] = (),
) -> DictDataset:
    """Return the features in `frame` as a data set without labels. Its `names` say how each column was encoded.

    `texts` are columns of free text, besides those that look like it and are not named as `categorical`.
    """
    columns = _read(frame, readings)
    numeric = {name: column for name, column in columns.items() if not _is_categorical(column)}
    levels = {name: levels_of(column) for name, column in columns.items() if _is_categorical(column)}
    offsets = {name: offset_of(as_numbers(column)) for name, column in numeric.items()}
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
    offset = 0 if labels else offset_of(y, is_target=True)
    return ds.changed(
        tensors=ds.tensors | {"y": (y - offset).astype(np.int32 if labels else np.float32)[:, None]},
        tensor_infos=ds.tensor_infos | {"y": TensorInfo(cat_sizes=[len(labels)])},
        names=replace(ds.column_names, target=name, labels=list(labels), target_offset=offset),
    )


def _read(frame: pd.DataFrame, readings: Mapping[str, Reading]) -> dict[str, pd.Series]:
    def read(name: str) -> pd.Series:
        with about(f"column {name!r}"):
            values = readings[name].read(cells[name])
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
    times = [local_seconds(columns[name]) for name in names.timestamps]
    return DictDataset(
        {"x_cont": side_by_side(numbers, len(frame), np.float32), "x_cat": side_by_side(codes, len(frame), np.int32)},
        {
            "x_cont": TensorInfo([len(numbers)]),
            "x_cat": TensorInfo(cat_sizes=[len(levels) + 1 for levels in names.categories]),
            "y": TensorInfo(cat_sizes=[len(names.labels)]),
        },
        names=names,
        local_times=side_by_side(times, len(frame), np.float64) if times else None,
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
