"""Distance and score files: one value for each pair or triplet of a task file, in that file's layout."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from tab_bench.abx.abxpy.stacks import Stack, StackWriter
from tab_bench.abx.abxpy.task_file import TaskFile, chunks
from tab_bench.abx.coding import run_bounds
from tab_bench.abx.hdf5 import new_file, open_file, text
from tab_bench.abx.outputs import PathLike
from tab_bench.errors import InputError, warn
from tab_bench.fileio.store_files import reading

_UNFINISHED_ZEROS = 16  # this many distances of 0 in a row, in a file that is not marked as done, were never computed


class Kind(NamedTuple):
    name: str
    flat_name: str
    dtype: type[np.number]
    sizes: str  # the attribute of `TaskFile`
    mark: str


DISTANCES = Kind("distances", "distances/data", np.float64, "n_pairs", "tab_bench_triplets")
SCORES = Kind("scores", "scores", np.int8, "n_triplets", "tab_bench_order")


def _datasets(task: TaskFile, kind: Kind) -> tuple[list[str], list[int]]:
    sizes = getattr(task, kind.sizes).tolist()
    return ([kind.flat_name], [sum(sizes)]) if task.is_flat else ([f"{kind.name}/{key}" for key in task.keys], sizes)


@contextmanager
def new_values(path: Path, task: TaskFile, kind: Kind) -> Iterator[StackWriter]:
    with new_file(path) as file:
        names, sizes = _datasets(task, kind)
        if "/" in names[0]:
            file.create_group(kind.name)
        yield StackWriter(file, names, sizes, 1, np.dtype(kind.dtype))
        file.attrs[kind.mark] = getattr(task.marks, kind.mark)
        if kind is DISTANCES and task.is_flat:
            file.attrs["done"] = True


class ValueFile:
    def __init__(self, path: PathLike, task: TaskFile, kind: Kind) -> None:
        self._path, self._kind, self._file = path, kind, open_file(Path(path))
        try:
            with reading(path):
                self._stack = self._open(task)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()

    def _open(self, task: TaskFile) -> Stack:
        kind, file, other = self._kind, self._file, f"it belongs to another task than {task.path}"
        if kind.name not in file:
            raise InputError(f"it holds no {kind.name}. Are the files in the right order?")
        names, sizes = _datasets(task, kind)
        if kind.mark in file.attrs and text(file.attrs[kind.mark]) != getattr(task.marks, kind.mark):
            raise InputError(f"{other}: it was made from other items or triplets.")
        if not all(name in file for name in names) or not isinstance(file[names[0]], h5py.Dataset):
            raise InputError(f"{other}: it has other blocks, or the other layout.")
        stack = Stack(file, names, 1)
        if stack.sizes.tolist() != sizes:
            raise InputError(
                f"{other}: its {stack.sizes.sum():,} {kind.name} do not fit the task's {sum(sizes):,} rows."
            )
        if task.is_ours and kind.mark not in file.attrs:
            warn(f"{self._path} does not say which task it is for. Its size fits {task.path}, which is taken on trust.")
        if not file.attrs.get("done", True):  # ABXpy also leaves this after a good run with several jobs
            if any(_has_gap(stack.read(start, stop, np.float64)[:, 0]) for start, stop in chunks(0, sum(sizes))):
                raise InputError("it is not marked as done, and a stretch of it is still zero. Run abx-distance again.")
            warn(f"{self._path} is not marked as done, as after ABXpy's -j. It has no unfilled stretch, so it is used.")
        return stack

    def read(self, start: int, stop: int) -> np.ndarray:
        with reading(self._path):
            values = self._stack.read(start, stop, np.float64)[:, 0]
            if self._kind is SCORES and not np.isin(values, (-1, 0, 1)).all():
                raise InputError("it holds a score other than -1, 0 and 1.")
            if len(bad := np.flatnonzero(np.isnan(values))):
                raise InputError(f"distance {start + bad[0]} is NaN, which would count as a tie. Check the features.")
        return values


def _has_gap(values: np.ndarray) -> bool:
    edges = run_bounds(values == 0)
    return bool(((values[edges[:-1]] == 0) & (np.diff(edges) >= min(_UNFINISHED_ZEROS, len(values)))).any())
