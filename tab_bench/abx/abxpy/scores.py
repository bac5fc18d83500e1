"""The last two steps: the score of each triplet, and the accuracy of each cell as tab-separated text."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5o

from tab_bench.abx.abxpy.expressions import Levels
from tab_bench.abx.abxpy.files import (
    CHUNK,
    DISTANCES,
    SCORES,
    TaskFile,
    ValueFile,
    block_of_rows,
    chunks,
    new_value_file,
)
from tab_bench.abx.hdf5 import Stack, open_file, text, texts
from tab_bench.abx.indexing import bounds, combine, ordered, pieces, representatives, run_bounds
from tab_bench.abx.items import Column
from tab_bench.abx.outputs import PathLike, output_path, table_chunks, write_chunks
from tab_bench.abx.workers import Workers
from tab_bench.errors import DamagedFileError, InputError
from tab_bench.fileio.store_files import reading

_Coding = tuple[tuple[str, ...], tuple[tuple[Any, ...], ...]]  # a block's regressors, and the levels of each


def score(
    task_file: PathLike, distance_file: PathLike, score_file: PathLike | None = None, *, overwrite: bool = False
) -> Path:
    """Score each triplet: 1 if its X is closer to A, -1 if it is closer to B, and 0 for a tie.

    Parameters
    ----------
    task_file, distance_file : path
        What `Task.generate_triplets` and `compute_distances` wrote.
    score_file : path, optional
        The file to write. By default, it has the distance file's name with the ending `.score`.
    overwrite : bool, default False
        Replace a file of that name.

    Returns
    -------
    Path
        The score file.
    """
    with ExitStack() as stack:
        task = TaskFile(stack.enter_context(open_file(task_file)))
        values = ValueFile(stack.enter_context(open_file(distance_file)), task, DISTANCES)
        score_file = score_file or Path(distance_file).with_suffix(".score")
        path = output_path(score_file, [task_file, distance_file], overwrite)
        key_start = bounds(task.bases**2)  # added to a block's pairs, it gives keys that no other block has
        with new_value_file(path, task, SCORES) as out, Workers(1, progress=True) as workers:
            workers.start("Scoring", task.triplet_start[-1])
            for low, high in pieces(task.pair_start, CHUNK):
                keys, distances = _distances_by_key(task, values, key_start, *task.pair_start[[low, high]])
                for start, stop in chunks(*task.triplet_start[[low, high]]):
                    block, items = task.triplets(start, stop)
                    a_and_b, x = items.T[:2], items[:, 2]
                    needed = a_and_b + (key_start[block] + task.bases[block] * x)
                    places = keys.searchsorted(needed)
                    if places.max() == len(keys) or (keys[places] != needed).any():
                        raise DamagedFileError(task_file, "a triplet needs a pair that it does not list.")
                    to_a, to_b = distances[places]
                    out.append((to_a < to_b).view(np.int8) - (to_a > to_b))
                    workers.advance(stop - start)
    return path


def analyze(task_file: PathLike, score_file: PathLike, result_file: PathLike) -> Path:
    """Write a row for each cell: its regressors, its block as `by`, its accuracy as `score`, and its triplets as `n`.

    Parameters
    ----------
    task_file, score_file : path
        What `Task.generate_triplets` and `score` wrote.
    result_file : path
        The tab-separated table to write. A file of that name is replaced, with a warning.

    Returns
    -------
    Path
        The table.
    """
    with ExitStack() as stack:
        task = TaskFile(stack.enter_context(open_file(task_file)))
        scores = ValueFile(stack.enter_context(open_file(score_file)), task, SCORES)
        path = output_path(result_file, [task_file, score_file], overwrite=True)
        with reading(task_file):
            regressors = _StoredRegressors(task)
        with Workers(1, progress=True) as workers:
            blocks, *numbers, totals, sizes = _sum_by_cell(task, regressors, scores, workers)
    columns = [levels.column().at(row) for levels, row in zip(regressors.levels, numbers, strict=True)]
    order = ordered(blocks, *(column.codes for column in columns))
    columns += [Column(np.array(task.names, object), blocks)]
    header = [*regressors.names, "by", "score", "n"]
    write_chunks(path, table_chunks(header, columns, [(totals / sizes + 1) / 2, sizes], order, sep="\t"))
    return path


class _StoredRegressors:
    """Each block has names and levels of its own, which are brought to one numbering."""

    def __init__(self, task: TaskFile) -> None:
        self._task, group = task, task.file["regressors"]
        self.names = texts(group[task.keys[0]]["indexed_datasets"])
        self.levels = [Levels() for _ in self.names]
        codings: dict[_Coding, int] = {}
        self._coding_of = np.array([codings.setdefault(coding, len(codings)) for coding in self._each_coding(group)])
        self._codings = []  # for each regressor: its column, and the number in `levels` of each stored number
        for names, values in codings:
            columns = zip(map(names.index, self.names), self.levels, strict=True)
            self._codings.append([(column, levels.number(values[column])) for column, levels in columns])
        self._stack = Stack(group, [f"{key}/indexed_data" for key in task.keys], len(self.names))
        if (self._stack.sizes != np.diff(task.triplet_start)).any():
            raise InputError("its regressors do not fit its triplets.")

    def _each_coding(self, group: h5py.Group) -> Iterator[_Coding]:
        last = None
        for key in self._task.keys:
            indexes = h5o.open(group.id, f"{key}/indexes".encode())
            if indexes != last:  # our own blocks all link to the same objects, which are read once
                last, names = indexes, tuple(texts(group[key]["indexed_datasets"]))
                values = tuple(_stored_levels(h5py.Group(indexes)[name]) for name in names)
            yield names, values

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return (1 + regressors, triplets): each triplet's block, and its numbers in `levels`."""
        table = np.empty((1 + len(self.names), stop - start), np.int64)
        table[0] = block_of_rows(self._task.triplet_start, start, stop)
        with reading(self._task.path):
            rows, codings = self._stack.read(start, stop, np.uint64), self._coding_of[table[0]]
            for low, high in pairwise(run_bounds(codings).tolist()):
                table[1:, low:high] = [numbers[rows[low:high, j]] for j, numbers in self._codings[codings[low]]]
        return table


def _stored_levels(dataset: h5py.Dataset) -> tuple[Any, ...]:
    return tuple(text(level) if isinstance(level, bytes) else level for level in dataset[()].ravel().tolist())


def _distances_by_key(
    task: TaskFile, values: ValueFile, key_start: np.ndarray, first: int, last: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rising keys of the pairs `first:last`, which are whole blocks, and their distances."""
    keys, distances = np.empty(last - first, np.int64), np.empty(last - first)
    for start, stop in chunks(first, last):
        block, pairs = task.pairs(start, stop)
        keys[start - first : stop - first] = pairs + key_start[block]
        distances[start - first : stop - first] = values.read(start, stop)
    order = slice(None) if (keys[1:] > keys[:-1]).all() else np.argsort(keys)
    return keys[order], distances[order]


def _sum_by_cell(task: TaskFile, regressors: _StoredRegressors, scores: ValueFile, workers: Workers) -> np.ndarray:
    """Return a column for each cell: its block, its regressors, the sum of its scores, and their number."""
    workers.start("Averaging", task.triplet_start[-1])
    tables: list[np.ndarray] = []
    for start, stop in chunks(0, task.triplet_start[-1]):
        values = scores.read(start, stop).astype(np.int64)
        tables.append(_merged(np.vstack([regressors.read(start, stop), values, np.ones_like(values)])))
        if sum(table.shape[1] for table in tables) > 2 * tables[0].shape[1] + CHUNK:  # a cell's triplets may lie apart
            tables = [_merged(np.hstack(tables))]
        workers.advance(stop - start)
    return _merged(np.hstack(tables))


def _merged(table: np.ndarray) -> np.ndarray:
    """Add up the last two rows over the columns that agree in all others."""
    cells, n = combine(list(table[:-2]), table.shape[1])
    merged = table[:, representatives(cells, n)]
    merged[-2:] = [np.bincount(cells, values) for values in table[-2:]]
    return merged
