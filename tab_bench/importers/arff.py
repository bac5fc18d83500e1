"""ARFF, dense and sparse. We part the values, and pandas parses them.

SciPy's reader lacks strings, sparse rows, non-ASCII levels and the quoted '?'. liac-arff lacks dates, tabs and weights.
"""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from tab_bench.errors import InputError, about
from tab_bench.fileio.text_tables import distinct_names
from tab_bench.fileio.user_files import TextFile, check_shape
from tab_models.reading.dates import in_their_century

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_VALUE = re.compile(rf"""\s*({_QUOTED}|[^,\t%]*[^,%\s]|(?=,))\s*(?:,|%.*|$|(?<=\t))""")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{|\w*)(.*)", re.IGNORECASE)
_SPARSE_ENTRY = re.compile(rf"(\d{{1,9}})\s+({_QUOTED}|[^,}}]*[^,}}\s])")
_WEIGHT = re.compile(r",\s*\{\s*[-+.\deE]+\s*\}$")
_NEEDS_CARE = re.compile(r"""['"%{\t]""")
_SEPARATOR = "\x1f"
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_KINDS = {"{": "nominal", "string": "string", "date": "date"} | dict.fromkeys(("numeric", "real", "integer"), "numeric")
_JAVA_FIELDS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"}
_JAVA_FIELDS |= {"HH": "%H", "H": "%H", "hh": "%I", "mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p"}
_JAVA_FIELDS |= {"EEE": "%a", "Z": "%z", "XXX": "%z"}


class _Attribute(NamedTuple):
    name: str
    kind: str
    details: list[str]  # its levels or its pattern of dates, with their quotes

    @property
    def default(self) -> str:
        """What a sparse row means where it has no value."""
        if self.kind == "nominal" and self.details:
            return self.details[0]
        return "''" if self.kind == "string" else "0"


def read_arff(path: Path, encoding: str | None = None, first_year: int | None = None) -> pd.DataFrame:
    """Nominal attributes keep their declared order. Weights of rows are ignored."""
    lines = _lines(path, encoding)
    attributes = _read_header(lines)
    return _frame(list(lines), attributes, first_year)


def read_arff_blocks(path: Path, n_rows: int) -> Iterator[pd.DataFrame]:
    """Like `read_arff` for UTF-8, with only so many rows in memory at a time."""
    lines = _lines(path, "utf-8")
    attributes = _read_header(lines)
    for first in lines:
        yield _frame([first, *itertools.islice(lines, n_rows - 1)], attributes)


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    stripped = (line.replace(_SEPARATOR, " ").strip() for line in TextFile(path, encoding).lines())
    return (line for line in stripped if line and not line.startswith("%"))


def _read_header(lines: Iterator[str]) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    for line in lines:
        if line.lower().startswith("@data") and attributes:
            return attributes
        if line.lower().startswith("@relation"):
            continue
        match = _ATTRIBUTE.fullmatch(line)
        if not match:
            raise InputError(f"this is not ARFF: its header has the line {line[:60]!r}.")
        name, kind, rest = _unquoted(match[1]), match[2].lower(), match[3]
        if kind not in _KINDS:
            raise InputError(f"the attribute {name!r} has the type {kind!r}, which is no column of a table.")
        details = _VALUE.findall(rest.rpartition("}")[0] if kind == "{" else rest.partition("%")[0])
        attributes.append(_Attribute(name, _KINDS[kind], details))
        check_shape(1, len(attributes))
    raise InputError("this is not ARFF, or it is cut: it has no @data.")


def _frame(lines: list[str], attributes: list[_Attribute], first_year: int | None = None) -> pd.DataFrame:
    """Values reach pandas with their quotes, so that only a bare ? is missing."""
    if not lines:
        raise InputError("the table has no rows.")
    check_shape(len(lines), len(attributes))
    defaults = [attribute.default for attribute in attributes]
    text = io.BytesIO()
    for number, line in enumerate(lines, start=1):
        try:
            row = _sparse_row(line, defaults) if line.startswith("{") else _dense_row(line, len(attributes))
        except InputError as error:
            raise InputError(f"data row {number} {error}") from None
        text.write(f"{row}\n".encode())
    lines.clear()  # frees their memory
    text.seek(0)
    as_text = {j: object for j, attribute in enumerate(attributes) if attribute.kind != "numeric"}
    options = {"sep": _SEPARATOR, "quoting": csv.QUOTE_NONE, "skipinitialspace": True, "keep_default_na": False}
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        cells = pd.read_csv(text, names=range(len(attributes)), dtype=as_text, na_values=["?", ""], **options)
    columns = {}
    for j, name in enumerate(distinct_names([attribute.name for attribute in attributes])):
        with about(f"column {name!r}"):
            columns[name] = _typed(cells[j], attributes[j], first_year)
    return pd.DataFrame(columns, copy=False)


def _dense_row(line: str, width: int) -> str:
    if not _NEEDS_CARE.search(line) and line.count(",") == width - 1:
        return line.replace(",", _SEPARATOR)
    line = _WEIGHT.sub("", line)
    values = _VALUE.findall(line)
    if len(values) == 1 < width:
        values = re.findall(rf"{_QUOTED}|\S+", line)
    if len(values) != width:
        raise InputError(f"has {len(values):,} values, but there are {width:,} attributes.")
    return _SEPARATOR.join(values)


def _sparse_row(line: str, defaults: list[str]) -> str:
    inside, brace, _ = _WEIGHT.sub("", line)[1:].rpartition("}")
    if not brace or _SPARSE_ENTRY.sub("", inside).strip(", \t"):
        raise InputError("is cut, or has an entry that is no `position value`.")
    values = defaults.copy()
    for position, value in _SPARSE_ENTRY.findall(inside):
        if int(position) >= len(values):
            raise InputError(f"has a value for attribute {position}, which is not declared.")
        values[int(position)] = value
    return _SEPARATOR.join(values)


def _unquoted(value: str) -> str:
    if len(value) < 2 or value[0] != value[-1] or value[0] not in "'\"":
        return value
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), value[1:-1])


def _typed(cells: pd.Series, attribute: _Attribute, first_year: int | None) -> pd.Series:
    if attribute.kind == "numeric" and cells.dtype.kind in "if":
        return cells
    codes, distinct = pd.factorize(cells)
    written = pd.Series([str(value).strip() for value in distinct], dtype=object)
    texts = written[written != "?"].map(_unquoted).astype(object)
    if attribute.kind == "nominal":
        levels = list(dict.fromkeys(map(_unquoted, attribute.details)))
        texts = texts.where(texts.isin(levels), texts.str.strip())
        typed = texts.where(texts.isin(levels)).astype(pd.CategoricalDtype(levels))
    elif attribute.kind == "date":
        typed = _as_dates(texts, _unquoted(attribute.details[0]) if attribute.details else "", first_year)
    else:
        typed = pd.to_numeric(texts, errors="coerce") if attribute.kind == "numeric" else texts
    strays = texts[typed.isna() & ~texts.isin(["?", "", "NaN", "nan"])]
    if len(strays):
        raise InputError(f"it is declared as {attribute.kind}, but holds {strays.iloc[0]!r}, which does not fit that.")
    return typed.reindex(codes).reset_index(drop=True)


def _as_dates(texts: pd.Series, java_pattern: str, first_year: int | None) -> pd.Series:
    parts = [match[0] for match in re.finditer(r"'[^']*'|([a-zA-Z])\1*|.", java_pattern)]
    pattern = "".join(_JAVA_FIELDS.get(part, part.strip("'").replace("%", "%%")) for part in parts)
    try:
        dates = pd.to_datetime(texts, format=pattern or "ISO8601", errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"we cannot read dates of the pattern {java_pattern!r}.") from error
    if "yy" in parts:
        dates = in_their_century(dates, first_year)
    has_zones = "%z" in pattern or (not pattern and texts.str.contains(r":\d\d(?:\.\d+)?[-+Z]").any())
    return dates if has_zones else dates.dt.tz_localize(None)
