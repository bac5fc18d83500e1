"""What the built-in models share, and the simplest of them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from tab_models.alg_interfaces.alg_interfaces import AlgInterface, FitContext, Fitted, PresentClasses
from tab_models.data.data import DictDataset, TaskType
from tab_models.errors import InputError
from tab_models.metrics import weighting

TASK_TYPES = (TaskType.CLASSIFICATION, TaskType.REGRESSION)


@dataclass(frozen=True)
class BuiltinModel(AlgInterface):
    """A library's model with our preset. `params` overrides the preset, under the library's names.

    A subclass imports its library inside its methods: planning a run should not pay for that import.
    """

    params: Mapping[str, Any] = field(default_factory=dict)

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {task_type: {} for task_type in TASK_TYPES}
    uses_validation: ClassVar[bool] = False
    can_use_gpu: ClassVar[bool] = False

    def overrides(self) -> dict[str, Any]:
        """Return the parameters that change results, each under one fixed name."""
        return dict(self.params)

    def fit(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        if train.weights is None:
            return self._fit_rows(train, val, ctx)
        if not self.takes_weights(train.task_type):
            return self._fit_rows(train.changed(weights=None), val, ctx)
        if not train.weights.any():
            raise InputError("all training rows have the weight 0.")
        train = _counted_rows(train)
        classes = PresentClasses(train, np.arange(len(train)))
        val = classes.narrow(_counted_rows(val)) if val else None
        fitted = self._fit_rows(classes.narrow(train), val or None, ctx)
        return _WithAbsentClasses(fitted, classes) if classes.n_outputs < train.get_n_classes() else fitted

    def _fit_rows(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        numbers = train.x_cont
        same_numbers = (numbers == numbers[0]) | (np.isnan(numbers) & np.isnan(numbers[0]))
        is_featureless = same_numbers.all() and (train.x_cat == train.x_cat[0]).all()
        if is_featureless or (train.y == train.y[0]).all():  # some libraries refuse such rows
            return _Prior(train)
        return self.fit_library(train, val, ctx)

    def fit_library(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        """Any weights in `train` are above 0 and have a mean of 1, so their unit does not change a penalty."""
        raise NotImplementedError


def _counted_rows(ds: DictDataset) -> DictDataset:
    """Drop the rows of weight 0, which would still move bins and scales, and give the others a mean weight of 1."""
    weights = weighting.relative(ds.weights)
    if ds.weights is not None and not ds.weights.all():
        ds = ds.take(np.flatnonzero(ds.weights))
    return ds.changed(weights=weights)


class _WithAbsentClasses:
    """A model that has not seen the classes whose training rows all have the weight 0."""

    def __init__(self, fitted: Fitted, classes: PresentClasses) -> None:
        self._fitted, self._classes = fitted, classes
        self.fit_params = getattr(fitted, "fit_params", None)
        self.earlier_seconds = getattr(fitted, "earlier_seconds", 0)

    def predict(self, x: DictDataset) -> np.ndarray:
        narrowed = self._classes.narrow(x.without_labels())
        return self._classes.widen(self._fitted.predict(narrowed))


def require_gpu_support(model: AlgInterface) -> None:
    if isinstance(model, BuiltinModel) and not model.can_use_gpu:
        raise InputError("this model runs on the CPU only. The networks, xgb and catboost can use a GPU.")


class Constant(BuiltinModel):
    """Predicts the class frequencies, or the mean, of the training rows."""

    def takes_weights(self, task_type: str) -> bool:
        return True

    def check(self, task_types: Collection[str]) -> None:
        if self.params:
            raise InputError(f"unknown parameter {next(iter(self.params))!r}: this model has none.")

    def fit_library(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        return _Prior(train)


class _Prior:
    def __init__(self, train: DictDataset) -> None:
        y = train.y[:, 0]
        self._row: np.ndarray | float
        if train.get_n_classes():
            self._row = np.log(weighting.shares(y, train.get_n_classes(), train.weights))
        else:
            self._row = y.mean(dtype=np.float64) if train.weights is None else weighting.mean(y, train.weights)

    def predict(self, x: DictDataset) -> np.ndarray:
        return np.tile(self._row, (len(x), 1))
