"""A user's files as one DataFrame, whatever their format."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from tab_bench.errors import InputError, about, some
from tab_bench.fileio import excel
from tab_bench.fileio.headers import distinct_names
from tab_bench.fileio.unpacking import ending_of, without_compression
from tab_bench.importers.arff import read_arff
from tab_bench.importers.cells import SourceTable, read_typed
from tab_bench.importers.delimited import read_delimited
from tab_bench.importers.options import Columns, ReadOptions
from tab_bench.importers.typed_files import read_json, read_parquet

__all__ = ["SourceTable", "read_tables", "table_from_memory", "table_name"]

_PARQUET = (".parquet", ".pq")
_TYPED_READERS: dict[str, Callable[[Path, ReadOptions], pd.DataFrame]] = {
    **dict.fromkeys(_PARQUET, lambda path, _: read_parquet(path)),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), lambda path, options: read_json(path, options.encoding)),
    **dict.fromkeys(
        (".arff", ".sparse_arff"), lambda path, options: read_arff(path, options.encoding, options.first_year)
    ),
}


def table_name(path: Path) -> str:
    """Return `adult` for `adult.csv.gz`."""
    return without_compression(path).stem


def table_from_memory(frame: pd.DataFrame, columns: Columns, options: ReadOptions) -> SourceTable:
    """The table keeps its own types, and the readings say what its text means."""
    names = pd.Index(distinct_names(list(map(str, frame.columns))))
    names = names.where(~names.duplicated(), [f"unnamed_{j}" for j in range(len(names))])  # blank ones may repeat
    frame = frame.set_axis(names, axis=1).set_axis(pd.RangeIndex(len(frame)))
    return SourceTable(frame, read_typed(frame, columns, options))


def read_tables(paths: Sequence[Path], columns: Columns, options: ReadOptions) -> SourceTable:
    """Return the rows of a file, and below them those of its test file, all read in one way."""
    readers = {_TYPED_READERS.get(ending_of(path)) for path in paths}
    if len(readers) > 1:
        raise InputError(f"{paths[-1]} has another format. Save both files in the same one.")
    n_workbooks, read = sum(ending_of(path) in excel.ENDINGS for path in paths), readers.pop()
    is_text = n_workbooks < len(paths) and ending_of(paths[0]) not in _PARQUET
    options.warn_of_idle(paths[0], is_text=is_text, is_delimited=is_text and read is None, is_workbook=n_workbooks > 0)
    try:
        if read is None:
            return read_delimited(paths, columns, options)
        parts = [read(paths[0], options)]
        for path in paths[1:]:
            with about(path):
                parts.append(_like(read(path, options), parts[0]))
        return replace(table_from_memory(_joined(parts), columns, options), n_test=sum(map(len, parts[1:])))
    except MemoryError:
        raise InputError("the table does not fit into the memory that is left. Import a sample of its rows.") from None


def _like(part: pd.DataFrame, first: pd.DataFrame) -> pd.DataFrame:
    if odd := sorted(map(str, {*part.columns} ^ {*first.columns})):
        raise InputError(f"only one of the files has the columns {some(odd)}.")
    return part[first.columns]


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    if len(parts) == 1:
        return parts[0]
    for name in parts[0].select_dtypes("category"):  # or they would lose their declared order
        levels = dict.fromkeys(level for part in parts for level in part[name].astype("category").cat.categories)
        for part in parts:
            part[name] = part[name].astype(object).astype(pd.CategoricalDtype(list(levels)))
    return pd.concat(parts, ignore_index=True)
