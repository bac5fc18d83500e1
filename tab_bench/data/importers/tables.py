"""Importing one table, or an index of tables. Nothing is stored unless everything could be read."""

import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tab_bench.data.arrays import read_arrays, write_arrays
from tab_bench.data.importers.files import ReadOptions, read_table, table_name
from tab_bench.data.importers.frame import task_from_frame
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import Task, TaskCollection, TaskDescription, add_to_collection, require_own_source
from tab_bench.errors import DamagedFileError, InputError, about, warn
from tab_bench.fileio.text import DelimitedText

_CATEGORICAL_COLUMNS = ("categorical", "integer_coded_categoricals")


def task_from_file(
    path: Path,
    target: str,
    *,
    source: str,
    name: str | None = None,
    task_type: str | None = None,
    categorical: Collection[str] = (),
    drop: Collection[str] = (),
    options: ReadOptions | None = None,
) -> Task:
    desc = TaskDescription(source, table_name(path) if name is None else name)
    with about(path):
        labels = [target] if task_type in ("classification", "binary", "multiclass") else []
        frame = read_table(path, target, options or ReadOptions(), [*categorical, *labels], drop)
        return task_from_frame(desc, frame, target, task_type=task_type, categorical=categorical, drop=drop)


@contextmanager
def tasks_from_index(index: Path, source: str, options: ReadOptions) -> Iterator[list[Task]]:
    """Read every table that `index` lists. Their arrays wait on disk, so memory holds one table at a time."""
    with about(index):
        listing = DelimitedText.read(index, "file")
        rows = list(listing.records(["name", "file", "target", "task_type"], [*_CATEGORICAL_COLUMNS, "drop"]))
        if not rows:
            raise InputError("it lists no table.")
    tasks: dict[TaskDescription, Task] = {}
    with tempfile.TemporaryDirectory(prefix="tab-bench-") as waiting:
        for line, row in rows:
            with about(f"{index}, line {line}"):
                task = task_from_file(
                    index.parent / row["file"],
                    row["target"],
                    source=source,
                    name=row["name"] or None,
                    task_type=row["task_type"].lower() or None,
                    categorical=[name for column in _CATEGORICAL_COLUMNS for name in _split(row[column])],
                    drop=_split(row["drop"]),
                    options=options,
                )
                info, folder = task.task_info, Path(waiting, str(line))
                if info.task_desc in tasks:
                    raise InputError(f"the name {info.task_desc.task_name!r} is listed twice.")
            folder.mkdir()
            write_arrays(folder, task.ds)
            tasks[info.task_desc] = Task(info, read_arrays(folder, info.n_samples, info.tensor_infos, task.ds.names))
        yield list(tasks.values())


def save_tasks(paths: Paths, tasks: Sequence[Task], collection: str | None = None) -> None:
    """Store the tasks that differ from what is there, and add all of them to `collection`."""
    if collection is not None and paths.task_collection(collection).exists():
        TaskCollection.from_name(collection, paths)  # a bad one is refused before anything is stored
    for source in {task.task_info.task_desc.task_source for task in tasks}:
        require_own_source(paths, source, is_abx=False)
    for task in tasks:
        _save_task(paths, task)
    add_to_collection(paths, collection, [task.task_info.task_desc for task in tasks])


def _save_task(paths: Paths, task: Task) -> None:
    desc, old, identity = task.task_info.task_desc, None, task.data_identity()
    with suppress(DamagedFileError):
        old = desc.load_info(paths) if desc.exists_task(paths) else None
    if old is not None:
        same_rows = old.has_sizes_of(task.task_info)  # all that can be known if its arrays are gone
        with suppress(DamagedFileError):
            same_rows = old.data_identity(paths) == identity
            if old.data_identity(paths, check=True) == identity and old.load_task(paths).ds.names == task.ds.names:
                return
        if same_rows:  # they keep their default split and cap
            task = Task(old, task.ds)
        else:
            warn(f"{desc} now has other data. Results on its old rows are stale until `run --rerun` replaces them.")
    task.save(paths)


def _split(cell: str) -> list[str]:
    return [name.strip() for name in re.split("[;,|]", cell) if name.strip()]
