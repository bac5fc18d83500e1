"""LightGBM, with the tuned defaults of Holzmüller, Grinsztajn and Steinwart (2024) and with its own."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from tab_models.alg_interfaces.boosting import N_TREES, TUNED_SCHEDULE, Booster, Curve, Training, Trees
from tab_models.alg_interfaces.builtin import TASK_TYPES, Presets
from tab_models.data.data import TaskType
from tab_models.errors import InputError
from tab_models.metrics.classification import to_logits

_SHARED = {**TUNED_SCHEDULE, "bagging_freq": 1, "min_sum_hessian_in_leaf": 1e-7, "max_bin": 255, "colsample_bytree": 1}
_SEEDS = ("data_random_seed", "feature_fraction_seed", "bagging_seed", "drop_seed", "objective_seed", "extra_seed")
_PER_CLASS = ("multiclass", "softmax", "ova", "ovr")  # objectives with an output for each class, also for two


class LightGBM(Booster):
    name = "lgbm"
    libraries = ("lightgbm",)
    class_objectives = ("binary", "cross_entropy", "xent", *_PER_CLASS)
    reserved = ("metric", "multi_error_top_k", "early_stopping_min_delta", "num_class", "categorical_feature")
    presets: ClassVar[Presets] = {
        TaskType.CLASSIFICATION: {
            **_SHARED,
            "learning_rate": 0.04,
            "num_leaves": 50,
            "subsample": 0.75,
            "min_data_in_leaf": 40,
        },
        TaskType.REGRESSION: {
            **_SHARED,
            "learning_rate": 0.05,
            "num_leaves": 100,
            "subsample": 0.7,
            "min_data_in_leaf": 3,
        },
    }

    def synonyms(self) -> Iterable[Sequence[str]]:
        from lightgbm.basic import _ConfigAliases

        return _ConfigAliases._get_all_param_aliases().values()

    def check(self, task_types: Collection[str]) -> None:
        super().check(task_types)
        objective = self.overrides().get("objective")
        if objective in ("cross_entropy_lambda", "xentlambda"):
            raise InputError(f"the objective {objective!r} predicts no probabilities. Use cross_entropy.")

    def can_cut(self, params: Mapping[str, Any]) -> bool:
        return _word(params, "boosting") != "dart"

    def boost(self, training: Training) -> Trees:
        import lightgbm

        train, encoder, curve = training.train, training.encoder, training.curve
        n_classes = train.get_n_classes()
        params = _params(training)
        native = _native_metric(curve.metric, params["objective"], params["num_class"]) if curve else None
        params["metric"] = native or "None"
        codes = encoder.categorical_columns
        rows = lightgbm.Dataset(
            encoder(train), train.y[:, 0], weight=train.weights, categorical_feature=codes, params=params
        )
        booster = lightgbm.Booster(params, rows)
        if curve:
            val = curve.val
            booster.add_valid(rows.create_valid(encoder(val), val.y[:, 0], weight=val.weights, params=params), "val")
        n_trees_after = []  # an iteration that finds no split adds no tree
        for _ in range(training.n_trees):
            booster.update()
            n_trees_after.append(booster.current_iteration())
            if curve and curve.add(_val_error(booster, curve, is_native=bool(native))):
                break
        return Trees(partial(_outputs_after, booster, n_trees_after, n_classes, training.ctx.threads))


class DefaultLightGBM(LightGBM):
    name = "lgbm-d"
    presets: ClassVar[Presets] = {task_type: {N_TREES: 100} for task_type in TASK_TYPES}


def _params(training: Training) -> dict[str, Any]:
    n_classes = training.train.get_n_classes()
    objective = training.params.get("objective", {0: "regression", 2: "binary"}.get(n_classes, "multiclass"))
    params = {
        "objective": objective,
        "num_class": n_classes if n_classes > 2 or objective.startswith(_PER_CLASS) else 1,
        "verbosity": -1,
        "num_threads": training.ctx.threads,
        # Left alone, LightGBM times both layouts and takes the faster, which makes sums depend on the load.
        "force_col_wise": not training.params.get("force_row_wise"),
        "deterministic": True,
        "bagging_freq": 1,  # without it, a subsample below 1 is accepted and ignored
        **{name: training.seed + offset for offset, name in enumerate(_SEEDS, start=1)},
        **training.params,
    }
    if "goss" in (_word(params, "boosting"), _word(params, "data_sample_strategy")):
        params["bagging_freq"] = 0  # it samples rows in its own way
    return params


def _val_error(booster: Any, curve: Curve, *, is_native: bool) -> float:
    def our_metric(predictions: np.ndarray, _rows: Any) -> tuple[str, float, bool]:
        return "error", curve.error(_outputs(predictions, curve.val.get_n_classes())), False

    _rows_name, _metric_name, error, *_ = booster.eval_valid(None if is_native else our_metric)[0]
    return float(np.float32(error)) if curve.metric == "cross_entropy" else error  # rounded as ours is


def _word(params: Mapping[str, Any], name: str) -> str:
    """LightGBM reads these values in either case."""
    return str(params.get(name)).lower()


def _outputs(predictions: Any, n_classes: int) -> np.ndarray:
    """Return logits for LightGBM's probabilities, which are all that it gives during training."""
    if n_classes and predictions.ndim == 1:
        return to_logits(predictions) - to_logits(1 - predictions)
    return to_logits(predictions) if n_classes else predictions


def _outputs_after(booster: Any, n_trees: list[int], n_classes: int, threads: int, x: np.ndarray, n: int) -> np.ndarray:
    return _outputs(booster.predict(x, num_iteration=n_trees[n - 1], num_threads=threads), n_classes)


def _native_metric(metric: str, objective: str, n_outputs: int) -> str | None:
    """Return LightGBM's name for a default validation metric, which it computes several times as fast as we can."""
    if metric == "cross_entropy":  # under another objective, its probabilities may not sum to 1
        return {"binary": "binary_logloss", "multiclass": "multi_logloss"}.get(objective)
    return {"class_error": "binary_error" if n_outputs == 1 else "multi_error", "rmse": "rmse"}.get(metric)
