"""The cells of delimited text, as pandas parses them."""

import re
import warnings
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from tab_bench.data.importers.options import ReadOptions
from tab_bench.errors import InputError, some, warn
from tab_bench.fileio.text import DelimitedText, find_column

ONLY_SEPARATORS = r"[,;|\s]*"


def require_target(table: DelimitedText, target: str, options: ReadOptions) -> None:
    numbers = pd.to_numeric(pd.Series(table.header).str.replace(",", "."), errors="coerce")
    may_be_data, hint = options.header and numbers.notna().mean() > 0.5, "If the first row is data, give --no-header."
    try:
        found = find_column(target, table.header)
    except InputError as error:
        raise InputError(f"{error} {hint}" if may_be_data else str(error)) from None
    is_in_order = (numbers.dropna().diff().dropna() > 0).all() and (numbers.dropna() % 1 == 0).all()
    if may_be_data and not is_in_order and np.isfinite(numbers[table.header.index(found)]):
        raise InputError(f"the first row holds numbers, not names. {hint}")


def parse_cells(
    tables: Sequence[DelimitedText], options: ReadOptions, as_text: Collection[int], as_written: Collection[int]
) -> pd.DataFrame:
    parts = []
    for table in tables:
        places = _places(table.header, tables[0].header)
        names = [*places, *range(len(places), max(map(len, table.sample)))]
        clashes = options.decimal == table.separator
        body, n_above = table.body()
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                part = pd.read_csv(
                    body,
                    skiprows=n_above,
                    compression=None,
                    sep=table.separator,
                    names=names,
                    dtype=object if clashes else dict.fromkeys(as_text, object) or None,
                    decimal="." if clashes else options.decimal or ".",
                    na_values={j: [""] if j in as_written else ["", *options.marks] for j in names},
                    keep_default_na=False,
                    skipinitialspace=table.source.may_be_padded,  # it takes a third longer
                )
        except UnicodeDecodeError as error:
            raise InputError(table.source.why_unreadable) from error
        except pd.errors.ParserError as error:
            cause = str(error).rpartition("error: ")[2].strip()
            raise InputError(
                f"the rows do not form a table: {cause}{', counting from below the header' * (not n_above)}."
            ) from error
        parts.append(_without_short_ending(part, table))
    return parts[0] if len(parts) == 1 else pd.concat(parts, keys=range(len(parts)))


def _places(header: list[str], first: list[str]) -> list[int]:
    """Return where each column of a further file lies in the first one."""
    own, known = ([name.casefold() for name in names] for names in (header, first))
    if own == known:
        return list(range(len(own)))
    if sorted(own) != sorted(known) or len({*own}) < len(own):
        raise InputError(f"the files have other columns: {some(sorted({*header} ^ {*first}) or header)}.")
    return [known.index(name) for name in own]


def _without_short_ending(part: pd.DataFrame, table: DelimitedText) -> pd.DataFrame:
    """pandas fills short rows with gaps. At the end of an even table they are notes, or the file is cut."""
    width = max((j + 1 for j, name in enumerate(table.header) if not re.fullmatch(ONLY_SEPARATORS, name)), default=1)
    if not part.iloc[:, width - 1].isna().any() or table.n_separators() == len(part) * (len(table.header) - 1):
        return part
    rows = [(line, len(cells)) for line, cells in table.rows() if line > table.n_lines_above]
    n_even = max((i + 1 for i, (_, length) in enumerate(rows) if length >= width), default=0)
    if not n_even or any(1 < length < width for _, length in rows[:n_even]):
        short = [str(line) for line, length in rows if 1 < length < width]
        warn(f"these lines have fewer cells than the header, so their last ones are missing: {some(short)}.")
    elif n_even < len(rows) and (width == 2 or any(length > 1 for _, length in rows[n_even:])):
        warn(
            f"dropped the rows from line {rows[n_even][0]} on, which are too short. Are they notes, or is the file cut?"
        )
        return part.iloc[: np.flatnonzero(~are_empty(part))[n_even - len(rows)]]
    return part


def are_empty(frame: pd.DataFrame) -> np.ndarray:
    is_empty = np.ones(len(frame), bool)
    for _, cells in frame.items():
        if not (is_empty := is_empty & cells.isna().to_numpy()).any():
            break
    return is_empty
