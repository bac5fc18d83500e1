"""TabDPT, from Layer 6, through their package `tabdpt`."""

from functools import partial
from typing import ClassVar

from tab_models.adapters.adapter import AsCodes, FittedPackage, torch_threads
from tab_models.adapters.pretrained import Pretrained
from tab_models.alg_interfaces.alg_interfaces import FitContext, Fitted
from tab_models.alg_interfaces.fitted_estimator import plain_targets
from tab_models.data.data import DictDataset


class TabDPT(Pretrained):
    name = "tabdpt"
    libraries = ("tabdpt",)
    install = 'pip install ".[tabdpt]"'
    licence = "Apache-2.0"
    classes: ClassVar = {"classification": "tabdpt:TabDPTClassifier", "regression": "tabdpt:TabDPTRegressor"}
    own_params = ("n_ensembles", "context_size", "batch_size", "seed")  # those of its predict()
    repository = "Layer6/TabDPT"
    path_param = "model_weight_path"

    def published_name(self, task_type: str) -> str:
        return "tabdpt1_3.safetensors"

    def fit_library(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        encode = AsCodes(train)
        with torch_threads(ctx.threads):
            # Compiling would take longer than the one prediction that follows.
            estimator = self.make_with_weights(train.task_type, device=ctx.device, verbose=False, compile=False)
            estimator.fit(encode(train), plain_targets(train))
        # Its predict_proba() is a single member of the ensemble that its predict() uses.
        method = estimator.ensemble_predict_proba if train.get_n_classes() else estimator.predict
        options = {"seed": ctx.seed} | self.own_settings(train.task_type)
        return FittedPackage(encode, partial(method, **options), ctx.threads)
