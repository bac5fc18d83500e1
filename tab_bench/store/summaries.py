"""`result_summaries/`, an export of the results for pytabkit, which evaluates nothing else."""

from collections.abc import Iterable, Mapping
from typing import Any

from tab_bench.data.paths import SUMMARY_FILE, Paths
from tab_bench.data.tasks import TaskDescription, TaskInfo
from tab_bench.errors import DamagedFileError, warn
from tab_bench.fileio.atomic import remove_folder, write_file, write_folder
from tab_bench.fileio.store_files import pack
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.moving import SetAside
from tab_bench.store.results import SeriesResults, read_summary
from tab_bench.store.store import AlgResults, Store


def save_summaries(paths: Paths, task_infos: Iterable[TaskInfo], alg_name: str, n_cv: int, rerun: bool = False) -> None:
    """Write the summaries that are missing, or with `rerun` all of them."""
    summariser = Summariser(Store(paths), alg_name)
    for info in task_infos:
        if rerun or not (paths.summary_alg_task(info.task_desc, alg_name, n_cv) / SUMMARY_FILE).exists():
            summariser.refresh(info.task_desc, n_cv)
    summariser.report()


class Summariser:
    """Brings one algorithm's summaries up to date. Those that are so already are not touched."""

    def __init__(self, index: Store, alg: str) -> None:
        self._index, self._paths, self._alg, self._aside = index, index.paths, alg, SetAside(index.paths)

    def refresh(self, task: TaskDescription, n_cv: int) -> AlgResults:
        """Look again after each write: another runner may have added a result, or written an older summary."""
        fold_path = f"{task}/{n_cv}-fold"
        while True:
            results = self._index.scan_task(self._alg, task, n_cv)
            own = list(results.done.values())
            # A summary without any result is all that is left of them.
            if not own or self._index.is_summarised(self._alg, fold_path, own):
                return results
            if not self._write(task, n_cv, {series.split_type: splits for series, splits in results.done.items()}):
                self._index.note_summary(self._alg, fold_path, own)
                return results

    def refresh_all(self, wanted: Iterable[Series], known: AlgResults) -> None:
        """Like `refresh`, for series whose results have just been listed."""
        grouped: dict[tuple[TaskDescription, int], list[SeriesResults]] = {}
        for series, results in known.done.items():
            grouped.setdefault(series[1:3], []).append(results)
        for _, task, n_cv, _ in wanted:
            if not self._index.is_summarised(self._alg, f"{task}/{n_cv}-fold", grouped.get((task, n_cv), ())):
                self.refresh(task, n_cv)

    def report(self) -> None:
        if self._aside.folder.exists():
            where = self._aside.folder
            warn(f"{self._alg}: some summaries listed splits that have no result folder. Copies are in {where}.")

    def _write(self, task: TaskDescription, n_cv: int, by_type: Mapping[str, SeriesResults]) -> bool:
        """Tell whether the summary had to change."""
        paths, alg = self._paths, self._alg
        folder = paths.summary_alg_task(task, alg, n_cv)
        summary = {kind: _summarise(results) for kind, results in sorted(by_type.items()) if results.splits[0] == 0}
        content = pack(summary)
        if not folder.exists():
            if summary:
                write_folder(folder, {SUMMARY_FILE: content})  # pytabkit fails on the folder without the file
            return bool(summary)
        if (folder / SUMMARY_FILE).is_file() and (folder / SUMMARY_FILE).read_bytes() == content:
            return False
        if _has_values_of_its_own(paths, alg, task, n_cv):
            self._aside.copy(folder)
        if summary:
            write_file(folder / SUMMARY_FILE, content)
        else:
            remove_folder(folder)
        return True


def _summarise(results: SeriesResults) -> dict[str, Any]:
    """A summary lists splits by position, so it can hold only those before the first gap, and what they all share."""
    rows = [row.values() for i, (split, row) in enumerate(results.rows()) if split == i]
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
