"""The levels of a categorical column: their order, their codes, and how a later batch is matched to them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tab_models.data.schema import Level
from tab_models.errors import InputError

_NO_LEVELS = ("", np.inf, -np.inf)
_LAST_EXACT = 2**53


def as_categorical(column: pd.Series) -> pd.Series:
    """Return a Categorical of plain values. A declared order is kept; else they sort as numbers, or else as text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        positions, distinct = column.cat.codes.to_numpy(), column.cat.categories
    else:
        try:
            positions, distinct = pd.factorize(column)
        except (TypeError, NotImplementedError) as error:
            raise InputError("its cells hold lists or other collections. Drop it, or flatten it.") from error
    is_text = isinstance(distinct.dtype, pd.StringDtype)  # then a million levels need no Python object each
    found = distinct if is_text else pd.Index([as_level(value) for value in distinct.tolist()], dtype=object)
    numbers, levels = pd.factorize(found.where(~found.isin([""] if is_text else _NO_LEVELS)))
    order = np.arange(len(levels)) if isinstance(column.dtype, pd.CategoricalDtype) else _order_of(levels)
    codes = np.append(np.argsort(order), -1)[np.append(numbers, -1)][positions]
    return pd.Series(pd.Categorical.from_codes(codes, levels[order], validate=False), column.index, name=column.name)


def levels_of(column: pd.Series) -> list[Level]:
    """Return the categories that some row has."""
    categories = column.cat.categories
    is_used = np.zeros(len(categories) + 1, bool)  # the last is for gaps
    is_used[column.cat.codes.to_numpy()] = True
    return categories[is_used[:-1]].tolist()


def codes_among(column: pd.Series, levels: Sequence[Level]) -> np.ndarray:
    """Return each row's place among `levels`, from 1, with 0 for a gap or a new category."""
    found = column.cat.categories
    if found.tolist() == levels:
        return column.cat.codes.to_numpy(np.int32) + 1
    known, found = pd.Index(levels, dtype=object), found.astype(object)
    places = known.get_indexer(found)
    is_new = (places < 0) & found.isin(levels_of(column))
    if is_new.any():
        places[is_new] = _places_by_value(found[is_new], known)
    return np.append(places + 1, 0).astype(np.int32)[column.cat.codes.to_numpy()]


def as_level(value: Any) -> Level:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < _LAST_EXACT else value
    return value if type(value) in (str, int, bool) else str(value)


def _order_of(levels: pd.Index) -> np.ndarray:
    by_text = levels.astype(str).argsort()
    try:
        pd.to_numeric(levels[:1])  # usually fails, and spares converting all
        return by_text[np.argsort(pd.to_numeric(levels[by_text]), kind="stable")]
    except (ValueError, TypeError):
        return by_text


def _places_by_value(found: pd.Index, known: pd.Index) -> list[int]:
    """Match levels that come back in another type, as the postcode `01007` does from a batch that has only digits."""
    places: dict[tuple[bool, Any], list[int]] = {}
    for place, level in enumerate(known):
        places.setdefault((isinstance(level, str), _value_of(level)), []).append(place)
    if (_are_words(known) and _are_numbers(found)) or (_are_numbers(known) and _are_words(found)):
        raise InputError(f"it holds values such as {found[0]!r}, but in training it had such as {known[0]!r}.")
    matched = []
    for level in found:
        candidates = places.get((not isinstance(level, str), _value_of(level)), [])
        if len(candidates) > 1:
            first, second = known[candidates[:2]]
            raise InputError(f"{level!r} could be {first!r} or {second!r}. Give the column as text, as in training.")
        matched.append(candidates[0] if candidates else -1)
    return matched


def _are_words(levels: pd.Index) -> bool:
    return len(levels) > 0 and all(isinstance(_value_of(level), str) for level in levels)


def _are_numbers(levels: pd.Index) -> bool:
    return len(levels) > 0 and not any(isinstance(level, str) for level in levels)


def _value_of(level: Level) -> Any:
    if not isinstance(level, str):
        return level
    for convert in (int, float):
        try:
            return convert(level)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(level.lower(), level)
