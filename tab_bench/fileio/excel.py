"""A sheet of an Excel workbook, as CSV."""

import io
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tab_bench.errors import InputError, some, unknown
from tab_bench.fileio.aligned import as_csv
from tab_bench.fileio.unpacking import check_size, read_bytes

ENDINGS = (".xlsx", ".xlsm", ".xls")
_HEADER_ROWS, _MAX_CELLS = 100, 10**8


def sheet_as_csv(path: Path, sheet: str | None, key_column: str | None) -> str:
    """Without a name, take the one sheet that has `key_column`. Formulas give their stored values, and never run."""
    import openpyxl

    content = read_bytes(path)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("this workbook has the format of Excel 2003, or a password. Save it as a plain .xlsx.")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), len(content))
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which play no part
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            rows = list(_rows(_chosen({own.title: own for own in book.worksheets}, sheet, key_column)))
        _check_cells(len(rows) * (width := max(map(len, [[], *rows]))))
        return as_csv([*row, *[None] * (width - len(row))] for row in rows)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise InputError(f"cut, damaged or not an Excel workbook ({error}).") from error


def _chosen(sheets: dict[str, Any], name: str | None, key_column: str | None) -> Any:
    if name is not None:
        if name not in sheets:
            raise unknown("sheet", name, sheets)
        return sheets[name]
    tops = {
        title: {str(cell).strip().casefold() for row in itertools.islice(_rows(own), _HEADER_ROWS) for cell in row}
        for title, own in sheets.items()
    }
    filled = [title for title, cells in tops.items() if cells] or list(sheets)[:1]
    fitting = [title for title in filled if key_column is None or key_column.strip().casefold() in tops[title]]
    if len(fitting) > 1:
        raise InputError(f"the sheets {some(fitting)} could each hold the table. Choose one with --sheet.")
    return sheets[(fitting or filled)[0]]


def _rows(sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # programs often state them wrongly
    n_cells = 0
    for row in sheet.iter_rows(values_only=True):
        _check_cells(n_cells := n_cells + len(row) + 1)
        cells = list(row)
        while cells and cells[-1] is None:
            cells.pop()
        yield cells


def _check_cells(n: int) -> None:
    if n > _MAX_CELLS:
        raise InputError(f"the sheet has over {_MAX_CELLS:,} cells, which is the limit. Save it as CSV.")
