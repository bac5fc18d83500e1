"""ABXpy's files. A task file lists triplets and their pairs; a distance or score file has a value for each of those.

The `flat` layout has one dataset for all blocks, and the `per-block` layout one for each. Here, rows are always
numbered through all blocks. `feat_dbs` has each block's items as a table of pandas, whose column names are pickles.
These are written as such, and read without being loaded.
"""

import pickletools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from pickle import dumps
from typing import Any, NamedTuple
from urllib.parse import unquote

import h5py
import numpy as np
from h5py import h5o, h5s, h5t

from tab_bench.abx.hdf5 import UTF8_NAMES, Stack, StackWriter, new_file, open_dataset, text, texts
from tab_bench.abx.indexing import bounds, overlap, run_bounds
from tab_bench.abx.item_files import SPAN_COLUMNS
from tab_bench.abx.items import Column, Items, Spans, Texts
from tab_bench.errors import InputError, warn
from tab_bench.fileio.store_files import digest, reading

CHUNK = 1 << 17  # the rows that are handled at once
ESCAPED = "tab_bench_escaped_names"  # an attribute of task files whose blocks' names are percent-escaped
_UNFINISHED_ZEROS = 16  # this many distances of 0 in a row, in a file that is not marked as done, were never computed
_ODD = np.uint64(0x9E3779B97F4A7C15)
_GROUP_ATTRIBUTES = {
    "pandas_type": "frame_table",
    "pandas_version": "0.15.2",
    "table_type": "appendable_frame",
    "encoding": "UTF-8",
    "levels": 1,
    "index_cols": [(0, "index")],
    "non_index_axes": [(1, list(SPAN_COLUMNS))],
    "values_cols": ["values_block_0", "values_block_1"],
    "data_columns": [],
    "info": {1: {"names": [None], "type": "Index"}, "index": {}},
}
_TABLE_ATTRIBUTES = {
    "CLASS": "TABLE",
    "index_kind": "integer",
    "values_block_0_kind": ["file"],
    "values_block_1_kind": ["onset", "offset"],
    "values_block_1_dtype": "float64",
}


class Kind(NamedTuple):
    """What distance files and score files differ in."""

    name: str
    flat_dataset: str
    dtype: type[np.number]
    digest: str  # the one of `Digests` that it carries


DISTANCES = Kind("distances", "distances/data", np.float64, "tab_bench_triplets")
SCORES = Kind("scores", "scores", np.int8, "tab_bench_order")


class Digests(NamedTuple):
    """Attributes that tie a distance or score file to its task. ABXpy's own files have none, and it ignores ours."""

    tab_bench_triplets: str  # whatever their order, so distances fit ABXpy's file of the same task too
    tab_bench_order: str


class Hasher:
    """Makes the `Digests` of a task, whose blocks have these names and items."""

    def __init__(self, names: Sequence[str], spans: Spans) -> None:
        times = np.round(spans.times, 9) + 0.0  # ABXpy may parse a time one bit off
        self._items = digest(repr((list(names), spans.files.values().tolist())).encode() + times.tobytes())
        self._sums, self._n_triplets = np.zeros(2, np.uint64), 0

    def add(self, triplets: np.ndarray) -> None:
        """Take the next (triplets, 3) positions among the items of all blocks."""
        hashes = np.zeros(len(triplets), np.uint64)
        for column in triplets.T:
            hashes = _mixed(hashes, column)
        rows = np.arange(self._n_triplets, self._n_triplets + len(triplets))
        self._sums += np.array([hashes.sum(), _mixed(hashes, rows).sum()])
        self._n_triplets += len(triplets)

    def digests(self) -> Digests:
        return Digests(*(digest(f"{self._items} {total}".encode()) for total in self._sums.tolist()))


class _Pairs(NamedTuple):
    stack: Stack
    bases: np.ndarray  # (blocks,): a pair is stored as `first + base * X`
    start: np.ndarray  # bounds of the blocks


class TaskFile:
    """Reads an open task file of either layout. `keys` are the blocks' names in it, and `names` those for users."""

    def __init__(self, file: h5py.File) -> None:
        self.file, self.path = file, file.filename
        with reading(self.path):
            if not all(isinstance(file.get(name), h5py.Group) for name in ("triplets", "unique_pairs")):
                raise InputError("it holds no triplets, so it is no task file. Are the files in the right order?")
            self.is_flat = "bys" in file
            self.is_ours = DISTANCES.digest in file.attrs
            self.keys = texts(file["bys"]) if self.is_flat else list(file["triplets"])
            self._triplets, sizes = self._open_triplets()
            if not sizes.sum():
                raise InputError("it holds no triplet.")
            self.names = [unquote(key) for key in self.keys] if file.attrs.get(ESCAPED) else self.keys
            self.triplet_start = bounds(sizes)  # of the blocks

    @property
    def bases(self) -> np.ndarray:
        return self._pairs.bases

    @property
    def pair_start(self) -> np.ndarray:
        return self._pairs.start

    def items(self) -> tuple[Items, np.ndarray]:
        """Return the items of all blocks, and where each block's start."""
        spans, sizes = self._items
        with reading(self.path):
            if (self.bases > sizes).any() or not np.isfinite(spans.times).all() or (spans.files.codes < 0).any():
                raise InputError("its tables of items do not fit its pairs.")
        return Items(self.path, {}, spans, np.arange(sizes.sum()), "item"), bounds(sizes)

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
            rows = self._pairs.stack.read(start, stop)[:, 0]
            if ((rows < 0) | (rows >= self.bases[block] ** 2)).any():
                raise InputError("its pairs name items that it does not have. Make it anew with abx-task.")
        return block, rows

    @cached_property
    def digests(self) -> Digests:
        if self.is_ours:
            with reading(self.path):
                return Digests(*(text(self.file.attrs[name]) for name in Digests._fields))
        spans, n_items = self._items
        hasher, item_start = Hasher(self.names, spans), bounds(n_items)
        for start, stop in chunks(0, self.triplet_start[-1]):
            block, rows = self.triplets(start, stop)
            hasher.add(rows + item_start[block, None])
        return hasher.digests()

    def datasets(self, kind: Kind) -> tuple[list[str], list[int]]:
        """Return the names and sizes of the datasets in this task's distance or score file."""
        sizes = np.diff(self.pair_start if kind is DISTANCES else self.triplet_start).tolist()
        if self.is_flat:
            return [kind.flat_dataset], [sum(sizes)]
        return [f"{kind.name}/{key}" for key in self.keys], sizes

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
        is_adjacent = len(starts) == len(self.keys) and (starts == edges[:-1]).all()
        if not is_adjacent or (stops < starts).any() or edges[-1] != stack.sizes[0]:
            raise InputError("its index of blocks does not fit its rows.")
        return stops - starts

    @cached_property
    def _pairs(self) -> _Pairs:
        with reading(self.path):
            group = self.file["unique_pairs"]
            stack, attributes = Stack(group, ["data"] if self.is_flat else self.keys, 1), group.attrs
            if self.is_flat:
                index = np.array([attributes[key] for key in self.keys], np.int64)
                bases, sizes = index[:, 0], self._sizes(index[:, 1:], stack)
            else:
                bases = np.array([attributes.get(key, 0) for key in self.keys], np.int64).reshape(len(self.keys))
                sizes = stack.sizes
                if not bases.all():  # the format page has no attribute, and takes the number of items
                    _, n_items = self._items
                    bases = np.where(bases, bases, n_items)
            if not ((bases > 0) & (bases < 2**31)).all():
                raise InputError("the base of its pairs is no number of items.")
            return _Pairs(stack, bases, bounds(sizes))

    @cached_property
    def _items(self) -> tuple[Spans, np.ndarray]:
        with reading(self.path):
            return _read_item_tables(self.file["feat_dbs"], self.keys, are_alike=self.is_ours)


class ValueFile:
    """Reads an open distance or score file, which must belong to `task`."""

    def __init__(self, file: h5py.File, task: TaskFile, kind: Kind) -> None:
        self._path, self._kind = file.filename, kind
        with reading(self._path):
            self._stack = self._open(file, task)

    def _open(self, file: h5py.File, task: TaskFile) -> Stack:
        kind, other = self._kind, f"it belongs to another task than {task.path}"
        if kind.name not in file:
            raise InputError(f"it holds no {kind.name}. Are the files in the right order?")
        names, sizes = task.datasets(kind)
        if kind.digest in file.attrs and text(file.attrs[kind.digest]) != getattr(task.digests, kind.digest):
            raise InputError(f"{other}: it was made from other items or triplets.")
        if not all(name in file for name in names) or not isinstance(file[names[0]], h5py.Dataset):
            raise InputError(f"{other}: it has other blocks, or the other layout.")
        stack = Stack(file, names, 1)
        if stack.sizes.tolist() != sizes:
            found = f"{stack.sizes.sum():,} {kind.name}"
            raise InputError(f"{other}: its {found} do not fit the task's {sum(sizes):,} rows.")
        if task.is_ours and kind.digest not in file.attrs:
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
            bad = np.flatnonzero(np.isnan(values))
            if len(bad):
                raise InputError(f"distance {start + bad[0]} is NaN, which would count as a tie. Check the features.")
        return values


@contextmanager
def new_value_file(path: Path, task: TaskFile, kind: Kind) -> Iterator[StackWriter]:
    """Write a distance or score file, in the task file's layout."""
    with new_file(path) as file:
        names, sizes = task.datasets(kind)
        if "/" in names[0]:
            file.create_group(kind.name)
        yield StackWriter(file, names, sizes, 1, np.dtype(kind.dtype))
        file.attrs[kind.digest] = getattr(task.digests, kind.digest)
        if kind is DISTANCES and task.is_flat:
            file.attrs["done"] = True


def block_of_rows(block_start: np.ndarray, start: int, stop: int) -> np.ndarray:
    blocks, edges = overlap(block_start, start, stop)
    return np.repeat(blocks, np.diff(edges))


def chunks(start: int, stop: int) -> Iterator[tuple[int, int]]:
    return ((low, min(low + CHUNK, stop)) for low in range(start, stop, CHUNK))


def write_item_tables(
    group: h5py.Group, names: Sequence[str], spans: Spans, starts: np.ndarray, advance: Callable[[float], None]
) -> None:
    """Write the items `starts[i]:starts[i + 1]` under `names[i]`."""
    files = np.array([name.encode() for name in spans.files.levels])
    fields = [("index", "i8"), ("values_block_0", files.dtype, (1,)), ("values_block_1", "f8", (2,))]
    rows = np.empty(starts[-1], fields)
    rows["index"] = np.arange(len(rows)) - np.repeat(starts[:-1], np.diff(starts))
    rows["values_block_0"], rows["values_block_1"] = files[spans.files.codes, None], spans.times.T
    template, kind = group.create_group(None), h5t.py_create(rows.dtype)  # copying is faster than setting attributes
    chunk = int(np.clip(np.median(np.diff(starts)), 8, 1024))
    table = template.create_dataset("table", (0,), rows.dtype, maxshape=(None,), chunks=(chunk,), track_times=False)
    _set_attributes(template, _GROUP_ATTRIBUTES)
    _set_attributes(table, {**_TABLE_ATTRIBUTES, "values_block_0_dtype": f"bytes{8 * files.itemsize}"})
    for name, (start, stop) in zip(names, pairwise(starts.tolist()), strict=True):
        h5o.copy(template.id, b".", group.id, name.encode(), lcpl=UTF8_NAMES)
        dataset = open_dataset(group, f"{name}/table")
        dataset.set_extent((stop - start,))
        dataset.write(h5s.ALL, h5s.ALL, rows[start:stop], kind)
        advance(1)


def _set_attributes(node: h5py.HLObject, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        if isinstance(value, str):  # PyTables gives text only for UTF-8 of a fixed length
            node.attrs.create(name, value.encode(), dtype=h5py.string_dtype("utf-8", len(value)))
        else:
            node.attrs[name] = value if isinstance(value, int) else np.bytes_(dumps(value, 0))


def _read_item_tables(group: h5py.Group, names: Sequence[str], are_alike: bool) -> tuple[Spans, np.ndarray]:
    """Return the items of all blocks, and how many each has. If the tables `are_alike`, only one is inspected."""
    tables: list[tuple[Any, np.ndarray]] = []
    for name in names:
        dataset = open_dataset(group, f"{name}/table")
        if not tables or not are_alike:
            dtype, places = dataset.dtype, _places(h5py.Dataset(dataset))
            kind = h5t.py_create(dtype)
        rows = np.empty(dataset.shape[0], dtype)
        dataset.read(h5s.ALL, h5s.ALL, rows, kind)
        tables.append(((dtype, places), rows))
    files, times = [], []
    for (dtype, places), alike in groupby(tables, itemgetter(0)):
        rows = np.frombuffer(b"".join(table.tobytes() for _, table in alike), dtype)
        file, onset, offset = (rows[field][:, position] for field, position in places)
        files += file.astype(bytes).tolist()  # ABXpy stores a file called 12 as a number
        times.append(np.array([onset, offset], np.float64))
    column = Column.of(Texts.of([name.decode() for name in files]), typed=False)
    return Spans(column, np.hstack(times)), np.array([len(table) for _, table in tables])


def _places(table: h5py.Dataset) -> list[tuple[str, int]]:
    """Return the field and the position in it of the file, the onset and the offset."""
    fields = [field for field in table.dtype.names if field.startswith("values_block_")]
    places = {
        name: (field, position)
        for field in fields
        for position, name in enumerate(_texts_in_pickle(bytes(table.attrs[f"{field}_kind"])))
    }
    if any(name not in places for name in SPAN_COLUMNS):
        raise InputError(f"its table {table.name} lacks the columns file, onset and offset.")
    return [places[name] for name in SPAN_COLUMNS]


@lru_cache(maxsize=16)
def _texts_in_pickle(content: bytes) -> list[str]:
    return [argument for _, argument, _ in pickletools.genops(content) if isinstance(argument, str)]


def _has_gap(values: np.ndarray) -> bool:
    edges = run_bounds(values == 0)
    runs_of_zeros = np.diff(edges)[values[edges[:-1]] == 0]
    return bool((runs_of_zeros >= min(_UNFINISHED_ZEROS, len(values))).any())


def _mixed(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    hashes = (hashes + values.astype(np.uint64) + np.uint64(1)) * _ODD
    hashes = (hashes ^ hashes >> np.uint64(29)) * _ODD
    return hashes ^ hashes >> np.uint64(32)
