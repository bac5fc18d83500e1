"""Any object with `fit` and `predict` or `predict_proba`, as a model."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Final

import numpy as np

from tab_models.alg_interfaces.alg_interfaces import AlgInterface, FitContext, Fitted
from tab_models.data.data import DictDataset, TaskType
from tab_models.data.preprocessing import Encoder
from tab_models.errors import InputError, PredictionError
from tab_models.metrics.classification import to_logits

INPUTS = ("auto", "array", "dataframe")
SEED_PARAMS = ("random_state", "random_seed", "seed")
THREAD_PARAMS = ("n_jobs", "thread_count", "num_threads", "n_threads", "nthread")


@dataclass(frozen=True)
class EstimatorInterface(AlgInterface):
    """Fits a fresh copy of `estimator` on each fold.

    With `input="array"` it gets one-hot categories and unscaled numbers, with the training median for missing ones
    unless it takes NaN. With `"dataframe"` it gets the original columns. `"auto"` gives the DataFrame to a pipeline
    that starts with a `ColumnTransformer`, and the array to all else.
    """

    estimator: Any
    input: str = "auto"

    uses_validation: ClassVar[bool] = False
    libraries: ClassVar[tuple[str, ...]] = ("sklearn",)

    def accepts(self, task_type: str) -> bool:
        tags = _tags(self.estimator)
        kind = tags.estimator_type if tags else getattr(self.estimator, "_estimator_type", None)
        if task_type == TaskType.CLASSIFICATION:
            return kind != "regressor"
        return kind != "classifier" and hasattr(self.estimator, "predict")

    def check(self, task_types: Collection[str]) -> None:
        for part in _parts(self.estimator):
            check_values(part)

    def fit(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        from sklearn.base import clone

        estimator = clone(self.estimator) if hasattr(self.estimator, "get_params") else copy.deepcopy(self.estimator)
        if self.input == "dataframe" or (self.input == "auto" and _selects_columns(estimator)):
            return FittedEstimator(estimator, DictDataset.to_df, train, ctx)
        # float64, because least-squares solvers drop real directions of unscaled float32 data
        numbers: Final = "raw" if _takes_nan(estimator) else "filled"
        encoder = Encoder(train, categories="one-hot", numbers=numbers, dtype=np.float64)
        return FittedEstimator(estimator, encoder, train, ctx)


class FittedEstimator:
    """Sets the seed and threads of `estimator`, and fits it on `encode(train)`."""

    def __init__(
        self, estimator: Any, encode: Callable[[DictDataset], Any], train: DictDataset, ctx: FitContext
    ) -> None:
        self._estimator, self._encode, self._n_classes = estimator, encode, train.get_n_classes()
        _configure(estimator, ctx)
        estimator.fit(encode(train), train.y[:, 0].astype(np.int64 if self._n_classes else np.float64))

    def predict(self, x: DictDataset) -> np.ndarray:
        features = self._encode(x)
        if not self._n_classes:
            return self._estimator.predict(features)
        if hasattr(self._estimator, "predict_proba"):
            return self._in_class_order(_logits_from_probabilities(self._estimator.predict_proba(features)))
        if hasattr(self._estimator, "decision_function") and not _scores_pairs(self._estimator, self._n_classes):
            margins = np.asarray(self._estimator.decision_function(features))
            return self._in_class_order(np.c_[np.zeros(len(x)), margins] if margins.ndim == 1 else margins)
        labels = np.ravel(self._estimator.predict(features))
        strays = labels[~np.isin(labels, np.arange(self._n_classes))]
        if len(strays):
            raise PredictionError(f"predict() gave {strays[0]}, which is no class from 0 to {self._n_classes - 1}")
        return to_logits(labels[:, None] == np.arange(self._n_classes))

    def _in_class_order(self, logits: np.ndarray) -> np.ndarray:
        classes = getattr(self._estimator, "classes_", None)
        return logits if classes is None or logits.shape[1:] != (len(classes),) else logits[:, np.argsort(classes)]


@lru_cache
def constructor_defaults(cls: type) -> Mapping[str, Any]:
    """Return the named parameters of a class's constructor and of those that it passes `**kwargs` on to."""
    defaults: dict[str, Any] = {}
    for base in cls.__mro__[:-1]:
        if not inspect.isfunction(init := vars(base).get("__init__")):
            continue
        parameters = list(inspect.signature(init).parameters.values())[1:]
        named = {p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        defaults = {**named, **defaults}
        if not any(p.kind == p.VAR_KEYWORD for p in parameters):
            break
    return defaults


def check_values(estimator: Any) -> None:
    """Refuse now the values that a scikit-learn estimator would refuse in every job."""
    if hasattr(estimator, "_parameter_constraints") and hasattr(estimator, "_validate_params"):
        try:
            estimator._validate_params()
        except ValueError as error:
            raise InputError(str(error)) from error


def _logits_from_probabilities(probabilities: Any) -> np.ndarray:
    p = np.asarray(probabilities, dtype=np.float64)
    if p.ndim == 1:  # the probability of the second of two classes
        p = np.c_[1 - p, p]
    if (p < -1e-6).any():
        raise PredictionError("predict_proba() gave a negative probability")
    return to_logits(p.clip(min=0))


def _scores_pairs(estimator: Any, n_classes: int) -> bool:
    return n_classes > 2 and any(getattr(part, "decision_function_shape", "") == "ovo" for part in _parts(estimator))


def _parts(value: Any) -> Iterator[Any]:
    """Yield an estimator, and then every estimator nested in it."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item)
    elif hasattr(value, "fit") and not isinstance(value, type):
        yield value
        if hasattr(value, "get_params"):
            yield from _parts(list(value.get_params(deep=False).values()))


def _configure(estimator: Any, ctx: FitContext) -> None:
    """Give every part its threads, and a seed of its own unless the user chose one."""
    for position, part in enumerate(_parts(estimator)):
        defaults = constructor_defaults(type(part))
        has_params = hasattr(part, "get_params") and hasattr(part, "set_params")
        current = part.get_params(deep=False) if has_params else getattr(part, "__dict__", {})
        changes: dict[str, Any] = {}
        seeds = [name for name in SEED_PARAMS if name in defaults]
        if seeds and all(current.get(name) is None or current[name] == defaults[name] for name in seeds):
            changes[seeds[0]] = ctx.seed + position
        # Only the innermost parts run in parallel, so that the counts do not multiply.
        nested = any(
            name in THREAD_PARAMS for inner in list(_parts(part))[1:] for name in constructor_defaults(type(inner))
        )
        threads = 1 if nested else ctx.threads
        # To scikit-learn, None is one thread, and some of its estimators warn about any other value.
        unset = threads == 1 and type(part).__module__.startswith("sklearn.")
        changes |= {name: None if unset else threads for name in THREAD_PARAMS if name in defaults}
        if "allow_writing_files" in defaults and current.get("allow_writing_files") is None:
            changes["allow_writing_files"] = False  # CatBoost would write into the current folder
        if has_params:
            part.set_params(**changes)
        else:
            for name, value in changes.items():
                object.__setattr__(part, name, value)


def _tags(estimator: Any) -> Any:
    from sklearn.utils import get_tags

    try:
        return get_tags(estimator) if hasattr(estimator, "__sklearn_tags__") else None
    except AttributeError:  # a pipeline that ends in a plain class, or a mixin without BaseEstimator
        return None


def _steps(estimator: Any) -> list[Any]:
    """Return what the rows pass through, in order, looking into pipelines and parameter searches."""
    if hasattr(estimator, "steps"):
        return [inner for _, step in estimator.steps if hasattr(step, "fit") for inner in _steps(step)]
    if hasattr(estimator, "estimator") and hasattr(estimator, "cv"):
        return _steps(estimator.estimator)
    return [estimator]


def _selects_columns(estimator: Any) -> bool:
    from sklearn.compose import ColumnTransformer

    starts = [_steps(part)[0] for part in _parts(estimator) if part is estimator or hasattr(part, "steps")]
    return any(isinstance(step, ColumnTransformer) for step in starts)


def _takes_nan(estimator: Any) -> bool:
    for step in _steps(estimator):
        if type(step).__name__.endswith("Imputer"):
            return True
        if not ((tags := _tags(step)) and tags.input_tags.allow_nan):
            return False
    return True
