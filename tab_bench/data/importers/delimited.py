"""CSV, aligned text and Excel sheets as a DataFrame."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tab_bench.data.importers.cells import (
    SourceTable,
    found,
    hints_for,
    read_classes,
    read_labels,
    read_parsed,
    read_text,
)
from tab_bench.data.importers.options import Columns, ReadOptions
from tab_bench.data.importers.parsing import ONLY_SEPARATORS, are_empty, left_out, parse_cells, require_target
from tab_bench.errors import InputError, about, count, some, warn
from tab_bench.fileio import excel
from tab_bench.fileio.headers import distinct_names
from tab_bench.fileio.text import DelimitedText, find_column
from tab_bench.fileio.unpacking import ending_of
from tab_models.reading.cells import Cells
from tab_models.reading.numbers import EXACT_IN_FLOAT64
from tab_models.reading.rules import Reading, needs_decimal_comma

_WORDS, _TOTAL = re.compile(r"[^\W\d]{2}"), re.compile(r"(?i)^\s*(grand )?(totals?|sum|average|mean):?\s*$")
_LEAST_COLUMNS_WITH_A_MARK = 3


def read_delimited(paths: Sequence[Path], columns: Columns, options: ReadOptions) -> SourceTable:
    tables = _find_tables(paths, str(columns.target), options)
    header = tables[0].header
    target = header.index(find_column(str(columns.target), header))
    labels, verbatim, numeric = (
        {header.index(name) for name in found(names, header)}
        for names in (columns.as_labels, columns.verbatim, columns.numeric)
    )
    frame, texts, dropped = _cells(tables, options, labels, verbatim)
    # One column that is numeric only with decimal commas settles how the whole file reads 1.200.
    usual_decimal = None
    if options.decimal is None and ending_of(paths[0]) not in excel.ENDINGS:
        with_commas = [j for j in texts.keys() - labels - verbatim if needs_decimal_comma(texts[j])]
        if with_commas:
            if tables[0].separator == ",":
                name = texts[min(with_commas)].column.name
                warn(f"column {name!r} is read with decimal commas. If it holds lists, name it as categorical.")
            usual_decimal = ","
            frame, texts, dropped = _cells(tables, replace(options, decimal=","), labels, verbatim)
    names, kept, readings = _names(frame, header, options), {}, {}
    for j, name in names.items():
        hints = hints_for(options, is_typed=False, is_numeric=j in numeric, usual_decimal=usual_decimal)
        with about(f"column {name!r}"):
            if j in verbatim:
                kept[name], readings[name] = frame[j].str.strip(), Reading("category")
            elif j in labels:
                kept[name], readings[name] = (read_classes if j == target else read_labels)(texts[j], hints)
            else:
                kept[name], readings[name] = read_text(texts[j], hints) if j in texts else read_parsed(frame[j], hints)
    dropped = [note for table in tables for note in left_out(table)] + dropped
    if len(names) < frame.shape[1]:
        dropped.append(f"{count(frame.shape[1] - len(names), 'empty column')} without a name")
    frame = pd.DataFrame(kept, copy=False)
    if options.na_values is None:
        _look_for_numbers_as_marks(frame)
    if len(tables) == 1:
        return SourceTable(frame, readings, 0, dropped)
    files, rows = (frame.index.get_level_values(level).to_numpy() for level in (0, 1))
    n_first = rows[files == 0].max(initial=-1) + 1
    return SourceTable(frame.set_axis(rows + n_first * files), readings, int(files.sum()), dropped)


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


def _names(frame: pd.DataFrame, header: list[str], options: ReadOptions) -> dict[int, str]:
    """Return the names by column number, without the empty columns that have no name."""
    names = {}
    for j, cells in frame.items():
        name = _name(header, j)
        if j >= len(header) and cells.notna().any():
            raise InputError(f"data row {cells.notna().argmax() + 1} has more cells than the header.")
        if (name and options.header) or cells.notna().any():
            names[j] = name or f"unnamed_{j}"
    if not names:
        raise InputError("the table has no values.")
    return dict(zip(names, distinct_names(list(names.values())), strict=True))


def _name(header: list[str], j: int) -> str:
    return header[j] if j < len(header) and not re.fullmatch(ONLY_SEPARATORS, header[j]) else ""


def _cells(
    tables: Sequence[DelimitedText], options: ReadOptions, labels: set[int], verbatim: set[int]
) -> tuple[pd.DataFrame, dict[int, Cells], list[str]]:
    """Return the cells by column number, a closer look at those that pandas leaves as text, and what is dropped."""
    header, as_text = tables[0].written_header, labels | verbatim
    frame = parse_cells(tables, options, as_text, verbatim)
    spoilt = {j for j, cells in frame.items() if j not in as_text and _may_be_spoilt(cells)}
    if spoilt:
        frame = parse_cells(tables, options, as_text | spoilt, verbatim)
    text_columns = [j for j, cells in frame.items() if not pd.api.types.is_numeric_dtype(cells)]
    for j in text_columns:
        if not _name(header, j):
            frame[j] = frame[j].mask(frame[j].astype(str).str.fullmatch(ONLY_SEPARATORS))
    first = next((j for j, cells in frame.items() if cells.notna().any()), 0)
    is_heading = np.zeros(len(frame), bool)
    if first in text_columns and first < len(header) and options.header:
        is_heading = _are_headings(frame.iloc[:, first:], header[first:])
    frame = _without_rows(frame, is_heading | are_empty(frame))
    with ThreadPoolExecutor(2) as pool:
        named = [frame[j].rename(_name(header, j)) for j in text_columns]
        texts = dict(zip(text_columns, pool.map(partial(Cells, missing=options.marks), named), strict=True))
    for cells in texts.values():
        with_breaks = cells.texts[cells.texts.str.contains("\n", regex=False)]
        if any(_holds_a_row(cell, tables[0].separator, frame.shape[1]) for cell in with_breaks):
            warn(f"a cell of column {cells.column.name!r} spans what look like whole rows. Is a quote left open?")
    n_headings = int(is_heading.sum())
    return frame, texts, [f"{count(n_headings, 'row')} with a title, a note or the header"] * bool(n_headings)


def _may_be_spoilt(cells: pd.Series) -> bool:
    """pandas rounds long whole numbers beside a gap. It also types some rows at a time, so `007` may be 7 in some."""
    if cells.dtype.kind == "f":
        values = cells.to_numpy()
        return bool(
            EXACT_IN_FLOAT64 <= max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) < np.inf
        )
    return cells.dtype == object and pd.api.types.infer_dtype(cells) not in ("string", "boolean")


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
    """Whole numbers whose only gaps were in those rows are int64 again."""
    if not is_dropped.any():
        return frame
    had_gaps = frame[is_dropped].isna().any()
    frame = frame[~is_dropped]
    for j in frame.columns[had_gaps]:
        if frame[j].dtype.kind == "f" and (frame[j] % 1 == 0).all():
            frame[j] = frame[j].astype(np.int64)
    return frame


def _holds_a_row(cell: str, separator: str, width: int) -> bool:
    return "\n" in cell and cell.count(separator) == cell.count("\n") * (width - 1)


def _look_for_numbers_as_marks(frame: pd.DataFrame) -> None:
    """A round negative number far below all others, such as -200 or -999, may stand for a missing value."""
    suspects: dict[int, list[str]] = {}
    for name, cells in frame.items():
        if (
            cells.dtype in (np.int64, np.float64)
            and len(cells)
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
