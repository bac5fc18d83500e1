"""Writing a task under a name that may be taken. Other rows need `replace`, and what they replace is kept."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum, auto
from pathlib import Path

import numpy as np

from tab_bench.data.arrays import ARRAY_NAMES, array_digests, describe_guides
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import DamagedFileError, InputError, warn
from tab_bench.fileio.atomic import staged_folder
from tab_bench.fileio.reading import reading
from tab_bench.store.task_guard import copy_aside, holding_alone
from tab_models.data.data import DictDataset


class Stored(Enum):
    """What a store has under the name of a new task."""

    NOTHING = auto()
    SAME_ROWS = auto()
    OTHER_SPLITS = auto()  # the same rows, with a split that the new task does not keep
    DAMAGED = auto()  # nothing that can still be read differs from the new task
    OTHER_ROWS = auto()


def look_up(paths: Paths, info: TaskInfo, ds: DictDataset | None) -> Stored:
    desc = info.task_desc
    folder = paths.tasks_task(desc)
    if not desc.exists_task(paths) and not any(folder.glob("*")):
        return Stored.NOTHING
    if ds is not None:
        info = dataclasses.replace(info, array_digests=array_digests(ds), guides=describe_guides(ds))
    with suppress(DamagedFileError):
        if desc.exists_task(paths):
            return _compare(paths, desc.load_info(paths), info)
    return Stored.OTHER_ROWS if ds is not None and _has_other_arrays(folder, ds) else Stored.DAMAGED


def require_consent(info: TaskInfo, stored: Stored, replace: bool) -> None:
    if stored is Stored.OTHER_ROWS and not replace:
        raise InputError(
            f"there is a task {info.task_desc} with other data. Choose another name with --name (name=), or give "
            "--replace (replace=True) to set the old task aside."
        )


def require_unused(paths: Paths, info: TaskInfo) -> None:
    with holding_alone(paths, info.task_desc):
        pass


@contextmanager
def staged_task(paths: Paths, info: TaskInfo, ds: DictDataset | None, replace: bool) -> Iterator[Path]:
    """Yield an empty folder that becomes the task if the block ends well."""
    desc = info.task_desc
    stored = look_up(paths, info, ds)
    require_consent(info, stored, replace)
    keeps_old = stored not in (Stored.NOTHING, Stored.SAME_ROWS)
    paths.prepare_for_writing()
    with ExitStack() as stack:
        if keeps_old:
            stack.enter_context(holding_alone(paths, desc))
        # pytabkit takes every entry of a source's folder for a task, so the staging folder lies one level higher.
        staging = staged_folder(paths.tasks_task(desc), replace=stored is not Stored.NOTHING, stage_in=paths.tasks())
        folder = stack.enter_context(staging)
        yield folder
        own_inode = folder.stat().st_ino
        place = copy_aside(paths, desc) if keeps_old else None

    another_import_won = paths.tasks_task(desc).stat().st_ino != own_inode
    if another_import_won and look_up(paths, info, ds) is Stored.OTHER_ROWS:
        raise InputError(f"another import has just stored other data as {desc}. Choose another name.")
    if stored is Stored.OTHER_ROWS:
        warn(f"{desc} now has other data, so its results are stale until `run --rerun`. The old task is in {place}.")
    elif stored is Stored.OTHER_SPLITS:
        warn(f"{desc} now has other splits. The old task is in {place}.")


def _compare(paths: Paths, old: TaskInfo, new: TaskInfo) -> Stored:
    if not old.has_sizes_of(new) or old.data_identity(paths) != new.data_identity(paths):
        return Stored.OTHER_ROWS
    keeps_guides = all(new.guides.get(split_type) == guide for split_type, guide in old.guides.items())
    keeps_test_rows = old.default_split_idx in (None, new.default_split_idx)
    keeps_cap = old.max_n_trainval in (None, new.max_n_trainval)
    return Stored.SAME_ROWS if keeps_guides and keeps_test_rows and keeps_cap else Stored.OTHER_SPLITS


def _has_other_arrays(folder: Path, ds: DictDataset) -> bool:
    for name in ARRAY_NAMES:
        path = folder / f"{name}.npy"
        with suppress(DamagedFileError), reading(path):
            if not np.array_equal(np.load(path, allow_pickle=False), ds.tensors[name], equal_nan=True):
                return True
    return False
