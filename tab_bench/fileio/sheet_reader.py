"""A program that reads a workbook from its input, and prints JSON: each sheet's name, and its cells parted by tabs.

It runs apart from us, since calamine aborts its process on some damaged files, and where memory runs out.
"""

import csv
import datetime
import io
import json
import sys

import python_calamine


def _sheet_as_text(sheet: python_calamine.CalamineSheet) -> str:
    text = io.StringIO()
    margin = [""] * sheet.start[1] if sheet.start else []  # calamine leaves out the empty columns on the left
    rows = ([*margin, *map(_as_typed, row)] for row in sheet.iter_rows())
    csv.writer(text, delimiter="\t").writerows(rows)
    return text.getvalue()


def _as_typed(cell: object) -> object:
    """Calamine gives 1.0 for 1, and a date for a time at midnight."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**63:
        return int(cell)
    return f"{cell} 00:00:00" if type(cell) is datetime.date else cell


if __name__ == "__main__":
    book = python_calamine.load_workbook(io.BytesIO(sys.stdin.buffer.read()))
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == python_calamine.SheetTypeEnum.WorkSheet]
    wanted = sys.argv[1:] or names
    print(json.dumps({name: _sheet_as_text(book.get_sheet_by_name(name)) if name in wanted else "" for name in names}))
