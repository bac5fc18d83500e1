"""What the built-in models share, and the simplest of them.

To add a built-in model, write a subclass with a `name`, here or in its library's module beside this one. For a
model of scikit-learn's, that is four lines in sklearn_interface.py. The commands and their help then know it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np

from tab_models.alg_interfaces.alg_interfaces import AlgInterface, FitContext, Fitted, FittedWithSteps, PresentClasses
from tab_models.data.data import DictDataset
from tab_models.data.schema import TASK_TYPES as TASK_TYPES
from tab_models.errors import InputError
from tab_models.metrics import weighting

Presets = Mapping[str, Mapping[str, Any]]  # our parameters for each type of task


@dataclass(frozen=True)
class BuiltinModel(AlgInterface):
    """A library's model with our preset. `params` overrides the preset, under the library's names.

    A subclass imports its library inside its methods: planning a run should not pay for that import.
    """

    params: Mapping[str, Any] = field(default_factory=dict)

    name: ClassVar[str]  # as users type it
    presets: ClassVar[Presets] = {task_type: {} for task_type in TASK_TYPES}
    uses_validation: ClassVar[bool] = False
    can_use_gpu: ClassVar[bool] = False

    def overrides(self) -> dict[str, Any]:
        """Return the parameters that change results, each under one fixed name."""
        return dict(self.params)

    def differs_from_presets(self, name: str, value: Any) -> bool:
        return any(preset.get(name) != value for preset in self.presets.values())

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
        if classes.n_outputs < train.get_n_classes():  # all rows of some class have the weight 0
            return FittedWithSteps(fitted, before=partial(_without_absent_classes, classes), after=classes.widen)
        return fitted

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


class Constant(BuiltinModel):
    """Predicts the class frequencies, or the mean, of the training rows."""

    name = "constant"
    uses_derived_features = False

    def takes_weights(self, task_type: str) -> bool:
        return True

    def check(self, task_types: Collection[str]) -> None:
        if self.params:
            raise InputError(f"unknown parameter {next(iter(self.params))!r}: this model has none.")

    def fit_library(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        return _Prior(train)


def for_type(value: Any, task_type: str) -> Any:
    """A parameter may be given for each type of task, as the forest's criterion must be."""
    return value[task_type] if isinstance(value, Mapping) and value.keys() == set(TASK_TYPES) else value


def require_gpu_support(model: AlgInterface) -> None:
    if any(isinstance(part, BuiltinModel) and not part.can_use_gpu for part in map(model.for_task, TASK_TYPES)):
        raise InputError("this model runs on the CPU only. The networks, xgb and catboost can use a GPU.")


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


def _counted_rows(ds: DictDataset) -> DictDataset:
    """Drop the rows of weight 0, which would still move bins and scales, and give the others a mean weight of 1."""
    weights = weighting.relative(ds.weights)
    if ds.weights is not None and not ds.weights.all():
        ds = ds.take(np.flatnonzero(ds.weights))
    return ds.changed(weights=weights)


def _without_absent_classes(classes: PresentClasses, x: DictDataset) -> DictDataset:
    return classes.narrow(x.without_labels())
