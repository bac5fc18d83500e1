"""Row weights. They are (rows,) numbers of at least 0, or None if all rows count alike."""

import numpy as np

Weights = np.ndarray | None


def of_rows(weights: Weights, rows: np.ndarray) -> Weights:
    return None if weights is None else weights[rows]


def counted(values: np.ndarray, weights: Weights) -> np.ndarray:
    """Return `values` without the rows of weight 0."""
    if weights is None or weights.all():
        return values
    return values[weights > 0]


def relative(weights: Weights) -> Weights:
    """Return the weights of the counted rows, scaled to a mean of 1. Equal ones give None."""
    if weights is None:
        return None
    positive = np.asarray(weights, dtype=np.float64)[weights > 0]
    if (positive == positive[:1]).all():
        return None
    scaled = positive / positive.max()  # their sum could overflow
    return scaled / scaled.mean()


def weighted(values: np.ndarray, weights: Weights) -> np.ndarray:
    """Multiply (rows,) values by their weights."""
    return values if weights is None else values * weights


def total(weights: Weights, n_rows: int) -> float:
    return n_rows if weights is None else weights.sum()


def mean(values: np.ndarray, weights: Weights) -> float:
    """Average (rows,) or (rows, columns) values into one number."""
    if weights is None:
        return values.mean()
    by_row = values.mean(axis=1) if values.ndim == 2 else values
    return (weights * by_row).sum() / weights.sum()


def variance(values: np.ndarray, weights: Weights) -> float:
    if weights is None:
        return values.var()
    shifted = values - values[0]  # so that equal values give exactly 0
    return mean(np.square(shifted - mean(shifted, weights)), weights)


def quantile(values: np.ndarray, share: np.ndarray | float, weights: np.ndarray) -> np.ndarray:
    """Return the least value that has `share` of the weight at or below it. No constant has less pinball loss."""
    order = np.argsort(values)
    weight_up_to = np.cumsum(weights[order])
    return values[order[weight_up_to.searchsorted(share * weight_up_to[-1])]]


def shares(groups: np.ndarray, n_groups: int, weights: Weights) -> np.ndarray:
    """Return each group's share of all weight. `groups` has a number for each row."""
    sums = np.bincount(groups, weights, n_groups)
    return sums / sums.sum()


def effective_share(weights: Weights) -> float:
    """Return Kish's share of the rows that, with equal weights, would give a mean as exact."""
    if weights is None:
        return 1.0
    scaled = weights / weights.max()
    return float(scaled.mean() ** 2 / np.square(scaled).mean())
