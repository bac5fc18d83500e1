"""The roles of a table's columns, and the splits that some of them give."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tab_bench.data.common import SplitType, as_list
from tab_bench.data.importers.cells import hints_for
from tab_bench.data.importers.files import SourceTable, table_from_memory
from tab_bench.data.importers.frame import TASK_TYPES, as_frame, as_numbers, as_series, task_from_xy
from tab_bench.data.importers.options import Columns, ReadOptions
from tab_bench.data.tasks import Task, TaskDescription
from tab_bench.errors import InputError, about, count, some, warn
from tab_bench.fileio.text import find_column
from tab_models.data.data import TaskType
from tab_models.reading.rules import choose_reading


@dataclass(frozen=True, kw_only=True)
class Roles:
    task_type: str | None = None
    categorical: Collection[str] = ()
    numeric: Collection[str] = ()
    drop: Collection[str] = ()
    group: str | None = None
    time: str | None = None
    split_column: str | None = None
    test_value: str | None = None

    def __post_init__(self) -> None:
        for name in ("categorical", "numeric", "drop"):
            object.__setattr__(self, name, [str(column) for column in as_list(getattr(self, name))])
        categorical = {name.strip().casefold() for name in self.categorical}
        if both := [name for name in self.numeric if name.strip().casefold() in categorical]:
            raise InputError(f"column {both[0]!r} is given as both categorical and numeric. Choose one.")
        if self.test_value is not None and self.split_column is None:
            raise InputError("--test-value needs the column that holds it. Name that with --split-column.")

    @property
    def has_classes(self) -> bool:
        return TASK_TYPES.get(self.task_type or "") == TaskType.CLASSIFICATION

    @property
    def of_splits(self) -> list[str]:
        """The columns that tell where a row goes, and so are no features."""
        return [str(name) for name in (self.group, self.split_column) if name is not None]

    def columns(self, target: str | None) -> Columns:
        unread = [name for name in self.drop if name.strip().casefold() != str(self.time).strip().casefold()]
        labels = [target] if target is not None and self.has_classes else []
        return Columns(target, [*self.categorical, *unread, *labels], self.numeric, self.of_splits)


def task_from_memory(
    desc: TaskDescription, table: Any, target: Any, roles: Roles | None = None, options: ReadOptions | None = None
) -> Task:
    """Like `task_from_frame`, for anything with rows and columns. Numbers and dates held as text become numbers."""
    roles, options, is_name = roles or Roles(), options or ReadOptions(), isinstance(target, str | int)
    options.warn_of_idle(desc)
    with about(desc):
        frame = as_frame(table)
        source = table_from_memory(frame, roles.columns(str(target) if is_name else None), options)
        source.frame.index = frame.index  # X and y may share it
        if not is_name and not roles.has_classes:
            series = as_series(target)
            series = choose_reading(series, hints_for(options, is_typed=True, is_numeric=False)).read(series)
            by_position = not isinstance(target, pd.Series | pd.DataFrame) and len(series) == len(frame)
            target = series.set_axis(frame.index) if by_position else series
        return task_from_table(desc, source, target, roles)


def task_from_table(desc: TaskDescription, table: SourceTable, target: Any, roles: Roles) -> Task:
    frame = table.frame.copy(deep=False)
    unused = {find_column(name, list(frame)) for name in roles.drop if name != roles.time}
    for name, reading in table.readings.items():
        if frame[name].dtype.kind in "Ob" and (name not in unused or reading.kind != "category"):
            with about(f"column {name!r}"):
                frame[name] = reading.read(frame[name])
    frame.attrs["dropped"] = table.dropped
    return task_from_frame(desc, frame, target, roles, table.n_test)


def task_from_frame(desc: TaskDescription, frame: pd.DataFrame, target: Any, roles: Roles, n_test: int = 0) -> Task:
    """The target is the name of a column, or the values themselves. The last `n_test` rows come from a test file."""
    columns, task_type = [str(name) for name in frame.columns], roles.task_type
    dropped, flagged = (
        {find_column(name, columns) for name in own} for own in ([*roles.drop, *roles.of_splits], roles.categorical)
    )
    notes = [*frame.attrs.get("dropped", ()), *(f"the column {name}" for name in columns if name in dropped)]
    if isinstance(target, str | int):
        name = find_column(str(target), columns)
        if name in dropped:
            raise InputError(f"the target {name!r} cannot be dropped, nor tell the splits.")
        if name in flagged:
            task_type = task_type or TaskType.CLASSIFICATION
        target = frame.iloc[:, columns.index(name)]
        dropped.add(name)
    elif (name := str(getattr(target, "name", ""))) in {*columns} - dropped and frame.iloc[
        :, columns.index(name)
    ].equals(target):
        warn(f"{desc}: X holds the target {name!r} too, so that column is left out.")
        dropped.add(name)
    kept = [j for j, name in enumerate(columns) if name not in dropped]
    features, guides = frame.iloc[:, kept], _guides(frame, columns, roles, n_test)
    if SplitType.DEFAULT in guides and len(target) == len(frame):  # pytabkit wants the test rows last
        order = np.argsort(guides[SplitType.DEFAULT], kind="stable")
        features, target = features.iloc[order], as_series(target).iloc[order]
        guides = {name: own[order] for name, own in guides.items()}
    task = task_from_xy(desc, features, target, task_type, [columns[j] in flagged for j in kept], guides)
    task.dropped = notes + task.dropped
    return task


def _guides(frame: pd.DataFrame, columns: list[str], roles: Roles, n_test: int) -> dict[str, np.ndarray]:
    """Return, by split type, what tells each row's place. NaN is a row that lacks it."""

    def cells(name: str) -> pd.Series:
        return frame.iloc[:, columns.index(find_column(str(name), columns))]

    guides = {SplitType.DEFAULT: np.arange(len(frame)) >= len(frame) - n_test} if n_test else {}
    if roles.split_column is not None:
        with about(f"column {roles.split_column!r}"):
            guides[SplitType.DEFAULT] = _are_test_rows(cells(roles.split_column), roles.test_value)
    if roles.group is not None:
        codes = pd.factorize(cells(roles.group))[0]
        guides[SplitType.GROUP] = np.where(codes < 0, np.nan, codes)
    if roles.time is not None:
        if (times := as_numbers(cells(roles.time))) is None:
            raise InputError(f"the column of times, {roles.time!r}, holds neither dates nor numbers.")
        guides[SplitType.TIME] = times
    return guides


def _are_test_rows(cells: pd.Series, test_value: str | None) -> np.ndarray:
    def folded(value: object) -> str:
        return str(value).strip().casefold().removesuffix(".0")

    codes, values = pd.factorize(cells)
    if n_empty := int((codes < 0).sum()):
        raise InputError(f"{count(n_empty, 'row')} lack a value, so they are neither training nor test rows.")
    is_test = np.array([folded(value) == folded("test" if test_value is None else test_value) for value in values])
    if not is_test.any():
        raise InputError(f"it holds {some(sorted(map(str, values)))}. Say which one marks test rows with --test-value.")
    return is_test[codes]
