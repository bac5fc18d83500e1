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
    on: str
    by: list[str]
    across: list[str]
    labels: Mapping[str, Column]  # of the groups of items
    a: np.ndarray  # for each cell, the groups of A, B and X
    b: np.ndarray
    x: np.ndarray
    errors: np.ndarray  # NaN where constraints leave no triplet
    sizes: np.ndarray

    def columns(self) -> dict[str, Column]:
        """Return the cells' labels under fastabx's names."""
        named = [(name, name, self.a) for name in (self.on, *self.by, *self.across)]
        named += [(f"{self.on}_b", self.on, self.b), *((f"{name}_x", name, self.x) for name in self.across)]
        columns: dict[str, Column] = {}
        for heading, name, groups in named:
            while heading in (*columns, "score", "size"):
                heading += "_"
            columns[heading] = self.labels[name].at(groups)
        return columns

    def sorted_columns(self) -> tuple[dict[str, Column], np.ndarray]:
        columns = self.columns()
        return columns, ordered(*(column.codes for column in columns.values()))

    def csv_chunks(self) -> Iterator[bytes]:
        columns, order = self.sorted_columns()
        return table_chunks([*columns, "score", "size"], list(columns.values()), [self.errors, self.sizes], order, ",")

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
        n, labels = len(table), {}
        for j, name in enumerate(names):
            b = len(names) if name == on else j
            x = len(names) + 1 + across.index(name) if name in across else j
            joined = pa.chunked_array([chunk for k in (j, b, x) for chunk in table.column(k).chunks]).combine_chunks()
            labels[name] = Column(
                np.array(list(map(from_spreadsheet, joined.dictionary.to_pylist())), object), joined.indices.to_numpy()
            )
        a = np.arange(n)
        return cls(on, by, across, labels, a, a + n, a + 2 * n, table["score"].to_numpy(), table["size"].to_numpy())


class Averaging:
    """Means of cells in stages. Each level's columns are dropped, and the rows that then agree are averaged.

    The labels of X go with the first level. Without levels, all cells are averaged at once, perhaps by their sizes.
    """

    def __init__(self, table: CellTable, levels: Sequence[Sequence[str]], weighted: bool) -> None:
        self._table, self._stages = table, list[tuple[np.ndarray, int]]()
        self.names, self.cells = [table.on, *table.by, *table.across], np.arange(len(table.a))  # one for each row
        on = table.labels[table.on].codes
        for level in levels:
            self.names = [name for name in self.names if name not in level]
            alike, _ = combine([table.labels[name].codes for name in self.names], len(on))
            parents, n = combine([alike[table.a[self.cells]], on[table.b[self.cells]]], len(self.cells))
            self._stages.append((parents, n))
            self.cells = self.cells[representatives(parents, n)]
        self.weights = table.sizes if weighted else table.sizes > 0
        self._values = np.where(table.sizes > 0, table.errors, 0) * self.weights
        self._first = self._stages[0] if levels else (np.zeros(len(table.a), np.int64), 1)
        self._totals = self._sums(slice(None))

    def _sums(self, cells: slice | np.ndarray) -> np.ndarray:
        parents, n = self._first
        return np.array([np.bincount(parents[cells], values[cells], n) for values in (self._values, self.weights)])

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
        return float(means.mean()) if len(means := means[~np.isnan(means)]) else np.nan


def parse_levels(
    levels: Levels, weighted: bool, columns: Sequence[str], name_of: Callable[[str], str]
) -> list[list[str]]:
    listed = [levels] if isinstance(levels, str) else list(levels or ())
    parsed = [[name_of(name) for name in (level.split(",") if isinstance(level, str) else level)] for level in listed]
    if parsed and weighted:
        raise InputError("a weighted mean has no levels. Give one of the two.")
    flat = [name for level in parsed for name in level]
    for name in flat:
        if name not in columns:
            raise InputError(
                f"the level {name!r} must be a by or across column ({', '.join(columns) or 'there is none'})."
            )
        if flat.count(name) > 1:
            raise InputError(f"the level {name!r} is named twice.")
    return parsed
