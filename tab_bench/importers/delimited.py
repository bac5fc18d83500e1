"""CSV, aligned text and sheets of workbooks, as a table with true types."""

import itertools
import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tab_bench.errors import InputError, about, count, some, warn
from tab_bench.fileio import excel
from tab_bench.fileio.text_tables import DelimitedText, distinct_names, find_column
from tab_bench.fileio.user_files import ending_of
from tab_bench.importers import typed_tables as reader
from tab_bench.importers.missing_values import may_be_places, na_is_a_place
from tab_bench.importers.options import Columns, ReadOptions
from tab_bench.importers.stray_rows import without_stray_rows
from tab_bench.importers.typed_tables import SourceTable
from tab_models.reading.cells import Cells
from tab_models.reading.numbers import EXACT_IN_FLOAT64, needs_decimal_comma
from tab_models.reading.rules import Reading

_LEAST_COLUMNS_WITH_A_MARK = 3
_ROWS_SEARCHED_FOR_NA = 10_000


def read_delimited(paths: Sequence[Path], columns: Columns, options: ReadOptions) -> SourceTable:
    tables = _find_tables(paths, str(columns.target), options)
    header = tables[0].header
    target = header.index(find_column(str(columns.target), header))
    labels, verbatim, numeric = (
        {header.index(find_column(name, header)) for name in names}
        for names in (columns.as_labels, columns.verbatim, columns.numeric)
    )
    parse = partial(_Parsed, tables, labels=labels, verbatim=verbatim, target=target)
    parsed, usual_decimal = parse(options), None
    # One column that is numeric only with decimal commas settles how the whole file reads 1.200.
    if options.decimal is None and ending_of(paths[0]) not in excel.ENDINGS and parsed.has_decimal_commas():
        parsed, usual_decimal = parse(replace(options, decimal=",")), ","
    kept, readings = {}, {}
    for j, name in parsed.names.items():
        hints = reader.hints_for(options, is_typed=False, is_numeric=j in numeric, usual_decimal=usual_decimal)
        with about(f"column {name!r}"):
            if j in verbatim:
                kept[name], readings[name] = _whole_numbers_or_text(parsed.frame[j].str.strip()), Reading("category")
            elif j in parsed.texts:
                read = (
                    reader.read_text if j not in labels else reader.read_classes if j == target else reader.read_labels
                )
                marks = parsed.texts[j].missing
                kept[name], readings[name] = read(parsed.texts[j], replace(hints, missing=marks, missing_levels=marks))
            else:
                kept[name], readings[name] = reader.read_parsed(parsed.frame[j], hints)
    frame = pd.DataFrame(kept, copy=False)
    if options.na_values is None:
        _look_for_numbers_as_marks(frame)
    return SourceTable(frame, readings, parsed.n_test, parsed.dropped)


def _whole_numbers_or_text(cells: pd.Series) -> pd.Series:
    """Keys such as 7 are numbers, unless that would lose anything, as for 007."""
    return cells.astype(np.int64) if cells.str.fullmatch(r"0|-?[1-9]\d{0,17}", na=False).all() else cells


def _find_tables(paths: Sequence[Path], target: str, options: ReadOptions) -> list[DelimitedText]:
    tables: list[DelimitedText] = []
    for path in paths:
        with about(path) if tables else nullcontext():
            key = target if options.header else None
            table = DelimitedText.read(path, key, options.separator, options.sheet, options.encoding)
            require_target(table, target, options)
            if not table.sample:
                raise InputError("the table has no rows.")
        tables.append(table)
    return tables


class _Parsed:
    """The rows of data as pandas parses them, and a closer look at what it leaves as text. Columns go by number."""

    def __init__(
        self, tables: Sequence[DelimitedText], options: ReadOptions, labels: set[int], verbatim: set[int], target: int
    ) -> None:
        self._tables, self._options, self._labels = tables, options, labels | verbatim
        frame, places = self._parse(verbatim)
        self.frame, self.n_test, self.dropped = self._rows_of_data(frame)
        self.names = self._names()
        if len(self.names) < frame.shape[1]:
            self.dropped.append(f"{count(frame.shape[1] - len(self.names), 'empty column')} without a name")
        columns = {j: self.frame[j].rename(name) for j, name in self.names.items() if self.frame[j].dtype.kind == "O"}
        marks = [
            self._marks_among_places(column, places, j in labels - {target}) if j in places else options.marks
            for j, column in columns.items()
        ]
        with ThreadPoolExecutor(2) as pool:
            self.texts = dict(zip(columns, pool.map(Cells, columns.values(), marks), strict=True))
        for cells in self.texts.values():
            _look_for_open_quotes(cells, tables[0].separator, frame.shape[1])

    def has_decimal_commas(self) -> bool:
        names = [
            self.names[j] for j, cells in self.texts.items() if j not in self._labels and needs_decimal_comma(cells)
        ]
        if names and self._tables[0].separator == ",":
            warn(f"column {names[0]!r} is read with decimal commas. If it holds lists, name it as categorical.")
        return bool(names)

    def _parse(self, verbatim: set[int]) -> tuple[pd.DataFrame, set[int]]:
        """Return all rows, and the columns in which NA is kept for now, since it may be a place."""
        tables, options = self._tables, self._options
        first_rows = [] if options.names_missing_words else tables[0].sample
        places = {j for j, cells in enumerate(itertools.zip_longest(*first_rows)) if may_be_places(cells)} - verbatim
        frame, self._n_short = parse_cells(tables, options, self._labels | places, verbatim | places)
        spoilt = {j for j, cells in frame.items() if j not in self._labels and _may_be_spoilt(cells)}
        with_gaps = [j for j, cells in frame.items() if first_rows and cells.dtype.kind == "O" and cells.hasnans]
        late_places = {j for j in with_gaps if may_be_places(frame[j].dropna()[:1000].unique())} - places - verbatim
        if spoilt or late_places:
            places |= late_places
            frame, _ = parse_cells(tables, options, self._labels | places | spoilt, verbatim | places)
        for j, cells in frame.items():
            if cells.dtype.kind == "O" and not self._name(j):
                frame[j] = cells.mask(cells.astype(str).str.fullmatch(ONLY_SEPARATORS))
        return frame, places

    def _rows_of_data(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, int, list[str]]:
        """Return the rows of all files under one index, how many are from the test file, and what is dropped."""
        header = self._tables[0].written_header if self._options.header else []
        parts, dropped, n_before = [], [], 0
        for i, table in enumerate(self._tables):
            rows = frame if len(self._tables) == 1 else frame.loc[i]
            part, notes = without_stray_rows(rows, header, self._options.decimal or ".", self._n_short[i])
            dropped += [note + " of the test file" * (i > 0) for note in left_out(table) + notes]
            parts.append(part.set_axis(part.index + n_before))
            n_before += len(rows)
        return pd.concat(parts) if len(parts) > 1 else parts[0], sum(map(len, parts[1:])), dropped

    def _names(self) -> dict[int, str]:
        """Return the names by column number, without the empty columns that have no name."""
        names = {}
        for j, cells in self.frame.items():
            if j >= len(self._tables[0].header) and cells.notna().any():
                raise InputError(f"data row {cells.first_valid_index() + 1} has more cells than the header.")
            if (self._name(j) and self._options.header) or cells.notna().any():
                names[j] = self._name(j) or f"unnamed_{j}"
        if not names:
            raise InputError("the table has no values.")
        return dict(zip(names, distinct_names(list(names.values())), strict=True))

    def _name(self, j: int) -> str:
        header = self._tables[0].header
        return header[j] if j < len(header) and not re.fullmatch(ONLY_SEPARATORS, header[j]) else ""

    def _marks_among_places(self, column: pd.Series, places: set[int], is_never_refused: bool) -> tuple[str, ...]:
        def marks_gaps_elsewhere() -> bool:
            rows = itertools.islice(self._tables[0].rows(), _ROWS_SEARCHED_FOR_NA)
            return any(cell == "NA" and j not in places for _, cells in rows for j, cell in enumerate(cells))

        try:
            with about(f"column {column.name!r}"):
                keeps_na = na_is_a_place(column, marks_gaps_elsewhere)
        except InputError:
            if not is_never_refused:
                raise
            keeps_na = True  # as it is written
        return tuple(mark for mark in self._options.marks if mark != "NA" or not keeps_na)


def _may_be_spoilt(cells: pd.Series) -> bool:
    """pandas rounds long whole numbers beside a gap. It also types some rows at a time, so `007` may be 7 in some."""
    if cells.dtype.kind == "f":
        largest = max(np.fmax.reduce(cells.to_numpy(), initial=0), -np.fmin.reduce(cells.to_numpy(), initial=0))
        return bool(EXACT_IN_FLOAT64 <= largest < np.inf)
    return cells.dtype == object and pd.api.types.infer_dtype(cells) not in ("string", "boolean")


def _look_for_open_quotes(cells: Cells, separator: str, width: int) -> None:
    with_breaks = cells.texts[cells.texts.str.contains("\n", regex=False)]
    if any(text.count(separator) == text.count("\n") * (width - 1) for text in with_breaks):
        warn(f"a cell of column {cells.column.name!r} spans what look like whole rows. Is a quote left open?")


def _look_for_numbers_as_marks(frame: pd.DataFrame) -> None:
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


ONLY_SEPARATORS = r"[,;|\s]*"


def require_target(table: DelimitedText, target: str, options: ReadOptions) -> None:
    numbers = pd.to_numeric(pd.Series(table.written_header).str.replace(",", "."), errors="coerce")
    may_be_data = options.header and numbers.notna().mean() > 0.5
    hint = "If the first row is data, give --no-header."
    try:
        found = find_column(target, table.header)
    except InputError as error:
        raise InputError(f"{error} {hint}" if may_be_data else str(error)) from None
    could_be_years = (numbers.dropna().diff().dropna() > 0).all() and (numbers.dropna() % 1 == 0).all()
    if may_be_data and not could_be_years and np.isfinite(numbers[table.header.index(found)]):
        raise InputError(f"the first row holds numbers, not names. {hint}")


def left_out(table: DelimitedText) -> list[str]:
    """Say what of a file `parse_cells` never sees."""
    notes = [f"{_name_row(line, cells)} above the table" for line, cells in table.titles]
    if table.has_row_names:
        notes.append("the row names (each row's first cell, since the header is one cell short)")
    return notes


def parse_cells(
    tables: Sequence[DelimitedText], options: ReadOptions, as_text: Collection[int], as_written: Collection[int]
) -> tuple[pd.DataFrame, list[int]]:
    """Return the rows, and how many at the end of each file are too short to be data.

    The columns are numbered as in the first file. The index is each row's place among the data rows of its file.
    """
    parts, n_short = [], []
    for table in tables:
        places = _places(table.header, tables[0].header)
        names = [*places, *range(len(places), max(map(len, table.sample)))]
        marks_clash = options.decimal == table.separator
        part = table.read_csv(
            names,
            dtype=str if marks_clash else dict.fromkeys(as_text, str) or None,
            decimal="." if marks_clash else options.decimal or ".",
            na_values={j: [""] if j in as_written else ["", *options.marks] for j in names},
        )
        parts.append(part)
        n_short.append(_count_short_ending(part, table))
    return parts[0] if len(parts) == 1 else pd.concat(parts, keys=range(len(parts))), n_short


def _places(header: list[str], first_header: list[str]) -> list[int]:
    """Return where each column of a further file lies in the first one."""
    names = [name.casefold() for name in header]
    known = [name.casefold() for name in first_header]
    if names == known:
        return list(range(len(names)))
    if sorted(names) != sorted(known) or len(set(names)) < len(names):
        raise InputError(f"the files have other columns: {some(sorted({*header} ^ {*first_header}) or header)}.")
    return [known.index(name) for name in names]


def _count_short_ending(part: pd.DataFrame, table: DelimitedText) -> int:
    """pandas fills short rows with gaps. At the end of an even table they are notes, or the file is cut."""
    width = max((j + 1 for j, name in enumerate(table.header) if not re.fullmatch(ONLY_SEPARATORS, name)), default=1)
    if not part.iloc[:, width - 1].isna().any() or table.is_even(len(part)):
        return 0
    ending: list[tuple[int, list[str]]] = []  # the rows after the last full one
    short_lines, last_full_line = [], 0
    for line, cells in table.rows():
        if line > table.n_lines_above and len(cells) >= width:
            ending, last_full_line = [], line
        elif line > table.n_lines_above:
            ending.append((line, cells))
            short_lines += [line] if len(cells) > 1 or table.has_row_names else []  # else it may be a title
    if not last_full_line or (short_lines and short_lines[0] < last_full_line):
        lines = some(list(map(str, short_lines)))
        warn(f"these lines have fewer cells than the header, so their last ones are missing: {lines}.")
    elif ending and (width == 2 or short_lines):
        named = some([_name_row(line, cells) for line, cells in ending], most=20)
        warn(f"dropped the last rows, which are too short: {named}. Are they notes, or is the file cut?")
        return len(replace(table, n_lines_above=ending[0][0] - 1).read_csv(part.columns))
    return 0


def _name_row(line: int, cells: Sequence[str]) -> str:
    words = " ".join(" ".join(cells).split())
    return f"line {line} ({words if len(words) <= 40 else words[:37] + '...'!r})"
