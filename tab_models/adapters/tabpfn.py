"""TabPFN, from Prior Labs, through their package `tabpfn`."""

from pathlib import Path
from typing import ClassVar

from tab_models.adapters.adapter import AsFrame, FittedPackage, torch_threads
from tab_models.adapters.pretrained import Pretrained, hub_settings, in_brief
from tab_models.alg_interfaces.alg_interfaces import FitContext, Fitted
from tab_models.alg_interfaces.builtin import Presets
from tab_models.alg_interfaces.fitted_estimator import plain_targets
from tab_models.applies import Applies
from tab_models.data.data import DictDataset
from tab_models.data.schema import TASK_TYPES
from tab_models.errors import InputError

_WAY_IN = "Accept their licence at https://ux.priorlabs.ai and set TABPFN_TOKEN to your key, or give a model_path."


class TabPFN(Pretrained):
    name = "tabpfn"
    libraries = ("tabpfn",)
    install = 'pip install ".[tabpfn]"'
    licence = "TabPFN-3.5's own: non-commercial, gated"
    note = "It needs an older skrub than tab_bench[dev] has. To keep yours, give it `requires: [tabpfn]`."
    applies: ClassVar[Applies] = {"max_rows": 1_000_000, "max_features": 20_000, "max_classes": 160}
    classes: ClassVar = {"classification": "tabpfn:TabPFNClassifier", "regression": "tabpfn:TabPFNRegressor"}
    # `applies` sets the limits. The package's own would fail each job with a few thousand rows on a CPU.
    presets: ClassVar[Presets] = {task_type: {"ignore_pretraining_limits": True} for task_type in TASK_TYPES}

    def published_name(self, task_type: str) -> str:
        return "tabpfn-v3.5-20260909.safetensors"

    def download(self, task_type: str) -> Path:
        """Go through the package, which checks that the licence was accepted."""
        from tabpfn.browser_auth import get_cached_token
        from tabpfn.model_loading import download_model, get_cache_dir, resolve_model_version

        path = get_cache_dir() / self.published_name(task_type)
        if path.is_file():
            return path
        if get_cached_token() is None:
            raise InputError(f"its weights are gated. {_WAY_IN}")
        with hub_settings(variables={"TABPFN_NO_BROWSER": "1"}):
            # One file holds the classifier and the regressor.
            errors = download_model(path, version=resolve_model_version(path), which="classifier", model_name=path.name)
        if errors != "ok":
            raise InputError(f"cannot fetch {path.name} ({in_brief(errors[0])}). Check the connection. {_WAY_IN}")
        return path

    def fit_library(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        encode = AsFrame(train)
        with torch_threads(ctx.threads):
            estimator = self.make_with_weights(
                train.task_type,
                random_state=ctx.seed,
                device=ctx.device,
                categorical_features_indices=encode.categorical_columns,
            )
            estimator.fit(encode(train), plain_targets(train))
        return FittedPackage.of(estimator, encode, train, ctx.threads)
