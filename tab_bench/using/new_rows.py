"""A file of new rows for a model. Nothing about its cells is guessed: they are read by the rules of the import."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from tab_bench.errors import InputError, some, warn
from tab_bench.fileio.text_tables import DelimitedText
from tab_bench.fileio.user_files import read_bytes, require_file
from tab_bench.importers.options import ReadOptions
from tab_bench.importers.stray_rows import without_stray_rows
from tab_bench.importers.tables import format_of, read_typed
from tab_bench.using.columns import TaskColumns, is_unnamed
from tab_models.reading import MISSING_MARKS


class NewRows:
    """`features` has one row for each row of the file, in its order."""

    def __init__(self, path: Path, columns: TaskColumns, given: ReadOptions) -> None:
        require_file(path)
        self._columns, self._layout = columns, columns.names.layout
        self._file: DelimitedText | None = None
        options = replace(given, encoding=given.encoding or self._encoding_of(path))
        if format_of(path) in ("text", "workbook"):
            self._has_header = given.header and "width" not in self._layout
            self._file, places = self._find_table(path, options)
            self._cells = self._read_cells(self._file, places)
            self.features = pd.DataFrame({name: self._as_typed(name, self._cells[j]) for j, name in places.items()})
        else:
            self.features = columns.features_in(read_typed(path, options, may_have_one_row=True))

    def rows_of_data(self) -> tuple[pd.DataFrame, list[str]]:
        """Return the features without what an import would drop, such as notes and totals, and name those rows."""
        if self._file is None:
            return self.features, []
        header = self._file.written_header if self._has_header else []
        kept, dropped = without_stray_rows(
            replace(self._file, titles=[], has_row_names=False), self._cells, header, "."
        )
        return self.features.loc[kept.index], dropped

    def _encoding_of(self, path: Path) -> str | None:
        """A code page that the import was given still holds, unless the file is in UTF-8."""
        if "encoding" in self._layout and path.is_file():
            with suppress(UnicodeError):
                read_bytes(path).decode()
                return None
        return self._layout.get("encoding")

    def _find_table(self, path: Path, options: ReadOptions) -> tuple[DelimitedText, dict[int, str]]:
        """Try the import's separator and sheet first. Return the table, and each feature by its place in that."""
        imported = {name: self._layout[name] for name in ("separator", "sheet") if name in self._layout}
        as_imported = replace(options, **{name: getattr(options, name) or value for name, value in imported.items()})
        if as_imported != options:
            with suppress(InputError):
                return self._open(path, as_imported)
        return self._open(path, options)

    def _open(self, path: Path, options: ReadOptions) -> tuple[DelimitedText, dict[int, str]]:
        features = self._columns.names.columns
        key_column = min(features, key=is_unnamed) if self._has_header else None
        file = DelimitedText.read(path, key_column, options.separator, options.sheet, options.encoding)
        places = self._columns.places_in(file.header) if self._has_header else self._places_by_number(file)
        if not file.sample:
            raise InputError("the table has no rows.")
        return file, dict(zip(places, features, strict=True))

    def _places_by_number(self, file: DelimitedText) -> list[int]:
        """Without a header, the number of columns tells whether the target and the unused ones are there."""
        names = self._columns.names
        filled = [j for row in file.sample for j, cell in enumerate(row) if cell]
        widths = range(len(file.header), max(filled), -1)  # lines may end with a separator, or with missing values
        forms = {len(names.columns): list(range(len(names.columns)))}
        if all(name.isdecimal() for name in (*names.columns, names.target)):
            places, target = list(map(int, names.columns)), int(names.target)
            width = self._layout.get("width", max(*places, target) + 1)
            forms |= {width - 1: [j - (j > target) for j in places], width: places}
        for width in widths:
            if width in forms:
                return forms[width]
        expected = " or ".join(map(str, sorted(forms, reverse=True)))
        raise InputError(f"it has {len(file.header)} columns without a header, but the model takes {expected}.")

    def _read_cells(self, file: DelimitedText, places: dict[int, str]) -> pd.DataFrame:
        """Return all columns by number. Only plain numbers are left to pandas, and the rest stays text."""
        width = len(file.header)
        numbers = range(max(map(len, [file.header, *file.sample])))
        readings = {j: self._columns.reading(name) for j, name in places.items()}
        # A sheet's numbers have a decimal point, whatever the import's text had.
        plain = {j for j, rule in readings.items() if rule.kind == "number" and (rule.decimal == "." or file.is_sheet)}
        options: dict[str, Any] = {
            "dtype": {j: str for j in numbers if j not in plain},
            "na_values": {j: ["", *readings[j].missing] if j in plain else [""] for j in numbers},
            "skip_blank_lines": width > 1,  # in one column, a blank line is a row with a missing value
        }
        cells = file.read_csv(list(numbers), **options).reset_index(drop=True)
        beyond = cells.iloc[:, width:].dropna(how="all")
        if len(beyond):
            raise InputError(f"data row {beyond.index[0] + 1} has more cells than the others.")
        if cells[max(places)].hasnans and not file.is_even(len(cells)):
            short = list(_short_lines(file, max(places)))
            if short:
                warn(f"these lines have fewer cells than the others, so their last ones are missing: {some(short)}.")
        return cells.iloc[:, :width]

    def _as_typed(self, name: str, cells: pd.Series) -> pd.Series:
        """Undo what text does to categories: it spells gaps as words, and hides numbers that have replaced words."""
        levels = self._columns.levels.get(name)
        if not levels or name in self._columns.names.texts:
            return cells
        if not any(isinstance(level, str) for level in levels):
            return cells.mask(cells.str.strip().isin(MISSING_MARKS))
        numbers = pd.to_numeric(cells.mask(cells.isin(self._columns.reading(name).missing)).dropna(), errors="coerce")
        if numbers.notna().all() and pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").isna().all():
            return numbers.reindex(cells.index)
        return cells


def _short_lines(file: DelimitedText, last_place: int) -> Iterator[str]:
    return (str(line) for line, cells in file.rows() if len(cells) <= last_place)
