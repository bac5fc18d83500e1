"""Values that pytabkit and TabArena computed, from ../shared."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from helpers import REFERENCE_STORE, SHARED, needs_shared, shared_json

import tab_bench
from tab_bench.data.tasks import TaskDescription, TaskInfo
from tab_bench.run.task_execution import RunConfig
from tab_models.alg_interfaces.absent_classes import PresentClasses
from tab_models.data.data import DictDataset, TensorInfo
from tab_models.data.splits import Fold, combine_seeds
from tab_models.data.torch_order import argsort, randperm
from tab_models.metrics import default_metrics, score
from tab_models.metrics.folds import score_folds

pytestmark = needs_shared


def assert_rows(found, expected):
    if isinstance(expected, dict):
        assert hashlib.sha256(found.astype("<i8").tobytes()).hexdigest() == expected["sha256"]
    else:
        assert found.tolist() == expected


def labelled(y, n_classes):
    return DictDataset({"y": np.array(y)}, {"y": TensorInfo(cat_sizes=[n_classes])})


def test_shuffles_seeds_and_tie_orders():
    reference = shared_json("spec/store/splits.json")
    for case in reference["randperm"]:
        assert_rows(randperm(case["n"], case["seed"]), case["perm"])
    for case in reference["combine_seeds"]:
        assert combine_seeds(case["a"], case["b"]) == case["result"]
    for case in reference["tie_order"]:
        assert_rows(argsort(np.array(case["keys"])), case["order"])


def test_splits_equal_pytabkits_row_for_row():
    cases = shared_json("spec/store/splits.json")["cases"]
    assert len(cases) == 48
    for case in cases:
        given = case["input"]
        rows = np.arange(given["n_samples"])
        y = (rows * rows + 7 * rows) // 5 % given["n_classes"] if given["y"] == "formula" else given["y"] or rows
        ds = labelled(y, given["n_classes"])
        info = TaskInfo.from_ds(TaskDescription("a", "b"), ds, given["default_split_idx"])
        info.max_n_trainval = given["max_n_trainval"]
        names = ("n_cv", "n_refit", "trainval_fraction", "train_fraction", "max_trainval_samples", "max_test_samples")
        config = RunConfig(10, use_default_split=given["split_type"] == "default-split", **{n: given[n] for n in names})
        split = config.splitter_for(info).split(ds, given["split_idx"])
        assert_rows(split.test, case["test"])
        assert_rows(split.refits[0].train, case["trainval"])
        assert [fold.seed for fold in split.folds] == case["cv_seeds"]
        assert [fold.seed for fold in split.refits] == case["refit_seeds"]
        for fold, expected in zip(split.folds, case["folds"], strict=True):
            assert_rows(fold.train, expected["train"])
            assert_rows(fold.val, expected["val"])


def test_metrics_equal_pytabkits():
    reference = shared_json("spec/store/metrics.json")
    for case in reference["cases"]:
        expected = {name: float(v) for name, v in case["values"].items() if not str(v).startswith("raises")}
        if case["name"] == "very large logits":  # depends on float32 underflow, so the file exempts it
            del expected["1-auc_mu"]
        y = np.array(case["y"]).reshape(-1, 1)
        y = y.astype(np.float32) if case["task_type"] == "regression" else y
        found = score(np.array(case["y_pred"], dtype=np.float32), y, expected, case["task_type"])
        assert found == pytest.approx(expected, rel=1e-5, abs=1e-6, nan_ok=True), case["name"]
    for name, n_classes in {"binary": 2, "3 to 100 classes": 100, "over 100 classes": 101, "regression": 0}.items():
        assert sorted(default_metrics(n_classes)) == sorted(reference["default_metrics"][name]["metrics"])


def test_bags_equal_pytabkits():
    for case in shared_json("spec/store/metrics.json")["ensembles"]:
        predictions, rows = np.array(case["y_preds"], dtype=np.float32), np.arange(len(case["y"]))
        folds, ds = [Fold(rows, None, 0)] * len(predictions), labelled(case["y"], case["n_classes"])
        found = score_folds(predictions, ds, folds, rows, list(case["values"]["1"]["0"]))["test"]
        assert {n: list(starts) for n, starts in found.items()} == {n: list(s) for n, s in case["values"].items()}
        for n_models, starts in case["values"].items():
            for start, expected in starts.items():
                assert found[n_models][start] == pytest.approx(expected, rel=1e-5, abs=1e-6)


def test_classes_absent_from_training_get_pytabkits_logit():
    (case,) = shared_json("spec/store/metrics.json")["missing_train_classes"]
    classes = PresentClasses(labelled(case["y_train"], case["n_classes"]), np.arange(len(case["y_train"])))
    np.testing.assert_allclose(classes.widen(np.array(case["y_pred"])), case["result"], rtol=1e-5, atol=1e-6)


def test_means_over_the_reference_store_equal_pytabkits():
    for case in shared_json("spec/store/evaluation.json")["cases"]:
        given = case["input"]
        if given["task_weighting"]:
            continue
        options = {"tags": given["tag"], "n_folds": given["n_cv"], "split_type": given["split_type"]}
        board = tab_bench.leaderboard(REFERENCE_STORE, tasks=given["collection"], metric=given["metric"], **options)
        suffix = f" [bag-{given['n_cv']}]"
        assert {row.name + suffix for row in board.algs} == {name for name in case["mean"] if name.endswith(suffix)}
        for row in board.algs:
            assert row.mean_error == pytest.approx(case["mean"][row.name + suffix]["value"], rel=1e-9)
            expected = case["shifted_geometric_mean"][row.name + suffix]["value"]
            assert row.shifted_geomean == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("name", ["balanced", "ragged", "never_wins"])
def test_leaderboard_equals_tabarenas(bench, name):
    case = next(c for c in shared_json("spec/leaderboard/leaderboard_case.json")["cases"] if c["name"] == name)
    pd.DataFrame(case["rows"], columns=["method", "task", "split", "error"]).to_csv(bench.folder / "r.csv", index=False)
    board = bench.json("leaderboard", "--from", "r.csv", "--baseline", case["anchor"])
    found, expected = pd.DataFrame(board["algs"]).set_index("name").loc[case["methods"]], case["per_split"]
    loose = 1.0 if name == "never_wins" else 1e-4
    np.testing.assert_allclose(found["elo"], expected["elo"], atol=loose)
    np.testing.assert_allclose(found["elo_high"] - found["elo"], expected["elo+"], atol=loose)
    np.testing.assert_allclose(found["elo"] - found["elo_low"], expected["elo-"], atol=loose)
    for ours, theirs in {
        "mean_rank": "rank",
        "win_rate": "winrate",
        "improvability": "improvability",
        "mean_error": "error",
    }.items():
        np.testing.assert_allclose(found[ours], expected[theirs], atol=1e-10)


def test_published_results_rank_with_the_incomplete_method_apart(bench):
    board = bench.json("leaderboard", "--from", SHARED / "data/results/real_results.csv.gz", "--suite", "tabarena_prep")
    assert (len(board["algs"]), board["n_tasks"], board["incomplete"]) == (11, 51, ["(Prep)TabM (default)"])


def test_the_real_tables_import_as_their_index_describes_them(bench):
    index = SHARED / "data/tabular/index.csv"
    rows = bench.json("import", "index", index, "--collection", "real")
    expected = [
        (f"custom/{r.name}", r.rows, r.columns - 1 - r.n_categorical, r.n_categorical, r.n_classes, r.missing_cells)
        for r in pd.read_csv(index).itertuples()
    ]
    keys = ("task", "n_samples", "n_cont", "n_cat", "n_classes", "n_missing")
    assert [tuple(row[key] for key in keys) for row in rows] == expected
    assert bench.json("tasks", "--tasks", "real") == rows
    assert bench.json("run", "--algs", "constant", "linear", "--splits", "1") == {
        "done": 48,
        "skipped": 0,
        "failed": [],
    }
    assert [row["name"] for row in bench.json("leaderboard")["algs"]] == ["linear", "constant"]
