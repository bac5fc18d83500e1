"""CatBoost, with the tuned defaults of Holzmüller, Grinsztajn and Steinwart (2024) and with its own."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from tab_models.alg_interfaces.boosting import (
    N_TREES,
    PATIENCE,
    SEED,
    THREADS,
    TUNED_SCHEDULE,
    Booster,
    Training,
    Trees,
)
from tab_models.alg_interfaces.builtin import TASK_TYPES, Presets
from tab_models.alg_interfaces.estimator_parts import constructor_defaults
from tab_models.data.data import TaskType

_SHARED = {
    **TUNED_SCHEDULE,
    "random_strength": 0,  # published as 0.8 for classification, but pytabkit casts that to an integer
    "l2_leaf_reg": 1e-5,
    "boosting_type": "Plain",
    "bootstrap_type": "Bernoulli",
    "subsample": 0.9,
    "border_count": 254,
}
_SYNONYMS = [
    (N_TREES, "iterations", "num_boost_round", "num_trees"),
    (PATIENCE, "od_wait"),
    (SEED, "random_seed"),
    (THREADS, "thread_count"),
    ("learning_rate", "eta"),
    ("border_count", "max_bin"),
    ("depth", "max_depth"),
    ("rsm", "colsample_bylevel"),
    ("l2_leaf_reg", "reg_lambda"),
    ("max_leaves", "num_leaves"),
    ("min_data_in_leaf", "min_child_samples"),
    ("loss_function", "objective"),
]
_CLASS_WEIGHTS = {"class_weights", "auto_class_weights", "scale_pos_weight"}  # these would weigh its metrics too
# Each of these implies a model_shrink_rate.
_SHRINKING = ("langevin", "diffusion_temperature", "posterior_sampling", "monotone_constraints")
_LOG_LINKS = ("Poisson", "Tweedie", "LogLinQuantile")  # these fit the target's logarithm
_GPU_RAM_PART = 0.95  # CatBoost's default. It takes that much of a card, however little it needs.
_VERBOSITY = {"verbose", "silent", "logging_level"}  # CatBoost takes only one of them
# With any of these, CatBoost does not pick the learning rate by the data.
_FIXING_THE_RATE = ("learning_rate", "l2_leaf_reg", "leaf_estimation_iterations", "leaf_estimation_method")


class CatBoost(Booster):
    name = "catboost"
    libraries = ("catboost", "pandas")
    can_use_gpu = True
    class_objectives = ("Logloss", "CrossEntropy", "MultiClass", "Focal")
    reserved = (
        *("eval_metric", "use_best_model", "od_type", "od_pval", "metric_period"),
        *("cat_features", "classes_count", "class_names"),
    )
    presets: ClassVar[Presets] = {
        TaskType.CLASSIFICATION: {
            **_SHARED,
            "learning_rate": 0.08,
            "depth": 7,
            "one_hot_max_size": 15,
            "leaf_estimation_iterations": 1,
        },
        TaskType.REGRESSION: {
            **_SHARED,
            "learning_rate": 0.09,
            "depth": 9,
            "one_hot_max_size": 20,
            "leaf_estimation_iterations": 20,
        },
    }

    @property
    def version(self) -> int:  # type: ignore[override]
        """Version 1 gave other results only where CatBoost picks the learning rate."""
        overrides = self.overrides()
        return 2 if any(_picks_rate({**preset, **overrides}) for preset in self.presets.values()) else 1

    def synonyms(self) -> Iterable[Sequence[str]]:
        import catboost

        return [*_SYNONYMS, *((name,) for name in constructor_defaults(catboost.CatBoostClassifier))]

    def can_cut(self, params: Mapping[str, Any]) -> bool:
        return not params.get("model_shrink_rate", any(map(params.get, _SHRINKING)))

    def boost(self, training: Training) -> Trees:
        import catboost

        train, encoder, curve, threads = training.train, training.encoder, training.curve, training.ctx.threads
        params = self._params(training)
        native = _native_metric(curve.metric, train.get_n_classes(), params) if curve else None
        if curve and native:
            params |= {"eval_metric": native, "use_best_model": False}
            if curve.patience:
                params["early_stopping_rounds"] = curve.patience
        if curve and _picks_rate(params):
            # It picks a lower rate unless it may cut the model at the best tree. The minimum keeps it from cutting.
            params |= {"use_best_model": True, "best_model_min_trees": training.n_trees}

        pool = partial(_pool, encoder.categorical_columns, threads)
        train_pool = pool(encoder(train), train.y[:, 0], train.weights)
        val_pool = pool(encoder(curve.val), curve.val.y[:, 0], curve.val.weights) if curve else None
        model = catboost.CatBoost(params)
        model.fit(train_pool, eval_set=val_pool if native or _picks_rate(params) else None)

        output = "Exponent" if str(params["loss_function"]).startswith(_LOG_LINKS) else "RawFormulaVal"
        if curve:
            if native:
                errors = model.get_evals_result()["validation"][native]
            else:  # a metric in Python would slow every iteration, so it is applied afterwards
                errors = map(curve.error, model.staged_predict(val_pool, output, thread_count=threads))
            for error in errors:
                if curve.add(error):
                    break
        # Where CatBoost picks the learning rate, it goes by the number of trees, which a refit changes.
        chosen = {} if "learning_rate" in params else {"learning_rate": model.learning_rate_}
        return Trees(partial(_outputs_after, model, pool, output, threads), chosen)

    def _params(self, training: Training) -> dict[str, Any]:
        params = {
            "loss_function": _usual_loss(training.train.get_n_classes()),
            "iterations": training.n_trees,
            "random_seed": training.seed,
            "thread_count": training.ctx.threads,
            "allow_writing_files": False,
        }
        if training.ctx.device == "cuda":
            params["task_type"] = "GPU"
            params["gpu_ram_part"] = _GPU_RAM_PART * training.ctx.gpu_share
            params["metric_period"] = 1  # or it would compute some metrics only at every fifth tree
        if not _VERBOSITY & training.params.keys():
            params["silent"] = True
        params |= training.params
        if params.get("bootstrap_type") in ("Bayesian", "No") and "subsample" not in self.params:
            params.pop("subsample", None)
        if "subsample" in params and _has_bayesian_default(params):  # which takes no subsample
            params.setdefault("bootstrap_type", "Bernoulli")
        return params


class DefaultCatBoost(CatBoost):
    name = "catboost-d"
    presets: ClassVar[Presets] = {task_type: {N_TREES: 1000, "boosting_type": "Plain"} for task_type in TASK_TYPES}


def _picks_rate(params: Mapping[str, Any]) -> bool:
    return all(params.get(name) is None for name in _FIXING_THE_RATE)


def _has_bayesian_default(params: Mapping[str, Any]) -> bool:
    return params.get("task_type") == "GPU" or str(params["loss_function"]).startswith("MultiClass")


def _pool(
    codes: list[int], threads: int, x: np.ndarray, y: np.ndarray | None = None, weights: np.ndarray | None = None
) -> Any:
    import catboost
    import pandas as pd

    frame = pd.DataFrame(x).astype(dict.fromkeys(codes, np.int32))  # it refuses categories held as floats
    return catboost.Pool(frame, y, weight=weights, cat_features=codes, thread_count=threads)


def _outputs_after(model: Any, pool: Any, output: str, threads: int, x: np.ndarray, n_trees: int) -> np.ndarray:
    return model.predict(pool(x), output, ntree_end=n_trees, thread_count=threads)


def _usual_loss(n_classes: int) -> str:
    return {0: "RMSE", 2: "Logloss"}.get(n_classes, "MultiClass")


def _native_metric(metric: str, n_classes: int, params: Mapping[str, Any]) -> str | None:
    """Return CatBoost's name for a metric that orders iterations as ours does."""
    # Beside another loss, it refuses some metrics, and applies the rest to untransformed outputs.
    if params["loss_function"] != _usual_loss(n_classes) or _CLASS_WEIGHTS & params.keys():
        return None
    if metric in ("cross_entropy", "n_cross_entropy"):
        return _usual_loss(n_classes)
    return {"class_error": "ZeroOneLoss", "rmse": "RMSE", "nrmse": "RMSE", "mae": "MAE", "nmae": "MAE"}.get(metric)
