"""What a column's cells mean. Imports and fitted estimators read columns by the same rules.

`rules` chooses and applies them. This module has what users can say about them, and needs no pandas.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

MISSING_MARKS = ("?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """How a table spells its values. None leaves it to the cells, and refuses those that could be read in two ways."""

    decimal: str | None = None
    date_order: str | None = None
    first_year: int | None = None
    na_values: Sequence[str] | None = None

    @property
    def names_missing_words(self) -> bool:
        given = self.na_values or ()
        return len(numbers_among(given)) < len(given)

    @property
    def marks(self) -> tuple[str, ...]:
        """What stands for a missing value, besides an empty cell. Numbers add to the marks; words replace them."""
        usual = ("?",) if self.names_missing_words else MISSING_MARKS
        return tuple(dict.fromkeys([*usual, *(self.na_values or ())]))

    @property
    def typed_marks(self) -> tuple[str, ...]:
        """The marks among the categories of a table with types, in which a word such as NA is there on purpose."""
        return ("?", *(self.na_values or ()))


def numbers_among(marks: Iterable[str]) -> list[float]:
    """Return the missing marks that are numbers, such as -999."""
    with_points = [mark.replace(",", ".") for mark in marks]
    return [float(mark) for mark in with_points if mark.lstrip("+-").replace(".", "", 1).isdecimal()]
