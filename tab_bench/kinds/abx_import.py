"""Importing an ABX task: from items that lie in files, or from the rows of a table."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tab_bench.abx.item_files import has_spans, read_items
from tab_bench.abx.items import Column, Items, Texts
from tab_bench.abx.result import resampled_column
from tab_bench.abx.scoring import task_cells
from tab_bench.abx.task import task_from_options
from tab_bench.data.common import TaskSource, as_list
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import Task, TaskDescription, select_tasks
from tab_bench.errors import InputError, about
from tab_bench.fileio.text_tables import find_column
from tab_bench.fileio.user_files import ending_of, without_compression
from tab_bench.importers.options import ReadAs, ReadOptions, Roles
from tab_bench.importers.saving import add_to_collection, require_room
from tab_bench.importers.tables import as_frame, read_tables, task_from_memory
from tab_bench.kinds.abx import KIND, AbxTaskInfo
from tab_models.data.data import DictDataset, TensorInfo

_LABEL_OPTIONS = ("by", "across", "all_different")
_FILE_ENDINGS = (".item", ".csv", ".tsv", ".jsonl", ".parquet")
_EXACT_IN_FLOAT32 = 2**24


def import_abx(
    paths: Paths,
    items: Any,
    *,
    name: str | None = None,
    source: str = TaskSource.ABX,
    collection: str | None = None,
    resample: str | None = None,
    drop: Collection[str] = (),
    replace: bool = False,
    **options: Any,
) -> AbxTaskInfo:
    """`items` is an item file or table, a table of features with labels, or the name of a stored table."""
    desc = TaskDescription(source, _task_name(paths, items, name))
    require_room(paths, source, collection, KIND)
    for option in ("on", *_LABEL_OPTIONS):  # a DataFrame's columns may be numbers
        given = options.get(option)
        if given is not None:
            options[option] = str(given) if np.isscalar(given) else list(map(str, given))
    labels = [column for option in _LABEL_OPTIONS for column in as_list(options.get(option))]
    ds = None
    if _is_stored(paths, items):
        options["on"], items, ds = _split_stored(_stored_table(paths, str(items)), options.get("on"), labels, drop)
    elif not has_spans(items):
        items, ds = _split_new(desc, items, options.get("on"), labels, drop)
    elif drop:
        raise InputError("only a table has columns to drop, and these items lie in files.")
    task = task_from_options(items, **options)
    task_cells(task)  # refuses a task without triplets
    resample = resampled_column(task.settings(), resample and task.items.name_of(resample))
    info = AbxTaskInfo.of(desc, task, resample, ds)
    info.save_with(paths, task, ds, replace)
    add_to_collection(paths, collection, [desc])
    return info


def _task_name(paths: Paths, items: Any, name: str | None) -> str:
    is_path = isinstance(items, str | os.PathLike)
    if not (is_path or isinstance(items, Mapping) or hasattr(items, "columns")):
        raise InputError(
            f"items are a path, a DataFrame or a mapping of columns, not {type(items).__name__}. "
            "Put X and its labels into one DataFrame."
        )
    if name is not None:
        return str(name)
    if not is_path:
        raise InputError("items in memory need a name.")
    return Path(items).name if _is_stored(paths, items) else without_compression(Path(items)).stem


def _is_stored(paths: Paths, items: Any) -> bool:
    if not isinstance(items, str | os.PathLike) or Path(items).exists():
        return False
    return paths.exists() and ending_of(Path(items)) not in _FILE_ENDINGS


def _stored_table(paths: Paths, name: str) -> Task:
    with about(f"there is no file {name}"):
        first, *others = select_tasks(paths, name)
    if others or not first.task_kind(paths).has_splits:
        raise InputError(f"{name!r} must name one table of the store.")
    info = first.load_info(paths)
    info.data_identity(paths, check=True)
    return info.load_task(paths)


def _split_new(
    desc: TaskDescription, table: Any, on: Any, others: Sequence[str], drop: Collection[str]
) -> tuple[Items, DictDataset | None]:
    """Return the labels as items, read as in an item file, and the other columns as a table if there are any."""
    if not isinstance(on, str):
        raise InputError("these are no items with onsets and offsets, but a table. Name one label with --on (on=).")
    is_path = isinstance(table, str | os.PathLike)
    origin = str(table if is_path else desc)
    with about(origin):
        if is_path:
            read_as = dict.fromkeys(drop, ReadAs.LABELS) | dict.fromkeys([on, *others], ReadAs.KEYS)
            frame = read_tables([Path(table)], on, read_as, ReadOptions()).frame
        elif isinstance(table, Mapping) and len({np.shape(column) for column in table.values()}) > 1:
            raise InputError("its columns differ in length, or one has several dimensions.")
        else:
            frame = pd.DataFrame(table) if isinstance(table, Mapping) else as_frame(table)
        frame = frame.rename(columns=str).reset_index(drop=True)
        labels, dropped = _find_all([on, *others], list(frame)), _find_all(drop, list(frame))
    items = dataclasses.replace(read_items(frame[list(dict.fromkeys(labels))]), origin=origin)
    features = frame.drop(columns=[*labels, *dropped])
    if features.empty:
        return items, None
    # A table needs a target, which nothing reads here.
    task = task_from_memory(desc, features, np.arange(len(frame)), Roles(task_type="regression"))
    return items, task.ds.changed(table=None, local_times=None)


def _split_stored(
    table: Task, on: str | None, others: Sequence[str], drop: Collection[str]
) -> tuple[str, Items, DictDataset | None]:
    """Return the `on` column, the label columns as items, and the table without them, so that none is embedded."""
    ds, origin = table.ds, str(table.task_info.task_desc)
    names, frame = ds.column_names, ds.to_df()
    with about(origin):
        labels = _find_all([on or names.target, *others], [*names.columns, names.target])
        dropped = _find_all(drop, names.columns)
    if names.target in labels:
        if not names.labels:
            raise InputError(f"the target of {origin} is a quantity. ABX needs labels: name a categorical column.")
        frame[names.target] = np.array(names.labels, object)[ds.y[:, 0]]
    columns = {}
    for name in labels:
        column = frame[name]
        if name in names.x_cont and ds.table is None and column.abs().max() >= _EXACT_IN_FLOAT32:
            raise InputError(
                f"{origin} holds {name!r} as float32, which merges numbers this large. "
                f"Import the table with --categorical {name}."
            )
        columns[name] = Column.of(Texts.of(column.astype(str).where(column.notna(), "").tolist()))
    items = Items(origin, columns, None, np.arange(len(ds)), "row")
    return labels[0], items, _without_columns(ds, {*labels, *dropped})


def _without_columns(ds: DictDataset, left_out: Collection[str]) -> DictDataset | None:
    """Return None if no feature is left."""
    names = ds.column_names
    cont = [j for j, name in enumerate(names.x_cont) if name not in left_out]
    cat = [j for j, name in enumerate(names.x_cat) if name not in left_out]
    if not cont and not cat:
        return None
    kept = dataclasses.replace(
        names,
        columns=[name for name in names.columns if name not in left_out],
        x_cont=[names.x_cont[j] for j in cont],
        x_cat=[names.x_cat[j] for j in cat],
        categories=[names.categories[j] for j in cat],
        dtypes={name: dtype for name, dtype in names.dtypes.items() if name not in left_out},
    )
    cat_sizes = [len(levels) + 1 for levels in kept.categories]
    infos = {"x_cont": TensorInfo([len(cont)]), "x_cat": TensorInfo(cat_sizes=cat_sizes)}
    tensors = {"x_cont": ds.x_cont[:, cont], "x_cat": ds.x_cat[:, cat], "y": ds.y}
    return DictDataset(tensors, ds.tensor_infos | infos, names=kept)


def _find_all(names: Collection[str], columns: Sequence[str]) -> list[str]:
    return [find_column(str(name), columns) for name in names]
