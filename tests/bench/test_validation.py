"""The metric by which models stop, and selections and ensembles choose."""

import json
import math
import shutil
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import tab_bench
from tab_bench import Ensemble, Select
from tab_bench.run.results import ResultManager
from tab_bench.run.task_execution import RunConfig
from tab_bench.store.results import read_result
from tab_models.alg_interfaces.alg_interfaces import AlgInterface
from tab_models.estimators import TabClassifier
from tab_models.metrics.classification import softmax

METRICS_SEEN = []


@dataclass(frozen=True)
class Listener(AlgInterface):
    def fit(self, train, val, ctx):
        METRICS_SEEN.append(ctx.val_metric)
        return self

    def predict(self, x):
        return np.zeros((len(x), x.get_n_classes() or 1))


class Margins:
    """Its margin is one column, on any scale."""

    def __init__(self, column, scale):
        self.column, self.scale = column, scale

    def fit(self, x, y):
        pass

    def decision_function(self, x):
        return self.scale * x[:, self.column]

    def predict(self, x):
        return (x[:, self.column] > 0).astype(int)


class ScaledRidge(RidgeClassifier):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def decision_function(self, x):
        return self.scale * super().decision_function(x)


class Labels:
    def fit(self, x, y):
        pass

    def predict(self, x):
        return (x[:, 0] > 0).astype(int)


def add_signal_and_echo(bench):
    """Column 0 tells the class but for some noise. Column 1 is a weak echo of it."""
    signal, noise, other = np.random.default_rng(0).normal(size=(3, 600))
    x = np.c_[signal, signal + 2 * other]
    tab_bench.import_table(x, signal + 0.5 * noise > 0, name="t", store=bench.store)


def run(bench, algs, **options):
    board = tab_bench.benchmark(algs, **{"n_splits": 1, **options}, store=bench.store, workers=0, progress=False)
    assert board.incomplete == {}


def chosen(bench, alg, **where):
    return ResultManager.load(bench.result(alg, **where)).other_dict["cv"]["fit_params"]


def output(bench, alg):
    return read_result(str(bench.result(alg)), 1).origin.output


def test_log_loss_is_the_default_but_for_a_scripts_own_config(bench):
    def seen_in(call):
        METRICS_SEEN.clear()
        call()
        return set(METRICS_SEEN)

    bench.add()
    bench.add("numbers", "regression")
    assert seen_in(lambda: run(bench, {"a": Listener()})) == {"cross_entropy", "rmse"}
    assert seen_in(lambda: run(bench, {"b": Listener()}, val_metric="mae")) == {"cross_entropy", "mae"}
    assert seen_in(lambda: bench.run("c", Listener())) == {"class_error", "rmse"}
    assert seen_in(lambda: tab_bench.race({"d": Listener()}, ["a"], ["t"], store=bench.store, workers=0)) == {
        "cross_entropy"
    }
    assert seen_in(lambda: TabClassifier(Listener()).fit(np.eye(20), np.arange(20) % 2)) == {"cross_entropy"}


def test_results_by_another_metric_stop_a_run_that_says_how_to_go_on(bench):
    bench.add()
    bench.run("lgbm-d", "lgbm-d")
    command = ["run", "--algs", "lgbm-d", "--splits", 2]
    message = bench.refused(*command)
    assert "--val-metric class_error" in message
    assert "--rerun" in message
    assert bench.json(*command, "--val-metric", "class_error")["skipped"] == 2


@needs_shared
def test_lgbm_predicts_the_share_of_bad_loans(bench):
    frame = pd.read_csv(SHARED / "data/tabular/lending_club.csv.gz")
    run(bench, {"lgbm": "lgbm"}, tasks={"t": (frame, "Class")})
    predicted = softmax(ResultManager.load(bench.result("lgbm")).y_preds_cv[0])[:, 0]
    test = bench.json("export", "splits", "t")["test"]
    assert predicted[test].mean() == pytest.approx((frame["Class"] == "bad").mean(), abs=0.01)


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
@pytest.mark.parametrize("model", ["lgbm", "xgb", "catboost"])
def test_a_booster_stops_at_the_least_log_loss(bench, model, kind):
    def val_loss(name, n_trees, **options):
        params = {"n_estimators": n_trees, "learning_rate": 0.9, **({"min_data_in_leaf": 3} if model == "lgbm" else {})}
        run(bench, {name: tab_bench.AlgWrapper.of(model, params)}, **options)
        return ResultManager.load(bench.result(name)).metrics_dict["cv"]["val"]["1"]["0"]["cross_entropy"]

    bench.add(kind=kind, n=200)
    assert val_loss("default", 40) < val_loss("by-error", 40, val_metric="class_error")
    assert val_loss("default", 40) <= min(val_loss(f"first-{n}", n) for n in (1, 2, 4, 8)) + 1e-6


def test_a_result_says_what_its_classifier_gave(bench):
    add_signal_and_echo(bench)
    algs = {"p": LogisticRegression(), "m": RidgeClassifier(), "l": Labels()}
    algs |= {"pm": Select(["p", "m"]), "pml": Select(["pm", "l"]), "mixed": Ensemble(["p", "m", "l"])}
    algs |= {"only-m": Ensemble(["m"]), "only-l": Ensemble(["l"])}
    run(bench, algs)
    assert {name: output(bench, name) for name in algs} == {
        **dict.fromkeys(["p", "mixed"], "probabilities"),
        **dict.fromkeys(["m", "pm", "only-m"], "margins"),
        **dict.fromkeys(["l", "pml", "only-l"], "labels"),
    }
    record = bench.record("m")
    del record["classifier_output"]
    (bench.result("m") / "run.json").write_text(json.dumps(record))
    assert output(bench, "m") == "probabilities"


@pytest.mark.parametrize("scale", [0.001, 1000])
def test_the_scale_of_margins_steers_no_choice(bench, scale):
    add_signal_and_echo(bench)
    algs = {"weak": Margins(1, 0.3), "strong": Margins(0, scale)}
    run(bench, algs | {"best": Select(list(algs)), "blend": Ensemble(list(algs), steps=1)})
    assert chosen(bench, "best")["best_alg_name"] == "strong"
    assert chosen(bench, "blend")["alg_weights"] == [0, 1]
    strong, blend = (ResultManager.load(bench.result(name)).metrics_dict["cv"]["test"] for name in ("strong", "blend"))
    assert blend["1"]["0"]["1-auc_ovr"] == pytest.approx(strong["1"]["0"]["1-auc_ovr"], abs=1e-3)


def test_a_bag_of_large_margins_keeps_its_auc_and_is_verified(bench):
    bench.add(kind="multiclass", n=300)
    run(bench, {"steep": ScaledRidge(1e4), "plain": ScaledRidge(10)}, n_folds=2)
    steep, plain = (ResultManager.load(bench.result(name, n_cv=2)).metrics_dict["cv"] for name in ("steep", "plain"))
    for n_models in ("1", "2"):
        errors = [metrics["test"][n_models]["0"]["1-auc_ovr"] for metrics in (steep, plain)]
        assert errors[0] == pytest.approx(errors[1], abs=0.01)
    assert bench.json("verify").items() >= {"recomputed": 2, "problems": []}.items()


def test_good_labels_are_selected_before_useless_probabilities(bench):
    add_signal_and_echo(bench)
    run(bench, {"constant": "constant", "labels": Labels(), "best": Select(["constant", "labels"])})
    assert chosen(bench, "best")["best_alg_name"] == "labels"


def test_an_undefined_validation_metric_gives_way_to_log_loss(bench):
    bench.add(n=200)
    val = bench.json("export", "splits", "t")["folds"][0]["val"]
    x = np.random.default_rng(0).normal(size=(200, 1))
    x[val] = -np.abs(x[val]) - 0.1
    tab_bench.import_table(x, x[:, 0] > 0, name="t", store=bench.store, replace=True)
    members = ["constant", "xgb"]
    algs = {"constant": "constant", "xgb": "xgb-d", "best": Select(members), "blend": Ensemble(members)}
    METRICS_SEEN.clear()
    run(bench, algs | {"listener": Listener()}, val_metric="1-mcc")
    assert math.isnan(ResultManager.load(bench.result("xgb")).metrics_dict["cv"]["val"]["1"]["0"]["1-mcc"])
    assert METRICS_SEEN == ["cross_entropy"]
    assert chosen(bench, "best")["best_alg_name"] == "xgb"
    assert chosen(bench, "blend")["alg_weights"][0] == 0
    assert bench.json("verify")["problems"] == []


def test_a_fold_with_one_class_is_left_out_of_a_selection(bench):
    x = np.arange(100.0)[:, None]
    tab_bench.import_table(x, np.arange(100) % 2, name="t", store=bench.store)
    test = bench.json("export", "splits", "t")["test"]
    y = np.isin(np.arange(100), [*np.setdiff1d(np.arange(100), test)[:3], test[0]])  # 3 positives for 4 folds
    tab_bench.import_table(np.where(y, 1.0, -1.0)[:, None], y, name="t", store=bench.store, replace=True)
    algs = {"wrong": Margins(0, -1), "right": Margins(0, 1)}
    run(bench, algs | {"best": Select(list(algs))}, n_folds=4)
    by_fold = ResultManager.load(bench.result("right", n_cv=4)).metrics_dict["cv"]["val"]["1"].values()
    assert sum(math.isnan(values["1-auc_ovr"]) for values in by_fold) == 1
    assert chosen(bench, "best", n_cv=4)["best_alg_name"] == "right"


@pytest.mark.parametrize(("stored", "n_problems"), [(0.0, 0), (0.3, 1)])
def test_verify_accepts_pytabkits_values_for_one_class_and_no_others(bench, stored, n_problems):
    bench.add()
    y = np.arange(120) % 2
    y[bench.json("export", "splits", "t")["test"]] = 0
    tab_bench.import_table(np.arange(120.0)[:, None], y, name="t", store=bench.store, replace=True)
    bench.run("linear", "linear", config=RunConfig(1, save_y_pred=True))
    result = ResultManager.load(bench.result("linear"))
    earlier = {"1-balanced_accuracy": stored, "1-mcc": 1.0, "ece": 0.0, "n_brier": math.inf}
    result.metrics_dict["cv"]["test"]["1"]["0"] |= earlier
    result.save(bench.result("linear"))
    shutil.rmtree(bench.store / "result_summaries")
    assert len(bench.json("verify", code=n_problems)["problems"]) == n_problems
