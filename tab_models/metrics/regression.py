"""Regression metrics, as pytabkit defines them. Each is a function of `Scored` rows, listed in `METRICS`."""

from collections.abc import Callable

import numpy as np

from tab_models.metrics import weighting
from tab_models.metrics.weighting import Weights

_TINY = 1e-30


class Scored:
    """What a metric gets: (rows, outputs) `errors` of prediction minus target, `y`, and `weights` above 0 or None."""

    def __init__(self, predictions: np.ndarray, y: np.ndarray, weights: Weights = None) -> None:
        self.y, self.weights = y.astype(np.float64), weights
        # pytabkit's repair. Our runs fail instead, so this only rescores its results.
        is_finite = np.isfinite(predictions).all(axis=1, keepdims=True)
        self.errors = np.where(is_finite, predictions, 0) - self.y

    def mean(self, values: np.ndarray) -> float:
        """Average over rows, with their weights."""
        return weighting.mean(values, self.weights)

    def quantile(self, values: np.ndarray, share: np.ndarray) -> np.ndarray:
        """Without weights, it lies between two values, as pytabkit's does."""
        if self.weights is None:
            return np.quantile(values, share)
        return weighting.quantile(values.ravel(), share, self.weights.repeat(values.shape[1]))

    def median_target(self) -> np.ndarray | float:
        if self.weights is None:
            return np.quantile(self.y, 0.5, method="lower")
        return weighting.quantile(self.y[:, 0], 0.5, self.weights)

    def row_losses(self) -> dict[str, np.ndarray]:
        """Return each row's loss in the metrics that are plain means over rows; for `rmse`, in its square."""
        return {
            "rmse": np.square(self.errors).mean(axis=1),
            "mae": np.abs(self.errors).mean(axis=1),
            "pinball(0.95)": _pinball_losses(np.array(0.95), self.errors).mean(axis=1),
        }


def _rmse(rows: Scored) -> float:
    return np.sqrt(rows.mean(np.square(rows.errors)))


def _mae(rows: Scored) -> float:
    return rows.mean(np.abs(rows.errors))


def _max_error(rows: Scored) -> float:
    return np.abs(rows.errors).max()


def _pinball_losses(quantiles: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return np.maximum((1 - quantiles) * errors, -quantiles * errors)


def _pinball(quantiles: np.ndarray, rows: Scored) -> float:
    return rows.mean(_pinball_losses(quantiles, rows.errors))


def _normalised_pinball(quantiles: np.ndarray, rows: Scored) -> float:
    errors_of_constant = rows.quantile(rows.y, quantiles) - rows.y
    return _pinball(quantiles, rows) / (rows.mean(_pinball_losses(quantiles, errors_of_constant)) + _TINY)


def _calibrated_pinball(quantiles: np.ndarray, rows: Scored) -> float:
    best_shift = rows.quantile(-rows.errors, quantiles)
    return rows.mean(_pinball_losses(quantiles, rows.errors + best_shift))


METRICS: dict[str, Callable[[Scored], float]] = {
    "rmse": _rmse,
    "mae": _mae,
    "max_error": _max_error,
    "nrmse": lambda rows: _rmse(rows) / np.sqrt(weighting.variance(rows.y, rows.weights)),
    "1-r2": lambda rows: rows.mean(np.square(rows.errors)) / weighting.variance(rows.y, rows.weights),
    "nmae": lambda rows: _mae(rows) / rows.mean(np.abs(rows.y - rows.median_target())),
    "n_max_error": lambda rows: _max_error(rows) / (np.ptp(rows.y) / 2 + _TINY),
}

# These are named with their quantiles, as in `pinball(0.95)`.
QUANTILE_METRICS: dict[str, Callable[[np.ndarray, Scored], float]] = {
    "pinball": _pinball,
    "n_pinball": _normalised_pinball,
    "c_pinball": _calibrated_pinball,
    "multi_pinball": _pinball,
}
