"""Classification metrics, as pytabkit defines them."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial, reduce

import numpy as np

TINY = 1e-30  # added to a probability before its logarithm is stored

LEAST_LOGIT = -70.0  # below it, adding TINY hides a probability
_SATURATED_MARGIN = 10  # beyond it, float32 probabilities near 1 start to tie

# Vote shares fall exactly on these edges, so they are computed as torch computes them, to the last bit.
_STEP = float(np.float32(1 / 15))
_ECE_EDGES = np.array([b * _STEP if b < 8 else 1 - (15 - b) * _STEP for b in range(16)], dtype=np.float32)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return probabilities along the last axis, in the precision of `logits`."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64).astype(logits.dtype)
    return weights * (1 / weights.sum(axis=-1, keepdims=True))


def to_logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities + TINY)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Return log probabilities along the last axis, in float64."""
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def logits_of_mean(mean: np.ndarray, members: Iterable[tuple[float, np.ndarray]]) -> np.ndarray:
    """Return logits for `mean`, the mean probabilities of members that are given as (share, logits).

    Large margins give probabilities far below TINY, which would all tie. Those are averaged as logarithms.
    """
    logits = to_logits(mean)
    if not (mean < TINY).any():
        return logits
    exact = reduce(np.logaddexp, (np.log(share) + log_softmax(member) for share, member in members))
    is_hidden = np.isfinite(exact) & (exact < LEAST_LOGIT)
    return np.where(is_hidden, exact, logits).astype(logits.dtype)


class Scored:
    """Logits (rows, classes) with their labels (rows,), and whatever several metrics derive from them."""

    def __init__(self, logits: np.ndarray, y: np.ndarray, are_margins: bool = False) -> None:
        finite = np.isfinite(logits)
        if not finite.all():  # pytabkit's repair. Our runs fail instead, so this only rescores its results.
            logits = to_logits(softmax(np.where(finite, logits, logits[finite].min() - 100 if finite.any() else 0)))
        self.logits, self.y = logits.astype(np.float32, copy=False), y
        self.rows, self._are_margins = np.arange(len(y)), are_margins

    @cached_property
    def log_p(self) -> np.ndarray:
        return log_softmax(self.logits)

    @cached_property
    def p(self) -> np.ndarray:
        """Probabilities in float32, whose ties and underflow are part of some definitions."""
        return softmax(self.logits)

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.logits.argmax(axis=1)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.y, minlength=self.logits.shape[1]).astype(np.float64)

    @cached_property
    def shares(self) -> np.ndarray:
        return self.counts[self.counts > 0] / len(self.y)

    @cached_property
    def _without_absent(self) -> "Scored":
        seen = self.counts > 0
        return Scored(self.logits[:, seen], (np.cumsum(seen) - 1)[self.y], self._are_margins)

    @property
    def present(self) -> "Scored":
        """The same rows without the classes that none of them has."""
        return self if self.counts.all() else self._without_absent

    @cached_property
    def clipped_p(self) -> np.ndarray:
        clipped = self.p.clip(np.float32(1e-7), np.float32(1 - 1e-7))
        return clipped / clipped.sum(axis=1, keepdims=True)

    @cached_property
    def pair_wins(self) -> np.ndarray:
        if self.logits.shape[1] > 2:
            return _pair_wins(self._log_odds() if self._are_margins else self.p, self.y)
        return _binary_wins(self.binary_scores(), self.y)

    def _log_odds(self) -> np.ndarray:
        """Return numbers that order the rows as each class's probability does, but that never saturate."""
        is_top = np.arange(self.logits.shape[1]) == self.predicted[:, None]
        others = np.where(is_top, -np.inf, self.log_p)
        log_rest = np.where(is_top, np.logaddexp.reduce(others, axis=1, keepdims=True), np.log1p(-np.exp(others)))
        return self.log_p - log_rest

    def binary_scores(self) -> np.ndarray:
        """Return numbers that order the rows as the second class's probability would, if it were never rounded."""
        if not self.logits[:, 0].any():  # the second column is a margin, on any scale
            return self.logits[:, 1]
        margins = self.logits[:, 1] - self.logits[:, 0]
        # Equal vote shares tie in the probabilities, but not always in the difference of their logarithms.
        return np.where(np.abs(margins) < _SATURATED_MARGIN, self.p[:, 1], margins)

    def row_losses(self) -> dict[str, np.ndarray]:
        """Return each row's share in the metrics that are plain means over rows."""
        return {"cross_entropy": _log_losses(self), "brier": _squared_errors(self), "class_error": _mistakes(self)}


def _wins(positives: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Count, for each of `others`, the positives that score higher. A tie counts half."""
    ranked = np.sort(positives)
    return len(ranked) - (ranked.searchsorted(others, "left") + ranked.searchsorted(others, "right")) / 2


def _binary_wins(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (1 - np.eye(2)) * _wins(scores[y == 1], scores[y == 0]).sum()


def _pair_wins(p: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Entry (a, b) counts the pairs of a row of class a and one of class b in which p[:, a] favours the first."""
    n_classes = p.shape[1]
    if n_classes == 2:  # both directions use the second column, since the first may round differently
        return _binary_wins(p[:, 1], y)
    wins = np.array([np.bincount(y, _wins(p[y == a, a], p[:, a])) for a in range(n_classes)])
    np.fill_diagonal(wins, 0)
    return wins


def _mistakes(s: Scored) -> np.ndarray:
    return s.predicted != s.y


def _log_losses(s: Scored) -> np.ndarray:
    return -s.log_p[s.rows, s.y]


def _squared_errors(s: Scored) -> np.ndarray:
    residuals = np.exp(s.log_p)
    residuals[s.rows, s.y] -= 1
    return np.einsum("ij,ij->i", residuals, residuals)


def _balanced_error(s: Scored) -> float:
    return (np.bincount(s.y, _mistakes(s)) / s.counts).mean()


def _mcc_error(s: Scored) -> float:
    n, predicted = len(s.y), np.bincount(s.predicted, minlength=len(s.counts)).astype(np.float64)
    spread = np.sqrt((n * n - predicted @ predicted) * (n * n - s.counts @ s.counts))
    return 1 - ((s.predicted == s.y).sum() * float(n) - predicted @ s.counts) / spread if spread else 1.0


def _ece(s: Scored) -> float:
    p = s.clipped_p
    confidence, outcome = (p[:, 1], s.y) if p.shape[1] == 2 else (p.max(axis=1), p.argmax(axis=1) == s.y)
    bins = _ECE_EDGES.searchsorted(confidence, "right")
    return np.abs(np.bincount(bins, confidence.astype(np.float64) - outcome)).sum() / len(s.y)


def _ovr_error(wins: np.ndarray, counts: np.ndarray) -> float:
    return 1 - (wins.sum(axis=1) / (counts * (counts.sum() - counts))).mean()


def _ovo_error(s: Scored) -> float:
    n_classes = len(s.counts)
    return 1 - (s.pair_wins / np.outer(s.counts, s.counts)).sum() / (n_classes * (n_classes - 1))


def _mu_error(s: Scored) -> float:
    by_class = [s.p[s.y == a] for a in range(len(s.counts))]
    aucs = [
        _wins(first[:, a] - first[:, b], second[:, a] - second[:, b]).mean() / len(first)
        for a, first in enumerate(by_class)
        for b, second in enumerate(by_class[:a])
    ]
    return 1 - sum(aucs) / max(len(aucs), 1)


def _cos_loss(s: Scored) -> float:
    logits = s.logits.astype(np.float64)
    return (1 - logits[s.rows, s.y] / (np.linalg.norm(logits, axis=1) + 1e-3)).mean()


def _given_two_classes(metric: Callable[[Scored], float], s: Scored) -> float:
    return metric(s) if len(s.shares) > 1 else np.nan


# On rows of one class, these would divide by zero, or drop all other classes and leave nothing to get wrong.
TWO_CLASS_METRICS: dict[str, Callable[[Scored], float]] = {
    "n_cross_entropy": lambda s: _log_losses(s).mean() / abs(s.shares @ np.log(s.shares)),
    "n_brier": lambda s: _squared_errors(s).mean() / (1 - s.shares @ s.shares),
    "1-balanced_accuracy": lambda s: _balanced_error(s.present),
    "1-mcc": lambda s: _mcc_error(s.present),
    "ece": lambda s: _ece(s.present),
    "1-auc_ovr": lambda s: _ovr_error(s.present.pair_wins, s.present.counts),
    "1-auc_ovo": lambda s: _ovo_error(s.present),
    "1-auc_mu": lambda s: _mu_error(s.present),
    "1-auc_ovr_alt": lambda s: _ovr_error(_pair_wins(s.present.clipped_p, s.present.y), s.present.counts),
}

METRICS: dict[str, Callable[[Scored], float]] = {
    "class_error": lambda s: np.count_nonzero(_mistakes(s)) / len(s.y),
    "cross_entropy": lambda s: _log_losses(s).mean(),
    "ce_unif": lambda s: -s.log_p.mean() if s.p.all() else np.inf,
    "brier": lambda s: _squared_errors(s).mean(),
    **{name: partial(_given_two_classes, metric) for name, metric in TWO_CLASS_METRICS.items()},
    "cos_loss": _cos_loss,
}
