"""A CSV or Parquet file as a DataFrame."""

import io
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from tab_bench.data.importers.cells import MISSING_MARKS, Spelling, TextColumn, mend_typed_frame
from tab_bench.errors import InputError, about, warn
from tab_bench.fileio.text import DelimitedText, find_column, require_file, without_compression

_PARQUET_SUFFIXES = (".parquet", ".pq")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Spelling):
    """Overrides for what is otherwise found out from a text file."""

    header: bool = True
    separator: str | None = None


def table_name(path: Path) -> str:
    """Return `adult` for `adult.csv.gz`."""
    return without_compression(path).stem


def read_table(
    path: Path,
    target: str,
    options: ReadOptions,
    categorical: Collection[str] = (),
    drop: Collection[str] = (),
    verbatim: Collection[str] = (),
) -> pd.DataFrame:
    """Read a table. The cells of the columns `categorical` and `drop` are not interpreted, so none is refused.

    Those of `verbatim` stay text, in which not even `NA` is missing.
    """
    if without_compression(path).suffix.lower() in _PARQUET_SUFFIXES:
        return _read_parquet(path, options, [*categorical, *drop, *verbatim])
    table = DelimitedText.read(path, target if options.header else None, options.separator)
    _require_target(table, target, options)
    as_text, as_written = (
        {table.header.index(find_column(name, table.header)) for name in names}
        for names in ((*categorical, *drop, *verbatim), verbatim)
    )
    frame, texts = _parse(table, options, as_text, as_written)
    # One column that is numeric only with decimal commas settles how the whole file reads 1.200.
    with_commas = [j for j, column in texts.items() if j not in as_text and column.needs_decimal_comma]
    if options.decimal is None and with_commas:
        if table.separator == ",":
            warn(
                f"column {table.header[with_commas[0]]!r} is read with decimal commas. "
                "If it holds lists, name it as categorical."
            )
        options = replace(options, decimal=",")
        frame, texts = _parse(table, options, as_text, as_written)
    columns = []
    for j, cells in frame.items():
        name = table.header[j] if j < len(table.header) else ""
        if j in as_written:
            cells = cells.str.strip()
        elif j in texts:
            with about(f"column {name!r}"):
                cells = texts[j].as_labels() if j in as_text else texts[j].as_values(options)
        if j >= len(table.header) and cells.notna().any():
            raise InputError(f"data row {cells.notna().argmax() + 1} has more cells than the header.")
        if (name and options.header) or cells.notna().any():
            columns.append(cells.rename(name or f"unnamed_{j}"))
    if not columns:
        raise InputError("the table has no values.")
    return pd.concat(columns, axis=1).dropna(how="all")


def _require_target(table: DelimitedText, target: str, options: ReadOptions) -> None:
    try:
        find_column(target, table.header)
    except InputError as error:
        if options.header and pd.to_numeric(pd.Series(table.header), errors="coerce").notna().mean() > 0.5:
            raise InputError(f"{error} If the first row is data, give --no-header.") from None
        raise


def _parse(
    table: DelimitedText, options: ReadOptions, as_text: Collection[int], as_written: Collection[int]
) -> tuple[pd.DataFrame, dict[int, TextColumn]]:
    """Return the cells by column number, and a closer look at the columns that pandas leaves as text."""
    if not table.sample:
        raise InputError("the table has no rows.")
    width, clashes = max(map(len, [table.header, *table.sample])), options.decimal == table.separator
    try:
        frame = pd.read_csv(
            io.BytesIO(table.body().encode()),
            sep=table.separator,
            names=range(width),
            dtype=object if clashes else dict.fromkeys(as_text, object),
            decimal="." if clashes else options.decimal or ".",
            na_values={j: [""] if j in as_written else ["", *options.missing] for j in range(width)},
            keep_default_na=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise InputError(f"the rows do not form a table: {cause}, counting from below the header.") from error
    texts = {}
    for j, cells in frame.items():
        if not pd.api.types.is_numeric_dtype(cells):
            name = table.header[j] if j < len(table.header) else ""
            texts[j] = TextColumn(name, cells, options.missing)
            if any(_holds_a_row(str(cell), table.separator, width) for cell in cells.unique()):
                warn(f"a cell of column {name!r} spans what look like whole rows. Is a quote left open?")
    return frame, texts


def _holds_a_row(cell: str, separator: str, width: int) -> bool:
    return "\n" in cell and cell.count(separator) == cell.count("\n") * (width - 1)


def _read_parquet(path: Path, options: ReadOptions, as_given: Collection[str]) -> pd.DataFrame:
    import pyarrow

    require_file(path)
    try:
        frame = pd.read_parquet(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"cut, damaged or not a Parquet file ({error}).") from error
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame.columns])
    frame = mend_typed_frame(frame, as_given, options.missing)
    if options.missing != MISSING_MARKS:
        numbers = pd.to_numeric(pd.Series(options.missing), errors="coerce").dropna()
        frame = frame.mask(frame.isin([*options.missing, *numbers]))
    return frame
