"""What the three boosters share: parameter names, the validation curve, and the best-iteration rule."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tab_models.alg_interfaces.alg_interfaces import FitContext, FitParams, Fitted
from tab_models.alg_interfaces.builtin import BuiltinModel
from tab_models.data.data import DictDataset, TaskType
from tab_models.data.preprocessing import Encoder
from tab_models.errors import InputError, unknown
from tab_models.metrics import score

# The same names for all three libraries. Their spellings are aliases of these.
N_TREES, PATIENCE, SEED, THREADS = "n_estimators", "early_stopping_rounds", "random_state", "n_jobs"
TUNED_SCHEDULE = {N_TREES: 1000, PATIENCE: 300}


class Curve:
    """The validation error after each iteration."""

    def __init__(self, val: DictDataset, metric: str, patience: int | None) -> None:
        self.val, self.metric = val, metric
        self.patience = max(patience or 0, 0)  # 0 never stops
        self.errors: list[float] = []
        self._first_best = 0

    def error(self, outputs: np.ndarray) -> float:
        val = self.val
        return score(as_columns(outputs, val), val.y, [self.metric], val.task_type, weights=val.weights)[self.metric]

    def add(self, error: float) -> bool:
        """Record one iteration, and tell whether training should stop."""
        self.errors.append(math.inf if math.isnan(error) else error)
        if self.errors[-1] < self.errors[self._first_best]:
            self._first_best = len(self.errors) - 1
        return 0 < self.patience < len(self.errors) - self._first_best


@dataclass(frozen=True, kw_only=True)
class Training:
    """One call of a boosting library. `params` lacks the four names above."""

    train: DictDataset
    encoder: Encoder
    params: dict[str, Any]
    n_trees: int
    seed: int
    ctx: FitContext
    curve: Curve | None  # to be filled by the library's adapter; None without validation rows


@dataclass(frozen=True)
class Trees:
    """A trained booster. `outputs(matrix, n)` gives the logits or values after n iterations."""

    outputs: Callable[[np.ndarray, int], np.ndarray]
    chosen: Mapping[str, Any] | None = None  # values that the library picked itself, and that a refit must keep


class Booster(BuiltinModel):
    """Gradient-boosted trees that predict with the last iteration that reaches the least validation error."""

    uses_validation = True
    reserved: ClassVar[Collection[str]]  # parameters that the benchmark sets
    class_objectives: ClassVar[tuple[str, ...]]  # how the objectives start whose outputs are read as logits

    def takes_weights(self, task_type: str) -> bool:
        return True

    def synonyms(self) -> Iterable[Sequence[str]]:
        """Return the library's parameters, each with all its spellings."""
        raise NotImplementedError

    def boost(self, training: Training) -> Trees:
        raise NotImplementedError

    def can_cut(self, params: Mapping[str, Any]) -> bool:
        """Tell whether the first n trees are the model as it was after n iterations."""
        return True

    def fixed_name(self, name: str) -> str:
        """Return the one spelling under which a parameter is kept. An alias would lose against the preset."""
        ours = {N_TREES, PATIENCE, SEED, THREADS}.union(*self._all_presets())
        if name in ours:
            return name
        groups = list(self.synonyms())
        for group in groups:
            if name in group:
                return next((spelling for spelling in group if spelling in ours), group[0])
        raise unknown("parameter", name, [spelling for group in groups for spelling in group])

    def overrides(self) -> dict[str, Any]:
        params = self._renamed()
        params.pop(THREADS, None)
        return {name: value for name, value in params.items() if self.differs_from_presets(name, value)}

    def check(self, task_types: Collection[str]) -> None:
        params = self._renamed()
        presets = self._all_presets()
        for name, value in params.items():
            if isinstance(value, str) and any(isinstance(preset.get(name), int | float) for preset in presets):
                raise InputError(f"{name} must be a number, got {value!r}.")
        objective = params.get("objective", params.get("loss_function"))
        if objective:
            fits = TaskType.CLASSIFICATION if str(objective).startswith(self.class_objectives) else TaskType.REGRESSION
            others = set(task_types) - {fits}
            if others:
                raise InputError(f"the objective {objective!r} does not fit {others.pop()} tasks.")
        n_trees = params.get(N_TREES, 1)
        if not isinstance(n_trees, int | np.integer) or n_trees < 1:
            raise InputError(f"{N_TREES} must be a whole number of at least 1, got {n_trees!r}.")

    def fit_library(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        params = {**self.presets[train.task_type], **self.overrides(), **(ctx.fit_params or {})}
        params = {name: value for name, value in params.items() if value is not None and name != "sub_fit_params"}
        n_trees = params.pop(N_TREES)
        patience = params.pop(PATIENCE, None)
        seed = params.pop(SEED, ctx.seed)
        curve = Curve(val, ctx.val_metric, patience) if val and self.can_cut(params) else None
        encoder = Encoder(train, categories="codes")
        training = Training(
            train=train, encoder=encoder, params=params, n_trees=n_trees, seed=seed, ctx=ctx, curve=curve
        )
        trees = self.boost(training)
        return _FittedTrees(trees, encoder, curve.errors if curve else [], n_trees)

    def merge_fit_params(self, per_fold: Sequence[FitParams | None]) -> FitParams:
        folds = [fold for fold in per_fold if fold]
        trees_by_fold = [fold and [{N_TREES: fold[N_TREES]}] for fold in per_fold]  # nested as pytabkit stores them
        merged: dict[str, Any] = {"sub_fit_params": trees_by_fold}
        if folds:
            merged |= {**folds[0]["chosen"], N_TREES: folds[0][N_TREES]}
        curves = [fold["curve"] for fold in folds if fold["curve"]]
        if curves:
            merged[N_TREES] = last_minimum(mean_curve(curves))
        return merged

    def _all_presets(self) -> list[Mapping[str, Any]]:
        """Return every preset of this library, the tuned ones included."""
        return [preset for cls in type(self).__mro__ for preset in getattr(cls, "presets", {}).values()]

    def _renamed(self) -> dict[str, Any]:
        """Return the user's parameters under their fixed names."""
        spellings: dict[str, str] = {}
        for name in self.params:
            fixed = self.fixed_name(name)
            if fixed in self.reserved:
                raise InputError(f"{name!r} is set by the benchmark. To stop on another metric, use val_metric.")
            if spellings.setdefault(fixed, name) != name:
                raise InputError(f"{spellings[fixed]!r} and {name!r} are the same parameter. Give one of them.")
        return {fixed: self.params[name] for fixed, name in spellings.items()}


def mean_curve(curves: Sequence[Sequence[float]]) -> np.ndarray:
    """Average the folds' curves, as far as all of them reach."""
    shortest = min(map(len, curves))
    return np.mean([curve[:shortest] for curve in curves], axis=0)


def last_minimum(errors: np.ndarray) -> int:
    """Return the number of iterations at the last minimum of a curve."""
    return len(errors) - int(np.argmin(errors[::-1]))


def as_columns(outputs: np.ndarray, ds: DictDataset) -> np.ndarray:
    """Give a library's output one column per class. For two classes they return the second one's logit alone."""
    outputs = outputs.reshape(len(ds), -1)
    if ds.get_n_classes() == 2 and outputs.shape[1] == 1:
        return np.concatenate([np.zeros_like(outputs), outputs], axis=1)
    return outputs


class _FittedTrees:
    def __init__(self, trees: Trees, encoder: Encoder, errors: list[float], n_trees: int) -> None:
        self._trees, self._encoder = trees, encoder
        self._best = last_minimum(np.array(errors)) if errors else n_trees
        self.fit_params = {N_TREES: self._best, "curve": errors, "chosen": trees.chosen or {}}

    def predict(self, x: DictDataset) -> np.ndarray:
        return as_columns(self._trees.outputs(self._encoder(x), self._best), x)
