"""Metrics as users write them."""

import numpy as np
from sklearn.metrics import fbeta_score, make_scorer

f2 = make_scorer(fbeta_score, beta=2)


def profit(y_true, y_pred, rows):
    """Of calling each row that is likely to say yes."""
    is_called = y_pred[:, 1] > 0.4
    return np.sum(is_called * np.where(y_true == 1, 10 * rows["a"].abs(), -2))


def rmse(y_true, y_pred):
    """Named like a built-in metric, but another one."""
    return np.mean(np.abs(y_true - y_pred) ** 3) if y_pred.ndim == 1 else None


def misses(y_true, y_pred, pos_label):
    return np.mean((y_true == pos_label) & (y_pred[:, pos_label] < 0.7))


def prefers_doubt(y_true, y_pred):
    """Least for a model that gives the true class 0.6, so the best model is not the usual one."""
    return np.mean(np.abs(y_pred[np.arange(len(y_true)), y_true] - 0.6))
