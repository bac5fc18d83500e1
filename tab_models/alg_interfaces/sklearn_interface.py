"""The built-in models that come from scikit-learn."""

import importlib
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from tab_models.alg_interfaces.alg_interfaces import FitContext, Fitted
from tab_models.alg_interfaces.builtin import TASK_TYPES, BuiltinModel, Presets, for_type
from tab_models.alg_interfaces.estimator_interface import check_values
from tab_models.alg_interfaces.estimator_parts import constructor_defaults
from tab_models.alg_interfaces.fitted_estimator import THREAD_PARAMS, WEIGHTS, FittedEstimator, keyword_for
from tab_models.data.data import DictDataset, TaskType
from tab_models.data.preprocessing import Encoder
from tab_models.errors import unknown, warn


class SklearnModel(BuiltinModel):
    """A classifier and a regressor from `libraries[0]`. A parameter goes to whichever of them has it."""

    class_names: ClassVar[tuple[str, str]]
    extra_params: ClassVar[Mapping[str, Any]] = {}  # those that are not the estimator's, with their defaults

    def encoder(self, train: DictDataset, ctx: FitContext) -> Encoder:
        return Encoder(train, categories="one-hot", numbers="standardised", dtype=np.float64)

    def adapt(self, estimator: Any, train: DictDataset, encoder: Encoder) -> None:
        """Set the parameters that depend on the rows."""

    def overrides(self) -> dict[str, Any]:
        if not self.params:  # spares the import
            return {}
        return {name: value for name, value in self.params.items() if self._changes_results(name, value)}

    def check(self, task_types: Collection[str]) -> None:
        if not self.params:
            return
        known = {name for task_type in TASK_TYPES for name in self._known(task_type)}
        for name in self.params:
            if name not in known:
                raise unknown("parameter", name, sorted(known))
            if not any(name in self._known(task_type) for task_type in task_types):
                warn(f"the parameter {name!r} has no effect on {' or '.join(task_types)} tasks.")
        for task_type in task_types:
            check_values(self._estimator(task_type))

    def takes_weights(self, task_type: str) -> bool:
        return keyword_for(self._estimator(task_type), WEIGHTS) is not None

    def fit_library(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        estimator, encoder = self._estimator(train.task_type), self.encoder(train, ctx)
        self.adapt(estimator, train, encoder)
        return FittedEstimator(estimator, encoder, train, ctx, weights=train.weights)

    def _changes_results(self, name: str, value: Any) -> bool:
        if name in THREAD_PARAMS:
            return False
        defaults = [{**self._known(task_type), **self.presets[task_type]} for task_type in TASK_TYPES]
        return any(repr(known[name]) != repr(value) for known in defaults if name in known)

    def _class(self, task_type: str) -> type:
        module = importlib.import_module(self.libraries[0])
        classifier, regressor = self.class_names
        return getattr(module, classifier if task_type == TaskType.CLASSIFICATION else regressor)

    def _known(self, task_type: str) -> Mapping[str, Any]:
        return {**constructor_defaults(self._class(task_type)), **self.extra_params}

    def _estimator(self, task_type: str) -> Any:
        cls = self._class(task_type)
        known = constructor_defaults(cls)
        params = {name: for_type(value, task_type) for name, value in self.params.items() if name in known}
        return cls(**{**self.presets[task_type], **params})


class Linear(SklearnModel):
    """Logistic or ridge regression on standardised numbers and one-hot categories."""

    name = "linear"
    libraries = ("sklearn.linear_model",)
    class_names = ("LogisticRegression", "Ridge")
    presets: ClassVar[Presets] = {
        TaskType.CLASSIFICATION: {"max_iter": 1000},
        TaskType.REGRESSION: {},
    }


class NearestNeighbours(SklearnModel):
    """k nearest neighbours on standardised numbers and one-hot categories."""

    name = "knn"
    libraries = ("sklearn.neighbors",)
    class_names = ("KNeighborsClassifier", "KNeighborsRegressor")

    def adapt(self, estimator: Any, train: DictDataset, encoder: Encoder) -> None:
        estimator.set_params(n_neighbors=min(estimator.n_neighbors, len(train)))


class RandomForest(SklearnModel):
    """A random forest on category codes in a random order, so that their spelling carries no signal."""

    name = "rf"
    libraries = ("sklearn.ensemble",)
    class_names = ("RandomForestClassifier", "RandomForestRegressor")
    extra_params: ClassVar[Mapping[str, Any]] = {"one_hot": False}

    def encoder(self, train: DictDataset, ctx: FitContext) -> Encoder:
        # Before 1.9, scikit-learn takes no gaps with this criterion. Filling them always keeps versions alike.
        is_absolute = for_type(self.params.get("criterion"), train.task_type) == "absolute_error"
        numbers: Literal["filled", "raw"] = "filled" if is_absolute else "raw"
        if self.params.get("one_hot"):
            return Encoder(train, categories="one-hot", numbers=numbers)
        return Encoder(train, categories="codes", numbers=numbers, shuffle_seed=ctx.seed)


class ExtraTrees(RandomForest):
    """Extremely randomised trees, on the forest's input."""

    name = "extra-trees"
    class_names = ("ExtraTreesClassifier", "ExtraTreesRegressor")


class HistGradientBoosting(SklearnModel):
    """scikit-learn's boosted trees, with their own handling of categories and missing numbers."""

    name = "hist-gbt"
    libraries = ("sklearn.ensemble",)
    class_names = ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")

    def encoder(self, train: DictDataset, ctx: FitContext) -> Encoder:
        return Encoder(train, categories="codes", max_levels=self.params.get("max_bins", 255) - 1)

    def adapt(self, estimator: Any, train: DictDataset, encoder: Encoder) -> None:
        if "categorical_features" not in self.params:
            estimator.set_params(categorical_features=encoder.categorical_columns or None)
        # Its automatic early stopping makes a stratified holdout, which a class with one row would break.
        if estimator.early_stopping == "auto" and train.get_n_classes() and np.bincount(train.y[:, 0]).min() < 2:
            estimator.set_params(early_stopping=False)
