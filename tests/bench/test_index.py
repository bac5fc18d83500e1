"""The index spares opening results, and is only a cache: whatever happens to it or to the store, it shows the truth."""

import os
import shutil
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import snapshot

import tab_bench
from tab_bench.reporting.export import export_scores
from tab_bench.run.results import ResultManager
from tab_bench.run.task_execution import RunConfig
from tab_bench.scores.selection import Selection
from tab_bench.store import index
from tab_bench.store.status import store_status
from tab_bench.store.store import Store

THREE_SPLITS = RunConfig(3, save_y_pred=True)
_opened = []  # a list for each `opened_result_files` that is under way


def _note_open(event, args):
    if event == "open" and _opened:
        _opened[-1].append(str(args[0]))


sys.addaudithook(_note_open)


@contextmanager
def opened_result_files(bench):
    found = []
    _opened.append([])
    try:
        yield found
    finally:
        found += [path for path in _opened.pop() if path.startswith(str(bench.store / "results"))]


@pytest.fixture
def settled(bench, monkeypatch):
    """Two algorithms on two tasks, in folders that the index trusts at one look, as it does after a minute."""
    monkeypatch.setattr(index, "SETTLED_AFTER_SECONDS", -1)
    bench.add(), bench.add("u", "regression")
    for name in ("constant", "linear"):
        bench.run(name, name, config=THREE_SPLITS)
    return bench


def listed(bench, alg="linear", **options):
    return dict(Store(bench.paths, **options).scan_with_summaries(alg).items())


def assert_true_to_the_files(bench, n_results, alg="linear"):
    assert listed(bench, alg) == listed(bench, alg, use_cache=False)
    assert len(listed(bench, alg)) == n_results


def raise_test_error(folder, by):
    metrics = yaml.safe_load((folder / "metrics.yaml").read_text())
    metrics["cv"]["test"]["1"]["0"]["1-auc_ovr"] += by
    (folder / "metrics.yaml").write_text(yaml.dump(metrics))


def test_after_a_run_no_listing_opens_a_result(bench):
    for i in range(10):  # with fewer tasks or splits, verdicts may need the rows' predictions
        bench.add(f"t{i}", n=40, seed=i)
    for name in ("constant", "knn"):
        bench.run(name, name, config=THREE_SPLITS)
    with opened_result_files(bench) as opened:
        board = tab_bench.leaderboard(bench.store)
        report = tab_bench.report(bench.store, out=bench.folder / "report")
        export_scores(bench.paths, Selection(), bench.folder / "scores.csv")
        statuses = store_status(bench.paths)
        skipped = bench.run("knn", "knn", config=THREE_SPLITS).skipped
    assert opened == []
    assert (board.n_cells, [status.done for status in statuses], skipped) == (30, [30, 30], 30)
    record, stored = bench.record("knn", "t3", 1), ResultManager.load(bench.result("knn", "t3", 1))
    assert record["versions"]["numpy"] in report.page.read_text()
    scores = pd.read_csv(bench.folder / "scores.csv")
    row = scores.set_index(["method", "task", "split"]).loc["knn", "custom/t3", 1]
    assert row["error"] == pytest.approx(stored.metrics_dict["cv"]["test"]["1"]["0"]["1-auc_ovr"], rel=1e-12)
    assert row["fit_s"] == pytest.approx(stored.other_dict["cv"]["fit_time_s"], rel=1e-9)

    shutil.rmtree(bench.store / "cache")
    with opened_result_files(bench) as opened:
        assert tab_bench.leaderboard(bench.store).to_dict() == board.to_dict()
    assert len([path for path in opened if path.endswith("metrics.yaml")]) == 60


def test_exporting_scores_reads_no_predictions_even_where_verdicts_need_them(settled):
    with opened_result_files(settled) as opened:
        assert export_scores(settled.paths, Selection(n_splits=1), settled.folder / "scores.csv") == 4
    assert opened == []


def test_settled_folders_vouch_for_their_results(settled, monkeypatch):
    looked_at, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: looked_at.append(str(path)) or stat(path, **options))
    assert len(listed(settled)) == 6
    assert str(settled.result("linear").parent) in looked_at
    assert [path for path in looked_at if "random-split/" in path] == []


@pytest.mark.parametrize(
    ("options", "n_results"),
    [
        ({"config": RunConfig(4)}, 8),
        ({"config": RunConfig(1, n_cv=2)}, 8),
        ({"config": THREE_SPLITS, "rerun": True, "params": {"alpha": 100}, "tasks": "u"}, 3),
    ],
)
def test_an_older_index_hides_no_later_run(settled, options, n_results):
    """As when a runner is killed before it saves, or when the slower of two runners saves last."""
    older = (settled.store / "cache/linear.index").read_bytes()
    settled.run("linear", "sklearn.linear_model:Ridge" if "params" in options else "linear", **options)
    (settled.store / "cache/linear.index").write_bytes(older)
    assert_true_to_the_files(settled, n_results)


def test_folders_that_come_and_go_by_hand_are_noticed(settled):
    shutil.copytree(settled.result("linear"), settled.result("linear", split=7))
    assert_true_to_the_files(settled, 7)
    shutil.copytree(settled.result("linear"), settled.result("linear").parents[1] / "default-split/0")
    assert_true_to_the_files(settled, 8)
    shutil.rmtree(settled.result("linear", split=1))
    assert_true_to_the_files(settled, 7)
    shutil.rmtree(settled.store / "results/linear/custom/u")  # its summary stands in
    assert_true_to_the_files(settled, 7)
    shutil.rmtree(settled.store / "result_summaries/linear/custom/u")
    assert_true_to_the_files(settled, 4)


def test_a_rescore_is_noticed_though_it_replaces_files_inside_results(settled):
    for value in (1.0, 2.0):
        tab_bench.rescore({"mine": lambda y_true, y_pred, value=value: value}, store=settled.store)
        assert [row.mean_error for row in tab_bench.leaderboard(settled.store, metric="mine").algs] == [value, value]
        Store(settled.paths).index.complete("linear")


def test_results_that_pytabkit_may_rewrite_in_place_are_checked_one_by_one(settled):
    (settled.result("linear", split=2) / "run.json").unlink()
    shutil.rmtree(settled.store / "cache")
    Store(settled.paths).index.complete("linear")
    raise_test_error(settled.result("linear", split=2), by=1)
    assert_true_to_the_files(settled, 6)

    # It may rewrite ours too, but writes its own config first.
    (settled.store / "algs/linear/extended_config.yaml").write_text("alg_name: linear\n")
    Store(settled.paths).index.complete("linear")
    (settled.result("linear", "u") / "other.msgpack.gz").write_bytes(b"")
    assert_true_to_the_files(settled, 5)


def test_an_edit_inside_a_settled_result_is_for_verify_to_find(settled):
    raise_test_error(settled.result("linear"), by=1)
    assert "metrics.yaml" in settled.cli("verify", code=1).stdout
    settled.cli("verify", "--fix")
    assert_true_to_the_files(settled, 5)


def test_rescore_copy_and_rerun_look_inside_settled_results(settled):
    raise_test_error(settled.result("linear"), by=1)
    (settled.result("linear", split=1) / "other.msgpack.gz").write_bytes(b"")
    rescored = tab_bench.rescore({"mine": lambda y_true, y_pred: 0.5}, store=settled.store, algs="linear")
    assert (rescored.changed, sum(rescored.left_out.values())) == (4, 1)
    Store(settled.paths).index.complete("constant")
    (settled.result("constant", split=2) / "metrics.yaml").write_bytes(b"")
    assert settled.json("algs", "copy", "constant", "--as", "other")[0]["n_results"] == 5
    raise_test_error(settled.result("constant"), by=1)
    assert settled.run("constant", "constant", config=THREE_SPLITS, rerun=True).done == 6
    settled.cli("verify", "--algs", "constant")


def test_new_results_are_checked_file_by_file_since_a_power_cut_may_damage_them(bench):
    bench.add()
    bench.run("c", "constant", config=RunConfig(5, save_y_pred=True))
    first = tab_bench.leaderboard(bench.store)
    raise_test_error(bench.result("c"), by=5)
    edited = tab_bench.leaderboard(bench.store)
    assert edited.algs[0].mean_error == pytest.approx(first.algs[0].mean_error + 1)
    assert "changed after they were written" in edited.warnings[0]
    (bench.result("c", split=3) / "other.msgpack.gz").write_bytes(b"")
    assert tab_bench.leaderboard(bench.store).n_cells == 4
    (bench.result("c", split=4) / "y_preds_cv.npz").write_bytes(b"")
    assert tab_bench.leaderboard(bench.store).n_cells == 3


def test_a_damaged_index_shows_nothing_false(settled):
    path, truth = settled.store / "cache/linear.index", listed(settled, use_cache=False)
    whole = path.read_bytes()
    rng = np.random.default_rng(0)
    for position in rng.integers(len(whole), size=150).tolist():
        damaged = bytearray(whole)
        damaged[position] ^= 1 << int(rng.integers(8))
        path.write_bytes(damaged if position % 5 else whole[:position])
        store = Store(settled.paths)
        assert dict(store.index.with_values("linear", store.scan("linear", with_values=False)).items()) == truth


def test_a_reader_rebuilds_the_index_once_and_only_where_it_may_write(bench):
    bench.add()
    bench.run("c", "constant", config=RunConfig(210))
    path = bench.store / "cache/c.index"
    path.write_bytes(b"junk")
    bench.store.chmod(0o555)
    first = tab_bench.leaderboard(bench.store)
    assert (first.n_cells, path.read_bytes()) == (210, b"junk")
    bench.store.chmod(0o755)
    assert tab_bench.leaderboard(bench.store).to_dict() == first.to_dict()
    assert path.read_bytes() != b"junk"
    before = snapshot(bench.store)
    assert tab_bench.leaderboard(bench.store).to_dict() == first.to_dict()
    assert snapshot(bench.store) == before


def test_a_copy_of_a_store_does_not_trust_the_index_that_came_along(settled):
    copy = shutil.copytree(settled.store, settled.folder / "copy")
    raise_test_error(copy / settled.result("linear").relative_to(settled.store), by=3)
    before, after = (tab_bench.leaderboard(store, algs="linear", tasks="t") for store in (settled.store, copy))
    assert after.algs[0].mean_error == pytest.approx(before.algs[0].mean_error + 1)


def test_values_are_found_though_a_runner_has_saved_a_newer_index_since_the_listing(settled):
    store, truth = Store(settled.paths), listed(settled)
    results = store.scan("linear", with_values=False)
    settled.run("linear", "linear", config=RunConfig(5))
    assert dict(store.index.with_values("linear", results).items()) == truth


def test_an_empty_folder_of_splits_does_not_hide_its_first_results(settled):
    settled.add("v")
    settled.result("linear", "v").parent.mkdir(parents=True)  # as a killed job leaves it
    Store(settled.paths).index.complete("linear")
    shutil.copytree(settled.result("linear"), settled.result("linear", "v"))
    assert_true_to_the_files(settled, 7)


def test_status_imports_neither_scipy_nor_pandas(bench):
    bench.add()
    bench.run("c", "constant", config=RunConfig(200))
    shutil.rmtree(bench.store / "cache")
    for _ in range(2):  # the first writes the index, and the second reads it
        imports = bench.python("-X", "importtime", "-m", "tab_bench", "status").stderr
        modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
        assert modules & {"pyarrow", "scipy", "pandas"} == {"pyarrow"}
