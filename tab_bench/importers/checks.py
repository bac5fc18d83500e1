"""What in a table makes results on it unbelievable. Nothing is changed for it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from tab_bench.data.paths import Paths
from tab_bench.data.task_files import Finding
from tab_bench.data.tasks import Task, TaskInfo, list_tasks
from tab_bench.errors import DamagedFileError, count, some
from tab_models.data.data import ColumnNames, DictDataset

DEFAULT_FOLDS = 5
_LEAST_ROWS, _SAMPLE_ROWS, _CHUNK_CELLS = 10, 10_000, 2**16
_LAST_EXACT = 2**24  # float32 merges larger IDs
_DUPLICATE_SHARE, _SHARED_COLUMNS = 0.01, 0.8
_LEFT_BY_A_LEAK = {"classification": 0.02, "regression": 0.005}  # of the variation between any two rows
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|index|no|nr|number)\.?$|^unnamed)|[a-z]I[dD]$")


class _Hashes(NamedTuple):
    rows: np.ndarray
    columns: Counter[int]  # of those that vary, whatever the order of the rows and the numbering of categories
    is_constant: np.ndarray  # for the numeric columns, and then the categorical ones


class Checker:
    """Checks tasks one after another, against those of a store and those that it has seen."""

    def __init__(self, paths: Paths, n_folds: int = DEFAULT_FOLDS) -> None:
        self._paths, self._n_folds = paths, n_folds
        self._unread: dict[int, list[TaskInfo]] = defaultdict(list)  # by their rows
        self._columns: dict[int, dict[str, Counter[int]]] = defaultdict(dict)
        for desc in list_tasks(paths):
            with suppress(DamagedFileError):
                if desc.task_kind(paths).has_splits:
                    self._unread[(info := desc.load_info(paths)).n_samples].append(info)

    def check(self, task: Task) -> list[Finding]:
        if len(ds := task.ds) < _LEAST_ROWS:
            return []
        names = ds.names or ColumnNames.numbered(ds.tensor_infos)
        ids = list(_ids(ds, names))
        hashes = _hashes(ds, [own.names[0] for own in ids])
        constant = [name for name, own in zip(names.x_cont + names.x_cat, hashes.is_constant, strict=True) if own]
        return [
            *ids,
            *_leaks(ds, names),
            *_duplicates(hashes.rows, task.task_info.default_split_idx),
            *([Finding("constant", constant, f"{_columns(constant)} only one value.")] if constant else []),
            *_rare_classes(ds, names, self._n_folds),
            *_unseen_classes(ds, names, task.task_info.default_split_idx),
            *self._twins(str(task.task_info.task_desc), len(ds), hashes.columns),
        ]

    def _twins(self, name: str, n_rows: int, columns: Counter[int]) -> Iterator[Finding]:
        known = self._columns[n_rows]
        for info in self._unread.pop(n_rows, ()):
            with suppress(DamagedFileError):  # a published store may lack its arrays
                known[str(info.task_desc)] = _hashes(info.load_task(self._paths, with_names=False).ds).columns
        known[name] = columns
        twins = [
            other
            for other, own in sorted(known.items())
            if other != name and (own & columns).total() >= max(2, _SHARED_COLUMNS * min(own.total(), columns.total()))
        ]
        if twins:
            message = f"it is the same table as {some(twins)}, or nearly, so a ranking counts it twice."
            yield Finding("same-table", twins, message)


def _ids(ds: DictDataset, names: ColumnNames) -> Iterator[Finding]:
    n = len(ds)
    for name, values in zip(names.x_cont, ds.x_cont[:_SAMPLE_ROWS].T, strict=True):
        if name in names.dates or not (values == np.rint(values)).all():
            continue
        distinct, steps = len(np.unique(values)) / len(values), np.diff(values)
        is_a_range = distinct == 1 and np.ptp(values) < 1.05 * n
        is_ascending = distinct > 0.4 and max(np.mean(steps > 0), np.mean(steps < 0)) > 0.85
        if is_a_range or is_ascending or ((distinct > 0.3 or values.min() > _LAST_EXACT) and _ID_NAME.search(name)):
            yield Finding("id", [name], f"column {name!r} looks like a row number or an ID. Drop it with --drop.")
    for name, levels in zip(names.x_cat, names.categories, strict=True):
        if name not in names.texts and len(levels) > max(_LEAST_ROWS - 1, n * (0.3 if _ID_NAME.search(name) else 0.5)):
            message = f"column {name!r} has {len(levels):,} different values in {n:,} rows, like an ID or free text."
            yield Finding("id", [name], f"{message} Drop it with --drop, or name it with --text.")


def _leaks(ds: DictDataset, names: ColumnNames) -> Iterator[Finding]:
    """Sort the rows by each column. If neighbours then agree on the target, that column predicts it."""
    sample = ds.take(np.random.default_rng(0).permutation(len(ds))[:_SAMPLE_ROWS])
    y, n_classes, leaks = sample.y[:, 0].astype(np.float64), ds.get_n_classes(), []
    ranks = np.sort(y).searchsorted(y) / len(y)
    by_chance = 1 - np.square(np.bincount(y.astype(int)) / len(y)).sum() if n_classes else 2 * ranks.var()
    for j, name in enumerate(names.x_cont + names.x_cat):
        is_number = j < len(names.x_cont)
        values = sample.x_cont[:, j] if is_number else sample.x_cat[:, j - len(names.x_cont)]
        order = np.argsort(values, kind="stable")
        steps = np.diff(ranks[order])[slice(None) if is_number else np.diff(values[order]) == 0]
        # Even a perfect column of numbers must pass from each class to the next.
        left = np.count_nonzero(steps) - is_number * (n_classes - 1) if n_classes else np.square(steps).sum()
        is_telling = len(steps) * (by_chance if n_classes else 0.5) >= _LEAST_ROWS and 2 * len(steps) > len(y)
        if is_telling and left <= _LEFT_BY_A_LEAK[ds.task_type] * by_chance * len(steps):
            leaks.append(name)
            message = f"column {name!r} alone gives the target away. Drop it if it is not known beforehand."
            yield Finding("leak", [name], message)
    if not leaks and not n_classes and len(parts := _parts_of_a_sum(sample, names)) > 1:
        yield Finding("leak", parts, f"the target is a weighted sum of the columns {some(list(map(repr, parts)))}.")


def _parts_of_a_sum(sample: DictDataset, names: ColumnNames) -> list[str]:
    x, y = sample.x_cont[:2000].astype(np.float64), sample.y[:2000, 0].astype(np.float64)
    usable = np.flatnonzero(x.std(axis=0) > 0)
    if not 1 < len(usable) < min(500, len(x) / 3) or not y.std():
        return []
    x, y = (x[:, usable] - x[:, usable].mean(axis=0)) / x[:, usable].std(axis=0), (y - y.mean()) / y.std()
    weights = np.linalg.lstsq(x, y, rcond=1e-6)[0]
    return [names.x_cont[j] for j in usable[np.abs(weights) > 1e-3]] if (x @ weights - y).std() < 1e-3 else []


def _duplicates(rows: np.ndarray, first_test_row: int | None) -> Iterator[Finding]:
    if (n := int(np.count_nonzero(np.diff(np.sort(rows)) == 0))) >= _DUPLICATE_SHARE * len(rows):
        message = f"{count(n, 'row')} of {len(rows):,} repeat another row, so test rows will have copies in training."
        yield Finding("duplicates", [], message)
    if first_test_row and (n := int(np.isin(rows[first_test_row:], rows[:first_test_row]).sum())):
        message = f"{n:,} of the {len(rows) - first_test_row:,} given test rows are among the training rows too."
        yield from [Finding("duplicates", [], message)] * (n >= _DUPLICATE_SHARE * (len(rows) - first_test_row))


def _rare_classes(ds: DictDataset, names: ColumnNames, n_folds: int) -> Iterator[Finding]:
    least = math.ceil(max(2, n_folds) / 0.8)  # the test set takes a fifth
    sizes = np.bincount(ds.y[:, 0], minlength=len(names.labels)).tolist() if names.labels else []
    if rare := [f"{label!r} ({count(n, 'row')})" for label, n in zip(names.labels, sizes, strict=True) if n < least]:
        message = f"the target {names.target!r} has classes too rare for {count(n_folds, 'fold')}: {some(rare)}."
        yield Finding("rare-class", [names.target], message)


def _unseen_classes(ds: DictDataset, names: ColumnNames, first_test_row: int | None) -> Iterator[Finding]:
    if names.labels and first_test_row and len(unseen := np.setdiff1d(ds.y[first_test_row:], ds.y[:first_test_row])):
        labels = some([repr(names.labels[code]) for code in unseen])
        yield Finding(
            "rare-class", [names.target], f"only the test rows have the classes {labels}. Is the spelling the same?"
        )


def _columns(names: list[str]) -> str:
    return f"column {names[0]!r} has" if len(names) == 1 else f"the columns {some(list(map(repr, names)))} have"


def _hashes(ds: DictDataset, row_numbers: Collection[str] = ()) -> _Hashes:
    """Rows that differ only in a row number hash alike."""
    rows, columns, is_constant = np.zeros(len(ds), np.uint64), [], []
    for seed, array in enumerate((ds.x_cont, ds.x_cat, ds.y)):
        factors = np.random.default_rng(seed).integers(2**63, size=array.shape[1], dtype=np.uint64) | np.uint64(1)
        if array is ds.x_cont:
            factors[[name in row_numbers for name in (ds.names or ColumnNames.numbered(ds.tensor_infos)).x_cont]] = 0
        halves = slice(len(ds) // 2), slice(len(ds) // 2, None)
        with ThreadPoolExecutor(2) as pool:
            sums = np.add(*pool.map(partial(_add_hashes, array, factors, rows), halves))
            own: Iterable[int] = sums.tolist() if array.dtype.kind == "f" else pool.map(_of_counts, array.T)
        is_alike = sums == _mixed(array[:1])[0] * np.uint64(len(ds))
        is_empty = np.isnan(array[0]) if array.dtype.kind == "f" else array[0] == 0  # the import reports those
        is_constant += list(is_alike & ~is_empty)
        columns += [value for value, alike in zip(own, is_alike, strict=True) if not alike]
    return _Hashes(rows, Counter(columns), np.array(is_constant[: -ds.y.shape[1]], bool))


def _add_hashes(array: np.ndarray, factors: np.ndarray, rows: np.ndarray, part: slice) -> np.ndarray:
    """Add to the hashes of that part of the rows, and return its sum for each column."""
    array, rows = array[part], rows[part]
    sums, step = np.zeros(len(factors), np.uint64), max(1, _CHUNK_CELLS // max(1, len(factors)))
    for start in range(0, len(array), step):
        mixed = _mixed(array[start : start + step])
        sums += mixed.sum(axis=0)
        rows[start : start + step] += mixed @ factors
    return sums


def _mixed(values: np.ndarray) -> np.ndarray:
    words = (values + values.dtype.type(0)).view(np.uint32).astype(np.uint64)  # adding 0 turns -0.0 into 0.0
    words *= np.uint64(0x9E3779B97F4A7C15)
    words ^= words >> np.uint64(29)
    return words


def _of_counts(codes: np.ndarray) -> int:
    return hash(tuple(sorted(filter(None, np.bincount(codes.clip(min=0)).tolist()))))
