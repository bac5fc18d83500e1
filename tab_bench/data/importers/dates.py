"""Dates in their usual spellings."""

import re

import pandas as pd

from tab_bench.errors import InputError

DATE_ORDERS = ("dmy", "mdy", "ymd")

_TIME = r"((?:[ t,]+\d{1,2}:\d\d.*)?)"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_ISO = re.compile(rf"\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_TIME}", re.IGNORECASE)
_NAMED = re.compile(rf"(\d{{1,2}}\.?[- ]{_MONTH}|{_MONTH} \d{{1,2}}),?[- ](\d\d|\d{{4}}){_TIME}", re.IGNORECASE)
_NUMERIC = re.compile(rf"(\d{{1,2}})([-/.])(\d{{1,2}})\2(\d\d|\d{{4}}){_TIME}", re.IGNORECASE)


def parse_dates(texts: pd.Series, order: str | None) -> pd.Series:
    """Return the cells that are dates, as times in UTC. The cells decide the order of day and month where they can."""
    readings = {name: _parse(texts, name) for name in DATE_ORDERS}
    most = max(map(len, readings.values()))
    best = {name: dates for name, dates in readings.items() if len(dates) == most}
    if order in best:
        return best[order]
    first, *others = best.values()
    for other in others:
        if most == len(texts) and not first.equals(other):
            example = texts[(first != other).idxmax()]
            raise InputError(f"the date {example!r} could be read in two ways. Give --date-order {' or '.join(best)}.")
    return first


def looks_like_date(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in (_ISO, _NAMED, _NUMERIC))


def _parse(texts: pd.Series, order: str) -> pd.Series:
    spelled = texts.map(lambda text: _unambiguous(text, order))
    return pd.to_datetime(spelled, format="mixed", utc=True, errors="coerce").dropna()


def _unambiguous(text: str, order: str) -> str | None:
    if match := _NUMERIC.fullmatch(text):
        first, mark, second, third, time = match.groups()
        if order == "ymd" and (mark != "-" or len(first + second + third) != 6):
            return None
        parts = dict(zip(order, (first, second, third), strict=True))
        return f"{_year(parts['y'])}-{parts['m']:0>2}-{parts['d']:0>2}{time}" if int(parts["m"]) <= 12 else None
    if match := _NAMED.fullmatch(text):
        return f"{match[1].replace('-', ' ')} {_year(match[2])}{match[3]}"
    return text if _ISO.fullmatch(text) else None


def _year(digits: str) -> str:
    """Two digits follow the POSIX rule. The libraries' own rule moves with today's date."""
    return digits if len(digits) == 4 else ("19" if int(digits) >= 69 else "20") + digits
