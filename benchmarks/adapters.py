"""The CPU time of each adapter's fit and prediction, against a direct call of its package on the same rows.

Pretrained models get tiny checkpoints with random weights. Real ones take longer, which lowers the ratio.
"""

import argparse
import importlib
import importlib.util
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import make_classification
from threadpoolctl import threadpool_limits
from timing import print_ratios

from tab_models.alg_interfaces.alg_interfaces import FitContext, fit_model
from tab_models.data.data import DictDataset, TensorInfo
from tab_models.registry import make_model

sys.path.append(str(Path(__file__).parents[1] / "tests"))
checkpoints = importlib.import_module("checkpoints")

TARGET = 1.1
_BRIEF_EBM = {"outer_bags": 1, "interactions": 3}  # its defaults take minutes, which would hide any cost of ours
PACKAGES = {"ebm": "interpret", "xrfm": "xrfm", "tabicl": "tabicl", "tabpfn": "tabpfn", "tabdpt": "tabdpt"}


class Rows:
    """Ten numbers and two categories, as tab_bench holds them and as a user would."""

    def __init__(self, n_rows: int) -> None:
        x, self.y = make_classification(n_rows, 12, n_informative=8, random_state=0)
        numbers, codes = x[:, :10].astype(np.float32), 1 + np.digitize(x[:, 10:], [-1, 0, 1])
        infos = {"x_cont": TensorInfo([10]), "x_cat": TensorInfo(cat_sizes=[5, 5]), "y": TensorInfo(cat_sizes=[2])}
        self.ds = DictDataset({"x_cont": numbers, "x_cat": codes, "y": self.y}, infos)
        self.frame = pd.DataFrame(numbers.astype(float)).add_prefix("x")
        self.frame[["c0", "c1"]] = pd.DataFrame(codes).astype("category")
        self.train, self.val, self.test = np.split(np.arange(n_rows), [int(0.6 * n_rows), int(0.8 * n_rows)])


def through_adapter(name: str, params: dict[str, Any], rows: Rows) -> None:
    train, val, test = map(rows.ds.take, (rows.train, rows.val, rows.test))
    fitted = fit_model(make_model(name, params), train, val, FitContext(val_metric="cross_entropy"))
    fitted.predict(test.without_labels())


def directly(name: str, params: dict[str, Any], rows: Rows) -> None:
    package = importlib.import_module("interpret.glassbox" if name == "ebm" else name)
    frame, y = rows.frame, rows.y[rows.train]
    if name == "xrfm":
        numbers = frame.select_dtypes("number")
        numbers = (numbers - numbers.iloc[rows.train].mean()) / numbers.iloc[rows.train].std(ddof=0)
        x = np.c_[numbers, pd.get_dummies(frame[["c0", "c1"]])].astype(np.float32)
        model = package.xRFM(tuning_metric="logloss", random_state=0, verbose=False, device="cpu")
        model.fit(x[rows.train], y, x[rows.val], rows.y[rows.val]).predict_proba(x[rows.test])
    elif name == "tabdpt":
        x = frame.to_numpy(float)
        model = package.TabDPTClassifier(**params, device="cpu", verbose=False)
        model.fit(x[rows.train], y)
        model.ensemble_predict_proba(x[rows.test], seed=0)
    else:
        stem = {"ebm": "ExplainableBoosting", "tabicl": "TabICL", "tabpfn": "TabPFN"}[name]
        place = {"n_jobs": 1} if name == "ebm" else {"device": "cpu"}
        model = getattr(package, f"{stem}Classifier")(**params, **place, random_state=0)
        model.fit(frame.iloc[rows.train], y).predict_proba(frame.iloc[rows.test])


def cpu_seconds(call: Callable[..., None], *arguments: Any) -> float:
    start = time.process_time()
    call(*arguments)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1500)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    rows, ratios = Rows(args.rows), []
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        for name, package in PACKAGES.items():
            if not importlib.util.find_spec(package):
                print(f"{name} is not installed.")
                continue
            params: dict[str, Any] = dict(_BRIEF_EBM) if name == "ebm" else {}
            if hasattr(checkpoints, name):
                path = getattr(checkpoints, name)(Path(folder, f"{name}.ckpt"), "classification")
                params = {"model_weight_path" if name == "tabdpt" else "model_path": path}
            rounds = [
                [cpu_seconds(call, name, params, rows) for call in (through_adapter, directly)]
                for _ in range(args.repeats + 1)
            ]
            ours, direct = map(statistics.median, zip(*rounds[1:], strict=True))  # the first round imports
            ratios.append((name, ours, direct, "s", TARGET))
    print_ratios(ratios)


if __name__ == "__main__":
    main()
