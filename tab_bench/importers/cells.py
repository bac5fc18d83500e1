"""The columns of a table, read as the user's options and the columns' roles say."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tab_bench.errors import InputError, about
from tab_bench.fileio.text import find_column
from tab_bench.importers.options import Columns, ReadOptions
from tab_models.reading.cells import Cells, matches
from tab_models.reading.dates import are_compact_dates
from tab_models.reading.marks import numbers_among
from tab_models.reading.numbers import with_plain_dtype, without_marks
from tab_models.reading.rules import Hints, Reading, choose_for_cells, choose_reading


@dataclass(frozen=True)
class SourceTable:
    """A user's table. Its index is each row's place among the source's data rows, from 0."""

    frame: pd.DataFrame
    readings: dict[str, Reading]  # by column name
    n_test: int = 0  # so many of the last rows come from a test file
    dropped: list[str] = field(default_factory=list)
    was_array: bool = False  # the columns came without names

    def values_of(self, name: str) -> pd.Series:
        """Return what a column's cells stand for."""
        return self.readings[name].read(self.frame[name])


def hints_for(options: ReadOptions, *, is_typed: bool, is_numeric: bool, usual_decimal: str | None = None) -> Hints:
    return Hints(
        is_typed=is_typed,
        is_numeric=is_numeric,
        missing=options.marks,
        missing_levels=("?", *(options.na_values or ())) if is_typed else options.marks,
        decimal=options.decimal,
        usual_decimal=usual_decimal,
        date_order=options.date_order,
        first_year=options.first_year,
    )


def read_typed(frame: pd.DataFrame, columns: Columns, options: ReadOptions) -> dict[str, Reading]:
    """Choose the readings of a table with types of its own. `frame` changes only where the user asked for that."""
    header, readings = list(frame.columns), {}
    labels, verbatim, numeric = (
        {find_column(str(name), header) for name in names}
        for names in (columns.as_labels, columns.verbatim, columns.numeric)
    )
    for name in header:
        column, hints = frame[name], hints_for(options, is_typed=True, is_numeric=name in numeric)
        with about(f"column {name!r}"):
            if name in verbatim:
                readings[name] = Reading("category")
                continue
            if name in labels and not isinstance(column.dtype, pd.CategoricalDtype):
                readings[name] = Reading("category", tuple(hints.missing_levels))
            else:
                readings[name] = choose_reading(column, hints)
            if name in numeric:
                frame[name] = readings[name].read(column)
            elif options.na_values:
                frame[name] = _without_marks(column, options.na_values)
    return readings


def _without_marks(column: pd.Series, marks: Sequence[str]) -> pd.Series:
    if column.dtype.kind != "O":
        return without_marks(column, numbers_among(marks))
    return column.mask(column.astype(object).isin([*marks, *numbers_among(marks)]))


def read_parsed(column: pd.Series, hints: Hints) -> tuple[pd.Series, Reading]:
    """Read a column of a text file in which pandas found only numbers, or only truth values."""
    decimal = hints.decimal or hints.usual_decimal or "."
    reading = Reading("truth" if column.dtype == bool else "number", tuple(hints.missing), decimal)
    column = reading.read(column)
    if reading.kind == "number" and not hints.is_numeric and are_compact_dates(column):
        reading = Reading("date", reading.missing)
        column = reading.read(column)
    return column, reading


def read_text(cells: Cells, hints: Hints) -> tuple[pd.Series, Reading]:
    reading = choose_for_cells(cells, hints)
    column = reading.read_cells(cells)
    if reading.kind == "number" and not reading.unit and not hints.is_numeric and are_compact_dates(column):
        return read_parsed(column, hints)
    return column, reading


def read_labels(cells: Cells, hints: Hints) -> tuple[pd.Series, Reading]:
    """Labels become numbers only if that loses nothing, so that `007` and `1.10` stay what they are."""
    reading = Reading("category", tuple(hints.missing))
    if matches(cells.texts, r"[-+]?(0|[1-9]\d{0,14})(\.0+|\.\d{0,14}[1-9])?").all():
        numbers = cells.texts.astype(object).astype(np.float64)
        is_whole = not matches(cells.texts, r".*\..*").any()
        return reading.read(with_plain_dtype(cells.spread(numbers.astype("Int64") if is_whole else numbers))), reading
    return reading.read_cells(cells), reading


def read_classes(cells: Cells, hints: Hints) -> tuple[pd.Series, Reading]:
    """Classes that are numbers have the missing marks and decimal commas of numbers."""
    if len(cells.values) and matches(cells.values, r"[-+]?(0|[1-9][\d.,]*|0?[.,]\d+)([eE][-+]?\d+)?").all():
        try:
            reading = choose_for_cells(cells, hints)
        except InputError:  # as labels, the cells need no decimal mark
            return read_labels(cells, hints)
        column = reading.read_cells(cells)
        if reading.kind == "number" and reading.read(cells.values).dropna().is_unique:
            return column, Reading("category", reading.missing)
    return read_labels(cells, hints)
