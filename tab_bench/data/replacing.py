"""Writing a task under a name that may be taken. Other rows need `replace`, and what they replace is kept."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum, auto
from pathlib import Path

import numpy as np

from tab_bench.data.arrays import ARRAY_NAMES, describe_guides
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo, rows_identity
from tab_bench.errors import DamagedFileError, InputError, warn
from tab_bench.fileio.atomic import staged_folder
from tab_bench.fileio.reading import reading
from tab_bench.store.runners import copy_aside, holding_alone
from tab_models.data.data import DictDataset


class Stored(Enum):
    """What a store has under the name of a new task."""

    NOTHING = auto()
    SAME_ROWS = auto()
    LACKS_TABLE = auto()  # the same arrays, to which the new task adds its table
    OTHER_FORM = auto()  # the same rows, which models would get in another form
    OTHER_SPLITS = auto()  # the same rows, with a split that the new task does not keep
    DAMAGED = auto()  # nothing that can still be read differs from the new task
    OTHER_ROWS = auto()


def look_up(paths: Paths, info: TaskInfo, ds: DictDataset | None) -> Stored:
    desc = info.task_desc
    folder = paths.tasks_task(desc)
    if not desc.exists_task(paths) and not any(folder.glob("*")):
        return Stored.NOTHING
    if ds is not None:
        info = dataclasses.replace(info.with_digests_of(ds), guides=describe_guides(ds))
    with suppress(DamagedFileError):
        if desc.exists_task(paths):
            return _compare(paths, desc.load_info(paths), info, ds)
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
    changes_input = stored not in (Stored.NOTHING, Stored.SAME_ROWS)
    keeps_old = changes_input and stored is not Stored.LACKS_TABLE
    paths.prepare_for_writing()
    with ExitStack() as stack:
        if changes_input:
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
    elif stored is Stored.OTHER_FORM:
        warn(f"{desc} is now read otherwise, so results whose input has changed are stale. The old task is in {place}.")
    elif stored is Stored.OTHER_SPLITS:
        warn(f"{desc} now has other splits. The old task is in {place}.")


def _compare(paths: Paths, old: TaskInfo, new: TaskInfo, ds: DictDataset | None) -> Stored:
    if not old.has_sizes_of(new) or rows_identity(paths, old) != rows_identity(paths, new):
        adds_table = new.table_digests and not old.table_digests and not new.has_weights
        if ds and adds_table and old.array_digests and _is_same_source(old.load_task(paths).ds, ds):
            return Stored.OTHER_FORM
        return Stored.OTHER_ROWS
    keeps_guides = all(new.guides.get(split_type) == guide for split_type, guide in old.guides.items())
    keeps_test_rows = old.default_split_idx in (None, new.default_split_idx)
    keeps_cap = old.max_n_trainval in (None, new.max_n_trainval)
    keeps_splits = keeps_guides and keeps_test_rows and keeps_cap
    if old.table_digests and old.data_identity(paths) != new.data_identity(paths):
        return Stored.OTHER_FORM
    if not keeps_splits:
        return Stored.OTHER_SPLITS
    return Stored.LACKS_TABLE if new.table_digests and not old.table_digests else Stored.SAME_ROWS


def _is_same_source(old: DictDataset, new: DictDataset) -> bool:
    """Tell whether arrays that were imported without their table came from this one.

    Those had no offsets, took amounts for categories, and lacked some levels, such as NA.
    """
    before, now = old.column_names, new.column_names
    if (len(old), before.columns, before.target, before.labels) != (len(new), now.columns, now.target, now.labels):
        return False
    if not _are_close(old.y, new.y.astype(np.float64) + now.target_offset):
        return False
    old_frame, new_frame = old.to_df(), new.changed(table=None).to_df()
    for name in before.x_cont:
        if name not in now.x_cont or not _are_close(old_frame[name].to_numpy(float), new_frame[name].to_numpy(float)):
            return False
    for name in before.x_cat:
        # Rows that had one level must still have one value.
        if (new_frame[name].groupby(old_frame[name], observed=True).nunique() > 1).any():
            return False
    return True


def _are_close(rounded: np.ndarray, exact: np.ndarray) -> bool:
    return np.allclose(rounded, exact, rtol=np.finfo(np.float32).eps, atol=0, equal_nan=True)


def _has_other_arrays(folder: Path, ds: DictDataset) -> bool:
    for name in ARRAY_NAMES:
        path = folder / f"{name}.npy"
        with suppress(DamagedFileError), reading(path):
            if not np.array_equal(np.load(path, allow_pickle=False), ds.tensors[name], equal_nan=True):
                return True
    return False
