"""Choosing among stored results, and ranking them with published ones."""

import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import Bench, writable_copy
from result_tables import Picky, results_of
from scipy import stats

import tab_bench
from tab_bench.run.task_execution import Limits, RunConfig


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("selection"))
    for kind, n in (("binary", 100), ("multiclass", 150), ("regression", 200)):
        bench.add(kind, kind, n=n)
    for name in ("constant", "linear"):
        bench.run(name, name, config=RunConfig(4))
    bench.run("linear", "linear", tasks="regression", config=RunConfig(1, n_cv=3, n_refit=2))
    return bench


@pytest.fixture
def filled(bench, original):
    writable_copy(original.store, bench.store)
    return bench


def errors_of(bench, alg, task="regression", metric="nrmse"):
    files = [bench.result(alg, task, split) / "metrics.yaml" for split in range(4)]
    return np.array([yaml.safe_load(file.read_text())["cv"]["test"]["1"]["0"][metric] for file in files])


@pytest.mark.parametrize(
    ("options", "tasks"),
    [
        ({"task_types": "classification"}, ["binary", "multiclass"]),
        ({"task_types": ["binary", "regression"], "min_rows": 101}, ["regression"]),
        ({"max_rows": 150, "min_features": 3, "max_features": 3}, ["binary", "multiclass"]),
    ],
)
def test_tasks_are_chosen_by_type_and_size(original, options, tasks):
    expected = tab_bench.leaderboard(original.store, tasks=tasks)
    assert tab_bench.leaderboard(original.store, **options).to_dict() == expected.to_dict()


def test_a_size_that_no_task_has_is_refused(filled):
    assert "no task has the chosen type and size" in filled.refused("leaderboard", "--min-features", "4")
    assert "nearest is 'regression'" in filled.refused("leaderboard", "--task-type", "regresion")


def test_the_part_and_the_models_choose_the_stored_value(original):
    stored = yaml.safe_load((original.result("linear", "regression", n_cv=3) / "metrics.yaml").read_text())

    def mean(mode, part, n):
        return np.mean([values["nrmse"] for values in stored[mode][part][n].values()])

    def ranked(**options):
        board = tab_bench.leaderboard(original.store, algs="linear", n_folds=3, **options)
        return {row.name: row.mean_error for row in board.algs}

    single, refit = (stored[mode]["test"]["1"]["0"]["nrmse"] for mode in ("cv", "refit"))
    expected = {"bag-1": single, "bag-3": mean("cv", "test", "3"), "ens-1": refit, "ens-2": mean("refit", "test", "2")}
    assert ranked(models="all") == {f"linear [{name}]": error for name, error in expected.items()}
    assert [ranked(models=models)["linear"] for models in ("single", "bag", "refit")] == [
        single,
        *list(expected.values())[1::2],
    ]
    assert ranked(part="val")["linear"] == pytest.approx(mean("cv", "val", "1"))
    assert ranked(part="train", models="refit")["linear"] == pytest.approx(mean("refit", "train", "1"))
    assert "without nrmse of a refit" in tab_bench.leaderboard(original.store, models="refit").incomplete["linear"]


def test_one_task_is_tested_over_its_splits_with_a_correction(original):
    found = tab_bench.compare("linear", "constant", original.store, tasks="regression")
    differences = errors_of(original, "linear") - errors_of(original, "constant")
    t = differences.mean() / np.sqrt((1 / 4 + 0.2 / 0.8) * differences.var(ddof=1))
    assert (found.verdict, found.p_value) == ("better", pytest.approx(2 * stats.t.sf(abs(t), 3)))
    assert "There is no verdict on new rows" in str(
        tab_bench.compare("linear", "constant", original.store, tasks="binary", n_splits=1)
    )


def test_a_job_that_failed_is_a_loss_under_every_policy(filled):
    filled.run("picky", Picky(), config=RunConfig(4))
    assert list(tab_bench.leaderboard(filled.store).incomplete) == ["picky"]
    for missing in ("baseline", "worst", "common", "pairs"):
        board = tab_bench.leaderboard(filled.store, missing=missing, baseline="linear")
        assert (board.n_tasks, board.algs[-1].name, board.filled) == (3, "picky", {"picky": 8})


def test_times_from_other_hardware_or_threads_are_flagged(filled):
    assert not any("hardware" in warning for warning in tab_bench.compare("linear", "constant", filled.store).warnings)
    filled.run("knn", "knn", config=RunConfig(4), limits=Limits(threads=2))
    assert "knn on 2 threads" in tab_bench.compare("linear", "knn", filled.store).warnings[-1]
    path = filled.result("linear", "binary") / "run.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"hardware": record["hardware"] | {"cpu": "Abacus"}}))
    assert "linear on 1 thread of Abacus" in tab_bench.compare("linear", "constant", filled.store).warnings[-1]


def test_times_that_were_measured_alone_come_first(filled):
    for alg, seconds in (("linear", 70), ("constant", 50)):
        filled.write(f"store/times/{alg}_CPU/custom/binary/times.yaml", f"fit_time: {seconds}\npredict_time: 1")
    assert tab_bench.compare("linear", "constant", filled.store, tasks="binary").fit_s_a == 70
    assert tab_bench.compare("linear", "constant", filled.store).fit_s_a < 50


def test_times_on_rows_that_a_task_no_longer_has_are_not_used(filled):
    for alg in ("linear", "constant"):
        times = filled.write(f"store/times/{alg}_CPU/custom/binary/times.yaml", "fit_time: 70\npredict_time: 1")
        shutil.copy(filled.result(alg, "binary") / "run.json", times.parent)
    assert tab_bench.compare("linear", "constant", filled.store, tasks="binary").fit_s_a == 70
    filled.add("binary", n=50, replace=True)
    for alg in ("linear", "constant"):
        filled.run(alg, alg, tasks="binary", rerun=True)
    assert tab_bench.compare("linear", "constant", filled.store, tasks="binary").fit_s_a < 70


def test_splits_that_only_an_algorithm_outside_the_choice_has_are_not_called_failed():
    results = results_of([[[0.1, -1]], [[0.2, -1]], [[0.3, 0.3]]])
    assert tab_bench.compare("a", "b", results=results).notes == []


def test_stale_results_are_warned_of(filled):
    filled.add("binary", n=50, replace=True)
    assert "Left out 8 stale results of constant, linear" in tab_bench.leaderboard(filled.store).warnings[0]


def test_exported_scores_serve_in_another_store_without_a_rerun(filled):
    filled.cli("algs", "rename", "constant", "=1+1")
    filled.cli("export", "scores", "--out", "scores.csv.gz")
    assert "\n'=1+1,custom/binary,0," in gzip.decompress((filled.folder / "scores.csv.gz").read_bytes()).decode()
    here = filled.json("leaderboard")
    exported = filled.json("leaderboard", "--from", "scores.csv.gz")
    for row in here["algs"]:
        row["accuracy"] = None  # the file holds only the ranked errors
    assert exported == here | {"split_type": None}
    for folder in ("results", "result_summaries", "algs"):
        shutil.rmtree(filled.store / folder)
    filled.run("knn", "knn", tasks=["binary", "regression"], config=RunConfig(5))
    together = filled.json("leaderboard", "--from", "scores.csv.gz", "--with", "knn")
    assert ({row["name"] for row in together["algs"]}, together["n_cells"]) == ({"linear", "knn", "=1+1"}, 8)
    assert "Equal splits could not be checked" in together["warnings"][0]
    shutil.rmtree(filled.result("knn", "binary", split=3))
    gap = filled.json("leaderboard", "--from", "scores.csv.gz", "--with", "knn")["incomplete_reasons"]
    assert gap == {"knn": "lacks 1 of 8 results"}


def test_a_stored_algorithm_is_scored_by_the_published_metric(original):
    published = results_of(
        np.ones((1, 3, 4)), tasks=["binary", "regression", "x"], metric=[["roc_auc"], ["rmse"], ["rmse"]]
    )
    board = tab_bench.leaderboard(original.store, results=published, with_algs="linear")
    by_task = errors_of(original, "linear", "binary", "1-auc_ovr"), errors_of(original, "linear", metric="rmse")
    assert board.to_frame().loc["linear", "mean_error"] == pytest.approx(np.mean(by_task))
    assert (board.metric, board.notes[:1]) == (
        {"binary": "1-auc_ovr", "regression": "rmse"},
        ["Left out 1 published task without results of linear."],
    )
    for results, message in (
        (published.assign(method="linear"), "two algorithms would be called 'linear'"),
        (published.assign(task=published["task"] + "!"), "none of the published tasks"),
    ):
        with pytest.raises(tab_bench.InputError, match=message):
            tab_bench.leaderboard(original.store, results=results, with_algs="linear")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("method,task,error\na,t,1", "lacks the column 'split'"),
        ("method,task,split,error\n", "no rows"),
        ("method,task,split,error\na,t,0,1\n\n,t,1,1", "line 4: the method is empty"),
        ("method,task,split,error\na,t,0,1\n,,,\na,t,0.0,1", "line 4: a has a second row"),
        ("method,task,split,error,fit_s\na,t,0,1,fast", "line 2: the fit_s 'fast' is not a number"),
        ("method,task,split,error\na,t,0,True", "line 2: the error 'True' is not a number"),
        (
            "method,task,split,error\n" + "".join(f"a,t,{i},1\n" for i in range(200)) + "b,t,0,1,2,3",
            "line 202 has more",
        ),
        ("method,task,split,error,metric\na,t,0,1,rmse\nb,t,0,1,mae", "line 3: t has the metric mae, but before rmse"),
        ("alg,task,split,n_models,metric,value\na,t,0,1,rmse,1", "export scores"),
    ],
)
def test_a_bad_csv_is_refused_with_its_place(bench, text, message):
    with pytest.raises(tab_bench.InputError, match=message):
        tab_bench.leaderboard(results=bench.write("r.csv", text))


def test_names_in_a_csv_stay_as_they_are_and_a_frame_names_its_row(bench):
    board = tab_bench.leaderboard(results=bench.write("r.csv", "method,task,split,error\nNA,007,0,1\n1.0,007,0,2"))
    assert [row.name for row in board.algs] == ["NA", "1.0"]
    frame = pd.DataFrame({"method": "a", "task": [1, 2], "split": 0, "error": [1, -2]}, index=[7, 9])
    with pytest.raises(tab_bench.InputError, match="row 9: the error -2 is the only negative one"):
        tab_bench.leaderboard(results=frame)


def test_a_stored_algorithm_cannot_hide_its_failures_among_published_ones(filled):
    filled.cli("export", "scores", "--out", "scores.csv")
    filled.run("picky", Picky(), config=RunConfig(4))
    options = {"results": filled.folder / "scores.csv", "with_algs": "picky"}
    assert tab_bench.leaderboard(filled.store, **options).incomplete == {"picky": "lacks 8 of 12 results: 8 failed"}
    with pytest.raises(tab_bench.InputError, match="published with nrmse, so it cannot be ranked by rmse"):
        tab_bench.leaderboard(filled.store, **options, metric="rmse")
