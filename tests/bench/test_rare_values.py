"""Classes and categories that a part of a split lacks, from the table to the leaderboard."""

import math

import numpy as np
import pandas as pd
import pytest
from helpers import table

import tab_bench
from tab_bench.run.results import ResultManager
from tab_bench.run.task_execution import RunConfig

BOOSTERS = ["lgbm", "xgb", "catboost"]


@pytest.mark.parametrize("model", BOOSTERS)
def test_a_class_of_one_row_keeps_its_column_in_every_fold(bench, model):
    y = np.repeat([0, 1, 2], [50, 1, 50])
    tab_bench.import_table(pd.DataFrame({"x": y * 1.5, "y": y}), "y", name="t", store=bench.store)
    params = {"n_estimators": 2, "learning_rate": 0.9} | ({"min_data_in_leaf": 2} if model == "lgbm" else {})
    assert bench.run("a", model, params, config=RunConfig(10, n_cv=5, save_y_pred=True)).done == 10
    for split in range(10):
        result = ResultManager.load(bench.result("a", split=split, n_cv=5))
        assert result.y_preds_cv.shape == (5, 101, 3)
        assert (result.y_preds_cv.argmax(axis=2) == y)[:, y != 1].all()
        assert math.isfinite(result.metrics_dict["cv"]["test"]["5"]["0"]["cross_entropy"])


def test_test_rows_of_one_class_lose_their_auc_alone(bench):
    frame = pd.DataFrame({"x": np.arange(40) * 0.5, "y": np.arange(40) > 36})
    tab_bench.import_table(frame, "y", name="t", store=bench.store)
    assert bench.run("a", "constant", config=RunConfig(10)).done == 10
    by_auc = tab_bench.leaderboard(bench.store, metric="1-auc_ovr")
    assert 0 < by_auc.n_cells < tab_bench.leaderboard(bench.store, metric="cross_entropy").n_cells == 10
    assert f"Left out {10 - by_auc.n_cells} splits" in by_auc.notes[0]


@pytest.mark.parametrize("model", ["linear", "rf", *BOOSTERS])
def test_a_category_that_training_never_saw_counts_as_missing(bench, model):
    frame = table(n=200)
    bench.add(n=200)
    unseen, missing = bench.json("export", "splits", "t")["test"][:2]
    frame.loc[[unseen, missing], ["a", "b"]] = 0.0
    frame.loc[[unseen, missing], "colour"] = ["amber", None]
    tab_bench.import_table(frame, "y", name="t", store=bench.store, replace=True)
    bench.run("a", model, {} if model == "linear" else {"n_estimators": 10}, config=RunConfig(1, save_y_pred=True))
    (predictions,) = ResultManager.load(bench.result("a")).y_preds_cv
    np.testing.assert_array_equal(predictions[unseen], predictions[missing])
