"""Tables whose cells have types of their own: DataFrames, Parquet and JSON."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet

from tab_bench.errors import InputError, about
from tab_bench.fileio.text_tables import distinct_names, find_column, json_lines
from tab_bench.fileio.user_files import TextFile, check_shape, parsing, read_bytes, require_file
from tab_bench.importers.options import ReadAs
from tab_models.reading import Spelling, numbers_among
from tab_models.reading.numbers import without_marks
from tab_models.reading.rules import Reading, choose_reading

_MAX_DEPTH = 20
_ONE_OBJECT = 'it starts with one JSON object. Save an array with an object for each row (orient="records").'


@dataclass
class SourceTable:
    """A user's table from any source. Its index is each row's place among the source's data rows, from 0."""

    frame: pd.DataFrame
    readings: dict[str, Reading]  # by column name
    n_test: int = 0  # so many of the last rows come from a test file
    dropped: list[str] = field(default_factory=list)
    is_read: bool = False  # the readings have been applied, as to a text file
    was_array: bool = False  # the columns came without names
    layout: dict[str, Any] = field(default_factory=dict)  # as in `ColumnNames`

    def values_of(self, name: str) -> pd.Series:
        """Return what a column's cells stand for."""
        return self.readings[name].read(self.frame[name])


def typed_table(frame: pd.DataFrame, read_as: Mapping[str, ReadAs], spelling: Spelling) -> SourceTable:
    """The table keeps its types, unless the user asks for a change. The readings say what its text means."""
    header = distinct_names(list(map(str, frame.columns)))
    is_repeated = pd.Index(header).duplicated()  # blank names may be
    header = [f"unnamed_{j}" if is_repeated[j] else name for j, name in enumerate(header)]
    frame = frame.set_axis(header, axis=1).reset_index(drop=True)
    read_as = {find_column(name, header): how for name, how in read_as.items()}
    readings = {}
    for name in header:
        column, how = frame[name], read_as.get(name)
        with about(f"column {name!r}"):
            if how is ReadAs.KEYS:
                readings[name] = Reading("category")
            elif how is ReadAs.LABELS and not isinstance(column.dtype, pd.CategoricalDtype):
                readings[name] = Reading("category", spelling.typed_marks)
            else:
                readings[name] = choose_reading(column, spelling, numeric=how is ReadAs.NUMBERS)
            if how is ReadAs.NUMBERS:
                frame[name] = readings[name].read(column)
            elif how is not ReadAs.KEYS and spelling.na_values:
                frame[name] = _without_marks(column, spelling.na_values)
    return SourceTable(frame, readings)


def read_parquet(path: Path) -> pd.DataFrame:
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


def read_json(path: Path, encoding: str | None = None, *, may_have_one_row: bool = False) -> pd.DataFrame:
    """Read an array of objects, or one object on each line. The keys of nested objects are joined with dots."""
    file = TextFile(path, encoding)
    first_line = next(filter(None, map(str.strip, file.lines())), "")
    if first_line == "{":
        raise InputError(_ONE_OBJECT)
    is_array = first_line.startswith("[")
    records = _array(file) if is_array else (record for _, record in json_lines(file.lines(), parse_int=_whole_number))
    rows, names = [], dict[str, Any]()
    for record in records:
        rows.append(dict(_flattened(record, "", _MAX_DEPTH)))
        names |= rows[-1]
        check_shape(len(rows), len(names))
    if not names:
        raise InputError("the table has no rows.")
    if len(rows) == 1 and not (is_array or may_have_one_row):
        raise InputError(_ONE_OBJECT)
    return pd.DataFrame(rows, columns=list(names))


def _without_marks(column: pd.Series, marks: Sequence[str]) -> pd.Series:
    if column.dtype.kind != "O":
        return without_marks(column, marks)
    return column.mask(column.astype(object).isin([*marks, *numbers_among(marks)]))


def _array(file: TextFile) -> list[dict[str, Any]]:
    with parsing("a JSON array"), file.open() as text:
        records = json.load(text, parse_int=_whole_number)
    for number, record in enumerate(records, start=1):
        if not isinstance(record, dict):
            raise InputError(f"item {number} of the array is no JSON object, with a key for each column.")
    return records


def _flattened(record: Mapping[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if not depth:
        raise InputError(f"the key {prefix[:-1]!r} is nested over {_MAX_DEPTH} deep, which is the limit.")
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
