"""Parquet and JSON Lines, whose cells have types of their own."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tab_bench.errors import InputError
from tab_bench.fileio.decoding import TextFile
from tab_bench.fileio.text import json_lines, lines_of
from tab_bench.fileio.unpacking import MAX_DEPTH, check_shape, read_bytes, require_file


def read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    require_file(path)
    with open(path, "rb") as file:
        is_plain = file.read(4) == b"PAR1"  # a name such as a.parquet.gzip may only tell how its pages are packed
    try:
        with pyarrow.parquet.ParquetFile(path if is_plain else io.BytesIO(read_bytes(path))) as source:
            check_shape(source.metadata.num_rows, source.metadata.num_columns)
            frame = source.read(use_pandas_metadata=True).to_pandas()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"cut, damaged or not a Parquet file ({error}).") from error
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(named).reset_index(drop=True)


def read_json_lines(path: Path, encoding: str | None = None) -> pd.DataFrame:
    """The keys of nested objects are joined with dots."""
    records, names = [], dict[str, Any]()
    for number, record in json_lines(lines_of(TextFile(path, encoding).blocks()), parse_int=_whole_number):
        records.append(cells := dict(_flattened(record, "", number, MAX_DEPTH)))
        names |= cells
        check_shape(len(records), len(names))
    if not names:
        raise InputError("the table has no rows.")
    return pd.DataFrame(records, columns=list(names))


def _flattened(record: Mapping[str, Any], prefix: str, line: int, depth: int) -> Iterator[tuple[str, Any]]:
    if not depth:
        raise InputError(f"line {line} is nested over {MAX_DEPTH} deep, which is the limit.")
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.", line, depth - 1)
        else:
            yield _encodable(prefix + key), _encodable(value) if isinstance(value, str) else value


def _whole_number(digits: str) -> float:
    return int(digits) if len(digits) < 19 else float(digits)


def _encodable(text: str) -> str:
    """JSON can spell half of an emoji."""
    return text.encode(errors="replace").decode()
