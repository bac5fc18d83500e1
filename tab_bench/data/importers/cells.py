"""What a column of text cells holds: numbers, truth values, dates or categories."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tab_bench.data.importers.dates import looks_like_date, parse_dates
from tab_bench.errors import InputError, warn
from tab_bench.fileio.text import find_column

MISSING_MARKS = ("?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
_MISSING_AMONG_NUMBERS = ["none", "na", "n/a", "nan", "null", "-", "."]  # beside text, these are ordinary categories

_NUMBER_PATTERNS = {
    point: rf"[-+]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?|[-+]?inf"
    for point, group in ((".", r"[, ]"), (",", r"[. ]"))
}
# A number with a unit, or in accounting style
_AMOUNT = r"[-+(]?[$€£¥]? ?[-+]?\d[\d., ]*(%|[$€£¥]|°?[a-z/]{0,4})[-)]?"


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """How a file spells its values. None leaves it to the cells, and refuses those that could be read in two ways."""

    missing: Sequence[str] = MISSING_MARKS  # besides an empty cell
    decimal: str | None = None
    date_order: str | None = None


class TextColumn:
    """Looks at each different cell once."""

    def __init__(self, name: str, cells: pd.Series, missing: Sequence[str]) -> None:
        self._name, self._index = name, cells.index
        self._codes, distinct = pd.factorize(cells)
        self._counts = np.bincount(self._codes[self._codes >= 0])
        texts = pd.Series([str(cell).strip() for cell in distinct], dtype=object)
        self._texts = texts[~texts.isin(["", *missing])]
        folded = self._texts.str.normalize("NFKC").str.lower().str.replace("\N{MINUS SIGN}", "-", regex=False)
        self._filled = folded[~folded.isin(_MISSING_AMONG_NUMBERS)]
        self._has_marks = len(self._filled) < len(texts)
        self._readings = {mark: _numbers(self._filled, mark) for mark in ".,"}
        # The decimal marks under which every cell is a number
        self._marks = [mark for mark, numbers in self._readings.items() if len(numbers) == len(self._filled) > 0]

    @property
    def needs_decimal_comma(self) -> bool:
        return self._marks == [","] and self._filled.str.contains(",", regex=False).any()

    def as_labels(self) -> pd.Series:
        """Return the cells as numbers if that loses nothing, so that `007` and `1.10` stay what they are."""
        if self._texts.str.fullmatch(r"[-+]?(0|[1-9]\d{0,14})(\.0+|\.\d{0,14}[1-9])?").all():
            return self._spread(self._texts.astype(np.float64))
        return self._spread(self._texts)

    def as_values(self, spelling: Spelling) -> pd.Series:
        """Return what a text file's cells stand for."""
        texts, filled = self._texts, self._filled
        if not len(texts):
            return self._spread(texts.astype(np.float64))
        if len(filled) and filled.isin(["true", "false"]).all():
            return self._spread((filled == "true").astype("boolean"))
        has_comma = filled.str.contains(",", regex=False)
        if len(self._marks) == 2 and spelling.decimal is None and has_comma.any():
            raise InputError(
                f"{texts[has_comma.idxmax()]!r} could be two numbers. Give the decimal mark with --decimal."
            )
        if self._marks:
            return self._spread(self._readings[spelling.decimal if spelling.decimal in self._marks else self._marks[0]])
        self._refuse_strays("numbers", max(self._readings.values(), key=len))
        if len(candidates := texts[filled.index]) and candidates[:100].map(looks_like_date).mean() > 0.5:
            dates = parse_dates(candidates, spelling.date_order)
            if len(dates) == len(candidates):
                return self._spread(dates)
            self._refuse_strays("dates", dates)
        self._warn_of_amounts()
        return self._spread(texts)

    def as_numbers_held_as_text(self) -> pd.Series | None:
        """For a table with types of its own, where whole numbers are text on purpose unless a mark made them so."""
        if "." not in self._marks:
            self._warn_of_amounts()
        elif self._has_marks or not self._filled.str.fullmatch(r"[-+]?\d+").all():
            return self._spread(self._readings["."])
        return None

    def _refuse_strays(self, kind: str, parsed: pd.Series) -> None:
        if len(parsed) > 10 and max(self._share(parsed), len(parsed) / len(self._filled)) >= 0.9:
            strays = ", ".join(map(repr, self._texts[self._filled.index.difference(parsed.index)][:5]))
            raise InputError(
                f"it holds {kind}, but also {strays}. "
                "Mend those cells, name them with --missing, or list the column under --categorical or --drop."
            )

    def _warn_of_amounts(self) -> None:
        amounts = self._filled[self._filled.str.fullmatch(_AMOUNT).astype(bool)]
        if len(amounts) > 2 and max(self._share(amounts), len(amounts) / len(self._filled)) > 0.5:
            stray = self._texts[self._filled.index.difference(self._readings["."].index)[0]]
            warn(
                f"column {self._name!r} looks numeric, but cells such as {stray!r} make it categorical. "
                "Mend them, or name the column as categorical."
            )

    def _share(self, part: pd.Series) -> float:
        return self._counts[part.index].sum() / self._counts[self._filled.index].sum()

    def _spread(self, values: pd.Series) -> pd.Series:
        return values.reindex(self._codes).set_axis(self._index)


def _numbers(texts: pd.Series, point: str) -> pd.Series:
    """Return the cells that are numbers if `point` is the decimal mark."""
    numbers = texts[texts.str.fullmatch(_NUMBER_PATTERNS[point]).astype(bool)]
    digits = numbers.str.replace("[, ]" if point == "." else "[. ]", "", regex=True)
    return digits.str.replace(",", ".", regex=False).astype(np.float64)


def mend_typed_column(name: str, column: pd.Series, missing: Sequence[str] = MISSING_MARKS) -> pd.Series:
    """Return a column of a DataFrame or Parquet file, with numbers that are held as text turned into numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    held = pd.api.types.infer_dtype(column, skipna=True)
    if held == "string" or (held in ("mixed", "mixed-integer") and column.map(pd.api.types.is_scalar).all()):
        numbers = TextColumn(name, column, missing).as_numbers_held_as_text()
        return column if numbers is None else numbers.rename(column.name)
    return column


def mend_typed_frame(
    frame: pd.DataFrame, as_given: Collection[str], missing: Sequence[str] = MISSING_MARKS
) -> pd.DataFrame:
    names = [str(name) for name in frame.columns]
    skipped, mended = {find_column(str(name), names) for name in as_given}, frame.copy(deep=False)
    for j, name in enumerate(names):
        column = frame.iloc[:, j]
        if name not in skipped and (numbers := mend_typed_column(name, column, missing)) is not column:
            mended.isetitem(j, numbers.to_numpy())
    return mended
