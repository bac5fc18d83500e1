"""Cells of a text file that may or may not be missing: `NA` as North America or Namibia, and numbers like -999."""

import itertools
import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from tab_bench.errors import InputError, some, warn
from tab_bench.fileio.text_tables import DelimitedText
from tab_models.reading import MISSING_MARKS

_SALES_REGIONS = {"EU", "EMEA", "APAC", "APJ", "LATAM", "MENA", "ANZ"}
_REGIONS = _SALES_REGIONS | {"AF", "AN", "AS", "OC", "SA", "ASIA", "ROW"}
# ISO 3166-1, with the usual EL, EU, UK and XK: each first letter, and the letters that can follow it
_SECOND_LETTERS = (
    "A:DEFGILMOQRSTUWXZ B:ABDEFGHIJLMNOQRSTVWYZ C:ACDFGHIKLMNORUVWXYZ D:EJKMOZ E:CEGHLRSTU F:IJKMOR "
    "G:ABDEFGHILMNPQRSTUWY H:KMNRTU I:DELMNOQRST J:EMOP K:EGHIMNPRWYZ L:ABCIKRSTUVY M:ACDEFGHKLMNOPQRSTUVWXYZ "
    "N:ACEFGILOPRUZ O:M P:AEFGHKLMNRSTWY Q:A R:EOSUW S:ABCDEGHIJKLMNORSTVXYZ T:CDFGHJKLMNORTVWZ U:AGKMSYZ "
    "V:ACEGINU W:FS X:K Y:ET Z:AMW"
)
_COUNTRIES = {group[0] + letter for group in _SECOND_LETTERS.split() for letter in group[2:]}
_NAMES_PLACES = re.compile(r"(?i)countr|[ck]ontinent|(?<![a-z])(nation|iso|land|pays|pa[ií]s|geo)")
_MOST_BY_CHANCE = 7  # so many other codes, such as genotypes or US states, may all be countries too
_ROWS_SEARCHED_FOR_NA = 10_000
_LEAST_COLUMNS_WITH_A_MARK = 3


def may_be_places(cells: Iterable[object]) -> bool:
    codes = _codes(cells)
    return bool(codes & _SALES_REGIONS) or len(codes & (_COUNTRIES | _REGIONS)) >= len(codes) / 2 > 0


def marks_among_places(
    column: pd.Series, marks: tuple[str, ...], file: DelimitedText, places: Collection[int], *, may_refuse: bool
) -> tuple[str, ...]:
    """Return `marks`, without NA if that is a place in this column. `places` are all columns that may have some."""
    is_a_place = _na_is_a_place(column, file, places)
    if is_a_place is None and may_refuse:
        raise InputError(
            f"column {column.name!r}: NA could be a missing value here, or the code of Namibia or North America. "
            "If it is missing, give --na-values NA. If it is a code, give --na-values '?'."
        )
    return marks if is_a_place is False else tuple(mark for mark in marks if mark != "NA")


def look_for_numbers_as_marks(frame: pd.DataFrame) -> None:
    """A round negative number far below all others, such as -200 or -999, may stand for a missing value."""
    suspects: dict[int, list[str]] = {}
    for name, cells in frame.items():
        least = np.fmin.reduce(cells.to_numpy(), initial=0) if cells.dtype in (np.int64, np.float64) else 0
        if least <= -9 and re.fullmatch(r"-(9+|\d0+)(\.0)?", str(least)):
            others = cells[cells > least]
            if (cells == least).sum() > 1 and others.nunique() > 2 and others.min() > least / 3:
                suspects.setdefault(int(least), []).append(str(name))
    for mark, names in suspects.items():
        message = (
            f"{mark} lies far below all other values of {some(names)}. "
            f"If it marks missing values, give --na-values {mark}. If not, give --na-values NA."
        )
        if len(names) >= _LEAST_COLUMNS_WITH_A_MARK:
            raise InputError(message)
        warn(message)


def _na_is_a_place(column: pd.Series, file: DelimitedText, places: Collection[int]) -> bool | None:
    """Return None where the cells cannot tell."""
    counts = column.str.strip().value_counts()
    codes, n_na = _codes(counts.index), counts.get("NA", 0)
    if not may_be_places(codes):
        return False
    if codes <= _REGIONS:
        return True
    is_named_so = bool(_NAMES_PLACES.search(str(column.name)))
    if not (is_named_so or _are_countries(codes) or codes & _SALES_REGIONS):
        return False
    are_surely_countries = _are_countries(codes) and (is_named_so or len(codes) > _MOST_BY_CHANCE)
    if not n_na:  # only later batches depend on the answer
        return are_surely_countries
    if are_surely_countries:
        most = counts.drop("NA").max()
        is_a_list_of_countries = n_na == most == 1 and len(codes) > _MOST_BY_CHANCE
        if is_a_list_of_countries or (n_na <= 2 * most and not _has_na_elsewhere(file, places)):
            return True
    elif _are_countries(codes) and _has_na_elsewhere(file, places):
        return False
    return None


def _has_na_elsewhere(file: DelimitedText, places: Collection[int]) -> bool:
    rows = itertools.islice(file.rows(), _ROWS_SEARCHED_FOR_NA)
    return any(cell == "NA" and j not in places for _, cells in rows for j, cell in enumerate(cells))


def _codes(cells: Iterable[object]) -> set[str]:
    return {cell.strip() for cell in cells if isinstance(cell, str)} - {"", *MISSING_MARKS}


def _are_countries(codes: set[str]) -> bool:
    """A few may be out of date, such as YU."""
    return len(codes & _COUNTRIES) > 0.85 * len(codes)
