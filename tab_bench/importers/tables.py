"""Importing one table, or an index of tables. Nothing is stored unless everything could be read."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tab_bench.data.arrays import OPTIONAL_ARRAYS, read_arrays, write_arrays
from tab_bench.data.table_file import open_table, write_table
from tab_bench.data.tasks import Task, TaskDescription
from tab_bench.errors import InputError, about
from tab_bench.fileio.text import DelimitedText
from tab_bench.importers.files import read_tables, table_name
from tab_bench.importers.frame import task_from_table
from tab_bench.importers.options import ReadOptions
from tab_bench.importers.roles import Roles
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
