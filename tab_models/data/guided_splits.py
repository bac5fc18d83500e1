"""Splits that follow what a task knows about its rows: their groups, their times, or the folds of its source."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from tab_models.data.data import DictDataset
from tab_models.data.splits import Split, Splitter, combine_seeds, random_folds, seeded
from tab_models.data.torch_order import randperm

GROUP, TIME, OFFICIAL = "group-split", "time-split", "official-split"
TRAIN, TEST = 1, 2  # in an official split; 0 is a row that it does not use
_N_ORIGINS, _ORIGIN_STEP = 10, 0.05


@dataclass(frozen=True, kw_only=True)
class GuidedSplitter:
    """`ds.guides[guide]` numbers each row's group, or its time in order, or is (splits, rows) of TRAIN and TEST."""

    guide: str
    trainval_fraction: float = 0.8
    train_fraction: float = 0.75
    n_cv: int = 1
    n_refit: int = 0
    first_test_row: int | None = None  # if the test rows are given, the guide shapes only the validation rows
    skips_repeats: bool = False  # in time. A stored result that does not say so counted every origin.

    @property
    def least_units(self) -> int:
        """How many groups or times the rows outside the test set need."""
        return self.n_cv + 1 if self.guide == TIME else max(2, self.n_cv)

    def distinct_origins(self, times: np.ndarray) -> list[int]:
        """Return the origins whose time splits differ. With few distinct times, neighbours end at the same one."""
        sizes = np.bincount(times)
        ends = [self._n_times_at(origin, sizes) for origin in range(_N_ORIGINS)]
        return [origin for origin, end in enumerate(ends) if end not in ends[:origin]]

    def split(self, ds: DictDataset, index: int) -> Split:
        guide = np.asarray(ds.guides[self.guide])
        if self.guide == OFFICIAL:
            return self._official_split(ds, guide, index)
        if self.first_test_row is not None:
            return self._split_with_given_test(guide, self.first_test_row, index)
        sizes = np.bincount(guide)
        if self.guide == GROUP:
            units = randperm(len(sizes), index)
        else:
            if self.skips_repeats:
                index = self.distinct_origins(guide)[index]
            units = np.arange(self._n_times_at(index % _N_ORIGINS, sizes))
        n_known = _cut(sizes[units], self.trainval_fraction, self.least_units, len(units) - 1)
        test = np.flatnonzero(np.isin(guide, units[n_known:]))
        return self._with_folds(guide, units[:n_known], test, index)

    def _official_split(self, ds: DictDataset, guide: np.ndarray, index: int) -> Split:
        trainval, test = (np.flatnonzero(guide[index] == part) for part in (TRAIN, TEST))
        n_train = min(ceil(self.train_fraction * len(trainval)), len(trainval) - 1)
        folds = random_folds(ds, index, trainval, n_train, self.n_cv)
        return seeded(len(ds), index, trainval, test, folds, self.n_refit)

    def _split_with_given_test(self, guide: np.ndarray, first_test_row: int, index: int) -> Split:
        known = np.unique(guide[:first_test_row])
        if self.guide == GROUP:
            known = known[randperm(len(known), index)]
        return self._with_folds(guide, known, np.arange(first_test_row, len(guide)), index)

    def _n_times_at(self, origin: int, sizes: np.ndarray) -> int:
        """Each further origin ends earlier."""
        return _cut(sizes, 1 - _ORIGIN_STEP * origin, self.least_units + 1, len(sizes))

    def _with_folds(self, guide: np.ndarray, known: np.ndarray, test: np.ndarray, index: int) -> Split:
        """Make the folds from the rows of the `known` groups or times, without any test row."""
        shuffled = randperm(len(guide), combine_seeds(len(guide), index))
        shuffled = shuffled[~np.isin(shuffled, test)]
        sizes = np.bincount(guide[shuffled])

        def rows(units: np.ndarray) -> np.ndarray:
            return shuffled[np.isin(guide[shuffled], units)]

        folds = [(rows(train), rows(val)) for train, val in self._folds(known, sizes[known])]
        return seeded(len(guide), index, rows(known), test, folds, self.n_refit)

    def _folds(self, units: np.ndarray, sizes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Cut the units into runs with about equal rows. In time, a fold trains only on the runs before its own."""
        n_runs = 2 if self.n_cv == 1 else self.least_units
        ends = [0]
        for j in range(1, n_runs):
            share = self.train_fraction if self.n_cv == 1 else j / n_runs
            ends.append(_cut(sizes, share, ends[-1] + 1, len(units) - (n_runs - j)))
        runs = np.split(units, ends[1:])
        if self.guide == TIME or self.n_cv == 1:
            return [(np.concatenate(runs[:j]), runs[j]) for j in range(1, n_runs)]
        return [(np.concatenate([*runs[:j], *runs[j + 1 :]]), runs[j]) for j in range(n_runs)]


def splitter_from(record: Mapping[str, Any]) -> Splitter | GuidedSplitter:
    return GuidedSplitter(**record) if "guide" in record else Splitter(**record)


def _cut(sizes: np.ndarray, share: float, least: int, most: int) -> int:
    """Return how many of the first units come nearest to this share of the rows."""
    return int(np.clip(np.abs(np.cumsum(sizes) - share * sizes.sum()).argmin() + 1, least, most))
