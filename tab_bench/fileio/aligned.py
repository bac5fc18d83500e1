"""Text whose columns are set apart by blanks, as text with tabs."""

import csv
import io
import re
from collections.abc import Sequence
from statistics import mode

from tab_bench.errors import InputError
from tab_bench.fileio.decoding import lines_of
from tab_bench.fileio.headers import has_name, have_row_names

_WORD = re.compile(r'"((?:\\"|[^"])*)"(?=\s|$)|(\S+)')
_QUOTED_NAMES = re.compile(r'"[^"]+"( "[^"]+")+')  # as R writes them
_WIDE_GAP = re.compile(r"\S  +\S")
_TWO_NUMBERS = re.compile(r"[-+.\d]+ [-+.\d]+( |$)")
_TITLE_LINES = 30


def looks_aligned(lines: Sequence[str], separator: str | None, key_column: str | None) -> bool:
    """Tell from the first lines whether blanks part the columns, where a sniffer has found `separator` or none."""
    if _QUOTED_NAMES.fullmatch(lines[0]):
        return True
    rows = [line.split(separator) if separator else [line] for line in lines]
    words = [_words(line) for line in lines]
    if not _most([len(row) > 1 for row in rows]):
        return _most([len(row) > 1 for row in words])
    usual_width = mode(map(len, rows))
    full_rows = [[cell.strip(' "') for cell in row] for row in rows if len(row) == usual_width]
    if key_column and any(has_name(row, key_column) for row in full_rows):
        return False
    # Decimal commas or a single tab can pass for separators. Then wide gaps lie inside the cells.
    has_gaps = _most([any(map(_WIDE_GAP.search, row)) for row in rows])
    return has_gaps and _is_even(words[len(words) // 4 :])  # the first may be titles


def aligned_as_csv(text: str, key_column: str | None) -> str:
    """Split at any blanks, else at wide gaps, else at fixed places: whichever gives rows as long as the header."""
    lines = lines_of(text)
    first, rows = _split(lines, (key_column or "").strip().casefold())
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
        starts = [i for i in named if has_name(rows[i], key)] if named else [_first_of_table(rows)]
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
    usual_width = mode(len(row) for row in rows if row)
    return next(i for i, row in enumerate(rows) if usual_width / 2 < len(row))


def _is_even(rows: Sequence[Sequence[str]]) -> bool:
    return len(rows[0]) > 1 and all(len(row) in (0, len(rows[0])) for row in rows)


def _is_from_r(header_line: str, rows: Sequence[Sequence[str]]) -> bool:
    """R's `write.table` pads nothing."""
    return "  " not in header_line and have_row_names(rows[0], [row for row in rows[1:] if row])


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
