"""CSV, aligned text and sheets of workbooks, as a table with true types.

pandas parses the rows, and the columns that it leaves as text get a closer look. Until the end, columns go by number.
"""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pandas as pd

from tab_bench.errors import InputError, about, count, some, warn
from tab_bench.fileio.text_tables import ONLY_SEPARATORS, DelimitedText, distinct_names
from tab_bench.importers.missing_values import look_for_numbers_as_marks, marks_among_places, may_be_places
from tab_bench.importers.options import ReadAs, ReadOptions
from tab_bench.importers.stray_rows import without_stray_rows
from tab_bench.importers.typed_tables import SourceTable
from tab_models.reading.cells import Cells, all_match
from tab_models.reading.dates import are_compact_dates
from tab_models.reading.numbers import EXACT_IN_FLOAT64, needs_decimal_comma, with_plain_dtype
from tab_models.reading.rules import Reading, read_text

_PLAIN_NUMBER = r"[-+]?(0|[1-9]\d{0,14})(\.0+|\.\d{0,14}[1-9])?"
_UNPADDED_NUMBER = r"[-+]?(0|[1-9][\d.,]*|0?[.,]\d+)([eE][-+]?\d+)?"


def read_delimited(
    paths: Sequence[Path], target: str, read_as: Mapping[str, ReadAs], options: ReadOptions
) -> SourceTable:
    files = []
    for i, path in enumerate(paths):
        with about(path) if i else nullcontext():
            files.append(_find_table(path, target, options))
    parser = _Parser(files, target, read_as, options)
    parser.parse(options.decimal)
    # One column that is numeric only with decimal commas settles how the whole file reads 1.200.
    if options.decimal is None and not files[0].is_sheet and parser.finds_decimal_commas():
        parser.parse(",")
    columns, readings = {}, {}
    for j, name in parser.names.items():
        with about(f"column {name!r}"):
            columns[name], readings[name] = parser.read_column(j)
    frame = pd.DataFrame(columns, copy=False)
    if options.na_values is None:
        look_for_numbers_as_marks(frame)
    layout = {} if options.header else {"width": max(parser.names) + 1}
    return SourceTable(frame, readings, n_test=parser.n_test, dropped=parser.dropped, is_read=True, layout=layout)


def _find_table(path: Path, target: str, options: ReadOptions) -> DelimitedText:
    key_column = target if options.header else None
    file = DelimitedText.read(path, key_column, options.separator, options.sheet, options.encoding)
    numbers = pd.to_numeric(pd.Series(file.written_header).str.replace(",", "."), errors="coerce")
    may_be_data = options.header and numbers.notna().mean() > 0.5
    hint = "If the first row is data, give --no-header."
    try:
        place = file.place_of(target)
    except InputError as error:
        raise InputError(f"{error} {hint}" if may_be_data else str(error)) from None
    could_be_years = (numbers.dropna().diff().dropna() > 0).all() and (numbers.dropna() % 1 == 0).all()
    if may_be_data and not could_be_years and np.isfinite(numbers[place]):
        raise InputError(f"the first row holds numbers, not names. {hint}")
    if not file.sample:
        raise InputError("the table has no rows.")
    return file


class _Parser:
    """Reads the rows of a file, and below them those of its test file."""

    def __init__(
        self, files: Sequence[DelimitedText], target: str, read_as: Mapping[str, ReadAs], options: ReadOptions
    ) -> None:
        self._files, self._options = files, options
        self._target = files[0].place_of(target)
        self._read_as = {files[0].place_of(name): how for name, how in read_as.items()}
        self._keys = {j for j, how in self._read_as.items() if how is ReadAs.KEYS}
        self._labels = {j for j, how in self._read_as.items() if how is not ReadAs.NUMBERS}

    def parse(self, decimal: str | None) -> None:
        """Find the rows of data, the columns' `names`, what is `dropped`, and the different cells of each text."""
        self._decimal = decimal
        parts, places = self._parse_files()
        self.dropped: list[str] = []
        kept: list[pd.DataFrame] = []
        n_before = 0
        for file, part in zip(self._files, parts, strict=True):
            rows, notes = self._rows_of_data(file, part)
            self.dropped += [f"{note} of the test file" for note in notes] if kept else notes
            kept.append(rows.set_axis(rows.index + n_before))
            n_before += len(part)
        self._frame = _stacked(kept)
        self.n_test = len(self._frame) - len(kept[0])
        self.names = self._name_columns()
        texts = {j: self._frame[j].rename(name) for j, name in self.names.items() if self._frame[j].dtype.kind == "O"}
        marks = dict.fromkeys(texts, self._options.marks)
        for j in sorted(places & texts.keys()):
            may_refuse = j == self._target or j not in self._labels
            marks[j] = marks_among_places(texts[j], marks[j], self._files[0], places, may_refuse=may_refuse)
        with ThreadPoolExecutor(2) as pool:
            self._cells = dict(zip(texts, pool.map(Cells, texts.values(), marks.values()), strict=True))
        for cells in self._cells.values():
            _look_for_open_quotes(cells, self._files[0].separator, self._frame.shape[1])

    def finds_decimal_commas(self) -> bool:
        for j, cells in self._cells.items():
            if j not in self._labels and needs_decimal_comma(cells):
                if self._files[0].separator == ",":
                    warn(
                        f"column {cells.name!r} is read with decimal commas. If it holds lists, name it as categorical."
                    )
                return True
        return False

    def read_column(self, j: int) -> tuple[pd.Series, Reading]:
        column = self._frame[j]
        if j in self._keys:
            return _read_keys(column.str.strip()), Reading("category")
        if j in self._labels:
            return self._read_classes(self._cells[j]) if j == self._target else _read_labels(self._cells[j])
        numeric = j in self._read_as
        if j in self._cells:
            column, reading = self._read_text(self._cells[j], numeric=numeric)
        else:
            reading = Reading("truth" if column.dtype == bool else "number", self._options.marks, self._decimal or ".")
            column = reading.read(column)
        if reading.kind == "number" and not reading.unit and not numeric and are_compact_dates(column):
            reading = Reading("date", reading.missing)
            column = reading.read(column)
        return column, reading

    def _read_text(self, cells: Cells, *, numeric: bool = False) -> tuple[pd.Series, Reading]:
        return read_text(cells, self._options, numeric=numeric, has_decimal_commas=self._decimal == ",")

    def _read_classes(self, cells: Cells) -> tuple[pd.Series, Reading]:
        """Classes that are numbers have the missing marks and decimal commas of numbers."""
        if len(cells.values) and all_match(cells.values, _UNPADDED_NUMBER):
            with suppress(InputError):  # as labels, the cells need no decimal mark
                column, reading = self._read_text(cells)
                if reading.kind == "number" and reading.read(cells.values).dropna().is_unique:
                    return column, Reading("category", reading.missing)
        return _read_labels(cells)

    def _parse_files(self) -> tuple[list[pd.DataFrame], set[int]]:
        """Return each file's rows, and the columns in which NA is kept for now, since it may be a place."""
        may_keep_na = not self._options.names_missing_words
        first_cells = itertools.zip_longest(*self._files[0].sample)
        places = {j for j, cells in enumerate(first_cells) if may_keep_na and may_be_places(cells)} - self._keys
        parts = [self._read_csv(file, self._labels | places, self._keys | places) for file in self._files]
        spoilt, late_places = set(), set()
        for j, cells in _stacked(parts).items():
            if j not in self._labels and _may_be_spoilt(cells):
                spoilt.add(j)
            has_text_and_gaps = cells.dtype.kind == "O" and cells.hasnans
            if may_keep_na and has_text_and_gaps and may_be_places(cells.dropna()[:1000].unique()):
                late_places.add(j)
        if spoilt or late_places - places - self._keys:
            places |= late_places - self._keys
            parts = [self._read_csv(file, self._labels | places | spoilt, self._keys | places) for file in self._files]
        return parts, places

    def _read_csv(self, file: DelimitedText, as_text: Collection[int], as_written: Collection[int]) -> pd.DataFrame:
        """The columns are numbered as in the first file."""
        numbers = _places_in(self._files[0], file)
        numbers += range(len(numbers), max(map(len, [file.header, *file.sample])))
        na_values = {j: [""] if j in as_written else ["", *self._options.marks] for j in numbers}
        if self._decimal == file.separator:  # which pandas cannot tell apart
            return file.read_csv(numbers, na_values=na_values, dtype=str)
        dtypes = dict.fromkeys(as_text, str) or None
        return file.read_csv(numbers, na_values=na_values, dtype=dtypes, decimal=self._decimal or ".")

    def _rows_of_data(self, file: DelimitedText, rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
        for j, cells in rows.items():
            if cells.dtype.kind == "O" and not self._written_name(j):
                rows[j] = cells.mask(cells.astype(str).str.fullmatch(ONLY_SEPARATORS))
        header = self._files[0].written_header if self._options.header else []
        return without_stray_rows(file, rows, header, self._decimal or ".")

    def _name_columns(self) -> dict[int, str]:
        """Return the names by column number, without the empty columns that have no name."""
        names = {}
        for j, cells in self._frame.items():
            if j >= len(self._files[0].header) and cells.notna().any():
                raise InputError(f"data row {cells.first_valid_index() + 1} has more cells than the header.")
            if (self._written_name(j) and self._options.header) or cells.notna().any():
                names[j] = self._written_name(j) or f"unnamed_{j}"
        if not names:
            raise InputError("the table has no values.")
        if len(names) < self._frame.shape[1]:
            self.dropped.append(f"{count(self._frame.shape[1] - len(names), 'empty column')} without a name")
        return dict(zip(names, distinct_names(list(names.values())), strict=True))

    def _written_name(self, j: int) -> str:
        header = self._files[0].header
        return header[j] if j < len(header) and not re.fullmatch(ONLY_SEPARATORS, header[j]) else ""


def _places_in(first: DelimitedText, file: DelimitedText) -> list[int]:
    """Return where each column of a further file lies in the first one."""
    header, first_header = file.header[: file.width], first.header[: first.width]
    names = [name.casefold() for name in header]
    known = [name.casefold() for name in first_header]
    if names == known:
        return list(range(len(names)))
    if sorted(names) != sorted(known) or len(set(names)) < len(names):
        raise InputError(f"the files have other columns: {some(sorted({*header} ^ {*first_header}) or header)}.")
    return [known.index(name) for name in names]


def _stacked(parts: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(parts) if len(parts) > 1 else parts[0]  # older pandas would copy the one


def _may_be_spoilt(cells: pd.Series) -> bool:
    """pandas rounds long whole numbers beside a gap. It also types some rows at a time, so `007` may be 7 in some."""
    if cells.dtype.kind == "f":
        largest = max(np.fmax.reduce(cells.to_numpy(), initial=0), -np.fmin.reduce(cells.to_numpy(), initial=0))
        return bool(EXACT_IN_FLOAT64 <= largest < np.inf)
    return cells.dtype == object and pd.api.types.infer_dtype(cells) not in ("string", "boolean")


def _look_for_open_quotes(cells: Cells, separator: str, width: int) -> None:
    with_breaks = cells.texts[cells.texts.str.contains("\n", regex=False)]
    if any(text.count(separator) == text.count("\n") * (width - 1) for text in with_breaks):
        warn(f"a cell of column {cells.name!r} spans what look like whole rows. Is a quote left open?")


def _read_keys(cells: pd.Series) -> pd.Series:
    """Keys such as 7 are numbers, unless that would lose anything, as for 007."""
    return cells.astype(np.int64) if cells.str.fullmatch(r"0|-?[1-9]\d{0,17}", na=False).all() else cells


def _read_labels(cells: Cells) -> tuple[pd.Series, Reading]:
    """Labels become numbers only if that loses nothing, so that `007` and `1.10` stay what they are."""
    reading = Reading("category", cells.missing)
    if not all_match(cells.texts, _PLAIN_NUMBER):
        return cells.levels(), reading
    numbers = cells.texts.astype(object).astype(np.float64)
    if all_match(cells.texts, r"[^.]*"):
        numbers = numbers.astype("Int64")
    return reading.read(with_plain_dtype(cells.spread(numbers))), reading
