"""OpenML's suites, tasks and data sets as our tasks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tab_bench.data.import_tasks import PandasTask
from tab_bench.data.tasks import Task
from tab_bench.errors import InputError, count, some, warn, whole_number
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.packed import digest
from tab_bench.fileio.text import find_column
from tab_bench.importers import openml_api
from tab_bench.importers.batch import Batch, Imported, LeftOut
from tab_bench.importers.downloads import Server
from tab_bench.importers.in_memory import task_from_declared_types
from tab_bench.importers.openml_api import Problem


@dataclass(frozen=True, kw_only=True)
class Steps:
    """pytabkit's steps, in its order. It always drops the rows that lack a number."""

    replaced_tasks: Mapping[int, int] = field(default_factory=dict)
    excluded_names: Collection[str] = ()
    max_rows: int = 500_000
    max_rows_by_name: Mapping[str, int] = field(default_factory=dict)
    standardise: bool = False
    min_rows: int = 1
    max_one_hot_width: int | None = None
    max_n_trainval: int | None = None


def import_openml(
    batch: Batch,
    server: Server,
    *,
    suites: Sequence[int | str] = (),
    task_ids: Sequence[int] = (),
    dataset_ids: Sequence[int] = (),
    target: str | None = None,
    steps: Steps | None = None,
) -> Imported:
    if not (suites or task_ids or dataset_ids):
        raise InputError("name what to import, with --suite, --task or --dataset.")
    if target is not None and (suites or task_ids):
        raise InputError("--target goes with --dataset. A task has its own.")
    own_tasks, datasets = ([whole_number("an id", own, 0) for own in ids] for ids in (task_ids, dataset_ids))
    own_tasks = [own for suite in suites for own in openml_api.suite_tasks(server, suite)] + own_tasks
    items: dict[str, tuple[dict[str, Any], Callable[[], Task]]] = {}
    for task_id in (steps.replaced_tasks.get(own, own) if steps else own for own in own_tasks):
        items[f"OpenML task {task_id}"] = (
            {"openml_task_id": task_id},
            partial(_from_task, batch, server, task_id, steps),
        )
    for own in datasets:
        marks = {"openml_dataset_id": own, "openml_task_id": None, "chosen_target": target}
        items[f"OpenML data set {own}"] = marks, partial(_fetch, batch, server, Problem(own, target), marks, None)
    return batch.run(items)


def _from_task(batch: Batch, server: Server, task_id: int, steps: Steps | None) -> Task:
    """Why a task is left out is remembered, since only its download may show that."""
    memo = batch.paths.left_out(batch.source, f"{task_id}-{digest(repr(steps).encode())}")
    with suppress(OSError):
        raise LeftOut(memo.read_text(errors="replace"))
    try:
        own = openml_api.problem(server, task_id)
        return _fetch(batch, server, own, {"openml_task_id": task_id, "openml_dataset_id": own.dataset_id}, steps)
    except LeftOut as reason:
        if not batch.dry_run:
            write_file(memo, str(reason).encode())
        raise


def _fetch(batch: Batch, server: Server, own: Problem, marks: dict[str, Any], steps: Steps | None) -> Task:
    about_it = openml_api.description(server, own.dataset_id)
    desc = batch.name(about_it.name, marks["openml_task_id"] or own.dataset_id)
    if steps and (about_it.name in steps.excluded_names or desc.task_name.endswith(f"-{marks['openml_task_id']}")):
        raise LeftOut(f"{about_it.name} is excluded by name, or an earlier task has that name")
    if own.target is None and len(about_it.targets) != 1:
        has = f"the targets {some(about_it.targets)}" if about_it.targets else "no default target"
        raise InputError(f"{about_it.name} has {has}. Choose one with --target.")
    frame, ignored = openml_api.table(server, about_it, own.dataset_id)
    target = find_column(own.target or about_it.targets[0], list(frame))
    # The other targets of a multi-target set are not known beforehand.
    unused = {*ignored, *(about_it.targets if own.task_type is None and target in about_it.targets else ())} - {target}
    x, y = frame.loc[:, ~frame.columns.isin([*unused, target])], frame[target]
    task_type = own.task_type or ("regression" if y.dtype.kind in "iufM" else "classification")
    splits = openml_api.official_splits(server, own, len(frame)) if own.splits_url else None
    notes = [f"the column {name}" for name in frame.columns if name in unused]
    if steps:
        x, y = _after(steps, about_it.name, x, y, task_type)
        splits = None if splits is None else splits[:, x.index]
        notes += [f"{count(len(frame) - len(x), 'row')} by the suite's rules"] * (len(x) < len(frame))
    task = task_from_declared_types(desc, x, y, task_type, official_splits=splits, trusts_classes=True)
    info, task.dropped = task.task_info, notes + task.dropped
    width = task.ds.x_cont.shape[1] + sum(1 if n == 3 else n - 1 for n in info.tensor_infos["x_cat"].cat_sizes)
    if steps and width > (steps.max_one_hot_width or width):
        raise LeftOut(f"{about_it.name} has {width:,} columns when one-hot encoded")
    credit = {
        "citation": f"{server.address}/d/{own.dataset_id}",
        "version": about_it.version,
        "licence": about_it.licence,
    }
    info.more_info_dict = (info.more_info_dict or {}) | credit | {k: v for k, v in marks.items() if v is not None}
    info.max_n_trainval = steps.max_n_trainval if steps else None
    for doubt in about_it.doubts:
        warn(f"{desc}: {doubt}")
    return task


def _after(steps: Steps, name: str, x: pd.DataFrame, y: pd.Series, task_type: str) -> tuple[pd.DataFrame, pd.Series]:
    table = PandasTask(x, y if task_type != "regression" else y.astype(np.float64), [False] * x.shape[1], task_type)
    table.remove_missing_cont()
    table.subsample(steps.max_rows_by_name.get(name, steps.max_rows))
    if len(table.x_df) < steps.min_rows:
        raise LeftOut(f"{name} has only {count(len(table.x_df), 'row')} with all their numbers")
    if steps.standardise:
        table.normalize_regression_y()
    return table.x_df, table.y_df
