"""Going on with a store that pytabkit wrote."""

import shutil

import numpy as np
import pytest
from helpers import REFERENCE_STORE, needs_shared, snapshot

import tab_bench
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskCollection, TaskDescription
from tab_bench.errors import ConfigDriftError, TabBenchWarning
from tab_bench.fileio.store_files import pack, read_packed
from tab_bench.run.results import ResultManager, save_summaries
from tab_bench.run.task_execution import RunConfig
from tab_bench.store.alg_folder import read_config

pytestmark = needs_shared

WINE = "results/Linear/sklearn/wine/1-fold/random-split"


def test_all_of_it_is_read_and_none_of_it_changed(reference):
    before = snapshot(reference.store)
    n_results = len(list(reference.store.glob("results/**/metrics.yaml")))
    assert reference.json("status")["done"] == n_results
    assert len(reference.json("tasks")) == 5
    assert len(reference.json("leaderboard")["algs"]) == 9
    n_predicted = len(list(reference.store.glob("results/**/y_preds_cv.npz")))
    assert reference.json("verify") == {
        "checked": n_results,
        "recomputed": n_predicted,
        "problems": [],
        "notes": [],
        "fixed": [],
    }
    n_values = sum(path.read_text().count(": ") for path in reference.store.glob("results/**/metrics.yaml"))
    assert reference.json("export", "results", "--out", "all.csv")["n_values"] == n_values
    assert snapshot(reference.store) == before


def test_python_tags_are_plain_data():
    paths = Paths(REFERENCE_STORE)
    assert read_config(paths, "LGBM-small")["lr"] == 0.1
    assert read_config(paths, "RF-small")["tfms"] == ("one_hot",)


def test_our_summaries_equal_pytabkits(reference):
    expected = {path: read_packed(path) for path in reference.store.glob("result_summaries/**/*.gz")}
    shutil.rmtree(reference.store / "result_summaries")
    infos = [
        i
        for name in ("ref-class", "ref-reg")
        for i in TaskCollection.from_name(name, reference.paths).load_infos(reference.paths)
    ]
    for alg in (reference.store / "algs").iterdir():
        for n_cv in (1, 3):
            save_summaries(reference.paths, infos, alg.name, n_cv)
    assert {path: read_packed(path) for path in reference.store.glob("result_summaries/**/*.gz")} == expected


def test_an_algorithm_joins_without_rerunning_anything(reference):
    before = snapshot(reference.store)
    assert reference.json("run", "--algs", "knn", "--splits", "3") == {"done": 15, "skipped": 0, "failed": []}
    assert snapshot(reference.store).items() >= before.items()
    board = reference.json("leaderboard")
    assert (len(board["algs"]), board["incomplete"]) == (10, [])
    assert "Unverified" in board["warnings"][0]
    assert reference.json("verify")["problems"] == []


def test_summaries_alone_can_be_ranked(reference):
    expected = reference.json("leaderboard")
    shutil.rmtree(reference.store / "results")
    for path in reference.store.glob("tasks/*/*/*.npy"):
        path.unlink()
    assert reference.json("leaderboard") == expected
    assert reference.json("verify")["problems"] == []


def test_a_summary_that_holds_the_only_copy_of_a_split_is_not_lost(reference):
    summary = reference.store / "result_summaries/Linear/sklearn/wine/1-fold/metrics.msgpack.gz"
    content = summary.read_bytes()
    shutil.rmtree(reference.store / WINE)
    assert reference.run("Linear", "linear", tasks="wine", config=RunConfig(1)).done == 1
    assert [path.read_bytes() for path in reference.store.glob("set_aside/**/metrics.msgpack.gz")] == [content]


def test_a_file_cut_anywhere_does_not_count_as_done(reference):
    folder = reference.store / "results/LGBM-small/sklearn/diabetes/3-fold/random-split/0"
    content = (folder / "metrics.yaml").read_bytes()
    line_ends = [i + 1 for i, byte in enumerate(content[:-1]) if byte == ord("\n")]
    for length in [0, *line_ends, *range(len(content) - 30, len(content))]:
        (folder / "metrics.yaml").write_bytes(content[:length])
        board = tab_bench.leaderboard(reference.store, tasks="diabetes", algs="LGBM-small", n_folds=3)
        assert board.n_cells == 2, length


@pytest.mark.parametrize("name", ["metrics.yaml", "other.msgpack.gz", "y_preds_cv.npz"])
def test_a_half_written_result_is_run_again(reference, name):
    path = reference.store / WINE / "1" / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    config = (reference.store / "algs/Linear/extended_config.yaml").read_bytes()
    assert tab_bench.leaderboard(reference.store).incomplete == {"Linear": "lacks 1 of 15 results: 1 half-written"}
    with pytest.warns(TabBenchWarning, match="unverified"):
        report = reference.run("Linear", "linear", tasks="wine", config=RunConfig(3))
    assert (report.done, report.skipped) == (1, 2)
    assert (reference.store / "algs/Linear/extended_config.yaml").read_bytes() == config
    assert reference.json("verify")["problems"] == []


def test_other_parameters_under_one_of_its_names_are_refused(reference):
    with pytest.raises(ConfigDriftError, match="n_estimators: 10 -> 20"):
        reference.run("RF-small", "rf", {"n_estimators": 20})


def test_its_results_go_stale_when_the_rows_are_replaced_and_recover_with_them(reference):
    desc = TaskDescription("sklearn", "wine")
    task = desc.load_task(reference.paths)
    frame, y = task.ds.to_df(), np.array(task.ds.y)
    tab_bench.import_table(frame[::-1], y[::-1], name="wine", source="sklearn", store=reference.store, replace=True)
    assert len(tab_bench.leaderboard(reference.store, tasks="wine").algs) == 0
    with pytest.raises(ConfigDriftError, match="imported again"):
        reference.run("Linear", "linear", tasks="wine")
    tab_bench.import_table(frame, y, name="wine", source="sklearn", store=reference.store, replace=True)
    assert len(tab_bench.leaderboard(reference.store, tasks="wine").algs) == 9


@pytest.mark.parametrize(
    ("alg", "name"),
    [
        ("Linear", "y_preds_cv.npz"),
        ("RF-small", "metrics.yaml"),
        ("Linear", "other.msgpack.gz"),
        ("Ensemble", "metrics.yaml"),
    ],
)
@pytest.mark.parametrize("task", ["breast_cancer", "diabetes"])
def test_verify_catches_swapped_files(reference, alg, name, task):
    first, second = (reference.store / f"results/{alg}/sklearn/{task}/1-fold/random-split/{i}/{name}" for i in (0, 1))
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])
    problems = reference.json("verify", "--algs", alg, code=1)["problems"]
    assert any(str(first.parent) in problem["path"] + problem["problem"] for problem in problems)


def test_predictions_inside_the_other_file_are_read_and_rescored(reference):
    folder = reference.store / WINE / "0"
    expected, other = ResultManager.load(folder).y_preds_cv, read_packed(folder / "other.msgpack.gz")
    other["cv"]["y_preds"] = expected.tolist()
    (folder / "other.msgpack.gz").write_bytes(pack(other))
    (folder / "y_preds_cv.npz").unlink()
    np.testing.assert_array_equal(ResultManager.load(folder).y_preds_cv, expected)
    verdict = reference.json("verify", "--algs", "Linear", "--tasks", "wine")
    assert (verdict["recomputed"], verdict["problems"]) == (3, [])


def test_another_table_in_place_of_a_task_without_arrays_makes_its_results_stale(reference):
    for path in reference.store.glob("tasks/sklearn/wine/*.npy"):
        path.unlink()
    with pytest.warns(TabBenchWarning, match="other data"):
        tab_bench.import_table(
            np.eye(20), [0, 1] * 10, name="wine", source="sklearn", store=reference.store, replace=True
        )
    assert tab_bench.leaderboard(reference.store).n_tasks == 4
