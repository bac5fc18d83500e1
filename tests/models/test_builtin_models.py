import numpy as np
import pandas as pd
import pytest
from helpers import table

from tab_bench.data.import_tasks import PandasTask
from tab_bench.data.tasks import TaskDescription
from tab_models.alg_interfaces.alg_interfaces import FitContext
from tab_models.data.splits import Fold, Split, Splitter
from tab_models.errors import InputError, TabBenchWarning
from tab_models.metrics import score
from tab_models.registry import BUILTIN_MODELS, make_model

BOOSTERS = ["lgbm", "xgb", "catboost"]
LEARNERS = [name for name in BUILTIN_MODELS if name != "constant"]


def dataset(frame, task_type="classification"):
    x = frame.drop(columns="y")
    return PandasTask(x, frame["y"], [False] * x.shape[1], task_type).get_task(TaskDescription("a", "b")).ds


def small(name, **params):
    trees = {"n_estimators": 40} if name in ("rf", "extra-trees") or name.removesuffix("-d") in BOOSTERS else {}
    net = {"n_epochs": 20, "batch_size": 64}
    nets = {"tabm": {**net, "tabm_k": 2, "d_block": 32, "lr": 0.01}, "realmlp": {**net, "hidden_sizes": [32]}}
    return make_model(name, trees | nets.get(name.removesuffix("-s"), {}) | params)


def evaluate(model, ds, split=None, val_metric=None, **splitting):
    metrics = ["class_error", "cross_entropy"] if ds.get_n_classes() else ["rmse"]
    split = split or Splitter.random(len(ds), **splitting).split(ds, 0)
    return model.eval(ds, split, metrics, FitContext(val_metric=val_metric or metrics[0]))


def fit(model, ds, val_metric="class_error", seed=0):
    rows = np.arange(len(ds))
    return model.fit(ds.take(rows[100:]), ds.take(rows[:100]), FitContext(val_metric=val_metric, seed=seed))


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("name", LEARNERS)
def test_each_learns_from_awkward_columns_with_gaps(name, kind):
    frame = table(kind, 400).rename(columns={"a": 'a [1] <"x">, {y}:', "colour": "färg\n"})
    frame = frame.assign(empty=np.nan, same="x")
    ds = dataset(frame, "regression" if kind == "regression" else "classification")
    metric = "rmse" if kind == "regression" else "class_error"
    found, prior = (evaluate(model, ds, n_refit=1) for model in (small(name), make_model("constant", {})))
    for mode in ("cv", "refit"):
        assert found[mode].metrics["test"]["1"]["0"][metric] < 0.7 * prior[mode].metrics["test"]["1"]["0"][metric]


@pytest.mark.parametrize("name", ["linear", "hist-gbt", *BOOSTERS])
def test_a_column_may_have_more_categories_than_a_model_can_hold(name):
    frame = table(n=900).assign(ids=[f"id{i % 600}" for i in range(900)])
    assert evaluate(small(name), dataset(frame))["cv"].metrics["test"]["1"]["0"]["class_error"] < 0.3


@pytest.mark.parametrize("name", LEARNERS)
def test_a_row_gets_the_same_prediction_in_any_company(name):
    level = np.resize(["a", "b", "c"], 600)
    ds = dataset(pd.DataFrame({"level": level, "y": level == "c"}).sample(frac=1, random_state=0))
    fitted, only_c = fit(small(name), ds), np.flatnonzero(ds.y[:, 0])
    together = fitted.predict(ds.without_labels())
    assert (together.argmax(axis=1) == ds.y[:, 0]).all()
    np.testing.assert_allclose(fitted.predict(ds.take(only_c).without_labels()), together[only_c], atol=1e-5)


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_test_rows_shape_neither_the_model_nor_its_preprocessing(name):
    frame = table(n=200)
    split = Splitter.random(200, n_refit=1).split(dataset(frame), 0)
    changed = frame.copy()
    changed.loc[split.test, ["a", "b", "colour", "y"]] = [1e6, np.nan, "amber, which training never saw", "yes"]
    before, after = (evaluate(small(name), dataset(each), split) for each in (frame, changed))
    for mode in ("cv", "refit"):
        np.testing.assert_array_equal(
            before[mode].y_preds[:, split.refits[0].train], after[mode].y_preds[:, split.refits[0].train]
        )


@pytest.mark.parametrize("name", BUILTIN_MODELS)
@pytest.mark.parametrize("in_training", [[0, 2], [2]])
def test_classes_absent_from_training_keep_their_columns(name, in_training):
    y = np.resize([0, 2, 0, 2, 1], 500)
    ds = dataset(pd.DataFrame({"x": y * 1.5, "y": y}))
    rows = np.arange(500)
    split = Split(rows[450:], [Fold(rows[:400][np.isin(y[:400], in_training)], rows[400:450], 1)], [])
    result = evaluate(small(name), ds, split)["cv"]
    assert result.y_preds.shape == (1, 500, 3)
    assert np.isfinite(result.metrics["test"]["1"]["0"]["cross_entropy"])
    if name != "constant":
        seen = np.isin(y, in_training)
        assert (result.y_preds[0].argmax(axis=1) == y)[seen].all()


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_tiny_and_featureless_tables_run(name):
    tiny = pd.DataFrame({"x": np.arange(6.0), "y": np.arange(6.0)})
    for frame in (tiny, tiny.assign(x=1.0), tiny.assign(x=np.nan)):
        assert np.isfinite(evaluate(small(name), dataset(frame, "regression"))["cv"].y_preds).all()


def test_a_fold_whose_targets_are_all_equal_predicts_that_value():
    ds = dataset(table("regression", 400), "regression")
    ds.y[100:] = 7
    assert (fit(small("catboost-d"), ds, "rmse").predict(ds.without_labels()) == 7).all()


@pytest.mark.parametrize("name", ["rf", "extra-trees", *BOOSTERS, "realmlp", "realmlp-s", "tabm"])
def test_the_seed_decides(name):
    ds = dataset(table(n=400))
    first, again, other = (fit(small(name), ds, seed=seed).predict(ds.without_labels()) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_a_misspelt_parameter_is_refused(name):
    with pytest.raises(InputError, match="unknown parameter 'n_estimatorz'"):
        make_model(name, {"n_estimatorz": 5}).check({"classification"})


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("rf", {"max_depth": -1}, "'max_depth' parameter"),
        ("lgbm", {"learning_rate": "fast"}, "must be a number"),
        ("lgbm", {"loss": "l1"}, "does not fit classification"),
        ("xgb", {"objective": "reg:squarederror"}, "does not fit classification"),
        ("catboost", {"objective": "RMSE"}, "does not fit classification"),
        ("xgb", {"eta": 0.1, "learning_rate": 0.2}, "the same parameter"),
        ("lgbm", {"metric": "auc"}, "use val_metric"),
        ("lgbm", {"multi_error_top_k": 2}, "use val_metric"),
        ("lgbm", {"early_stopping_min_delta": 0.1}, "set by the benchmark"),
        ("lgbm", {"objective": "xentlambda"}, "predicts no probabilities"),
        ("catboost", {"iterations": 0}, "at least 1"),
    ],
)
def test_parameters_that_cannot_work_are_refused(name, params, message):
    with pytest.raises(InputError, match=message):
        make_model(name, params).check({"classification"})


@pytest.mark.parametrize(
    ("name", "alias", "ours", "value"),
    [
        ("lgbm", "min_child_samples", "min_data_in_leaf", 2),
        ("lgbm", "bagging_fraction", "subsample", 0.4),
        ("lgbm", "extra_tree", "extra_trees", True),
        ("lgbm-d", "bagging_fraction", "subsample", 0.4),
        ("xgb", "learning_rate", "eta", 0.5),
        ("xgb", "reg_lambda", "lambda", 50),
        ("catboost", "max_depth", "depth", 2),
    ],
)
def test_any_of_a_librarys_names_overrides_the_preset(name, alias, ours, value):
    ds = dataset(table(n=400))
    preset, by_alias, by_ours = (
        evaluate(small(name, **p), ds)["cv"].y_preds for p in ({}, {alias: value}, {ours: value})
    )
    np.testing.assert_array_equal(by_alias, by_ours)
    assert not np.array_equal(by_alias, preset)


@pytest.mark.parametrize("metric", ["class_error", "cross_entropy", "1-auc_ovr"])
@pytest.mark.parametrize("name", BOOSTERS)
def test_boosters_predict_with_the_last_best_iteration(name, metric):
    ds = dataset(table(n=400))
    fitted = fit(small(name, learning_rate=0.5), ds, metric)
    curve, best = fitted.fit_params["curve"], fitted.fit_params["n_estimators"]
    assert len(curve) == 40
    assert best == max(i + 1 for i, error in enumerate(curve) if error == min(curve))
    cut = small(name, learning_rate=0.5, n_estimators=best).fit(
        ds.take(np.arange(100, 400)), None, FitContext(val_metric=metric)
    )
    np.testing.assert_allclose(fitted.predict(ds.without_labels()), cut.predict(ds.without_labels()), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "kind", "params"),
    [
        *(
            ("catboost-d", "regression", {"loss_function": loss})
            for loss in ("Poisson", "Tweedie:variance_power=1.5", "LogLinQuantile")
        ),
        ("catboost", "multiclass", {"loss_function": "MultiClassOneVsAll"}),
        ("catboost", "binary", {"loss_function": "MultiClass"}),
        ("catboost", "binary", {"langevin": False, "early_stopping_rounds": -1}),
        ("catboost", "regression", {"monotone_constraints": [1, 0, 0], "model_shrink_rate": 0, "depth": 3}),
        ("lgbm", "binary", {"objective": "multiclass"}),
        ("lgbm", "binary", {"boosting": "GOSS"}),
        ("xgb", "binary", {"objective": "multi:softprob"}),
        ("xgb", "binary", {"rate_drop": 0, "verbosity": 0}),
        ("xgb", "regression", {"objective": "reg:quantileerror", "quantile_alpha": 0.5}),
        ("xgb", "regression", {"monotone_constraints": [1, 0, 0], "interaction_constraints": [[0, 2], [1]]}),
    ],
)
def test_a_boosters_curve_is_the_error_of_its_predictions(name, kind, params):
    frame = table(kind, 400)
    ds = dataset(frame.assign(y=frame["y"] / 4 + 3), kind) if kind == "regression" else dataset(frame)
    metric, val = "rmse" if kind == "regression" else "cross_entropy", ds.take(np.arange(100))
    found, prior = (
        fit(model, ds, metric) for model in (small(name, learning_rate=0.2, **params), make_model("constant", {}))
    )
    error, most = (score(each.predict(val), val.y, [metric], ds.task_type)[metric] for each in (found, prior))
    assert min(found.fit_params["curve"]) == pytest.approx(error, rel=1e-4)
    assert error < most


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("catboost", {"monotone_constraints": [1, 0, 0]}),
        ("catboost", {"diffusion_temperature": 100}),
        ("lgbm", {"boosting": "DART"}),
    ],
)
def test_a_mode_that_rescales_earlier_trees_keeps_them_all(name, params):
    fitted = fit(small(name, **params), dataset(table(n=400)))
    assert (fitted.fit_params["n_estimators"], fitted.fit_params["curve"]) == (40, [])


def test_a_binary_objective_fails_on_more_classes():
    with pytest.raises(Exception, match="Number of classes must be 1"):
        fit(small("lgbm", objective="binary"), dataset(table("multiclass", 400)))


def test_a_forest_takes_gaps_under_the_criterion_of_its_search_space():
    ds = dataset(table("regression", 200), "regression")
    result = evaluate(small("rf", n_estimators=3, criterion="absolute_error", one_hot=True), ds)["cv"]
    assert result.metrics["test"]["1"]["0"]["rmse"] < ds.y.std() / 2


@pytest.mark.parametrize("metric", ["cross_entropy", "brier"])
@pytest.mark.parametrize("name", BOOSTERS)
def test_boosters_stop_when_their_patience_ends(name, metric):
    model = small(name, learning_rate=0.9, n_estimators=200, early_stopping_rounds=3)
    curve = fit(model, dataset(table(n=400)), metric).fit_params["curve"]
    assert len(curve) == np.argmin(curve) + 1 + 3


def test_a_refit_takes_the_last_minimum_of_the_mean_curve():
    folds = [{"n_estimators": n, "curve": c, "chosen": {}} for n, c in ((2, [3, 1, 2, 2]), (5, [3, 2, 1, 2, 0]))]
    merged = make_model("xgb", {}).merge_fit_params(folds)
    assert merged == {"n_estimators": 3, "sub_fit_params": [[{"n_estimators": 2}], [{"n_estimators": 5}]]}
    result = evaluate(small("xgb", eta=0.9), dataset(table(n=400)), val_metric="cross_entropy", n_cv=3, n_refit=1)
    assert result["refit"].fit_params["n_estimators"] == result["cv"].fit_params["n_estimators"] < 40


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("lgbm", {"boosting_type": "dart"}),
        ("lgbm", {"boosting_type": "goss"}),
        ("lgbm", {"objective": "poisson"}),
        ("xgb", {"booster": "dart", "rate_drop": 0.1}),
        ("xgb", {"objective": "count:poisson", "eta": 0.3}),
        ("catboost", {"loss_function": "Poisson", "l2_leaf_reg": 3}),
        ("catboost", {"bootstrap_type": "Bayesian", "verbose": False}),
    ],
)
def test_other_objectives_and_modes_predict_on_the_targets_scale(name, params):
    frame = table("regression", 400)
    ds = dataset(frame.assign(y=frame["y"] + 20), "regression")
    result = evaluate(small(name, **{"n_estimators": 300, **params}), ds)["cv"]
    assert result.metrics["test"]["1"]["0"]["rmse"] < ds.y.std()


def test_a_parameter_for_the_other_task_type_warns():
    with pytest.warns(TabBenchWarning, match="'positive' has no effect on classification"):
        make_model("linear", {"positive": True}).check({"classification"})
