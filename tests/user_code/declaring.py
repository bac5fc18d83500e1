"""Estimators that say what they can do, and note what they are given."""

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB


class TwoClasses(GaussianNB):
    applies = {"max_classes": 2}  # noqa: RUF012

    def fit(self, X, y):
        if len(np.unique(y)) > 2:
            raise ValueError("too many classes")
        return super().fit(X, y)


class Narrow(Ridge):
    applies = {"max_features": 2}  # noqa: RUF012


CALLS = []


class Validating(RegressorMixin, BaseEstimator):
    """Predicts the mean, and notes its rows."""

    def fit(self, X, y, X_val=None, y_val=None):
        CALLS.append((X, y, X_val, y_val))
        self.mean_ = np.mean(y)

    def predict(self, X):
        return np.full(len(X), self.mean_)


class NeedsEvalSet(Validating):
    def fit(self, X, y, eval_set):
        ((X_val, y_val),) = eval_set
        super().fit(X, y, X_val, y_val)


class Costly:
    """Has memory for 20 rows."""

    predicts_training_rows = False
    rows_at_once = 30

    def predict(self, X):
        return self._in_memory(super().predict, X)

    def _in_memory(self, method, X):
        if len(X) > 20:
            raise MemoryError
        CALLS.append(len(X))
        return method(X)


class CostlyRidge(Costly, Ridge):
    pass


class CostlyBayes(Costly, GaussianNB):
    def predict_proba(self, X):
        return self._in_memory(super().predict_proba, X)


class Boasting(TwoClasses):
    applies = {"max_classes": 2, "max_features": 30, "max_rows": 100}  # noqa: RUF012

    def fit(self, X, y):
        if len(X) > 100 or X.shape[1] > 20:
            raise ValueError("too large")
        return super().fit(X, y)
