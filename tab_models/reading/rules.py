"""The rule by which a column is read, and how it is chosen.

>>> reading = choose_reading(pd.Series(["31/01/2024", "01/02/2024"]))
>>> reading.read(pd.Series(["03/04/2024"])).dt.month.tolist()
[4]
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api import types

from tab_models.errors import InputError, warn
from tab_models.reading import MISSING_MARKS, numbers, numbers_among
from tab_models.reading.cells import Cells, matches
from tab_models.reading.dates import Dates, choose_first_year, parse_clock

_KINDS = {  # by what `infer_dtype` finds
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "complex", "empty"), "number"),
    **dict.fromkeys(("datetime64", "datetime", "date", "period"), "date"),
    **dict.fromkeys(("timedelta64", "timedelta"), "duration"),
    "boolean": "truth",
}
_TRUTH = {"true": True, "false": False, "1": True, "0": False, "1.0": True, "0.0": False}
_MAY_BE_A_VALUE = rf"(?s)\W*({numbers.CURRENCY})?\W*\d.*|.*\d\d.*"  # any date has two digits in a row
_NOUNS = {"number": "number", "truth": "truth value", "date": "date", "duration": "time of day or duration"}
_WAYS_OUT = "Mend those cells, name them with --na-values, or list the column under {}--categorical or --drop."


@dataclass(frozen=True)
class Reading:
    """What a column holds, and all that was decided about its spelling."""

    kind: str  # number, truth, date, duration or category
    missing: tuple[str, ...] = ()  # besides the empty cell
    decimal: str = "."
    unit: str = ""  # such as $, % or kg. The number is taken as it is written, so 0.5% is 0.5.
    strays_are_missing: bool = False  # else a cell that is no number is refused
    date_order: str | None = None  # of 01/02/2024
    first_year: int | None = None  # two digits stand for one of the hundred years from this one on
    zone: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "missing", tuple(self.missing))  # YAML gives a list

    def read(self, column: pd.Series) -> pd.Series:
        """Return what the cells stand for, with no new guess. A cell that does not fit is an `InputError`."""
        held = _KINDS.get(types.infer_dtype(column, skipna=True))
        if self.kind == "category" and held is not None:
            return numbers.without_marks(column, numbers_among(self.missing))
        if held == self.kind or (held, self.kind) == ("truth", "number"):
            return self._read_typed(column)
        if held == "number" and self.kind == "date":  # such as 20240131, which a gap turns into a float
            column = column.astype(str).str.removesuffix(".0").where(column.notna())
        if self.kind == "number" and self.decimal == "," and column.dtype == object:
            column = column.map(lambda cell: str(cell).replace(".", ",") if isinstance(cell, float) else cell, "ignore")
        return self.read_cells(Cells(column, self.missing))

    def read_cells(self, cells: Cells) -> pd.Series:
        if self.kind == "category":
            return _levels(cells)
        parsed = self._parse(cells.values)
        if len(parsed) < len(cells.values) and not self.strays_are_missing:
            unit = f" in {self.unit}" if self.unit else ""
            raise InputError(f"{cells.strays(parsed)[0]!r} is no {_NOUNS[self.kind]}{unit} as this column has them.")
        return numbers.without_marks(numbers.with_plain_dtype(cells.spread(parsed)), numbers_among(self.missing))

    def _parse(self, texts: pd.Series) -> pd.Series:
        """Return what the texts stand for, without those that do not fit."""
        if self.kind == "number":
            amounts = numbers.fitting(numbers.split_amounts(texts), self.decimal)
            return numbers.parse_numbers(amounts[amounts["unit"].isin(["", self.unit])], self.decimal)
        if self.kind == "truth":
            return texts.str.lower().astype(object).map(_TRUTH).dropna().astype("boolean")
        if self.kind == "date":
            return Dates(texts).parse(self.date_order, self.first_year, self.zone)
        is_duration = matches(texts, r"-?\d+ days? .*")  # as pandas writes them
        if is_duration.any():
            return pd.to_timedelta(texts[is_duration].astype(object), errors="coerce").dropna()
        return parse_clock(texts)

    def _read_typed(self, column: pd.Series) -> pd.Series:
        if self.kind == "date":
            return self._in_zone(_as_datetimes(column))
        if self.kind == "duration":
            return pd.to_timedelta(column)
        if column.dtype == object:
            dtype = "boolean" if self.kind == "truth" else "Int64" if _are_int64(column) else "float64"
            column = numbers.with_plain_dtype(column.where(column.notna(), np.nan).astype(dtype))
        return numbers.without_marks(column, numbers_among(self.missing))

    def _in_zone(self, dates: pd.Series) -> pd.Series:
        if dates.dt.tz is not None and self.zone is None:
            if dates.notna().any():
                raise InputError(f"'{dates.dropna().iloc[0]}' has a time zone, which this column's dates had not.")
            return dates.dt.tz_localize(None)
        if dates.dt.tz is not None:
            return dates.dt.tz_convert(self.zone)
        return dates if self.zone is None else self.read_cells(Cells(dates, ()))


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What is known about a column besides its cells. The defaults suit a DataFrame."""

    is_typed: bool = True  # its table has types, so that text is text on purpose. In a CSV, everything is text.
    is_numeric: bool = False  # any cell that is no number is missing
    missing: Sequence[str] = MISSING_MARKS  # among numbers and dates
    missing_levels: Sequence[str] = ("?",)  # among categories
    decimal: str | None = None
    usual_decimal: str | None = None  # of the other columns, for numbers that fit either mark
    date_order: str | None = None
    first_year: int | None = None


def choose_reading(column: pd.Series, hints: Hints | None = None) -> Reading:
    """Decide what a column of any dtype holds. Cells that could be read in two ways are an `InputError`."""
    hints, held = hints or Hints(), types.infer_dtype(column, skipna=True)
    if _KINDS.get(held) == "date":
        return Reading("date", tuple(hints.missing), date_order=hints.date_order, zone=_zone_of(column))
    if held == "integer" and column.dtype == object and not _are_int64(column):
        return Reading("category", tuple(hints.missing_levels))  # float64 would round them together
    if held in _KINDS:
        return Reading(_KINDS[held], tuple(hints.missing), hints.decimal or ".")
    if held == "categorical" and not hints.is_numeric:
        return Reading("category", tuple(mark for mark in hints.missing_levels if mark != "?"))  # it may be declared
    return choose_for_cells(Cells(column, hints.missing), hints)


def choose_for_cells(cells: Cells, hints: Hints) -> Reading:
    """Like `choose_reading`, for a column of text."""
    category, missing = Reading("category", tuple(hints.missing_levels)), tuple(hints.missing)
    if hints.is_numeric:
        return _as_numeric(cells, hints)
    if cells.values.empty:
        return Reading("number", missing) if cells.texts.empty and not hints.is_typed else category
    if not hints.is_typed and matches(cells.values, "(?i)true|false").all():
        return Reading("truth", missing)
    if not matches(cells.values, _MAY_BE_A_VALUE).any():  # spares a wide table of words the closer look
        return category
    amounts, marks = numbers.find_amounts(cells.values)
    if len(amounts) == len(cells.values):
        return _as_numbers(cells, amounts, marks, hints) or category
    if not hints.is_typed:
        _refuse_strays(cells, amounts, "numbers")
    times = _as_times(cells, hints)
    if times is None and len(amounts) > 1 and cells.share(amounts) > (0.5 if len(amounts) > 2 else 0.95):
        warn(
            f"column {cells.column.name!r} looks numeric, but cells such as {cells.strays(amounts)[0]!r} make it "
            "categorical. Mend them, or name the column as categorical."
        )
    return times or category


def _as_numbers(cells: Cells, amounts: pd.DataFrame, marks: list[str], hints: Hints) -> Reading | None:
    """Return None for digits that are codes or lists."""
    unit = _one_unit(cells, amounts)
    if matches(cells.values, r"[-+]?\d+").all():
        is_too_long = numbers.parse_numbers(amounts, ".").dtype == np.float64
        has_marks = len(cells.values) < len(cells.distinct)  # they explain why a typed table has numbers as text
        if is_too_long or (hints.is_typed and not has_marks):
            return None
    if hints.is_typed and marks == [","] and hints.decimal != "," and not unit:
        warn(f"column {cells.column.name!r} is categorical. If it holds numbers with decimal commas, give --decimal ,")
        return None
    return Reading("number", tuple(hints.missing), _decimal(cells, amounts, marks, unit, hints), unit)


def _as_numeric(cells: Cells, hints: Hints) -> Reading:
    amounts, marks = numbers.find_amounts(cells.values)
    unit = numbers.usual_unit(amounts)
    # A stray word is missing, as the user asked. Amounts in a second unit are no strays.
    if unit:
        _one_unit(cells, amounts)
    strays = cells.strays(numbers.in_unit(amounts, unit))
    if strays:
        warn(f"column {cells.column.name!r}: cells such as {strays[0]!r} are no numbers, and so are missing.")
    decimal = _decimal(cells, amounts, marks, unit, hints)
    return Reading("number", tuple(hints.missing), decimal, unit, strays_are_missing=True)


def _one_unit(cells: Cells, amounts: pd.DataFrame) -> str:
    unit = numbers.usual_unit(amounts)
    usual = numbers.in_unit(amounts, unit)
    if len(usual) < len(amounts):
        first, other = cells.texts[usual.index[0]], cells.texts[amounts.index.difference(usual.index)[0]]
        raise InputError(
            f"it holds {first!r}, but also {other!r}, which has another unit. "
            "Write all in one unit, or list the column under --categorical or --drop."
        )
    return unit


def _decimal(cells: Cells, amounts: pd.DataFrame, marks: list[str], unit: str, hints: Hints) -> str:
    with_mark = cells.texts[amounts.index[matches(amounts["digits"], ".*[.,].*")]]
    if with_mark.empty:
        return hints.decimal or hints.usual_decimal or "."
    example = with_mark.iloc[0]
    if hints.decimal is not None and hints.decimal not in marks:
        raise InputError(f"{example!r} has another decimal mark, which does not fit --decimal {hints.decimal}")
    if hints.decimal is not None or len(marks) == 1:
        return hints.decimal or marks[0]
    # What is left are numbers such as 1,200 and 1.200.
    is_english = matches(with_mark, r"[-+(]*([$£¥₹].*|€.*,.*)|\(.*,.*").any()
    if is_english and hints.usual_decimal != ",":
        return "."
    if hints.usual_decimal is not None and not is_english:
        if hints.usual_decimal == "," and "." in example:
            warn(f"column {cells.column.name!r}: {example!r} is read as thousands, since the file has decimal commas.")
        return hints.usual_decimal
    if matches(with_mark, ".*,.*").any() or re.match(numbers.CURRENCY, unit):
        raise InputError(f"{example!r} could be two numbers. Give the decimal mark with --decimal.")
    return "."


def _as_times(cells: Cells, hints: Hints) -> Reading | None:
    texts, duration = cells.values, Reading("duration", tuple(hints.missing))
    if len(parse_clock(texts[:100])) == len(texts[:100]) and len(parse_clock(texts)) == len(texts):
        return duration
    if Dates(texts[:100]).share_like_dates() <= 0.5:
        return None
    dates = Dates(texts)
    order, zone = dates.choose_order(hints.date_order), dates.zone()
    parsed = dates.parse(order, 2000, zone)  # the century matters only once we know that these are dates
    if len(parsed) == len(texts):
        first_year = hints.first_year or choose_first_year(dates.two_digit_years(order))
        return replace(duration, kind="date", date_order=order, first_year=first_year, zone=zone)
    _refuse_strays(cells, parsed, "dates")
    example = cells.strays(parsed)[0]
    warn(f"column {cells.column.name!r} looks like dates, but cells such as {example!r} make it categorical.")
    return None


def _refuse_strays(cells: Cells, parsed: pd.Series | pd.DataFrame, kind: str) -> None:
    if len(parsed) > 10 and cells.share(parsed) >= 0.9:
        strays = ", ".join(map(repr, cells.strays(parsed)))
        raise InputError(f"it holds {kind}, but also {strays}. {_WAYS_OUT.format('--numeric, ' * (kind == 'numbers'))}")


def _levels(cells: Cells) -> pd.Series:
    column = cells.column
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column if cells.is_tidy else _declared_levels(cells)
    if cells.is_tidy:
        return column
    if types.infer_dtype(cells.distinct) == "string":
        return cells.spread(cells.texts.astype(pd.Series([""]).dtype))
    originals = pd.Series(cells.distinct, dtype=object)[cells.texts.index]
    is_text = np.array([isinstance(cell, str) for cell in originals], bool)
    return cells.spread(originals.mask(is_text, cells.texts.astype(object)))


def _declared_levels(cells: Cells) -> pd.Series:
    column = cells.column
    declared = Cells(pd.Series(column.cat.categories), ())
    is_gap = column.cat.categories.isin(cells.distinct.delete(cells.texts.index))
    levels = _levels(declared).mask(is_gap)
    codes, categories = pd.factorize(levels)
    merged = pd.Categorical.from_codes(np.append(codes, -1)[column.cat.codes], categories, column.cat.ordered)
    return pd.Series(merged, column.index, name=column.name)


def _are_int64(column: pd.Series) -> bool:
    return types.infer_dtype(column, skipna=True) == "integer" and column.dropna().abs().max() < 2**63


def _as_datetimes(column: pd.Series) -> pd.Series:
    if types.infer_dtype(column, skipna=True) == "period":
        return column.map(lambda period: period.start_time, "ignore").astype("datetime64[us]")
    if isinstance(column.dtype, pd.ArrowDtype):
        column = column.astype(object)
    if column.dtype != object:
        return column
    zones = {getattr(cell, "tzinfo", None) for cell in column.dropna()}
    return pd.to_datetime(column, utc=len(zones) > 1)


def _zone_of(column: pd.Series) -> str | None:
    zone = _as_datetimes(column).dt.tz
    if zone is None:
        return None
    return str(zone) if re.fullmatch(r"[-+:/\w]+", str(zone)) else "UTC"  # some libraries' zones have no name
