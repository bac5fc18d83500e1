"""Rows below the header that are no data: empty ones, the header again, titles, notes and totals."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tab_bench.errors import count, some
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
    frame: pd.DataFrame, header: Sequence[str], decimal: str, n_short: int
) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of data, and name the others. `header` may be empty. The last `n_short` rows lack cells."""
    n_filled = _count_filled(frame)
    kinds = dict.fromkeys(range(len(frame) - n_short, len(frame)), "short row")  # by position
    kinds |= dict.fromkeys(np.flatnonzero(n_filled == 0).tolist(), "empty row")
    kinds |= dict.fromkeys(_lone_notes(frame, n_filled), "note")
    kinds |= dict.fromkeys(_repeats_of_the_header(frame, header), "repeated header")
    is_data = np.ones(len(frame), bool)
    is_data[list(kinds)] = False
    for row in np.flatnonzero(is_data)[1:][-_LAST_ROWS:].tolist():
        kind = _kind_of_late_row(frame, row, is_data[:row], decimal)
        if kind is not None:
            kinds[row], is_data[row] = kind, False
    if not kinds:
        return frame, []
    found = pd.Series(kinds).sort_index()
    dropped = [
        note for kind, rows in found.groupby(found, sort=False) for note in _name_rows(frame.iloc[rows.index], kind)
    ]
    strays, frame = frame[~is_data].select_dtypes(float), frame[is_data]
    for j in strays.columns[(strays % 1 != 0).any()]:  # those cells alone may have made floats of whole numbers
        if (frame[j] % 1 == 0).all():
            frame[j] = frame[j].astype(np.int64)
    return frame, dropped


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
        lone = column.reset_index(drop=True)[n_filled == 1].dropna()
        lone = lone[~lone.isin(column[n_filled > 1].unique())].astype(str)
        for row, text in (lone.drop_duplicates(keep=False) if is_narrow else lone).items():
            has_words = _WORD.search(text) and not re.match(r"\W*\d[\d.,]* ?\S+$", text)  # 12 kg is a value
            is_note = has_words and (not is_narrow or row > last_full_row or " " in text.strip())
            if is_note or _MARKED_NOTE.match(text) or _RULE.fullmatch(text):
                notes.append(row)
    return notes


def _kind_of_late_row(frame: pd.DataFrame, row: int, is_data_above: np.ndarray, decimal: str) -> str | None:
    cells = frame.iloc[row].dropna()
    label = _text(cells.iloc[0])
    is_summary = _SUMMARY.fullmatch(label)
    if not (is_summary or _NAMED_NOTE.match(label) or _MARKED_NOTE.match(label) or len(label.split()) > 2):
        return None
    labels = frame[cells.index[0]].iloc[:row][is_data_above].dropna().astype(str).str.strip()
    if is_summary and not (labels == label).any():
        is_summed = is_data_above & ~frame[cells.index[0]].iloc[:row].astype(str).str.contains("(?i)total").to_numpy()
        is_plainly_no_data = labels.str.contains(r"\d").all()  # it stands below numbers, dates or IDs
        if is_plainly_no_data or _sums_up(frame.iloc[: row + 1][cells.index[1:]][np.append(is_summed, True)], decimal):
            return "total or mean"
    return "note" if _is_a_note(frame.iloc[:row], is_data_above, cells, labels.iloc[:100]) else None


def _is_a_note(above: pd.DataFrame, is_data: np.ndarray, cells: pd.Series, labels: pd.Series) -> bool:
    """The commas of a note can spread it over as many cells as a row of data has."""
    texts = [_text(cell) for cell in cells]
    if any(_NAMED_NOTE.match(label) or _MARKED_NOTE.match(label) for label in labels):
        return False
    if len(cells) == above.shape[1] and len(labels) and labels.str.count(" ").median() > 2:  # free text may begin so
        return False
    if _NAMED_NOTE.match(texts[0]):
        return True
    columns = [above[j][is_data].dropna() for j in cells.index] if all(map(_WORD.search, texts)) else []
    if not columns or any((column == cell).any() for column, cell in zip(columns, cells, strict=True)):
        return False
    has_words_below_numbers = any(len(column) and _numbers(column.iloc[:100], ".").notna().all() for column in columns)
    return has_words_below_numbers or bool(_MARKED_NOTE.match(texts[0]) and " " in texts[0])


def _sums_up(rows: pd.DataFrame, decimal: str) -> bool:
    """Tell whether the last row has the sums, or the means, of the others."""
    agreements = []
    for _, column in rows.items():
        numbers = _numbers(column, decimal).replace([-np.inf, np.inf], np.nan)
        above, last = numbers.iloc[:-1].dropna(), numbers.iloc[-1]
        if np.isnan(last) or column.iloc[:-1].isna().all():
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
    """Rows are counted from 1, as in our other messages."""
    places = rows.index.to_numpy() + 1
    quoted = [_first_words(cells) for _, cells in rows.iloc[:_MOST_QUOTED].iterrows()]
    if len(rows) <= _MOST_QUOTED and all(quoted):
        return [f"a {kind} in data row {place} ({words!r})" for place, words in zip(places, quoted, strict=True)]
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    ranges = some([str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs], _MOST_RANGES)
    example = f" such as {quoted[0]!r}" if quoted[0] else ""
    return [f"{count(len(rows), kind)}{example} (data row{'s' * (len(rows) > 1)} {ranges})"]


def _first_words(cells: pd.Series) -> str:
    words = " ".join(" ".join(map(_text, cells.dropna())).split())
    return words if len(words) <= 40 else f"{words[:37]}..."
