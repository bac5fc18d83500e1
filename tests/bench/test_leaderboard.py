import csv
import itertools
import math
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from result_tables import board_of
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import rankdata

import tab_bench
from tab_bench.errors import InputError
from tab_bench.run.task_execution import RunConfig


def slow_elo(errors):
    """Bradley-Terry by a general optimiser, straight from the definition."""

    def loss(t):
        total = 0.5 / (1e6 * math.log(10) ** 2) * (t**2).sum()
        for i, j in itertools.permutations(range(len(errors)), 2):
            wins = ((errors[i] < errors[j]) + 0.5 * (errors[i] == errors[j])).mean(axis=1).sum()
            total += wins * np.logaddexp(0, t[j] - t[i])
        return total

    t = minimize(loss, np.zeros(len(errors)), tol=1e-10).x
    return 1000 + 400 * (t - t.mean()) / math.log(10)


@given(st.integers(0, 10_000), st.integers(2, 5))
def test_measures_follow_their_definitions(seed, n_methods):
    errors = np.random.default_rng(seed).integers(0, 4, (n_methods, 6, 3)) / 4
    found = board_of(errors).to_frame().sort_index()
    ranks = rankdata(errors, axis=0).mean(axis=(1, 2))
    np.testing.assert_allclose(found["elo"], slow_elo(errors), atol=0.01)
    np.testing.assert_allclose(found["mean_rank"], ranks)
    np.testing.assert_allclose(found["win_rate"], (n_methods - ranks) / (n_methods - 1))
    np.testing.assert_allclose(
        found["improvability"], ((errors - errors.min(axis=0)) / errors.clip(1e-9)).mean(axis=(1, 2))
    )
    np.testing.assert_allclose(found["mean_error"], errors.mean(axis=(1, 2)))
    np.testing.assert_allclose(found["shifted_geomean"], np.exp(np.log(errors + 0.01).mean(axis=(1, 2))))


def test_the_interval_resamples_tasks():
    errors = np.random.default_rng(0).random((3, 12, 2))
    rng = np.random.default_rng(0)
    by_name = errors[:, sorted(range(12), key=str)]
    rounds = [slow_elo(by_name[:, rng.choice(12, size=12)]) for _ in range(100)]
    found = board_of(errors).to_frame().sort_index()
    np.testing.assert_allclose(found[["elo_low", "elo_high"]].T, np.quantile(rounds, [0.025, 0.975], axis=0), atol=0.05)


def test_a_strict_order_gives_finite_ratings_whatever_the_names():
    errors = np.arange(1, 4)[:, None, None] * np.ones((3, 10, 1))
    plain, renamed = board_of(errors), board_of(errors, ["z", "m10", "m2"], baseline="m10")
    assert [row.name for row in renamed.algs] == ["z", "m10", "m2"]
    elos = np.array([[row.elo for row in board.algs] for board in (plain, renamed)])
    assert renamed.algs[1].elo == 1000
    assert (np.diff(elos) < -400).all()
    np.testing.assert_allclose(np.diff(elos[0]), np.diff(elos[1]), atol=1e-2)


@pytest.mark.parametrize("n_methods", [70, 200])  # e to the strengths of the second is beyond float64
def test_a_long_strict_order_is_fitted_to_its_optimum(n_methods):
    places = np.arange(1, n_methods + 1)
    board = board_of(places[:, None, None] * np.ones((1, 10, 1)), [f"m{place}" for place in places])
    t = (np.array([row.elo for row in board.algs]) - 1000) * math.log(10) / 400
    chances = expit(t[:, None] - t)
    unexpected_wins = 10 * (np.triu(chances.T, 1) - np.tril(chances, -1)).sum(axis=1)
    np.testing.assert_allclose(unexpected_wins, t / (1e6 * math.log(10) ** 2), atol=1e-8)


def test_copies_of_a_tasks_splits_give_it_no_weight():
    errors = np.random.default_rng(0).random((3, 5))
    often = np.repeat(errors[:, :, None], 10, axis=2)
    often[:, 1:, 1:] = -1
    pd.testing.assert_frame_equal(board_of(errors[:, :, None]).to_frame(), board_of(often).to_frame())


def test_undefined_values():
    board = board_of([[[0.1, np.nan, 0.2]], [[0.2, np.nan, np.inf]], [[0.0, np.nan, np.nan]]])
    assert (board.n_cells, list(board.incomplete)) == (2, ["c"])
    assert "undefined for all" in board.notes[0]
    assert [(row["name"], row["mean_error"]) for row in board.to_dict()["algs"]] == [
        ("a", pytest.approx(0.15)),
        ("b", None),
    ]
    alone = board_of([[[0.5]]]).to_dict()["algs"][0]
    assert (alone["elo"], alone["mean_rank"], alone["win_rate"]) == (1000, 1, None)


def test_names_stay_text_in_every_output():
    board = board_of([[[0.1]], [[0.2]], [[np.nan]]], ["<script>\x1b[2J", r"\input{x} 50% & a_b", "[$x^$]"])
    assert "<script>" not in board._repr_html_()
    assert "\x1b" not in str(board)
    assert r"\textbackslash{}input\{x\} 50\% \& a\_b & " in board.to_latex()
    assert r"{[}\$x\textasciicircum{}\$]" in board.to_latex()


@pytest.fixture
def filled(bench):
    for kind in ("binary", "multiclass", "regression"):
        bench.add(kind, kind)
    bench.run("constant", "constant"), bench.run("linear", "linear", tags=["mine"])
    return bench


def stored(bench, alg, task, metric, n_cv=1):
    files = [bench.result(alg, task, split, n_cv) / "metrics.yaml" for split in (0, 1)]
    return np.mean([yaml.safe_load(file.read_text())["cv"]["test"][str(n_cv)]["0"][metric] for file in files])


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        (None, ("1-auc_ovr", "cross_entropy", "nrmse")),
        ("brier", ("brier", "brier", "nrmse")),
        ("pinball(0.95)", ("1-auc_ovr", "cross_entropy", "pinball(0.95)")),
        ("binary=brier,multiclass=class_error,regression=rmse", ("brier", "class_error", "rmse")),
    ],
)
def test_the_metric_is_chosen_by_task_type(filled, option, expected):
    board = filled.json("leaderboard", *(["--metric", option] if option else []))
    assert board["metric"] == dict(zip(("binary", "multiclass", "regression"), expected, strict=True))
    assert board["algs"][0]["name"] == "linear"
    mean = np.mean([stored(filled, "linear", task, metric) for task, metric in board["metric"].items()])
    assert board["algs"][0]["mean_error"] == pytest.approx(mean)


def test_selecting(filled):
    board = filled.json("leaderboard", "--tasks", "custom/b*", "multiclass", "--baseline", "constant")
    assert (list(board["metric"]), board["n_tasks"], board["algs"][1]["elo"]) == (["binary", "multiclass"], 2, 1000)
    for selection in ({"tags": "mine"}, {"algs": "lin*"}):
        assert [row.name for row in tab_bench.leaderboard(filled.store, **selection).algs] == ["linear"]
    filled.run("linear", "linear", tasks="regression", config=RunConfig(2, n_cv=3))
    bagged = tab_bench.leaderboard(filled.store, n_folds=3)
    assert bagged.algs[0].mean_error == pytest.approx(stored(filled, "linear", "regression", "nrmse", n_cv=3))
    assert bagged.incomplete == {"constant": "lacks 2 of 2 results: 2 with 1 fold"}
    assert "Left out 2 tasks without results" in bagged.notes[0]


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"metric": "class_eror"}, "nearest is 'class_error'"),
        ({"metric": "regression=brier"}, "does not fit regression"),
        ({"metric": "cos_loss"}, "no result on a binary task holds cos_loss"),
        ({"baseline": "liner"}, "nearest is 'linear'"),
        ({"tags": "mien"}, "nearest is 'mine'"),
        ({"n_folds": 5}, "Give --folds 1"),
        ({"split_type": "time-split"}, "Give --split-type random-split"),
    ],
)
def test_a_selection_that_matches_nothing_is_refused(filled, selection, message):
    with pytest.raises(InputError, match=message):
        tab_bench.leaderboard(filled.store, **selection)


def test_an_algorithm_with_a_gap_is_listed_apart(filled):
    filled.run("knn", "knn")
    shutil.rmtree(filled.result("knn", "binary", split=1))
    assert filled.json("leaderboard")["incomplete"] == ["knn"]
    assert "Incomplete, so not ranked: knn (lacks 1 of 6 results)." in filled.cli("leaderboard").stdout
    assert filled.json("leaderboard", "--splits", "1")["incomplete"] == []


@pytest.mark.parametrize("setting", [{"trainval_fraction": 0.5}, {"train_fraction": 0.3}, {"max_trainval_samples": 50}])
def test_algorithms_with_other_training_rows_are_not_ranked_as_equals(filled, setting):
    filled.run("a-knn", "knn", config=RunConfig(2, **setting))
    (name,) = setting
    for algs in (None, ["a-knn", "linear"]):
        board = tab_bench.leaderboard(filled.store, algs=algs)
        assert list(board.incomplete) == ["a-knn"]
        assert name in board.incomplete["a-knn"]
    assert name in filled.refused("compare", "a-knn", "linear")
    assert name in filled.refused("race", "a-knn", "--against", "linear")
    assert [row.name for row in tab_bench.leaderboard(filled.store, algs="a-knn").algs] == ["a-knn"]


def test_export_has_every_value_and_no_formula(bench):
    bench.add()
    bench.run("=1+1", "constant", config=RunConfig(2, n_cv=2, n_refit=1))
    bench.cli("export", "results", "--out", "all.csv")
    with (bench.folder / "all.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert ",".join(rows[0]) == "alg,task,n_cv,split_type,split,mode,part,n_models,start_idx,metric,value"
    assert len(rows) == 2 * (2 * 3 + 1 + 2) * 11
    for row in rows:
        assert (row["alg"], row["task"], row["n_cv"], row["split_type"]) == ("'=1+1", "custom/t", "2", "random-split")
    metrics = yaml.safe_load((bench.result("=1+1", n_cv=2, split=1) / "metrics.yaml").read_text())
    for row in rows[len(rows) // 2 :]:
        assert (
            float(row["value"]) == metrics[row["mode"]][row["part"]][row["n_models"]][row["start_idx"]][row["metric"]]
        )


def test_a_csv_stands_in_for_a_store(bench):
    rows = "Results\n\nMethod;Task;Split;Error\na;t;0;0,1\nb;t;0;0,2\n\nc;t;0;\n"
    board = bench.json("leaderboard", "--from", bench.write("r.csv", rows))
    assert ([(row["name"], row["mean_error"]) for row in board["algs"]], board["incomplete"]) == (
        [("a", 0.1), ("b", 0.2)],
        ["c"],
    )
    for extra, message in {"a;t;0;1": "second row", "d;t;0;-1": "negative", "d;t;0;low": "not a number"}.items():
        error = bench.refused("leaderboard", "--from", bench.write("r.csv", rows + extra))
        assert "line 8" in error
        assert message in error


def test_a_task_never_leaves_the_board_in_silence(filled):
    filled.add("binary", n=50, replace=True)
    shutil.rmtree(filled.store / "tasks/custom/multiclass")
    notes = " ".join(tab_bench.leaderboard(filled.store).notes)
    assert "only stale or unusable results: custom/binary" in notes
    assert "tasks that the store lacks: custom/multiclass" in notes


def test_an_algorithm_whose_every_job_failed_is_listed(bench):
    bench.add()
    board = tab_bench.benchmark(
        {"bad": tab_bench.AlgWrapper.of("knn", {"metric": "precomputed"})}, n_splits=2, store=bench.store, workers=0
    )
    assert (board.algs, board.incomplete) == ([], {"bad": "no usable result: 2 failed"})
