"""The rule by which a column is read, and how it is chosen.

>>> reading = choose_reading(pd.Series(["31/01/2024", "01/02/2024"]))
>>> reading.read(pd.Series(["03/04/2024"])).dt.month.tolist()
[4]
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from tab_models.errors import InputError, warn
from tab_models.reading import Spelling, numbers
from tab_models.reading.cells import Cells, all_match, matches
from tab_models.reading.dates import Dates, are_clock_times, choose_first_year, parse_clock

_KINDS = {  # by what `infer_dtype` finds
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "complex", "empty"), "number"),
    **dict.fromkeys(("datetime64", "datetime", "date", "period"), "date"),
    **dict.fromkeys(("timedelta64", "timedelta"), "duration"),
    "boolean": "truth",
}
_NOUNS = {"number": "number", "truth": "truth value", "date": "date", "duration": "time of day or duration"}
_TRUTH = {"true": True, "false": False, "1": True, "0": False, "1.0": True, "0.0": False}
_MAY_BE_A_VALUE = rf"(?s)\W*({numbers.CURRENCY})?\W*\d.*|.*\d\d.*"  # any date has two digits in a row
_ENGLISH_AMOUNT = r"[-+(]*([$£¥₹].*|€.*,.*)|\(.*,.*"


@dataclass(frozen=True)
class Reading:
    """What a column holds, and all that was decided about its spelling. Its fields are stored with a task."""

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
        held = _KINDS.get(infer_dtype(column))
        if self.kind == "category" and held is not None:
            return numbers.without_marks(column, self.missing)
        if held == self.kind or (held, self.kind) == ("truth", "number"):
            return self._read_typed(column)
        if held == "number" and self.kind == "date":  # such as 20240131, which a gap turns into a float
            column = column.astype(str).str.removesuffix(".0").where(column.notna())
        if self.kind == "number" and self.decimal == "," and column.dtype == object:
            column = column.map(lambda cell: str(cell).replace(".", ",") if isinstance(cell, float) else cell, "ignore")
        return self.read_cells(Cells(column, self.missing))

    def read_cells(self, cells: Cells, parsed: pd.Series | None = None) -> pd.Series:
        """Like `read`, for text. `parsed` spares the work where the values have been parsed already."""
        if self.kind == "category":
            return cells.levels()
        if parsed is None:
            parsed = self._parse(cells.values)
        if len(parsed) < len(cells.values) and not self.strays_are_missing:
            unit = f" in {self.unit}" if self.unit else ""
            raise InputError(f"{cells.strays(parsed)[0]!r} is no {_NOUNS[self.kind]}{unit} as this column has them.")
        return numbers.without_marks(numbers.with_plain_dtype(cells.spread(parsed)), self.missing)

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
            number_dtype = "Int64" if _are_int64(column) else "float64"
            column = column.where(column.notna(), np.nan).astype("boolean" if self.kind == "truth" else number_dtype)
            column = numbers.with_plain_dtype(column)
        return numbers.without_marks(column, self.missing)

    def _in_zone(self, dates: pd.Series) -> pd.Series:
        if dates.dt.tz is None:
            return dates if self.zone is None else self.read_cells(Cells(dates, ()))
        if self.zone is None and dates.notna().any():
            raise InputError(f"'{dates.dropna().iloc[0]}' has a time zone, which this column's dates had not.")
        return dates.dt.tz_convert(self.zone)


def choose_reading(column: pd.Series, spelling: Spelling | None = None, *, numeric: bool = False) -> Reading:
    """Decide what a column of a table with types holds. Cells that could be read in two ways are an `InputError`.

    With `numeric`, any cell that is no number is missing.
    """
    spelling = spelling or Spelling()
    held = infer_dtype(column)
    if _KINDS.get(held) == "date":
        return Reading("date", spelling.marks, date_order=spelling.date_order, zone=_zone_of(column))
    if held == "integer" and column.dtype == object and not _are_int64(column):
        return Reading("category", spelling.typed_marks)  # float64 would round them together
    if held in _KINDS:
        return Reading(_KINDS[held], spelling.marks, spelling.decimal or ".")
    if held == "categorical" and not numeric:  # ? may be one of its declared levels
        return Reading("category", tuple(mark for mark in spelling.typed_marks if mark != "?"))
    guess = _Guess(Cells(column, spelling.marks), spelling, is_typed=True)
    return guess.as_numeric() if numeric else guess.choose()


def read_text(
    cells: Cells, spelling: Spelling, *, numeric: bool = False, has_decimal_commas: bool = False
) -> tuple[pd.Series, Reading]:
    """Choose and apply the reading of a column of a text file. `has_decimal_commas` is about its other columns."""
    guess = _Guess(cells, spelling, is_typed=False, has_decimal_commas=has_decimal_commas)
    reading = guess.as_numeric() if numeric else guess.choose()
    return reading.read_cells(cells, guess.dates), reading


@dataclass
class _Guess:
    """Decides what a column of text holds."""

    cells: Cells
    spelling: Spelling
    is_typed: bool  # its table has types, so that text is text on purpose. In a CSV, everything is text.
    has_decimal_commas: bool = False
    dates: pd.Series | None = None  # the values, once they have proved to be dates

    def choose(self) -> Reading:
        cells, values = self.cells, self.cells.values
        category = Reading("category", self.spelling.typed_marks if self.is_typed else cells.missing)
        if not self.is_typed and cells.texts.empty:
            return Reading("number", cells.missing)
        if not self.is_typed and len(values) and all_match(values, "(?i)true|false"):
            return Reading("truth", cells.missing)
        if not matches(values, _MAY_BE_A_VALUE).any():  # spares a wide table of words the closer look
            return category
        amounts, marks = numbers.find_amounts(values)
        if len(amounts) == len(values):
            return self._as_numbers(amounts, marks) or category
        if not self.is_typed:
            self._refuse_strays(amounts, "numbers", "--numeric, --categorical")
        if are_clock_times(values):
            return Reading("duration", cells.missing)
        reading = self._as_dates()
        if reading is None and len(amounts) > 1 and cells.share(amounts) > (0.5 if len(amounts) > 2 else 0.95):
            warn(
                f"column {cells.name!r} looks numeric, but cells such as {cells.strays(amounts)[0]!r} make it "
                "categorical. Mend them, or name the column as categorical."
            )
        return reading or category

    def as_numeric(self) -> Reading:
        """A stray word is missing, as the user asked. Amounts in a second unit are no strays."""
        amounts, marks = numbers.find_amounts(self.cells.values)
        unit = numbers.usual_unit(amounts) and self._one_unit(amounts)
        strays = self.cells.strays(numbers.in_unit(amounts, unit))
        if strays:
            warn(f"column {self.cells.name!r}: cells such as {strays[0]!r} are no numbers, and so are missing.")
        return Reading("number", self.cells.missing, self._decimal(amounts, marks, unit), unit, strays_are_missing=True)

    def _as_numbers(self, amounts: pd.DataFrame, marks: list[str]) -> Reading | None:
        """Return None for digits that are codes or lists."""
        cells = self.cells
        unit = self._one_unit(amounts)
        if all_match(cells.values, r"[-+]?\d+"):
            is_too_long = numbers.parse_numbers(amounts, ".").dtype == np.float64
            has_marks = len(cells.values) < len(cells.distinct)  # they explain why a typed table has numbers as text
            if is_too_long or (self.is_typed and not has_marks):
                return None
        if self.is_typed and marks == [","] and self.spelling.decimal != "," and not unit:
            warn(f"column {cells.name!r} is categorical. If it holds numbers with decimal commas, give --decimal ,")
            return None
        return Reading("number", cells.missing, self._decimal(amounts, marks, unit), unit)

    def _one_unit(self, amounts: pd.DataFrame) -> str:
        unit = numbers.usual_unit(amounts)
        usual = numbers.in_unit(amounts, unit).index
        if len(usual) < len(amounts):
            first, other = self.cells.texts[[usual[0], amounts.index.difference(usual)[0]]]
            raise InputError(
                f"it holds {first!r}, but also {other!r}, which has another unit. "
                "Write all in one unit, or list the column under --categorical or --drop."
            )
        return unit

    def _decimal(self, amounts: pd.DataFrame, marks: list[str], unit: str) -> str:
        """Choose among the decimal `marks` that the amounts fit."""
        given = self.spelling.decimal
        with_mark = self.cells.texts[amounts.index[matches(amounts["digits"], ".*[.,].*")]]
        if with_mark.empty:
            return given or ("," if self.has_decimal_commas else ".")
        example = with_mark.iloc[0]
        if given is not None and given not in marks:
            raise InputError(f"{example!r} has another decimal mark, which does not fit --decimal {given}")
        if given is not None or len(marks) == 1:
            return given or marks[0]
        # What is left are numbers such as 1,200 and 1.200.
        is_english = matches(with_mark, _ENGLISH_AMOUNT).any()
        if is_english and not self.has_decimal_commas:
            return "."
        if self.has_decimal_commas and not is_english:
            if "." in example:
                warn(
                    f"column {self.cells.name!r}: {example!r} is read as thousands, since the file has decimal commas."
                )
            return ","
        if matches(with_mark, ".*,.*").any() or re.match(numbers.CURRENCY, unit):
            raise InputError(f"{example!r} could be two numbers. Give the decimal mark with --decimal.")
        return "."

    def _as_dates(self) -> Reading | None:
        cells = self.cells
        if Dates(cells.values[:100]).share_like_dates() <= 0.5:
            return None
        dates = Dates(cells.values)
        order, zone = dates.choose_order(self.spelling.date_order), dates.zone()
        parsed = dates.parse(order, 2000, zone)  # the century matters only once we know that these are dates
        if len(parsed) < len(cells.values):
            self._refuse_strays(parsed, "dates", "--categorical")
            example = cells.strays(parsed)[0]
            warn(f"column {cells.name!r} looks like dates, but cells such as {example!r} make it categorical.")
            return None
        first_year = self.spelling.first_year or choose_first_year(dates.two_digit_years(order))
        self.dates = parsed if first_year is None else dates.parse(order, first_year, zone)
        return Reading("date", cells.missing, date_order=order, first_year=first_year, zone=zone)

    def _refuse_strays(self, parsed: pd.Series | pd.DataFrame, kind: str, options: str) -> None:
        if len(parsed) > 10 and self.cells.share(parsed) >= 0.9:
            strays = ", ".join(map(repr, self.cells.strays(parsed)))
            raise InputError(
                f"it holds {kind}, but also {strays}. "
                f"Mend those cells, name them with --na-values, or list the column under {options} or --drop."
            )


def _are_int64(column: pd.Series) -> bool:
    return infer_dtype(column) == "integer" and column.dropna().abs().max() < 2**63


def _as_datetimes(column: pd.Series) -> pd.Series:
    if infer_dtype(column) == "period":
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
