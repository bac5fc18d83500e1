"""Which results a store holds. The result folders are the truth, and the cache only spares parsing them."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from zlib import crc32

from tab_bench.data.paths import METRICS_FILE, OTHER_FILE, PREDICTION_FILES, RECORD_FILE, SUMMARY_FILE, Paths
from tab_bench.data.tasks import TaskDescription, TaskInfo
from tab_bench.errors import DamagedFileError
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.store_files import canonical, stamp, subfolders
from tab_bench.machine.files import OpenFolder
from tab_bench.store.alg_folder import read_config
from tab_bench.store.index import AlgCache, Entry
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.results import SeriesResults, StoredResult, inputs_digest, read_result, read_summary

_RESULT_FILES = tuple(f"/{name}" for name in (METRICS_FILE, OTHER_FILE, RECORD_FILE, *PREDICTION_FILES.values()))
_WORTH_CACHING = 200  # results parsed; fewer take about as long as starting Python
_task = lru_cache(maxsize=None)(TaskDescription)


@dataclass
class AlgResults:
    done: dict[Series, SeriesResults] = field(default_factory=dict)
    unfinished: dict[ResultKey, DamagedFileError] = field(default_factory=dict)

    def is_done(self, key: ResultKey) -> bool:
        return key.split in self.done.get(key.series, ())

    def items(self) -> Iterator[tuple[ResultKey, StoredResult]]:
        for series, results in self.done.items():
            yield from ((ResultKey(series, split), result) for split, result in results.rows())


class Store:
    """Lists results. Call `save_cache` once the work has succeeded, so that bad input leaves the store as it was.

    Our own results appear whole. So `is_quick` trusts a cached one while its `metrics.yaml` is untouched.
    """

    def __init__(self, paths: Paths, *, use_cache: bool = True, is_quick: bool = False) -> None:
        self.paths = paths
        self._use_cache, self._is_quick = use_cache, is_quick
        self._caches: dict[str, AlgCache] = {}
        self._changed: set[str] = set()
        self._n_parsed, self._is_outdated = 0, False
        self._usable: dict[Series, Mapping[int, StoredResult]] = {}
        self._member_lists: dict[str, list[str] | None] = {}
        self._infos: dict[TaskDescription, TaskInfo | None] = {}
        self._data: dict[TaskDescription, str] = {}

    def scan(self, alg: str) -> AlgResults:
        """Look at the algorithm's result folders as they are now."""
        found, root = AlgResults(), f"{self.paths.results()}/{alg}/"
        for task, n_cv, fold_path in fold_folders(root):
            self._scan_folds(alg, task, n_cv, root, fold_path, found)
        return found

    def scan_task(self, alg: str, task: TaskDescription, n_cv: int) -> AlgResults:
        self._scan_folds(
            alg, task, n_cv, f"{self.paths.results()}/{alg}/", f"{task}/{n_cv}-fold", found := AlgResults()
        )
        return found

    def scan_with_summaries(self, alg: str) -> AlgResults:
        """Like `scan`, but where a task has no result folder, its summary stands in, as in pytabkit's archives."""
        found = self.scan(alg)
        all_series = [*found.done, *(key.series for key in found.unfinished)]
        covered = {f"{series.task}/{series.n_cv}-fold" for series in all_series}
        root = f"{self.paths.result_summaries()}/{alg}/"
        for task, n_cv, fold_path in fold_folders(root, skip=covered.__contains__):
            for split_type, splits in read_summary(Path(root, fold_path, SUMMARY_FILE)).items():
                found.done[Series(alg, task, n_cv, split_type)] = splits
        return found

    def is_summarised(self, alg: str, fold_path: str, results: Sequence[SeriesResults]) -> bool:
        """Tell whether the summary is known to agree with these results."""
        return self._cache(alg).summaries.get(fold_path) == self._summary_stamp(alg, fold_path, results)

    def note_summary(self, alg: str, fold_path: str, results: Sequence[SeriesResults]) -> None:
        self._cache(alg).summaries[fold_path] = self._summary_stamp(alg, fold_path, results)
        self._changed.add(alg)
        self._n_parsed += 1

    def task_info(self, task: TaskDescription) -> TaskInfo | None:
        if task not in self._infos:
            self._infos[task] = task.load_info(self.paths) if task.exists_task(self.paths) else None
        return self._infos[task]

    def stale_splits(self, series: Series, splits: Mapping[int, StoredResult]) -> set[int]:
        """Return the splits that came from other rows, or from other results than their members have now."""
        stale, origins = self.on_other_rows(series.task, splits), {i: result.origin for i, result in splits.items()}
        for split, origin in origins.items():
            if origin and (members := origin.member_names) and all(map(self._has_alg, members)):
                now = [self.usable(series._replace(alg=member)).get(split) for member in members]
                if canonical(inputs_digest(now)) != origin.inputs or self._members(series.alg) not in (None, members):
                    stale.add(split)
        return stale

    def usable(self, series: Series) -> Mapping[int, StoredResult]:
        """Return the results that are not stale, as they were when first asked for."""
        if series not in self._usable:
            self._usable[series] = {}  # in case renaming has made members of each other
            found: Mapping[int, StoredResult] = self.scan_task(*series[:3]).done.get(series, {})
            stale = self.stale_splits(series, found)
            self._usable[series] = {split: result for split, result in found.items() if split not in stale}
        return self._usable[series]

    def _has_alg(self, alg: str) -> bool:
        """A selection or ensemble stands if its members are renamed or removed."""
        return self.paths.alg(alg).exists()

    def _members(self, alg: str) -> list[str] | None:
        if alg not in self._member_lists:
            self._member_lists[alg] = read_config(self.paths, alg).get("sub_algs")
        return self._member_lists[alg]

    def on_other_rows(self, task: TaskDescription, splits: Mapping[int, StoredResult]) -> set[int]:
        """Return the splits whose results came from other rows than the task has now."""
        if (info := self.task_info(task)) is None:
            return set()
        origins = {result.origin for result in splits.values() if result.origin}
        if origins and task not in self._data:
            self._data[task] = canonical(info.data_identity(self.paths))
        stale_origins = {origin for origin in origins if origin.data_changes(self._data[task])}
        return {
            split
            for split, result in splits.items()
            if (result.origin in stale_origins if result.origin else info.disowns(result.digest))
        }

    def save_cache(self) -> None:
        # The mode is checked as well as tried, because root may write anywhere.
        with suppress(OSError):
            is_due = self._is_outdated or self._n_parsed >= _WORTH_CACHING
            if is_due and self.paths.base().stat().st_mode & stat.S_IWUSR:
                for alg in self._changed:
                    write_file(self.paths.alg_cache(alg), self._caches[alg].dump())

    def _cache(self, alg: str) -> AlgCache:
        if alg not in self._caches:
            self._caches[alg] = AlgCache.load(self.paths.alg_cache(alg)) if self._use_cache else AlgCache()
        return self._caches[alg]

    def _summary_stamp(self, alg: str, fold_path: str, results: Sequence[SeriesResults]) -> int:
        file = stamp(f"{self.paths.result_summaries()}/{alg}/{fold_path}/{SUMMARY_FILE}")
        return hash((file or 0, *[(own.splits, crc32(own.digests.encode())) for own in results]))

    def _scan_folds(self, alg: str, task: TaskDescription, n_cv: int, root: str, path: str, found: AlgResults) -> None:
        entries = self._cache(alg).series
        for split_type in subfolders(root + path):
            series, name = Series(alg, task, n_cv, split_type), f"{path}/{split_type}"
            try:
                opened = OpenFolder(root + name)
            except FileNotFoundError:  # just moved away
                continue
            try:
                splits = [split for split in opened.names if split.isdecimal()]
                if (entry := entries.get(name)) and self._still_holds(entry, opened, splits):
                    results = entry.results
                else:
                    results = self._parse(series, root, name, opened, splits, found)
            finally:
                opened.close()
            if results:
                found.done[series] = results

    def _still_holds(self, entry: Entry, opened: OpenFolder, splits: list[str]) -> bool:
        if self._is_quick and entry.quick_stamp is not None:
            return entry.quick_stamp == _stamp(opened, splits, _RESULT_FILES[:1])
        return entry.stamp == _stamp(opened, splits, entry.files)

    def _parse(
        self, series: Series, root: str, name: str, opened: OpenFolder, splits: list[str], found: AlgResults
    ) -> SeriesResults:
        entries, folder, results = self._cache(series.alg).series, root + name, {}
        files = tuple(file for file in _RESULT_FILES if any(os.path.exists(f"{folder}/{s}{file}") for s in splits))
        stamps = [_stamp(opened, splits, own) for own in (files, _RESULT_FILES[:1])]  # before any is read
        is_whole = True
        for split in (int(split) for split in splits if split == str(int(split))):
            if result := _read_steadily(ResultKey(series, split), f"{folder}/{split}", found):
                results[split] = result
            is_whole = is_whole and result is not None
        joined = SeriesResults.of(results)
        self._changed.add(series.alg)
        self._n_parsed += len(results)
        if is_whole:
            is_ours = all(origin for _, origin, _ in joined.shapes)
            entries[name] = Entry(joined, files, stamps[0], stamps[1] if is_ours else None)
        elif entries.pop(name, None):
            self._is_outdated = True  # or a quick look would go on trusting it
        return joined


def _read_steadily(key: ResultKey, folder: str, found: AlgResults) -> StoredResult | None:
    """Read a result again if a runner replaced it meanwhile."""
    while before := stamp(folder):
        try:
            result = read_result(folder, key.series.n_cv)
            if stamp(folder) == before:
                return result
        except DamagedFileError as error:
            if stamp(folder) == before:
                found.unfinished[key] = error
                break
    return None


def _stamp(opened: OpenFolder, splits: Sequence[str], files: tuple[str, ...]) -> int:
    """Return a number that changes whenever one of these files of a result does, or the list of splits."""
    listed, paths = _stamped_paths(frozenset(splits), files)
    return hash((listed, *opened.stamps(paths)))


@lru_cache(maxsize=16)  # most series have the same splits
def _stamped_paths(splits: frozenset[str], files: tuple[str, ...]) -> tuple[int, list[bytes]]:
    ordered = sorted(splits)
    return crc32(" ".join(ordered).encode()), [os.fsencode(split + file) for split in ordered for file in files]


def fold_folders(root: str, skip: Callable[[str], bool] | None = None) -> Iterator[tuple[TaskDescription, int, str]]:
    """Yield (task, n_cv, relative path) for each `<source>/<task>/<k>-fold` below `root`."""
    for source in subfolders(root):
        for name in subfolders(root + source):
            for folds in subfolders(f"{root}{source}/{name}"):
                path, n_cv = f"{source}/{name}/{folds}", folds.removesuffix("-fold")
                if n_cv != folds and n_cv.isdecimal() and n_cv[0] != "0" and not (skip and skip(path)):
                    yield _task(source, name), int(n_cv), path
