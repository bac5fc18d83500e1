"""CSV, aligned text and Excel sheets as a DataFrame."""

import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tab_bench.data.importers.cells import TextColumn, finish_numbers
from tab_bench.data.importers.options import Columns, ReadOptions
from tab_bench.data.importers.parsing import ONLY_SEPARATORS, are_empty, left_out, parse_cells, require_target
from tab_bench.errors import InputError, about, count, some, warn
from tab_bench.fileio import excel
from tab_bench.fileio.text import DelimitedText, find_column
from tab_bench.fileio.unpacking import ending_of

_WORDS, _TOTAL = re.compile(r"[^\W\d]{2}"), re.compile(r"(?i)^\s*(grand )?(totals?|sum|average|mean):?\s*$")
_LEAST_COLUMNS_WITH_A_MARK = 3


def read_delimited(paths: Sequence[Path], columns: Columns, options: ReadOptions) -> pd.DataFrame:
    """With several files, the first level of the index tells them apart."""
    tables: list[DelimitedText] = []
    for path in paths:
        with about(path) if tables else nullcontext():
            key = columns.target if options.header else None
            tables.append(table := DelimitedText.read(path, key, options.separator, options.sheet, options.encoding))
            require_target(table, str(columns.target), options)
            if not table.sample:
                raise InputError("the table has no rows.")
    header = tables[0].header
    target = find_column(str(columns.target), header)
    as_text, as_written, numeric = (
        {header.index(find_column(name, header)) for name in names}
        for names in ([*columns.as_labels, *columns.verbatim], columns.verbatim, columns.numeric)
    )
    frame, texts, dropped = _cells(tables, options, as_text, as_written)
    # One column that is numeric only with decimal commas settles how the whole file reads 1.200.
    with_commas = [j for j, column in texts.items() if j not in as_text and column.needs_decimal_comma]
    is_decimal_given = options.decimal is not None
    if options.decimal is None and with_commas and ending_of(paths[0]) not in excel.ENDINGS:
        if tables[0].separator == ",":
            name = header[with_commas[0]]
            warn(f"column {name!r} is read with decimal commas. If it holds lists, name it as categorical.")
        options = replace(options, decimal=",")
        frame, texts, dropped = _cells(tables, options, as_text, as_written)
    kept, n_empty = [], 0
    for j, cells in frame.items():
        name = header[j] if j < len(header) and not re.fullmatch(ONLY_SEPARATORS, header[j]) else ""
        with about(f"column {name or j!r}"):
            if j in as_written:
                cells = cells.str.strip()
            elif j in as_text:
                cells = texts[j].as_classes(options) if name == target else texts[j].as_labels()
            elif j in texts:
                if options.decimal == "," and (number := texts[j].with_a_point(is_ambiguous=not is_decimal_given)):
                    if is_decimal_given:
                        raise InputError(f"{number!r} has a decimal point, which does not fit --decimal ,")
                    warn(f"column {name!r}: {number!r} is read as thousands, since the file has decimal commas.")
                cells = texts[j].as_numbers(options) if j in numeric else texts[j].as_values(options)
            if j not in as_written:
                cells = finish_numbers(cells, options, may_be_dates=j not in as_text | numeric)
        if j >= len(header) and cells.notna().any():
            raise InputError(f"data row {cells.notna().argmax() + 1} has more cells than the header.")
        if (name and options.header) or cells.notna().any():
            kept.append(cells.rename(name or f"unnamed_{j}"))
        else:
            n_empty += 1
    if not kept:
        raise InputError("the table has no values.")
    frame = _without_rows(frame := pd.concat(kept, axis=1), are_empty(frame))
    if options.na_values is None:
        _look_for_numbers_as_marks(frame)
    dropped = [note for table in tables for note in left_out(table)] + dropped
    frame.attrs["dropped"] = dropped + [f"{count(n_empty, 'empty column')} without a name"] * bool(n_empty)
    return frame


def _cells(
    tables: Sequence[DelimitedText], options: ReadOptions, as_text: Collection[int], as_written: Collection[int]
) -> tuple[pd.DataFrame, dict[int, TextColumn], list[str]]:
    """Return the cells by column number, a closer look at those that pandas leaves as text, and what is dropped."""
    header, frame = tables[0].written_header, parse_cells(tables, options, as_text, as_written)
    # pandas settles the type for some rows at a time, and would turn a category `007` into 7 in some of them.
    if mixed := [
        j for j, cells in frame.items() if j not in as_text and pd.api.types.infer_dtype(cells)[:5] == "mixed"
    ]:
        frame = parse_cells(tables, options, {*as_text, *mixed}, as_written)
    text_columns = [j for j, cells in frame.items() if not pd.api.types.is_numeric_dtype(cells)]
    for j in text_columns:
        if j >= len(header) or re.fullmatch(ONLY_SEPARATORS, header[j]):
            frame[j] = frame[j].mask(frame[j].astype(str).str.fullmatch(ONLY_SEPARATORS))
    first = next((j for j, cells in frame.items() if cells.notna().any()), 0)
    is_heading = np.zeros(len(frame), bool)
    if first in text_columns and first < len(header) and options.header:
        is_heading = _are_headings(frame.iloc[:, first:], header[first:])
    frame, names = _without_rows(frame, is_heading), [header[j] if j < len(header) else "" for j in text_columns]
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(partial(TextColumn, missing=options.marks), names, [frame[j] for j in text_columns])
        texts = dict(zip(text_columns, found, strict=True))
    for name, column in zip(names, texts.values(), strict=True):
        if any(_holds_a_row(cell, tables[0].separator, frame.shape[1]) for cell in column.texts):
            warn(f"a cell of column {name!r} spans what look like whole rows. Is a quote left open?")
    n_headings = int(is_heading.sum())
    return frame, texts, [f"{count(n_headings, 'row')} with a title, a note or the header"] * bool(n_headings)


def _are_headings(frame: pd.DataFrame, header: list[str]) -> np.ndarray:
    """Find rows that repeat the header; titles and notes, whose words no other row has; and totals at the end."""
    codes, words = pd.factorize(frame.iloc[:, 0])
    found = np.append(words.astype(str).str.strip(" \ufeff") == header[0], False)[codes]
    for row in np.flatnonzero(found):
        found[row] = [str(cell).strip(" \ufeff") for cell in frame.iloc[row, : len(header)].fillna("")] == header
    is_unique = np.append(np.bincount(codes[codes >= 0]) == 1, False)[codes]
    is_alone = are_empty(frame.iloc[:, 1:]) & (len(header) > 2)
    for row in np.flatnonzero(is_unique & (is_alone | (np.arange(len(frame)) >= len(frame) - 3))):
        found[row] |= bool((_WORDS if is_alone[row] else _TOTAL).search(str(words[codes[row]])))
    return found


def _without_rows(frame: pd.DataFrame, is_dropped: np.ndarray) -> pd.DataFrame:
    return frame[~is_dropped] if is_dropped.any() else frame


def _holds_a_row(cell: str, separator: str, width: int) -> bool:
    return "\n" in cell and cell.count(separator) == cell.count("\n") * (width - 1)


def _look_for_numbers_as_marks(frame: pd.DataFrame) -> None:
    """A round negative number far below all others, such as -200 or -999, may stand for a missing value."""
    suspects: dict[int, list[str]] = {}
    for name, cells in frame.items():
        if (
            cells.dtype.kind in "if"
            and (least := np.fmin.reduce(cells.to_numpy())) <= -9
            and re.fullmatch(r"-(9+|\d0+)(\.0)?", str(least))
        ):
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
