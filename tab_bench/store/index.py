"""Which results a store holds. The folders are the truth, and `cache/<algorithm>.index` spares reading them.

Our results appear and vanish by a rename, which changes their folder of splits. So once that folder has *settled*, one
look at it vouches for all results in it. Until then, and wherever pytabkit has written, each result's files are looked
at. Only a result whose files have changed is read again.
"""

import os
import stat
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from tab_bench.data.paths import (
    CONFIG_FILE,
    METRICS_FILE,
    OTHER_FILE,
    PREDICTION_FILES,
    RECORD_FILE,
    SUMMARY_FILE,
    Paths,
)
from tab_bench.data.tasks import TaskDescription
from tab_bench.errors import DamagedFileError, InputError
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.store_files import stamp, subfolders
from tab_bench.store.alg_folder import is_ours
from tab_bench.store.columns import AlgResults, Columns, SeriesResults, dump_columns, load_columns, read_summary
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.results import StoredResult, read_result

# By this age a folder cannot change within the same tick of its clock, and results that were not synced are on disk.
SETTLED_AFTER_SECONDS = 60.0
_WORTH_SAVING = 200  # results or folders that the next command is spared; fewer take as long as starting Python
_RESULT_FILES = (METRICS_FILE, OTHER_FILE, RECORD_FILE, *PREDICTION_FILES.values())
_MAX_SPLIT_DIGITS = 9
_SAVED = ("config_stamp", "is_ours", "settled", "settled_summaries", "is_settled", "lone_summaries", "summaries")

Stamps = dict[str, int | None]  # of folders, by their paths below an algorithm's folder. None for one that is absent.
_task = cache(TaskDescription)


@dataclass
class _Entry:
    """What is known of one algorithm."""

    results: AlgResults
    config_stamp: int | None = None  # pytabkit rewrites the config whenever it runs the algorithm
    is_ours: bool = False  # the config is
    settled: Stamps = field(default_factory=dict)  # below `results/`
    settled_summaries: Stamps = field(default_factory=dict)  # below `result_summaries/`
    is_settled: bool = False  # every folder has, so that none needs listing while their stamps hold
    lone_summaries: list[str] = field(default_factory=list)  # folders of summaries whose results are gone
    summaries: dict[str, int] = field(default_factory=dict)  # a stamp of each one with its results, when they agreed
    # Not in the file:
    newer: dict[Series, SeriesResults] = field(default_factory=dict)  # series that have changed since `results`
    n_unsaved: int = 0

    def of_series(self, series: Series) -> SeriesResults | None:
        return self.newer[series] if series in self.newer else self.results.done.get(series)

    def merge(self, all_series: Sequence[Series]) -> None:
        """Let `results` hold these series, as they were last seen."""
        if self.newer or not self.results.done.keys() <= set(all_series):
            done = {series: self.of_series(series) for series in all_series}
            self.results = AlgResults.of({series: results for series, results in done.items() if results})
            self.newer = {}


class Index:
    """Lists results as they are now. It writes nothing until `save`."""

    def __init__(self, paths: Paths, *, use_files: bool = True) -> None:
        self._paths, self._use_files = paths, use_files
        self._entries: dict[str, _Entry] = {}

    def scan(self, alg: str, *, with_values: bool, with_summaries: bool) -> AlgResults:
        """Return an algorithm's results. With summaries, one stands in where a task has no result folder."""
        entry = self._entry(alg, with_values)
        if self._is_unchanged(alg, entry):
            results = entry.results
        else:
            entry = self._entry(alg, with_values=True)
            results = self._walk(alg, entry)
        if with_summaries and entry.lone_summaries:
            results = self._with_lone_summaries(alg, self.with_values(alg, results), entry.lone_summaries)
        elif not with_values:
            results = results.without_values()
        self._drop_values(entry)
        return results

    def scan_task(self, alg: str, task: TaskDescription, n_cv: int) -> dict[Series, SeriesResults]:
        """Return the results of each split type, with their values."""
        entry, done = self._entry(alg, with_values=True), {}
        self._check_config(alg, entry)
        for split_type in subfolders(self._paths.results_alg_task(task, alg, n_cv)):
            series = Series(alg, task, n_cv, split_type)
            self._scan_series(series, entry, {})
            results = entry.of_series(series)
            if results:
                done[series] = results
        return done

    def with_values(self, alg: str, results: AlgResults) -> AlgResults:
        """Add the values to results that were listed without. Their digests find them, whatever has come since."""
        if results.columns.values is not None:
            return results
        entry = self._entry(alg, with_values=True)
        columns = _with_values_of(results.columns, entry.results.columns)
        columns = columns or _with_values_of(results.columns, self._walk(alg, entry).columns)
        if columns is None:
            raise InputError(f"results of {alg} were replaced while they were being read. Try again.")
        self._drop_values(entry)
        return replace(results, columns=columns)

    def is_summarised(self, alg: str, task: TaskDescription, n_cv: int, results: Sequence[SeriesResults]) -> bool:
        """Tell whether the summary is known to agree with these results."""
        known, fold_path = self._entry(alg, with_values=False).summaries, f"{task}/{n_cv}-fold"
        return known.get(fold_path) == self._summary_stamp(alg, fold_path, results)

    def note_summary(self, alg: str, task: TaskDescription, n_cv: int, results: Sequence[SeriesResults]) -> None:
        entry, fold_path = self._entry(alg, with_values=True), f"{task}/{n_cv}-fold"
        entry.summaries[fold_path] = self._summary_stamp(alg, fold_path, results)
        entry.n_unsaved += 1

    def save(self) -> None:
        """Write the files of the algorithms that have changed, unless that would spare the next command little."""
        if sum(entry.n_unsaved for entry in self._entries.values()) >= _WORTH_SAVING:
            for alg in list(self._entries):
                self._save(alg)

    def complete(self, alg: str) -> None:
        """Write an algorithm's file with all its results, as a runner does when it has added some."""
        self._walk(alg, self._entry(alg, with_values=True))
        self._save(alg)

    def _save(self, alg: str) -> None:
        entry = self._entries[alg]
        with suppress(OSError):  # a cache is no reason to refuse a store that is read-only or full
            # The mode is checked as well as tried, because root may write anywhere.
            if entry.n_unsaved and self._use_files and self._paths.base().stat().st_mode & stat.S_IWUSR:
                write_file(self._paths.alg_cache(alg), _dump(entry))
                del self._entries[alg]

    def _entry(self, alg: str, with_values: bool) -> _Entry:
        entry = self._entries.get(alg)
        if entry is None or (with_values and entry.results.columns.values is None):
            entry = self._entries[alg] = self._load(alg, with_values)
        return entry

    def _load(self, alg: str, with_values: bool) -> _Entry:
        path = self._paths.alg_cache(alg)
        with suppress(DamagedFileError, OSError, MemoryError):  # the last from a damaged length
            if self._use_files and path.exists():
                columns, notes = load_columns(path, with_values=with_values)
                series = [Series(alg, _task(source, name), n_cv, kind) for source, name, n_cv, kind in notes["series"]]
                return _Entry(AlgResults(series, columns), **{name: notes[name] for name in _SAVED})
        return _Entry(AlgResults.of({}))

    def _drop_values(self, entry: _Entry) -> None:
        """Values that the file has are not kept, so that a large store's are never all in memory."""
        if not entry.n_unsaved:
            entry.results = entry.results.without_values()

    def _roots(self, alg: str) -> tuple[str, str]:
        return f"{self._paths.results()}/{alg}/", f"{self._paths.result_summaries()}/{alg}/"

    def _is_unchanged(self, alg: str, entry: _Entry) -> bool:
        results_root, summaries_root = self._roots(alg)
        return (
            entry.is_settled
            and entry.config_stamp == stamp(self._paths.alg(alg) / CONFIG_FILE)
            and all(stamp(results_root + path) == known for path, known in entry.settled.items())
            and all(stamp(summaries_root + path) == known for path, known in entry.settled_summaries.items())
        )

    def _check_config(self, alg: str, entry: _Entry) -> None:
        config_stamp = stamp(self._paths.alg(alg) / CONFIG_FILE)
        if config_stamp != entry.config_stamp:
            entry.config_stamp, entry.is_ours = config_stamp, is_ours(self._paths, alg)
            entry.settled, entry.is_settled = {}, False

    def _walk(self, alg: str, entry: _Entry) -> AlgResults:
        """List all folders of an algorithm, and bring its entry up to date."""
        self._check_config(alg, entry)
        results_tree, summaries_tree = map(_Tree, self._roots(alg))
        all_series, covered = [], set()
        unfinished: dict[ResultKey, DamagedFileError] = {}
        for task, n_cv, fold_path in results_tree.fold_folders():
            for split_type in results_tree.subfolders(fold_path):
                series, n_unfinished = Series(alg, task, n_cv, split_type), len(unfinished)
                all_series.append(series)
                results_tree.note(_path_of(series), self._scan_series(series, entry, unfinished))
                if entry.of_series(series) or len(unfinished) > n_unfinished:
                    covered.add(fold_path)
        summaries = [fold_path for _, _, fold_path in summaries_tree.fold_folders()]

        has_new_stamps = results_tree.settled != entry.settled or summaries_tree.settled != entry.settled_summaries
        if has_new_stamps or not entry.results.done.keys() <= set(all_series):
            entry.n_unsaved += len(results_tree.settled) + 1  # the folders that the next command need not list
        entry.settled, entry.settled_summaries = results_tree.settled, summaries_tree.settled
        entry.is_settled = results_tree.is_settled and summaries_tree.is_settled
        entry.lone_summaries = [fold_path for fold_path in summaries if fold_path not in covered]
        entry.merge(all_series)
        return replace(entry.results, unfinished=unfinished) if unfinished else entry.results

    def _scan_series(self, series: Series, entry: _Entry, unfinished: dict[ResultKey, DamagedFileError]) -> "_Look":
        """Bring one series of the entry up to date, and return the look at its folder that this rests on."""
        path = _path_of(series)
        folder = f"{self._paths.results()}/{series.alg}/{path}"
        look = _Look.at(folder)  # before the folder is listed
        if path in entry.settled and entry.settled[path] == look.stamp:
            return replace(look, is_settled=True)
        entry.settled.pop(path, None)
        entry.is_settled = False

        known = entry.of_series(series) or SeriesResults.of({})
        stamps = {split: _files_stamp(f"{folder}/{split}") for split in _splits_in(folder)}  # before any is read
        known_stamps = dict(zip(known.splits, known.columns.rows["stamp"].tolist(), strict=True))
        changed = [split for split in stamps if stamps[split] != known_stamps.get(split)]
        unchanged = stamps.keys() - changed
        read = {split: _read_steadily(ResultKey(series, split), f"{folder}/{split}", unfinished) for split in changed}
        whole = {split: result for split, result in read.items() if result}
        if whole or len(unchanged) < len(known):
            entry.n_unsaved += len(whole) + len(known) - len(unchanged)
            joined = Columns.joined([known.only(unchanged).columns, Columns.of(whole, stamps)])
            known = entry.newer[series] = SeriesResults(joined.take(np.argsort(joined.rows["split"])))

        appear_whole = len(whole) == len(changed) and all(shape.origin for shape in known.shapes)
        return replace(look, is_settled=look.is_settled and appear_whole and entry.is_ours)

    def _with_lone_summaries(self, alg: str, results: AlgResults, fold_paths: Sequence[str]) -> AlgResults:
        done = dict(results.done)
        for fold_path in fold_paths:
            source, name, folds = fold_path.split("/")
            summary = read_summary(self._paths.result_summaries() / alg / fold_path / SUMMARY_FILE)
            for split_type, listed in summary.items():
                done[Series(alg, _task(source, name), int(folds.removesuffix("-fold")), split_type)] = listed
        return AlgResults.of(done, results.unfinished)

    def _summary_stamp(self, alg: str, fold_path: str, results: Sequence[SeriesResults]) -> int:
        numbers = [stamp(f"{self._paths.result_summaries()}/{alg}/{fold_path}/{SUMMARY_FILE}") or 0]
        for of_series in results:
            rows = of_series.columns.rows
            numbers += [zlib.crc32(rows["split"].tobytes()), zlib.crc32(rows["digest"].tobytes())]
        return hash(tuple(numbers))


def fold_folders(root: str) -> Iterator[tuple[TaskDescription, int, str]]:
    """Yield (task, n_cv, relative path) for each `<source>/<task>/<k>-fold` below `root`, which ends in a slash."""
    return _Tree(root).fold_folders()


@dataclass(frozen=True)
class _Look:
    """One look at a folder."""

    stamp: int | None
    is_settled: bool

    @classmethod
    def at(cls, folder: str) -> "_Look":
        folder_stamp = stamp(folder)  # first, so that a change in between makes the folder young
        try:
            status = os.stat(folder)
        except (FileNotFoundError, NotADirectoryError):
            return cls(None, True)
        return cls(folder_stamp, time.time() - max(status.st_ctime, status.st_mtime) >= SETTLED_AFTER_SECONDS)


class _Tree:
    """Lists folders below a root, and remembers the stamps of those that have settled."""

    def __init__(self, root: str) -> None:
        self._root = root
        self.settled: Stamps = {}
        self.is_settled = True

    def fold_folders(self) -> Iterator[tuple[TaskDescription, int, str]]:
        for source in self.subfolders(""):
            for name in self.subfolders(source):
                for folds in self.subfolders(f"{source}/{name}"):
                    n_cv = folds.removesuffix("-fold")
                    if n_cv != folds and n_cv.isdecimal() and not n_cv.startswith("0"):
                        yield _task(source, name), int(n_cv), f"{source}/{name}/{folds}"

    def subfolders(self, path: str) -> list[str]:
        self.note(path, _Look.at(self._root + path))
        return subfolders(self._root + path)

    def note(self, path: str, look: _Look) -> None:
        if look.is_settled:
            self.settled[path] = look.stamp
        else:
            self.is_settled = False


def _dump(entry: _Entry) -> bytes:
    entry.merge(list(dict.fromkeys([*entry.results.done, *entry.newer])))
    series = [(task.task_source, task.task_name, n_cv, kind) for _, task, n_cv, kind in entry.results.series]
    return dump_columns(entry.results.columns, {"series": series, **{name: getattr(entry, name) for name in _SAVED}})


def _path_of(series: Series) -> str:
    return f"{series.task}/{series.n_cv}-fold/{series.split_type}"


def _splits_in(folder: str) -> list[int]:
    try:
        names = os.listdir(folder)
    except FileNotFoundError:  # just moved away
        return []
    numbers = [name for name in names if name.isdecimal() and len(name) <= _MAX_SPLIT_DIGITS]
    return [int(name) for name in numbers if name == str(int(name))]


def _files_stamp(folder: str) -> int:
    return hash(tuple(stamp(f"{folder}/{name}") or 0 for name in _RESULT_FILES))


def _read_steadily(key: ResultKey, folder: str, unfinished: dict[ResultKey, DamagedFileError]) -> StoredResult | None:
    """Read a result, and again if a runner replaced it meanwhile. A damaged one goes into `unfinished`."""
    while True:
        before = stamp(folder)
        if before is None:
            return None
        try:
            result = read_result(folder, key.series.n_cv)
            if stamp(folder) == before:
                return result
        except DamagedFileError as error:
            if stamp(folder) == before:
                unfinished[key] = error
                return None


def _with_values_of(columns: Columns, source: Columns) -> Columns | None:
    """Return None if the source lacks one of the results."""
    wanted, held = columns.rows["digest"], source.rows["digest"]
    if np.array_equal(wanted, held):
        positions = np.arange(len(held))
    elif np.isin(wanted, held).all():
        order = np.argsort(held)
        positions = order[np.searchsorted(held, wanted, sorter=order)]
    else:
        return None
    rows = columns.rows.copy()
    rows["start"] = source.rows["start"][positions]
    return Columns(rows, columns.shapes, source.values)
