"""What `leaderboard`, `compare`, `race` and `report` say on cases whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared, table
from hypothesis import given
from hypothesis import strategies as st
from result_tables import board_of, graded, results_of
from scipy import stats
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score

import tab_bench
from tab_bench import Ensemble, InputError, Select
from tab_bench.run.results import ResultManager
from tab_bench.run.task_execution import RunConfig

QUIETLY = {"workers": 0, "progress": False}
SPLITS = {
    "random-split": {},
    "group-split": {"group": "patient"},
    "time-split": {"time": "day"},
    "default-split": {"split_column": "part", "test_value": "test"},
}
seeds = st.integers(0, 10_000)


def add(bench, split_type, name="t", kind="binary", n=300, seed=0):
    rows, options = np.arange(n), SPLITS[split_type]
    columns = {"patient": rows // 5, "day": rows, "part": np.where(rows < 0.7 * n, "train", "test")}
    frame = table(kind, n, seed).assign(**{column: columns[column] for column in options.values() if column in columns})
    tab_bench.import_table(frame, "y", name=name, store=bench.store, **options)
    return frame


def run(bench, algs=("constant", "linear"), **options):
    return tab_bench.benchmark(algs, store=bench.store, **QUIETLY, **options)


@pytest.mark.parametrize("n_tasks", [1, 2])
@pytest.mark.parametrize("split_type", SPLITS)
def test_every_command_finds_a_clear_winner_on_every_split_type(bench, split_type, n_tasks):
    for number, kind in enumerate(["binary", "regression"][:n_tasks]):
        add(bench, split_type, kind, kind, seed=number)
    board = run(bench).to_dict()
    assert (board["scope"], board["split_type"]) == ("here", split_type)
    assert board["verdict"].startswith("linear is better than constant on new rows")
    assert all(row["low"] < row["error"] < row["high"] for row in board["by_task"] if row["alg"] == "linear")
    pair = bench.json("compare", "linear", "constant")
    assert (pair["verdict"], pair["scope"], pair["split_type"]) == ("better", "here", split_type)
    assert pair["here"] == {key: pair[key] for key in ("verdict", "p_value", "gap", "gap_low", "gap_high")}
    assert -1 <= pair["gap_low"] < pair["gap"] < pair["gap_high"] < 0
    assert (pair["elsewhere"] is None) == (n_tasks == 1)
    race = tab_bench.race("constant", "linear", store=bench.store, **QUIETLY)
    assert (race["linear"].verdict, race["linear"].winner) == ("worse", "linear")
    assert "linear is better than constant" in str(race)
    assert split_type in str(race)


@pytest.mark.parametrize("n_splits", [1, 2])
def test_so_few_splits_are_judged_by_their_rows(bench, n_splits):
    add(bench, "random-split")
    assert run(bench, n_splits=n_splits).verdict.startswith("linear is better")


@given(seeds, st.integers(3, 12))
def test_one_table_gets_nadeau_and_bengios_test(seed, n_splits):
    errors = graded(2, n_tasks=1, n_splits=n_splits, seed=seed)
    found = tab_bench.compare("a", "b", results=results_of(errors, test_share=0.2))
    differences = errors[0, 0] - errors[1, 0]
    t = differences.mean() / np.sqrt(differences.var(ddof=1) * (1 / n_splits + 0.25))
    assert found.p_value == pytest.approx(2 * stats.t.sf(abs(t), n_splits - 1))
    assert found.gap == pytest.approx(errors[0].mean() / errors[1].mean() - 1)
    assert (found.gap_low < 0 < found.gap_high) == (found.verdict == "undecided")


def test_a_given_test_set_gets_about_the_interval_of_resampling_its_rows(bench):
    frame = add(bench, "default-split", n=3000)
    (row,) = run(bench, ["knn"], n_splits=1).by_task
    folder = bench.store / "results/knn/custom/t/1-fold/default-split/0"
    logits, y = ResultManager.load(folder).y_preds_cv[0, 2100:], (frame["y"] == "yes").to_numpy()[2100:]
    draws = np.random.default_rng(0).integers(len(y), size=(200, len(y)))
    resampled = [1 - roc_auc_score(y[rows], logits[rows, 1]) for rows in draws]
    assert row.high - row.low == pytest.approx(2 * 1.96 * np.std(resampled), rel=0.25)


@pytest.mark.parametrize(
    ("metric", "twin", "factor"), [("class_error", "1-balanced_accuracy", 1), ("nrmse", "1-r2", 2)]
)
def test_other_metrics_get_intervals_from_the_rows_too(bench, metric, twin, factor):
    add(bench, "default-split", kind="binary" if factor == 1 else "regression", n=2000)
    run(bench, ["knn"], n_splits=2)
    rows = [tab_bench.leaderboard(bench.store, metric=name).by_task[0] for name in (metric, twin)]
    first, second = ((row.high - row.low) / row.error for row in rows)
    assert second == pytest.approx(factor * first, rel=0.15)


def test_without_predictions_a_time_split_has_no_test_and_says_why(bench):
    add(bench, "time-split")
    for name in ("constant", "linear"):
        bench.run(name, name, config=RunConfig(5))
    found = tab_bench.compare("linear", "constant", bench.store)
    assert (found.here, found.verdict) == (None, "undecided")
    assert "predictions" in found.sentences()[0]
    assert [row["low"] for row in tab_bench.leaderboard(bench.store).to_dict()["by_task"]] == [None, None]


def test_a_random_split_of_patients_is_ranked_only_for_want_of_their_own_and_says_so_first(bench):
    rng = np.random.default_rng(0)
    patients = pd.DataFrame(rng.normal(size=(100, 5)), columns=list("abcde")).assign(y=rng.random(100) < 0.5)
    visits = patients.loc[patients.index.repeat(8)].reset_index(names="patient")
    visits[list("abcde")] += 0.05 * rng.normal(size=(800, 5))
    tab_bench.import_table(visits, "y", name="visits", group="patient", store=bench.store)
    run(bench, ["constant", "knn"], split_type="random-split")
    race = ("race", "knn", "--split-type", "random-split")
    for command in (["leaderboard"], ["compare", "knn", "constant"], race):
        assert "ignores the groups" in bench.cli(*command).stdout.splitlines()[0]
    run(bench, ["constant", "knn"])
    board = tab_bench.leaderboard(bench.store)
    assert (board.split_type, board.warnings) == ("group-split", [])
    assert "knn is better" not in board.verdict
    assert board.to_frame().loc["knn", "mean_error"] > 0.4


def test_results_on_earlier_groups_are_stale(bench):
    frame = add(bench, "group-split")
    run(bench, n_splits=3)
    tab_bench.import_table(
        frame.assign(patient=frame["patient"] // 4), "y", name="t", group="patient", store=bench.store
    )
    assert "6 stale results" in " ".join(tab_bench.leaderboard(bench.store).warnings)


@needs_shared
def test_a_useful_model_on_rare_classes_beats_the_constant(bench):
    tab_bench.import_table(SHARED / "data/tabular/lending_club.csv.gz", "Class", store=bench.store)
    board = run(bench, n_splits=5)
    assert board.verdict.startswith("linear is better than constant")
    assert [row.accuracy for row in board.algs] == pytest.approx([0.947, 0.947], abs=0.005)
    assert "Accuracy" in str(board).splitlines()[0]
    assert "Elo" not in str(board)


class OnlyLabels:
    def fit(self, x, y):
        self.model = LogisticRegression().fit(x, y)

    def predict(self, x):
        return self.model.predict(x)


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_a_model_does_not_lose_for_lack_of_probabilities(bench, kind):
    add(bench, "random-split", kind=kind)
    run(bench, {"labels": OnlyLabels(), "twin": LogisticRegression(), "margins": RidgeClassifier()}, n_splits=4)
    found = tab_bench.compare("labels", "twin", bench.store)
    assert (found.split_ties, found.metric) == (4, "1-balanced_accuracy")
    assert "no probabilities from labels" in found.notes[0]
    assert tab_bench.race("labels", "twin", store=bench.store, **QUIETLY)["twin"].losses == 0
    assert tab_bench.compare("margins", "twin", bench.store).metric == "1-auc_ovr"


def test_a_script_that_stored_only_the_class_error_is_ranked_by_it(bench):
    add(bench, "random-split")
    bench.run("linear", "linear", config=RunConfig(2, metrics=["class_error"]))
    assert tab_bench.leaderboard(bench.store).metric == "class_error"


def test_a_leak_shows_beside_its_task(bench):
    frame = table("regression", 200)
    tab_bench.import_table(frame.assign(later=2 * frame["y"]), "y", name="leaky", store=bench.store)
    add(bench, "random-split")
    for text in map(str, (run(bench, n_splits=3), tab_bench.compare("linear", "constant", bench.store))):
        assert "'later' alone gives the target away" in text.splitlines()[0]
        assert "custom/leaky (leak)" in text
        assert "custom/t (leak)" not in text


def test_best_of_knows_ensembles_by_what_they_are(bench):
    add(bench, "random-split")
    algs = {"constant": "constant", "Ensemble-in-name": "knn", "linear": "linear"}
    run(bench, algs | {"mix": Ensemble(list(algs)), "pick": Select("linear")}, n_splits=3)
    board = tab_bench.leaderboard(bench.store, without="linear", best_of={"best": None}).to_frame()
    assert board.loc["best", "mean_error"] == board.loc["Ensemble-in-name", "mean_error"]


@pytest.mark.parametrize(("n_tasks", "scope"), [(1, "here"), (9, "here"), (10, "elsewhere")])
def test_the_scope_goes_by_the_number_of_tasks(n_tasks, scope):
    results = results_of(graded(2, n_tasks, n_splits=10), test_share=0.2)
    board, pair = tab_bench.leaderboard(results=results), tab_bench.compare("a", "b", results=results).to_dict()
    assert board.scope == pair["scope"] == tab_bench.race("a", results=results)["b"].scope == scope
    assert pair["p_value"] == pair[scope]["p_value"]
    assert ("Elo" in str(board)) == (board.algs[0].elo_low < board.algs[0].elo_high) == (scope == "elsewhere")


@given(seeds, st.sampled_from([1, 3, 7, 12]), st.sampled_from([0, 0.04, 0.1]))
def test_the_commands_agree(seed, n_tasks, step):
    results = results_of(graded(2, n_tasks, n_splits=8, step=step, seed=seed), test_share=0.2)
    board, race = tab_bench.leaderboard(results=results), tab_bench.race("a", results=results, seed=seed)["b"]
    pair = tab_bench.compare("a", "b", results=results)
    assert board.verdict.startswith("a is better than b") == (pair.verdict == "better")
    assert {race.verdict, pair.verdict} != {"better", "worse"}
    if race.cells_used == race.cells_total:
        assert race.to_dict()[pair.scope] == pair.to_dict()[pair.scope]
        assert race.verdict in (pair.verdict, "undecided")


def test_a_leaderboard_says_where_a_pair_alone_gets_another_verdict():
    errors = np.repeat([[[0.2] * 10], [[0.21, 0.25] * 5]], [1, 7], axis=0)  # p = 0.04 for a pair
    results = results_of(errors, test_share=0.2)
    assert tab_bench.compare("a", "b", results=results).verdict == "better"
    board = tab_bench.leaderboard(results=results)
    assert "not shown to be better" in board.verdict
    assert "Taken as a pair" in board.notes[-1]


def test_a_race_on_one_table_stops_once_more_splits_cannot_help():
    errors = graded(2, n_tasks=1, n_splits=200, step=0.045)  # `a` wins most splits, by less than the luck of the rows
    race = tab_bench.race("a", results=results_of(errors, test_share=0.2))
    assert (errors[0] < errors[1]).mean() > 0.55
    assert (race["b"].verdict, race["b"].gave_up) == ("undecided", True)
    assert race["b"].cells_used < 40
    assert "not more splits" in str(race)


def test_small_errors_and_their_gap_are_quoted_as_they_are(tmp_path):
    errors = np.array([0.00051, 0.00154])[:, None, None] + [-1e-5, 0, 1e-5]
    results = results_of(errors, test_share=0.2, fit_s=1)
    assert "66.9 % lower" in str(tab_bench.compare("a", "b", results=results))
    tab_bench.report(results=results, out=tmp_path)
    text = (tmp_path / "leaderboard.md").read_text() + (tmp_path / "changes.md").read_text()
    assert all(figure in text for figure in ("0.0005100", "0.001540", "+202.0%"))
    assert "0.01" not in text


@pytest.mark.parametrize("n_tasks", [1, 12])
def test_a_metric_may_be_negative(n_tasks):
    errors = graded(2, n_tasks, n_splits=10, step=0.5) - 5
    results = results_of(errors, test_share=0.2, metric="cost")
    found = tab_bench.compare("a", "b", results=results)
    assert (found.verdict, found.gap) == ("better", pytest.approx(errors[0].mean() - errors[1].mean()))
    assert found.gap_low < found.gap < found.gap_high < 0
    board = tab_bench.leaderboard(results=results)
    assert [row.name for row in board.algs] == ["a", "b"]
    assert all(row.low < row.error < row.high < 0 for row in board.by_task)
    with pytest.raises(InputError, match="turn its sign"):
        tab_bench.leaderboard(results=results.assign(metric="neg_log_loss"))


ROUNDINGS = {
    "float32": np.float32,
    "4 decimals": lambda x: x.round(4),
    "5 digits": np.vectorize(lambda x: float(f"{x:.5g}")),
}


@pytest.mark.parametrize("rounded", ROUNDINGS.values(), ids=ROUNDINGS)
def test_equal_numbers_of_mistakes_tie_however_they_were_rounded(tmp_path, rounded):
    results = results_of(rounded(np.tile([[[3, 5]], [[4, 4]]], (1, 8, 1)) / 30))
    found = tab_bench.compare("a", "b", results=results)
    assert (found.wins, found.ties, found.losses, found.gap, found.elsewhere.p_value) == (0, 8, 0, 0, 1)
    for average_splits in (False, True):
        board = tab_bench.leaderboard(results=results, average_splits=average_splits)
        assert [(row.name, row.mean_rank) for row in board.algs] == [("a", 1.5), ("b", 1.5)]
        assert board.tests()["friedman_p"] == 1
    tab_bench.report(results=results, out=tmp_path)
    assert pd.read_csv(tmp_path / "errors_by_task.csv")["best"].all()


@given(seeds)
def test_float32_changes_no_count_and_no_p_value(seed):
    exact = np.random.default_rng(seed).integers(2, 6, (2, 12, 3)) / 30
    mixed = np.array([exact[0], exact[1].astype(np.float32)])
    first, second = (tab_bench.compare("a", "b", results=results_of(errors)) for errors in (exact, mixed))
    for key in ("wins", "ties", "split_wins", "split_ties", "p_value"):
        assert getattr(first, key) == getattr(second, key)
    first, second = (tab_bench.race("a", results=results_of(errors))["b"] for errors in (exact, mixed))
    assert (first.wins, first.ties) == (second.wins, second.ties)


def test_one_more_mistake_on_each_of_three_splits_is_no_verdict():
    results = results_of(np.array([[[3, 5, 4]], [[4, 6, 5]]]) / 30, test_share=0.2, n_samples=150)
    assert tab_bench.compare("a", "b", results=results).verdict == "undecided"


def test_six_folds_of_one_table_are_one_data_set():
    tasks = [f"{name}_{fold}" for name in ("iris", "wine") for fold in range(6)]
    results = results_of(graded(2, step=0.5), tasks=tasks, test_share=0.2)
    assert tab_bench.compare("a", "b", results=results).elsewhere.verdict == "better"
    found = tab_bench.compare("a", "b", results=results, weights="prefix")
    assert (found.scope, found.elsewhere.p_value) == ("here", 0.5)
    assert tab_bench.leaderboard(results=results, weights="prefix").tests()["pairs"][0]["wilcoxon_p"] == 0.5

    once = graded(2, n_tasks=1, n_splits=5)
    copies = results_of(np.tile(once, (1, 6, 1)), tasks=tasks[:6], test_share=0.2)
    alone = tab_bench.compare("a", "b", results=results_of(once, test_share=0.2))
    assert tab_bench.compare("a", "b", results=copies, weights="prefix").p_value == pytest.approx(alone.p_value)


def test_an_algorithm_that_never_wins_has_no_elo_interval_and_spoils_no_other():
    errors = graded(4, n_tasks=20)
    errors[3] = 9
    with_it, without = board_of(errors).to_frame(), board_of(errors[:3]).to_frame()
    widths = [frame["elo_high"] - frame["elo_low"] for frame in (with_it, without)]
    assert np.isnan(widths[0]["d"])
    assert widths[0].drop("d").to_dict() == pytest.approx(widths[1].to_dict(), abs=0.5)


@pytest.mark.parametrize(
    ("step", "n_failures", "verdict"),
    [(1, 1, "better"), (0.1, 1, "undecided"), (0.5, 5, "undecided"), (1, 10, "worse")],
)
def test_a_failure_counts_as_the_largest_loss(step, n_failures, verdict):
    errors = graded(2, n_tasks=2, n_splits=10, step=step)
    errors[0, 0, :n_failures] = np.nan
    results = results_of(errors, test_share=0.2)
    assert tab_bench.compare("a", "b", results=results).verdict == verdict
    board = tab_bench.leaderboard(results=results, missing="baseline", baseline="b")
    assert "filled from b, but a failure loses its split" in str(board)
    assert "Missing results" not in str(board_of(graded(2)))


def test_exported_scores_give_the_same_verdict(bench):
    add(bench, "group-split")
    run(bench, ["knn", "linear"], n_splits=5)
    bench.cli("export", "scores", "--out", "scores.csv")
    stored, exported = (bench.json("compare", "knn", "linear", *more) for more in ((), ("--from", "scores.csv")))
    assert exported["here"] == pytest.approx(stored["here"])
