"""Recovering the split fractions and caps of a result from pytabkit, which stores none of them.

Whatever they were, the non-test rows are a prefix of one known shuffle, the test rows follow them, and the training
rows are a prefix of a second shuffle. Some metrics are means over rows, so running sums show where each part ends.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import ceil

import numpy as np

from tab_bench.store.metrics_file import ValueKey
from tab_models.data.data import DictDataset
from tab_models.data.splits import Split, Splitter, shuffle_trainval
from tab_models.data.torch_order import randperm
from tab_models.metrics import classification, regression

_MAX_GUESSES = 64
_FITS = 2e-5  # float32 means agree with ours to about this share


class RowMeans:
    """Each row's losses (rows, metrics) under one fold's model, and their stored means over that fold's parts."""

    def __init__(
        self, values: Mapping[ValueKey, float], predictions: np.ndarray, ds: DictDataset, fold: int = 0
    ) -> None:
        if ds.get_n_classes():
            losses = classification.Scored(predictions[fold], ds.y[:, 0]).row_losses()
        else:
            losses = regression.Scored(predictions[fold], ds.y).row_losses()
        self.names = [name for name in losses if np.isfinite(values.get(("cv", "test", "1", str(fold), name), np.nan))]
        self.losses = np.array([losses[name] for name in self.names], dtype=np.float64).reshape(-1, len(ds)).T
        powers = np.array([2 if name == "rmse" else 1 for name in self.names])
        self.train, self.val, self.test = (
            np.array([values["cv", part, "1", str(fold), name] for name in self.names]) ** powers
            for part in ("train", "val", "test")
        )

    def add_up(self, split: Split, fold: int) -> bool:
        """Tell whether the stored means fit the fold's rows as a whole, whichever of them were the validation rows."""
        train, val, _ = split.folds[fold]
        assert val is not None
        total = self.losses[train].sum(axis=0) + self.losses[val].sum(axis=0)
        return np.allclose(len(train) * self.train + len(val) * self.val, total, rtol=_FITS)


class SizeSearch:
    """Guesses the sizes of train, validation and test from the stored means of a random split."""

    def __init__(self, means: RowMeans, index: int, default: Splitter) -> None:
        self._means, self._index, self._default = means, index, default
        self._order = randperm(len(means.losses), index)
        self._shuffled = means.losses[self._order]
        by_trainval = self._trainval_distances()
        by_test = _distance(
            _running_means(self._shuffled[::-1])[::-1][2:], means.test
        )  # unless the test rows were capped
        n_fitting = np.count_nonzero(by_trainval < _FITS)
        # A model with few different outputs can fit more sizes than are worth trying. A miss then proves nothing.
        self.is_conclusive = n_fitting <= _MAX_GUESSES
        best = [*np.argsort(by_test)[:2], *np.argsort(by_trainval)[: np.clip(n_fitting, 2, _MAX_GUESSES)]]
        self._trainval_sizes = list(dict.fromkeys([default.n_trainval, *(int(i) + 2 for i in best)]))

    def __iter__(self) -> Iterator[Splitter]:
        means, n_cv = self._means, self._default.n_cv
        for n_trainval in self._trainval_sizes:
            as_test = _distance(_running_means(self._shuffled[n_trainval:]), means.test)
            test_sizes = _best_sizes(as_test, preferred=len(as_test))
            if not test_sizes or n_trainval < n_cv:
                continue
            train_sizes = [self._default.n_train]
            if n_cv == 1:
                rows = means.losses[shuffle_trainval(self._order[:n_trainval], len(self._order), self._index)]
                as_train = _distance(_running_means(rows)[:-1], means.train)
                as_val = _distance(_running_means(rows[::-1])[::-1][1:], means.val)
                train_sizes = _best_sizes(as_train + as_val, preferred=ceil(0.75 * n_trainval))
            for n_test, n_train in itertools.product(test_sizes, train_sizes):
                yield replace(self._default, n_trainval=n_trainval, n_test=n_test, n_train=n_train)

    def _trainval_distances(self) -> np.ndarray:
        """For each size of trainval from 2, how badly the train and validation means add up to its total."""
        means = self._means
        sizes = np.arange(2, len(self._order))[:, None]
        totals = np.cumsum(self._shuffled, axis=0)[1:-1]
        n_train, is_exact = sizes - sizes // self._default.n_cv, np.ones(len(sizes), dtype=bool)
        if self._default.n_cv == 1:
            scale = np.abs(means.train) + np.abs(means.val) + 1e-30
            gap = (means.train - means.val) / scale
            fitted = (totals - sizes * means.val) / scale @ gap / (gap @ gap + 1e-300)
            n_train, is_exact = np.rint(fitted)[:, None].clip(1, sizes - 1), sizes[:, 0] * 1e-6 < np.abs(gap).max()
        distances = _distance(totals, n_train * means.train + (sizes - n_train) * means.val)
        if "class_error" in means.names:  # an error rate times its rows is a whole number
            mistakes = n_train[:, 0] * means.train[means.names.index("class_error")]
            distances += is_exact * (np.abs(mistakes - np.rint(mistakes)) - 1e-6 * mistakes).clip(min=0)
        return distances


def _best_sizes(distances: np.ndarray, preferred: int) -> list[int]:
    """Return the few sizes, counted from 1, whose means come closest, if they come close at all."""
    sizes = dict.fromkeys([preferred, *(np.argsort(distances)[:4] + 1).tolist()])
    return [size for size in sizes if 0 < size <= len(distances) and distances[size - 1] < 50 * _FITS]


def _running_means(losses: np.ndarray) -> np.ndarray:
    return np.cumsum(losses, axis=0) / np.arange(1, len(losses) + 1)[:, None]


def _distance(found: np.ndarray, stored: np.ndarray) -> np.ndarray:
    return (np.abs(found - stored) / (np.abs(stored) + 1e-4)).sum(axis=1)
