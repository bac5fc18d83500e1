"""Dates and times of day in their usual spellings. We find the parts of a cell, and pandas parses them."""

import re

import numpy as np
import pandas as pd

from tab_models.errors import InputError
from tab_models.reading import DATE_ORDERS
from tab_models.reading.cells import TEXT, matches

# Fixed, so that a file gives the same dates on any day. A column that ends between the two could be in either century.
_LATEST_YEAR, _EARLIEST_END = 2035, 1969

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY, _YEAR, _GAP = r"(\d{1,2})(?:st|nd|rd|th|\.)?", r"(\d\d|\d{4})", r",?[-/ ]?"
_IN_ANY_ORDER = re.compile(rf"(\d{{1,2}})([-/.]) ?(\d{{1,2}})\2 ?{_YEAR}")
_IN_ONE_ORDER = [
    (re.compile(rf"(\d{{4}})[-/.](\d{{1,2}}|{_MONTH})[-/.](\d{{1,2}})"), "ymd"),
    (re.compile(r"((?:19|20|21)\d\d)(\d\d)(\d\d)"), "ymd"),
    (re.compile(rf"{_DAY}{_GAP}({_MONTH}){_GAP}{_YEAR}"), "dmy"),
    (re.compile(rf"({_MONTH})[-/ ]+{_DAY},?[-/ ]{_YEAR}"), "mdy"),
    (re.compile(rf"((?:19|20)\d\d)[-/](0[1-9]|1[0-2]|{_MONTH})"), "ym"),
    (re.compile(rf"(0?[1-9]|1[0-2]|{_MONTH})[-/ ]((?:19|20)\d\d)"), "my"),
]
_REWRITES = {
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ": "",
    r" (\d\d:\d\d:\d\d) (\d{4})$": r" \2 \1",  # Jan 3 12:00:00 1970
    r"^(\d{8})[t ](\d\d)(\d\d)(\d\d)": r"\1 \2:\3:\4",
    r"^(\d{8})[t ](\d\d)(\d\d)": r"\1 \2:\3",
}
_DAY_AND_TIME = r"(?s)^(?P<day>.{6,}?|.*)(?:(?:[ t,:]+| at )(?P<time>\d{1,2}[:.]\d\d.*))?$"
_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:?\d\d)?)?"
_ZONE = r"(?:z|utc|gmt|[-+]\d\d?(?::?\d\d)?)"
_CLOCK = r"(?i)\d{1,2}(:\d\d(:\d\d(\.\d+)?)?|\.\d\d\.\d\d)( ?[ap]\.?m\.?)?"
_CLOCK_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed")  # the last is the slowest
_ANY_DAY = "2000-01-01"


class Dates:
    """Texts as a day and a time. Even a million timestamps have few different days."""

    def __init__(self, texts: pd.Series) -> None:
        self._texts, self._is_iso = texts, matches(texts, _ISO).all()
        if self._is_iso:
            days, self._times = texts.str.slice(0, 10), texts.str.slice(11).str.lower()
        else:
            texts = texts.str.lower()
            for pattern, replacement in _REWRITES.items():
                texts = texts.str.replace(pattern, replacement, regex=True)
            parts = texts.str.extract(_DAY_AND_TIME)
            days, self._times = parts["day"], parts["time"]
        self._codes, distinct = pd.factorize(days)
        self._days: list[str] = distinct.tolist()

    def share_like_dates(self) -> float:
        return float(np.array([_parts(day, "dmy") is not None for day in self._days])[self._codes].mean())

    def choose_order(self, given: str | None) -> str | None:
        """Return how 01/02/2024 is read. The cells decide where they can, and None means that none is of this kind."""
        open_to_doubt = [match for match in map(_IN_ANY_ORDER.fullmatch, self._days) if match]
        if not open_to_doubt:
            return given
        year_may_lead = given == "ymd" or any(re.fullmatch(r"\d\d-\d\d-\d\d", match[0]) for match in open_to_doubt)
        orders = [order for order in DATE_ORDERS if order != "ymd" or year_may_lead]
        readings = pd.DataFrame({order: self._parse_days(order, _EARLIEST_END) for order in orders})
        best = readings.loc[:, readings.count() == readings.count().max()]
        if given in best:
            return given
        if given is not None:
            example = self._example(readings[given].isna() & best.iloc[:, 0].notna())
            raise InputError(f"the date {example!r} does not fit --date-order {given}.")
        differs = best.ne(best.iloc[:, 0], axis=0).any(axis=1) & best.iloc[:, 0].notna()
        if differs.any() and best.iloc[:, 0].notna().all():
            example, choices = self._example(differs), " or ".join(best)
            raise InputError(f"the date {example!r} could be read in two ways. Give --date-order {choices}.")
        return str(best.columns[0])

    def two_digit_years(self, order: str | None) -> list[int]:
        found = (_parts(day, order) for day in self._days)
        return [int(parts["y"]) for parts in found if parts and len(parts["y"]) == 2]

    def zone(self) -> str | None:
        """Return the one offset that all cells have, UTC if they differ, and None if no cell has one."""
        has_zone = matches(self._times, f".*{_ZONE}")
        if not has_zone.any():
            return None
        names = self._times[has_zone].str.replace(r"^[\d:.,]+ ?([ap]\.?m\.?)? ?", "", regex=True).unique()
        offsets = _parse_times(pd.Series([f"00:00{name}" for name in names], dtype=TEXT)).unique()
        if not has_zone.all() or len(offsets) != 1 or not offsets[0]:
            return "UTC"
        hours, minutes = divmod(abs(int(offsets[0].total_seconds())) // 60, 60)
        return f"{'+' if offsets[0].days < 0 else '-'}{hours:02}:{minutes:02}"

    def parse(self, order: str | None, first_year: int | None, zone: str | None) -> pd.Series:
        """Return the cells that are dates. One without an offset is in `zone`, and one with an offset needs a zone."""
        if self._is_iso:
            moments = pd.to_datetime(self._texts, format="ISO8601", utc=True, errors="coerce").dt.tz_localize(None)
        else:
            days = self._parse_days(order, first_year).take(self._codes).set_axis(self._texts.index)
            codes, times = pd.factorize(self._times.mask(self._times == "", "00:00"))
            since_midnight = _parse_times(pd.Series(times)).dt.as_unit("us")
            moments = days + since_midnight.reindex(codes).set_axis(days.index)
        has_zone = matches(self._times, f".*{_ZONE}")
        if zone is None:
            return moments[~has_zone].dropna()
        local = moments.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        return local.mask(has_zone, moments.dt.tz_localize("UTC").dt.tz_convert(zone)).dropna()

    def _parse_days(self, order: str | None, first_year: int | None) -> pd.Series:
        spelled = [_as_iso(_parts(day, order), first_year) for day in self._days]
        return pd.to_datetime(pd.Series(spelled, dtype=object), format="%Y-%m-%d", errors="coerce").dt.as_unit("us")

    def _example(self, is_such_a_day: pd.Series) -> str:
        return str(self._texts[is_such_a_day.to_numpy()[self._codes]].iloc[0])


def _parts(day: str, order: str | None) -> dict[str, str] | None:
    """Return the year, month and day as they are written, under the keys y, m and d."""
    match = _IN_ANY_ORDER.fullmatch(day)
    if match and order and (order != "ymd" or len(match[4]) == 2):
        return dict(zip(order, match.group(1, 3, 4), strict=True))
    for pattern, keys in _IN_ONE_ORDER:
        match = pattern.fullmatch(day)
        if match:
            return dict(zip(keys, match.groups(), strict=True))
    return None


def _as_iso(parts: dict[str, str] | None, first_year: int | None) -> str | None:
    if parts is None:
        return None
    year, month = parts["y"], parts["m"]
    if len(year) < 4:
        if first_year is None:
            return None
        year = str(first_year + (int(year) - first_year) % 100)
    return f"{year}-{month if month.isdecimal() else _MONTHS.index(month[:3]) + 1}-{parts.get('d', 1)}"


def choose_first_year(two_digit_years: list[int]) -> int | None:
    """Return the first of the hundred years that these lie in. A column begins after the longest run that it lacks."""
    years = np.unique(two_digit_years)
    if not len(years):
        return None
    gaps = np.diff(years, append=years[0] + 100)
    longest, *others = sorted(gaps.tolist(), reverse=True)
    last = _LATEST_YEAR - (_LATEST_YEAR - int(years[gaps.argmax()])) % 100
    if last < _EARLIEST_END or longest < 2 * max(others, default=0):
        raise InputError(
            f"its years have two digits, from {years[0]:02} to {years[-1]:02}, which leaves their century open. "
            "Give the earliest year that they can mean with --first-year, such as 1900 or 2000."
        )
    return last + (longest + 1) // 2 - 100  # leaves room on both sides for later batches


def in_their_century(dates: pd.Series, first_year: int | None = None) -> pd.Series:
    """Mend dates that were parsed with `%y`, which puts every year into 1969 to 2068."""
    years = dates.dt.year.dropna().astype(int)
    first_year = first_year or choose_first_year((years % 100).unique().tolist()) or _EARLIEST_END
    shifts = first_year + (years - first_year) % 100 - years
    for shift in shifts[shifts != 0].unique():
        dates = dates.mask((shifts == shift).reindex(dates.index, fill_value=False), dates + pd.DateOffset(years=shift))
    return dates


def parse_clock(texts: pd.Series) -> pd.Series:
    """Return the cells that are times of day, such as 18:30, 6:30 pm or 18.30.00, as the time since midnight."""
    return _parse_times(texts[matches(texts, _CLOCK)].str.lower())


def _parse_times(times: pd.Series) -> pd.Series:
    """Return the time since midnight, in UTC where a cell has an offset."""
    is_next_day = matches(times, "24[:.].*")
    for pattern, replacement in (
        (r"^(\d+)\.(\d\d)\.(\d\d)", r"\1:\2:\3"),
        (r"^(\d+)\.(\d\d)", r"\1:\2"),
        (r"^24", "00"),
        (r" ?([ap])\.?m\.?", r" \1m"),
        (r"(?:utc|gmt)([-+])", r"\1"),  # dateutil would turn the sign of GMT+2 around
    ):
        times = times.str.replace(pattern, replacement, regex=True)
    left, found = (f"{_ANY_DAY} " + times.str.upper()).astype(object), []
    for spelling in _CLOCK_FORMATS:
        found.append(pd.to_datetime(left, format=spelling, utc=True, errors="coerce").dropna())
        left = left.drop(found[-1].index)
    since_midnight = pd.concat(found) - pd.Timestamp(_ANY_DAY, tz="UTC")
    return (since_midnight + pd.Series(is_next_day.astype("timedelta64[D]"), times.index)).dropna()


def are_compact_dates(numbers: pd.Series) -> bool:
    """Tell whether each number is a date such as 20240131."""
    first = numbers.iloc[:100].dropna()
    if first.empty or not 19000101 <= first.min() <= numbers.max() <= 21001231 or (numbers.dropna() % 1).any():
        return False
    digits = numbers.dropna().unique().astype(np.int64).astype(str)
    return bool(numbers.min() >= 19000101 and pd.to_datetime(digits, format="%Y%m%d", errors="coerce").notna().all())
