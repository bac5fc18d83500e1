"""Tables in text, as people save them: with any usual separator, aligned, under a title, or from a workbook."""

import csv
import itertools
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tab_bench.errors import InputError, unknown
from tab_bench.fileio import aligned, excel, headers
from tab_bench.fileio.decoding import TextFile
from tab_bench.fileio.unpacking import check_shape, ending_of

if TYPE_CHECKING:
    import pandas as pd

_SAMPLE_LINES, _SAMPLE_CHARS, _SNIFFED_CHARS = 100, 2**21, 2**13
_SEPARATORS = ",;\t|"


def find_column(name: str, columns: Sequence[str]) -> str:
    """Return the one column that `name` means, overlooking letter case and padding where no column matches exactly."""
    matches = [column for column in columns if column == name]
    matches = matches or [column for column in columns if headers.has_name([column], name)]
    if not matches:
        error = unknown("column", name, columns)
        may_be_garbled = not name.isascii() and not all(map(str.isascii, columns))
        raise InputError(f"{error} If the names are garbled, give the file's --encoding.") if may_be_garbled else error
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are called {name!r}. Rename one of them.")
    return matches[0]


class _Row(NamedTuple):
    first_line: int  # from 1
    last_line: int
    cells: list[str]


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
    ) -> "DelimitedText":
        """Find the header, which should name `key_column`. With None, there is no header."""
        source, separator = _source(path, key_column, separator, sheet, encoding)
        rows = list(_rows(_first_lines(source), separator))
        if not rows:
            raise InputError("the file is empty.")
        cells = [row.cells for row in rows]
        check_shape(1, max(map(len, cells)))
        first = headers.find_first_data(cells) if key_column is None else headers.find_header(cells, key_column)
        titles = [(row.first_line, row.cells) for row in rows[:first]]
        if key_column is None:
            numbers = list(map(str, range(headers.usual_width(cells))))
            return cls(source, separator, numbers, rows[first].first_line - 1, cells[first:], titles)
        header, sample = cells[first], cells[first + 1 :]
        has_row_names = headers.have_row_names(header, sample)
        if has_row_names and separator == ",":
            _require_quoted_row_name(source, rows[first + 1].first_line)
        sample = [row[1:] for row in sample] if has_row_names else sample
        return cls(source, separator, header, rows[first].last_line, sample, titles, has_row_names)

    @cached_property
    def header(self) -> list[str]:
        """The names, of which a repeated one is numbered: `Return`, `Return.1`."""
        return headers.distinct_names(self.written_header)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row that is not empty, with its line number."""
        for line, _, cells in _rows(self.source.lines(), self.separator):
            has_row_name = self.has_row_names and line > self.n_lines_above and len(cells) > 1
            yield line, cells[1:] if has_row_name else cells

    def records(self, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's line number, and its cells under the given names. An absent optional cell is empty."""
        header = self.written_header
        present = [*required, *(name for name in optional if headers.has_name(header, name))]
        positions = {name: header.index(find_column(name, header)) for name in present}
        for line, cells in self.rows():
            if line > self.n_lines_above:
                if any(cells[len(header) :]):
                    raise InputError(f"line {line} has more cells than the header.")
                found = {name: cells[j] if j < len(cells) else "" for name, j in positions.items()}
                yield line, {**dict.fromkeys(optional, ""), **found}

    def is_even(self, n_rows: int) -> bool:
        """Tell whether there are just enough separators for so many full rows. That is much quicker than `rows`."""
        with self.source.open() as text:
            list(itertools.islice(text, self.n_lines_above))
            n_separators = sum(block.count(self.separator) for block in iter(lambda: text.read(2**18), ""))
        return n_separators == n_rows * (len(self.header) - 1 + self.has_row_names)

    def read_csv(self, names: Sequence[int], **options: Any) -> "pd.DataFrame":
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


def json_lines(lines: Iterable[str], **options: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, start=1):
        try:
            if line.strip():
                yield number, {**json.loads(line, **options)}
        except RecursionError:
            raise InputError(f"line {number} is no JSON object that we can read: it is nested too deeply.") from None
        except (ValueError, TypeError) as error:
            raise InputError(f"line {number} is no JSON object ({error}). JSON Lines has one on each line.") from error


def _source(
    path: Path, key_column: str | None, separator: str | None, sheet: str | None, encoding: str | None
) -> tuple[TextFile, str]:
    """Return the text and its separator."""
    if ending_of(path) in excel.ENDINGS:
        return TextFile(path, "utf-8", excel.sheet_as_csv(path, sheet, key_column).encode()), "\t"
    file = TextFile(path, encoding)
    lines = [line.rstrip("\r\n") for line in _first_lines(file) if line.strip()]
    if separator is None and lines:
        separator = _sniff(lines)
        separator = " " if aligned.looks_aligned(lines, separator, key_column) else separator
    if separator == " " and lines:
        return TextFile(path, "utf-8", aligned.aligned_as_csv("".join(file.lines()), key_column).encode()), "\t"
    return file, separator or ","


def _sniff(lines: list[str]) -> str | None:
    stated = re.fullmatch(r'"?sep=([,;\t|])"?[,;\t|]*', lines[0].strip(" "), re.IGNORECASE)
    if stated:
        return stated[1]
    found = [mark for mark in _SEPARATORS if any(mark in line for line in lines)]
    if len(found) == 1 and all(found[0] in line for line in lines):
        return found[0]  # there is nothing to choose, and importing the sniffer takes a while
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


def _require_quoted_row_name(file: TextFile, line: int) -> None:
    """A comma in a number or a name makes each row one cell longer, too."""
    if not next(itertools.islice(file.lines(), line - 1, None)).startswith('"'):
        raise InputError(
            "each row has one cell more than the header. If the first is the row's name, start the header with a "
            "comma. If a cell holds a comma, quote it."
        )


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
