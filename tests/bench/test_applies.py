"""A task beyond a model's limits is no job, failure or loss, and one name may hold a classifier and a regressor."""

import json

import pytest
from helpers import ROOT, snapshot, table
from sklearn.linear_model import LogisticRegression, Ridge

import tab_bench
from tab_bench import AlgWrapper, Ensemble, InputError
from tab_models.estimators import TabRegressor

PAIR = {"classification": "sklearn.tree:DecisionTreeClassifier", "regression": "sklearn.tree:DecisionTreeRegressor"}
OUTSIDE = {"small": {"custom/big": "over 120 rows"}}


@pytest.fixture(autouse=True)
def user_code(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/user_code")


def run(bench, algs, *flags, code=0):
    spec = bench.write("bench.yaml", json.dumps({"algs": algs, "protocol": {"n_tt_splits": 2}}))
    return bench.json("run", spec, "--workers", "0", *flags, code=code)


@pytest.fixture
def limited(bench):
    bench.add("little", n=120)
    bench.add("big", n=121)
    bench.run("constant", "constant")
    bench.run("linear", "linear")
    report = bench.run("small", AlgWrapper.of("knn", applies={"max_rows": 120}))
    assert (report.done, report.failed, report.not_applicable) == (2, [], OUTSIDE)
    return bench


def test_rankings_status_and_the_report_show_it_and_call_nothing_incomplete(limited):
    board = tab_bench.leaderboard(limited.store)
    assert [row.name for row in board.algs] == ["linear", "constant"]
    assert (board.not_applicable, board.incomplete, board.warnings) == (OUTSIDE, {}, [])
    assert "small is not applicable to custom/big (over 120 rows)" in str(board)
    status = limited.json("status")
    assert (status["failed"], status["unfinished"]) == ([], 0)
    assert {alg["name"]: alg["not_applicable"] for alg in status["algs"] if alg["not_applicable"]} == OUTSIDE
    assert tab_bench.compare("small", "linear", store=limited.store).to_dict()["warnings"] == []
    tab_bench.report(limited.store, out=limited.folder / "report")
    assert "not applicable to 1 task: over 120 rows" in (limited.folder / "report/index.html").read_text()


def test_the_baseline_fills_it_without_a_warning(limited):
    board = tab_bench.leaderboard(limited.store, missing="baseline", baseline="constant")
    errors = {(row.alg, row.task): row.error for row in board.by_task}
    assert errors["small", "custom/big"] == errors["constant", "custom/big"]
    assert errors["small", "custom/little"] < errors["constant", "custom/little"]
    assert (board.filled, board.not_applicable, board.warnings) == ({"small": 2}, OUTSIDE, [])
    assert tab_bench.leaderboard(limited.store, missing="common").n_tasks == 1


def test_a_real_gap_beside_it_is_still_incomplete(limited):
    limited.add("new", n=100)
    limited.run("linear", "linear")
    assert tab_bench.leaderboard(limited.store).incomplete["small"] == "lacks 2 of 4 results"


def test_lifting_a_limit_runs_only_the_new_jobs_and_survives_a_rename(limited):
    limited.cli("algs", "rename", "small", "other")
    assert list(tab_bench.leaderboard(limited.store).not_applicable) == ["other"]
    report = limited.run("other", "knn")
    assert (report.done, report.skipped) == (2, 2)
    assert len(tab_bench.leaderboard(limited.store).algs) == 3


def test_an_ensemble_applies_where_any_member_does(limited):
    assert limited.run("both", Ensemble(["small", "linear"])).done == 4
    report = limited.run("alone", Ensemble(["small"]))
    assert (report.done, report.failed, list(report.not_applicable["alone"])) == (2, [], ["custom/big"])
    assert tab_bench.leaderboard(limited.store).incomplete == {}


def test_stating_a_limit_takes_back_the_failures_beyond_it(bench):
    from declaring import TwoClasses

    bench.add(kind="multiclass")
    bench.run("linear", "linear")
    assert len(bench.run("two", AlgWrapper.of(TwoClasses, applies={"max_classes": None})).failed) == 2
    report = bench.run("two", TwoClasses)
    assert report.to_dict() == {
        "done": 0,
        "skipped": 0,
        "failed": [],
        "not_applicable": {"two": {"custom/t": "over 2 classes"}},
    }
    assert bench.json("status")["failed"] == []
    assert tab_bench.leaderboard(bench.store, missing="worst").incomplete == {}
    before = snapshot(bench.store / "algs")
    bench.run("two", TwoClasses)
    assert snapshot(bench.store / "algs") == before


def test_each_model_of_a_pair_has_its_own_limits(bench):
    from declaring import Narrow, TwoClasses

    for kind in ("binary", "multiclass", "regression"):
        bench.add(kind, kind)
    report = bench.run("a", {"classification": TwoClasses, "regression": Ridge})
    assert (report.done, report.not_applicable) == (4, {"a": {"custom/multiclass": "over 2 classes"}})
    report = bench.run("b", {"classification": LogisticRegression, "regression": Narrow})
    assert (report.done, report.not_applicable) == (4, {"b": {"custom/regression": "over 2 features"}})
    assert bench.run("c", AlgWrapper.of("linear", applies={"max_classes": 2})).done == 4


def test_a_pair_gives_the_results_of_its_models_and_notices_a_change(bench):
    for kind in ("binary", "regression"):
        bench.add(kind, kind)
    depth = {"classification": 2, "regression": 3}
    algs = {key: {"model": model, "params": {"max_depth": depth[key]}} for key, model in PAIR.items()}
    assert run(bench, {**algs, "tree": {"model": PAIR, "params": {"max_depth": depth}}})["done"] == 8
    for alg, task in (("classification", "binary"), ("regression", "regression")):
        alone, paired = ((bench.result(name, task) / "metrics.yaml").read_text() for name in (alg, "tree"))
        assert alone == paired
    board = tab_bench.leaderboard(bench.store)
    assert ([row.name for row in board.algs], board.incomplete) == (["tree"], {})
    with pytest.raises(tab_bench.ConfigDriftError, match=r"regression\.max_depth: 3 -> 4"):
        bench.run("tree", PAIR, {"max_depth": depth | {"regression": 4}})
    assert bench.run("in-workers", PAIR, workers=1).done == 4
    frame = table("regression")
    assert TabRegressor(PAIR).fit(frame[["a"]], frame["y"]).score(frame[["a"]], frame["y"]) > 0.99


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"model": "rf", "applies": {"max_row": 5}}, "max_rows"),
        ({"model": "rf", "applies": {"max_rows": "many"}}, "whole number"),
        ({"model": "rf", "applies": 5}, "applies"),
        ({"select": ["a"], "applies": {"max_rows": 5}}, "applies does not go with select"),
        ({"model": {"classifier": "rf"}}, "classification"),
        ({"model": {"classification": 3}}, "module:Class"),
        ({"model": {}}, "empty"),
        ({"model": {"classification": PAIR["regression"]}}, "swapped"),
    ],
)
def test_a_bad_entry_is_refused(bench, entry, cause):
    bench.add()
    assert cause in bench.refused("run", bench.write("bench.yaml", json.dumps({"algs": {"x": entry}})))


def test_a_damaged_record_warns_and_claims_nothing(limited):
    (limited.store / "algs/small/applies.json").write_text('{"classification": [{"max_rows": "os:system"}]}')
    with pytest.warns(tab_bench.TabBenchWarning, match="applies.json"):
        assert list(tab_bench.leaderboard(limited.store).incomplete) == ["small"]
    with pytest.raises(InputError, match="applies"):
        limited.run("e", AlgWrapper.of(Ensemble(["linear"]), applies={"max_rows": 5}))
