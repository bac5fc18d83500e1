"""Regression metrics, as pytabkit defines them."""

from collections.abc import Callable

import numpy as np

_TINY = 1e-30


class Scored:
    """The errors (rows, outputs) of predictions, with their targets (rows, 1)."""

    def __init__(self, predictions: np.ndarray, y: np.ndarray) -> None:
        self.y = y.astype(np.float64)
        # pytabkit's repair. Our runs fail instead, so this only rescores its results.
        self.errors = np.where(np.isfinite(predictions).all(axis=1, keepdims=True), predictions, 0) - self.y

    def row_losses(self) -> dict[str, np.ndarray]:
        """Return each row's share in the metrics that are plain means over rows; for `rmse`, in its square."""
        return {
            "rmse": np.square(self.errors).mean(axis=1),
            "mae": np.abs(self.errors).mean(axis=1),
            "pinball(0.95)": _pinball(np.array(0.95), self.errors).mean(axis=1),
        }


def _rmse(s: Scored) -> float:
    return np.sqrt(np.square(s.errors).mean())


def _nmae(s: Scored) -> float:
    return np.abs(s.errors).mean() / np.abs(s.y - np.quantile(s.y, 0.5, method="lower")).mean()


def _pinball(quantiles: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return np.maximum((1 - quantiles) * errors, -quantiles * errors)


METRICS: dict[str, Callable[[Scored], float]] = {
    "rmse": _rmse,
    "mae": lambda s: np.abs(s.errors).mean(),
    "max_error": lambda s: np.abs(s.errors).max(),
    "nrmse": lambda s: _rmse(s) / s.y.std(),
    "nmae": _nmae,
    "n_max_error": lambda s: np.abs(s.errors).max() / (np.ptp(s.y) / 2 + _TINY),
}

QUANTILE_METRICS: dict[str, Callable[[np.ndarray, Scored], float]] = {
    "pinball": lambda q, s: _pinball(q, s.errors).mean(),
    "n_pinball": lambda q, s: _pinball(q, s.errors).mean() / (_pinball(q, np.quantile(s.y, q) - s.y).mean() + _TINY),
    "c_pinball": lambda q, s: _pinball(q, s.errors + np.quantile(-s.errors, q)).mean(),
    "multi_pinball": lambda q, s: _pinball(q, s.errors).mean(),
}
