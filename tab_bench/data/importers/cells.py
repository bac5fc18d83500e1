"""What a column of text cells holds: numbers, truth values, dates or categories."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tab_bench.errors import InputError, warn

MISSING_MARKS = ("?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
_MISSING_AMONG_NUMBERS = ["none", "na", "n/a", "nan", "null", "-"]  # beside text, these are ordinary categories

_NUMBER_PATTERNS = {
    point: rf"[-+]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?|[-+]?inf"
    for point, group in ((".", r"[, ]"), (",", r"[. ]"))
}
_AMOUNT = r"[-+(]?[$€£¥]? ?[-+]?\d[\d., ]*(%|[$€£¥]|°?[a-z/]{0,4})[-)]?"  # a number with a unit, or in accounting style
_TIME = r"([ T,]+\d{1,2}:\d\d.*)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_LAST = rf"(\d{{1,2}})[-/.](\d{{1,2}})[-/.](?:\d\d){{1,2}}{_TIME}"
_CLEAR_DATE = (
    rf"(\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|(\d{{1,2}}\.?[- ]{_MONTH}|{_MONTH} \d{{1,2}}),?[- ](\d\d){{1,2}}){_TIME}"
)


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """How a file spells its values. None leaves it to the cells, and refuses those that could be read in two ways."""

    missing: Sequence[str] = MISSING_MARKS  # besides an empty cell
    decimal: str | None = None
    date_order: str | None = None  # "dmy" or "mdy"


def interpret(name: str, cells: pd.Series, spelling: Spelling, *, categorical: bool = False) -> pd.Series:
    """Return the values that text cells stand for. With `categorical`, nothing is refused, and `007` stays text."""
    codes, distinct = pd.factorize(cells)
    texts = pd.Series(distinct, dtype=object).map(str).astype(object).str.strip()
    texts = texts[~texts.isin(["", *spelling.missing])]
    values = _as_labels(texts) if categorical else _as_values(name, texts, spelling, np.bincount(codes[codes >= 0]))
    return values.reindex(codes).set_axis(cells.index)


def has_decimal_commas(cells: Sequence[str]) -> bool:
    """Tell whether any cell is a number only if the comma is the decimal mark."""
    comma, point = (re.compile(_NUMBER_PATTERNS[mark], re.IGNORECASE) for mark in ",.")
    return any("," in cell and comma.fullmatch(cell) and not point.fullmatch(cell) for cell in cells)


def _as_labels(texts: pd.Series) -> pd.Series:
    # Up to 15 digits, a float64 holds each number exactly, so no two labels merge.
    if texts.str.fullmatch(r"[-+]?(0|[1-9]\d{0,14})(\.\d+)?").all():
        return texts.astype(np.float64)
    return texts


def _as_values(name: str, texts: pd.Series, spelling: Spelling, counts: np.ndarray) -> pd.Series:
    folded = texts.str.normalize("NFKC").str.lower().str.replace("\N{MINUS SIGN}", "-", regex=False)
    if folded.isin(["true", "false"]).all() and len(texts):
        return (folded == "true").astype("boolean")
    filled = folded[~folded.isin(_MISSING_AMONG_NUMBERS)]
    readings = {mark: _numbers(filled, mark) for mark in ".,"}
    complete = {mark: numbers for mark, numbers in readings.items() if len(numbers) == len(filled)}
    has_comma = filled.str.contains(",", regex=False)
    if len(complete) == 2 and spelling.decimal is None and has_comma.any():
        raise InputError(f"{texts[has_comma.idxmax()]!r} could be two numbers. Give the decimal mark with --decimal.")
    if complete and (len(filled) or not len(texts)):
        return complete.get(spelling.decimal or ".", next(iter(complete.values())))
    numbers = max(readings.values(), key=len)
    if len(numbers) > 10 and counts[numbers.index].sum() >= 0.9 * counts[filled.index].sum():
        strays = ", ".join(map(repr, texts[filled.index.difference(numbers.index)][:5]))
        raise InputError(
            f"it holds numbers, but also {strays}. "
            "Mend those cells, name them with --missing, or list the column under --categorical or --drop."
        )
    if (dates := _dates(texts, spelling.date_order)) is not None:
        return dates
    amounts = filled[filled.str.fullmatch(_AMOUNT).astype(bool)]
    if len(amounts) > 2 and counts[amounts.index].sum() > counts[filled.index].sum() / 2:
        stray = texts[filled.index.difference(numbers.index)[0]]
        warn(
            f"column {name!r} looks numeric, but cells such as {stray!r} make it categorical. Mend them, or give --categorical."
        )
    return texts


def _numbers(texts: pd.Series, point: str) -> pd.Series:
    """Return the cells that are numbers if `point` is the decimal mark."""
    numbers = texts[texts.str.fullmatch(_NUMBER_PATTERNS[point]).astype(bool)]
    digits = numbers.str.replace("[, ]" if point == "." else "[. ]", "", regex=True)
    return digits.str.replace(",", ".", regex=False).astype(np.float64)


def _dates(texts: pd.Series, order: str | None) -> pd.Series | None:
    if not texts.str.fullmatch(f"{_YEAR_LAST}|{_CLEAR_DATE}", case=False).all():
        return None
    year_last = texts.str.fullmatch(_YEAR_LAST).astype(bool)
    leading = texts[year_last].str.extract(_YEAR_LAST)[[0, 1]].astype(int)
    possible = [name for name, month in (("dmy", 1), ("mdy", 0)) if (leading[month] <= 12).all()]
    if not possible:
        return None
    if len(possible) == 2 and order is None and (leading[0] != leading[1]).any():
        example = texts[(leading[0] != leading[1]).idxmax()]
        raise InputError(f"day and month cannot be told apart in {example!r}. Give --date-order dmy or mdy.")
    day_first = (order if order in possible else possible[0]) == "dmy"
    parts = [
        pd.to_datetime(texts[rows], format="mixed", dayfirst=first, utc=True, errors="coerce")
        for rows, first in ((year_last, day_first), (~year_last, False))
        if rows.any()
    ]
    dates = pd.concat(parts)
    return None if dates.isna().any() else dates
