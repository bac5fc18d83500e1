"""The cells of delimited text, as pandas parses them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tab_bench.errors import InputError, some, warn
from tab_bench.fileio.text import DelimitedText, find_column
from tab_bench.importers.options import ReadOptions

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
