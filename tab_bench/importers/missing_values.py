"""Whether `NA` is R's missing value, North America or Namibia."""

import re
from collections.abc import Callable, Iterable

import pandas as pd

from tab_bench.errors import InputError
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


def may_be_places(cells: Iterable[object]) -> bool:
    codes = _codes(cells)
    return bool(codes & _SALES_REGIONS) or len(codes & (_COUNTRIES | _REGIONS)) >= len(codes) / 2 > 0


def na_is_a_place(column: pd.Series, marks_gaps_elsewhere: Callable[[], bool]) -> bool:
    """Decide it for a column whose cells are as the file has them. The callable looks at the other columns."""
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
        if is_a_list_of_countries or (n_na <= 2 * most and not marks_gaps_elsewhere()):
            return True
    elif _are_countries(codes) and marks_gaps_elsewhere():
        return False
    raise InputError(
        "NA could be a missing value here, or the code of Namibia or North America. "
        "If it is missing, give --na-values NA. If it is a code, give --na-values '?'."
    )


def _codes(cells: Iterable[object]) -> set[str]:
    return {cell.strip() for cell in cells if isinstance(cell, str)} - {"", *MISSING_MARKS}


def _are_countries(codes: set[str]) -> bool:
    """A few may be out of date, such as YU."""
    return len(codes & _COUNTRIES) > 0.85 * len(codes)
