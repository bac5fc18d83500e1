"""From rows to a network's inputs. Every statistic comes from the training rows."""

from typing import Protocol

import numpy as np

from tab_models.data.data import DictDataset
from tab_models.data.preprocessing import Encoder

MAX_ONE_HOT_LEVELS = 1000  # rarer categories count as missing
_LARGEST = 1e18  # the square of this still fits a float32


class Inputs(Protocol):
    def __call__(self, ds: DictDataset, /) -> tuple[np.ndarray, np.ndarray]:
        """Return float32 values, and the int64 codes of the categories that are embedded."""


class _Columns:
    """Numbers with the median for gaps, a flag for each column that had gaps in training, and codes from 1."""

    def __init__(self, train: DictDataset, max_levels: int | None) -> None:
        self._encoder = Encoder(train, categories="codes", max_levels=max_levels)
        matrix = self._encoder(train)
        self._n_numbers = matrix.shape[1] - train.x_cat.shape[1]
        numbers = matrix[:, : self._n_numbers]
        self._medians = np.nanmedian(numbers, axis=0) if self._n_numbers else np.empty(0, np.float32)
        self._flagged = np.isnan(numbers).any(axis=0)
        self.n_levels = matrix[:, self._n_numbers :].max(axis=0).astype(int)

    def __call__(self, ds: DictDataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        numbers, codes = np.hsplit(self._encoder(ds), [self._n_numbers])
        is_gap = np.isnan(numbers)
        return np.where(is_gap, self._medians, numbers), is_gap[:, self._flagged], codes.astype(np.int64)


def _one_hot(codes: np.ndarray, n_levels: int) -> np.ndarray:
    return codes[:, None] == np.arange(1, n_levels + 1)


class RobustInputs:
    """RealMLP's. The first `n_numbers` values are the numeric columns."""

    def __init__(self, train: DictDataset, max_encoded_levels: int | None) -> None:
        self._columns = _Columns(train, MAX_ONE_HOT_LEVELS if max_encoded_levels is None else None)
        self._is_embedded = self._columns.n_levels > (np.inf if max_encoded_levels is None else max_encoded_levels)
        self.embedded_sizes = (self._columns.n_levels[self._is_embedded] + 1).tolist()
        values, _, self.n_numbers = self._unscaled(train)
        quantiles = [np.quantile(column.astype(np.float64), [0, 0.25, 0.5, 0.75, 1]) for column in values.T]
        least, low, median, high, most = np.reshape(quantiles, (-1, 5)).T
        spread = np.where(high > low, high - low, (most - least) / 2)
        self._medians = median.astype(np.float32)
        self._factors = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-30).astype(np.float32)

    def __call__(self, ds: DictDataset) -> tuple[np.ndarray, np.ndarray]:
        values, codes, _ = self._unscaled(ds)
        with np.errstate(over="ignore"):
            values -= self._medians
            np.multiply(np.nan_to_num(values, copy=False), self._factors, out=values)
        values.clip(-_LARGEST, _LARGEST, out=values)
        values /= np.sqrt(1 + (values / 3) ** 2)  # a smooth clip to (-3, 3)
        return values, codes

    def _unscaled(self, ds: DictDataset) -> tuple[np.ndarray, np.ndarray, int]:
        numbers, flags, codes = self._columns(ds)
        parts = [numbers, flags]
        for j in np.flatnonzero(~self._is_embedded):
            n_levels = self._columns.n_levels[j]
            signs = {1: [-1, 1], 2: [0, 1, -1]}.get(n_levels)  # one input is enough for up to two levels
            parts.append(np.array(signs)[codes[:, [j]]] if signs else _one_hot(codes[:, j], n_levels))
        return np.hstack(parts, dtype=np.float32), codes[:, self._is_embedded], numbers.shape[1]


class QuantileInputs:
    """TabM's. `widths` says how many values each column gives. The first `n_numbers` are the numbers."""

    def __init__(self, train: DictDataset, seed: int) -> None:
        from sklearn.preprocessing import QuantileTransformer

        self._columns = _Columns(train, MAX_ONE_HOT_LEVELS)
        numbers, flags, _ = self._columns(train)
        self._varies = numbers.min(axis=0) < numbers.max(axis=0)
        numbers = numbers[:, self._varies].astype(np.float64)
        noise = 1e-3 / np.maximum(numbers.std(axis=0), 1e-3) * np.random.default_rng(seed).normal(size=numbers.shape)
        n_quantiles = min(int(np.clip(len(train) // 30, 10, 1000)), len(train))
        self._quantiles = QuantileTransformer(n_quantiles=n_quantiles, output_distribution="normal", subsample=None)
        if self._varies.any():
            self._quantiles.fit(numbers + noise)
        self.n_numbers = numbers.shape[1]
        self.widths = [1] * (self.n_numbers + flags.shape[1]) + self._columns.n_levels.tolist()

    def __call__(self, ds: DictDataset) -> tuple[np.ndarray, np.ndarray]:
        numbers, flags, codes = self._columns(ds)
        parts = [np.asarray(self._quantiles.transform(numbers[:, self._varies]))] if self._varies.any() else []
        parts += [flags, *map(_one_hot, codes.T, self._columns.n_levels)]
        return np.hstack(parts, dtype=np.float32), codes[:, :0]
