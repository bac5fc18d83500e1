"""Validation rows for the estimators that take them, and no training rows for those whose cost is in prediction."""

import importlib
import math

import numpy as np
import pytest
import yaml
from catboost import CatBoostClassifier
from helpers import ROOT, table
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import tab_bench
from tab_bench import AlgCheckError, AlgWrapper, ConfigDriftError, Ensemble, Select, check_alg
from tab_bench.run.task_execution import RunConfig

WITH_REFIT = RunConfig(1, n_refit=1, save_y_pred=True)


@pytest.fixture
def declaring(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/user_code")
    module = importlib.import_module("declaring")
    module.CALLS.clear()
    return module


def errors(bench, alg, task="t", n_cv=1):
    return yaml.safe_load((bench.result(alg, task, n_cv=n_cv) / "metrics.yaml").read_text())


@pytest.mark.parametrize(("name", "in_refit"), [("Validating", (96, None)), ("NeedsEvalSet", (77, 19))])
def test_an_estimator_gets_the_rows_that_it_is_validated_on(bench, declaring, name, in_refit):
    bench.add(kind="regression")
    bench.run("mine", AlgWrapper.of(getattr(declaring, name), input="dataframe"), config=WITH_REFIT)
    (x, y, x_val, y_val), refit = declaring.CALLS
    assert (len(x), len(x_val)) == (72, 24)
    assert x.index.intersection(x_val.index).empty
    np.testing.assert_array_equal(y_val, table("regression").loc[x_val.index, "y"])
    assert errors(bench, "mine")["cv"]["val"]["1"]["0"]["mae"] == pytest.approx((y_val - y.mean()).abs().mean())
    assert (len(refit[0]), None if refit[2] is None else len(refit[2])) == in_refit


def test_a_pipeline_transforms_the_validation_rows_as_it_has_learned_from_the_training_rows(bench, declaring):
    tab_bench.import_table(table("regression")[["a", "y"]], "y", name="t", store=bench.store)
    scaled = make_pipeline(SimpleImputer(), StandardScaler(), declaring.NeedsEvalSet())
    for name, model in {"plain": declaring.NeedsEvalSet(), "scaled": scaled}.items():
        assert bench.run(name, AlgWrapper.of(model, input="array"), config=RunConfig(1)).done == 1
    (x, _, x_val, _), (_, _, transformed, _) = declaring.CALLS
    np.testing.assert_allclose(transformed, (x_val - x.mean()) / x.std())


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(n_estimators=5),
        XGBClassifier(n_estimators=5),
        CatBoostClassifier(iterations=5, verbose=0),
        HistGradientBoostingClassifier(max_iter=5),
        HistGradientBoostingClassifier(max_iter=5, early_stopping=True),
    ],
)
def test_a_booster_that_needs_no_validation_rows_is_what_it_was(bench, model):
    bench.add()
    assert bench.run("mine", model, config=RunConfig(1)).done == 1
    record = bench.record("mine")
    assert "(validation rows)" not in record["algorithm"]["params"]
    assert "val_metric" not in record["protocol"]


@pytest.mark.parametrize("cls", [LGBMClassifier, XGBClassifier, CatBoostClassifier])
def test_a_booster_that_is_told_to_stop_early_does(bench, cls):
    noise = table(n=200).assign(y=table(n=200, seed=1)["y"], w=np.arange(200) % 2 + 1)
    tab_bench.import_table(noise, "y", name="t", weight="w", store=bench.store)
    model = cls(n_estimators=100, learning_rate=0.5, **({"verbose": 0} if cls is CatBoostClassifier else {}))
    bench.run("all", model, config=RunConfig(1))
    stopping = cls(**{**model.get_params(), "early_stopping_rounds": 3})
    assert bench.run("stops", stopping, config=WITH_REFIT).done == 1
    stopped, overfitted = (errors(bench, alg)["cv"]["val"]["1"]["0"]["cross_entropy"] for alg in ("stops", "all"))
    assert stopped < 0.8 < overfitted


def test_results_from_without_validation_rows_are_not_mixed_with_new_ones(bench, declaring, monkeypatch):
    bench.add(kind="regression")
    with monkeypatch.context() as patch:
        patch.setattr(declaring.Validating, "uses_validation", False, raising=False)
        bench.run("mine", declaring.Validating)
    assert {call[2] for call in declaring.CALLS} == {None}
    with pytest.raises(ConfigDriftError, match=r"validation rows"):
        bench.run("mine", declaring.Validating)
    bench.run("mine", declaring.Validating, rerun=True)
    assert bench.run("mine", declaring.Validating, config=RunConfig(2, val_metric="mae")).skipped == 2


@pytest.mark.parametrize(("kind", "metric"), [("multiclass", "class_error"), ("regression", "rmse")])
def test_a_costly_model_predicts_only_what_is_scored_and_every_reader_copes(bench, declaring, kind, metric):
    bench.add(kind=kind, n=200)
    config = RunConfig(1, n_cv=2, n_refit=1, save_y_pred=True, metrics=[metric])
    costly = {"classification": declaring.CostlyBayes, "regression": declaring.CostlyRidge}
    bench.run("costly", costly, config=config)
    scored = [n for n in declaring.CALLS if n > 1]  # a single row tries whether it takes the table
    assert sum(scored) == 2 * (80 + 40) + 40
    bench.run("usual", {"classification": GaussianNB, "regression": Ridge}, config=config)
    ours, usual = (errors(bench, alg, n_cv=2) for alg in ("costly", "usual"))
    assert math.isnan(ours["cv"]["train"]["1"]["0"][metric])
    for mode, part in (("cv", "val"), ("cv", "test"), ("refit", "test")):
        assert ours[mode][part]["1"]["0"] == pytest.approx(usual[mode][part]["1"]["0"])

    for name, rule in {"mean": Ensemble, "best": Select}.items():
        assert bench.run(name, rule(["costly", "usual"]), config=config).done == 1
    added = "brier" if kind == "multiclass" else "mae"
    tab_bench.rescore([added], store=bench.store)
    rescored = errors(bench, "costly", n_cv=2)["cv"]
    assert math.isnan(rescored["train"]["1"]["0"][added])
    assert rescored["test"]["2"]["0"][added] > 0
    verdict = bench.json("verify")
    assert (verdict["recomputed"], verdict["problems"]) == (4, [])
    assert len(tab_bench.leaderboard(bench.store, n_folds=2, metric=metric).algs) == 4
    on_train = tab_bench.leaderboard(bench.store, n_folds=2, metric=metric, part="train")
    assert f"without training {metric}" in on_train.incomplete["costly"]


def test_the_checks_keep_within_a_models_limits_and_try_it_at_them(declaring):
    passed = check_alg({"classification": declaring.TwoClasses, "regression": declaring.Narrow})
    assert {name.rpartition(" ")[2] for name in passed} == {"(binary)", "(regression)"}
    assert "row weights (regression)" in passed
    assert "row weights (binary)" not in passed
    with pytest.raises(AlgCheckError) as caught:
        check_alg(declaring.Boasting)
    assert list(caught.value.faults) == ["30 features (binary)"]
    assert "refit (regression)" in check_alg({"regression": declaring.NeedsEvalSet})
