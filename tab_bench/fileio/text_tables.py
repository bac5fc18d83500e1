"""Tables in text, as people save them: with any usual separator, aligned, under a title, or from a workbook."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mode, multimode
from typing import TYPE_CHECKING, Any, NamedTuple

from tab_bench.errors import InputError, some, unknown
from tab_bench.fileio import excel
from tab_bench.fileio.user_files import TextFile, check_shape, ending_of, lines_of

if TYPE_CHECKING:
    import pandas as pd  # ABX reads its item files here, and needs no pandas for that

Rows = Sequence[Sequence[str]]

ONLY_SEPARATORS = r"[,;|\s]*"  # a cell that is left over at the end of a line
_SEPARATORS = ",;\t|"
_SAMPLE_LINES, _SAMPLE_CHARS, _SNIFFED_CHARS = 100, 2**21, 2**13
_TITLE_LINES = 30  # above aligned columns
_LATE_ROWS = 10  # below the first full row, which may still be the header
_WORD = re.compile(r'"((?:\\"|[^"])*)"(?=\s|$)|(\S+)')
_QUOTED_NAMES = re.compile(r'"[^"]+"( "[^"]+")+')  # as R writes them
_WIDE_GAP = re.compile(r"\S  +\S")
_TWO_NUMBERS = re.compile(r"[-+.\d]+ [-+.\d]+( |$)")


@dataclass(frozen=True)
class DelimitedText:
    """A table in a text file, with its separator and header found."""

    source: TextFile
    separator: str
    written_header: list[str]  # "0", "1", ... if the file has none
    n_lines_above: int  # above the first row of data
    sample: list[list[str]]  # the first rows of data
    titles: list[tuple[int, list[str]]]  # the rows above the header, with their line numbers
    has_row_names: bool = False  # they are left out of every row

    @classmethod
    def read(
        cls,
        path: Path,
        key_column: str | None,
        separator: str | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
    ) -> DelimitedText:
        """Find the header, which should name `key_column`. With None, there is no header."""
        source, separator = _source(path, key_column, separator, sheet, encoding)
        rows = list(_rows(_first_lines(source), separator))
        if not rows:
            raise InputError("the file is empty.")
        cells = [row.cells for row in rows]
        check_shape(1, max(map(len, cells)))
        first = _find_first_data(cells) if key_column is None else _find_header(cells, key_column)
        titles = [(row.first_line, row.cells) for row in rows[:first]]
        if key_column is None:
            numbers = list(map(str, range(_usual_width(cells))))
            return cls(source, separator, numbers, rows[first].first_line - 1, cells[first:], titles)
        header, *sample = cells[first:]
        has_row_names = _have_row_names(header, sample)
        if has_row_names:
            if separator == ",":
                _require_quoted_row_name(source, rows[first + 1].first_line)
            sample = [row[1:] for row in sample]
        return cls(source, separator, header, rows[first].last_line, sample, titles, has_row_names)

    @cached_property
    def header(self) -> list[str]:
        """The names, of which a repeated one is numbered: `Return`, `Return.1`."""
        return distinct_names(self.written_header)

    @cached_property
    def width(self) -> int:
        """The number of columns up to the last with a name. Lines may end with further separators."""
        return max((j + 1 for j, name in enumerate(self.header) if not re.fullmatch(ONLY_SEPARATORS, name)), default=1)

    @property
    def is_sheet(self) -> bool:
        return ending_of(self.source.path) in excel.ENDINGS

    def place_of(self, name: str) -> int:
        return self.header.index(find_column(name, self.header))

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row below the header that is not empty, with its line number."""
        for line, _, cells in _rows(self.source.lines(), self.separator):
            if line > self.n_lines_above:
                yield line, cells[1:] if self.has_row_names and len(cells) > 1 else cells

    def records(self, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's line number, and its cells under the given names. An absent optional cell is empty."""
        header = self.written_header
        present = [*required, *(name for name in optional if _has_name(header, name))]
        places = {name: header.index(find_column(name, header)) for name in present}
        for line, cells in self.rows():
            if any(cells[len(header) :]):
                raise InputError(f"line {line} has more cells than the header.")
            found = {name: cells[j] if j < len(cells) else "" for name, j in places.items()}
            yield line, dict.fromkeys(optional, "") | found

    def is_even(self, n_rows: int) -> bool:
        """Tell whether there are just enough separators for so many full rows. That is much quicker than `rows`."""
        with self.source.open() as text:
            list(itertools.islice(text, self.n_lines_above))
            n_separators = sum(block.count(self.separator) for block in iter(lambda: text.read(2**18), ""))
        return n_separators == n_rows * (len(self.header) - 1 + self.has_row_names)

    def read_csv(self, names: Sequence[int], **options: Any) -> pd.DataFrame:
        """Call `pandas.read_csv` on the rows of data."""
        import pandas as pd

        options |= {"sep": self.separator, "keep_default_na": False}
        options["names"] = ["row name", *names] if self.has_row_names else names
        with self.source.open() as text, warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            above = itertools.islice(text, self.n_lines_above)
            n_odd_lines = sum(not line.endswith("\n") or line.count('"') % 2 for line in above)  # pandas would miscount
            is_direct = self.source.is_plain and not n_odd_lines and self.source.path.stat().st_size > _SAMPLE_CHARS
            # Skipping blanks takes pandas a third longer. Cells are stripped later, but a quote needs it now.
            options["skipinitialspace"] = not is_direct or self.source.has_padded_quotes
            try:
                if is_direct:  # pandas reads a path on all cores
                    frame = pd.read_csv(self.source.path, skiprows=self.n_lines_above, compression=None, **options)
                else:
                    frame = pd.read_csv(text, **options)
            except pd.errors.ParserError as error:
                cause = str(error).rpartition("error: ")[2].strip()
                counting = "" if is_direct else ", counting from below the header"
                raise InputError(f"the rows do not form a table: {cause}{counting}.") from error
        return frame.drop(columns="row name") if self.has_row_names else frame


def find_column(name: str, columns: Sequence[str]) -> str:
    """Return the one column that `name` means, overlooking letter case and padding where no column matches exactly."""
    matches = [column for column in columns if column == name]
    matches = matches or [column for column in columns if folded(column) == folded(name)]
    if not matches:
        error = unknown("column", name, columns)
        may_be_garbled = not name.isascii() and not all(map(str.isascii, columns))
        raise InputError(f"{error} If the names are garbled, give the file's --encoding.") if may_be_garbled else error
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are called {name!r}. Rename one of them.")
    return matches[0]


def distinct_names(names: Sequence[str]) -> list[str]:
    """Put `.1`, `.2`, ... after each repeat, as pandas does. Blanks and separators are no names."""
    written, distinct = set(names), []
    n_repeats: dict[str, int] = {}
    for name in names:
        numbered = name
        while name in n_repeats and numbered in written and name.strip(",;| \t"):
            n_repeats[name] += 1
            numbered = f"{name}.{n_repeats[name]}"
        n_repeats.setdefault(name, 0)
        distinct.append(numbered)
    return distinct


def folded(name: str) -> str:
    return name.strip().casefold()


def json_lines(lines: Iterable[str], **options: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, start=1):
        try:
            if line.strip():
                yield number, {**json.loads(line, **options)}
        except RecursionError:
            raise InputError(f"line {number} is no JSON object that we can read: it is nested too deeply.") from None
        except (ValueError, TypeError) as error:
            raise InputError(f"line {number} is no JSON object ({error}). JSON Lines has one on each line.") from error


# The text and its rows


class _Row(NamedTuple):
    first_line: int  # from 1
    last_line: int
    cells: list[str]


def _source(
    path: Path, key_column: str | None, separator: str | None, sheet: str | None, encoding: str | None
) -> tuple[TextFile, str]:
    """Return the text and its separator. A sheet or aligned columns become text with tabs."""
    if ending_of(path) in excel.ENDINGS:
        return TextFile(path, "utf-8", _choose_sheet(path, sheet, key_column).encode()), "\t"
    file = TextFile(path, encoding)
    lines = [line.rstrip("\r\n") for line in _first_lines(file) if line.strip()]
    if not lines:
        return file, ","
    if separator is None:
        separator = _sniff(lines)
        if _looks_aligned(lines, separator, key_column):
            separator = " "
    if separator == " ":
        return TextFile(path, "utf-8", _aligned_with_tabs("".join(file.lines()), key_column).encode()), "\t"
    return file, separator or ","


def _choose_sheet(path: Path, sheet: str | None, key_column: str | None) -> str:
    """Without a name, take the one sheet that has `key_column`."""

    def has_key_column(text: str) -> bool:
        lines = text.replace('"', "").split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
        return key_column is None or any(_has_name(line.rstrip("\r").split("\t"), key_column) for line in lines)

    sheets = excel.read_sheets(path, sheet)
    if sheet is not None:
        if sheet not in sheets:
            raise unknown("sheet", sheet, sheets)
        return sheets[sheet]
    filled = {name: text for name, text in sheets.items() if text.strip()}
    fitting = [name for name, text in filled.items() if has_key_column(text)]
    if len(fitting) > 1:
        raise InputError(f"the sheets {some(fitting)} could each hold the table. Choose one with --sheet.")
    return filled[fitting[0]] if fitting else next(iter(filled.values()), "")


def _sniff(lines: list[str]) -> str | None:
    stated = re.fullmatch(r'"?sep=([,;\t|])"?[,;\t|]*', lines[0].strip(" "), re.IGNORECASE)
    if stated:
        return stated[1]
    found = [mark for mark in _SEPARATORS if any(mark in line for line in lines)]
    if len(found) == 1 and all(found[0] in line for line in lines):
        return found[0]  # there is nothing to choose
    import clevercsv

    if sum(map(len, lines)) > _SNIFFED_CHARS:  # the sniffer is slow, so it gets a few lines, or their starts
        lines = [line[: _SNIFFED_CHARS // 4] for line in lines[:12]]
    dialect = clevercsv.Sniffer().sniff("".join(f"{line}\n" for line in lines), delimiters=_SEPARATORS)
    return (dialect and dialect.delimiter) or None


def _first_lines(file: TextFile) -> list[str]:
    """Return 100 filled lines, or as few as 3 very long ones."""
    lines, n_filled, n_chars = [], 0, 0
    for line in file.lines():
        lines.append(line)
        n_filled += bool(line.strip(",;| \t\r\n"))
        n_chars += len(line)
        is_very_long = 10 * len(line) > _SAMPLE_CHARS
        if n_filled >= _SAMPLE_LINES or (n_chars > _SAMPLE_CHARS and (n_filled >= 3 or not is_very_long)):
            break
    return lines


def _rows(lines: Iterable[str], separator: str) -> Iterator[_Row]:
    """Yield the rows that are not empty, with their cells stripped."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    first_line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield _Row(first_line, reader.line_num, cells)
            first_line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {first_line}: {error}. Is a quote left open?") from error


# The header


def _has_name(cells: Sequence[str], name: str) -> bool:
    return folded(name) in map(folded, distinct_names(cells))


def _usual_width(rows: Rows) -> int:
    return max(multimode(map(len, rows)))


def _find_header(rows: Rows, key_column: str) -> int:
    """Return the first full row. If that lacks `key_column`, look among the titles above it, and then below it."""
    width = _usual_width(rows)
    full = next((i for i, row in enumerate(rows) if not _may_be_title(row, width)), 0)
    if _has_name(rows[full], key_column):
        return full
    above = [i for i in range(full) if len(rows[i]) >= max(2, width - 1)]
    below = [i for i in range(full, min(len(rows) - 1, full + _LATE_ROWS)) if _has_only_new_words(rows, i)]
    return next((i for i in above + below if _has_name(rows[i], key_column)), full)


def _find_first_data(rows: Rows) -> int:
    """Rows of data may be sparse, so without a header only a short row or one lone word is a title."""
    width = _usual_width(rows)
    for i, row in enumerate(rows):
        is_lone_word = width > 1 and not any(row[1:]) and row[0][0].isalpha()
        is_short = len(row) < width and _may_be_title(row, width)
        if not (is_lone_word or is_short):
            return i
    return 0


def _have_row_names(header: Sequence[str], rows: Rows) -> bool:
    """R's `write.table` starts each row with a name that no other has, and leaves that column out of the header."""
    n_names = sum(map(bool, header))  # each line may end with a separator
    if not all(header[:n_names]) or any(len(row) != len(header) + 1 for row in rows):
        return False
    names = {row[0] for row in rows if row[0] and not re.fullmatch(r"-?\d+[.,]\d{2,}", row[0])}  # those are measured
    return len(names) == len(rows) > 1 and any(row[n_names].strip(",;|") for row in rows)


def _require_quoted_row_name(file: TextFile, line: int) -> None:
    """A comma in a number or a name makes each row one cell longer, too."""
    if not next(itertools.islice(file.lines(), line - 1, None)).startswith('"'):
        raise InputError(
            "each row has one cell more than the header. If the first is the row's name, start the header with a "
            "comma. If a cell holds a comma, quote it."
        )


def _may_be_title(row: Sequence[str], width: int) -> bool:
    n_filled = sum(map(bool, row))
    return n_filled <= width // 2 or (len(row) < width and n_filled <= 2)


def _has_only_new_words(rows: Rows, i: int) -> bool:
    """Below a row that looks like data, only words that occur once can be names. Else a typo could find data."""
    below = {(j, cell) for row in rows[i + 1 :] for j, cell in enumerate(row) if cell}
    return not any(cell[:1].isdigit() or (j, cell) in below for j, cell in enumerate(rows[i]))


# Columns that are set apart by blanks


def _looks_aligned(lines: Sequence[str], separator: str | None, key_column: str | None) -> bool:
    """Tell from the first lines whether blanks part the columns, where a sniffer has found `separator` or none."""
    if _QUOTED_NAMES.fullmatch(lines[0]):
        return True
    rows = [line.split(separator) if separator else [line] for line in lines]
    words = [_words(line) for line in lines]
    if not _most([len(row) > 1 for row in rows]):
        return _most([len(row) > 1 for row in words])
    width = mode(map(len, rows))
    full_rows = [[cell.strip(' "') for cell in row] for row in rows if len(row) == width]
    if key_column and any(_has_name(row, key_column) for row in full_rows):
        return False
    # Decimal commas or a single tab can pass for separators. Then wide gaps lie inside the cells.
    has_gaps = _most([any(map(_WIDE_GAP.search, row)) for row in rows])
    return has_gaps and _is_even(words[len(words) // 4 :])  # the first may be titles


def _aligned_with_tabs(text: str, key_column: str | None) -> str:
    """Split at any blanks, else at wide gaps, else at fixed places: whichever gives rows as long as the header."""
    lines = lines_of(text)
    first, rows = _split(lines, folded(key_column or ""))
    converted = io.StringIO()
    padding = [""] * (len(rows[0]) - 1) if key_column else []  # so that many titles do not set the table's width
    titles = [[line.strip(), *padding] for line in lines[:first]]
    csv.writer(converted, delimiter="\t").writerows([*titles, *rows])
    return converted.getvalue()


def _split(lines: list[str], key: str) -> tuple[int, list[list[str]]]:
    """Return where the table starts, and its rows."""
    named = [i for i, line in enumerate(lines[:_TITLE_LINES]) if key and key in line.casefold()]
    for split in (_words, _between_wide_gaps):
        rows = [split(line) for line in lines]
        starts = [i for i in named if _has_name(rows[i], key)] if named else [_first_of_table(rows)]
        for first in starts:
            if _is_even(rows[first:]) or (split is _words and _is_from_r(lines[first], rows[first:])):
                return first, rows[first:]
    words = [_words(line) for line in lines]
    first = max(named, key=lambda i: len(_between_wide_gaps(lines[i]))) if named else _first_of_table(words)
    return first, _at_fixed_places(lines, words, first)


def _most(are_so: Sequence[bool]) -> bool:
    return 2 * sum(are_so) > len(are_so)


def _words(line: str) -> list[str]:
    if '"' not in line:
        return line.split()
    return [quoted.replace('\\"', '"') or plain for quoted, plain in _WORD.findall(line)]


def _between_wide_gaps(line: str) -> list[str]:
    return [cell.strip('"') for cell in re.split(r"\s\s+|\t", line.strip())] if line.strip() else []


def _first_of_table(rows: Sequence[Sequence[str]]) -> int:
    """Titles come before the first row that is about as long as most."""
    width = mode(len(row) for row in rows if row)
    return next(i for i, row in enumerate(rows) if width / 2 < len(row))


def _is_even(rows: Sequence[Sequence[str]]) -> bool:
    return len(rows[0]) > 1 and all(len(row) in (0, len(rows[0])) for row in rows)


def _is_from_r(header_line: str, rows: Sequence[Sequence[str]]) -> bool:
    """R's `write.table` pads nothing."""
    return "  " not in header_line and _have_row_names(rows[0], [row for row in rows[1:] if row])


def _at_fixed_places(lines: list[str], words: list[list[str]], first: int) -> list[list[str]]:
    """An empty cell leaves no word, so only its place tells which one it is."""
    import pandas as pd

    table = io.StringIO("\n".join(line.expandtabs() for line in lines[first:]))
    frame = pd.read_fwf(table, infer_nrows=len(lines), header=None, dtype=str, na_filter=False, skip_blank_lines=False)
    rows = frame.to_numpy().tolist()
    are_merged = any(_WIDE_GAP.search(cell) or _TWO_NUMBERS.match(cell) for row in rows for cell in row)
    if len(rows[0]) < 2 or are_merged:
        odd = next((i for i in range(first, len(words)) if len(words[i]) not in (0, len(words[first]))), first)
        raise InputError(
            f"line {odd + 1} has {len(words[odd])} fields, but line {first + 1} has {len(words[first])}, and the "
            "columns are not aligned. Mark missing values and quote text with spaces, or give --separator."
        )
    return rows
