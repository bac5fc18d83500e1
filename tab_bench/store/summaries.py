"""`result_summaries/`, an export of the results for pytabkit, which evaluates nothing else."""

from collections.abc import Iterable, Mapping
from typing import Any

from tab_bench.data.paths import SUMMARY_FILE, Paths
from tab_bench.data.tasks import TaskDescription, TaskInfo
from tab_bench.errors import DamagedFileError, warn
from tab_bench.fileio.atomic import remove_folder, write_file, write_folder
from tab_bench.fileio.store_files import pack
from tab_bench.store.columns import AlgResults, SeriesResults, read_summary
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.moving import SetAside
from tab_bench.store.store import Store


def save_summaries(paths: Paths, task_infos: Iterable[TaskInfo], alg_name: str, n_cv: int, rerun: bool = False) -> None:
    """Write an algorithm's summaries, which pytabkit reads. A run does that by itself.

    Parameters
    ----------
    paths : Paths
        The store.
    task_infos : iterable of TaskInfo
        The tasks to summarise.
    alg_name : str
        The algorithm.
    n_cv : int
        The number of folds of its results.
    rerun : bool, default False
        Whether to renew summaries that exist. Otherwise only the missing ones are written.
    """
    summariser = Summariser(Store(paths), alg_name)
    for info in task_infos:
        if rerun or not (paths.summary_alg_task(info.task_desc, alg_name, n_cv) / SUMMARY_FILE).exists():
            summariser.refresh(info.task_desc, n_cv)
    summariser.report()


class Summariser:
    """Brings one algorithm's summaries up to date. Those that are so already are not touched."""

    def __init__(self, store: Store, alg: str) -> None:
        self._index, self._paths, self._alg = store.index, store.paths, alg
        self._aside = SetAside(store.paths)

    def refresh(self, task: TaskDescription, n_cv: int) -> dict[Series, SeriesResults]:
        """Return the results that the summary now agrees with."""
        # Look again after each write: another runner may have added a result, or written an older summary.
        while True:
            done = self._index.scan_task(self._alg, task, n_cv)
            results = list(done.values())
            # A summary without any result is all that is left of them, so it stays.
            if not done or self._index.is_summarised(self._alg, task, n_cv, results):
                return done
            if not self._write(task, n_cv, done):
                self._index.note_summary(self._alg, task, n_cv, results)
                return done

    def refresh_all(self, all_series: Iterable[Series], known: AlgResults) -> None:
        """Like `refresh`, for series whose results have just been listed."""
        by_summary: dict[tuple[TaskDescription, int], list[SeriesResults]] = {}
        for series, results in known.done.items():
            by_summary.setdefault((series.task, series.n_cv), []).append(results)
        for _, task, n_cv, _ in all_series:
            if not self._index.is_summarised(self._alg, task, n_cv, by_summary.get((task, n_cv), ())):
                self.refresh(task, n_cv)

    def report(self) -> None:
        where = self._aside.folder
        if where.exists():
            warn(f"{self._alg}: some summaries listed splits that have no result folder. Copies are in {where}.")

    def _write(self, task: TaskDescription, n_cv: int, done: Mapping[Series, SeriesResults]) -> bool:
        """Tell whether the summary had to change."""
        folder = self._paths.summary_alg_task(task, self._alg, n_cv)
        summary = {series.split_type: _summarise(done[series]) for series in sorted(done) if 0 in done[series]}
        content = pack(summary)
        if not folder.exists():
            if summary:
                write_folder(folder, {SUMMARY_FILE: content})  # pytabkit fails on the folder without the file
            return bool(summary)
        if (folder / SUMMARY_FILE).is_file() and (folder / SUMMARY_FILE).read_bytes() == content:
            return False
        if self._lists_absent_results(task, n_cv):
            self._aside.copy(folder)
        if summary:
            write_file(folder / SUMMARY_FILE, content)
        else:
            remove_folder(folder)
        return True

    def _lists_absent_results(self, task: TaskDescription, n_cv: int) -> bool:
        try:
            listed = read_summary(self._paths.summary_alg_task(task, self._alg, n_cv) / SUMMARY_FILE)
        except DamagedFileError:
            return False
        return any(
            not ResultKey(Series(self._alg, task, n_cv, split_type), split).folder(self._paths).exists()
            for split_type, splits in listed.items()
            for split in splits
        )


def _summarise(results: SeriesResults) -> dict[str, Any]:
    """A summary lists splits by position, so it can hold only those before the first gap, and what they all share."""
    by_split = [results[split].values() for position, split in enumerate(results) if split == position]
    tree: dict[str, Any] = {}
    for key in sorted(set(by_split[0]).intersection(*by_split)):
        branch = tree
        for name in key[:-1]:
            branch = branch.setdefault(name, {})
        branch[key.metric] = [values[key] for values in by_split]
    return tree
