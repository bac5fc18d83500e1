"""A task with row weights, from its import to its leaderboard. The truth is scikit-learn's metrics, by hand."""

import numpy as np
import pandas as pd
import pytest
from helpers import table
from sklearn import metrics as sk
from sklearn.dummy import DummyRegressor

import tab_bench
from tab_bench import InputError
from tab_bench.auditing.verify import verify
from tab_bench.data.tasks import TaskDescription
from tab_bench.run.results import ResultManager
from tab_bench.run.task_execution import RunConfig
from tab_models.alg_interfaces.alg_interfaces import FitContext, with_defined_val_metric
from tab_models.data.data import DictDataset, TensorInfo
from tab_models.data.splits import Fold
from tab_models.metrics.classification import softmax

SPEC = """
protocol: {n_tt_splits: 3}
algs:
  constant: constant
  linear: linear
  trees: {model: lgbm, params: {n_estimators: 20}}
  mix: {ensemble: [constant, linear, trees]}
"""


def survey(kind, n=300):
    return table(kind, n).assign(w=np.random.default_rng(1).choice([0, 150.5, 900, 5000], n))


def rows_of_split(bench, split):
    task = TaskDescription("custom", "t").load_task(bench.paths)
    return RunConfig(3).splitter_for(task.task_info).split(task.ds, split)


def errors_by_hand(frame, predictions, rows):
    y, predicted, weighted = frame["y"].to_numpy()[rows], predictions[rows], {"sample_weight": frame["w"][rows]}
    if predicted.shape[1] == 1:
        return {
            "nrmse": np.sqrt(1 - sk.r2_score(y, predicted[:, 0], **weighted)),
            "mae": sk.mean_absolute_error(y, predicted[:, 0], **weighted),
        }
    p = softmax(predicted.astype(float))[:, 1]
    return {
        "1-auc_ovr": 1 - sk.roc_auc_score(y == "yes", p, **weighted),
        "cross_entropy": sk.log_loss(y == "yes", p, **weighted),
    }


@pytest.mark.parametrize(("kind", "ranked_by"), [("binary", "1-auc_ovr"), ("regression", "nrmse")])
def test_stored_and_ranked_errors_are_the_weighted_ones(bench, kind, ranked_by):
    frame = survey(kind)
    frame.to_csv(bench.folder / "t.csv", index=False)
    bench.cli("import", "file", "t.csv", "--target", "y", "--weight", "w")
    bench.cli("run", bench.write("bench.yaml", SPEC), "--workers", "0")
    board = tab_bench.leaderboard(bench.store)
    assert len(board.by_task) == 4
    for row in board.by_task:
        test_errors = []
        for split in range(3):
            result, rows = ResultManager.load(bench.result(row.alg, split=split)), rows_of_split(bench, split)
            for part, numbers in (("train", rows.folds[0].train), ("val", rows.folds[0].val), ("test", rows.test)):
                expected = errors_by_hand(frame, result.y_preds_cv[0], numbers)
                stored = result.metrics_dict["cv"][part]["1"]["0"]
                assert {name: stored[name] for name in expected} == pytest.approx(expected, rel=1e-5)
            test_errors.append(expected[ranked_by])
        assert row.error == pytest.approx(np.mean(test_errors), rel=1e-5)
    verdict = verify(bench.paths)
    assert (verdict.recomputed, verdict.problems) == (12, [])


def test_selections_and_ensembles_follow_the_heavy_rows(bench):
    y = (np.arange(400) % 4 == 0).astype(float)  # a quarter of the rows, with nearly all the weight
    frame = pd.DataFrame({"x": np.arange(400) % 7, "y": y, "w": 1 + 999 * y})
    tab_bench.import_table(frame, "y", name="t", weight="w", task_type="regression", store=bench.store)
    spec = """
    protocol: {n_tt_splits: 1}
    algs:
      zero: {model: "sklearn.dummy:DummyRegressor", params: {strategy: constant, constant: 0}}
      one: {model: "sklearn.dummy:DummyRegressor", params: {strategy: constant, constant: 1}}
      best: {select: [zero, one]}
      mix: {ensemble: [zero, one]}
    """
    bench.cli("run", bench.write("bench.yaml", spec), "--workers", "0")
    for alg in ("best", "mix"):
        assert ResultManager.load(bench.result(alg)).y_preds_cv.min() == 1


def test_added_metrics_are_weighted_and_a_users_must_take_the_weights(bench):
    frame = survey("regression")
    tab_bench.import_table(frame, "y", name="t", weight="w", store=bench.store)
    bench.run("a", "linear")
    tab_bench.rescore({"pinball(0.5)": None, "absolute": sk.mean_absolute_error}, bench.store)
    stored = ResultManager.load(bench.result("a")).metrics_dict["cv"]["test"]["1"]["0"]
    assert [2 * stored["pinball(0.5)"], stored["absolute"]] == pytest.approx([stored["mae"]] * 2, rel=1e-5)
    with pytest.raises(InputError, match="must also take sample_weight"):
        tab_bench.rescore({"plain": lambda y, values: np.abs(y - values).mean()}, bench.store)


def test_the_interval_on_given_test_rows_is_as_wide_as_the_weights_make_it(bench):
    rng, n = np.random.default_rng(0), 4000
    frame = pd.DataFrame({"x": rng.normal(size=n), "y": rng.normal(size=n), "w": rng.choice([1] * 9 + [100], n)})
    frame["part"] = np.where(np.arange(n) < 1000, "train", "test")
    tab_bench.import_table(frame, "y", name="t", weight="w", split_column="part", test_value="test", store=bench.store)
    bench.run("a", "constant")
    [row] = tab_bench.leaderboard(bench.store, metric="mae").by_task
    shares = frame["w"][1000:] / frame["w"][1000:].sum()
    standard_error = np.sqrt((1 - 2 / np.pi) * np.square(shares).sum())  # three times that of equal rows
    assert row.high - row.low == pytest.approx(4 * standard_error, rel=0.3)


def test_a_race_is_judged_by_the_weighted_errors(bench):
    y = (np.arange(400) % 4 == 0).astype(float)
    frame = pd.DataFrame({"x": np.arange(400) % 7, "y": y, "w": 1 + 29 * y})
    tab_bench.import_table(frame, "y", name="t", weight="w", task_type="regression", store=bench.store)
    algs = {name: DummyRegressor(strategy="constant", constant=value) for name, value in (("zero", 0), ("one", 1))}
    tab_bench.benchmark(algs, store=bench.store, workers=0, progress=False)
    assert tab_bench.race("one", "zero", store=bench.store, workers=0, progress=False)["zero"].verdict == "better"


def test_a_validation_metric_gives_way_if_one_class_has_all_the_weight():
    infos = {"x_cont": TensorInfo([1]), "y": TensorInfo(cat_sizes=[2])}
    ds = DictDataset({"x_cont": np.zeros((4, 1)), "y": np.array([0, 1, 0, 1])}, infos)
    folds = [Fold(np.array([0, 1]), np.array([2, 3]), 0)]
    for weights, expected in (
        ([1, 2, 3, 4], "1-mcc"),
        ([1, 2, 3, 0], "cross_entropy"),
        ([0, 2, 3, 4], "cross_entropy"),
    ):
        ds.weights = np.array(weights, float)
        assert with_defined_val_metric(FitContext(val_metric="1-mcc"), ds, folds).val_metric == expected
