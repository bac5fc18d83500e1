"""Cutting a column into slices that a reader can name: ranges of numbers or dates, categories, and missing values."""

import calendar
import math
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_N_BINS = 5
_MOST_VALUES = 10  # so few numbers get a slice each
_MOST_CATEGORIES = 30  # the most frequent ones
_HOURS = 3  # in a part of the day
_SECONDS_A_DAY = 86_400


class Cut(NamedTuple):
    """Slices that share no row."""

    codes: np.ndarray  # (rows,) each row's slice, or -1 for none
    conditions: Sequence[str]  # in words that follow the column's name, such as "is red"


def cuts_of(column: pd.Series) -> Iterator[Cut]:
    """Yield each way to slice a column."""
    yield Cut(np.where(column.isna(), 0, -1), ["is missing"])
    kind = column.dtype.kind
    if kind == "M":
        yield from _by_calendar(column.dt.tz_localize(None))
    elif kind == "m":
        yield _by_ranges(_floats(column.dt.total_seconds()) / _SECONDS_A_DAY, _round_up, "{:,f} days".format)
    elif kind in "iuf" and column.nunique() > _MOST_VALUES:
        yield _by_ranges(_floats(column), _round_up, _number_text)
    else:
        yield _by_values(column)


def _by_values(column: pd.Series) -> Cut:
    codes, values = column.factorize()
    kept = np.argsort(-np.bincount(codes[codes >= 0], minlength=len(values)), kind="stable")[:_MOST_CATEGORIES]
    texts = [str(value).removesuffix(".0") if isinstance(value, float) else str(value) for value in values[kept]]
    return Cut(pd.Index(kept).get_indexer(codes), [f"= {text}" for text in texts])


def _by_calendar(times: pd.Series) -> Iterator[Cut]:
    def by_number(numbers: pd.Series, conditions: list[str]) -> Cut:
        return Cut(numbers.fillna(-1).to_numpy(int), conditions)

    start = pd.Timestamp(0).as_unit("s")
    # Ranges end with a whole day, unless there are only a few days.
    step, spec = (
        (_SECONDS_A_DAY, "%Y-%m-%d") if times.dt.floor("D").nunique() > _MOST_VALUES else (60, "%Y-%m-%d %H:%M")
    )
    steps = _floats((times - start).dt.total_seconds() // step)
    yield _by_ranges(steps, lambda edge, _: edge, lambda edge: pd.Timestamp(int(edge) * step, unit="s").strftime(spec))
    yield by_number(times.dt.month - 1, [f"is in {month}" for month in calendar.month_name[1:]])
    yield by_number(times.dt.day_of_week, [f"is a {day}" for day in calendar.day_name])
    hours = [f"is from {hour}:00 to {hour + _HOURS - 1}:59" for hour in range(0, 24, _HOURS)]
    yield by_number(times.dt.hour // _HOURS, hours)


def _by_ranges(values: np.ndarray, rounded: Callable[[float, float], Any], text: Callable[[Any], str]) -> Cut:
    """Cut at quantiles. They are rounded first, so that each condition holds exactly as it is written."""
    finite = values[np.isfinite(values)]
    below_top = finite[finite < finite.max(initial=-np.inf)]
    if not len(below_top):
        return Cut(np.full(len(values), -1), [])
    quantiles = np.quantile(finite, np.arange(1, _N_BINS) / _N_BINS, method="inverted_cdf")
    quantiles = np.unique(quantiles.clip(max=below_top.max()))  # a frequent top value gets a range of its own
    above = np.append(quantiles[1:], np.quantile(finite[finite > quantiles[-1]], 0.5, method="lower"))
    edges = [rounded(edge, room) for edge, room in zip(quantiles.tolist(), above - quantiles, strict=True)]
    codes = np.where(np.isnan(values), -1, np.array(edges, float).searchsorted(values))
    texts = list(map(text, edges))
    between = [f"> {low} and ≤ {high}" for low, high in pairwise(texts)]
    return Cut(codes, [f"≤ {texts[0]}", *between, f"> {texts[-1]}"])


def _round_up(edge: float, room: float) -> Decimal:
    """Round up by less than a tenth of `room`."""
    step = Decimal(10) ** (math.floor(math.log10(room)) - 1)
    return (math.ceil(Decimal(repr(edge)) / step) * step).normalize()


def _number_text(number: Decimal) -> str:
    return format(number, ",f" if abs(number) >= 10_000 else "f")  # a year has no comma


def _floats(column: pd.Series) -> np.ndarray:
    return column.to_numpy(np.float64, na_value=np.nan)
