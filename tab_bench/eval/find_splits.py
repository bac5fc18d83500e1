"""Recovering the split fractions and caps of a result from pytabkit, which stores none of them.

Whatever they were, the non-test rows are a prefix of one known shuffle, the test rows follow them, and the training
rows are a prefix of a second shuffle. Some metrics are means over rows, so running sums show where each part ends.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tab_bench.run.metrics_file import ValueKey
from tab_models.data.data import DictDataset
from tab_models.data.splits import Split, Splitter, shuffle_trainval
from tab_models.data.torch_order import randperm
from tab_models.metrics import classification, regression

_N_GUESSES = 4


class RowMeans:
    """Each row's losses (rows, metrics) under one fold's model, and their stored means over that fold's parts."""

    def __init__(
        self, values: Mapping[ValueKey, float], predictions: np.ndarray, ds: DictDataset, fold: int = 0
    ) -> None:
        if ds.get_n_classes():
            losses = classification.Scored(predictions[fold], ds.y[:, 0]).row_losses()
        else:
            losses = regression.Scored(predictions[fold], ds.y).row_losses()
        names = [name for name in losses if np.isfinite(values.get(("cv", "test", "1", str(fold), name), np.nan))]
        self.is_telling = bool(set(names) - {"class_error"})  # error counts agree by chance on too many row sets
        self.losses = np.array([losses[name] for name in names], dtype=np.float64).reshape(len(names), len(ds)).T
        powers = np.array([2 if name == "rmse" else 1 for name in names])
        self.train, self.val, self.test = (
            np.array([values["cv", part, "1", str(fold), name] for name in names]) ** powers
            for part in ("train", "val", "test")
        )

    def add_up(self, split: Split, fold: int) -> bool:
        """Tell whether the stored means fit the fold's rows as a whole, whichever of them were the validation rows."""
        train, val, _ = split.folds[fold]
        assert val is not None
        total = self.losses[train].sum(axis=0) + self.losses[val].sum(axis=0)
        return self.is_telling and np.allclose(len(train) * self.train + len(val) * self.val, total, rtol=1e-5)


def guess_splitters(means: RowMeans, ds: DictDataset, index: int, default: Splitter) -> Iterator[Splitter]:
    """Yield the sizes of train, validation and test that best explain the stored means, most likely first."""
    order = randperm(len(ds), index)
    shuffled = means.losses[order]
    sizes = np.arange(2, len(ds))[:, None]  # of trainval
    heads = np.cumsum(shuffled, axis=0)[1:-1]
    tails = np.cumsum(shuffled[::-1], axis=0)[::-1][2:]
    if default.n_cv > 1:
        n_train = sizes - sizes // default.n_cv
    else:
        weights = (means.train - means.val) / np.square(means.train + means.val + 1e-30)
        fitted = (heads - sizes * means.val) @ weights / ((means.train - means.val) @ weights + 1e-300)
        n_train = np.rint(fitted)[:, None].clip(1, sizes - 1)
    by_trainval = _distance(heads, n_train * means.train + (sizes - n_train) * means.val)
    by_test = _distance(tails / (len(ds) - sizes), means.test)  # holds only if the test rows were not capped
    best = np.column_stack([np.argsort(by_test)[:_N_GUESSES], np.argsort(by_trainval)[:_N_GUESSES]]).ravel() + 2
    for n_trainval in dict.fromkeys([default.n_trainval, *best.tolist()]):
        trainval = means.losses[shuffle_trainval(order[:n_trainval], len(ds), index)]
        as_train = _distance(_running_means(trainval)[:-1], means.train)
        as_val = _distance(_running_means(trainval[::-1])[::-1][1:], means.val)
        as_test = _distance(_running_means(shuffled[n_trainval:]), means.test)
        for n_test in dict.fromkeys([len(as_test), *(np.argsort(as_test)[:2] + 1).tolist()]):
            if as_test[n_test - 1] < 1e-3 and n_trainval >= default.n_cv:
                for size in np.argsort(as_train + as_val)[: 2 if default.n_cv == 1 else 1]:
                    yield replace(default, n_trainval=n_trainval, n_test=n_test, n_train=int(size) + 1)


def _running_means(losses: np.ndarray) -> np.ndarray:
    return np.cumsum(losses, axis=0) / np.arange(1, len(losses) + 1)[:, None]


def _distance(found: np.ndarray, stored: np.ndarray) -> np.ndarray:
    return (np.abs(found - stored) / (np.abs(stored) + 1e-4)).sum(axis=1)
