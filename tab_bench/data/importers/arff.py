"""ARFF, dense and sparse. SciPy's reader cannot do strings or sparse rows, and liac-arff cannot do dates."""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tab_bench.errors import InputError, about
from tab_bench.fileio.decoding import TextFile
from tab_bench.fileio.text import Stream, lines_of
from tab_bench.fileio.unpacking import check_shape

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_VALUE = re.compile(rf"""\s*({_QUOTED}|[^,\t%]*[^,%\s]|(?=,))\s*(?:,|%.*|$|(?<=\t))""")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_ENTRY = re.compile(rf"(\d{{1,9}})\s+({_QUOTED}|[^,}}]*[^,}}\s])")
_WEIGHT = re.compile(r",\s*\{\s*[-+.\deE]+\s*\}$")
_NEEDS_CARE = re.compile(r"""['"%{\t]""")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_JAVA_FIELDS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"}
_JAVA_FIELDS |= {
    "HH": "%H",
    "H": "%H",
    "hh": "%I",
    "mm": "%M",
    "ss": "%S",
    "SSS": "%f",
    "a": "%p",
    "EEE": "%a",
    "Z": "%z",
    "XXX": "%z",
}


class _Attribute(NamedTuple):
    name: str
    kind: str  # numeric, nominal, string or date
    levels: list[str]
    pattern: str = ""


def read_arff(path: Path, encoding: str | None = None) -> pd.DataFrame:
    """Nominal attributes keep their declared order. Weights of rows are ignored."""
    lines = _lines(path, encoding)
    return _frame(lines, _header(lines))


def read_arff_blocks(path: Path, n_rows: int) -> Iterator[pd.DataFrame]:
    """Like `read_arff`, with only so many rows in memory at a time."""
    lines = _lines(path, None)
    attributes = _header(lines)
    for first in lines:
        yield _frame(itertools.chain([first], itertools.islice(lines, n_rows - 1)), attributes)


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    stripped = (line.strip() for line in lines_of(TextFile(path, encoding).blocks()))
    return (line for line in stripped if line and not line.startswith("%"))


def _frame(lines: Iterator[str], attributes: list[_Attribute]) -> pd.DataFrame:
    if (first := next(lines, None)) is None:
        raise InputError("the table has no rows.")
    cells = (_sparse if first.startswith("{") else _dense)(itertools.chain([first], lines), attributes)
    columns = []
    for attribute, own in zip(attributes, cells, strict=True):
        with about(f"column {attribute.name!r}"):
            columns.append(_typed(own, attribute).rename(attribute.name))
    return pd.concat(columns, axis=1)


def _header(lines: Iterator[str]) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    for line in lines:
        if line.lower().startswith("@data") and attributes:
            return attributes
        if match := _ATTRIBUTE.fullmatch(line):
            attributes.append(_attribute(_unquoted(match[1]), match[2]))
            check_shape(1, len(attributes))
        elif not line.lower().startswith("@relation"):
            raise InputError(f"this is not ARFF: its header has the line {line[:60]!r}.")
    raise InputError("this is not ARFF, or it is cut: it has no @data.")


def _attribute(name: str, declared: str) -> _Attribute:
    if declared.startswith("{"):
        return _Attribute(name, "nominal", list(dict.fromkeys(_values(declared[1:].rpartition("}")[0]))))
    kind, rest = re.split(r"\s+|$|(?=[%\[])", declared, maxsplit=1)
    if kind.lower() in ("numeric", "real", "integer", "string"):
        return _Attribute(name, "string" if kind.lower() == "string" else "numeric", [])
    if kind.lower() == "date":
        return _Attribute(name, "date", [], next(iter(_values(rest)), ""))
    raise InputError(f"the attribute {name!r} has the type {kind!r}, which is no column of a table.")


def _values(line: str) -> list[str]:
    return [_unquoted(value) for value in _VALUE.findall(line)]


def _unquoted(value: str) -> str:
    if len(value) < 2 or value[0] != value[-1] or value[0] not in "'\"":
        return value
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), value[1:-1])


def _dense(lines: Iterable[str], attributes: list[_Attribute]) -> list[pd.Series]:
    """Rows without quotes are CSV already, and the others are rewritten as that."""
    width = len(attributes)

    def as_csv(number: int, line: str) -> str:
        if not _NEEDS_CARE.search(line) and line.count(",") == width - 1:
            return line
        values = _values(line := _WEIGHT.sub("", line))
        if len(values) == 1 < width:
            values = [_unquoted(value) for value in re.findall(rf"{_QUOTED}|\S+", line)]
        if len(values) != width:
            raise InputError(f"data row {number} has {len(values):,} values, but there are {width:,} attributes.")
        return ",".join('"' + value.replace('"', '""') + '"' for value in values)

    rows = itertools.starmap(as_csv, enumerate(lines, 1))
    blocks = iter(lambda: "".join(f"{row}\n" for row in itertools.islice(rows, 1000)), "")
    as_text = {j: object for j, own in enumerate(attributes) if own.kind != "numeric"}
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = pd.read_csv(
            Stream(blocks), header=None, dtype=as_text, na_values=["?"], keep_default_na=False, skipinitialspace=True
        )
    return [cells for _, cells in frame.items()]


def _sparse(lines: Iterable[str], attributes: list[_Attribute]) -> Iterator[pd.Series]:
    """A cell that is left out is 0, or the first level."""
    entries: list[tuple[list[int], list[str]]] = [([], []) for _ in attributes]
    n_rows = 0
    for line in lines:
        check_shape(n_rows + 1, len(attributes))
        if not (line := _WEIGHT.sub("", line)).startswith("{") or "}" not in line:
            raise InputError(f"data row {n_rows + 1} is cut, or not sparse like the first.")
        if _ENTRY.sub("", inside := line[1 : line.rindex("}")]).strip(", \t"):
            raise InputError(f"data row {n_rows + 1} has an entry that is no `position value`.")
        for position, value in _ENTRY.findall(inside):
            if int(position) >= len(attributes):
                raise InputError(f"data row {n_rows + 1} has a value for attribute {position}, which is not declared.")
            entries[int(position)][0].append(n_rows)
            entries[int(position)][1].append(value)
        n_rows += 1
    for attribute, (rows, values) in zip(attributes, entries, strict=True):
        cells = np.full(
            n_rows, attribute.levels[0] if attribute.levels else "" if attribute.kind == "string" else 0, object
        )
        cells[rows] = [None if value == "?" else _unquoted(value) for value in values]
        yield pd.Series(cells, dtype=object)


def _typed(cells: pd.Series, attribute: _Attribute) -> pd.Series:
    if attribute.kind == "string" or (attribute.kind == "numeric" and cells.dtype.kind in "if"):
        return cells
    codes, distinct = pd.factorize(cells)
    known = {*attribute.levels}
    texts = pd.Series([own if own in known else str(own).strip() for own in distinct], dtype=object)
    typed: Any
    if attribute.kind == "nominal":
        typed = texts.where(texts.isin(known)).astype(pd.CategoricalDtype(attribute.levels))
    elif attribute.kind == "date":
        typed = pd.to_datetime(texts, format=_strptime_pattern(attribute.pattern), errors="coerce", utc=True)
    else:
        typed = pd.to_numeric(texts, errors="coerce")
    if len(strays := texts[typed.isna() & ~texts.isin(["?", "", "NaN", "nan"])]):
        raise InputError(f"it is declared as {attribute.kind}, but holds {strays.iloc[0]!r}, which does not fit that.")
    return typed.reindex(codes).reset_index(drop=True)


def _strptime_pattern(java: str) -> str:
    parts = re.findall(r"('[^']*'|([a-zA-Z])\2*|.)", java)
    return "".join(_JAVA_FIELDS.get(part, part.strip("'").replace("%", "%%")) for part, _ in parts) or "ISO8601"
