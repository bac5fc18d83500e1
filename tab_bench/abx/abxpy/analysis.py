"""The fourth step: the accuracy of each cell, as tab-separated text."""

from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5o

from tab_bench.abx.abxpy.regressors import Levels
from tab_bench.abx.abxpy.stacks import Stack
from tab_bench.abx.abxpy.task_file import TaskFile, block_of_rows, chunks
from tab_bench.abx.abxpy.triplets import CHUNK
from tab_bench.abx.abxpy.value_files import SCORES, ValueFile
from tab_bench.abx.coding import combine, ordered, representatives, run_bounds
from tab_bench.abx.hdf5 import text, texts
from tab_bench.abx.items import Column
from tab_bench.abx.outputs import PathLike, output_path
from tab_bench.abx.text_tables import table_chunks, write_chunks
from tab_bench.abx.workers import Workers
from tab_bench.errors import InputError
from tab_bench.fileio.store_files import reading


def analyze(task_file: PathLike, score_file: PathLike, result_file: PathLike) -> Path:
    """Write each cell's regressors, its block as `by`, its accuracy as `score`, and its triplets as `n`."""
    with closing(TaskFile(task_file)) as task, closing(ValueFile(score_file, task, SCORES)) as scores:
        path = output_path(result_file, [task_file, score_file], overwrite=True)
        with reading(task_file):
            regressors = _StoredRegressors(task)
        with Workers(1, progress=True) as workers:
            blocks, *numbers, totals, sizes = _sum_by_cell(task, regressors, scores, workers)
    columns = [levels.column().at(own) for levels, own in zip(regressors.levels, numbers, strict=True)]
    order = ordered(blocks, *(column.codes for column in columns))
    columns += [Column(np.array(task.names, object), blocks)]
    header, values = [*regressors.names, "by", "score", "n"], [(totals / sizes + 1) / 2, sizes]
    write_chunks(path, table_chunks(header, columns, values, order, "\t"))
    return path


class _StoredRegressors:
    """Each block has names and levels of its own, which are brought to one numbering."""

    def __init__(self, task: TaskFile) -> None:
        self._task, group = task, task.file["regressors"]
        self.names = texts(group[task.keys[0]]["indexed_datasets"])
        self.levels = [Levels() for _ in self.names]
        codings: dict[Any, int] = {}
        self._coding_of = np.array([codings.setdefault(coding, len(codings)) for coding in self._each_coding(group)])
        self._codings = [
            [
                (names.index(name), levels.number(own[names.index(name)]))
                for name, levels in zip(self.names, self.levels, strict=True)
            ]
            for names, own in codings
        ]
        self._stack = Stack(group, [f"{key}/indexed_data" for key in task.keys], len(self.names))
        if (self._stack.sizes != task.n_triplets).any():
            raise InputError("its regressors do not fit its triplets.")

    def _each_coding(self, group: h5py.Group) -> Iterator[Any]:
        last = coding = None
        for key in self._task.keys:
            # Our own blocks all link to the same objects, which are read once.
            if (indexes := h5o.open(group.id, f"{key}/indexes".encode())) != last:
                last, names = indexes, tuple(texts(group[key]["indexed_datasets"]))
                stored = (h5py.Group(indexes)[name][()].ravel().tolist() for name in names)
                coding = names, tuple(tuple(text(v) if isinstance(v, bytes) else v for v in own) for own in stored)
            yield coding

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return (1 + regressors, triplets): each triplet's block, and its numbers in `levels`."""
        table = np.empty((1 + len(self.names), stop - start), np.int64)
        table[0] = block_of_rows(self._task.triplet_start, start, stop)
        with reading(self._task.path):
            rows, codings = self._stack.read(start, stop, np.uint64), self._coding_of[table[0]]
            for low, high in pairwise(run_bounds(codings).tolist()):
                table[1:, low:high] = [numbers[rows[low:high, j]] for j, numbers in self._codings[codings[low]]]
        return table


def _sum_by_cell(task: TaskFile, regressors: _StoredRegressors, scores: ValueFile, workers: Workers) -> np.ndarray:
    """Return a column for each cell: its block, its regressors, the sum of its scores, and their number."""
    workers.start("Averaging", task.triplet_start[-1])
    tables: list[np.ndarray] = []
    for start, stop in chunks(0, task.triplet_start[-1]):
        own = scores.read(start, stop).astype(np.int64)
        tables.append(_merged(np.vstack([regressors.read(start, stop), own, np.ones_like(own)])))
        if sum(table.shape[1] for table in tables) > 2 * tables[0].shape[1] + CHUNK:  # a cell's triplets may lie apart
            tables = [_merged(np.hstack(tables))]
        workers.advance(stop - start)
    return _merged(np.hstack(tables))


def _merged(table: np.ndarray) -> np.ndarray:
    cells, n = combine(list(table[:-2]), table.shape[1])
    merged = table[:, representatives(cells, n)]
    merged[-2:] = [np.bincount(cells, values) for values in table[-2:]]
    return merged
