"""Policies for missing results, tests, warnings and `compare`."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib import NumpyVersion
from result_tables import board_of, graded, results_of
from scipy import stats
from scipy.optimize import minimize

import tab_bench
from tab_bench import InputError

POLICIES = ["baseline", "worst", "common", "pairs"]
seeds = st.integers(0, 10_000)


@pytest.mark.skipif(NumpyVersion(scipy.__version__) < "1.15.0", reason="older ones treat ties and zeros otherwise")
@given(seeds, st.sampled_from([2, 5, 8, 14, 30, 50, 60]), st.booleans())
def test_the_rank_tests_equal_scipys(seed, n_tasks, with_ties):
    rng = np.random.default_rng(seed)
    errors = rng.integers(0, 9, (3, n_tasks)) / 8 if with_ties else rng.random((3, n_tasks))
    tests = board_of(errors[:, :, None]).tests()
    assert tests["friedman_p"] == pytest.approx(stats.friedmanchisquare(*errors).pvalue)
    for pair, (i, j) in zip(tests["pairs"], itertools.combinations(range(3), 2), strict=True):
        expected = stats.wilcoxon(errors[i], errors[j]).pvalue if (errors[i] != errors[j]).any() else 1
        assert pair["wilcoxon_p"] == pytest.approx(expected)


@given(seeds)
def test_elo_on_the_pairs_that_exist_follows_its_definition(seed):
    rng = np.random.default_rng(seed)
    errors = rng.integers(0, 4, (4, 8, 3)) / 4
    errors[1:][rng.random((3, 8, 3)) < 0.3] = -1

    def loss(t):
        total = 0.5 / (1e6 * math.log(10) ** 2) * (t**2).sum()
        for i, j in itertools.permutations(range(4), 2):
            scores = ((errors[i] < errors[j]) + 0.5 * (errors[i] == errors[j])) * (errors[[i, j]] >= 0).all(axis=0)
            total += scores.mean(axis=1).sum() * np.logaddexp(0, t[j] - t[i])
        return total

    t = minimize(loss, np.zeros(4), tol=1e-10).x
    found = board_of(errors, missing="pairs").to_frame().sort_index()
    np.testing.assert_allclose(found["elo"], 1000 + 400 * (t - t.mean()) / math.log(10), atol=0.02)
    assert found["mean_error"].isna().tolist() == (errors < 0).any(axis=(1, 2)).tolist()


@given(seeds, st.sampled_from(["apart", *POLICIES]))
def test_ratings_do_not_depend_on_names_or_order(seed, missing):
    errors, rng = graded(5, seed=seed), np.random.default_rng(seed)
    errors[0], errors[4, 0, 0] = 0, -1
    names = [f"m{i}" for i in rng.permutation(5)]
    plain = board_of(errors, missing=missing, baseline="b").to_frame()
    shuffled = results_of(errors, names).sample(frac=1, random_state=seed)
    renamed = tab_bench.leaderboard(results=shuffled, missing=missing, baseline=names[1]).to_frame()
    assert np.isfinite(plain["elo"]).all()
    renamed = renamed.rename(dict(zip(names, "abcde", strict=True)))
    pd.testing.assert_frame_equal(renamed.sort_index(), plain.sort_index(), rtol=1e-12)


@given(seeds, st.sampled_from(POLICIES), st.booleans())
def test_crashing_never_helps(seed, missing, average_splits):
    errors, rng = graded(3, n_tasks=8, step=0.2, seed=seed), np.random.default_rng(seed)
    crashed = errors.copy()
    crashed[2][(errors[2] == errors.max(axis=0)) & (rng.random((8, 3)) < 0.6)] = np.nan  # where it would lose
    options = {"missing": missing, "baseline": "a", "average_splits": average_splits}
    calm, after = (board_of(table, **options).to_frame().loc["c"] for table in (errors, crashed))
    assert after["win_rate"] <= calm["win_rate"] + 1e-12
    assert after["mean_rank"] >= calm["mean_rank"] - 1e-12
    calm, after = (tab_bench.compare("c", "a", results=results_of(table), **options) for table in (errors, crashed))
    assert after.wins <= calm.wins
    assert after.losses >= calm.losses


@pytest.mark.parametrize(
    ("missing", "n_tasks", "mean_error", "said"),
    [
        ("baseline", 2, 0.3, ["filled from a", "c †", "† Filled results: c (1)"]),
        ("worst", 2, 0.5, ["filled with the worst", "c †"]),
        ("common", 1, 0.4, ["cut to the common tasks", "some result is absent: t1"]),
        ("pairs", 2, None, ["rated on the pairs that exist", "c ‡"]),
    ],
)
def test_each_policy_is_named_and_marks_what_it_filled(missing, n_tasks, mean_error, said):
    board = board_of([[[0.1], [0.2]], [[0.3], [0.6]], [[0.4], [-1]]], missing=missing, baseline="a")
    value = board.to_dict()
    assert (value["missing"], value["n_tasks"], value["incomplete"]) == (missing, n_tasks, [])
    assert next(row["mean_error"] for row in value["algs"] if row["name"] == "c") == pytest.approx(mean_error)
    assert all(text in shown for text in [*said, "may flatter"] for shown in (str(board), board._repr_html_()))
    assert said[0] in board.to_latex()


def test_imputed_rows_are_marked_and_give_way_to_another_policy():
    imputed = np.arange(6).reshape(3, 2, 1) == 5
    results = results_of([[[0.1], [0.2]], [[0.3], [0.6]], [[0.4], [0.0]]], imputed=imputed)
    boards = [tab_bench.leaderboard(results=results, missing=missing) for missing in ("apart", "worst")]
    assert [board.filled for board in boards] == [{"c": 1}] * 2
    assert [board.to_frame().loc["c", "mean_error"] for board in boards] == pytest.approx([0.2, 0.5])


@pytest.mark.parametrize(
    ("errors", "options", "message"),
    [
        ([[[1], [-1]], [[-1], [1]]], {"missing": "common"}, "no task has all results"),
        ([[[1], [-1]], [[2], [1]]], {"missing": "baseline", "baseline": "a"}, "lacks 1 result itself"),
        ([[[1]]], {"missing": "baseline"}, "Name it with --baseline"),
        ([[[1]]], {"missing": "wrost"}, "nearest is 'worst'"),
        ([[[1]]], {"basline": "a"}, "nearest is 'baseline'"),
        ([[[1]]], {"task_types": "binary"}, "column `task_type`"),
        ([[[1]]], {"max_rows": 5}, "column `n_samples`"),
        ([[[1]]], {"part": "val"}, "no errors on the part 'val'"),
        ([[[1]]], {"best_of": {"best": "a"}}, "no validation errors"),
        ([[[1]]], {"without": "*"}, "leaves no algorithm"),
    ],
)
def test_options_that_cannot_work_are_refused(errors, options, message):
    with pytest.raises(InputError, match=message):
        board_of(errors, **options)


def test_too_many_algorithms_are_refused():
    with pytest.raises(InputError, match="too many to rank"):
        board_of(np.ones((5001, 1, 1)), [f"m{i}" for i in range(5001)])


def test_a_clear_ranking_has_no_warning():
    board = board_of(graded(3, n_tasks=20, step=0.15))
    assert (board.warnings, board.verdict) == ([], "a is better than all 2 others on other data sets like these.")


@pytest.mark.parametrize(
    ("errors", "options", "warning"),
    [
        (graded(3, step=1), {}, "always or never wins, so it has no interval: a, c"),
        ([[[1, 1, 1], [1, 1, 3], [3, 3, 1], [1, 3, 3]], np.full((4, 3), 2)], {}, "without t0, b would rank first"),
        (np.array([[2, 2, 2, 1, 1], [1, 1, 1, 3, 3], [3, 3, 3, 2, 2]])[:, :, None], {}, "loses to b by 2 tasks to 3"),
        ([[[1], [-1]], [[2], [-1]], [[-1], [1]], [[-1], [2]]], {"missing": "pairs"}, "share no split"),
    ],
)
def test_a_ranking_that_cannot_be_believed_says_why(errors, options, warning):
    assert warning in " ".join(board_of(errors, **options).warnings)


def test_a_group_chooses_by_validation_and_pays_for_all():
    errors, val = [[[0.1], [0.2]], [[0.3], [0.6]], [[0], [0]]], np.array([[[2], [1]], [[1], [2]], [[0], [0]]])
    results = results_of(errors, ["a", "b", "Ensemble"], val_error=val, fit_s=3)
    frame = tab_bench.leaderboard(results=results, best_of={"BestModel": None, "all": "*"}).to_frame()
    assert frame.loc[["BestModel", "all"], "mean_error"].tolist() == pytest.approx([0.25, 0])
    assert tab_bench.compare("g", "a", results=results, best_of={"g": ["a", "b"]}).fit_s_a == 6


def test_compare_tells_wins_gap_test_cost_and_tasks(bench):
    errors = graded(2, n_tasks=15, step=0.2)
    errors[0, 3], errors[0, 4], errors[0, 5] = errors[1, 3], 4 * errors[1, 4], errors[1, 5] / 2
    results_of(errors, fit_s=[[[2.0]], [[150.0]]]).to_csv(bench.folder / "r.csv", index=False)
    value, (a, b) = bench.json("compare", "a", "b", "--from", "r.csv"), errors.mean(axis=2)
    assert [value[key] for key in ("verdict", "wins", "ties", "losses", "split_ties")] == ["better", 13, 1, 1, 3]
    shares = (a - b) / ((a + b) / 2)
    expected = [2 * r / (2 - r) for r in (shares.mean(), *stats.ttest_1samp(shares, 0).confidence_interval())]
    assert [value["gap"], value["gap_low"], value["gap_high"]] == pytest.approx(expected)
    assert value["p_value"] == pytest.approx(stats.wilcoxon(*errors.mean(axis=2)).pvalue)
    assert [(entry["task"], entry["advantage"]) for entry in value["tasks"][:2]] == [
        ("t4", pytest.approx(-0.75)),
        ("t5", pytest.approx(0.5)),
    ]
    text = bench.cli("compare", "b", "a", "--from", "r.csv").stdout
    assert all(part in text for part in ("b is worse than a", "wins 1 task, ties 1 and loses 13", "2.0 s for a", "t4"))
    assert "nearest is 'a'" in bench.refused("compare", "aa", "b", "--from", "r.csv")
    assert "named twice" in bench.refused("compare", "a", "a", "--from", "r.csv")


def test_compare_uses_the_shared_splits_of_an_incomplete_algorithm():
    results = results_of([[[0.1, 0.9], [0.1, 0.1], [0.1, 0.1]], [[0.2, -1], [-1, -1], [np.nan, 0.0]]])
    found = tab_bench.compare("a", "b", results=results)
    assert (found.missing, found.wins, found.losses, found.split_wins, found.split_losses) == ("pairs", 2, 0, 2, 1)
    assert "where neither failed" in str(found)


def test_false_alarms_are_as_rare_as_the_verdict_says():
    verdicts = [board_of(graded(3, step=0, seed=seed)).verdict for seed in range(60)]
    assert sum("is better than all" in verdict for verdict in verdicts) <= 3


def test_a_failure_is_shown_as_one_and_is_neither_accurate_nor_cheap():
    errors, seconds = graded(2), np.arange(1.0, 13)[:, None] * [[[2]], [[1]]]
    errors[0, 6:] = np.nan
    results = results_of(errors, fit_s=seconds)
    found = tab_bench.compare("a", "b", results=results)
    assert (found.fit_s_a, found.fit_s_b, found.tasks[0].failed_a) == (13, 6.5, 3)
    assert "3 failed" in str(found)
    assert tab_bench.leaderboard(results=results, missing="worst").to_frame().loc["a", "improvability"] > 0.49


def test_compare_counts_only_what_both_have():
    errors = graded(2)
    errors[0, 2:], errors[0, :, 0] = -1, -1
    for average_splits in (False, True):
        found = tab_bench.compare("a", "b", results=results_of(errors), average_splits=average_splits)
        assert "on 2 tasks" in str(found)
        assert found.scope == "here"


def test_compare_says_when_the_mean_and_the_test_disagree():
    errors = np.array([np.full(20, 0.51), np.full(20, 0.5)])[:, :, None] + np.arange(20)[:, None] / 100
    errors[0, 0] = 0
    assert "points the other way" in str(tab_bench.compare("a", "b", results=results_of(errors)))


def test_a_group_may_stand_for_algorithms_that_are_left_out():
    results = results_of(graded(3), ["a", "s_step-0", "s_step-1"], val_error=graded(3))
    board = tab_bench.leaderboard(results=results, best_of={"s": "s_*"}, without="s_*")
    assert [row.name for row in board.algs] == ["a", "s"]


def test_the_first_splits_of_a_csv_need_not_start_at_zero():
    results = results_of(graded(2))
    assert tab_bench.leaderboard(results=results.assign(split=results["split"] + 1), n_splits=2).n_cells == 24


@pytest.mark.parametrize("lead", [0, 9])
def test_elo_for_many_algorithms_expects_the_wins_that_they_have(lead):
    """That is what maximises the likelihood. With the lead, one algorithm always wins."""
    rng = np.random.default_rng(0)
    strengths = np.append(rng.normal(0, 0.3, 699), lead)
    errors = np.exp(rng.normal(0, 0.2, (700, 4, 1)) - strengths[:, None, None])
    found = tab_bench.leaderboard(results=results_of(errors, [f"m{i}" for i in range(700)])).to_frame()
    elo = found["elo"].to_numpy()
    chances = 1 / (1 + 10 ** ((elo - elo[:, None]) / 400))
    np.testing.assert_allclose((chances.sum(axis=1) - 0.5) / 699, found["win_rate"], atol=1e-8)
