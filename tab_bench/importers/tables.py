"""Importing one table, or an index of tables. Nothing is stored unless everything could be read."""

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tab_bench.data.table_file import open_table, write_table
from tab_bench.data.task_files import OPTIONAL_ARRAYS, read_arrays, write_arrays
from tab_bench.data.tasks import Task, TaskDescription
from tab_bench.errors import InputError, about, count, some, warn
from tab_bench.fileio import excel
from tab_bench.fileio.text_tables import DelimitedText, distinct_names
from tab_bench.fileio.user_files import ending_of, without_compression
from tab_bench.importers.arff import read_arff
from tab_bench.importers.delimited import read_delimited
from tab_bench.importers.frame import task_from_table
from tab_bench.importers.options import Columns, ReadOptions, Roles
from tab_bench.importers.typed_tables import SourceTable, read_json, read_parquet, read_typed
from tab_models.data.data import DictDataset

_REQUIRED = ("name", "file", "target", "task_type")
_LISTS = ("categorical", "integer_coded_categoricals", "numeric", "text", "drop")
_SINGLES = ("weight", "group", "time", "split_column", "test_value")
_CREDITS = {"source": "citation", "version": "version", "licence": "licence"}  # in a task, `source` is part of its name


def task_from_file(
    path: Path, target: str, source: str, name: str | None, roles: Roles, options: ReadOptions, test: Path | None = None
) -> Task:
    desc = TaskDescription(source, table_name(path) if name is None else name)
    if test and roles.split_column:
        raise InputError("--test and --split-column both give the test rows. Use one of them.")
    with about(path):
        table = read_tables([path, test] if test else [path], roles.columns(str(target)), options)
        return task_from_table(desc, table, target, roles)


@contextmanager
def tasks_from_index(index: Path, source: str, options: ReadOptions) -> Iterator[list[Task]]:
    """Read every table that `index` lists. Their arrays wait on disk, so memory holds one table at a time."""
    with about(index):
        records = DelimitedText.read(index, "file").records(_REQUIRED, [*_LISTS, *_SINGLES, *_CREDITS, "test"])
        if not (rows := [(line, row) for line, row in records if row["task_type"].lower() != "task_type"]):
            raise InputError("it lists no table.")
    tasks: dict[TaskDescription, Task] = {}
    with tempfile.TemporaryDirectory(prefix="tab-bench-") as waiting:
        for line, row in rows:
            with about(f"{index}, line {line}"):
                test = index.parent / row["test"] if row["test"] else None
                path, name = index.parent / row["file"], row["name"] or None
                task = task_from_file(path, row["target"], source, name, _roles(row), options, test)
                info, folder = task.task_info, Path(waiting, str(line))
                if info.task_desc in tasks:
                    raise InputError(f"the name {info.task_desc.task_name!r} is listed twice.")
            info.more_info_dict = (info.more_info_dict or {}) | {
                _CREDITS[key]: row[key] for key in _CREDITS if row[key]
            }
            tasks[info.task_desc] = replace(task, ds=_put_on_disk(task.ds, folder))
        yield list(tasks.values())


def _put_on_disk(ds: DictDataset, folder: Path) -> DictDataset:
    assert ds.table is not None
    folder.mkdir()
    write_arrays(folder, ds)
    write_table(folder, ds.table.whole())
    optional = [name for name in OPTIONAL_ARRAYS if getattr(ds, name) is not None]
    mapped = read_arrays(folder, len(ds), ds.tensor_infos, guides=ds.guides, optional=optional)
    mapped.names, mapped.table = ds.names, replace(open_table(folder), remembers=False)
    return mapped


def _roles(row: dict[str, str]) -> Roles:
    lists = {key: [name.strip() for name in re.split("[;,|]", row[key]) if name.strip()] for key in _LISTS}
    return Roles(
        task_type=row["task_type"].lower() or None,
        categorical=lists["categorical"] + lists["integer_coded_categoricals"],
        numeric=lists["numeric"],
        text=lists["text"],
        drop=lists["drop"],
        **{key: row[key] or None for key in _SINGLES},
    )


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


_PARQUET = (".parquet", ".pq")
_TYPED_READERS: dict[str, Callable[[Path, ReadOptions], pd.DataFrame]] = {
    **dict.fromkeys(_PARQUET, lambda path, _: read_parquet(path)),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), lambda path, options: read_json(path, options.encoding)),
    **dict.fromkeys(
        (".arff", ".sparse_arff"), lambda path, options: read_arff(path, options.encoding, options.first_year)
    ),
}


def table_name(path: Path) -> str:
    """Return `adult` for `adult.csv.gz`."""
    return without_compression(path).stem


def table_from_memory(frame: pd.DataFrame, columns: Columns, options: ReadOptions) -> SourceTable:
    """The table keeps its own types, and the readings say what its text means."""
    names = pd.Index(distinct_names(list(map(str, frame.columns))))
    names = names.where(~names.duplicated(), [f"unnamed_{j}" for j in range(len(names))])  # blank ones may repeat
    frame = frame.set_axis(names, axis=1).set_axis(pd.RangeIndex(len(frame)))
    return SourceTable(frame, read_typed(frame, columns, options))


def read_tables(paths: Sequence[Path], columns: Columns, options: ReadOptions) -> SourceTable:
    """Return the rows of a file, and below them those of its test file, all read in one way."""
    readers = {_TYPED_READERS.get(ending_of(path)) for path in paths}
    if len(readers) > 1:
        raise InputError(f"{paths[-1]} has another format. Save both files in the same one.")
    n_workbooks, read = sum(ending_of(path) in excel.ENDINGS for path in paths), readers.pop()
    is_text = n_workbooks < len(paths) and ending_of(paths[0]) not in _PARQUET
    options.warn_of_idle(paths[0], is_text=is_text, is_delimited=is_text and read is None, is_workbook=n_workbooks > 0)
    try:
        if read is None:
            return read_delimited(paths, columns, options)
        parts = [read(paths[0], options)]
        for path in paths[1:]:
            with about(path):
                parts.append(_like(read(path, options), parts[0]))
        return replace(table_from_memory(_stacked(parts), columns, options), n_test=sum(map(len, parts[1:])))
    except MemoryError:
        raise InputError("the table does not fit into the memory that is left. Import a sample of its rows.") from None


def _like(part: pd.DataFrame, first: pd.DataFrame) -> pd.DataFrame:
    if odd := sorted(map(str, {*part.columns} ^ {*first.columns})):
        raise InputError(f"only one of the files has the columns {some(odd)}.")
    return part[first.columns]


def _stacked(parts: list[pd.DataFrame]) -> pd.DataFrame:
    if len(parts) == 1:
        return parts[0]
    for name in parts[0].select_dtypes("category"):  # or they would lose their declared order
        levels = dict.fromkeys(level for part in parts for level in part[name].astype("category").cat.categories)
        for part in parts:
            part[name] = part[name].astype(object).astype(pd.CategoricalDtype(list(levels)))
    return pd.concat(parts, ignore_index=True)
