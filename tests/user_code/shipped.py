"""A user's models, for tests of models in use. Tests copy this file into their folder."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from tab_models.alg_interfaces.alg_interfaces import AlgInterface

FITS = []


def squashed(values):
    return 1 / (1 + np.exp(-values))


class Slope(ClassifierMixin, BaseEstimator):
    """Goes by the column `a` alone."""

    def __init__(self, slope=4):
        self.slope = slope

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        second = squashed(self.slope * X["a"].to_numpy())
        return np.c_[1 - second, second]


class Watcher(ClassifierMixin, BaseEstimator):
    """Shows a test what it is given."""

    def fit(self, X, y, sample_weight=None):
        self.classes_ = np.unique(y)
        FITS.append((X, y, sample_weight))
        return self

    def predict_proba(self, X):
        FITS.append((X, None, None))
        return np.full((len(X), len(self.classes_)), 1 / len(self.classes_))


class Validating(Watcher):
    def fit(self, X, y, eval_set=None):
        FITS.append((X, eval_set))
        self.classes_ = np.unique(y)
        return self


@dataclass(frozen=True)
class Stopping(AlgInterface):
    """Always predicts `value`, and "stops" after as many rounds as it has validation rows."""

    value: float = 0

    def fit(self, train, val, ctx):
        FITS.append((self.value, train, val, ctx.fit_params))
        return Stopped(self.value, {"rounds": len(val or ())})

    def merge_fit_params(self, per_fold):
        return per_fold[0]


@dataclass
class Stopped:
    value: float
    fit_params: dict

    def predict(self, x):
        return np.full((len(x), 1), self.value)
