"""`export predictions` and its DataFrame."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import table
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

import tab_bench
from tab_bench import InputError, TabBenchWarning
from tab_bench.run.task_execution import RunConfig

FOLDS = RunConfig(2, n_cv=3, n_refit=1, save_y_pred=True)


def mean_error(frame):
    """The mean over the splits of the log loss, or of the RMSE."""
    errors = []
    for _, rows in frame.dropna(axis=1).groupby("split"):
        p = rows.filter(like="p_").sort_index(axis=1)
        if p.empty:
            errors.append(np.sqrt(np.mean((rows["target"] - rows["prediction"]) ** 2)))
        else:
            errors.append(log_loss("p_" + rows["target"].astype(str), p, labels=p.columns))
    return np.mean(errors)


def ranked_error(**options):
    metric = {"classification": "cross_entropy", "regression": "rmse"}
    return tab_bench.leaderboard(metric=metric, **options).algs[0].mean_error


def test_rows_are_those_of_the_file_with_its_labels_and_units(bench):
    frame = table().assign(price=lambda rows: 1e9 + rows["a"].round(3))
    frame["y"] = frame["y"].map({"yes": "=1+1", "no": "a, b"})
    frame.loc[[0, 7], ["y", "price"]] = None
    frame.to_csv(bench.folder / "t.csv", index=False)
    for target, other in (("y", "price"), ("price", "y")):
        with pytest.warns(TabBenchWarning):
            tab_bench.import_table(bench.folder / "t.csv", target, name=target, drop=[other], store=bench.store)
    bench.add("numbered", "multiclass")
    bench.run("linear", "linear")

    found = tab_bench.predictions(bench.store)
    assert list(found)[:7] == ["alg", "task", "split", "row", "part", "target", "prediction"]
    assert set(list(found)[7:]) == {"p_0", "p_1", "p_2", "p_=1+1", "p_a, b"}
    numbered, prices, labels = (rows for _, rows in found.groupby("task"))
    assert prices["target"].tolist() == frame["price"][prices["row"]].tolist()
    assert np.abs(prices["target"] - prices["prediction"]).max() < 0.5
    assert labels["target"].tolist() == tab_bench.load_table("y", bench.store)["y"][labels["row"]].tolist()
    assert labels["target"].tolist() == frame["y"][labels["row"]].tolist()
    assert ((labels["p_=1+1"] > 0.5) == (labels["prediction"] == "=1+1")).all()

    assert bench.json("export", "predictions", "--out", "p.csv.gz")["n_rows"] == len(found)
    written = pd.read_csv(bench.folder / "p.csv.gz", dtype={"target": str})
    assert set(written["target"][labels.index]) == {"'=1+1", "a, b"}
    assert set(written["target"][numbered.index]) == set(map(str, numbered["target"])) == {"0", "1", "2"}
    pd.testing.assert_frame_equal(*(rows.drop(columns=["target", "prediction"]) for rows in (written, found)))


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_predictions_give_the_ranked_errors(bench, kind):
    bench.add(kind=kind)
    bench.run("linear", "linear", config=FOLDS)
    for options in ({}, {"models": "single"}, {"models": "refit"}, {"n_splits": 1}):
        found = tab_bench.predictions(bench.store, **options)
        assert mean_error(found) == pytest.approx(ranked_error(store=bench.store, **options), rel=1e-5)
    split = bench.json("export", "splits", "t", "--folds", 3)
    for part in ("val", "train"):
        found = tab_bench.predictions(bench.store, part=part, n_splits=1)
        assert found["row"].tolist() == sorted({row for fold in split["folds"] for row in fold[part]})


def test_validation_rows_are_predicted_by_models_that_never_saw_them(bench):
    noise = table().fillna({"b": 0}).drop(columns="colour").assign(y=np.random.default_rng(0).choice(["a", "b"], 120))
    tab_bench.import_table(noise, "y", name="t", store=bench.store)
    bench.run("memory", KNeighborsClassifier(1), config=FOLDS)
    train, val = (tab_bench.predictions(bench.store, part=part) for part in ("train", "val"))
    assert (train["target"] == train["prediction"]).all()
    assert (val["target"] == val["prediction"]).mean() < 0.7


def test_margins_are_not_given_as_probabilities(bench):
    bench.add()
    bench.run("svm", LinearSVC())
    found = tab_bench.predictions(bench.store)
    assert found[["p_no", "p_yes"]].isna().all(axis=None)
    assert (found["target"] == found["prediction"]).mean() > 0.8


def test_a_group_has_the_predictions_of_its_choice(bench):
    bench.add()
    for name in ("constant", "linear"):
        bench.run(name, name)
    found = tab_bench.predictions(bench.store, best_of={"best": ["constant", "linear"]}, without="linear")
    assert (
        found.query("alg == 'best'")["p_yes"].tolist()
        == tab_bench.predictions(bench.store, algs="linear")["p_yes"].tolist()
    )


def test_what_is_left_out_is_named(bench):
    for name in ("t", "old"):
        bench.add(name)
    bench.run("linear", "linear")
    bench.run("bare", "constant", tasks="t", config=RunConfig(2))
    with pytest.warns(TabBenchWarning):
        bench.add("old", seed=1, replace=True)
    with pytest.warns(TabBenchWarning) as caught:
        found = tab_bench.predictions(bench.store)
    assert set(zip(found["alg"], found["task"], strict=True)) == {("linear", "custom/t")}
    said = " ".join(str(warning.message) for warning in caught)
    assert "2 results of linear: stale" in said
    assert "2 results of bare: without predictions" in said
    assert "without predictions" in bench.refused("export", "predictions", "--algs", "bare", "--out", "p.csv")
    assert not (bench.folder / "p.csv").exists()


def test_training_rows_without_predictions_are_not_made_up(bench):
    bench.add()
    bench.run("linear", "linear", config=RunConfig(1, save_y_pred=True))
    path = bench.result("linear") / "y_preds_cv.npz"
    y_preds = np.load(path)["y_preds"]
    y_preds[0, tab_bench.predictions(bench.store, part="train")["row"]] = np.nan
    np.savez(path, y_preds=y_preds)
    assert len(tab_bench.predictions(bench.store)) == 24
    with pytest.raises(InputError, match="training rows"):
        tab_bench.predictions(bench.store, part="train")


@pytest.mark.parametrize("sizes", [{}, {"trainval_fraction": 0.79}, {"max_test_samples": 20}, {"train_fraction": 0.7}])
def test_a_result_without_a_record_is_shown_only_on_its_true_rows(bench, sizes):
    bench.add()
    bench.run("linear", "linear", config=RunConfig(1, save_y_pred=True, **sizes))
    recorded = tab_bench.predictions(bench.store, part="val")
    shutil.copytree(bench.store, bench.folder / "foreign", ignore=shutil.ignore_patterns("run.json", "cache", "algs"))
    if sizes:
        with pytest.raises(InputError, match="default split sizes"):
            tab_bench.predictions(bench.folder / "foreign", part="val")
    else:
        pd.testing.assert_frame_equal(tab_bench.predictions(bench.folder / "foreign", part="val"), recorded)


@pytest.mark.parametrize("options", [{}, {"n_folds": 3}, {"n_folds": 3, "models": "refit"}])
def test_pytabkits_own_predictions_give_its_errors(reference, options):
    for task in ("wine", "diabetes"):
        chosen = {"store": reference.store, "algs": "LGBM-small", "tasks": task, **options}
        assert mean_error(tab_bench.predictions(**chosen)) == pytest.approx(ranked_error(**chosen), rel=1e-4)
