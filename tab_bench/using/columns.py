"""A task's columns as they were imported, and reading new rows into that same form."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from tab_bench.errors import InputError, about, some
from tab_bench.fileio.text_tables import distinct_names, find_column, folded
from tab_bench.importers.tables import as_frame
from tab_models.data.data import DictDataset, Table
from tab_models.data.frames import as_categorical, as_numbers, codes_among, encode_like, encode_table, with_target
from tab_models.data.schema import ColumnNames, Level
from tab_models.reading import MISSING_MARKS
from tab_models.reading.rules import Reading, choose_reading


@dataclass(frozen=True)
class TaskColumns:
    """All that a model in use keeps of its task. It holds no row."""

    names: ColumnNames  # with a reading for each column
    dtypes: Mapping[str, Any]  # of the imported table. A task that came as arrays has none.
    as_written: Collection[str]  # text that the import kept as it was, such as a DataFrame's "$1,200"

    @classmethod
    def of(cls, ds: DictDataset) -> Self:
        names = ds.column_names
        readings = {name: names.readings.get(name) or vars(_plain_reading(name, names)) for name in names.columns}
        names = replace(names, readings=readings)
        if ds.table is None:
            return cls(names, {}, ())
        table = ds.table.columns(names.columns)
        names = replace(names, categories=[_whole_levels(table, ds, j) for j in range(len(names.x_cat))])
        as_written = [name for name, column in table.items() if _is_unread(column, Reading(**readings[name]))]
        # The categories of a free text would be the texts themselves, and would hide each new one.
        texts = {name: np.dtype(object) for name in names.texts if table[name].dtype == "category"}
        return cls(names, table.dtypes.to_dict() | texts, as_written)

    def without_levels(self, columns: Collection[str]) -> Self:
        """Forget these columns' categories, which no model looks at."""
        levels = [[] if name in columns else known for name, known in self.levels.items()]
        return replace(self, names=replace(self.names, categories=levels))

    @property
    def levels(self) -> dict[str, list[Level]]:
        return dict(zip(self.names.x_cat, self.names.categories, strict=True))

    def reading(self, name: str) -> Reading:
        return Reading(**self.names.readings[name])

    def places_in(self, header: Sequence[str]) -> list[int]:
        """Return where each feature lies among these columns, or refuse those that are missing."""
        if any(map(is_unnamed, self.names.columns)):
            header = [_as_an_import_names(name, place, self.names.columns) for place, name in enumerate(header)]
        present = set(map(folded, header))
        missing = [repr(name) for name in self.names.columns if folded(name) not in present]
        if missing:
            noun = "column" if len(missing) == 1 else "columns"
            raise InputError(f"the model needs the {noun} {some(missing)}, which the table lacks.")
        place_of = {name: place for place, name in enumerate(header)}
        return [place_of[name if name in place_of else find_column(name, header)] for name in self.names.columns]

    def features_in(self, x: Any) -> pd.DataFrame:
        """Return the features in the task's order. A DataFrame's columns go by name, and an array's by position."""
        frame, columns = as_frame(x), self.names.columns
        is_positional = not hasattr(x, "columns") or (self.names.was_array and frame.shape[1] == len(columns))
        if not is_positional:
            frame = frame.iloc[:, self.places_in(distinct_names(list(map(str, frame.columns))))]
        elif frame.shape[1] != len(columns):
            raise InputError(f"X has {frame.shape[1]} columns without names, but the model needs {len(columns)}.")
        if frame.empty:
            raise InputError("the table has no rows.")
        features = frame.set_axis(columns, axis=1).reset_index(drop=True)
        for name in self.names.dates:
            if self.reading(name).kind == "number" and features[name].dtype.kind not in "iuf":
                with about(f"column {name!r}"):
                    features[name] = _as_days(features[name])
        return features

    def rows_to_predict(self, x: Any) -> DictDataset:
        features = self.features_in(x)
        ds = _without_infinity(encode_like(features, self.names))
        ds.table = Table(lambda names: self._as_imported(features[list(names or features)])) if self.dtypes else None
        return ds

    def rows_to_fit(self, x: Any, y: np.ndarray, labels: Sequence[Level]) -> DictDataset:
        """Read other training rows by the same rules. `y` has class numbers for the `labels`, or else values."""
        features, old = self.features_in(x), self.names
        readings = {name: self.reading(name) for name in old.columns}
        ds = encode_table(features, readings, texts=old.texts, categorical={*old.x_cat} - {*old.texts})
        ds = with_target(_without_infinity(ds), y, labels, old.target)
        ds.names, ds.table = replace(ds.column_names, was_array=old.was_array, layout=old.layout), None
        if self.dtypes:
            ds.table = Table.of(self._as_imported(features, adds_levels=True).assign(**{old.target: y}))
        return ds

    def _as_imported(self, features: pd.DataFrame, *, adds_levels: bool = False) -> pd.DataFrame:
        """Give the columns the values and dtypes that the user's estimator, or a text's encoder, was trained on."""
        columns, levels = {}, self.levels
        for name, values in features.items():
            with about(f"column {name!r}"):
                if name not in self.as_written:
                    values = self.reading(name).read(values)
                    if name in levels:
                        values = _spelled_as(values, levels[name])
                columns[name] = _with_dtype(values, self.dtypes[name], adds_levels=adds_levels)
        return pd.DataFrame(columns)


def is_unnamed(column: str) -> bool:
    """Tell whether the header had a blank for this column. An import and pandas each make up their own name."""
    return bool(re.fullmatch(r"(unnamed_|Unnamed: )\d+", column))


def _as_an_import_names(column: str, place: int, features: Collection[str]) -> str:
    if column in features or not (is_unnamed(column) or not column.strip()):
        return column
    return next((name for name in (f"unnamed_{place}", f"Unnamed: {place}") if name in features), column)


def _plain_reading(name: str, names: ColumnNames) -> Reading:
    """For a task that does not say how it was read."""
    if name in names.x_cat:
        return Reading("category")
    return Reading("truth" if names.dtypes.get(name) == "bool" else "number", MISSING_MARKS)


def _as_days(column: pd.Series) -> pd.Series:
    """A task of the first format has its dates as days, and does not say how they were spelled."""
    reading = choose_reading(column)
    return pd.Series(as_numbers(reading.read(column))) if reading.kind in ("date", "duration") else column


def _whole_levels(table: pd.DataFrame, ds: DictDataset, j: int) -> list[Level]:
    """A store only counts very many levels, and leaves their names to the table."""
    names = ds.column_names
    name, levels = names.x_cat[j], names.categories[j]
    if levels != list(range(1, len(levels) + 1)):
        return levels
    codes, first_rows = np.unique(ds.x_cat[:, j], return_index=True)
    cells = table[name].iloc[first_rows[codes > 0]]
    return as_categorical(Reading(**names.readings[name]).read(cells)).astype(object).tolist()


def _is_unread(column: pd.Series, reading: Reading) -> bool:
    is_text = column.dtype == "category" or infer_dtype(column) == "string"
    return is_text and not reading.read(column).equals(column)


def _spelled_as(values: pd.Series, levels: Sequence[Level]) -> pd.Series:
    """The postcode 1007 becomes `01007` again. A new category stays as it is."""
    categorical = as_categorical(values)
    codes = codes_among(categorical, levels)
    known = np.array([np.nan, *levels], dtype=object)[codes]
    return pd.Series(np.where(codes > 0, known, categorical.astype(object)), values.index, dtype=object)


def _with_dtype(values: pd.Series, dtype: Any, *, adds_levels: bool) -> pd.Series:
    if isinstance(dtype, pd.CategoricalDtype):
        values = values.astype(object)
        is_known = values.isin(dtype.categories)
        if adds_levels:
            dtype = pd.CategoricalDtype([*dtype.categories, *values[~is_known].dropna().unique()], dtype.ordered)
        return (values if adds_levels else values.where(is_known)).astype(dtype)
    if dtype.kind in "biu":
        numbers = values.astype(np.float64)
        has_room = (numbers.dropna() % 1 == 0).all() and not (values.hasnans and isinstance(dtype, np.dtype))
        if not has_room or (values.dropna().astype(dtype) != values.dropna()).any():
            return numbers
    return values.astype(dtype).where(values.notna()) if values.hasnans else values.astype(dtype)


def _without_infinity(ds: DictDataset) -> DictDataset:
    """An import makes it a missing value."""
    ds.x_cont[np.isinf(ds.x_cont)] = np.nan
    return ds
