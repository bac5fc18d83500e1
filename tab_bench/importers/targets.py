"""A table's target: classes or values, and which rows have one."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tab_bench.data.tasks import TaskDescription
from tab_bench.errors import InputError, unknown, warn
from tab_bench.importers.roles import TASK_TYPES
from tab_models.data.data import TaskType
from tab_models.data.frames import as_categorical, as_numbers, codes_among, levels_of
from tab_models.data.schema import Level

MAX_GUESSED_CLASSES = 20


class Target(NamedTuple):
    values: np.ndarray  # for each row: its class, counted from 0, or its number
    labels: list[Level]  # empty for regression
    is_present: np.ndarray


def encode_target(desc: TaskDescription, column: pd.Series, task_type: str | None, *, trusts_classes: bool) -> Target:
    """Without a `task_type`, it is guessed."""
    if task_type is not None and task_type not in TASK_TYPES:
        raise unknown("task type", task_type, TASK_TYPES)
    has_classes = _looks_like_classes(column) if task_type is None else TASK_TYPES[task_type] == TaskType.CLASSIFICATION
    if not has_classes:
        return _values(column)
    target = _classes(column, trusts_classes)
    if task_type is None and len(target.labels) > 2 and column.dtype.kind in "iuf":
        warn(
            f"{desc}: the {len(target.labels)} whole numbers in {column.name!r} are taken for classes. "
            "If they are amounts, give --task-type regression."
        )
    return target


def _looks_like_classes(column: pd.Series) -> bool:
    if column.dtype.kind == "O":
        return True
    numbers = as_numbers(column)
    distinct = pd.unique(numbers[np.isfinite(numbers)])
    return len(distinct) <= 2 or (len(distinct) <= MAX_GUESSED_CLASSES and not (distinct % 1).any())


def _classes(column: pd.Series, trusts_classes: bool) -> Target:
    categorical = as_categorical(column)
    labels = levels_of(categorical)
    if len(labels) == 1 and trusts_classes and len(categorical.cat.categories) > 1:
        warn(f"of the declared classes of {column.name!r}, only {labels[0]!r} occurs, so there is nothing to learn.")
        labels = categorical.cat.categories.tolist()
    if not labels:
        raise InputError("it is empty.")
    if len(labels) == 1:
        raise InputError(f"it has one class, {labels[0]!r}, so there is nothing to learn.")
    codes = codes_among(categorical, labels)
    n_rows = np.count_nonzero(codes)
    if len(labels) > max(100, n_rows / 2):
        raise InputError(f"it has {len(labels):,} classes in {n_rows:,} rows. Is it an ID, or a regression target?")
    return Target(codes - 1, labels, codes > 0)


def _values(column: pd.Series) -> Target:
    if column.dtype.kind == "O":
        categorical = as_categorical(column)
        levels = levels_of(categorical)
        parsed = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").to_numpy(np.float64)
        if np.isnan(parsed).any():
            raise InputError(f"regression needs numbers, but it holds {levels[np.isnan(parsed).argmax()]!r}.")
        numbers = np.r_[np.nan, parsed][codes_among(categorical, levels)]
    else:
        numbers = as_numbers(column)
    is_present = np.abs(numbers) <= np.finfo(np.float32).max
    if not is_present.any():
        raise InputError("it is empty.")
    if numbers[is_present].min() == numbers[is_present].max():
        raise InputError("it has one value, so there is nothing to learn.")
    return Target(numbers, [], is_present)
