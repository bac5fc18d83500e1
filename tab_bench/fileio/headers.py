"""Which of a file's first rows is the header, and what its names are."""

import re
from collections.abc import Sequence
from statistics import multimode

Rows = Sequence[Sequence[str]]
_LATE_ROWS = 10


def has_name(cells: Sequence[str], name: str) -> bool:
    return name.strip().casefold() in (cell.strip().casefold() for cell in distinct_names(cells))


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


def usual_width(rows: Rows) -> int:
    return max(multimode(map(len, rows)))


def find_header(rows: Rows, key_column: str) -> int:
    """Return the first full row. If that lacks `key_column`, look among the titles above it, and then below it."""
    width = usual_width(rows)
    full = next((i for i, row in enumerate(rows) if not _may_be_title(row, width)), 0)
    if has_name(rows[full], key_column):
        return full
    above = [i for i in range(full) if len(rows[i]) >= max(2, width - 1)]
    below = [i for i in range(full, min(len(rows) - 1, full + _LATE_ROWS)) if _has_only_new_words(rows, i)]
    return next((i for i in above + below if has_name(rows[i], key_column)), full)


def find_first_data(rows: Rows) -> int:
    """Rows of data may be sparse, so without a header only a short row or one lone word is a title."""
    width = usual_width(rows)
    for i, row in enumerate(rows):
        is_lone_word = width > 1 and not any(row[1:]) and row[0][0].isalpha()
        is_short = len(row) < width and _may_be_title(row, width)
        if not (is_lone_word or is_short):
            return i
    return 0


def have_row_names(header: Sequence[str], rows: Rows) -> bool:
    """R's `write.table` starts each row with a name that no other has, and leaves that column out of the header."""
    n_names = sum(map(bool, header))  # each line may end with a separator
    if not all(header[:n_names]) or any(len(row) != len(header) + 1 for row in rows):
        return False
    names = {row[0] for row in rows if row[0] and not re.fullmatch(r"-?\d+[.,]\d{2,}", row[0])}  # those are measured
    return len(names) == len(rows) > 1 and any(row[n_names].strip(",;|") for row in rows)


def _may_be_title(row: Sequence[str], width: int) -> bool:
    n_filled = sum(map(bool, row))
    return n_filled <= width // 2 or (len(row) < width and n_filled <= 2)


def _has_only_new_words(rows: Rows, i: int) -> bool:
    """Below a row that looks like data, only words that occur once can be names. Else a typo could find data."""
    below = {(j, cell) for row in rows[i + 1 :] for j, cell in enumerate(row) if cell}
    return not any(cell[:1].isdigit() or (j, cell) in below for j, cell in enumerate(rows[i]))
