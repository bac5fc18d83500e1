"""Many results as columns, with no Python object for each, and the Arrow file that holds those."""

import json
import math
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tab_bench.errors import DamagedFileError
from tab_bench.fileio.store_files import digest, reading, unpack
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.origin import Origin
from tab_bench.store.results import Layout, Shape, StoredResult, ValueKey, values_by_key

ROW = np.dtype(
    [
        ("series", "i4"),  # a position in `AlgResults.series`
        ("split", "i4"),
        ("shape", "i4"),  # a position in `Columns.shapes`
        ("start", "i8"),  # of its numbers in `Columns.values`. Its shape's layout says how many there are.
        ("digest", "S32"),
        ("fit_seconds", "f8"),
        ("refit_seconds", "f8"),
        ("stamp", "i8"),  # changes whenever one of its files does
    ]
)
_FILE_VERSION = 8


@dataclass(frozen=True, eq=False)
class Columns:
    """One row for each result. Listing and planning do without `values`, which are most of the bytes."""

    rows: np.ndarray  # of the type `ROW`
    shapes: Sequence[Shape]
    values: np.ndarray | None

    @classmethod
    def of(cls, results: Mapping[int, StoredResult], stamps: Mapping[int, int] | None = None) -> "Columns":
        """Return the columns of results by split."""
        shapes: dict[Shape, int] = {}
        rows, start = [], 0
        for split, result in results.items():
            shape = shapes.setdefault(result.shape, len(shapes))
            stamp = stamps[split] if stamps else 0
            rows.append((0, split, shape, start, result.digest, result.fit_seconds, result.refit_seconds, stamp))
            start += len(result.layout)
        values = np.frombuffer(b"".join(result.packed_values for result in results.values()))
        return cls(np.array(rows, ROW), list(shapes), values)

    @classmethod
    def joined(cls, parts: Sequence["Columns"]) -> "Columns":
        """Return the rows of all parts in order, with only the shapes and values that they use."""
        shapes: dict[Shape, int] = {}
        rows = np.empty(sum(len(part.rows) for part in parts), ROW)
        values, first = [np.empty(0)], 0
        for part in parts:
            assert part.values is not None
            used, shape_of_row = np.unique(part.rows["shape"], return_inverse=True)
            used_shapes = [part.shapes[position] for position in used.tolist()]
            renumbered = np.array([shapes.setdefault(shape, len(shapes)) for shape in used_shapes], int)
            copied = rows[first : first + len(part.rows)]
            copied[:] = part.rows
            copied["shape"] = renumbered[shape_of_row]
            values.append(part.values[_ranges(part.rows["start"], _n_values(used_shapes)[shape_of_row])])
            first += len(part.rows)
        n_values = _n_values(shapes)[rows["shape"]]
        rows["start"] = np.cumsum(n_values) - n_values
        return cls(rows, list(shapes), np.concatenate(values))

    def take(self, which: np.ndarray | slice) -> "Columns":
        return Columns(self.rows[which], self.shapes, self.values)

    def by_layout(self) -> Iterator[tuple[Layout, np.ndarray]]:
        """Yield each layout with the positions of the rows that have it."""
        shapes_of: dict[Layout, list[int]] = {}
        for position, shape in enumerate(self.shapes):
            shapes_of.setdefault(shape.layout, []).append(position)
        for layout, shapes in shapes_of.items():
            positions = np.flatnonzero(np.isin(self.rows["shape"], shapes))
            if len(positions):
                yield layout, positions

    def result(self, position: int) -> StoredResult:
        assert self.values is not None, "these results were listed without their values"
        row = dict(zip(ROW.names or (), self.rows[position].item(), strict=True))
        layout, origin, edited = self.shapes[row["shape"]]
        return StoredResult(
            layout=layout,
            packed_values=self.values[row["start"] : row["start"] + len(layout)].tobytes(),
            digest=row["digest"].decode(),
            origin=origin,
            edited=edited,
            fit_seconds=None if math.isnan(row["fit_seconds"]) else row["fit_seconds"],
            refit_seconds=None if math.isnan(row["refit_seconds"]) else row["refit_seconds"],
        )


class SeriesResults(Mapping[int, StoredResult]):
    """The results of one series by split, in rising order. Only a look-up makes a `StoredResult`."""

    def __init__(self, columns: Columns, shapes: Sequence[Shape] | None = None) -> None:
        self.columns = columns
        if shapes is None:
            shapes = [columns.shapes[position] for position in np.unique(columns.rows["shape"]).tolist()]
        self.shapes = shapes  # those that these results have

    @classmethod
    def of(cls, results: Mapping[int, StoredResult]) -> "SeriesResults":
        return results if isinstance(results, SeriesResults) else cls(Columns.of(dict(sorted(results.items()))))

    @property
    def splits(self) -> list[int]:
        return self.columns.rows["split"].tolist()

    @property
    def origins(self) -> set[Origin]:
        """Results of another tool say nothing of their origin."""
        return {shape.origin for shape in self.shapes if shape.origin}

    def shape(self, split: int) -> Shape:
        return self.columns.shapes[self.columns.rows["shape"][self._positions[split]]]

    def digest(self, split: int) -> str:
        return self.columns.rows["digest"][self._positions[split]].decode()

    def splits_of(self, shapes: Collection[Shape]) -> set[int]:
        """Return the splits whose results have one of these shapes."""
        return {split for split in self if self.shape(split) in shapes} if shapes else set()

    def only(self, splits: Collection[int]) -> "SeriesResults":
        return SeriesResults(self.columns.take(np.isin(self.columns.rows["split"], list(splits))))

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {split: position for position, split in enumerate(self.splits)}

    def __getitem__(self, split: int) -> StoredResult:
        return self.columns.result(self._positions[split])

    def __contains__(self, split: object) -> bool:
        return split in self._positions

    def __iter__(self) -> Iterator[int]:
        return iter(self.splits)

    def __len__(self) -> int:
        return len(self.columns.rows)


@dataclass(frozen=True, eq=False)
class AlgResults:
    """The results of one algorithm, ordered by series and then by split."""

    series: Sequence[Series]
    columns: Columns
    unfinished: Mapping[ResultKey, DamagedFileError] = field(default_factory=dict)  # half-written or damaged folders

    @classmethod
    def of(
        cls, done: Mapping[Series, SeriesResults], unfinished: Mapping[ResultKey, DamagedFileError] | None = None
    ) -> "AlgResults":
        columns = Columns.joined([results.columns for results in done.values()])
        columns.rows["series"] = np.repeat(np.arange(len(done)), np.array(list(map(len, done.values())), int))
        return cls(list(done), columns, unfinished or {})

    @cached_property
    def done(self) -> dict[Series, SeriesResults]:
        """The whole results of each series that has any."""
        rows, all_shapes = self.columns.rows, self.columns.shapes
        pairs = np.unique(rows["series"].astype(np.int64) * len(all_shapes) + rows["shape"])
        shapes_of: dict[int, list[Shape]] = {}
        for pair in pairs.tolist():
            number, shape = divmod(pair, len(all_shapes))
            shapes_of.setdefault(number, []).append(all_shapes[shape])
        starts = np.searchsorted(rows["series"], np.arange(len(self.series) + 1)).tolist()
        return {
            self.series[number]: SeriesResults(self.columns.take(slice(starts[number], starts[number + 1])), shapes)
            for number, shapes in shapes_of.items()
        }

    @property
    def shapes(self) -> list[Shape]:
        """Those that these results have."""
        return [self.columns.shapes[position] for position in np.unique(self.columns.rows["shape"]).tolist()]

    @property
    def origins(self) -> set[Origin]:
        return {shape.origin for shape in self.shapes if shape.origin}

    def __len__(self) -> int:
        return len(self.columns.rows)

    def is_done(self, key: ResultKey) -> bool:
        return key.split in self.done.get(key.series, ())

    def items(self) -> Iterator[tuple[ResultKey, StoredResult]]:
        for series, results in self.done.items():
            for split, result in results.items():
                yield ResultKey(series, split), result

    def where(self, is_kept: np.ndarray) -> "AlgResults":
        """Keep the rows that this mask marks."""
        return self if is_kept.all() else replace(self, columns=self.columns.take(is_kept))

    def only(self, is_chosen: Callable[[Series], bool]) -> "AlgResults":
        chosen = np.array(list(map(is_chosen, self.series)), bool)
        return self.where(chosen[self.columns.rows["series"]])

    def without(self, splits: Mapping[Series, Collection[int]]) -> "AlgResults":
        rows = self.columns.rows
        is_kept = np.ones(len(rows), bool)
        for number, series in enumerate(self.series) if splits else ():
            if series in splits:
                start, stop = np.searchsorted(rows["series"], [number, number + 1])
                is_kept[start:stop] = ~np.isin(rows["split"][start:stop], list(splits[series]))
        return self.where(is_kept)

    def without_values(self) -> "AlgResults":
        return self if self.columns.values is None else replace(self, columns=replace(self.columns, values=None))


def read_summary(path: Path) -> dict[str, SeriesResults]:
    """Return a summary's results by split type."""
    with reading(path):
        content = path.read_bytes()
        by_type = {}
        for split_type, tree in unpack(content).items():
            if not (isinstance(tree, dict) and "cv" in tree):  # pytabkit tolerates other keys here
                continue
            lists = values_by_key(tree)
            by_split = np.array([[float(value) for value in listed] for listed in lists.values()]).T
            rows = np.zeros(len(by_split), ROW)
            rows["split"] = np.arange(len(rows))
            rows["start"] = np.arange(len(rows)) * len(lists)
            rows["digest"] = digest(content)
            rows["fit_seconds"] = rows["refit_seconds"] = np.nan
            by_type[split_type] = SeriesResults(Columns(rows, [Shape(tuple(lists), None, False)], by_split.ravel()))
        return by_type


def dump_columns(columns: Columns, notes: Mapping[str, Any]) -> bytes:
    """Return an Arrow file of columns that come from `Columns.joined`. `notes` go into its header as JSON."""
    import pyarrow as pa  # workers read results too, and need no Arrow

    def array(numbers: np.ndarray) -> Any:  # `pa.array` would import pandas
        is_text = numbers.dtype.kind == "S"
        arrow_type = pa.binary(numbers.itemsize) if is_text else pa.from_numpy_dtype(numbers.dtype)
        return pa.Array.from_buffers(arrow_type, len(numbers), [None, pa.py_buffer(numbers)])

    assert columns.values is not None
    parts = {name: np.ascontiguousarray(columns.rows[name]) for name in ROW.names or ()}
    arrays = {name: array(part) for name, part in parts.items()}
    offsets = np.append(parts["start"], len(columns.values))
    arrays["values"] = pa.LargeListArray.from_arrays(array(offsets), array(columns.values))
    checksums = {name: zlib.crc32(part.data) for name, part in {**parts, "values": columns.values}.items()}
    header = json.dumps({"version": _FILE_VERSION, "checksums": checksums, **_dump_shapes(columns.shapes), **notes})
    metadata = {"header": header, "checksum": str(zlib.crc32(header.encode()))}
    batch = pa.RecordBatch.from_arrays(list(arrays.values()), names=list(arrays), metadata=metadata)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def load_columns(path: Path, *, with_values: bool) -> tuple[Columns, dict[str, Any]]:
    """Return the columns and the notes. Raise `DamagedFileError` unless all that is read is as it was written."""
    import pyarrow as pa

    names = list(ROW.names or ())
    fields = list(range(len(names) + with_values))
    with reading(path), pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False))
        metadata = reader.schema.metadata
        header = json.loads(metadata[b"header"])
        if zlib.crc32(metadata[b"header"]) != int(metadata[b"checksum"]) or header["version"] != _FILE_VERSION:
            raise DamagedFileError(path, "its header is damaged, or from another release")
        batch = reader.get_batch(0)

        def checked(name: str, array: Any, dtype: np.dtype) -> np.ndarray:
            numbers = np.frombuffer(array.buffers()[1] or b"", dtype, count=len(array))
            if zlib.crc32(numbers.data) != header["checksums"][name]:
                raise DamagedFileError(path, f"its column {name} is damaged")
            return numbers

        rows = np.empty(batch.num_rows, ROW)
        for name in names:
            rows[name] = checked(name, batch.column(name), ROW[name])
        values = checked("values", batch.column("values").values, np.dtype(float)) if with_values else None
        return Columns(rows, _load_shapes(header), values), header


def _dump_shapes(shapes: Sequence[Shape]) -> dict[str, Any]:
    """Store each layout and each part of an origin once, and refer to it by its position."""
    layouts: dict[Layout, int] = {}
    texts: dict[str, int] = {}
    listed = []
    for layout, origin, edited in shapes:
        parts = origin and [texts.setdefault(part, len(texts)) for part in origin]
        listed.append((layouts.setdefault(layout, len(layouts)), parts, edited))
    return {"layouts": [json.dumps(layout) for layout in layouts], "texts": list(texts), "shapes": listed}


def _load_shapes(header: Mapping[str, Any]) -> list[Shape]:
    layouts, texts = list(map(_load_layout, header["layouts"])), header["texts"]
    return [
        Shape(layouts[layout], parts and Origin._make([texts[part] for part in parts]), edited)
        for layout, parts, edited in header["shapes"]
    ]


@lru_cache(maxsize=256)  # all algorithms share a few
def _load_layout(text: str) -> Layout:
    return tuple(map(ValueKey._make, json.loads(text)))


def _n_values(shapes: Collection[Shape]) -> np.ndarray:
    return np.array([len(shape.layout) for shape in shapes], int)


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the numbers of all these ranges, one range after the other."""
    starts_in_output = np.cumsum(lengths) - lengths
    return np.arange(lengths.sum()) + np.repeat(starts - starts_in_output, lengths)
