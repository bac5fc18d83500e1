"""Tables in text, as people save them: with any usual separator, aligned, under a title, or from Excel."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tab_bench.errors import InputError, unknown
from tab_bench.fileio import aligned, excel
from tab_bench.fileio.decoding import TextFile
from tab_bench.fileio.unpacking import check_shape, ending_of

_SAMPLE_LINES, _SAMPLE_CHARS, _SNIFFED_CHARS = 100, 2**21, 2**13
_SEPARATORS = ",;\t|"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def find_column(name: str, columns: Sequence[str]) -> str:
    """Return the one column that `name` means, overlooking letter case and padding where no column matches exactly."""
    matches = [c for c in columns if c == name] or [c for c in columns if _folded(c) == _folded(name)]
    if not matches:
        raise unknown("column", name, columns)
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are called {name!r}. Rename one of them.")
    return matches[0]


def _folded(name: str) -> str:
    return name.strip().casefold()


@dataclass(frozen=True)
class DelimitedText:
    """A table in a text file, with its separator and header found."""

    source: "TextFile | _Converted"
    separator: str
    header: list[str]  # "0", "1", ... if the file has none
    n_lines_above: int  # above the first row of data
    sample: list[list[str]]  # the first rows of data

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
        rows = list(_rows(_first_lines(source.blocks()), separator))
        if not rows:
            raise InputError("the file is empty.")
        usual_width = max(Counter(len(cells) for *_, cells in rows).items(), key=lambda item: item[::-1])[0]
        check_shape(1, max(len(cells) for *_, cells in rows))
        if key_column is None:
            first = next((i for i, (*_, cells) in enumerate(rows) if not _is_title_above_data(cells, usual_width)), 0)
            return cls(
                source, separator, list(map(str, range(usual_width))), rows[first][0], [r[2] for r in rows[first:]]
            )
        last = next((i for i, (*_, cells) in enumerate(rows) if not _may_be_title(cells, usual_width)), 0)
        named = (
            i for i in range(last) if len(rows[i][2]) >= max(2, usual_width - 1) and _names(rows[i][2], key_column)
        )
        later = (i for i in range(last, min(len(rows) - 1, last + 10)) if _is_a_late_header(rows, i, key_column))
        first = last if _names(rows[last][2], key_column) else next(itertools.chain(named, later), last)
        return cls(source, separator, rows[first][2], rows[first][1], [r[2] for r in rows[first + 1 :]])

    def records(self, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's line number, and its cells under the given names. An absent optional cell is empty."""
        present = [*required, *(name for name in optional if _names(self.header, name))]
        positions = {name: self.header.index(find_column(name, self.header)) for name in present}
        for lines_before, _, cells in _rows(lines_of(self.source.blocks()), self.separator):
            if lines_before >= self.n_lines_above:
                if any(cells[len(self.header) :]):
                    raise InputError(f"line {lines_before + 1} has more cells than the header.")
                found = {name: cells[j] if j < len(cells) else "" for name, j in positions.items()}
                yield lines_before + 1, {**dict.fromkeys(optional, ""), **found}

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row that is not empty, with its line number."""
        return ((before + 1, cells) for before, _, cells in _rows(lines_of(self.source.blocks()), self.separator))

    def n_separators(self) -> int:
        """Count those below the header, which is much quicker than reading the rows."""
        above = itertools.islice(lines_of(self.source.blocks()), self.n_lines_above)
        return sum(block.count(self.separator) for block in _after(self.source.blocks(), sum(map(len, above))))

    def body(self) -> tuple["Path | Stream", int]:
        """Return a file for pandas, and how many lines it must skip. A path lets it read on all cores."""
        above = list(itertools.islice(lines_of(self.source.blocks()), self.n_lines_above))
        is_simple = all(line.endswith("\n") and line.count('"') % 2 == 0 for line in above)
        if isinstance(self.source, TextFile) and self.source.is_plain and is_simple:
            return self.source.path, self.n_lines_above
        return Stream(_after(self.source.blocks(), sum(map(len, above)))), 0


def _after(blocks: Iterable[str], n_chars: int) -> Iterator[str]:
    for block in blocks:
        yield block[n_chars:]
        n_chars = max(0, n_chars - len(block))


@dataclass(frozen=True)
class _Converted:
    """A sheet or aligned text, as text with tabs."""

    text: str
    may_be_padded = True
    why_unreadable = ""  # it is decoded already

    def blocks(self) -> Iterator[str]:
        yield self.text


class Stream:
    """Blocks of text, with what pandas asks of a file."""

    def __init__(self, blocks: Iterable[str]) -> None:
        self._blocks, self._block, self._position = filter(None, blocks), "", 0

    def read(self, size: int) -> str:
        if self._position >= len(self._block):
            self._block, self._position = next(self._blocks, ""), 0
        self._position += size
        return self._block[self._position - size : self._position]

    def __iter__(self) -> Iterator[str]:
        return lines_of(iter(partial(self.read, _SAMPLE_CHARS**2), ""))


def lines_of(blocks: Iterable[str]) -> Iterator[str]:
    return (match[0] for block in blocks for match in _LINE.finditer(block))


def json_lines(lines: Iterable[str], **options: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                yield number, {**json.loads(line, **options)}
            except RecursionError:
                raise InputError(
                    f"line {number} is no JSON object that we can read: it is nested too deeply."
                ) from None
            except (ValueError, TypeError) as error:
                raise InputError(
                    f"line {number} is no JSON object ({error}). JSON Lines has one on each line."
                ) from error


def _source(
    path: Path, key_column: str | None, separator: str | None, sheet: str | None, encoding: str | None
) -> tuple[TextFile | _Converted, str]:
    """Return the text and its separator."""
    if ending_of(path) in excel.ENDINGS:
        return _Converted(excel.sheet_as_csv(path, sheet, key_column)), "\t"
    file = TextFile(path, encoding)
    lines = [line.rstrip("\r\n") for line in _first_lines(file.blocks()) if line.strip()]
    if separator is None and lines:
        separator = _sniffed(lines)
        separator = " " if aligned.looks_aligned(lines, separator, key_column) else separator
    if separator == " " and lines:
        return _Converted(aligned.aligned_as_csv("".join(file.blocks()), key_column)), "\t"
    return file, separator or ","


def _sniffed(lines: list[str]) -> str | None:
    if stated := re.fullmatch(r'"?sep=([,;\t|])"?[,;\t|]*', lines[0].strip(" "), re.IGNORECASE):
        return stated[1]
    if len(found := [mark for mark in _SEPARATORS if any(mark in line for line in lines)]) == 1 and all(
        found[0] in line for line in lines
    ):
        return found[0]  # there is nothing to choose, and importing the sniffer takes a while
    import clevercsv

    if sum(map(len, lines)) > _SNIFFED_CHARS:  # the sniffer is slow, so it gets a few lines, or their starts
        lines = [line[: _SNIFFED_CHARS // 4] for line in lines[:12]]
    dialect = clevercsv.Sniffer().sniff("".join(f"{line}\n" for line in lines), delimiters=_SEPARATORS)
    return (dialect and dialect.delimiter) or None


def _first_lines(blocks: Iterable[str]) -> list[str]:
    lines, n_filled, n_chars = [], 0, 0
    for line in lines_of(blocks):
        lines.append(line)
        n_filled, n_chars = n_filled + bool(line.strip(",;| \t\r\n")), n_chars + len(line)
        if n_filled >= (_SAMPLE_LINES if n_chars < _SAMPLE_CHARS else 3) or n_chars > _SAMPLE_CHARS >= 10 * len(line):
            break
    return lines


def _names(cells: Sequence[str], column: str) -> bool:
    return _folded(column) in map(_folded, cells)


def _is_a_late_header(rows: Sequence[tuple[int, int, list[str]]], i: int, key_column: str) -> bool:
    """Below a row that looks like data, only words that occur once can be names. Else a typo could find data."""
    header, below = rows[i][2], {pair for *_, cells in rows[i + 1 :] for pair in enumerate(cells) if pair[1]}
    return _names(header, key_column) and not any(
        own[:1].isdigit() or (j, own) in below for j, own in enumerate(header)
    )


def _may_be_title(cells: Sequence[str], usual_width: int) -> bool:
    n_filled = sum(map(bool, cells))
    return n_filled <= usual_width // 2 or (len(cells) < usual_width and n_filled <= 2)


def _is_title_above_data(cells: Sequence[str], usual_width: int) -> bool:
    """Rows of data may be sparse, so without a header only a short row or one lone word is a title."""
    is_lone_word = usual_width > 1 and not any(cells[1:]) and cells[0][0].isalpha()
    return is_lone_word or (len(cells) < usual_width and _may_be_title(cells, usual_width))


def _rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the lines before it, the lines up to its end, and its stripped cells, for each row that is not empty."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    lines_before = 0
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield lines_before, reader.line_num, cells
            lines_before = reader.line_num
    except csv.Error as error:
        raise InputError(f"line {lines_before + 1}: {error}. Is a quote left open?") from error
