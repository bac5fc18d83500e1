"""The explainable boosting machine, through InterpretML's package `interpret-core`."""

from typing import ClassVar

from tab_models.adapters.adapter import Adapter, AsCodes, FittedPackage
from tab_models.alg_interfaces.alg_interfaces import FitContext, Fitted
from tab_models.alg_interfaces.fitted_estimator import plain_targets
from tab_models.data.data import DictDataset


class EBM(Adapter):
    """Each of its bags holds out rows of its own to stop by, so it needs no validation rows."""

    name = "ebm"
    libraries = ("interpret.glassbox",)
    install = 'pip install ".[ebm]"'
    classes: ClassVar = {
        "classification": "interpret.glassbox:ExplainableBoostingClassifier",
        "regression": "interpret.glassbox:ExplainableBoostingRegressor",
    }
    spaces: ClassVar = {
        "default": {
            "max_leaves": [2, 3],
            "learning_rate": {"log_uniform": [0.0025, 0.2]},
            "smoothing_rounds": [0, 25, 75, 200, 500, 1000],
            "interactions": [0, "1x", "3x", "5x"],
            "min_samples_leaf": [2, 4, 10, 20],
        }
    }

    def takes_weights(self, task_type: str) -> bool:
        return True

    def fit_library(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        encode = AsCodes(train)
        x = encode(train)
        n_categorical = len(encode.categorical_columns)
        types = ["continuous"] * (x.shape[1] - n_categorical) + ["nominal"] * n_categorical
        estimator = self.make(train.task_type, feature_types=types, random_state=ctx.seed, n_jobs=ctx.threads)
        estimator.fit(x, plain_targets(train), sample_weight=train.weights)
        return FittedPackage.of(estimator, encode, train, threads=None)
