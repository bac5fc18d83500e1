"""Measures and tests against the values that bencheval, SciPy's relatives and pytabkit computed."""

import numpy as np
import pandas as pd
import pytest
from helpers import REFERENCE_STORE, SHARED, needs_shared, shared_json

import tab_bench

pytestmark = needs_shared
REAL = SHARED / "data/results/real_results.csv.gz"
OPTIONS = {
    "per_split": {},
    "splits_averaged_first": {"average_splits": True},
    "filled_with_anchor": {"missing": "baseline"},
    "filled_with_worst": {"missing": "worst"},
}


def ranked(name, **options):
    case = next(c for c in shared_json("spec/leaderboard/leaderboard_case.json")["cases"] if c["name"] == name)
    rows = pd.DataFrame(case["rows"], columns=["method", "task", "split", "error"])
    return case, tab_bench.leaderboard(results=rows, baseline=case["anchor"], **options)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        *((name, key) for name in ("balanced", "ragged") for key in ("per_split", "splits_averaged_first")),
        ("never_wins", "per_split"),
        ("missing", "filled_with_anchor"),
        ("missing", "filled_with_worst"),
    ],
)
def test_every_measure_equals_tabarenas(name, key):
    case, board = ranked(name, **OPTIONS[key])
    found = board.to_frame().join(board.measures()).loc[case["methods"]]
    found = found.rename(columns={"mean_rank": "rank", "win_rate": "winrate", "mean_error": "error"})
    for measure in ("elo", "improvability"):
        found[f"{measure}+"], found[f"{measure}-"] = (
            found[f"{measure}_high"] - found[measure],
            found[measure] - found[f"{measure}_low"],
        )
    for measure, expected in case[key].items():
        if name == "never_wins" and measure in ("elo+", "elo-"):  # TabArena's bars come from its ridge alone
            assert found[measure].isna().all()
            continue
        tolerance = 1e-10 if "elo" not in measure else 1 if name == "never_wins" else 1e-4
        values = found[measure].where(np.isfinite)
        if measure in ("improvability+", "improvability-"):  # an interval without width is none
            values = values.fillna(0)
        np.testing.assert_allclose(values, np.array(expected, float), atol=tolerance, err_msg=measure)


def test_unfilled_elo_equals_tabarenas():
    case, board = ranked("missing", missing="pairs")
    np.testing.assert_allclose(board.to_frame().loc[case["methods"], "elo"], case["elo_unfilled"], atol=1e-4)


@pytest.mark.parametrize("name", ["balanced", "ragged"])
def test_win_rates_and_tests_equal_the_reference(name):
    case, board = ranked(name)
    rates = board.win_rates().loc[case["methods"], case["methods"]]
    np.testing.assert_allclose(rates, np.array(case["winrate_matrix"], float), atol=1e-6)
    found, expected = board.tests(), case["tests"]
    pairs = pd.DataFrame(found["pairs"])
    for ours, theirs in (
        (list(found["mean_rank"].values()), expected["mean_rank"]),
        *((found[key.lower()], expected[key]) for key in expected if key.startswith(("friedman", "iman"))),
        (found["critical_difference"], expected["nemenyi_cd_0.05"]),
        (pairs["nemenyi_p"], [expected["nemenyi_p"][i][j] for i, j in expected["pairs"]]),
        (pairs["wilcoxon_statistic"], expected["wilcoxon_statistic"]),
        (pairs["wilcoxon_p"], expected["wilcoxon_auto_p"]),
        (pairs["wilcoxon_holm_p"], expected["wilcoxon_auto_holm_p"]),
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8)


@pytest.mark.parametrize("number", range(9))
def test_measures_weights_groups_and_portfolio_equal_pytabkits(number):
    case = shared_json("spec/store/evaluation.json")["cases"][number]
    given = case["input"]
    board = tab_bench.leaderboard(
        REFERENCE_STORE,
        tasks=given["collection"],
        tags=given["tag"],
        n_folds=given["n_cv"],
        split_type=given["split_type"],
        metric=given["metric"],
        models="all",
        weights="prefix" if given["task_weighting"] else "equal",
        best_of={"BestModel": None} if given["with_best_model"] else {},
    )
    found = board.measures("pytabkit", "BestModel" if given["with_best_model"] else None)
    assert set(found.index) == set(case["test_errors"])
    printed = {measure: expected for measure, expected in case.items() if measure in found}
    assert len(printed) == 6
    for measures, key, prefix in ((printed, "interval", ""), (case.get("paper_scores", {}), "t_interval", "_t")):
        for theirs, by_name in measures.items():
            measure = theirs.replace("_best_model", "")
            ours = found.loc[list(by_name), [measure, f"{measure}{prefix}_low", f"{measure}{prefix}_high"]]
            expected = [[entry["value"], *entry[key]] for entry in by_name.values()]
            np.testing.assert_allclose(ours, expected, rtol=1e-9, atol=1e-6 if measure == "win_fraction" else 1e-12)
    if steps := case.get("greedy_portfolio"):
        assert list(board.portfolio().index) == [step["added"] for step in steps]
        expected = [[step["value"], *step["interval"]] for step in steps]
        np.testing.assert_allclose(board.portfolio()[["value", "value_low", "value_high"]], expected, rtol=1e-9)


def test_the_command_shows_all_of_them(reference):
    extras = ["--show", "tabarena", "pytabkit", "win-rates", "tests", "portfolio"]
    arguments = ["leaderboard", "--tasks", "ref-class", "--tag", "paper", "--best-of", "BestModel", *extras]
    arguments += ["--metric", "class_error"]
    value, case = reference.json(*arguments), shared_json("spec/store/evaluation.json")["cases"][0]
    assert value["pytabkit"]["BestModel"]["rank"] == pytest.approx(case["rank"]["BestModel"]["value"])
    assert (next(iter(value["portfolio"])), len(value["tests"]["pairs"])) == ("Ensemble", 21)
    text = reference.cli(*arguments).stdout
    assert all(word in text for word in ("skill_score", "win_fraction", "Friedman", "Added"))


def test_published_results_rank_with_the_incomplete_method_apart(bench):
    board = bench.json("leaderboard", "--from", REAL, "--suite", "tabarena_prep")
    assert (len(board["algs"]), board["n_tasks"], board["incomplete"]) == (11, 51, ["(Prep)TabM (default)"])


def test_a_leader_that_loses_to_the_runner_up_is_pointed_out():
    board = tab_bench.leaderboard(results=REAL, suite="tabarena_lite")
    assert (round(board.algs[0].mean_rank, 2), sum(board.filled.values())) == (9.29, 126)
    assert f"loses to {board.algs[1].name} by 22 tasks to 29" in " ".join(board.warnings)
