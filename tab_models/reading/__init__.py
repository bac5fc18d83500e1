"""What a column's cells mean. Imports and fitted estimators read columns by the same rules."""

from collections.abc import Iterable

MISSING_MARKS = ("?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
DATE_ORDERS = ("dmy", "mdy", "ymd")


def numbers_among(marks: Iterable[str]) -> list[float]:
    """Return the missing marks that are numbers, such as -999."""
    with_points = [mark.replace(",", ".") for mark in marks]
    return [float(mark) for mark in with_points if mark.lstrip("+-").replace(".", "", 1).isdecimal()]
