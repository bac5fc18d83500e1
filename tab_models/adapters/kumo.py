"""Kumo Tabular, from NVIDIA, through their package `structured-data-models`."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tab_models.adapters.adapter import AsFrame, FittedPackage, torch_threads
from tab_models.adapters.pretrained import Pretrained, hub_settings
from tab_models.alg_interfaces.alg_interfaces import FitContext, Fitted
from tab_models.alg_interfaces.builtin import Presets
from tab_models.alg_interfaces.fitted_estimator import plain_targets
from tab_models.data.data import DictDataset
from tab_models.data.schema import TASK_TYPES, TaskType
from tab_models.errors import unknown

_SIZES = ("small", "medium", "large")
_TARGET = "target"


class Kumo(Pretrained):
    name = "kumo-tabular"
    libraries = ("sdm.models", "pandas")
    install = 'pip install ".[kumo-tabular]"'
    licence = "OpenMDW-1.1"
    classes: ClassVar = dict.fromkeys(TASK_TYPES, "sdm.models:KumoTabular")
    presets: ClassVar[Presets] = {task_type: {"size": "large", "num_estimators": 8} for task_type in TASK_TYPES}
    own_params = ("num_estimators", "estimator_batch_size")  # those of a call of the model
    repository, revision = "nvidia/Kumo-Tabular", "v1.0.1"
    path_param = None

    def check(self, task_types: Collection[str]) -> None:
        super().check(task_types)
        for size in (self.settings(task_type)["size"] for task_type in task_types):
            if size not in _SIZES:
                raise unknown("size", size, _SIZES)

    def published_name(self, task_type: str) -> str:
        role = "classifier" if task_type == TaskType.CLASSIFICATION else "regressor"
        return f"{self.settings(task_type)['size']}/{role}.pt"

    def fit_library(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        encode = AsFrame(train)
        self.fetch_weights([train.task_type])
        with torch_threads(ctx.threads), hub_settings(offline=True):  # it would report each load to the Hub
            network = self.make(train.task_type, task=train.task_type, device=ctx.device)
        context = encode(train).assign(**{_TARGET: plain_targets(train)})
        options = self.own_settings(train.task_type)
        return FittedPackage(
            encode, _InContext(network, context, train.get_n_classes(), options, ctx.seed, ctx.device), ctx.threads
        )


@dataclass(frozen=True)
class _InContext:
    network: Any
    context: Any  # the training rows, as a DataFrame
    n_classes: int
    options: dict[str, Any]
    seed: int
    device: str

    def __call__(self, rows: Any) -> np.ndarray:
        import sdm
        import torch

        stypes = {name: "categorical" if dtype == "category" else "numerical" for name, dtype in rows.dtypes.items()}
        of_target = {_TARGET: "categorical" if self.n_classes else "numerical"}
        context = sdm.TableTensor.from_pandas(self.context, stypes=stypes | of_target, device=self.device)
        with torch.no_grad():
            output = self.network(
                x_context=context.drop_columns(_TARGET),
                y_context=context[:, _TARGET],
                x_query=sdm.TableTensor.from_pandas(rows, stypes=stypes, device=self.device),
                generator=torch.Generator(self.device).manual_seed(self.seed),
                **self.options,
            )
        predicted = output.to_pandas()
        if self.n_classes:
            return predicted[list(map(str, range(self.n_classes)))].to_numpy()
        return predicted.to_numpy().mean(axis=1)  # of evenly spaced quantiles
