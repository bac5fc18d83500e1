"""Any object with `fit` and `predict` or `predict_proba`, as a model."""

import random
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Final

import numpy as np

from tab_models.alg_interfaces.alg_interfaces import AlgInterface, FitContext, Fitted
from tab_models.alg_interfaces.estimator_parts import (
    constructor_defaults,
    declared_params,
    estimator_type,
    held_estimators,
    is_catboost,
    parts,
    steps,
    tags,
    takes_any_argument,
    unfitted_copy,
)
from tab_models.alg_interfaces.fitted_state import require_fresh_start
from tab_models.data.data import DictDataset, TaskType
from tab_models.data.preprocessing import Encoder
from tab_models.data.schema import Level
from tab_models.errors import InputError, PredictionError, unknown, warn
from tab_models.metrics.classification import to_logits
from tab_models.outputs import LABELS, MARGINS, PROBABILITIES

INPUTS = ("auto", "array", "dataframe")
SEED_PARAMS = ("random_state", "random_seed", "seed")
THREAD_PARAMS = ("n_jobs", "thread_count", "num_threads", "num_thread", "n_threads", "nthreads", "nthread")
_SUM_TOLERANCE = 0.02  # allows for probabilities in 16 bits
_CATBOOST_PARAMS = ("random_state", "thread_count", "allow_writing_files")
_GENERATORS: dict[type, Callable[[int], Any]] = {
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: np.random.RandomState,
    random.Random: random.Random,
}


def _callers_sklearn_config() -> Mapping[str, Any]:
    return sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else {}


@dataclass(frozen=True)
class EstimatorInterface(AlgInterface):
    """Fits a fresh copy of `estimator` on each fold.

    With `input="array"` it gets one-hot categories and unscaled numbers, with the training median for missing ones
    unless it takes NaN. With `"dataframe"` it gets the original columns. `"auto"` gives the DataFrame to an estimator
    that holds a `ColumnTransformer`, and the array to all else.
    """

    estimator: Any
    input: str = "auto"
    sklearn_config: Mapping[str, Any] = field(default_factory=_callers_sklearn_config)  # a worker would not have it

    uses_validation: ClassVar[bool] = False
    libraries: ClassVar[tuple[str, ...]] = ("sklearn.compose",)

    def accepts(self, task_type: str) -> bool:
        kind = estimator_type(self.estimator)
        if task_type == TaskType.CLASSIFICATION:
            return kind != "regressor"
        return kind == "regressor" or (kind != "classifier" and hasattr(self.estimator, "predict"))

    def check(self, task_types: Collection[str]) -> None:
        require_fresh_start(self.estimator)
        for part in parts(self.estimator):
            check_values(part)
            _check_search_keys(part)
            if "ThresholdClassifier" in type(part).__name__:
                warn(f"{type(part).__name__}'s threshold has no effect: every metric comes from the probabilities.")

    def fit(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        estimator = unfitted_copy(self.estimator)
        if wants_frame(estimator, self.input):
            selectors = _selectors(estimator)
            if selectors and selectors[0] is steps(estimator)[0]:
                _check_selectors(selectors[0], train.take(np.arange(1)).to_df())
            return FittedEstimator(estimator, DictDataset.to_df, train, ctx, self.sklearn_config)
        # float64, because least-squares solvers drop real directions of unscaled float32 data
        numbers: Final = "raw" if takes_nan(estimator) else "filled"
        encoder = Encoder(train, categories="one-hot", numbers=numbers, dtype=np.float64)
        return FittedEstimator(estimator, encoder, train, ctx, self.sklearn_config)


class FittedEstimator:
    """Sets the seed and threads of `estimator`, and fits it on `encode(train)`."""

    def __init__(
        self,
        estimator: Any,
        encode: Callable[[DictDataset], Any],
        train: DictDataset,
        ctx: FitContext,
        sklearn_config: Mapping[str, Any] | None = None,
    ) -> None:
        from sklearn import config_context

        self._estimator, self._encode, self._n_classes = estimator, encode, train.get_n_classes()
        self._configured = partial(config_context, **(sklearn_config or {}))
        for position, part in enumerate(parts(estimator)):
            configure(part, ctx.seed + position, ctx.threads, train.names.labels if train.names else [])
        with self._configured():
            estimator.fit(encode(train), train.y[:, 0].astype(np.int64 if self._n_classes else np.float64))
        self.classifier_output = _best_output(estimator, self._n_classes) if self._n_classes else PROBABILITIES

    def predict(self, x: DictDataset) -> np.ndarray:
        with self._configured():
            features = self._encode(x)
            return self._logits(features) if self._n_classes else self._estimator.predict(features)

    def _logits(self, features: Any) -> np.ndarray:
        if self.classifier_output == PROBABILITIES:
            probabilities = self._estimator.predict_proba(features)
            return self._in_class_order(_logits_from_probabilities(probabilities, self._n_classes))
        if self.classifier_output == MARGINS:
            margins = np.asarray(self._estimator.decision_function(features))
            return self._in_class_order(np.c_[np.zeros(len(margins)), margins] if margins.ndim == 1 else margins)
        labels = np.ravel(self._estimator.predict(features))
        strays = labels[~np.isin(labels, np.arange(self._n_classes))]
        if len(strays):
            raise PredictionError(f"predict() gave {strays[0]}, which is no class from 0 to {self._n_classes - 1}")
        return to_logits(labels[:, None] == np.arange(self._n_classes))

    def _in_class_order(self, logits: np.ndarray) -> np.ndarray:
        classes = getattr(self._estimator, "classes_", None)
        return logits if classes is None or logits.shape[1:] != (len(classes),) else logits[:, np.argsort(classes)]


def wants_frame(estimator: Any, input: str) -> bool:
    return input == "dataframe" or (input == "auto" and bool(_selectors(estimator)))


def _selectors(estimator: Any) -> list[Any]:
    from sklearn.compose import ColumnTransformer

    return [part for part in parts(estimator) if isinstance(part, ColumnTransformer)]


def check_values(estimator: Any) -> None:
    """Refuse now the values that a scikit-learn estimator would refuse in every job."""
    if hasattr(estimator, "_parameter_constraints") and declared_params(estimator) is not None:
        try:
            estimator._validate_params()
        except ValueError as error:
            raise InputError(str(error)) from error


def _check_search_keys(search: Any) -> None:
    space = getattr(search, "param_grid", getattr(search, "param_distributions", None))
    if space and type(search).__module__.startswith("sklearn."):
        known = search.estimator.get_params()
        takes_any = [part for part in parts(search.estimator) if not type(part).__module__.startswith("sklearn.")]
        for grid in [space] if isinstance(space, Mapping) else space:
            for key in grid:
                # A grid that swaps a whole step may name parameters of the new one.
                if key not in known and not takes_any and not any(key.startswith(f"{other}__") for other in grid):
                    raise unknown("parameter", key, known, where=f"in the {type(search).__name__}")


def _check_selectors(transformer: Any, frame: Any) -> None:
    """Refuse to drop columns in silence because a selector expects another dtype than theirs."""
    choices = [columns for *_, columns in transformer.transformers]
    if transformer.remainder == "drop" and all(map(callable, choices)):
        chosen = [list(select(frame)) for select in choices]
        dropped = [name for name in frame.columns if not any(name in columns for columns in chosen)]
        if dropped and not all(chosen):
            raise InputError(
                f"a column selector matches nothing, while the column {dropped[0]!r} of dtype "
                f"{frame[dropped[0]].dtype} would be dropped. Add that dtype to a selector"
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


def configure(part: Any, seed: int, threads: int, labels: Sequence[Level]) -> None:
    """Give one estimator its threads, and a seed unless the user chose one."""
    defaults, declared = constructor_defaults(type(part)), declared_params(part)
    current = getattr(part, "__dict__", {}) if declared is None else declared
    if takes_any_argument(type(part)):  # it may not pass its base's arguments on
        defaults = {name: value for name, value in defaults.items() if name in current}
    # A synonym that came through **kwargs would win against the named parameter.
    defaults = {**dict.fromkeys([*(declared or ()), *(_CATBOOST_PARAMS if is_catboost(part) else ())]), **defaults}
    changes: dict[str, Any] = {}
    seeds = [name for name in SEED_PARAMS if name in defaults]
    if seeds and all(current.get(name) is None or current[name] == defaults[name] for name in seeds):
        changes[seeds[0]] = seed
        for name, value in getattr(part, "__dict__", {}).items():  # the constructor may have used the seed already
            if make := _GENERATORS.get(type(value)):
                vars(part)[name] = make(seed)
    if own := [name for name in THREAD_PARAMS if name in defaults]:
        # Only the innermost parts run in parallel, so that the counts do not multiply.
        if any(name in THREAD_PARAMS for inner in list(parts(part))[1:] for name in constructor_defaults(type(inner))):
            threads = 1
        if type(part).__name__ == "LogisticRegression":  # its n_jobs has no effect, and is deprecated
            threads = 1
        # To scikit-learn, None is one thread, and some of its estimators warn about any other value.
        changes |= dict.fromkeys(
            own, None if threads == 1 and type(part).__module__.startswith("sklearn.") else threads
        )
    if "allow_writing_files" in defaults and current.get("allow_writing_files") is None:
        changes["allow_writing_files"] = False  # CatBoost would write into the current folder
    for name in ("class_weight", "class_weights"):
        if isinstance(weights := current.get(name), dict) and all(label in labels for label in weights):
            changes[name] = {labels.index(label): weight for label, weight in weights.items()}
    if declared is not None and hasattr(part, "set_params"):
        part.set_params(**changes)
    else:
        for name, value in changes.items():
            object.__setattr__(part, name, value)


def takes_nan(estimator: Any) -> bool:
    for step in steps(estimator):
        if type(step).__name__.endswith("Imputer"):
            return True
        if not ((declared := tags(step)) and declared.input_tags.allow_nan):
            return False
    return True
