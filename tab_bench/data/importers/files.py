"""A CSV or Parquet file as a DataFrame."""

import io
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from tab_bench.data.importers.cells import Spelling, has_decimal_commas, interpret
from tab_bench.errors import InputError, about
from tab_bench.fileio.text import DECOMPRESSORS, DelimitedText, find_column, require_file

_PARQUET_SUFFIXES = (".parquet", ".pq")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Spelling):
    """Overrides for what is otherwise found out from a text file."""

    header: bool = True
    separator: str | None = None


def table_name(path: Path) -> str:
    """Return `adult` for `adult.csv.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path).stem


def read_table(
    path: Path, target: str, options: ReadOptions, categorical: Collection[str] = (), drop: Collection[str] = ()
) -> pd.DataFrame:
    """Read a table. The cells of the columns `categorical` and `drop` are not interpreted, so none is refused."""
    if path.suffix.lower() in _PARQUET_SUFFIXES:
        return _read_parquet(path)
    table = DelimitedText.read(path, target if options.header else None, options.separator)
    try:
        find_column(target, table.header)
    except InputError as error:
        numbers = pd.to_numeric(pd.Series(table.header), errors="coerce").notna().mean() > 0.5
        raise InputError(
            f"{error}{' If the first row is data, give --no-header.' if numbers and options.header else ''}"
        ) from None
    as_text = {table.header.index(find_column(name, table.header)) for name in (*categorical, *drop)}
    numeric_cells = [cell for row in table.sample for j, cell in enumerate(row) if j not in as_text]
    if options.decimal is None and table.separator != "," and has_decimal_commas(numeric_cells):
        options = replace(options, decimal=",")
    frame = _parse(table, options, as_text)
    columns = {}
    for j, cells in frame.items():
        name = table.header[j] if j < len(table.header) else ""
        if not pd.api.types.is_numeric_dtype(cells):
            with about(f"column {name!r}"):
                cells = interpret(name, cells, options, categorical=j in as_text)
        if j >= len(table.header) and cells.notna().any():
            raise InputError(f"data row {cells.notna().argmax() + 1} has more cells than the header.")
        if (name and options.header) or cells.notna().any():
            columns[j] = cells.rename(name or f"unnamed_{j}")
    if not columns:
        raise InputError("the table has no values.")
    return pd.concat(columns.values(), axis=1).dropna(how="all")


def _parse(table: DelimitedText, options: ReadOptions, as_text: Collection[int]) -> pd.DataFrame:
    if not table.sample:
        raise InputError("the table has no rows.")
    try:
        return pd.read_csv(
            io.BytesIO(table.body().encode()),
            sep=table.separator,
            names=range(max(map(len, [table.header, *table.sample]))),
            dtype=dict.fromkeys(as_text, object),
            decimal=options.decimal if options.decimal not in (None, table.separator) else ".",
            na_values=["", *options.missing],
            keep_default_na=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise InputError(f"the rows do not form a table: {cause}, counting from below the header.") from error


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow

    require_file(path)
    try:
        return pd.read_parquet(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"cut, damaged or not a Parquet file ({error}).") from error
