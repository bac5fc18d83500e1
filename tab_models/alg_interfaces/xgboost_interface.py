"""XGBoost, with the tuned defaults of Holzmüller, Grinsztajn and Steinwart (2024) and with its own."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from tab_models.alg_interfaces.boosting import N_TREES, SEED, THREADS, TUNED_SCHEDULE, Booster, Training, Trees
from tab_models.alg_interfaces.builtin import TASK_TYPES, Presets
from tab_models.data.data import TaskType
from tab_models.errors import InputError

_SHARED = {**TUNED_SCHEDULE, "lambda": 0, "tree_method": "hist", "max_bin": 256}
_SYNONYMS = [
    (N_TREES, "num_boost_round"),
    (SEED, "seed"),
    (THREADS, "nthread"),
    ("eta", "learning_rate"),
    ("gamma", "min_split_loss"),
    ("lambda", "reg_lambda"),
    ("alpha", "reg_alpha"),
]
# In XGBoost's parameter manual, but not among the arguments of its estimators.
_NATIVE_ONLY = (
    *("updater", "refresh_leaf", "process_type", "max_cached_hist_node", "seed_per_iteration", "num_class"),
    *("sample_type", "normalize_type", "rate_drop", "one_drop", "skip_drop", "feature_selector", "top_k"),
    *("tweedie_variance_power", "huber_slope", "quantile_alpha"),
)


class XGBoost(Booster):
    name = "xgb"
    libraries = ("xgboost",)
    can_use_gpu = True
    class_objectives = ("binary:", "multi:")
    reserved = (
        *("eval_metric", "num_class", "enable_categorical", "feature_types", "feature_weights"),
        *("missing", "callbacks", "importance_type"),
    )
    presets: ClassVar[Presets] = {
        TaskType.CLASSIFICATION: {
            **_SHARED,
            "eta": 0.08,
            "max_depth": 6,
            "subsample": 0.65,
            "colsample_bylevel": 0.9,
            "min_child_weight": 5e-6,
        },
        TaskType.REGRESSION: {
            **_SHARED,
            "eta": 0.05,
            "max_depth": 9,
            "subsample": 0.7,
            "colsample_bylevel": 1,
            "min_child_weight": 2,
        },
    }

    def synonyms(self) -> Iterable[Sequence[str]]:
        import xgboost

        names = [*xgboost.XGBRegressor().get_params(), *_NATIVE_ONLY]
        return [*_SYNONYMS, *([name] for name in names)]

    def can_cut(self, params: Mapping[str, Any]) -> bool:
        return params.get("booster", "gbtree") == "gbtree" and not any(map(params.get, ("rate_drop", "one_drop")))

    def boost(self, training: Training) -> Trees:
        import xgboost

        train, encoder, curve, threads = training.train, training.encoder, training.curve, training.ctx.threads
        n_classes = train.get_n_classes()
        params = {
            "objective": {0: "reg:squarederror", 2: "binary:logistic"}.get(n_classes, "multi:softprob"),
            "nthread": threads,
            "device": training.ctx.device,
            "seed": training.seed,
            **training.params,
        }
        # It would take constraints in a list, which is all that YAML has, for names of columns.
        for name, convert in (("monotone_constraints", tuple), ("interaction_constraints", json.dumps)):
            if isinstance(params.get(name), list):
                params[name] = convert(params[name])
        if params["objective"].startswith("multi:"):
            params["num_class"] = n_classes

        matrix = partial(_matrix, encoder.categorical_columns, threads)
        train_matrix = matrix(encoder(train), train.y[:, 0], train.weights)
        val_matrix: Any = matrix(encoder(curve.val), curve.val.y[:, 0]) if curve else None
        # The booster keeps running predictions for the matrices named here, so each validation costs one tree.
        booster = xgboost.Booster(params, [train_matrix, val_matrix] if curve else [train_matrix])
        if training.ctx.device == "cuda" or params["device"] != "cpu":
            _require_gpu(booster)
        outputs = partial(booster.predict, output_margin=n_classes > 0, validate_features=False)
        for iteration in range(training.n_trees):
            booster.update(train_matrix, iteration)
            if curve and curve.add(curve.error(outputs(val_matrix))):
                break
        return Trees(partial(_outputs_after, outputs, matrix, curve is not None))


class DefaultXGBoost(XGBoost):
    name = "xgb-d"
    presets: ClassVar[Presets] = {task_type: {N_TREES: 100} for task_type in TASK_TYPES}


def _require_gpu(booster: Any) -> None:
    """XGBoost only warns when it falls back to the CPU, and the result would be recorded as a GPU's."""
    if json.loads(booster.save_config())["learner"]["generic_param"]["device"] == "cpu":
        raise InputError("a GPU was asked for, but XGBoost would train on the CPU. Check the driver and the device.")


def _matrix(
    codes: Collection[int], threads: int, x: np.ndarray, y: np.ndarray | None = None, weights: np.ndarray | None = None
) -> Any:
    import xgboost

    types = np.where(np.isin(np.arange(x.shape[1]), list(codes)), "c", "q").tolist()
    return xgboost.DMatrix(x, y, weight=weights, feature_types=types, enable_categorical=True, nthread=threads)


def _outputs_after(outputs: Any, matrix: Any, can_cut: bool, x: np.ndarray, n_trees: int) -> np.ndarray:
    return outputs(matrix(x), iteration_range=(0, n_trees if can_cut else 0))
