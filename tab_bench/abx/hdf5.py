"""HDF5 files: opening them, writing them whole or not at all, and treating many datasets as one table of rows.

A task may have 100,000 blocks with a dataset each, so the tables use h5py's low-level calls: a fifth of the time.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5p, h5s, h5t

from tab_bench.abx.indexing import bounds, overlap
from tab_bench.errors import InputError, about
from tab_bench.fileio.outputs import staged_file
from tab_bench.fileio.store_files import reading
from tab_bench.fileio.user_files import require_file

UTF8_NAMES = h5py.h5p.create(h5py.h5p.LINK_CREATE)
UTF8_NAMES.set_char_encoding(h5py.h5t.CSET_UTF8)


def open_file(path: str | os.PathLike[str]) -> h5py.File:
    path = Path(path)
    with about(path):
        require_file(path)
        if not h5py.is_hdf5(path):
            advice = " Decompress it first." if path.suffix == ".gz" else ""
            raise InputError(f"this is no HDF5 file.{advice}")
    with reading(path):
        try:
            return h5py.File(path, "r", locking=False)  # locks fail on many network disks, and files are never changed
        except OSError as error:
            if "locking flag" not in str(error):
                raise
            return h5py.File(path, "r")  # the caller has it open, and HDF5 wants the same flags within a process


@contextmanager
def new_file(path: Path) -> Iterator[h5py.File]:
    """Use the format of HDF5 1.8: every ABXpy reads it, and in older ones many attributes take quadratic time."""
    with staged_file(path) as staged, h5py.File(staged, "w", libver=("v108", "v108"), locking=False) as file:
        yield file


def text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def texts(dataset: h5py.Dataset) -> list[str]:
    return [text(value) for value in dataset[()].ravel()]


def open_dataset(group: h5py.Group, name: str) -> h5d.DatasetID:
    try:
        return h5d.open(group.id, name.encode())
    except KeyError:
        raise InputError(f"it has no dataset {group.name.rstrip('/')}/{name}.") from None


class Stack:
    """Datasets laid end to end. Each is (rows, width), or (rows,) for one column, or (width, rows) if transposed."""

    def __init__(self, group: h5py.Group, names: Sequence[str], width: int, is_transposed: bool = False) -> None:
        self._group, self._names, self._width, self._is_transposed = group, names, width, is_transposed
        shapes = [open_dataset(group, name).shape[:: -1 if is_transposed else 1] for name in names]
        for name, shape in zip(names, shapes, strict=True):
            columns = shape[1:] or (1,)
            if not shape or (shape[0] and columns != (width,)):
                raise InputError(f"its dataset {name!r} has the shape {shape}, but should have {width} columns.")
        self.sizes = np.array([shape[0] for shape in shapes], np.int64)
        self._starts = bounds(self.sizes)

    def read(self, start: int, stop: int, dtype: type[np.number] = np.int64) -> np.ndarray:
        rows, kind = np.empty((stop - start, self._width), dtype), h5t.py_create(np.dtype(dtype))
        for i, low, high in _parts(self._starts, start, stop):
            dataset = open_dataset(self._group, self._names[i])
            part = rows[low - start : high - start]
            wanted = slice(low - self._starts[i], high - self._starts[i])
            if self._is_transposed:
                part[:] = h5py.Dataset(dataset)[:, wanted].T
            elif len(part) == self.sizes[i]:
                dataset.read(h5s.ALL, h5s.ALL, part, kind)
            else:
                part[:] = h5py.Dataset(dataset)[wanted].reshape(part.shape)
        return rows


class StackWriter:
    """Creates datasets of these sizes as their rows arrive, which they must in order."""

    def __init__(
        self, group: h5py.Group, names: Sequence[str], sizes: Sequence[int], width: int, dtype: np.dtype
    ) -> None:
        self._group, self._names, self._starts, self._width = group, names, bounds(np.array(sizes)), width
        self._dtype, self._kind, self._n_written = dtype, h5t.py_create(dtype), 0
        self._options = h5p.create(h5p.DATASET_CREATE)
        self._options.set_obj_track_times(False)

    def append(self, rows: np.ndarray) -> None:
        rows, start = np.ascontiguousarray(rows, self._dtype).reshape(-1, self._width), self._n_written
        for i, low, high in _parts(self._starts, start, start + len(rows)):
            first, last = self._starts[i : i + 2].tolist()
            if low == first:
                space, name = h5s.create_simple((last - first, self._width)), self._names[i].encode()
                self._dataset = h5d.create(self._group.id, name, self._kind, space, self._options, UTF8_NAMES)
            if (low, high) == (first, last):
                self._dataset.write(h5s.ALL, h5s.ALL, rows[low - start : high - start], self._kind)
            else:
                h5py.Dataset(self._dataset)[low - first : high - first] = rows[low - start : high - start]
        self._n_written += len(rows)


def _parts(dataset_start: np.ndarray, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Yield each dataset that has some of the rows `start:stop`, and the range of those."""
    datasets, edges = overlap(dataset_start, start, stop)
    for dataset, (low, high) in zip(datasets.tolist(), pairwise(edges.tolist()), strict=True):
        if low < high:
            yield dataset, low, high
