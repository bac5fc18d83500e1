"""Parquet and JSON, whose cells have types of their own."""

import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tab_bench.errors import InputError
from tab_bench.fileio.decoding import TextFile
from tab_bench.fileio.text import json_lines
from tab_bench.fileio.unpacking import MAX_DEPTH, check_shape, read_bytes, reading, require_file

_ONE_OBJECT = 'it starts with one JSON object. Save an array with an object for each row (orient="records").'


def read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    require_file(path)
    with open(path, "rb") as file:
        is_plain = file.read(4) == b"PAR1"  # a name such as a.parquet.gzip may only tell how its pages are packed
    source = path if is_plain else io.BytesIO(read_bytes(path))
    with reading("a Parquet file"), pyarrow.parquet.ParquetFile(source) as parquet:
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
    with reading("a JSON array"), file.open() as text:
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
