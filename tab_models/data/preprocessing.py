"""Turning a data set into one matrix. Every statistic comes from the rows given to the constructor."""

from typing import Literal

import numpy as np

from tab_models.data.data import DictDataset

MAX_ONE_HOT_LEVELS = 100


class Encoder:
    """Maps rows to a matrix of the numeric columns, followed by the encoded categorical ones.

    A category that is missing, unseen in `train`, or outside its column's `max_levels` most frequent ones gets
    code 0, or all zeros when one-hot. Numeric columns without any value in `train` are left out.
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
        widths = [int(table.max()) if self._one_hot else 1 for table in self._code_tables]
        start = len(self._numeric)
        matrix: np.ndarray = np.zeros((len(ds), start + sum(widths)), dtype=self._dtype)
        matrix[:, :start] = self._numbers(ds)
        if self._mean_and_std is not None:
            matrix[:, :start] -= self._mean_and_std[0]
            matrix[:, :start] /= self._mean_and_std[1]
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
