"""Importing an ABX task: from items that lie in files, or from the rows of a table."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tab_bench.abx.item_files import has_spans, read_items
from tab_bench.abx.items import Column, Items, Texts
from tab_bench.abx.result import resampled_column
from tab_bench.abx.scoring import task_cells
from tab_bench.abx.task import task_from_options
from tab_bench.data.common import ABX, as_list
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import Task, TaskDescription, add_to_collection, require_source_of, select_tasks
from tab_bench.errors import InputError, about
from tab_bench.fileio.text_tables import find_column
from tab_bench.fileio.user_files import without_compression
from tab_bench.kinds.abx import KIND, AbxTaskInfo
from tab_models.data.data import DictDataset, TensorInfo

_LABEL_OPTIONS = ("by", "across", "all_different")
_EXACT_IN_FLOAT32 = 2**24


def import_abx(
    paths: Paths,
    items: Any,
    *,
    name: str | None = None,
    source: str = ABX,
    collection: str | None = None,
    resample: str | None = None,
    drop: Collection[str] = (),
    replace: bool = False,
    **options: Any,
) -> AbxTaskInfo:
    """`items` is an item file or table, a table of features with labels, or the name of a stored table."""
    if options.keys() & {"constraints", "seed"}:
        raise InputError("a stored task has no constraints, which are code, and no seed: its splits are its seeds.")
    is_path = isinstance(items, str | os.PathLike)
    if not (is_path or isinstance(items, Mapping) or hasattr(items, "columns")):
        raise InputError(
            f"items are a path, a DataFrame or a mapping of columns, not {type(items).__name__}. "
            "Put X and its labels into one DataFrame."
        )
    if name is None and not is_path:
        raise InputError("items in memory need a name.")
    is_stored = is_path and not Path(items).exists() and paths.exists() and not _has_file_ending(items)
    stem = Path(items).name if is_stored else without_compression(Path(items)).stem if is_path else name
    desc, ds = TaskDescription(source, str(stem if name is None else name)), None
    require_source_of(KIND, paths, source)
    if collection is not None:
        paths.task_collection(collection)
    for option in ("on", *_LABEL_OPTIONS):  # a DataFrame's columns may be numbers
        if (given := options.get(option)) is not None:
            options[option] = str(given) if np.isscalar(given) else list(map(str, given))
    labels = [column for option in _LABEL_OPTIONS for column in as_list(options.get(option))]
    if is_stored:
        options["on"], items, ds = _split_stored(_stored_table(paths, str(items)), options.get("on"), labels, drop)
    elif not has_spans(items):
        items, ds = _split_new(desc, items, options.get("on"), labels, drop)
    elif drop:
        raise InputError("only a table has columns to drop, and these items lie in files.")
    task = task_from_options(items, **options)
    task_cells(task)  # refuses a task without triplets
    info = AbxTaskInfo.of(desc, task, resampled_column(task.settings(), resample and task.items.name_of(resample)), ds)
    info.save_with(paths, task, ds, replace)
    add_to_collection(paths, collection, [desc])
    return info


def _has_file_ending(name: str | os.PathLike[str]) -> bool:
    return without_compression(Path(name)).suffix.lower() in (".item", ".csv", ".tsv", ".jsonl", ".parquet")


def _stored_table(paths: Paths, name: str) -> Task:
    with about(f"there is no file {name}"):
        first, *others = select_tasks(paths, name)
    if others or isinstance(info := first.load_info(paths), AbxTaskInfo):
        raise InputError(f"{name!r} must name one table of the store.")
    info.data_identity(paths, check=True)
    return info.load_task(paths)


def _split_new(
    desc: TaskDescription, table: Any, on: Any, others: Sequence[str], drop: Collection[str]
) -> tuple[Items, DictDataset | None]:
    """Return the labels as items, read as in an item file, and the other columns as a table if there are any."""
    import pandas as pd

    from tab_bench.importers.options import ReadAs, ReadOptions, Roles
    from tab_bench.importers.tables import as_frame, read_tables, task_from_memory

    if not isinstance(on, str):
        raise InputError("these are no items with onsets and offsets, but a table. Name one label with --on (on=).")
    is_path = isinstance(table, str | os.PathLike)
    with about(origin := str(table if is_path else desc)):
        if is_path:
            frame = read_tables(
                [Path(table)],
                on,
                dict.fromkeys(drop, ReadAs.LABELS) | dict.fromkeys([on, *others], ReadAs.KEYS),
                ReadOptions(),
            ).frame
        elif isinstance(table, Mapping) and len({np.shape(column) for column in table.values()}) > 1:
            raise InputError("its columns differ in length, or one has several dimensions.")
        else:
            frame = pd.DataFrame(table) if isinstance(table, Mapping) else as_frame(table)
        frame = frame.rename(columns=str).reset_index(drop=True)
        labels, dropped = ([find_column(str(name), list(frame)) for name in own] for own in ((on, *others), drop))
    items = dataclasses.replace(read_items(frame[list(dict.fromkeys(labels))]), origin=origin)
    if (features := frame.drop(columns=[*labels, *dropped])).empty:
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
        on, *labels = (find_column(str(name), [*names.columns, names.target]) for name in (on or names.target, *others))
        left_out = {on, *labels, *(find_column(str(name), names.columns) for name in drop)}
    if names.target in (on, *labels):
        if not names.labels:
            raise InputError(f"the target of {origin} is a quantity. ABX needs labels: name a categorical column.")
        frame[names.target] = np.array(names.labels, object)[ds.y[:, 0]]
    for name in {on, *labels} & {*names.x_cont}:
        if ds.table is None and frame[name].abs().max() >= _EXACT_IN_FLOAT32:
            raise InputError(
                f"{origin} holds {name!r} as float32, which merges numbers this large. "
                f"Import the table with --categorical {name}."
            )
    cells = {name: frame[name].astype(str).where(frame[name].notna(), "").tolist() for name in (on, *labels)}
    items = Items(
        origin, {name: Column.of(Texts.of(own)) for name, own in cells.items()}, None, np.arange(len(ds)), "row"
    )
    cont, cat = ([j for j, name in enumerate(own) if name not in left_out] for own in (names.x_cont, names.x_cat))
    if not cont and not cat:
        return on, items, None
    kept = dataclasses.replace(
        names,
        columns=[name for name in names.columns if name not in left_out],
        x_cont=[names.x_cont[j] for j in cont],
        x_cat=[names.x_cat[j] for j in cat],
        categories=[names.categories[j] for j in cat],
        dtypes={name: dtype for name, dtype in names.dtypes.items() if name not in left_out},
    )
    infos = {"x_cont": TensorInfo([len(cont)]), "x_cat": TensorInfo(cat_sizes=[len(c) + 1 for c in kept.categories])}
    tensors = {"x_cont": ds.x_cont[:, cont], "x_cat": ds.x_cat[:, cat], "y": ds.y}
    return on, items, DictDataset(tensors, ds.tensor_infos | infos, names=kept)
