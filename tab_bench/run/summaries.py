"""`result_summaries/`, an export of the results for pytabkit, which evaluates nothing else."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from tab_bench.data.paths import SUMMARY_FILE, Paths
from tab_bench.data.tasks import TaskDescription, TaskInfo
from tab_bench.errors import DamagedFileError, warn
from tab_bench.fileio.atomic import remove_folder, write_file, write_folder
from tab_bench.fileio.packed import pack
from tab_bench.run.index import AlgResults, ResultIndex, StoredResult, read_summary
from tab_bench.run.keys import ResultKey, Series
from tab_bench.run.set_aside import SetAside


def save_summaries(paths: Paths, task_infos: Iterable[TaskInfo], alg_name: str, n_cv: int, rerun: bool = False) -> None:
    """Write the summaries that are missing, or with `rerun` all of them."""
    tasks = [info.task_desc for info in task_infos]
    wanted = [t for t in tasks if rerun or not (paths.summary_alg_task(t, alg_name, n_cv) / SUMMARY_FILE).exists()]
    write_summaries(paths, alg_name, ResultIndex(paths).scan(alg_name), [(task, n_cv) for task in wanted])


def write_summaries(paths: Paths, alg: str, results: AlgResults, wanted: Iterable[tuple[TaskDescription, int]]) -> None:
    """Bring the summaries of these (task, n_cv) up to date. Those that are so already are not touched."""
    grouped: dict[tuple[TaskDescription, int], dict[str, Any]] = {}
    for series, splits in results.done.items():
        grouped.setdefault((series.task, series.n_cv), {})[series.split_type] = splits
    aside = SetAside(paths)
    for task, n_cv in set(wanted):
        if (task, n_cv) not in grouped:
            continue  # a summary without any result is all that is left of them
        folder = paths.summary_alg_task(task, alg, n_cv)
        summary = {kind: _summarise(splits) for kind, splits in sorted(grouped[task, n_cv].items()) if 0 in splits}
        content = pack(summary)
        if not folder.exists():
            if summary:
                write_folder(folder, {SUMMARY_FILE: content})  # pytabkit fails on the folder without the file
            continue
        if (folder / SUMMARY_FILE).is_file() and (folder / SUMMARY_FILE).read_bytes() == content:
            continue
        if _has_values_of_its_own(paths, alg, task, n_cv):
            aside.copy(folder)
        if summary:
            write_file(folder / SUMMARY_FILE, content)
        else:
            remove_folder(folder)
    if aside.folder.exists():
        warn(f"{alg}: some summaries listed splits that have no result folder. Copies are in {aside.folder}.")


def _summarise(splits: Mapping[int, StoredResult]) -> dict[str, Any]:
    """A summary lists splits by position, so it can hold only those before the first gap, and what they all share."""
    rows = [splits[i].values() for i in itertools.takewhile(splits.__contains__, itertools.count())]
    tree: dict[str, Any] = {}
    for key in sorted(set(rows[0]).intersection(*rows)):
        branch = tree
        for name in key[:-1]:
            branch = branch.setdefault(name, {})
        branch[key[-1]] = [row[key] for row in rows]
    return tree


def _has_values_of_its_own(paths: Paths, alg: str, task: TaskDescription, n_cv: int) -> bool:
    try:
        listed = read_summary(paths.summary_alg_task(task, alg, n_cv) / SUMMARY_FILE)
    except DamagedFileError:
        return False
    keys = (ResultKey(Series(alg, task, n_cv, kind), split) for kind, splits in listed.items() for split in splits)
    return any(not key.folder(paths).exists() for key in keys)
