"""Ranking, racing and validating by scorers and the user's functions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import table
from sklearn import metrics
from user_code import own_metrics

import tab_bench
from tab_bench import ConfigDriftError, Ensemble, InputError, Select
from tab_bench.auditing.verify import verify
from tab_bench.data.tasks import one_task
from tab_bench.racing.stored import latest_verdicts
from tab_bench.reporting.export import split_rows
from tab_bench.run.results import ResultManager
from tab_bench.run.task_execution import RunConfig
from tab_models.metrics.classification import softmax

FRAME = table()
IS_YES = (FRAME["y"] == "yes").to_numpy()


def add(bench, positive="yes"):
    return tab_bench.import_table(FRAME, "y", name="t", positive=positive, store=bench.store)


@pytest.fixture
def ran(bench):
    add(bench)
    bench.run("lin", "linear"), bench.run("knn", "knn")
    return bench


def by_hand(bench, alg, function, part="test"):
    """The mean over both splits of `function(rows, probabilities)`."""
    info, values = one_task(bench.paths, "t").load_info(bench.paths), []
    for split in range(2):
        parts = split_rows(bench.paths, info, RunConfig(2), split)
        rows = parts["test"] if part == "test" else parts["folds"][0][part]
        values.append(function(rows, softmax(ResultManager.load(bench.result(alg, split=split)).y_preds_cv[0, rows])))
    return np.mean(values)


def errors(bench, metric, **options):
    return {alg.name: alg.mean_error for alg in tab_bench.leaderboard(bench.store, metric=metric, **options).algs}


def precision_error(rows, p):
    return 1 - metrics.average_precision_score(IS_YES[rows], p[:, 1])


def lost_profit(rows, p):
    return -own_metrics.profit(IS_YES[rows].astype(int), p, FRAME.iloc[rows])


@pytest.mark.parametrize("part", ["test", "val", "train"])
def test_results_are_ranked_by_a_scorer_that_they_lack(ran, part):
    expected = {alg: by_hand(ran, alg, precision_error, part) for alg in ("lin", "knn")}
    assert errors(ran, "average_precision", part=part) == pytest.approx(expected, abs=1e-6)


def test_a_profit_ranks_later_models_too_with_intervals(ran):
    before = errors(ran, own_metrics.profit)
    ran.run("none", "constant")
    board = tab_bench.leaderboard(ran.store, metric="user_code.own_metrics:profit")
    found = {alg.name: alg.mean_error for alg in board.algs}
    assert found == pytest.approx({**before, "none": by_hand(ran, "none", lost_profit)})
    assert found["lin"] == pytest.approx(by_hand(ran, "lin", lost_profit))
    assert (board.metric, board.algs[-1].name) == ("neg_profit", "none")
    assert all(entry.low < entry.error < entry.high for entry in board.by_task)


def test_the_second_ranking_reads_no_predictions(ran, monkeypatch):
    first = errors(ran, "f1")
    monkeypatch.setattr(np, "load", None)
    assert errors(ran, "f1") == first


def test_no_value_outlives_its_function_its_result_or_the_positive_class(ran):
    def scaled(factor):
        def cost(y_true, y_pred):
            is_doubtful = np.abs(y_pred[:, 1] - 0.5) < 0.4  # made-up predictions do not show the factor
            return np.mean(np.abs(y_true - y_pred[:, 1]) * np.where(is_doubtful, factor, 1))

        return cost

    assert errors(ran, scaled(2))["lin"] > errors(ran, scaled(1))["lin"]

    errors(ran, "recall")
    add(ran, positive="no")
    recall = by_hand(ran, "knn", lambda rows, p: metrics.recall_score(~IS_YES[rows], p.argmax(axis=1) == 0))
    assert errors(ran, "recall")["knn"] == pytest.approx(1 - recall)

    ran.run("knn", "constant", rerun=True)
    assert errors(ran, "recall")["knn"] in (0, 0.5, 1)


def test_the_command_follows_an_edit_and_imports_only_what_it_is_given(ran):
    source = Path(shutil.copy(own_metrics.__file__, ran.folder / "mine.py"))
    ran.cli("rescore", "--metric", "gain=mine:profit")
    stored = ran.json("leaderboard", "--metric", "gain")
    assert stored["metric"] == "neg_gain"
    assert ran.json("leaderboard", "--metric", "mine:profit")["algs"][0]["mean_error"] == pytest.approx(
        stored["algs"][0]["mean_error"]
    )
    source.write_text(source.read_text().replace("> 0.4", "> 0.9"))
    assert ran.json("leaderboard", "--metric", "mine:profit")["algs"][0]["mean_error"] > stored["algs"][0]["mean_error"]

    ran.cli("rescore", "--metric", "gain=mine:profit", "--algs", "lin")
    source.write_text("raise SystemExit")
    assert "different functions" in ran.refused("leaderboard", "--metric", "gain")
    ran.write("theirs.csv", "method,task,split,error,metric,task_type\nx,t,0,0.1,mine:profit,binary\n")
    assert "yourself" in ran.refused("leaderboard", "--from", "theirs.csv", "--with", "lin")


def test_stored_values_serve_without_predictions_while_they_hold(bench):
    add(bench)
    config = RunConfig(2, metrics=["average_precision", own_metrics.misses])
    bench.run("bare", "linear", config=config)
    assert verify(bench.paths).problems == []
    with pytest.raises(InputError, match="no result keeps any"):
        errors(bench, "f1")
    bench.run("lin", "linear")
    for metric in ("average_precision", own_metrics.misses):
        found = errors(bench, metric)
        assert found["bare"] == pytest.approx(found["lin"])

    add(bench, positive="no")
    assert list(errors(bench, "average_precision")) == ["lin"]
    with pytest.raises(InputError, match="other class"):
        errors(bench, "misses")
    assert "another positive class" in bench.cli("export", "results", "--algs", "bare", "--out", "values.csv").stderr
    assert "misses" not in (bench.folder / "values.csv").read_text()


def test_a_metric_keeps_to_the_tasks_that_it_fits(ran):
    ran.add("m", "multiclass"), ran.add("r", "regression")
    ran.run("lin", "linear"), ran.run("knn", "knn")
    defaults = {"binary": "1-auc_ovr", "multiclass": "cross_entropy", "regression": "nrmse"}
    assert tab_bench.leaderboard(ran.store, metric="roc_auc").metric == defaults
    assert tab_bench.leaderboard(ran.store, metric=own_metrics.rmse).metric == defaults | {
        "regression": "user_code.own_metrics.rmse"
    }
    with pytest.raises(InputError, match="does not fit multiclass"):
        errors(ran, "multiclass=roc_auc")


def test_a_worker_selects_and_ensembles_by_a_function(ran):
    def doubt(y_true, y_pred):
        return own_metrics.prefers_doubt(y_true, y_pred)

    ran.run("none", "constant")
    config, members = RunConfig(2, save_y_pred=True, val_metric=doubt), ["lin", "knn", "none"]
    assert ran.run("mix", Ensemble(members), config=config, workers=1).failed == []
    ran.run("best", Select(members), config=config)
    found = errors(ran, doubt, part="val")
    assert found["mix"] < found["best"] == found["none"] < found["lin"]


def test_a_selection_by_a_function_is_fitted_for_use_only_if_that_is_named(ran):
    spec = ran.write(
        "spec.yaml",
        """
        protocol: {n_tt_splits: 2}
        algs:
          lin: {model: linear}
          none: {model: constant}
          best: {select: [lin, none], val_metric: "user_code.own_metrics:prefers_doubt"}
        """,
    )
    ran.run("none", "constant")
    ran.run("best", Select(["lin", "none"]), config=RunConfig(2, val_metric=own_metrics.prefers_doubt))
    assert np.ptp(tab_bench.fit("best", "t", ran.store, spec=spec).predict_proba(FRAME)[:, 1]) == 0
    with pytest.raises(InputError, match="validated by prefers_doubt"):
        tab_bench.fit(
            {"best": Select(["lin", "none"])}, "t", ran.store, with_algs={"lin": "linear", "none": "constant"}
        )


def test_results_that_were_validated_for_another_class_are_not_kept(bench):
    add(bench, positive=None)
    bench.run("lin", "linear")
    config = RunConfig(2, val_metric="f1")
    bench.run("best", Select(["lin"]), config=config)
    rarer, other = FRAME["y"].value_counts(ascending=True).index
    add(bench, positive=rarer)
    assert bench.run("best", Select(["lin"]), config=config).skipped == 2
    add(bench, positive=other)
    with pytest.raises(ConfigDriftError, match="positive class"):
        bench.run("best", Select(["lin"]), config=config)


@pytest.mark.parametrize("option", ["metric", "val_metric"])
def test_a_broken_function_is_refused_before_any_job(bench, option):
    with pytest.raises(InputError, match="ZeroDivisionError"):
        tab_bench.benchmark(["linear"], {"t": (FRAME, "y")}, store=bench.store, **{option: lambda y, p: 1 / 0})
    assert not (bench.store / "results").exists()


def test_a_race_counts_by_a_function_and_the_report_keeps_it(ran):
    options = {"n_splits": 2, "store": ran.store, "workers": 0, "progress": False}
    tab_bench.race("constant", ["lin"], metric=own_metrics.profit, **options)
    (outcome,) = ran.store.rglob("outcome.json")
    cell = json.loads(outcome.read_text())["counted"]["lin"][0]
    assert cell[4] == "neg_profit"
    assert cell[6] < cell[5] <= 0
    kept, skipped = latest_verdicts(ran.paths, ["constant", "lin"])
    assert (len(kept), skipped) == (1, [])


def test_built_in_metrics_do_not_load_scikit_learn(ran):
    code = "import sys, tab_bench; tab_bench.leaderboard(metric='roc_auc'); print('sklearn' in sys.modules)"
    assert ran.python("-c", code).stdout.strip() == "False"
