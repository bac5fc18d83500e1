"""The third step: 1 for each triplet whose X is closer to A, -1 if it is closer to B, and 0 for a tie."""

from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5o

from tab_bench.abx.abxpy.expressions import Levels
from tab_bench.abx.abxpy.files import CHUNK, DISTANCES, SCORES, TaskFile, ValueFile, block_of_rows, chunks, new_values
from tab_bench.abx.hdf5 import Stack, text, texts
from tab_bench.abx.indexing import bounds, combine, ordered, pieces, representatives, run_bounds
from tab_bench.abx.items import Column
from tab_bench.abx.outputs import PathLike, output_path, table_chunks, write_chunks
from tab_bench.abx.workers import Workers
from tab_bench.errors import DamagedFileError, InputError
from tab_bench.fileio.store_files import reading


def score(
    task_file: PathLike, distance_file: PathLike, score_file: PathLike | None = None, *, overwrite: bool = False
) -> Path:
    """Write the score file, by default under the distance file's name with the ending `.score`."""
    with closing(TaskFile(task_file)) as task, closing(ValueFile(distance_file, task, DISTANCES)) as values:
        path = output_path(
            score_file or Path(distance_file).with_suffix(".score"), [task_file, distance_file], overwrite
        )
        key_start = bounds(task.bases**2)
        with new_values(path, task, SCORES) as out, Workers(1, progress=True) as workers:
            workers.start("Scoring", task.triplet_start[-1])
            for low, high in pieces(task.pair_start, CHUNK):
                keys, distances = _by_key(task, values, key_start, *task.pair_start[[low, high]])
                for start, stop in chunks(*task.triplet_start[[low, high]]):
                    block, items = task.triplets(start, stop)
                    wanted = items.T[:2] + (key_start[block] + task.bases[block] * items[:, 2])
                    places = keys.searchsorted(wanted)
                    if places.max() == len(keys) or (keys[places] != wanted).any():
                        raise DamagedFileError(task_file, "a triplet needs a pair that it does not list.")
                    to_a, to_b = distances[places]
                    out.append((to_a < to_b).view(np.int8) - (to_a > to_b))
                    workers.advance(stop - start)
    return path


def _by_key(
    task: TaskFile, values: ValueFile, key_start: np.ndarray, first: int, last: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rising keys of some whole blocks' pairs, and their distances."""
    keys, distances = np.empty(last - first, np.int64), np.empty(last - first)
    for start, stop in chunks(first, last):
        block, pairs = task.pairs(start, stop)
        keys[start - first : stop - first] = pairs + key_start[block]
        distances[start - first : stop - first] = values.read(start, stop)
    order = slice(None) if (keys[1:] > keys[:-1]).all() else np.argsort(keys)
    return keys[order], distances[order]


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
