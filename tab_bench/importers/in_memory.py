"""A task from a DataFrame, or from `X` and `y`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tab_bench.data.tasks import Task, TaskDescription
from tab_bench.errors import InputError, about, count, warn
from tab_bench.fileio.headers import distinct_names
from tab_bench.importers.cells import SourceTable
from tab_bench.importers.files import table_from_memory
from tab_bench.importers.frame import task_from_table
from tab_bench.importers.options import ReadOptions
from tab_bench.importers.roles import Roles

_TEXT_TYPES = ("string", "mixed", "mixed-integer")


def task_from_memory(
    desc: TaskDescription, table: Any, target: Any, roles: Roles | None = None, options: ReadOptions | None = None
) -> Task:
    """`table` is anything with rows and columns. `target` names one of those, or has a value for each row."""
    roles, options = roles or Roles(), options or ReadOptions()
    options.warn_of_idle(desc)
    with about(desc):
        frame = as_frame(table)
        if not isinstance(target, str | int):
            frame = _joined(desc, frame, target, dropped=[*roles.drop, *roles.of_rows])
            target = frame.columns[-1]
        source = table_from_memory(frame, roles.columns(str(target)), options)
        was_array = not isinstance(table, pd.DataFrame) and not hasattr(table, "to_pandas")
        return task_from_table(desc, replace(source, was_array=was_array), target, roles)


def task_from_declared_types(
    desc: TaskDescription,
    x: pd.DataFrame,
    y: pd.Series,
    task_type: str,
    is_categorical: Sequence[bool] = (),
    **options: Any,
) -> Task:
    """For a source that states its columns' types, so that text is never read as numbers or dates.

    An index of whole numbers gives the rows' places. `options` are those of `task_from_table`.
    """
    frame = _joined(desc, x, y, dropped=())
    *features, target = frame.columns
    roles = Roles(task_type=task_type, categorical=[features[j] for j in np.flatnonzero(is_categorical)])
    columns = roles.columns(target)
    texts = [name for name in features if pd.api.types.infer_dtype(frame[name]) in _TEXT_TYPES]
    source = table_from_memory(frame, replace(columns, as_labels=[*columns.as_labels, *texts]), ReadOptions())
    if x.index.dtype.kind == "i" and x.index.is_unique:
        source = SourceTable(source.frame.set_axis(x.index.rename(None)), source.readings)
    return task_from_table(desc, source, target, roles, **options)


def as_frame(x: Any) -> pd.DataFrame:
    if isinstance(x, pd.DataFrame):
        return x
    if hasattr(x, "to_pandas"):
        return x.to_pandas()
    if hasattr(x, "toarray"):
        x = x.toarray()
    values = x if hasattr(x, "shape") else np.array(x, dtype=object)
    if np.ndim(values) != 2:
        raise InputError(f"X must have rows and columns, but its shape is {np.shape(values)}.")
    return pd.DataFrame(values if np.ma.isMaskedArray(values) else np.asarray(values)).infer_objects()


def as_series(y: Any) -> pd.Series:
    if isinstance(y, pd.Series | pd.Categorical):
        return pd.Series(y)
    y = y if hasattr(y, "shape") else np.array(y, dtype=object)
    if np.ndim(y) not in (1, 2) or np.shape(y)[1:] not in ((), (1,)):
        raise InputError(f"y must be one column, but its shape is {np.shape(y)}.")
    if isinstance(y, pd.DataFrame):
        return y.iloc[:, 0]
    return pd.Series(np.ravel(y)).infer_objects()


def _joined(desc: TaskDescription, x: pd.DataFrame, y: Any, dropped: Sequence[str]) -> pd.DataFrame:
    """Return `x` with `y` as its last column. Their rows are paired by position."""
    target = as_series(y)
    if len(x) != len(target):
        raise InputError(f"X has {count(len(x), 'row')}, but y has {len(target):,}.")
    if isinstance(y, pd.Series) and not x.index.equals(y.index) and set(x.index) == set(y.index):
        warn(f"{desc}: X and y have the same index in another order. Their rows are paired by position.")
    target = target.rename("y" if target.name is None else str(target.name)).reset_index(drop=True)
    x = x.set_axis(distinct_names(list(map(str, x.columns))), axis=1).reset_index(drop=True)
    if target.name in x and target.name not in dropped and x[target.name].equals(target):
        warn(f"{desc}: X holds the target {target.name!r} too, so that column is left out.")
        x = x.drop(columns=target.name)
    joined = pd.concat([x, target], axis=1)
    return joined.set_axis(distinct_names(list(joined.columns)), axis=1)
