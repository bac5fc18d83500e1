"""Reading a task file of either layout. Rows are numbered through all blocks, as the flat layout stores them."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import h5py
import numpy as np

from tab_bench.abx.abxpy.item_tables import read_item_tables
from tab_bench.abx.abxpy.marks import Marking, Marks
from tab_bench.abx.abxpy.stacks import Stack, open_dataset
from tab_bench.abx.abxpy.triplets import CHUNK
from tab_bench.abx.coding import bounds
from tab_bench.abx.hdf5 import open_file, text, texts
from tab_bench.abx.items import Items, Spans
from tab_bench.abx.outputs import PathLike
from tab_bench.errors import InputError
from tab_bench.fileio.store_files import reading

ESCAPED = "tab_bench_escaped_names"


def block_of_rows(starts: np.ndarray, start: int, stop: int) -> np.ndarray:
    low, high = starts.searchsorted(start, "right") - 1, starts.searchsorted(stop)
    return np.repeat(np.arange(low, high), np.diff(np.clip(starts[low : high + 1], start, stop)))


def chunks(start: int, stop: int) -> Iterator[tuple[int, int]]:
    return ((low, min(low + CHUNK, stop)) for low in range(start, stop, CHUNK))


class TaskFile:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.file = file = open_file(self.path)
        try:
            with reading(path):
                if not all(isinstance(file.get(name), h5py.Group) for name in ("triplets", "unique_pairs")):
                    raise InputError("it holds no triplets, so it is no task file. Are the files in the right order?")
                self.is_flat, self.is_ours = "bys" in file, Marks._fields[0] in file.attrs
                self.keys = texts(file["bys"]) if self.is_flat else list(file["triplets"])
                self._triplets, self.n_triplets = self._open_triplets()
                if not self.n_triplets.sum():
                    raise InputError("it holds no triplet.")
                self.names = [unquote(key) for key in self.keys] if file.attrs.get(ESCAPED) else self.keys
                self.triplet_start = bounds(self.n_triplets)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.file.close()

    def _open_triplets(self) -> tuple[Stack, np.ndarray]:
        group = self.file["triplets"]
        if self.is_flat:
            stack = Stack(group, ["data"], 3)
            return stack, self._sizes(group["by_index"][()], stack)
        shapes = {key: open_dataset(group, key).shape for key in self.keys}
        self.keys = [key for key, shape in shapes.items() if all(shape)]
        # The format page has 3 by n. Where every block has three triplets, its other arrays tell.
        is_transposed = all(shapes[key][0] == 3 for key in self.keys) and any(
            shapes[key] != (3, 3) or self.file["unique_pairs"][key].ndim == 1 for key in self.keys
        )
        stack = Stack(group, self.keys, 3, is_transposed)
        return stack, stack.sizes

    def _sizes(self, ranges: np.ndarray, stack: Stack) -> np.ndarray:
        starts, stops = ranges.astype(np.int64).T
        edges = np.append(0, stops)
        if (
            len(starts) != len(self.keys)
            or (starts != edges[:-1]).any()
            or (stops < starts).any()
            or edges[-1] != stack.sizes[0]
        ):
            raise InputError("its index of blocks does not fit its rows.")
        return stops - starts

    @cached_property
    def _pairs(self) -> tuple[Stack, np.ndarray, np.ndarray]:
        with reading(self.path):
            group = self.file["unique_pairs"]
            stack, attributes = Stack(group, ["data"] if self.is_flat else self.keys, 1), group.attrs
            if self.is_flat:
                index = np.array([attributes[key] for key in self.keys], np.int64)
                bases, sizes = index[:, 0], self._sizes(index[:, 1:], stack)
            else:  # the format page has no attribute, and takes the number of items
                bases = np.array([attributes.get(key, 0) for key in self.keys], np.int64).reshape(len(self.keys))
                bases, sizes = bases if bases.all() else np.where(bases, bases, self._items[1]), stack.sizes
            if not ((bases > 0) & (bases < 2**31)).all():
                raise InputError("the base of its pairs is no number of items.")
            return stack, bases, sizes

    @property
    def bases(self) -> np.ndarray:
        return self._pairs[1]

    @property
    def n_pairs(self) -> np.ndarray:
        return self._pairs[2]

    @cached_property
    def pair_start(self) -> np.ndarray:
        return bounds(self.n_pairs)

    @cached_property
    def _items(self) -> tuple[Spans, np.ndarray]:
        with reading(self.path):
            return read_item_tables(self.file["feat_dbs"], self.keys, self.is_ours)

    def items(self) -> tuple[Items, np.ndarray]:
        """Return the items of all blocks, and where each block's start."""
        spans, sizes = self._items
        with reading(self.path):
            if (self.bases > sizes).any() or not np.isfinite(spans.times).all() or (spans.files.codes < 0).any():
                raise InputError("its tables of items do not fit its pairs.")
        return Items(str(self.path), {}, spans, np.arange(sizes.sum()), "item"), bounds(sizes)

    def triplets(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the block of each of these rows, and its A, B and X as numbers within that."""
        block = block_of_rows(self.triplet_start, start, stop)
        with reading(self.path):
            rows = self._triplets.read(start, stop)
            if rows.min() < 0 or (rows >= self.bases[block, None]).any():
                raise InputError("its triplets name items that it does not have. Make it anew with abx-task.")
        return block, rows

    def pairs(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the block of each of these rows, and its `first + base * X`."""
        block = block_of_rows(self.pair_start, start, stop)
        with reading(self.path):
            rows = self._pairs[0].read(start, stop)[:, 0]
            if ((rows < 0) | (rows >= self.bases[block] ** 2)).any():
                raise InputError("its pairs name items that it does not have. Make it anew with abx-task.")
        return block, rows

    @cached_property
    def marks(self) -> Marks:
        if self.is_ours:
            with reading(self.path):
                return Marks(*(text(self.file.attrs[name]) for name in Marks._fields))
        marking, item_start = Marking(self.names, self._items[0]), bounds(self._items[1])
        for start, stop in chunks(0, self.triplet_start[-1]):
            block, rows = self.triplets(start, stop)
            marking.add(rows + item_start[block, None])
        return marking.marks()
