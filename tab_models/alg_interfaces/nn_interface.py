"""The built-in networks with their parameters, under pytabkit's names. torch is imported only to fit."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tab_models.alg_interfaces.alg_interfaces import FitContext, FitParams, Fitted
from tab_models.alg_interfaces.boosting import last_minimum, mean_curve
from tab_models.alg_interfaces.builtin import TASK_TYPES, BuiltinModel, Presets
from tab_models.data.data import DictDataset, TaskType
from tab_models.errors import InputError, missing_extra, unknown

if TYPE_CHECKING:
    import torch

    from tab_models.nn.inputs import Inputs
    from tab_models.nn.network import Network

_EPOCHS_WITHOUT_VALIDATION = 50
_EMBEDDINGS = "rtdl_num_embeddings"

# RealMLP's tuned defaults, and those of its simple variant
_TD = {
    "n_epochs": 256,
    "batch_size": 256,
    "hidden_sizes": [256, 256, 256],
    "use_early_stopping": False,
    "num_emb_type": "pbld",
    "plr_sigma": 0.1,
    "max_one_hot_cat_size": 9,
    "add_front_scale": True,
    "use_parametric_act": True,
    "p_drop": 0.15,
    "wd": 0.02,
    "ls_eps": 0.1,
    "init": "data",
    "clamp_output": True,
}
_TD_S = {
    **_TD,
    "num_emb_type": "none",
    "max_one_hot_cat_size": 0,  # 0 encodes all categories, and embeds none
    "use_parametric_act": False,
    "p_drop": 0,
    "wd": 0,
    "init": "normal",
    "clamp_output": False,
}


class NeuralModel(BuiltinModel):
    uses_validation = can_use_gpu = True
    libraries: ClassVar[tuple[str, ...]] = ("torch", "tab_models.nn.training")
    choices: ClassVar[Mapping[str, tuple[str, ...]]]  # of the parameters that are words

    def takes_weights(self, task_type: str) -> bool:
        return True

    def build(
        self, params: Mapping[str, Any], train: DictDataset, generator: torch.Generator
    ) -> tuple[Network, Inputs]:
        raise NotImplementedError

    def overrides(self) -> dict[str, Any]:
        params = {name: list(value) if isinstance(value, tuple) else value for name, value in self.params.items()}
        return {name: value for name, value in params.items() if self.differs_from_presets(name, value)}

    def check(self, task_types: Collection[str]) -> None:
        known = [*self.presets[TaskType.CLASSIFICATION], "random_state"]
        for name, value in self.params.items():
            if name == "device":
                raise InputError("device is no parameter. Give it beside params, as `device: cuda`.")
            if name not in known:
                raise unknown("parameter", name, known)
            requirement, is_met = _requirement(name, value, self.choices)
            if not is_met:
                raise InputError(f"{name} must be {requirement}, got {value!r}.")

    def fit_library(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        import torch

        from tab_models.nn.training import FittedNetwork, Training, torch_settings

        params = {**self.presets[train.task_type], **self.params}
        ctx = replace(ctx, seed=params.get("random_state", ctx.seed))
        last_epoch = (ctx.fit_params or {}).get("stop_epoch", {}).get(ctx.val_metric)
        if val is None and last_epoch is None and "patience" in params:  # nothing can tell when to stop
            last_epoch = min(params["n_epochs"], _EPOCHS_WITHOUT_VALIDATION)
        with torch_settings(ctx.threads):
            network, inputs = self.build(params, train, torch.Generator().manual_seed(ctx.seed))
            model = FittedNetwork(network, inputs, train, params.get("clamp_output", False), ctx)
            Training(model, train, params["batch_size"], params["n_epochs"], ctx).run(val, last_epoch)
        model.fit_params["val_metric"] = str(ctx.val_metric)  # without a function that it may carry
        return model

    def merge_fit_params(self, per_fold: Sequence[FitParams | None]) -> FitParams:
        folds = [fold for fold in per_fold if fold]
        if not folds:
            return {}
        metric, epoch = folds[0]["val_metric"], folds[0]["stop_epoch"]
        curves = [fold["curve"] for fold in folds if fold["curve"]]
        if len(curves) > 1:
            epoch = last_minimum(mean_curve(curves))
        by_fold = [fold and fold["stop_epoch"] for fold in per_fold]
        return {"stop_epoch": {metric: epoch}, "best_indiv_stop_epochs": {metric: by_fold}}


class RealMLP(NeuralModel):
    name = "realmlp"
    choices: ClassVar = {
        "act": ("relu", "selu", "mish"),
        "num_emb_type": ("none", "pbld", "pl", "plr"),
        "init": ("data", "normal"),
    }
    presets: ClassVar[Presets] = {
        TaskType.CLASSIFICATION: {**_TD, "act": "selu", "lr": 0.04},
        TaskType.REGRESSION: {**_TD, "act": "mish", "lr": 0.2},
    }

    def build(
        self, params: Mapping[str, Any], train: DictDataset, generator: torch.Generator
    ) -> tuple[Network, Inputs]:
        import torch

        from tab_models.nn import realmlp
        from tab_models.nn.inputs import RobustInputs

        size = params["max_one_hot_cat_size"]  # counts the slot for missing values
        inputs = RobustInputs(train, size - 1 if size else None)
        values, codes = map(torch.from_numpy, inputs(train))
        return realmlp.RealMLP(params, inputs, (values, codes), train.get_n_classes() or 1, generator), inputs


class SimpleRealMLP(RealMLP):
    name = "realmlp-s"
    presets: ClassVar[Presets] = {
        TaskType.CLASSIFICATION: {**_TD_S, "act": "selu", "lr": 0.04},
        TaskType.REGRESSION: {**_TD_S, "act": "mish", "lr": 0.07},
    }


@dataclass(frozen=True)
class TabM(NeuralModel):
    name = "tabm"
    choices: ClassVar = {"num_emb_type": ("none", "pwl")}
    libraries = (*NeuralModel.libraries, "sklearn.preprocessing")
    presets: ClassVar[Presets] = {
        task_type: {
            "tabm_k": 32,
            "n_blocks": 3,
            "d_block": 512,
            "dropout": 0.1,
            "lr": 0.002,
            "weight_decay": 0,
            "batch_size": 256,
            "patience": 16,
            "n_epochs": 1_000_000,
            "num_emb_type": "none",
            "d_embedding": 16,
            "num_emb_n_bins": 48,
        }
        for task_type in TASK_TYPES
    }

    def __post_init__(self) -> None:
        if self.params.get("num_emb_type") == "pwl":
            vars(self)["libraries"] = (*self.libraries, _EMBEDDINGS)

    def check(self, task_types: Collection[str]) -> None:
        super().check(task_types)
        if _EMBEDDINGS in self.libraries and not find_spec(_EMBEDDINGS):
            raise missing_extra("num_emb_type pwl", _EMBEDDINGS)

    def build(
        self, params: Mapping[str, Any], train: DictDataset, generator: torch.Generator
    ) -> tuple[Network, Inputs]:
        from tab_models.nn import tabm
        from tab_models.nn.inputs import QuantileInputs

        inputs = QuantileInputs(train, generator.initial_seed())
        embedding = None
        if params["num_emb_type"] == "pwl" and inputs.n_numbers:
            embedding = tabm.Embedding(params, inputs(train)[0][:, : inputs.n_numbers], generator)
        return tabm.TabM(params, inputs.widths, train.get_n_classes() or 1, generator, embedding), inputs


def _requirement(name: str, value: Any, choices: Mapping[str, tuple[str, ...]]) -> tuple[str, bool]:
    """Return what a parameter must be, and whether `value` is that."""
    if name in choices:
        return f"one of {', '.join(choices[name])}", isinstance(value, str) and value in choices[name]
    if name == "num_emb_n_bins":
        return "a whole number of at least 2", _is_whole(value, least=2)
    if name in ("n_epochs", "batch_size", "tabm_k", "n_blocks", "d_block", "d_embedding"):
        return "a whole number of at least 1", _is_whole(value, least=1)
    if name in ("patience", "max_one_hot_cat_size", "random_state"):
        return "a whole number", _is_whole(value, least=0)
    if name in ("lr", "wd", "weight_decay", "plr_sigma"):
        return "a number of at least 0", isinstance(value, Real) and 0 <= float(value) < np.inf
    if name in ("p_drop", "dropout", "ls_eps"):
        return "a number from 0 to 0.99", isinstance(value, Real) and 0 <= float(value) <= 0.99
    if name == "hidden_sizes":
        return "a list of widths", isinstance(value, list | tuple) and all(_is_whole(n, least=1) for n in value)
    return "true or false", isinstance(value, bool | np.bool_)  # all others are switches


def _is_whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
