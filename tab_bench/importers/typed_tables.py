"""The columns of a table, read as the user's options and the columns' roles say."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tab_bench.errors import InputError, about
from tab_bench.fileio.text_tables import find_column, json_lines
from tab_bench.fileio.user_files import MAX_DEPTH, TextFile, check_shape, parsing, read_bytes, require_file
from tab_bench.importers.options import Columns, ReadOptions
from tab_models.reading import numbers_among
from tab_models.reading.cells import Cells, matches
from tab_models.reading.dates import are_compact_dates
from tab_models.reading.numbers import with_plain_dtype, without_marks
from tab_models.reading.rules import Hints, Reading, choose_for_cells, choose_reading


@dataclass(frozen=True)
class SourceTable:
    """A user's table. Its index is each row's place among the source's data rows, from 0."""

    frame: pd.DataFrame
    readings: dict[str, Reading]  # by column name
    n_test: int = 0  # so many of the last rows come from a test file
    dropped: list[str] = field(default_factory=list)
    was_array: bool = False  # the columns came without names

    def values_of(self, name: str) -> pd.Series:
        """Return what a column's cells stand for."""
        return self.readings[name].read(self.frame[name])


def hints_for(options: ReadOptions, *, is_typed: bool, is_numeric: bool, usual_decimal: str | None = None) -> Hints:
    return Hints(
        is_typed=is_typed,
        is_numeric=is_numeric,
        missing=options.marks,
        missing_levels=("?", *(options.na_values or ())) if is_typed else options.marks,
        decimal=options.decimal,
        usual_decimal=usual_decimal,
        date_order=options.date_order,
        first_year=options.first_year,
    )


def read_typed(frame: pd.DataFrame, columns: Columns, options: ReadOptions) -> dict[str, Reading]:
    """Choose the readings of a table with types of its own. `frame` changes only where the user asked for that."""
    header, readings = list(frame.columns), {}
    labels, verbatim, numeric = (
        {find_column(str(name), header) for name in names}
        for names in (columns.as_labels, columns.verbatim, columns.numeric)
    )
    for name in header:
        column, hints = frame[name], hints_for(options, is_typed=True, is_numeric=name in numeric)
        with about(f"column {name!r}"):
            if name in verbatim:
                readings[name] = Reading("category")
                continue
            if name in labels and not isinstance(column.dtype, pd.CategoricalDtype):
                readings[name] = Reading("category", tuple(hints.missing_levels))
            else:
                readings[name] = choose_reading(column, hints)
            if name in numeric:
                frame[name] = readings[name].read(column)
            elif options.na_values:
                frame[name] = _without_marks(column, options.na_values)
    return readings


def _without_marks(column: pd.Series, marks: Sequence[str]) -> pd.Series:
    if column.dtype.kind != "O":
        return without_marks(column, numbers_among(marks))
    return column.mask(column.astype(object).isin([*marks, *numbers_among(marks)]))


def read_parsed(column: pd.Series, hints: Hints) -> tuple[pd.Series, Reading]:
    """Read a column of a text file in which pandas found only numbers, or only truth values."""
    decimal = hints.decimal or hints.usual_decimal or "."
    reading = Reading("truth" if column.dtype == bool else "number", tuple(hints.missing), decimal)
    column = reading.read(column)
    if reading.kind == "number" and not hints.is_numeric and are_compact_dates(column):
        reading = Reading("date", reading.missing)
        column = reading.read(column)
    return column, reading


def read_text(cells: Cells, hints: Hints) -> tuple[pd.Series, Reading]:
    reading = choose_for_cells(cells, hints)
    column = reading.read_cells(cells)
    if reading.kind == "number" and not reading.unit and not hints.is_numeric and are_compact_dates(column):
        return read_parsed(column, hints)
    return column, reading


def read_labels(cells: Cells, hints: Hints) -> tuple[pd.Series, Reading]:
    """Labels become numbers only if that loses nothing, so that `007` and `1.10` stay what they are."""
    reading = Reading("category", tuple(hints.missing))
    if matches(cells.texts, r"[-+]?(0|[1-9]\d{0,14})(\.0+|\.\d{0,14}[1-9])?").all():
        numbers = cells.texts.astype(object).astype(np.float64)
        is_whole = not matches(cells.texts, r".*\..*").any()
        return reading.read(with_plain_dtype(cells.spread(numbers.astype("Int64") if is_whole else numbers))), reading
    return reading.read_cells(cells), reading


def read_classes(cells: Cells, hints: Hints) -> tuple[pd.Series, Reading]:
    """Classes that are numbers have the missing marks and decimal commas of numbers."""
    if len(cells.values) and matches(cells.values, r"[-+]?(0|[1-9][\d.,]*|0?[.,]\d+)([eE][-+]?\d+)?").all():
        try:
            reading = choose_for_cells(cells, hints)
        except InputError:  # as labels, the cells need no decimal mark
            return read_labels(cells, hints)
        column = reading.read_cells(cells)
        if reading.kind == "number" and reading.read(cells.values).dropna().is_unique:
            return column, Reading("category", reading.missing)
    return read_labels(cells, hints)


_ONE_OBJECT = 'it starts with one JSON object. Save an array with an object for each row (orient="records").'


def read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    require_file(path)
    with open(path, "rb") as file:
        is_plain = file.read(4) == b"PAR1"  # a name such as a.parquet.gzip may only tell how its pages are packed
    source = path if is_plain else io.BytesIO(read_bytes(path))
    with parsing("a Parquet file"), pyarrow.parquet.ParquetFile(source) as parquet:
        check_shape(parquet.metadata.num_rows, parquet.metadata.num_columns)
        table = parquet.read(use_pandas_metadata=True)
        table.validate(full=True)  # or damaged text would fail only when it is used
        frame = table.to_pandas()
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(named).reset_index(drop=True)


def read_json(path: Path, encoding: str | None = None) -> pd.DataFrame:
    """Read an array of objects, or one object on each line. The keys of nested objects are joined with dots."""
    file = TextFile(path, encoding)
    first_line = next(filter(None, map(str.strip, file.lines())), "")
    if first_line == "{":
        raise InputError(_ONE_OBJECT)
    is_array = first_line.startswith("[")
    records = _array(file) if is_array else (record for _, record in json_lines(file.lines(), parse_int=_whole_number))
    rows, names = [], dict[str, Any]()
    for record in records:
        rows.append(dict(_flattened(record, "", MAX_DEPTH)))
        names |= rows[-1]
        check_shape(len(rows), len(names))
    if not names:
        raise InputError("the table has no rows.")
    if len(rows) == 1 and not is_array:
        raise InputError(_ONE_OBJECT)
    return pd.DataFrame(rows, columns=list(names))


def _array(file: TextFile) -> list[dict[str, Any]]:
    with parsing("a JSON array"), file.open() as text:
        records = json.load(text, parse_int=_whole_number)
    for number, record in enumerate(records, start=1):
        if not isinstance(record, dict):
            raise InputError(f"item {number} of the array is no JSON object, with a key for each column.")
    return records


def _flattened(record: Mapping[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if not depth:
        raise InputError(f"the key {prefix[:-1]!r} is nested over {MAX_DEPTH} deep, which is the limit.")
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.", depth - 1)
        else:
            yield _encodable(prefix + key), _encodable(value) if isinstance(value, str) else value


def _whole_number(digits: str) -> float:
    """pandas has no type for whole numbers beyond 64 bits."""
    return int(digits) if len(digits) <= 20 and abs(int(digits)) < 2**63 else float(digits)


def _encodable(text: str) -> str:
    """JSON can spell half of an emoji."""
    return text.encode(errors="replace").decode()
