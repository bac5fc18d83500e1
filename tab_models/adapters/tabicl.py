"""TabICL, from Qu, Holzmüller, Varoquaux and Le Morvan, through their package `tabicl`."""

from typing import ClassVar

from tab_models.adapters.adapter import AsFrame, FittedPackage, torch_threads
from tab_models.adapters.pretrained import Pretrained
from tab_models.alg_interfaces.alg_interfaces import FitContext, Fitted
from tab_models.alg_interfaces.fitted_estimator import plain_targets
from tab_models.applies import Applies
from tab_models.data.data import DictDataset

_CHECKPOINTS = {
    "classification": "tabicl-classifier-v2-20260212.ckpt",
    "regression": "tabicl-regressor-v2-20260212.ckpt",
}


class TabICL(Pretrained):
    name = "tabicl"
    libraries = ("tabicl",)
    install = 'pip install ".[tabicl]"'
    licence = "BSD-3-Clause"
    applies: ClassVar[Applies] = {"max_rows": 500_000, "max_features": 2000}
    classes: ClassVar = {"classification": "tabicl:TabICLClassifier", "regression": "tabicl:TabICLRegressor"}
    repository = "jingang/TabICL"

    def published_name(self, task_type: str) -> str:
        return self.settings(task_type).get("checkpoint_version", _CHECKPOINTS[task_type])

    def fit_library(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        encode = AsFrame(train)
        with torch_threads(ctx.threads):
            estimator = self.make_with_weights(train.task_type, random_state=ctx.seed, device=ctx.device)
            estimator.fit(encode(train), plain_targets(train))
        estimator._save_model_weights = True  # or a pickle would hold only their path on this machine
        return FittedPackage.of(estimator, encode, train, ctx.threads)
