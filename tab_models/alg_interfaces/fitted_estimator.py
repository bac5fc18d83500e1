"""One fit of a scikit-learn estimator, and its predictions as logits or values."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tab_models.alg_interfaces.alg_interfaces import FitContext
from tab_models.alg_interfaces.estimator_arguments import fit_arguments
from tab_models.alg_interfaces.estimator_parts import held_estimators, is_search
from tab_models.alg_interfaces.estimator_settings import configure
from tab_models.data.data import DictDataset
from tab_models.data.schema import Level
from tab_models.errors import PredictionError
from tab_models.metrics.classification import to_logits
from tab_models.outputs import LABELS, MARGINS, PROBABILITIES

_SUM_TOLERANCE = 0.02  # allows for probabilities in 16 bits


class IdleSearchError(ValueError):
    """A search could not score its candidates, and so took the first."""


class FittedEstimator:
    """Sets the seed and threads of `estimator`, and fits it on `encode(train)`.

    `y` has the user's own labels or values. Without it, the estimator gets those of `train`.
    `config` is scikit-learn's global configuration.
    """

    def __init__(
        self,
        estimator: Any,
        encode: Callable[[DictDataset], Any],
        train: DictDataset,
        ctx: FitContext,
        *,
        y: Any = None,
        weights: np.ndarray | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        from sklearn import config_context

        self._estimator, self._encode = estimator, encode
        self._configured = partial(config_context, **(config or {}))
        self.refusal: str | None = None
        names, n_classes = train.column_names, train.get_n_classes()
        self._has_labels = y is not None
        self._classes: Sequence[Level] = names.labels if self._has_labels else range(n_classes)
        self._offset = names.target_offset if self._has_labels else 0
        if y is None:
            y = train.y[:, 0].astype(np.int64 if n_classes else np.float64)
        configure(estimator, ctx.seed, ctx.threads, names.labels, self._classes)
        with self._configured():
            arguments = fit_arguments(estimator, train, weights)
            estimator.fit(encode(train), y, **arguments)
        _require_inner_scores(estimator)
        self.classifier_output = _best_output(estimator, n_classes) if n_classes else PROBABILITIES

    def predict(self, x: DictDataset) -> np.ndarray:
        with self._configured():
            features = self._encode(x)
            if self._classes:
                return self._logits(features)
            return np.asarray(self._estimator.predict(features), np.float64) - self._offset

    def _logits(self, features: Any) -> np.ndarray:
        if self.classifier_output == PROBABILITIES:
            probabilities = self._estimator.predict_proba(features)
            return self._in_class_order(_logits_from_probabilities(probabilities, len(self._classes)))
        if self.classifier_output == MARGINS:
            margins = np.asarray(self._estimator.decision_function(features))
            return self._in_class_order(np.c_[np.zeros(len(margins)), margins] if margins.ndim == 1 else margins)
        numbers = self._numbers_of(np.ravel(self._estimator.predict(features)), "predict() gave")
        return to_logits(numbers[:, None] == np.arange(len(self._classes)))

    def _in_class_order(self, logits: np.ndarray) -> np.ndarray:
        classes = getattr(self._estimator, "classes_", None)
        if classes is None:  # then its columns are in sorted order, as scikit-learn's are
            classes = sorted(self._classes)
        if logits.shape[1:] != (len(classes),):  # a wrong shape has its own message
            return logits
        numbers = self._numbers_of(np.asarray(classes), "classes_ holds") if self._has_labels else classes
        return logits[:, np.argsort(numbers)]

    def _numbers_of(self, labels: np.ndarray, source: str) -> np.ndarray:
        number_of = {label: number for number, label in enumerate(self._classes)}
        try:
            return np.array([number_of[label] for label in labels.tolist()])
        except KeyError as error:
            raise PredictionError(f"{source} {error}, which is no class that fit() was given") from None


def _require_inner_scores(fitted: Any) -> None:
    for search in filter(is_search, held_estimators(fitted)):
        if np.isnan(getattr(search, "best_score_", 0)):
            raise IdleSearchError(
                f"every candidate of the {type(search).__name__} has the score NaN, so it has chosen nothing. "
                "Give it error_score='raise' to see why"
            )


def _logits_from_probabilities(probabilities: Any, n_classes: int) -> np.ndarray:
    p = np.asarray(probabilities, dtype=np.float64)
    if p.ndim == 1:  # the probability of the second of two classes
        p = np.c_[1 - p, p]
    if (p < -1e-6).any():
        raise PredictionError("predict_proba() gave a negative probability")
    if p.shape[1:] == (n_classes,):  # any other shape has its own message
        sums = p.sum(axis=1)
        wrong = sums[np.abs(sums - 1) > _SUM_TOLERANCE]
        if len(wrong):
            raise PredictionError(
                f"predict_proba() gave probabilities that sum to {wrong[0]:.4g}, not 1, for {len(wrong)} of {len(p)} "
                "rows. Scores on another scale belong in decision_function()"
            )
    return to_logits(p.clip(min=0))


def _best_output(fitted: Any, n_classes: int) -> str:
    if hasattr(fitted, "predict_proba"):
        return PROBABILITIES
    if hasattr(fitted, "decision_function") and not (n_classes > 2 and _scores_pairs(fitted)):
        return MARGINS
    return LABELS


def _scores_pairs(fitted: Any) -> bool:
    """One-against-one scores are for pairs of classes. A search sets that only on the copy that it has fitted."""
    scorer = getattr(fitted, "best_estimator_", fitted)
    return any(getattr(part, "decision_function_shape", "") == "ovo" for part in held_estimators(scorer))
