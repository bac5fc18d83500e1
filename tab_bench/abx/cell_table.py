"""The error of each cell, and the ways to average them."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tab_bench.abx.indexing import combine, ordered, representatives
from tab_bench.abx.items import Column
from tab_bench.abx.outputs import table_chunks
from tab_bench.errors import InputError
from tab_bench.formatting.tables import from_spreadsheet

Levels = Iterable[str | Iterable[str]] | None


@dataclass(frozen=True)
class CellTable:
    """The cells of a scored task. `a`, `b`, `x`, `errors` and `sizes` have an entry for each."""

    on: str
    by: list[str]
    across: list[str]
    labels: Mapping[str, Column]  # of the groups of items
    a: np.ndarray  # the groups of A, B and X
    b: np.ndarray
    x: np.ndarray
    errors: np.ndarray  # NaN where constraints leave no triplet
    sizes: np.ndarray

    def sorted_columns(self) -> tuple[dict[str, Column], np.ndarray]:
        """Return the cells' labels under fastabx's names, and the order that sorts the cells by them."""
        named = [(name, name, self.a) for name in (self.on, *self.by, *self.across)]
        named += [(f"{self.on}_b", self.on, self.b)]
        named += [(f"{name}_x", name, self.x) for name in self.across]
        columns: dict[str, Column] = {}
        for heading, name, groups in named:
            while heading in (*columns, "score", "size"):
                heading += "_"
            columns[heading] = self.labels[name].at(groups)
        return columns, ordered(*(column.codes for column in columns.values()))

    def csv_chunks(self) -> Iterator[bytes]:
        columns, order = self.sorted_columns()
        return table_chunks([*columns, "score", "size"], list(columns.values()), [self.errors, self.sizes], order)

    @classmethod
    def from_csv(cls, content: bytes, on: str, by: list[str], across: list[str]) -> "CellTable":
        """Read what `csv_chunks` wrote, far enough to average it. Each member of each cell is a group of its own."""
        import pyarrow as pa
        from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

        names = [on, *by, *across]
        types = {str(j): pa.dictionary(pa.int32(), pa.string()) for j in range(len(names) + 1 + len(across))}
        types |= {"score": pa.float64(), "size": pa.int64()}
        options = ReadOptions(column_names=list(types), skip_rows=1), ParseOptions(newlines_in_values=True)
        table = read_csv(io.BytesIO(content), *options, ConvertOptions(column_types=types))
        labels = {}
        for of_a, name in enumerate(names):  # the positions of the columns with each member's label
            of_b = len(names) if name == on else of_a
            of_x = len(names) + 1 + across.index(name) if name in across else of_a
            chunks = [chunk for position in (of_a, of_b, of_x) for chunk in table.column(position).chunks]
            joined = pa.chunked_array(chunks).combine_chunks()
            levels = [from_spreadsheet(text) for text in joined.dictionary.to_pylist()]
            labels[name] = Column(np.array(levels, object), joined.indices.to_numpy())
        a, b, x = np.arange(3 * len(table)).reshape(3, -1)
        return cls(on, by, across, labels, a, b, x, errors=table["score"].to_numpy(), sizes=table["size"].to_numpy())


class Averaging:
    """Means of cells in stages. Each level's columns are dropped, and the rows that then agree are averaged.

    The labels of X go with the first level. Without levels, all cells are averaged at once, perhaps by their sizes.
    """

    def __init__(self, table: CellTable, levels: Sequence[Sequence[str]], weighted: bool) -> None:
        self._table = table
        self._stages: list[tuple[np.ndarray, int]] = []  # the row that each row goes into, and the number of those
        self.names = [table.on, *table.by, *table.across]  # the columns that are left
        self.cells = np.arange(len(table.a))  # one cell of each row that is left
        on = table.labels[table.on].codes
        for level in levels:
            self.names = [name for name in self.names if name not in level]
            alike, _ = combine([table.labels[name].codes for name in self.names], len(on))
            parents, n = combine([alike[table.a[self.cells]], on[table.b[self.cells]]], len(self.cells))
            self._stages.append((parents, n))
            self.cells = self.cells[representatives(parents, n)]
        self._weights = table.sizes if weighted else table.sizes > 0
        self._values = np.where(table.sizes > 0, table.errors, 0) * self._weights
        self._first = self._stages[0] if levels else (np.zeros(len(table.a), np.int64), 1)
        self._totals = self._sums(slice(None))

    def _sums(self, cells: slice | np.ndarray) -> np.ndarray:
        """Return (2, rows of the first stage): what these cells add to each row's errors and to its weights."""
        parents, n = self._first
        return np.array([np.bincount(parents[cells], values[cells], n) for values in (self._values, self._weights)])

    def _means(self, without: np.ndarray | None) -> np.ndarray:
        sums, counts = self._totals if without is None else self._totals - self._sums(without)
        for parents, n in self._stages[1:]:
            sums, counts = np.bincount(parents, sums / np.maximum(counts, 1), n), np.bincount(parents, counts > 0, n)
        return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)

    def rows(self) -> np.ndarray:
        """Return the errors that are left after the last level."""
        return self._means(None) if self._stages else self._table.errors

    def row_sizes(self) -> np.ndarray:
        sizes = self._table.sizes
        for parents, n in self._stages:
            sizes = np.bincount(parents, sizes, n).astype(np.int64)
        return sizes

    def mean(self, without: np.ndarray | None = None) -> float:
        """Return the error rate, perhaps without some cells. It is NaN if none is left."""
        means = self._means(without)
        means = means[~np.isnan(means)]
        return float(means.mean()) if len(means) else np.nan


def parse_levels(
    levels: Levels, weighted: bool, columns: Sequence[str], name_of: Callable[[str], str]
) -> list[list[str]]:
    """Return each level as a list of columns, which must be among `columns`. A user may also write it as "a,b"."""
    parsed = []
    for level in [levels] if isinstance(levels, str) else levels or ():
        names = level.split(",") if isinstance(level, str) else level
        parsed.append([name_of(name) for name in names])
    if parsed and weighted:
        raise InputError("a weighted mean has no levels. Give one of the two.")
    flat = [name for level in parsed for name in level]
    for name in flat:
        if name not in columns:
            choices = ", ".join(columns) or "there is none"
            raise InputError(f"the level {name!r} must be a by or across column ({choices}).")
        if flat.count(name) > 1:
            raise InputError(f"the level {name!r} is named twice.")
    return parsed
