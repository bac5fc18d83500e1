"""LightGBM, with the tuned defaults of Holzmüller, Grinsztajn and Steinwart (2024) and with its own."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from tab_models.alg_interfaces.boosting import N_TREES, TUNED_SCHEDULE, Booster, Curve, Training, Trees
from tab_models.alg_interfaces.builtin import TASK_TYPES
from tab_models.data.data import TaskType
from tab_models.metrics.classification import to_logits

_SHARED = {**TUNED_SCHEDULE, "bagging_freq": 1, "min_sum_hessian_in_leaf": 1e-7, "max_bin": 255, "colsample_bytree": 1}
_SEEDS = ("data_random_seed", "feature_fraction_seed", "bagging_seed", "drop_seed", "objective_seed", "extra_seed")


class LightGBM(Booster):
    libraries = ("lightgbm",)
    class_objectives = ("binary", "multiclass", "softmax", "ova", "ovr", "cross_entropy", "xentropy")
    reserved = ("metric", "num_class", "categorical_feature")
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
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

    def can_cut(self, params: Mapping[str, Any]) -> bool:
        return params.get("boosting") != "dart"

    def boost(self, training: Training) -> Trees:
        import lightgbm

        train, encoder, curve, threads = training.train, training.encoder, training.curve, training.ctx.threads
        n_classes = train.get_n_classes()
        native = _native_metric(curve.metric, n_classes) if curve else None
        params = {
            "objective": {0: "regression", 2: "binary"}.get(n_classes, "multiclass"),
            "num_class": n_classes if n_classes > 2 else 1,
            "metric": native or "None",
            "verbosity": -1,
            "num_threads": threads,
            # Left alone, LightGBM times both layouts and takes the faster, which makes sums depend on the load.
            "force_col_wise": not training.params.get("force_row_wise"),
            "deterministic": True,
            "bagging_freq": 1,  # without it, a subsample below 1 is accepted and ignored
            **{name: training.seed + offset for offset, name in enumerate(_SEEDS, start=1)},
            **training.params,
        }
        if "goss" in (params.get("boosting"), params.get("data_sample_strategy")):  # it samples rows in its own way
            params["bagging_freq"] = 0
        rows = lightgbm.Dataset(
            encoder(train), train.y[:, 0], categorical_feature=encoder.categorical_columns, params=params
        )
        booster = lightgbm.Booster(params, rows)

        def val_error(curve: Curve) -> float:
            ours = (
                None
                if native
                else lambda predictions, _: ("error", curve.error(_outputs(predictions, n_classes)), False)
            )
            return booster.eval_valid(ours)[0][2]

        if curve:
            booster.add_valid(rows.create_valid(encoder(curve.val), curve.val.y[:, 0], params=params), "val")
        n_trees_after = []  # an iteration that finds no split adds no tree
        for _ in range(training.n_trees):
            booster.update()
            n_trees_after.append(booster.current_iteration())
            if curve and curve.add(val_error(curve)):
                break
        return Trees(partial(_outputs_after, booster, n_trees_after, n_classes, threads))


def _outputs(predictions: Any, n_classes: int) -> np.ndarray:
    """Return logits for LightGBM's probabilities, which are all that it gives during training."""
    if n_classes == 2:
        return to_logits(predictions) - to_logits(1 - predictions)
    return to_logits(predictions) if n_classes else predictions


def _outputs_after(booster: Any, n_trees: list[int], n_classes: int, threads: int, x: np.ndarray, n: int) -> np.ndarray:
    return _outputs(booster.predict(x, num_iteration=n_trees[n - 1], num_threads=threads), n_classes)


class DefaultLightGBM(LightGBM):
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {task_type: {N_TREES: 100} for task_type in TASK_TYPES}


def _native_metric(metric: str, n_classes: int) -> str | None:
    """Return LightGBM's name for a default validation metric, which it computes several times as fast as we can."""
    return {"class_error": "binary_error" if n_classes == 2 else "multi_error", "rmse": "rmse"}.get(metric)
