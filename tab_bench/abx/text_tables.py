"""Millions of rows of labels and numbers as delimited text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tab_bench.abx.items import Column
from tab_bench.abx.outputs import PathLike
from tab_bench.fileio.outputs import staged_file
from tab_bench.tables import spreadsheet_text

_ROWS = 1 << 16
# Labels such as SAMPA's @ and @U or the noise mark +NSN+ compute nothing in a spreadsheet, and scripts look for them.
_HARMLESS = re.compile(r"=|[-+@][\w:@`~\\.]*\+?")


def write_chunks(path: PathLike, chunks: Iterable[bytes]) -> None:
    with staged_file(Path(path)) as staged, staged.open("wb") as file:
        file.writelines(chunks)


def table_chunks(
    header: Sequence[str], labels: Sequence[Column], numbers: Sequence[np.ndarray], order: np.ndarray, separator: str
) -> Iterator[bytes]:
    """Yield the header, and then the rows in `order`. NaN is an empty cell."""
    texts = [np.array([_cell(level, separator) for level in column.levels], object) for column in labels]
    yield separator.join(_cell(name, separator) for name in header).encode() + b"\n"
    for start in range(0, len(order), _ROWS):
        rows = order[start : start + _ROWS]
        cells = [text[column.codes[rows]] for text, column in zip(texts, labels, strict=True)]
        for column in numbers:  # few are distinct, and printing floats is slow
            distinct, inverse = np.unique(column[rows], return_inverse=True)
            cells.append(np.array([repr(n).replace("nan", "") for n in distinct.tolist()], object)[inverse])
        yield "\n".join(map(separator.join, zip(*cells, strict=True))).encode() + b"\n"


def _cell(value: object, separator: str) -> str:
    if not isinstance(value, str):
        return str(value)
    text = value if _HARMLESS.fullmatch(value) else spreadsheet_text(value)
    needs_quotes = re.search('^"|[\t\r\n]' if separator == "\t" else '[",\r\n]', text)
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text
