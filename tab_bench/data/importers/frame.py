"""From features and a target to a task: column kinds, category codes and class numbers."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from tab_bench.data.arrays import describe_guides
from tab_bench.data.common import SplitType
from tab_bench.data.tasks import Task, TaskDescription, TaskInfo, ValidationGuide
from tab_bench.errors import InputError, about, count, unknown, warn
from tab_bench.fileio.headers import distinct_names
from tab_bench.fileio.packed import plain
from tab_bench.fileio.unpacking import check_shape
from tab_models.data.data import ColumnNames, DictDataset, TaskType, TensorInfo
from tab_models.data.schema import Level

MAX_GUESSED_CLASSES = 20
_BLOCK_ROWS = 3000
TASK_TYPES = {
    "classification": TaskType.CLASSIFICATION,
    "binary": TaskType.CLASSIFICATION,
    "multiclass": TaskType.CLASSIFICATION,
    "regression": TaskType.REGRESSION,
}


def task_from_xy(
    desc: TaskDescription,
    x: Any,
    y: Any,
    task_type: str | None = None,
    is_categorical: Sequence[bool] | None = None,
    guides: Mapping[str, np.ndarray] | None = None,
    trusts_classes: bool = False,
) -> Task:
    """Make a task from rows of features and their targets, which are paired by position, as are the splits' guides.

    `trusts_classes` keeps a target of which only one of the declared classes occurs.
    """
    features, target = as_frame(x), as_series(y)
    if len(features) != len(target):
        raise InputError(f"X has {count(len(features), 'row')}, but y has {len(target):,}.")
    if isinstance(y, pd.Series) and not features.index.equals(y.index) and set(features.index) == set(y.index):
        warn(f"{desc}: X and y have the same index in another order. Their rows are paired by position.")
    if not features.shape[1]:
        raise InputError("the table has no column besides the target. Name its separator with --separator.")
    check_shape(*features.shape)
    if task_type is not None and task_type not in TASK_TYPES:
        raise unknown("task type", task_type, TASK_TYPES)
    target_name = "y" if target.name is None else str(target.name)
    with about(f"the target {target_name!r}"):
        y_values, labels, has_target = _encode_target(target, task_type and TASK_TYPES[task_type], trusts_classes)
    if task_type is None and len(labels) > 2 and target.dtype.kind in "iuf":
        warn(
            f"{desc}: the {len(labels)} whole numbers in {target_name!r} are taken for classes. If they are amounts, "
            "give --task-type regression."
        )
    if n_dropped := int((~has_target).sum()):
        warn(f"{desc}: dropped {count(n_dropped, 'row')} without a target.")
        features = features[has_target]

    columns = distinct_names(list(map(str, features.columns)))
    numbers: dict[str, np.ndarray] = {}
    codes: dict[str, np.ndarray] = {}
    categories, dtypes, dates = [], {}, []
    for j, (name, (_, column)) in enumerate(zip(columns, features.items(), strict=True)):
        with about(f"column {name!r}"):
            values = None if is_categorical and is_categorical[j] else as_numbers(column)
            if values is None:
                codes[name], levels = _as_codes(column)
                categories.append(levels)
            else:
                numbers[name] = values
                dates += [name] * (column.dtype.kind in "mM")
        if dtype := _plain_dtype(column, name in numbers):
            dtypes[name] = dtype
    x_cont = _side_by_side(numbers, len(features), np.float32)
    for name, own in zip(numbers, x_cont.T, strict=True) if np.isinf(x_cont).any() else ():
        if n_infinite := int(np.isinf(own).sum()):
            warn(f"{desc}: column {name!r} has {count(n_infinite, 'value')} beyond float32, now missing.")
            own[np.isinf(own)] = np.nan
    empty = [name for name, own in zip(numbers, x_cont.T, strict=True) if np.isnan(own[0]) and np.isnan(own).all()]
    empty += [name for name, own in codes.items() if not own.any()]
    if empty:
        warn(f"{desc}: no values in {', '.join(map(repr, empty))}. Kept, but of no use to a model.")

    tensors = {
        "x_cont": x_cont,
        "x_cat": _side_by_side(codes, len(features), np.int32),
        "y": y_values,
    }
    tensor_infos = {
        "x_cont": TensorInfo([len(numbers)]),
        "x_cat": TensorInfo(cat_sizes=[len(levels) + 1 for levels in categories]),
        "y": TensorInfo(cat_sizes=[len(labels)]),
    }
    names = ColumnNames(columns, list(numbers), list(codes), categories, target_name, labels, dtypes, dates)
    ds = DictDataset(tensors, tensor_infos, names=names)
    info = TaskInfo.from_ds(desc, ds, more_info_dict={"n_rows_without_target": n_dropped} if n_dropped else {})
    for split_type, guide in (guides or {}).items():
        _add_split(info, ds, split_type, guide[..., has_target])
    info.guides = describe_guides(ds)
    info.validation_guide = choose_validation_guide(info, ds)
    return Task(info, ds, dropped=[f"{count(n_dropped, 'row')} without a target"] * bool(n_dropped))


def _add_split(info: TaskInfo, ds: DictDataset, split_type: str, guide: np.ndarray) -> None:
    if split_type == SplitType.DEFAULT:
        if guide.all() or not guide.any():
            raise InputError(f"no {'training' if guide.all() else 'test'} row is left that has a target.")
        info.default_split_idx = int(guide.argmax())
        info.declares_test_rows = True
    elif split_type == SplitType.OFFICIAL:
        ds.guides[split_type] = guide
    else:
        unit = "group" if split_type == SplitType.GROUP else "time"
        if n_lacking := int(np.isnan(guide).sum()):
            raise InputError(f"the column of {unit}s is empty in {count(n_lacking, 'row')}. Fill or remove those.")
        units, codes = np.unique(guide, return_inverse=True)
        if len(units) < 3:
            raise InputError(f"the rows have {count(len(units), unit)}. Training, validation and test need 3 or more.")
        ds.guides[split_type] = codes.astype(np.int32)


def choose_validation_guide(info: TaskInfo, ds: DictDataset) -> ValidationGuide | None:
    """Beside given test rows, validation rows follow the times, else the groups. Random ones would be too easy."""
    if not info.declares_test_rows:
        return None
    for split_type in (SplitType.TIME, SplitType.GROUP):
        if split_type in ds.guides:
            n_units = len(np.unique(ds.guides[split_type][: info.default_split_idx]))
            if n_units > 1:
                return ValidationGuide(split_type, n_units)
    return None


def as_frame(x: Any) -> pd.DataFrame:
    if isinstance(x, pd.DataFrame):
        return x
    if hasattr(x, "to_pandas"):
        return x.to_pandas()
    values = x.toarray() if hasattr(x, "toarray") else x if hasattr(x, "shape") else np.array(x, dtype=object)
    if np.ndim(values) != 2:
        raise InputError(f"X must have rows and columns, but its shape is {np.shape(values)}.")
    return pd.DataFrame(values if np.ma.isMaskedArray(values) else np.asarray(values))


def as_series(y: Any) -> pd.Series:
    if isinstance(y, pd.Series | pd.Categorical):
        return pd.Series(y)
    y = y if hasattr(y, "shape") else np.array(y, dtype=object)
    if np.ndim(y) not in (1, 2) or np.shape(y)[1:] not in ((), (1,)):
        raise InputError(f"y must be one column, but its shape is {np.shape(y)}.")
    if isinstance(y, pd.DataFrame):
        return y.iloc[:, 0]
    return pd.Series(np.ravel(y))


def _encode_target(
    target: pd.Series, task_type: str | None, trusts_classes: bool
) -> tuple[np.ndarray, list[Level], np.ndarray]:
    """Return the values and class names of the rows that have a target, and a mask of those rows."""
    numbers = as_numbers(target)
    if task_type is None:
        distinct = np.unique(numbers[np.isfinite(numbers)]) if numbers is not None else np.empty(0)
        are_classes = len(distinct) <= 2 or (len(distinct) <= MAX_GUESSED_CLASSES and (distinct % 1 == 0).all())
        task_type = TaskType.CLASSIFICATION if are_classes else TaskType.REGRESSION
    if task_type == TaskType.CLASSIFICATION:
        codes, labels = _as_codes(target)
        present = codes > 0
        if len(labels) == 1 and trusts_classes and isinstance(target.dtype, pd.CategoricalDtype):
            warn(
                f"of the declared classes of {target.name!r}, only {labels[0]!r} occurs, so there is nothing to learn."
            )
            codes, labels = target.cat.codes.to_numpy(np.int32) + 1, list(map(_level, target.cat.categories))
        if len(labels) < 2:
            raise InputError(
                f"it has one class, {labels[0]!r}, so there is nothing to learn." if labels else "it is empty."
            )
        if len(labels) > max(100, present.sum() / 2):
            raise InputError(
                f"it has {len(labels):,} classes in {present.sum():,} rows. Is it an ID, or a regression target?"
            )
        return codes[present] - 1, labels, present
    if numbers is None:
        codes, levels = _as_codes(target)
        parsed = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").to_numpy(dtype=np.float64)
        if np.isnan(parsed).any():
            raise InputError(f"regression needs numbers, but it holds {levels[np.isnan(parsed).argmax()]!r}.")
        numbers = np.r_[np.nan, parsed][codes]
    with np.errstate(over="ignore"):
        values = numbers.astype(np.float32)
    present = np.isfinite(values)
    if not present.any() or np.ptp(values[present]) == 0:
        raise InputError("it has one value, so there is nothing to learn." if present.any() else "it is empty.")
    return values[present], [], present


def as_numbers(column: pd.Series) -> np.ndarray | None:
    """Return the values, with dates and durations in days, or None for a column of categories."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    if column.dtype == object:
        held = types.infer_dtype(column, skipna=True)
        if held in ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"):
            return column.where(column.notna(), np.nan).to_numpy(dtype=np.float64)
        if held not in ("date", "datetime"):
            return None
        column = pd.to_datetime(column, utc=True)
    if types.is_datetime64_any_dtype(column):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")
    if types.is_timedelta64_dtype(column):
        column = column / pd.Timedelta(days=1).as_unit("s")
    if types.is_complex_dtype(column):
        raise InputError("it holds complex numbers. Drop it, or split it in two.")
    if column.dtype in (np.float64, np.int64):  # spares a copy
        return column.to_numpy()
    return column.to_numpy(dtype=np.float64, na_value=np.nan) if types.is_numeric_dtype(column) else None


def _plain_dtype(column: pd.Series, is_number: bool) -> str | None:
    """Name the dtype that a pipeline's column selectors expect, where that is neither float nor category."""
    if not is_number:
        return "text" if column.dtype.kind == "O" and not _is_declared(column) else None
    dtype = "bool" if types.is_bool_dtype(column) else "int" if types.is_integer_dtype(column) else None
    return None if dtype and column.hasnans else dtype


def _is_declared(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def _as_codes(column: pd.Series) -> tuple[np.ndarray, list[Level]]:
    """Number the used categories from 1: in their declared order, else as numbers if all are, else as text."""
    declared = _is_declared(column)
    try:
        positions, distinct = _factorized(column)
    except (TypeError, NotImplementedError) as error:
        raise InputError("its cells hold lists or other collections. Drop it, or flatten it.") from error
    found = [_level(value) for value in distinct]
    levels = [level for level in dict.fromkeys(found) if level not in ("", "?", np.inf, -np.inf)]
    if not declared:
        numbers = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce")
        order = dict(zip(levels, numbers, strict=True)) if numbers.notna().all() else {}
        levels.sort(key=lambda level: (order.get(level, 0), str(level)))
    code_of = {level: code for code, level in enumerate(levels, start=1)}
    return np.array([*(code_of.get(level, 0) for level in found), 0], dtype=np.int32)[positions], levels


def _factorized(column: pd.Series) -> tuple[np.ndarray, Iterable[Any]]:
    """Categories have their codes already. One that no row has becomes empty text, which is no level."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return pd.factorize(column)
    positions, is_used = column.cat.codes.to_numpy(np.intp), np.zeros(len(column.cat.categories) + 1, bool)
    is_used[positions] = True
    return positions, [level if own else "" for level, own in zip(column.cat.categories, is_used[:-1], strict=True)]


def _level(value: Any) -> Level:
    value = plain(value) if np.isscalar(value) else str(value)
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _side_by_side(columns: dict[str, np.ndarray], n_rows: int, dtype: type) -> np.ndarray:
    """Copying blocks of rows keeps the writes in the CPU's cache."""
    array: np.ndarray = np.empty((n_rows, len(columns)), dtype)

    def copy(start: int) -> None:
        rows = slice(start, start + _BLOCK_ROWS)
        with np.errstate(over="ignore"):
            array[rows] = np.array([column[rows] for column in columns.values()], dtype).T

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(copy, range(0, n_rows if columns else 0, _BLOCK_ROWS)))
    return array
