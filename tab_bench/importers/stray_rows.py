"""Rows of a text file that are no data: titles, empty rows, the header again, notes, totals and a cut end."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tab_bench.errors import count, some, warn
from tab_bench.fileio.text_tables import DelimitedText
from tab_bench.formatting.tables import number_ranges
from tab_models.reading.cells import Cells
from tab_models.reading.numbers import find_amounts, parse_numbers

_LAST_ROWS = 10  # totals, and notes of several cells, are looked for only there
_MOST_QUOTED, _MOST_RANGES = 5, 100
_WORD = re.compile(r"[^\W\d]{2}")
_RULE = re.compile(r"[\W_]{3,}")
_SUMMARY = re.compile(r"(?i)(grand )?(totals?|sum|average|avg\.?|mean):?")
_NAMED_NOTE = re.compile(r"(?i)\W*((foot)?notes?|(data )?sources?|n\.?b\.?|remarks?|quelle|fuente)( \d+)? ?:")
_MARKED_NOTE = re.compile(r"[*†‡©¹²³]|# |[(\[]?\w[)\]] ")


def without_stray_rows(
    file: DelimitedText, frame: pd.DataFrame, header: Sequence[str], decimal: str
) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of data, and name all else in the file. `header` is the first file's, and may be empty."""
    dropped = [f"line {line} ({_first_words(cells)!r}) above the table" for line, cells in file.titles]
    if file.has_row_names:
        dropped.append("the row names (each row's first cell, since the header is one cell short)")
    n_short = _count_short_ending(file, frame)
    frame = frame.sort_index(axis=1)  # as in the first file
    kinds = _kinds_of_strays(frame, header, decimal, n_short)
    if kinds.empty:
        return frame, dropped
    for kind, rows in kinds.groupby(kinds, sort=False):
        dropped += _name_rows(frame.loc[rows.index], kind)
    strays, frame = frame.loc[kinds.index].select_dtypes(float), frame.drop(kinds.index)
    for j in strays.columns[(strays % 1 != 0).any()]:  # those cells alone may have made floats of whole numbers
        if (frame[j] % 1 == 0).all():
            frame[j] = frame[j].astype(np.int64)
    return frame, dropped


def data_rows(places: pd.Index, most_ranges: int) -> str:
    """Return "data rows 5-11, 13". Messages count rows from 1."""
    ranges = some(number_ranges(sorted(places + 1)).split(","), most_ranges)
    return f"data row {ranges}" if len(places) == 1 else f"data rows {ranges}"


def _count_short_ending(file: DelimitedText, frame: pd.DataFrame) -> int:
    """pandas fills short rows with gaps. At the end of an even table they are notes, or the file is cut."""
    if not frame.iloc[:, file.width - 1].hasnans or file.is_even(len(frame)):
        return 0
    ending: dict[int, list[str]] = {}  # by line, the rows after the last full one
    short_lines, last_full_line = [], 0
    for line, cells in file.rows():
        if len(cells) >= file.width:
            ending, last_full_line = {}, line
            continue
        ending[line] = cells
        if len(cells) > 1 or file.has_row_names:  # else it may be a title
            short_lines.append(line)
    if not last_full_line or (short_lines and short_lines[0] < last_full_line):
        lines = some(list(map(str, short_lines)))
        warn(f"these lines have fewer cells than the header, so their last ones are missing: {lines}.")
    elif ending and (file.width == 2 or short_lines):
        named = some([f"line {line} ({_first_words(cells)!r})" for line, cells in ending.items()], most=20)
        warn(f"dropped the last rows, which are too short: {named}. Are they notes, or is the file cut?")
        return len(replace(file, n_lines_above=min(ending) - 1).read_csv(frame.columns))
    return 0


def _kinds_of_strays(frame: pd.DataFrame, header: Sequence[str], decimal: str, n_short: int) -> pd.Series:
    """Return what each stray row is, by its position."""
    n_filled = _count_filled(frame)
    kinds = dict.fromkeys(range(len(frame) - n_short, len(frame)), "short row")
    kinds |= dict.fromkeys(np.flatnonzero(n_filled == 0).tolist(), "empty row")
    kinds |= dict.fromkeys(_lone_notes(frame, n_filled), "note")
    kinds |= dict.fromkeys(_repeats_of_the_header(frame, header), "repeated header")
    is_data = np.ones(len(frame), bool)
    is_data[list(kinds)] = False
    for row in np.flatnonzero(is_data)[1:][-_LAST_ROWS:].tolist():
        kind = _kind_of_late_row(frame.iloc[row].dropna(), frame.iloc[:row], is_data[:row], decimal)
        if kind is not None:
            kinds[row], is_data[row] = kind, False
    return pd.Series(kinds, dtype=object).sort_index()


def _count_filled(frame: pd.DataFrame) -> np.ndarray:
    """Count the cells of each row, but only until all have two."""
    n_filled = np.zeros(len(frame), int)
    for _, cells in frame.items():
        n_filled += cells.notna().to_numpy()
        if n_filled.min(initial=2) >= 2:
            break
    return n_filled


def _repeats_of_the_header(frame: pd.DataFrame, header: Sequence[str]) -> list[int]:
    first = next((j for j, name in enumerate(header) if name), None)
    if first is None or frame[first].dtype.kind != "O":
        return []
    rows = np.flatnonzero(frame[first].astype(str).str.strip(" \ufeff") == header[first])
    written = frame.iloc[rows, : len(header)].astype(object).fillna("").to_numpy()
    return [int(row) for row, cells in zip(rows, written, strict=True) if list(map(_text, cells)) == list(header)]


def _lone_notes(frame: pd.DataFrame, n_filled: np.ndarray) -> list[int]:
    """Find words that stand alone in their row, and that no fuller row has."""
    if not (n_filled == 1).any() or not (n_filled > 1).any():
        return []
    is_narrow = frame.notna().any().sum() <= 2  # there, one gap in a row of data leaves a lone cell too
    last_full_row, notes = np.flatnonzero(n_filled > 1)[-1], []
    for _, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        lone = column[n_filled == 1].dropna()
        lone = lone[~lone.isin(column[n_filled > 1].unique())].astype(str)
        for row, text in (lone.drop_duplicates(keep=False) if is_narrow else lone).items():
            has_words = _WORD.search(text) and not re.match(r"\W*\d[\d.,]* ?\S+$", text)  # 12 kg is a value
            is_note = has_words and (not is_narrow or row > last_full_row or " " in text.strip())
            if is_note or _MARKED_NOTE.match(text) or _RULE.fullmatch(text):
                notes.append(row)
    return notes


def _kind_of_late_row(cells: pd.Series, above: pd.DataFrame, is_data: np.ndarray, decimal: str) -> str | None:
    """`cells` are the row's filled ones. `is_data` is about the rows above it."""
    label = _text(cells.iloc[0])
    is_summary = _SUMMARY.fullmatch(label)
    if not (is_summary or _starts_like_a_note(label) or len(label.split()) > 2):
        return None
    labels = above[cells.index[0]][is_data].dropna().astype(str).str.strip()
    if is_summary and not (labels == label).any():
        is_plainly_no_data = labels.str.contains(r"\d").all()  # it stands below numbers, dates or IDs
        subtotals = labels.index[labels.str.contains("(?i)total")]
        if is_plainly_no_data or _sums_up(cells.iloc[1:], above[is_data].drop(subtotals), decimal):
            return "total or mean"
    return "note" if _is_a_note(cells, above, is_data, labels.iloc[:100]) else None


def _starts_like_a_note(text: str) -> bool:
    return bool(_NAMED_NOTE.match(text) or _MARKED_NOTE.match(text))


def _is_a_note(cells: pd.Series, above: pd.DataFrame, is_data: np.ndarray, labels: pd.Series) -> bool:
    """The commas of a note can spread it over as many cells as a row of data has. `labels` lie above its first."""
    texts = [_text(cell) for cell in cells]
    is_free_text = len(cells) == above.shape[1] and len(labels) and labels.str.count(" ").median() > 2
    if is_free_text or any(map(_starts_like_a_note, labels)):
        return False
    if _NAMED_NOTE.match(texts[0]):
        return True
    if not all(map(_WORD.search, texts)):
        return False
    columns = [above[j][is_data].dropna() for j in cells.index]
    if any((column == cell).any() for column, cell in zip(columns, cells, strict=True)):
        return False
    has_words_below_numbers = any(len(column) and _numbers(column.iloc[:100], ".").notna().all() for column in columns)
    return has_words_below_numbers or bool(_MARKED_NOTE.match(texts[0]) and " " in texts[0])


def _sums_up(cells: pd.Series, rows: pd.DataFrame, decimal: str) -> bool:
    """Tell whether `cells` are the sums, or the means, of the `rows`."""
    agreements = []
    for j, cell in cells.items():
        numbers = _numbers(pd.concat([rows[j], pd.Series([cell])]), decimal).replace([-np.inf, np.inf], np.nan)
        above, last = numbers.iloc[:-1].dropna(), numbers.iloc[-1]
        if np.isnan(last) or rows[j].isna().all():
            continue
        if above.empty:  # a count below words
            return True
        rounding = 0.5 / 10 ** len(np.format_float_positional(last).partition(".")[2])
        is_the_sum = abs(last - above.sum()) <= 0.002 * abs(last) + min(rounding, 0.01 * abs(last))
        if is_the_sum and abs(last) > 1.5 * above.abs().max() and len(above) > 2:  # no ordinary value could be so
            return True
        if above.nunique() > 1 or last != above.iloc[0]:
            is_the_mean = abs(last - above.mean()) <= min(rounding, above.std() / 4) + 1e-6 * abs(last)
            agreements.append(is_the_sum or is_the_mean)
    return sum(agreements) > len(agreements) / 2


def _numbers(column: pd.Series, decimal: str) -> pd.Series:
    if column.dtype.kind != "O":
        return column.astype(np.float64)
    cells = Cells(column, ())
    amounts, marks = find_amounts(cells.values)
    return cells.spread(parse_numbers(amounts, decimal if decimal in marks else marks[0]).astype(np.float64))


def _text(cell: object) -> str:
    return str(cell).strip(" \ufeff").removesuffix(".0")


def _name_rows(rows: pd.DataFrame, kind: str) -> list[str]:
    quoted = [_first_words(map(_text, cells.dropna())) for _, cells in rows.iloc[:_MOST_QUOTED].iterrows()]
    if len(rows) <= _MOST_QUOTED and all(quoted):
        return [f"a {kind} in data row {i + 1} ({words!r})" for i, words in zip(rows.index, quoted, strict=True)]
    example = f" such as {quoted[0]!r}" if quoted[0] else ""
    return [f"{count(len(rows), kind)}{example} ({data_rows(rows.index, _MOST_RANGES)})"]


def _first_words(cells: Iterable[str]) -> str:
    words = " ".join(" ".join(cells).split())
    return words if len(words) <= 40 else f"{words[:37]}..."
