"""The data checks: what in a table makes results on it unbelievable. Nothing is changed for it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tab_bench.data.paths import Paths
from tab_bench.data.task_files import Finding
from tab_bench.data.tasks import Task, TaskInfo, list_tasks
from tab_bench.errors import DamagedFileError, count, some
from tab_models.data.data import DictDataset
from tab_models.data.schema import ColumnNames

DEFAULT_FOLDS = 5
_LEAST_ROWS, _SAMPLE_ROWS, _CHUNK_CELLS = 10, 10_000, 2**16
_LAST_EXACT = 2**24  # float32 merges larger IDs
_DUPLICATE_SHARE, _SHARED_COLUMNS = 0.01, 0.8
_LEFT_BY_A_LEAK = {"classification": 0.02, "regression": 0.005}  # of the variation between any two rows
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|index|no|nr|number)\.?$|^unnamed)|[a-z]I[dD]$")


class Checker:
    """Checks tasks one after another, against those of a store and those that it has seen."""

    def __init__(self, paths: Paths, n_folds: int = DEFAULT_FOLDS) -> None:
        self._paths, self._n_folds = paths, n_folds
        # Both go by the number of rows, since only tasks that agree in it are compared.
        self._unread: dict[int, list[TaskInfo]] = defaultdict(list)
        self._column_hashes: dict[int, dict[str, Counter[int]]] = defaultdict(dict)
        for desc in list_tasks(paths):
            with suppress(DamagedFileError):
                if desc.task_kind(paths).has_splits:
                    info = desc.load_info(paths)
                    self._unread[info.n_samples].append(info)

    def check(self, task: Task) -> list[Finding]:
        ds, first_test_row = task.ds, task.task_info.default_split_idx
        if len(ds) < _LEAST_ROWS:
            return []
        ids = list(_ids(ds))
        hashes = _hashes(ds, row_numbers=[finding.names[0] for finding in ids])
        return [
            *ids,
            *_leaks(ds),
            *_duplicates(hashes.rows, first_test_row),
            *_constants(ds.column_names, hashes.is_constant),
            *_rare_classes(ds, self._n_folds, first_test_row),
            *self._same_tables(str(task.task_info.task_desc), len(ds), hashes.columns),
        ]

    def _same_tables(self, name: str, n_rows: int, columns: Counter[int]) -> Iterator[Finding]:
        known = self._column_hashes[n_rows]
        for info in self._unread.pop(n_rows, ()):
            with suppress(DamagedFileError):  # a published store may lack its arrays
                known[str(info.task_desc)] = _hashes(info.load_task(self._paths, with_names=False).ds).columns
        known[name] = columns
        same = [other for other in sorted(known) if other != name and _mostly_agree(known[other], columns)]
        if same:
            message = f"it is the same table as {some(same)}, or nearly, so a ranking counts it twice."
            yield Finding("same-table", same, message)


def _mostly_agree(first: Counter[int], second: Counter[int]) -> bool:
    return (first & second).total() >= max(2, _SHARED_COLUMNS * min(first.total(), second.total()))


def _ids(ds: DictDataset) -> Iterator[Finding]:
    names, n_rows = ds.column_names, len(ds)
    for name, values in zip(names.x_cont, ds.x_cont[:_SAMPLE_ROWS].T, strict=True):
        if name in names.dates or not (values == np.rint(values)).all():
            continue
        distinct_share, steps = len(np.unique(values)) / len(values), np.diff(values)
        is_a_range = distinct_share == 1 and np.ptp(values) < 1.05 * n_rows
        is_sorted = distinct_share > 0.4 and max(np.mean(steps > 0), np.mean(steps < 0)) > 0.85
        is_named_so = (distinct_share > 0.3 or values.min() > _LAST_EXACT) and _ID_NAME.search(name)
        if is_a_range or is_sorted or is_named_so:
            yield Finding("id", [name], f"column {name!r} looks like a row number or an ID. Drop it with --drop.")
    for name, levels in zip(names.x_cat, names.categories, strict=True):
        most_levels = n_rows * (0.3 if _ID_NAME.search(name) else 0.5)
        if name not in names.texts and len(levels) >= _LEAST_ROWS and len(levels) > most_levels:
            message = (
                f"column {name!r} has {len(levels):,} different values in {n_rows:,} rows, like an ID or free text."
            )
            yield Finding("id", [name], f"{message} Drop it with --drop, or name it with --text.")


def _leaks(ds: DictDataset) -> Iterator[Finding]:
    sample = ds.take(np.random.default_rng(0).permutation(len(ds))[:_SAMPLE_ROWS])
    leaks = list(_columns_that_predict(sample))
    for name in leaks:
        message = f"column {name!r} alone gives the target away. Drop it if it is not known beforehand."
        yield Finding("leak", [name], message)
    parts = [] if leaks or ds.get_n_classes() else _parts_of_a_sum(sample)
    if len(parts) > 1:
        yield Finding("leak", parts, f"the target is a weighted sum of the columns {_quoted(parts)}.")


def _columns_that_predict(sample: DictDataset) -> Iterator[str]:
    """Sort the rows by each column. If neighbours then agree on the target, that column predicts it."""
    names, n_classes = sample.column_names, sample.get_n_classes()
    y = sample.y[:, 0].astype(np.float64)
    ranks = np.sort(y).searchsorted(y) / len(y)
    by_chance = 1 - np.square(np.bincount(y.astype(int)) / len(y)).sum() if n_classes else 2 * ranks.var()
    columns = [*sample.x_cont.T, *sample.x_cat.T]
    for j, name in enumerate(names.x_cont + names.x_cat):
        values, is_number = columns[j], j < len(names.x_cont)
        order = np.argsort(values, kind="stable")
        steps = np.diff(ranks[order])
        if not is_number:  # only rows of one category are neighbours
            steps = steps[np.diff(values[order]) == 0]
        variation = np.count_nonzero(steps) if n_classes else np.square(steps).sum()
        if is_number and n_classes:  # even a perfect column must pass from each class to the next
            variation -= n_classes - 1
        has_enough_pairs = len(steps) * (by_chance if n_classes else 0.5) >= _LEAST_ROWS and 2 * len(steps) > len(y)
        if has_enough_pairs and variation <= _LEFT_BY_A_LEAK[sample.task_type] * by_chance * len(steps):
            yield name


def _parts_of_a_sum(sample: DictDataset) -> list[str]:
    x, y = sample.x_cont[:2000].astype(np.float64), sample.y[:2000, 0].astype(np.float64)
    usable = np.flatnonzero(x.std(axis=0) > 0)
    if not 1 < len(usable) < min(500, len(x) / 3) or not y.std():
        return []
    x, y = _standardised(x[:, usable]), _standardised(y)
    weights = np.linalg.lstsq(x, y, rcond=1e-6)[0]
    if (x @ weights - y).std() < 1e-3:
        return [sample.column_names.x_cont[j] for j in usable[np.abs(weights) > 1e-3]]
    return []


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / values.std(axis=0)


def _duplicates(rows: np.ndarray, first_test_row: int | None) -> Iterator[Finding]:
    n_repeats = int(np.count_nonzero(np.diff(np.sort(rows)) == 0))
    if n_repeats >= _DUPLICATE_SHARE * len(rows):
        repeats = f"{count(n_repeats, 'row')} of {len(rows):,} repeat another row"
        yield Finding("duplicates", [], f"{repeats}, so test rows will have copies in training.")
    if first_test_row:
        is_copy = np.isin(rows[first_test_row:], rows[:first_test_row])
        if is_copy.any() and is_copy.mean() >= _DUPLICATE_SHARE:
            message = f"{is_copy.sum():,} of the {len(is_copy):,} given test rows are among the training rows too."
            yield Finding("duplicates", [], message)


def _constants(names: ColumnNames, is_constant: list[bool]) -> Iterator[Finding]:
    constant = [name for j, name in enumerate(names.x_cont + names.x_cat) if is_constant[j]]
    if constant:
        subject = f"column {constant[0]!r} has" if len(constant) == 1 else f"the columns {_quoted(constant)} have"
        yield Finding("constant", constant, f"{subject} only one value.")


def _rare_classes(ds: DictDataset, n_folds: int, first_test_row: int | None) -> Iterator[Finding]:
    labels, target = ds.column_names.labels, ds.column_names.target
    if not labels:
        return
    least = math.ceil(max(2, n_folds) / 0.8)  # the test set takes a fifth
    sizes = np.bincount(ds.y[:, 0], minlength=len(labels)).tolist()
    rare = [f"{label!r} ({count(size, 'row')})" for label, size in zip(labels, sizes, strict=True) if size < least]
    if rare:
        message = f"the target {target!r} has classes too rare for {count(n_folds, 'fold')}: {some(rare)}."
        yield Finding("rare-class", [target], message)
    if first_test_row:
        unseen = [labels[code] for code in np.setdiff1d(ds.y[first_test_row:], ds.y[:first_test_row])]
        if unseen:
            message = f"only the test rows have the classes {_quoted(unseen)}. Is the spelling the same?"
            yield Finding("rare-class", [target], message)


def _quoted(names: Collection[object]) -> str:
    return some(list(map(repr, names)))


class _Hashes(NamedTuple):
    rows: np.ndarray
    columns: Counter[int]  # of those that vary, whatever the order of the rows and the numbering of categories
    is_constant: list[bool]  # for the numeric columns, the categorical ones, and the target


def _hashes(ds: DictDataset, row_numbers: Collection[str] = ()) -> _Hashes:
    """Rows that differ only in a row number hash alike."""
    hashes = _Hashes(np.zeros(len(ds), np.uint64), Counter(), [])
    for seed, array in enumerate((ds.x_cont, ds.x_cat, ds.y)):
        factors = np.random.default_rng(seed).integers(2**63, size=array.shape[1], dtype=np.uint64) | np.uint64(1)
        if array is ds.x_cont:
            factors[[name in row_numbers for name in ds.column_names.x_cont]] = 0
        has_numbers = array.dtype.kind == "f"
        sums = np.zeros(len(factors), np.uint64)
        step = max(1, _CHUNK_CELLS // max(1, len(factors)))
        for start in range(0, len(array), step):
            mixed = _mixed(array[start : start + step])
            sums += mixed.sum(axis=0)
            hashes.rows[start : start + step] += mixed @ factors
        of_columns = sums.tolist() if has_numbers else list(map(_hash_of_counts, array.T))
        has_one_value = sums == _mixed(array[:1])[0] * np.uint64(len(ds))
        is_empty = np.isnan(array[0]) if has_numbers else array[0] == 0  # the import reports those
        hashes.is_constant.extend(has_one_value & ~is_empty)
        hashes.columns.update(of_columns[j] for j in np.flatnonzero(~has_one_value))
    return hashes


def _mixed(values: np.ndarray) -> np.ndarray:
    words = (values + values.dtype.type(0)).view(np.uint32).astype(np.uint64)  # adding 0 turns -0.0 into 0.0
    words *= np.uint64(0x9E3779B97F4A7C15)
    words ^= words >> np.uint64(29)
    return words


def _hash_of_counts(codes: np.ndarray) -> int:
    counts = np.bincount(codes.clip(min=0))
    return hash(np.sort(counts[counts > 0]).tobytes())
