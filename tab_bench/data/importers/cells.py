"""What a column of text cells holds: numbers, truth values, dates or categories."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tab_bench.data.importers.dates import as_compact_dates, looks_like_date, parse_clock, parse_dates
from tab_bench.data.importers.options import Columns, ReadOptions
from tab_bench.errors import InputError, about, warn
from tab_bench.fileio.text import find_column

UNDECLARED = "text"  # names categories that are only a compact form of text, so that their order means nothing
_MISSING_AMONG_NUMBERS = [
    "none",
    "na",
    "n/a",
    "n.a.",
    "nan",
    "nat",
    "null",
    "-",
    "--",
    ".",
]  # beside text, they are categories

_NUMBER_PATTERNS = {
    point: rf"[-+]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?|[-+]?inf"
    for point, group in ((".", r"[, ']"), (",", r"[. ']"))
}
# A number with a unit, or in accounting style
_AMOUNT = r"[-+(]?[$€£¥]? ?[-+]?\d[\d., ]*(%|[$€£¥]|°?[a-z/]{0,4})[-)]?"


class TextColumn:
    """Looks at each different cell once."""

    def __init__(self, name: str, cells: pd.Series, missing: Sequence[str]) -> None:
        self._name, self._index = name, cells.index
        self._codes, distinct = pd.factorize(cells)
        self._n_distinct = len(distinct)
        texts = pd.Series([str(cell).strip() for cell in distinct], dtype=object)
        self.texts = texts[~texts.isin(["", *missing])]
        folded = self.texts.str.normalize("NFKC").str.lower().str.replace("\N{MINUS SIGN}", "-", regex=False)
        self._filled = folded[~folded.isin(_MISSING_AMONG_NUMBERS)]
        self._has_marks = len(self._filled) < len(texts)
        self._readings = {mark: _numbers(self._filled, mark) for mark in ".,"}
        # The decimal marks under which every cell is a number
        self._marks = [mark for mark, numbers in self._readings.items() if len(numbers) == len(self._filled) > 0]

    @property
    def needs_decimal_comma(self) -> bool:
        return self._marks == [","] and self._filled.str.contains(",", regex=False).any()

    def with_a_point(self, *, is_ambiguous: bool) -> str | None:
        """Return a number such as 1.200, which has two readings here, or such as 1.5, which has only one."""
        has_point = self._filled.str.contains(".", regex=False)
        is_so = self._marks == ([".", ","] if is_ambiguous else ["."]) and has_point.any()
        return self.texts[has_point.idxmax()] if is_so else None

    def as_classes(self, options: ReadOptions) -> pd.Series:
        """Classes that are numbers have the missing marks and decimal commas of numbers."""
        is_lossless = self._marks and self._readings[self._marks[0]].is_unique
        return (
            self.as_numbers(options) if is_lossless and not self._filled.str.match(r"0\d").any() else self.as_labels()
        )

    def as_labels(self) -> pd.Series:
        """Return the cells as numbers if that loses nothing, so that `007` and `1.10` stay what they are."""
        if self.texts.str.fullmatch(r"[-+]?(0|[1-9]\d{0,14})(\.0+|\.\d{0,14}[1-9])?").all():
            return self._spread(self.texts.astype(np.float64))
        return self._spread(self.texts)

    def as_values(self, options: ReadOptions) -> pd.Series:
        """Return what a text file's cells stand for."""
        texts, filled = self.texts, self._filled
        if not len(texts):
            return self._spread(texts.astype(np.float64))
        if len(filled) and filled.isin(["true", "false"]).all():
            return self._spread((filled == "true").astype("boolean"))
        if self._marks:
            return self.as_numbers(options)
        self._refuse_strays("numbers", max(self._readings.values(), key=len))
        if (times := self._as_times(options)) is not None:
            return times
        self._warn_of_amounts()
        codes, levels = pd.factorize(texts.reindex(range(self._n_distinct + 1)))  # the last is for missing cells
        return pd.Series(pd.Categorical.from_codes(codes[self._codes], levels.rename(UNDECLARED)), self._index)

    def as_numbers(self, options: ReadOptions) -> pd.Series:
        """Any cell that is no number is missing."""
        most = max(map(len, self._readings.values()))
        marks = [mark for mark, numbers in self._readings.items() if len(numbers) == most]
        has_comma = self._filled[self._readings[marks[0]].index].str.contains(",", regex=False)
        if len(marks) == 2 and options.decimal is None and has_comma.any():
            example = self.texts[has_comma.idxmax()]
            raise InputError(f"{example!r} could be two numbers. Give the decimal mark with --decimal.")
        if most < len(self._filled):
            strays = self.texts[self._filled.index.difference(self._readings[marks[0]].index)]
            warn(f"column {self._name!r}: cells such as {strays.iloc[0]!r} are no numbers, and so are missing.")
        return self._spread(self._readings[options.decimal if options.decimal in marks else marks[0]])

    def as_held_as_text(self, options: ReadOptions) -> pd.Series | None:
        """For a table with types of its own, where whole numbers are text on purpose unless a mark made them so."""
        if "." in self._marks or options.decimal in self._marks:
            is_meant = self._has_marks or not self._filled.str.fullmatch(r"[-+]?\d+").all()
            return self.as_numbers(options) if is_meant else None
        if (times := self._as_times(options)) is None:
            self._warn_of_amounts()
        return times

    def _as_times(self, options: ReadOptions) -> pd.Series | None:
        if not len(candidates := self.texts[self._filled.index]):
            return None
        may_be_dates = candidates[:100].map(looks_like_date).mean() > 0.5
        dates = parse_dates(candidates, options.date_order) if may_be_dates else pd.Series()
        if len(dates) == len(candidates):
            return self._spread(dates)
        if (clock := parse_clock(candidates)) is not None:
            return self._spread(clock)
        self._refuse_strays("dates", dates)
        if may_be_dates:
            example = candidates[candidates.index.difference(dates.index)].iloc[0]
            warn(f"column {self._name!r} looks like dates, but cells such as {example!r} make it categorical.")
        return None

    def _refuse_strays(self, kind: str, parsed: pd.Series) -> None:
        if len(parsed) > 10 and max(self._share(parsed), len(parsed) / len(self._filled)) >= 0.9:
            strays = ", ".join(map(repr, self.texts[self._filled.index.difference(parsed.index)][:5]))
            raise InputError(
                f"it holds {kind}, but also {strays}. "
                "Mend those cells, name them with --na-values, or list the column under "
                f"{'--numeric, ' * (kind == 'numbers')}--categorical or --drop."
            )

    def _warn_of_amounts(self) -> None:
        amounts = self._filled[self._filled.str.fullmatch(_AMOUNT).astype(bool)]
        is_mostly_so = len(amounts) > 2 and max(self._share(amounts), len(amounts) / len(self._filled)) > 0.5
        if is_mostly_so or (len(amounts) > 1 and self._share(amounts) > 0.95):
            stray = self.texts[self._filled.index.difference(self._readings["."].index)[0]]
            warn(
                f"column {self._name!r} looks numeric, but cells such as {stray!r} make it categorical. "
                "Mend them, or name the column as categorical."
            )

    def _share(self, part: pd.Series) -> float:
        counts = np.bincount(self._codes + 1)[1:]
        return counts[part.index].sum() / counts[self._filled.index].sum()

    def _spread(self, values: pd.Series) -> pd.Series:
        return values.reindex(self._codes).set_axis(self._index)


def _numbers(texts: pd.Series, point: str) -> pd.Series:
    """Return the cells that are numbers if `point` is the decimal mark."""
    numbers = texts[texts.str.fullmatch(_NUMBER_PATTERNS[point]).astype(bool)]
    digits = numbers.str.replace("[, ']" if point == "." else "[. ']", "", regex=True)
    return digits.str.replace(",", ".", regex=False).astype(np.float64)


def finish_numbers(cells: pd.Series, options: ReadOptions, may_be_dates: bool) -> pd.Series:
    """Take out the numbers that mark missing values, and read 20240131 as a date."""
    if cells.dtype.kind not in "iuf":
        return cells
    if options.missing_numbers and (is_mark := cells.isin(options.missing_numbers)).any():
        cells = cells.mask(is_mark)
    dates = as_compact_dates(cells) if may_be_dates else None
    return cells if dates is None else dates


def mend_typed_column(name: str, column: pd.Series, options: ReadOptions, is_numeric: bool = False) -> pd.Series:
    """For a column that has a type of its own: turn the numbers and dates that it holds as text into those."""
    held = pd.api.types.infer_dtype(column, skipna=True)
    if held == "period":
        return column.dt.start_time
    is_text = held in ("string", "time") or (
        held in ("mixed", "mixed-integer") and column.map(pd.api.types.is_scalar).all()
    )
    if is_text or (is_numeric and held == "categorical"):
        cells = TextColumn(name, column, options.marks)
        if (mended := cells.as_numbers(options) if is_numeric else cells.as_held_as_text(options)) is not None:
            column = mended.rename(column.name)
        elif options.na_values:
            column = column.mask(column.isin(options.na_values))
    return finish_numbers(column, options, may_be_dates=False)


def mend_typed_frame(frame: pd.DataFrame, columns: Columns, options: ReadOptions) -> pd.DataFrame:
    names, mended = [str(name) for name in frame.columns], frame.copy(deep=False)
    skipped, numeric = (
        {find_column(str(name), names) for name in own}
        for own in ([*columns.as_labels, *columns.verbatim], columns.numeric)
    )
    for j, name in enumerate(names):
        column = frame.iloc[:, j]
        with about(f"column {name!r}"):
            if name not in skipped and (own := mend_typed_column(name, column, options, name in numeric)) is not column:
                mended.isetitem(j, own.array)
    return mended
