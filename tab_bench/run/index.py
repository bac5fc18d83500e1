"""Which results a store holds, with their values and origins.

The result folders are the truth. `cache/<alg>.index` only spares parsing the ones whose files have not changed, and
may be deleted at any time.
"""

import json
import os
import re
import stat
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from tab_bench.data.paths import METRICS_FILE, OTHER_FILE, PREDICTION_FILES, RECORD_FILE, SUMMARY_FILE, Paths
from tab_bench.data.tasks import TaskDescription, TaskInfo
from tab_bench.errors import DamagedFileError
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.packed import canonical, digest, read_packed, unpack
from tab_bench.fileio.reading import reading, subfolders
from tab_bench.run.keys import ResultKey, Series
from tab_bench.run.metrics_file import Layout, first_gap, flatten, parse_metrics
from tab_bench.run.origin import Origin

_CACHE_VERSION = 1
_RESULT_FILES = (METRICS_FILE, OTHER_FILE, RECORD_FILE, *PREDICTION_FILES.values())
_WORTH_CACHING = 200  # results parsed; fewer take about as long as starting Python


class StoredResult(NamedTuple):
    layout: Layout
    packed_values: bytes
    digest: str  # of metrics.yaml, or of the summary that stands in for it
    origin: Origin | None  # None if another tool wrote it
    edited: bool  # metrics.yaml is no longer the one that run.json describes

    def value(self, position: int) -> float:
        return struct.unpack_from("<d", self.packed_values, 8 * position)[0]

    def values(self) -> dict[Any, float]:
        return dict(zip(self.layout, struct.unpack(f"<{len(self.layout)}d", self.packed_values), strict=True))


@dataclass
class AlgResults:
    done: dict[Series, dict[int, StoredResult]] = field(default_factory=dict)
    unfinished: dict[ResultKey, DamagedFileError] = field(default_factory=dict)

    def is_done(self, key: ResultKey) -> bool:
        return key.split in self.done.get(key.series, ())

    def items(self) -> Iterator[tuple[ResultKey, StoredResult]]:
        for series, splits in self.done.items():
            yield from ((ResultKey(series, split), result) for split, result in sorted(splits.items()))


class ResultIndex:
    """Lists results. Call `save_cache` once the work has succeeded, so that bad input leaves the store as it was."""

    def __init__(self, paths: Paths, *, use_cache: bool = True) -> None:
        self.paths = paths
        self._use_cache = use_cache
        self._changed_rows: dict[str, dict[str, Any]] = {}
        self._n_parsed = 0
        self._infos: dict[TaskDescription, TaskInfo | None] = {}
        self._data: dict[TaskDescription, str | None] = {}

    def scan(self, alg: str) -> AlgResults:
        """Look at the algorithm's result folders as they are now."""
        found, rows = AlgResults(), {}
        cached = self._changed_rows.get(alg) or (_load_cache(self.paths.alg_cache(alg)) if self._use_cache else {})
        n_parsed_before = self._n_parsed
        root = f"{self.paths.results()}/{alg}/"
        for task, n_cv, fold_path in fold_folders(root):
            for split_type in subfolders(root + fold_path):
                series, path = Series(alg, task, n_cv, split_type), f"{fold_path}/{split_type}"
                rows[path] = self._scan_series(series, root + path, cached.get(path, {}), found)
        if self._n_parsed > n_parsed_before:
            self._changed_rows[alg] = rows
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

    def task_info(self, task: TaskDescription) -> TaskInfo | None:
        if task not in self._infos:
            self._infos[task] = task.load_info(self.paths) if task.exists_task(self.paths) else None
        return self._infos[task]

    def stale_splits(self, task: TaskDescription, splits: Mapping[int, StoredResult]) -> set[int]:
        """Return the splits whose results came from other rows than the task has now."""
        if (info := self.task_info(task)) is None:
            return set()
        if task not in self._data and any(result.origin for result in splits.values()):
            self._data[task] = canonical(info.data_identity(self.paths))
        data, earlier = self._data.get(task), info.earlier_results
        return {
            i
            for i, result in splits.items()
            if (result.origin.data != data if result.origin else result.digest in earlier)
        }

    def save_cache(self) -> None:
        # The mode is checked as well as tried, because root may write anywhere.
        with suppress(OSError):
            if self._n_parsed >= _WORTH_CACHING and self.paths.base().stat().st_mode & stat.S_IWUSR:
                for alg, rows in self._changed_rows.items():
                    write_file(self.paths.alg_cache(alg), _dump_cache(rows))

    def _scan_series(self, series: Series, folder: str, cached: Mapping[str, Any], found: AlgResults) -> dict[str, Any]:
        rows, done = {}, {}
        descriptor = os.open(folder, os.O_RDONLY)  # a stat relative to it spares walking the whole path
        try:
            for name in os.listdir(descriptor):
                if not name.isdecimal() or name != str(split := int(name)):
                    continue
                row = cached.get(name)
                if row is None or row[1] != _stamp(descriptor, name, row[0]):
                    files = tuple(file for file in _RESULT_FILES if os.path.exists(f"{folder}/{name}/{file}"))
                    try:
                        row = (files, _stamp(descriptor, name, files), read_result(f"{folder}/{name}", series.n_cv))
                    except DamagedFileError as error:
                        found.unfinished[ResultKey(series, split)] = error
                        continue
                    self._n_parsed += 1
                rows[name], done[split] = row, row[2]
        finally:
            os.close(descriptor)
        if done:
            found.done[series] = done
        return rows


def _stamp(descriptor: int, name: str, files: Sequence[str]) -> int | None:
    """Return a number that changes whenever one of a result's files does."""
    total = 0
    try:
        for file in files:
            status = os.stat(f"{name}/{file}", dir_fd=descriptor)
            total = hash((total, status.st_ino, status.st_size, status.st_ctime_ns))
    except OSError:
        return None
    return total


def read_result(folder: str, n_cv: int) -> StoredResult:
    """Read a result folder. pytabkit writes its files in place, so any of them may be missing or cut."""
    with reading(path := f"{folder}/{METRICS_FILE}"), open(path, "rb") as file:
        content = file.read()
        layout, values = parse_metrics(content)
    if gap := first_gap(layout, n_cv, "refit" in read_packed(f"{folder}/{OTHER_FILE}")):
        raise DamagedFileError(path, f"the file is cut: it lacks {gap}")
    for name in PREDICTION_FILES.values():
        if os.path.exists(path := f"{folder}/{name}") and not _has_zip_ending(path):
            raise DamagedFileError(path, "the file is cut")
    origin, edited = None, False
    if os.path.exists(path := f"{folder}/{RECORD_FILE}"):
        with reading(path), open(path, "rb") as file:
            record = json.load(file)
            origin, edited = Origin.from_record(record), record["files"][METRICS_FILE] != digest(content)
    return StoredResult(layout, _pack(values), digest(content), origin, edited)


def read_summary(path: Path) -> dict[str, dict[int, StoredResult]]:
    """Return a summary's results by split type and split."""
    with reading(path):
        content = path.read_bytes()
        results = {}
        for split_type, tree in unpack(content).items():
            if not (isinstance(tree, dict) and "cv" in tree):  # pytabkit tolerates other keys here
                continue
            columns = dict(flatten(tree, depth=5))
            layout, by_split = tuple(columns), enumerate(zip(*columns.values(), strict=True))
            results[split_type] = {
                i: StoredResult(layout, _pack(row), digest(content), None, False) for i, row in by_split
            }
        return results


def _pack(values: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(values)}d", *values)


def _has_zip_ending(path: str) -> bool:
    import zipfile

    return zipfile.is_zipfile(path)


def fold_folders(root: str, skip: Callable[[str], bool] | None = None) -> Iterator[tuple[TaskDescription, int, str]]:
    """Yield (task, n_cv, relative path) for each `<source>/<task>/<k>-fold` below `root`."""
    for source in subfolders(root):
        for name in subfolders(root + source):
            for folds in subfolders(f"{root}{source}/{name}"):
                path = f"{source}/{name}/{folds}"
                if not (skip and skip(path)) and (match := re.fullmatch(r"([1-9]\d*)-fold", folds)):
                    yield TaskDescription(source, name), int(match[1]), path


def _dump_cache(rows: Mapping[str, Mapping[str, Any]]) -> bytes:
    """Store each layout, list of files, origin and part of an origin once, and refer to it by its position."""
    positions: dict[Any, int] = {}
    origins: dict[Origin | None, int] = {}

    def position(value: Any) -> int:
        return positions.setdefault(value, len(positions))

    def packed(files: tuple[str, ...], stamp: int | None, result: StoredResult) -> tuple[Any, ...]:
        origin = origins.setdefault(result.origin, len(origins))
        return (
            position(files),
            stamp,
            position(result.layout),
            result.packed_values,
            result.digest,
            origin,
            result.edited,
        )

    table = {path: {name: packed(*row) for name, row in splits.items()} for path, splits in rows.items()}
    origin_parts = [origin and list(map(position, origin)) for origin in origins]
    body = msgpack.packb([_CACHE_VERSION, list(positions), origin_parts, table])
    return zlib.crc32(body).to_bytes(4) + body


def _load_cache(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError, LookupError):
        content = path.read_bytes()
        if zlib.crc32(body := memoryview(content)[4:]).to_bytes(4) == content[:4]:
            version, shared, origin_parts, table = msgpack.unpackb(body, use_list=False)
            if version == _CACHE_VERSION:
                origins = [parts and Origin(*(shared[i] for i in parts)) for parts in origin_parts]
                return {
                    path: {
                        name: (shared[files], stamp, StoredResult(shared[layout], values, sha, origins[origin], edited))
                        for name, (files, stamp, layout, values, sha, origin, edited) in splits.items()
                    }
                    for path, splits in table.items()
                }
    return {}
