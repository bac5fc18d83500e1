"""Importing an ABX task: from items that lie in files, or from the rows of a table."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tab_bench.abx.item_files import has_spans
from tab_bench.abx.items import Column, Items, Texts
from tab_bench.abx.result import resampled_column
from tab_bench.abx.scoring import task_cells
from tab_bench.abx.task import task_from_options
from tab_bench.data.abx_tasks import AbxTaskInfo
from tab_bench.data.common import ABX, as_list
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import Task, TaskDescription, add_to_collection, list_tasks, select_tasks
from tab_bench.errors import DamagedFileError, InputError, about, warn
from tab_bench.fileio.text import find_column, without_compression
from tab_models.data.data import DictDataset, Names, TensorInfo

_LABEL_OPTIONS = ("by", "across", "all_different")


def import_abx(
    paths: Paths,
    items: Any,
    *,
    name: str | None = None,
    source: str = ABX,
    collection: str | None = None,
    resample: str | None = None,
    **options: Any,
) -> AbxTaskInfo:
    """`items` is an item file or table, a table of features with labels, or the name of a stored table."""
    if options.keys() & {"constraints", "seed"}:
        raise InputError("a stored task has no constraints, which are code, and no seed: its splits are its seeds.")
    is_path = isinstance(items, str | os.PathLike)
    if name is None and not is_path:
        raise InputError("items in memory need a name.")
    is_stored = is_path and not Path(items).exists() and paths.exists() and not _has_file_ending(items)
    stem = Path(items).name if is_stored else without_compression(Path(items)).stem if is_path else name
    desc, ds = TaskDescription(source, str(stem if name is None else name)), None
    if any(d.task_source == source and not isinstance(d.load_info(paths), AbxTaskInfo) for d in list_tasks(paths)):
        raise InputError(f"the source {source!r} holds tables. ABX tasks need one of their own, for pytabkit's sake.")
    if collection is not None:
        paths.task_collection(collection)
    if is_stored or not has_spans(items):
        labels = [column for option in _LABEL_OPTIONS for column in as_list(options.get(option))]
        table = _stored_table(paths, str(items)) if is_stored else _new_table(desc, items, options.get("on"), labels)
        options["on"], items, ds = _split_labels(table, options.get("on"), labels)
    task = task_from_options(items, **options)
    task_cells(task)  # refuses a task without triplets
    info = AbxTaskInfo.of(desc, task, resampled_column(task.settings(), resample and task.items.name_of(resample)), ds)
    with suppress(DamagedFileError):
        if desc.exists_task(paths) and desc.load_info(paths).data_identity(paths) != info.data_identity(paths):
            warn(f"{desc} now has other items or roles. Its results are stale until `run --rerun` replaces them.")
    info.save_with(paths, task, ds)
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


def _new_table(desc: TaskDescription, table: Any, on: str | None, labels: list[str]) -> Task:
    from tab_bench.data.importers.frame import task_from_memory
    from tab_bench.data.importers.tables import task_from_file

    if on is None:
        raise InputError("these are no items with onsets and offsets, but a table. Name its label with --on (on=).")
    if isinstance(table, str | os.PathLike):
        return task_from_file(Path(table), on, source=ABX, task_type="classification", categorical=labels)
    return task_from_memory(desc, table, on, task_type="classification", categorical=labels)


def _split_labels(table: Task, on: str | None, others: Iterable[str]) -> tuple[str, Items, DictDataset]:
    """Return the `on` column, the label columns as items, and the table without them, so that none is embedded."""
    ds, origin = table.ds, str(table.task_info.task_desc)
    names, frame = ds.names or Names.numbered(ds.tensor_infos), ds.to_df()
    with about(origin):
        on, *labels = (find_column(name, [*names.columns, names.target]) for name in (on or names.target, *others))
    if names.target in (on, *labels):
        if not names.labels:
            raise InputError(f"the target of {origin} is a quantity. ABX needs labels: name a categorical column.")
        frame[names.target] = np.array(names.labels, object)[ds.y[:, 0]]
    cells = {name: frame[name].astype(str).where(frame[name].notna(), "").tolist() for name in (on, *labels)}
    items = Items(
        origin, {name: Column.of(Texts.of(own)) for name, own in cells.items()}, None, np.arange(len(ds)), "row"
    )
    cont, cat = ([j for j, name in enumerate(own) if name not in cells] for own in (names.x_cont, names.x_cat))
    if not cont and not cat:
        raise InputError(f"{origin} has no column to embed, besides its labels.")
    kept = replace(
        names,
        columns=[name for name in names.columns if name not in cells],
        x_cont=[names.x_cont[j] for j in cont],
        x_cat=[names.x_cat[j] for j in cat],
        categories=[names.categories[j] for j in cat],
        dtypes={name: dtype for name, dtype in names.dtypes.items() if name not in cells},
    )
    infos = {"x_cont": TensorInfo([len(cont)]), "x_cat": TensorInfo(cat_sizes=[len(c) + 1 for c in kept.categories])}
    tensors = {"x_cont": ds.x_cont[:, cont], "x_cat": ds.x_cat[:, cat], "y": ds.y}
    return on, items, DictDataset(tensors, ds.tensor_infos | infos, names=kept)
