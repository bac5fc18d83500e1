"""What the built-in models share, and the simplest of them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from tab_models.alg_interfaces.alg_interfaces import AlgInterface, FitContext, Fitted
from tab_models.data.data import DictDataset, TaskType
from tab_models.errors import InputError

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
        numbers = train.x_cont
        same_numbers = (numbers == numbers[0]) | (np.isnan(numbers) & np.isnan(numbers[0]))
        is_featureless = same_numbers.all() and (train.x_cat == train.x_cat[0]).all()
        if is_featureless or (train.y == train.y[0]).all():  # some libraries refuse such rows
            return _Prior(train)
        return self.fit_library(train, val, ctx)

    def fit_library(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        raise NotImplementedError


def require_gpu_support(model: AlgInterface) -> None:
    if isinstance(model, BuiltinModel) and not model.can_use_gpu:
        raise InputError("this model runs on the CPU only. The networks, xgb and catboost can use a GPU.")


class Constant(BuiltinModel):
    """Predicts the class frequencies, or the mean, of the training rows."""

    def check(self, task_types: Collection[str]) -> None:
        if self.params:
            raise InputError(f"unknown parameter {next(iter(self.params))!r}: this model has none.")

    def fit_library(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        return _Prior(train)


class _Prior:
    def __init__(self, train: DictDataset) -> None:
        y = train.y[:, 0]
        self._row = np.log(np.bincount(y) / len(y)) if train.get_n_classes() else y.mean(dtype=np.float64)

    def predict(self, x: DictDataset) -> np.ndarray:
        return np.tile(self._row, (len(x), 1))
