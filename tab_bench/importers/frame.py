"""From a table and the roles of its columns to a task."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from tab_bench.data.common import SplitType
from tab_bench.data.table_file import storable
from tab_bench.data.tasks import Task, TaskDescription, TaskInfo
from tab_bench.errors import InputError, about, count, some, warn
from tab_bench.fileio.text import find_column
from tab_bench.fileio.unpacking import check_shape
from tab_bench.formatting.tables import number_ranges
from tab_bench.importers.cells import SourceTable
from tab_bench.importers.declared_splits import add_splits, guides_of
from tab_bench.importers.roles import Roles
from tab_bench.importers.targets import encode_target
from tab_models.data.data import DictDataset, Table, TaskType
from tab_models.data.frames import as_categorical, as_numbers, encode_table, with_target


def task_from_table(
    desc: TaskDescription,
    source: SourceTable,
    target: str | int,
    roles: Roles,
    *,
    official_splits: np.ndarray | None = None,
    trusts_classes: bool = False,
) -> Task:
    """`official_splits` is (splits, rows). `trusts_classes` keeps a target of which only one declared class occurs."""
    columns = list(source.frame.columns)
    target, roles = find_column(str(target), columns), roles.among(columns)
    unused = {*roles.drop, *roles.of_rows}
    if target in unused:
        raise InputError(f"the target {target!r} cannot be dropped, nor tell the splits or the weights.")
    features = [name for name in columns if name not in unused and name != target]
    if not features:
        raise InputError("the table has no column besides the target. Name its separator with --separator.")
    check_shape(len(source.frame), len(features))

    with about(f"the target {target!r}"):
        task_type = roles.task_type or (TaskType.CLASSIFICATION if target in roles.categorical else None)
        if task_type is None and source.readings[target].unit:  # amounts, however few
            task_type = TaskType.REGRESSION
        y = encode_target(desc, source.values_of(target), task_type, trusts_classes=trusts_classes)
    guides = guides_of(source, roles)
    if official_splits is not None:
        guides[SplitType.OFFICIAL] = official_splits
    rows = np.flatnonzero(y.is_present)
    if SplitType.DEFAULT in guides:  # pytabkit wants the test rows last
        rows = rows[np.argsort(guides[SplitType.DEFAULT][rows], kind="stable")]

    kept = {*features, target, *roles.of_rows, roles.time}
    table = _table_to_keep(source, [name for name in columns if name in kept], rows, {*roles.categorical} - {target})
    ds = encode_table(table[features], source.readings, texts=roles.text, categorical=roles.categorical)
    ds = with_target(ds, y.values[rows], y.labels, target)
    ds.table = Table.of(table)
    ds.names = replace(ds.column_names, group=roles.group, weight=roles.weight, was_array=source.was_array)
    if roles.weight is not None:
        with about(f"the weights in {roles.weight!r}"):
            ds.weights = _weights(source.values_of(roles.weight).iloc[rows])
    _mend_numbers(desc, ds)

    info = TaskInfo.from_ds(desc, ds)
    add_splits(info, ds, {split_type: guide[..., rows] for split_type, guide in guides.items()})
    dropped = [*source.dropped, *(f"the column {name}" for name in columns if name in unused - {roles.weight})]
    if len(rows) < len(source.frame):
        places = source.frame.index[~y.is_present]
        info.more_info_dict = {"n_rows_without_target": len(places)}
        dropped.append(_rows_without_target(desc, places))
    return Task(info, ds, dropped=dropped)


def _table_to_keep(source: SourceTable, names: list[str], rows: np.ndarray, codes: Collection[str]) -> pd.DataFrame:
    """Columns of numbers that the user has declared as `codes` get the dtype `category`."""
    table = source.frame[names]
    if not np.array_equal(rows, np.arange(len(table))):
        table = table.take(rows)
    changed = {}
    for name, dtype in table.dtypes.items():
        with about(f"column {name!r}"):
            if name in codes and dtype.kind in "biuf":
                column = as_categorical(source.readings[name].read(table[name]))
                changed[name] = storable(column.cat.rename_categories(pd.Index(column.cat.categories.tolist())))
            elif dtype.kind == "O" or isinstance(dtype, pd.SparseDtype):
                changed[name] = storable(table[name])
    unchanged = table.drop(columns=list(changed))
    return pd.concat([unchanged, pd.DataFrame(changed, table.index, copy=False)], axis=1)[names]


def _weights(column: pd.Series) -> np.ndarray:
    if column.dtype.kind not in "biuf":
        raise InputError("they are no numbers.")
    weights = as_numbers(column).astype(np.float64)
    is_bad = ~np.isfinite(weights) | (weights < 0)
    if is_bad.any():
        first = int(is_bad.argmax())
        raise InputError(
            f"{count(int(is_bad.sum()), 'row')} lack a weight of 0 or more. "
            f"The first is data row {column.index[first] + 1:,}, with {weights[first]:g}."
        )
    if not weights.any():
        raise InputError("all are 0.")
    return weights


def _mend_numbers(desc: TaskDescription, ds: DictDataset) -> None:
    """Make infinite values missing, and point out columns without values."""
    names = ds.column_names
    if np.isinf(ds.x_cont).any():
        for name, values in zip(names.x_cont, ds.x_cont.T, strict=True):
            is_infinite = np.isinf(values)
            if is_infinite.any():
                warn(
                    f"{desc}: column {name!r} has {count(int(is_infinite.sum()), 'value')} beyond float32, now missing."
                )
                values[is_infinite] = np.nan
    starts_empty = np.flatnonzero(np.isnan(ds.x_cont[0]))
    empty = [names.x_cont[j] for j in starts_empty if np.isnan(ds.x_cont[:, j]).all()]
    empty += [name for name, levels in zip(names.x_cat, names.categories, strict=True) if not levels]
    if empty:
        warn(f"{desc}: no values in {', '.join(map(repr, empty))}. Kept, but of no use to a model.")


def _rows_without_target(desc: TaskDescription, places: pd.Index) -> str:
    rows, ranges = count(len(places), "row"), number_ranges(sorted(places + 1)).split(",")
    noun = "data row" if len(places) == 1 else "data rows"
    warn(f"{desc}: dropped {rows} without a target ({noun} {some(ranges, 10)}).")
    return f"{rows} without a target ({noun} {', '.join(ranges)})"
