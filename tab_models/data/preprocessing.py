"""From a data set's arrays to what a model takes. All that is learned comes from the training rows.

`DerivedFeatures` adds columns for timestamps and free text, and `Encoder` makes one matrix of all columns.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from tab_models.data.data import DictDataset, TensorInfo

if TYPE_CHECKING:
    import pandas as pd


MAX_ONE_HOT_LEVELS = 100

TEXT_DIMENSIONS = 30
_MOST_TEXTS_TO_FIT = 20_000
_TEXTS_AT_ONCE = 10_000
_SECONDS_A_DAY = 86_400
_EPOCH_WEEKDAY = 3  # 1970 began on a Thursday


class Encoder:
    """Maps rows to a matrix of the numeric columns, followed by the encoded categorical ones.

    Call it with any `DictDataset` of the same task. Numeric columns without a value in `train` are left out.

    Parameters
    ----------
    train : DictDataset
        The rows from which every statistic comes.
    categories : {"one-hot", "codes"}
        A category that is missing, or that `train` lacks, gets all zeros or code 0.
    numbers : {"raw", "filled", "standardised"}
        "raw" keeps NaN, and "filled" puts the median there. "standardised" then scales to mean 0 and variance 1.
    max_levels : int, optional
        Only so many of a column's most frequent categories are kept, and the rest count as missing.
        By default that is 100 for "one-hot", and all for "codes".
    shuffle_seed : int, optional
        Numbers the categories in a random order.
    dtype : type
        That of the matrix.
    """

    def __init__(
        self,
        train: DictDataset,
        *,
        categories: Literal["one-hot", "codes"],
        numbers: Literal["raw", "filled", "standardised"] = "raw",
        max_levels: int | None = None,
        shuffle_seed: int | None = None,
        dtype: type = np.float32,
    ) -> None:
        self._one_hot = categories == "one-hot"
        self._dtype = dtype
        self._numeric = np.flatnonzero(~np.isnan(train.x_cont).all(axis=0))
        self._medians = None if numbers == "raw" else _medians(train.x_cont[:, self._numeric])
        self._mean_and_std = None
        if numbers == "standardised":
            filled = self._numbers(train)
            std = np.where(np.ptp(filled, axis=0) > 0, filled.std(axis=0, dtype=np.float64), 1)
            self._mean_and_std = filled.mean(axis=0, dtype=np.float64), std
        limit = MAX_ONE_HOT_LEVELS if self._one_hot and max_levels is None else max_levels
        rng = None if shuffle_seed is None else np.random.default_rng(shuffle_seed)
        sizes = train.tensor_infos["x_cat"].cat_sizes
        self._code_tables = [_code_table(train.x_cat[:, j], size, limit, rng) for j, size in enumerate(sizes)]

    @property
    def categorical_columns(self) -> list[int]:
        """The positions of the columns that hold codes."""
        return [] if self._one_hot else [len(self._numeric) + j for j in range(len(self._code_tables))]

    def __call__(self, ds: DictDataset) -> np.ndarray:
        """Return the (rows, columns) matrix."""
        widths = [int(table.max()) if self._one_hot else 1 for table in self._code_tables]
        start = len(self._numeric)
        matrix: np.ndarray = np.zeros((len(ds), start + sum(widths)), dtype=self._dtype)
        matrix[:, :start] = self._numbers(ds)
        if self._mean_and_std is not None:
            mean, std = self._mean_and_std
            matrix[:, :start] -= mean
            matrix[:, :start] /= std
        for column, table, width in zip(ds.x_cat.T, self._code_tables, widths, strict=True):
            codes = table[column]
            if self._one_hot:
                known = np.flatnonzero(codes)
                matrix[known, start + codes[known] - 1] = 1
            else:
                matrix[:, start] = codes
            start += width
        return matrix

    def _numbers(self, ds: DictDataset) -> np.ndarray:
        values = ds.x_cont if len(self._numeric) == ds.x_cont.shape[1] else ds.x_cont[:, self._numeric]
        return values if self._medians is None else np.where(np.isnan(values), self._medians, values)


class DerivedFeatures:
    """Adds each timestamp's hour, weekday and season, and numbers for each free text, after a data set's columns."""

    def __init__(self, train: DictDataset, seed: int) -> None:
        names = train.column_names
        self._varying = {column.name for column in _calendar(train) if _varies(column.values)}
        self._texts = {name: _TextEncoder(column, seed) for name, column in _texts(train)}
        without_codes = self.texts_without_codes(train)
        self._kept = [j for j, name in enumerate(names.x_cat) if name not in without_codes]

    @staticmethod
    def texts_without_codes(train: DictDataset) -> list[str]:
        """A text that rarely repeats is of no use as a category."""
        names = train.column_names
        codes = dict(zip(names.x_cat, train.x_cat.T, strict=True))
        return [name for name in names.texts if train.table and len(np.unique(codes[name])) > len(train) / 2]

    @staticmethod
    def apply_to(ds: DictDataset) -> bool:
        return ds.local_times is not None or bool(ds.names and ds.names.texts)

    def __call__(self, ds: DictDataset) -> DictDataset:
        added = [column for column in _calendar(ds) if column.name in self._varying]
        for name, column in _texts(ds):
            added += [_Column(f"{name} ({i})", values) for i, values in enumerate(self._texts[name](column).T)]
        numbers = [column for column in added if not column.n_levels]
        categories = [column for column in added if column.n_levels]

        x_cont = np.column_stack([ds.x_cont, *(column.values.astype(ds.x_cont.dtype) for column in numbers)])
        codes = [np.nan_to_num(column.values + 1).astype(np.int32) for column in categories]
        x_cat = np.column_stack([ds.x_cat[:, self._kept], *codes])

        old = ds.column_names
        names = replace(
            old,
            x_cont=old.x_cont + [column.name for column in numbers],
            x_cat=[old.x_cat[j] for j in self._kept] + [column.name for column in categories],
            categories=[old.categories[j] for j in self._kept] + [list(range(c.n_levels)) for c in categories],
            timestamps=[],
            texts=[],
        )
        infos = {
            "x_cont": TensorInfo([len(names.x_cont)]),
            "x_cat": TensorInfo(cat_sizes=[len(levels) + 1 for levels in names.categories]),
        }
        tensors = ds.tensors | {"x_cont": x_cont, "x_cat": x_cat}
        return ds.changed(tensors=tensors, tensor_infos=ds.tensor_infos | infos, names=names, local_times=None)


def _medians(values: np.ndarray) -> np.ndarray:
    """Like `np.nanmedian` by column, which is ten times slower on a small table. The argument is sorted in place."""
    values.sort(axis=0)  # NaN goes last
    n_present, columns = np.count_nonzero(~np.isnan(values), axis=0), np.arange(values.shape[1])
    return values[(n_present - 1) // 2, columns] / 2 + values[n_present // 2, columns] / 2


def _code_table(codes: np.ndarray, size: int, limit: int | None, rng: np.random.Generator | None) -> np.ndarray:
    """Return the lookup table that renumbers the kept categories from 1, and sends the rest to 0."""
    counts = np.bincount(codes, minlength=size)
    seen = 1 + np.flatnonzero(counts[1:])
    kept = np.sort(seen[np.argsort(-counts[seen], kind="stable")[:limit]])
    table = np.zeros(len(counts), dtype=np.int64)
    table[kept if rng is None else rng.permutation(kept)] = np.arange(1, len(kept) + 1)
    return table


class _Column(NamedTuple):
    name: str
    values: np.ndarray
    n_levels: int = 0  # of a category, whose values count from 0


def _calendar(ds: DictDataset) -> Iterator[_Column]:
    """Each cycle is a number, which trees cut into spans, and a category, which lets a linear model bend."""
    if ds.local_times is None:
        return
    for name, seconds in zip(ds.column_names.timestamps, ds.local_times.T, strict=True):
        days, time_of_day = np.divmod(seconds, _SECONDS_A_DAY)
        hour = time_of_day / 3600
        weekday = (days + _EPOCH_WEEKDAY) % 7
        dates = np.nan_to_num(days).astype(np.int64).astype("datetime64[D]")
        day_of_year = days - dates.astype("datetime64[Y]").astype("datetime64[D]").astype(np.int64)
        month = np.where(np.isnan(days), np.nan, dates.astype("datetime64[M]").astype(np.int64) % 12)
        yield _Column(f"{name} (time of day)", hour)
        yield _Column(f"{name} (day of week)", weekday)
        yield _Column(f"{name} (day of year)", day_of_year)
        yield _Column(f"{name} (hour)", np.floor(hour), n_levels=24)
        yield _Column(f"{name} (weekday)", weekday, n_levels=7)
        yield _Column(f"{name} (month)", month, n_levels=12)


def _varies(values: np.ndarray) -> bool:
    return bool(np.fmax.reduce(values) > np.fmin.reduce(values))


def _texts(ds: DictDataset) -> list[tuple[str, pd.Series]]:
    names = ds.column_names.texts
    return list(ds.table.columns(names).items()) if names and ds.table else []


class _TextEncoder:
    """Latent semantic analysis: the main directions of the TF-IDF of groups of 3 and 4 letters."""

    def __init__(self, column: pd.Series, seed: int) -> None:
        from sklearn.decomposition import TruncatedSVD
        from sklearn.feature_extraction.text import TfidfVectorizer

        _, texts = _distinct(column)
        if len(texts) > _MOST_TEXTS_TO_FIT:
            texts = np.random.default_rng(seed).choice(texts, _MOST_TEXTS_TO_FIT, replace=False)
        self._tfidf = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), strip_accents="unicode", dtype=np.float32)
        self._svd = None
        if sum(bool(text.strip()) for text in texts) > 1:
            counts = self._tfidf.fit_transform(texts)
            if min(counts.shape) > 1:
                self._svd = TruncatedSVD(min(TEXT_DIMENSIONS, *counts.shape), random_state=seed).fit(counts)

    def __call__(self, column: pd.Series) -> np.ndarray:
        """Return (rows, dimensions). A gap counts as empty text."""
        if self._svd is None:
            return np.empty((len(column), 0))
        positions, texts = _distinct(column)
        batches = (texts[start : start + _TEXTS_AT_ONCE] for start in range(0, len(texts), _TEXTS_AT_ONCE))
        return np.concatenate([self._svd.transform(self._tfidf.transform(batch)) for batch in batches])[positions]


def _distinct(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's position among the different texts, and those. The last is the empty text, for gaps."""
    positions, texts = column.factorize()
    return positions, np.array([*map(str, texts), ""], dtype=object)
