"""Text whose columns are set apart by blanks, as CSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from tab_bench.errors import InputError

_WORD = re.compile(r'"([^"]*)"(?=\s|$)|(\S+)')
_TITLE_LINES = 30
_WIDE_GAP = re.compile(r"\s\s+|\t")


def looks_aligned(lines: Sequence[str], separator: str | None, key_column: str | None) -> bool:
    """Tell from the first lines whether blanks part the columns, where a sniffer has found `separator` or none."""
    rows = [line.split(separator) if separator else [line] for line in lines]
    if 2 * sum(len(row) > 1 for row in rows) <= len(rows):
        return 2 * sum(len(_words(line)) > 1 for line in lines) > len(lines)
    usual, key = Counter(map(len, rows)).most_common(1)[0][0], (key_column or "").strip().casefold()
    if key and any(len(row) == usual and key in (cell.strip(' "').casefold() for cell in row) for row in rows):
        return False
    # Decimal commas or a single tab can pass for separators. Then wide gaps lie inside the cells.
    has_gaps = [any(re.search(r"\S  +\S", cell) for cell in row) for row in rows]
    words = [_words(line) for line in lines]
    return 2 * sum(has_gaps) > len(rows) and _is_even(words[len(words) // 4 :])  # the first may be titles


def aligned_as_csv(text: str, key_column: str | None) -> str:
    """Split at any blanks, else at wide gaps, else at fixed places: whichever gives rows as long as the header."""
    lines = re.split(r"\r\n?|\n", text)
    key = (key_column or "").strip().casefold()
    named = [i for i, line in enumerate(lines[:_TITLE_LINES]) if key and key in line.casefold()]
    for split in (_words, _between_wide_gaps):
        rows = [split(line) for line in lines]
        starts = [i for i in named if key in map(str.casefold, rows[i])] if named else [_first_of_table(rows)]
        if (first := next((i for i in starts if _is_even(rows[i:])), None)) is not None:
            return as_csv([*[()] * first, *rows[first:]])
    words = [_words(line) for line in lines]
    first = max(named, key=lambda i: len(_between_wide_gaps(lines[i]))) if named else _first_of_table(words)
    return as_csv([*[()] * first, *_at_fixed_places(lines, words, first)])


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue()


def _words(line: str) -> list[str]:
    return [quoted or plain for quoted, plain in _WORD.findall(line)] if '"' in line else line.split()


def _between_wide_gaps(line: str) -> list[str]:
    return [cell.strip('"') for cell in _WIDE_GAP.split(line.strip())] if line.strip() else []


def _first_of_table(rows: Sequence[Sequence[str]]) -> int:
    """Titles come before the first row that is about as long as most."""
    usual = Counter(len(row) for row in rows if row).most_common(1)[0][0]
    return next(i for i, row in enumerate(rows) if usual / 2 < len(row))


def _is_even(rows: Sequence[Sequence[str]]) -> bool:
    return len(rows[0]) > 1 and all(len(row) in (0, len(rows[0])) for row in rows)


def _at_fixed_places(lines: list[str], words: list[list[str]], first: int) -> list[list[str]]:
    """An empty cell leaves no word, so only its place tells which one it is."""
    import pandas as pd

    table = "\n".join(line.expandtabs() for line in lines[first:])
    options = {"header": None, "dtype": str, "na_filter": False, "skip_blank_lines": False}
    cells = pd.read_fwf(io.StringIO(table), infer_nrows=len(lines), **options).to_numpy().tolist()
    are_merged = any(re.search(r"\S  +\S|^[-+.\d]+ [-+.\d]+( |$)", cell) for row in cells for cell in row)
    if len(cells[0]) < 2 or are_merged:
        odd = next((i for i in range(first, len(words)) if len(words[i]) not in (0, len(words[first]))), first)
        raise InputError(
            f"line {odd + 1} has {len(words[odd])} fields, but line {first + 1} has {len(words[first])}, and the "
            "columns are not aligned. Mark missing values and quote text with spaces, or give --separator."
        )
    return cells
