"""Train, validation and test rows, and the seeds that go with them. All equal pytabkit's."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np

from tab_models.data.data import DictDataset
from tab_models.data.torch_order import argsort, randperm


class Fold(NamedTuple):
    """The row numbers and the seed of one fit. A refit has no validation rows."""

    train: np.ndarray
    val: np.ndarray | None
    seed: int


@dataclass(frozen=True)
class Split:
    """One set of test rows, with the folds and refits that are made from the other rows."""

    test: np.ndarray
    folds: list[Fold]
    refits: list[Fold]


def combine_seeds(a: int, b: int) -> int:
    return int(np.random.default_rng(a).integers(0, 2**24)) + b


def shuffle_trainval(trainval: np.ndarray, n_samples: int, index: int) -> np.ndarray:
    """Return the non-test rows of split `index` in the order from which its folds are cut."""
    return trainval[randperm(len(trainval), combine_seeds(n_samples, index))]


@dataclass(frozen=True, kw_only=True)
class Splitter:
    """How many rows of a task go where. The rows themselves follow from the split's index."""

    n_trainval: int
    n_test: int
    n_train: int  # of a holdout; k folds ignore it
    n_cv: int = 1
    n_refit: int = 0
    shuffle: bool = True  # otherwise the test rows are the last ones, in every split

    @classmethod
    def random(
        cls,
        n_samples: int,
        *,
        trainval_fraction: float = 0.8,
        train_fraction: float = 0.75,
        max_trainval_samples: int | None = None,
        max_test_samples: int | None = None,
        n_cv: int = 1,
        n_refit: int = 0,
    ) -> "Splitter":
        """Return pytabkit's `random-split`. Rows beyond `max_trainval_samples` go to the test set."""
        n_trainval = min(ceil(trainval_fraction * n_samples), max_trainval_samples or n_samples)
        n_test = min(n_samples - n_trainval, max_test_samples or n_samples)
        n_train = ceil(train_fraction * n_trainval)
        return cls(n_trainval=n_trainval, n_test=n_test, n_train=n_train, n_cv=n_cv, n_refit=n_refit)

    @classmethod
    def default(cls, n_samples: int, first_test_row: int, *, n_cv: int = 1, n_refit: int = 0) -> "Splitter":
        """Return pytabkit's `default-split`, which takes no fractions or caps."""
        return cls(
            n_trainval=first_test_row,
            n_test=n_samples - first_test_row,
            n_train=ceil(0.75 * first_test_row),
            n_cv=n_cv,
            n_refit=n_refit,
            shuffle=False,
        )

    @property
    def n_val(self) -> int:
        return self.n_trainval - self.n_train if self.n_cv == 1 else self.n_trainval // self.n_cv

    def split(self, ds: DictDataset, index: int) -> Split:
        order = randperm(len(ds), index) if self.shuffle else np.arange(len(ds))
        trainval, test = order[: self.n_trainval], order[self.n_trainval :][: self.n_test]
        folds = random_folds(ds, index, trainval, self.n_train, self.n_cv)
        return seeded(len(ds), index, trainval, test, folds, self.n_refit)


def random_folds(
    ds: DictDataset, index: int, trainval: np.ndarray, n_train: int, n_cv: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the training and validation rows of a holdout, or of folds that are stratified by class."""
    rows = shuffle_trainval(trainval, len(ds), index)
    if n_cv == 1:
        return [(rows[:n_train], rows[n_train:])]
    if ds.get_n_classes():
        rows = rows[argsort(ds.y[rows, 0])]
    end = len(rows) // n_cv * n_cv
    vals = [rows[j:end:n_cv] for j in range(n_cv)]
    return [(np.concatenate([*vals[:j], *vals[j + 1 :], rows[end:]]), val) for j, val in enumerate(vals)]


def seeded(
    n_samples: int,
    index: int,
    trainval: np.ndarray,
    test: np.ndarray,
    parts: list[tuple[np.ndarray, np.ndarray]],
    n_refit: int,
) -> Split:
    first_seed = combine_seeds(combine_seeds(n_samples, index), 0)
    folds = [Fold(train, val, first_seed + 2 * j + 1) for j, (train, val) in enumerate(parts)]
    return Split(test, folds, [Fold(trainval, None, first_seed + 2 * j) for j in range(n_refit)])
