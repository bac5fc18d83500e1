"""Writing a task under a name that may be taken. Other rows need `replace`, and what they replace is kept."""

import dataclasses
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np

from tab_bench.data.paths import METRICS_FILE, RECORD_FILE, SUMMARY_FILE, Paths
from tab_bench.data.table_file import file_digest, write_table
from tab_bench.data.task_files import (
    ARRAY_NAMES,
    check_array,
    describe_guides,
    write_arrays,
    write_findings,
    write_names,
)
from tab_bench.data.tasks import Task, TaskInfo
from tab_bench.errors import DamagedFileError, InputError, about, warn
from tab_bench.fileio.atomic import staged_folder
from tab_bench.fileio.store_files import canonical, digest, reading, subfolders, with_unix_lines
from tab_bench.store.runners import copy_aside, holding_alone
from tab_models.data.data import DictDataset

_DERIVED_INPUTS = ("table", "texts", "local_times")


class Stored(Enum):
    """What a store has under the name of a new task."""

    NOTHING = auto()
    SAME_ROWS = auto()
    LACKS_TABLE = auto()  # the same arrays, to which the new task adds its table
    OTHER_FORM = auto()  # the same rows, which models would get in another form
    OTHER_SPLITS = auto()  # the same rows, with a split that the new task does not keep
    DAMAGED = auto()  # nothing that can still be read differs from the new task
    OTHER_ROWS = auto()


def write_task(paths: Paths, task: Task, *, replace: bool) -> None:
    """Write a table as a whole, and give `task` the digests of what was written."""
    ds = task.ds
    with about(task.task_info.task_desc):
        for name in ARRAY_NAMES:
            check_array(ds, name)
    with staged_task(paths, task.task_info, ds, replace) as folder, ThreadPoolExecutor(1) as pool:
        table_file_digest = pool.submit(_write_table, folder, ds)
        write_arrays(folder, ds)
        info = task.task_info.with_digests_of(ds)
        info.guides = describe_guides(ds)
        info.table_file_digest = table_file_digest.result()
        earlier, current = _earlier_results(paths, task.task_info), _rows_digest(paths, info)
        info.earlier_results = {result: rows for result, rows in earlier.items() if rows != current}
        if ds.names:
            write_names(folder, ds.names, has_table=ds.table is not None)
        if task.findings:
            write_findings(folder, task.findings)
        info.write_info_files(folder)
    task.task_info = info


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
        our_inode = folder.stat().st_ino
        place = copy_aside(paths, desc) if keeps_old else None

    another_import_won = paths.tasks_task(desc).stat().st_ino != our_inode
    if another_import_won and look_up(paths, info, ds) is Stored.OTHER_ROWS:
        raise InputError(f"another import has just stored other data as {desc}. Choose another name.")
    if stored is Stored.OTHER_ROWS:
        warn(f"{desc} now has other data, so its results are stale until `run --rerun`. The old task is in {place}.")
    elif stored is Stored.OTHER_FORM:
        warn(f"{desc} is now read otherwise, so results whose input has changed are stale. The old task is in {place}.")
    elif stored is Stored.OTHER_SPLITS:
        warn(f"{desc} now has other splits. The old task is in {place}.")


def rows_identity(paths: Paths, info: TaskInfo) -> dict[str, Any]:
    """Return the part of a task's identity that says which rows it has, whatever models derive from them."""
    return {key: value for key, value in info.data_identity(paths).items() if key not in _DERIVED_INPUTS}


def _compare(paths: Paths, old: TaskInfo, new: TaskInfo, ds: DictDataset | None) -> Stored:
    if not old.has_sizes_of(new) or rows_identity(paths, old) != rows_identity(paths, new):
        adds_table = new.table_digests and not old.table_digests and not new.has_weights
        if ds and adds_table and old.array_digests and _is_same_source(old.load_task(paths).ds, ds):
            return Stored.OTHER_FORM
        return Stored.OTHER_ROWS
    keeps_guides = all(new.guides.get(split_type) == guide for split_type, guide in old.guides.items())
    keeps_test_rows = old.default_split_idx in (None, new.default_split_idx)
    keeps_cap = old.max_n_trainval in (None, new.max_n_trainval)
    if old.table_digests and old.data_identity(paths) != new.data_identity(paths):
        return Stored.OTHER_FORM
    if not (keeps_guides and keeps_test_rows and keeps_cap):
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


def _write_table(folder: Path, ds: DictDataset) -> str | None:
    if ds.table is None:
        return None
    write_table(folder, ds.table.whole())
    return file_digest(folder)


def _rows_digest(paths: Paths, info: TaskInfo) -> str:
    return digest(canonical(rows_identity(paths, info)).encode())


def _earlier_results(paths: Paths, new: TaskInfo) -> dict[str, str]:
    """Tie the results that name no data to the rows that the task has now, before those are replaced."""
    desc, old = new.task_desc, None
    if not desc.exists_task(paths):
        return {}
    try:
        old = desc.load_info(paths)
        rows = _rows_digest(paths, old)
    except DamagedFileError:  # the old rows are gone; if the sizes agree, this import brings them back
        if old is None or old.has_sizes_of(new):
            return old.earlier_results if old else {}
        rows = "unknown"
    digests: list[str] = []
    for alg in subfolders(paths.results()):
        found = (paths.results() / alg / str(desc)).glob(f"*/*/*/{METRICS_FILE}")
        unrecorded = [path for path in found if not path.with_name(RECORD_FILE).exists()]
        digests += [digest(with_unix_lines(path.read_bytes())) for path in unrecorded]
    for alg in subfolders(paths.result_summaries()):
        summaries = (paths.result_summaries() / alg / str(desc)).glob(f"*/{SUMMARY_FILE}")
        digests += [digest(path.read_bytes()) for path in summaries]
    return dict.fromkeys(digests, rows) | old.earlier_results
