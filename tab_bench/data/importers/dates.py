"""Dates and times of day in their usual spellings."""

import re

import numpy as np
import pandas as pd

from tab_bench.data.importers.options import DATE_ORDERS
from tab_bench.errors import InputError

_TIME = r"((?:(?:[ t,:]+| at )\d{1,2}[:.]\d\d.*)?)"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?|september|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY, _YEAR, _GAP = r"(\d{1,2})(?:st|nd|rd|th|\.)?", r"(\d\d|\d{4})", r",?[-/ ]?"
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", re.IGNORECASE)
_NUMERIC = re.compile(rf"(\d{{1,2}})([-/.]) ?(\d{{1,2}})\2 ?{_YEAR}{_TIME}", re.IGNORECASE)
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_CLOCK = r"(\d{1,2})(?::(\d\d)(?::(\d\d(?:\.\d+)?))?|\.(\d\d)\.(\d\d))(?: ?([ap])\.?m\.?)?"
# What the groups of each spelling stand for: year, month, day and time
_SPELLINGS = [
    (re.compile(pattern, re.IGNORECASE), parts)
    for pattern, parts in (
        (rf"(\d{{4}})[-/.](\d{{1,2}}|{_MONTH})[-/.](\d{{1,2}}){_TIME}", "ymdt"),
        (r"(\d{4})(\d\d)(\d\d)[t ](\d{4,6}z?|\d\d:\d\d.*)", "ymdt"),
        (rf"({_MONTH}) +(\d{{1,2}}) (\d\d:\d\d:\d\d) (\d{{4}})", "mdty"),
        (rf"{_DAY}{_GAP}({_MONTH}){_GAP}{_YEAR}{_TIME}", "dmyt"),
        (rf"({_MONTH})[-/ ]{_DAY},?[-/ ]{_YEAR}{_TIME}", "mdyt"),
        (rf"((?:19|20)\d\d)[-/](0[1-9]|1[0-2]|{_MONTH})", "ym"),
        (rf"(0?[1-9]|1[0-2]|{_MONTH})[-/ ]((?:19|20)\d\d)", "my"),
    )
]


def parse_dates(texts: pd.Series, order: str | None) -> pd.Series:
    """Return the cells that are dates, as times in UTC. The cells decide the order of day and month where they can."""
    if texts.str.match(_ISO_DAY).all():  # the usual case needs no look at each cell
        dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        if dates.notna().all():
            return dates
    orders = DATE_ORDERS if texts.str.contains(r"(?<!\d)\d{1,2}[-/.] ?\d{1,2}[-/.]").any() else DATE_ORDERS[:1]
    readings = {name: _parse(texts, name, name == order) for name in orders}
    most = max(map(len, readings.values()))
    best = {name: dates for name, dates in readings.items() if len(dates) == most}
    if order in best:
        return best[order]
    if order in readings:
        example = texts[next(iter(best.values())).index.difference(readings[order].index)[0]]
        raise InputError(f"the date {example!r} does not fit --date-order {order}.")
    first, *others = best.values()
    for other in others:
        if most == len(texts) and not first.equals(other):
            example = texts[(first != other).idxmax()]
            raise InputError(f"the date {example!r} could be read in two ways. Give --date-order {' or '.join(best)}.")
    return first


def looks_like_date(text: str) -> bool:
    text = _WEEKDAY.sub("", text)
    return bool(_NUMERIC.fullmatch(text)) or any(pattern.fullmatch(text) for pattern, _ in _SPELLINGS)


def parse_clock(texts: pd.Series) -> pd.Series | None:
    """Return times of day such as 18:30, 6:30 pm or 18.30.00, if all cells are those."""
    if not all(texts[:100].str.fullmatch(_CLOCK, case=False)) or not texts.str.fullmatch(_CLOCK, case=False).all():
        return None
    parts = texts.str.lower().str.extract(_CLOCK)
    hours, minutes, seconds = (
        own.astype(float) for own in (parts[0], parts[1].fillna(parts[3]), parts[2].fillna(parts[4]))
    )
    if hours.max() > 24 or minutes.max() > 59 or seconds.max() > 60:
        return None
    hours = hours.where(parts[5].isna(), hours % 12 + 12 * (parts[5] == "p"))
    return pd.to_timedelta(3600 * hours + 60 * minutes + seconds.fillna(0), unit="s")


def as_compact_dates(numbers: pd.Series) -> pd.Series | None:
    """Return the dates that a column of numbers such as 20240131 stands for, if each of them is one."""
    if not 19000101 <= numbers.iloc[:100].min() <= numbers.max() <= 21001231 or (numbers.dropna() % 1).any():
        return None
    codes, distinct = pd.factorize(numbers)
    dates = pd.Series(pd.to_datetime(distinct.astype(np.int64).astype(str), format="%Y%m%d", errors="coerce", utc=True))
    return dates.reindex(codes).set_axis(numbers.index) if dates.notna().all() else None


def _parse(texts: pd.Series, order: str, is_given: bool) -> pd.Series:
    spelled = texts.map(lambda text: _unambiguous(_WEEKDAY.sub("", text), order, is_given))
    return pd.to_datetime(spelled, format="mixed", utc=True, errors="coerce").dropna()


def _unambiguous(text: str, order: str, is_given: bool) -> str | None:
    if match := _NUMERIC.fullmatch(text):
        first, mark, second, third, time = match.groups()
        if order == "ymd" and (len(third) > 2 or not (is_given or (mark == "-" and len(first + second) == 4))):
            return None
        return _spelled({**dict(zip(order, (first, second, third), strict=True)), "t": time})
    for pattern, parts in _SPELLINGS:
        if match := pattern.fullmatch(text):
            return _spelled(dict(zip(parts, match.groups(), strict=True)))
    return None


def _spelled(parts: dict[str, str]) -> str | None:
    """Two digits of a year follow the POSIX rule. The libraries' own rule moves with today's date."""
    year, month, time = parts["y"], parts["m"], parts.get("t", "").lstrip(" atAT,:")
    time = re.sub(r"^[\d.]{4,8}(?!\S)", lambda clock: clock[0].replace(".", ":"), time)
    year = year if len(year) == 4 else ("19" if int(year) >= 69 else "20") + year
    number = (
        int(month) if month.isdecimal() else "janfebmaraprmayjunjulaugsepoctnovdec".index(month[:3].lower()) // 3 + 1
    )
    return f"{year}-{number:02}-{parts.get('d', '1'):0>2} {time}".strip() if number <= 12 else None
