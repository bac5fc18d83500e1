"""Models that cost only what a benchmark of the runner wants them to."""

import time
from dataclasses import dataclass

import numpy as np

from tab_models.alg_interfaces.alg_interfaces import AlgInterface, FitContext
from tab_models.data.data import DictDataset


@dataclass(frozen=True)
class Sleeper(AlgInterface):
    """Guesses at random, from its job's seed, so that no two results are alike."""

    seconds: float = 0

    def fit(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> "Sleeper":
        time.sleep(self.seconds)
        return self

    def predict(self, x: DictDataset) -> np.ndarray:
        return np.random.normal(size=(len(x), 2))


@dataclass(frozen=True)
class Reader(Sleeper):
    """Reads every value, keeps none, and then waits so that its memory can be seen."""

    def predict(self, x: DictDataset) -> np.ndarray:
        sums = x.tensors["x_cont"].sum(axis=1)
        time.sleep(self.seconds)
        return np.stack([sums, -sums], axis=1)
