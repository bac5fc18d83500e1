"""The Python calls that bring data into a store, and out again. pandas is loaded only when one is used."""

import os
from collections.abc import Collection, Iterable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tab_bench.data.common import ABX, Names, TaskSource, as_list
from tab_bench.data.paths import Store, as_paths
from tab_bench.data.task_files import Finding
from tab_bench.data.tasks import TaskDescription, TaskInfo, select_tasks
from tab_bench.errors import InputError, count, unknown, whole_number
from tab_bench.importers.options import ReadOptions

if TYPE_CHECKING:
    import pandas as pd

    from tab_bench.importers.downloads import Imported

Ids = int | Iterable[int]
_ABX_OPTIONS = ("speaker", "context", "levels", "weighted", "max_size_group", "max_x_across", "all_different")


def import_table(
    table: Any,
    target: Any,
    *,
    name: str | None = None,
    source: str = TaskSource.CUSTOM,
    collection: str | None = None,
    store: Store = None,
    test: str | os.PathLike[str] | None = None,
    replace: bool = False,
    **options: Any,
) -> TaskInfo:
    """Store a file or DataFrame with the name of its target column, or `X` with `y`, as the task `source/name`.

    These options are the command's: `task_type`, `categorical`, `numeric`, `text`, `drop`, `weight`; for splits
    `group`, `time`, `split_column`, `test_value`, and the file `test`; and `encoding`, `header`, `separator`, `sheet`,
    `decimal`, `date_order`, `first_year`, `na_values`. If other rows have the name, `replace` sets those aside; else
    the import is refused.
    """
    from tab_bench.importers.options import Roles
    from tab_bench.importers.saving import save_tasks
    from tab_bench.importers.tables import task_from_file, task_from_memory

    of_reading, of_roles = ([own.name for own in fields(kind)] for kind in (ReadOptions, Roles))
    for option in options.keys() - {*of_reading, *of_roles}:
        raise unknown("option", option, [*of_reading, *of_roles])
    reading = ReadOptions(**{key: value for key, value in options.items() if key in of_reading})
    paths, roles = as_paths(store), Roles(**{key: value for key, value in options.items() if key in of_roles})
    if isinstance(table, str | os.PathLike):
        task = task_from_file(Path(table), target, source, name, roles, reading, None if test is None else Path(test))
    elif name is None:
        raise InputError("a table in memory needs a name.")
    elif test is not None:
        raise InputError("`test` goes with a file. In a table in memory, mark the test rows in a `split_column`.")
    else:
        task = task_from_memory(TaskDescription(source, name), table, target, roles, reading)
    save_tasks(paths, [task], collection, replace=replace)
    return task.task_info.task_desc.load_info(paths)


def load_table(task: str, store: Store = None) -> "pd.DataFrame":
    """Return a task's table as it was imported: its features, its target, and its columns of groups, times and weights.

    The rows are in the task's order, which `export splits` counts. The index is each row's place in the source.
    A task that was stored without its table has it rebuilt from the arrays.
    """
    paths = as_paths(store).require()
    desc, *others = select_tasks(paths, str(task))
    if others:
        raise InputError(f"{task!r} names {count(1 + len(others), 'task')}. Choose one.")
    info = desc.load_info(paths)
    info.data_identity(paths, check=True)
    ds = info.load_task(paths).ds
    if ds.table is not None:
        return ds.table.whole()
    frame, names = ds.to_df(), ds.column_names
    if info.task_kind.has_splits:
        y = ds.y[:, 0]
        frame[names.target] = (
            [names.labels[code] for code in y] if names.labels else y.astype(float) + names.target_offset
        )
    return frame


def import_openml(
    *,
    suite: int | str | None = None,
    tasks: Ids = (),
    datasets: Ids = (),
    target: str | None = None,
    source: str = "openml",
    collection: str | None = None,
    store: Store = None,
    server: str | None = None,
    replace: bool = False,
) -> "Imported":
    """Store an OpenML suite, tasks or data sets. The result has `tasks`, and `failed` with the reasons."""
    from tab_bench.importers import openml
    from tab_bench.importers.downloads import Batch, Server

    batch = Batch(as_paths(store), source, collection, replace=replace)
    suites = [] if suite is None else [suite]
    ids: dict[str, Any] = {"suites": suites, "task_ids": _listed(tasks), "dataset_ids": _listed(datasets)}
    return openml.import_openml(batch, Server(server or openml.ADDRESS), **ids, target=target)


def import_uci(
    ids: Ids,
    *,
    target: str | None = None,
    task_type: str | None = None,
    date_order: str | None = None,
    source: str = "uci",
    collection: str | None = None,
    store: Store = None,
    server: str | None = None,
    replace: bool = False,
) -> "Imported":
    """Store data sets of the UCI repository. The result has `tasks`, and `failed` with the reasons."""
    from tab_bench.importers import uci
    from tab_bench.importers.downloads import Batch, Server

    batch = Batch(as_paths(store), source, collection, replace=replace)
    return uci.import_uci(batch, Server(server or uci.ADDRESS), _listed(ids), target, task_type, date_order)


def import_suite(name: str, *, store: Store = None, server: str | None = None, replace: bool = False) -> "Imported":
    """Store a known suite, such as `openml-cc18` or `meta-test-class`, as the collection of that name."""
    from tab_bench.importers import openml
    from tab_bench.importers.downloads import Batch, Server
    from tab_bench.importers.suites import SUITES

    if (suite := SUITES.get(name := name.lower())) is None:
        raise unknown("suite", name, SUITES)
    if suite.uci_ids:
        return import_uci(suite.uci_ids, collection=name, store=store, server=server, replace=replace)
    batch = Batch(as_paths(store), suite.source, name, replace=replace)
    own_server = Server(server or openml.ADDRESS)
    return openml.import_openml(batch, own_server, suites=suite.openml_suites, steps=suite.steps)


def check_data(store: Store = None, *, tasks: Names = None, n_folds: int = 5) -> dict[str, list[Finding]]:
    """Run the data checks on stored tasks, and return the findings by task."""
    from tab_bench.importers.saving import check_stored

    return check_stored(as_paths(store).require(), as_list(tasks), whole_number("n_folds", n_folds, 1))


def import_abx(
    items: Any,
    on: str | None = None,
    by: Names = None,
    across: Names = None,
    *,
    name: str | None = None,
    source: str = ABX,
    collection: str | None = None,
    resample: str | None = None,
    drop: Collection[str] = (),
    store: Store = None,
    replace: bool = False,
    **options: Any,
) -> TaskInfo:
    """Store an ABX task as `source/name`. `options` are `speaker` and `context`, or those of `abx.Task`.

    `items` is an item file or DataFrame, a table whose other columns transformers will embed, or a stored table's name.
    """
    from tab_bench.kinds import abx_import as abx

    for option in options.keys() - {*_ABX_OPTIONS, "constraints", "seed"}:  # those two have their own message
        raise unknown("option", option, _ABX_OPTIONS)
    where: dict[str, Any] = {"name": name, "source": source, "collection": collection, "resample": resample}
    where["replace"] = replace
    return abx.import_abx(as_paths(store), items, on=on, by=by, across=across, drop=as_list(drop), **where, **options)


def _listed(ids: Any) -> list[Any]:
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
