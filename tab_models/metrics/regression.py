"""Regression metrics, as pytabkit defines them."""

from collections.abc import Callable

import numpy as np

from tab_models.metrics import weighting
from tab_models.metrics.weighting import Weights

_TINY = 1e-30


class Scored:
    """The errors (rows, outputs) of predictions, with their targets (rows, 1) and any weights, all above 0."""

    def __init__(self, predictions: np.ndarray, y: np.ndarray, weights: Weights = None) -> None:
        self.y, self.weights = y.astype(np.float64), weights
        # pytabkit's repair. Our runs fail instead, so this only rescores its results.
        is_finite = np.isfinite(predictions).all(axis=1, keepdims=True)
        self.errors = np.where(is_finite, predictions, 0) - self.y

    def mean(self, values: np.ndarray) -> float:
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


def _rmse(s: Scored) -> float:
    return np.sqrt(s.mean(np.square(s.errors)))


def _mae(s: Scored) -> float:
    return s.mean(np.abs(s.errors))


def _max_error(s: Scored) -> float:
    return np.abs(s.errors).max()


def _pinball_losses(quantiles: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return np.maximum((1 - quantiles) * errors, -quantiles * errors)


def _pinball(quantiles: np.ndarray, s: Scored) -> float:
    return s.mean(_pinball_losses(quantiles, s.errors))


def _normalised_pinball(quantiles: np.ndarray, s: Scored) -> float:
    errors_of_constant = s.quantile(s.y, quantiles) - s.y
    return _pinball(quantiles, s) / (s.mean(_pinball_losses(quantiles, errors_of_constant)) + _TINY)


def _calibrated_pinball(quantiles: np.ndarray, s: Scored) -> float:
    best_shift = s.quantile(-s.errors, quantiles)
    return s.mean(_pinball_losses(quantiles, s.errors + best_shift))


METRICS: dict[str, Callable[[Scored], float]] = {
    "rmse": _rmse,
    "mae": _mae,
    "max_error": _max_error,
    "nrmse": lambda s: _rmse(s) / np.sqrt(weighting.variance(s.y, s.weights)),
    "nmae": lambda s: _mae(s) / s.mean(np.abs(s.y - s.median_target())),
    "n_max_error": lambda s: _max_error(s) / (np.ptp(s.y) / 2 + _TINY),
}

QUANTILE_METRICS: dict[str, Callable[[np.ndarray, Scored], float]] = {
    "pinball": _pinball,
    "n_pinball": _normalised_pinball,
    "c_pinball": _calibrated_pinball,
    "multi_pinball": _pinball,
}
