"""A kind of task that tab_bench has never heard of is stored, run and ranked."""

import importlib
import sys

import pandas as pd
import pytest

import tab_bench
from tab_bench.auditing.verify import verify
from tab_bench.data import task_kinds


@pytest.fixture
def guessing(bench, monkeypatch):
    """The kind is registered for one test only."""
    monkeypatch.setattr(task_kinds, "_registered", {})
    module = importlib.import_module("guessing")
    for name, answer in (("ten", 10), ("twenty", 20)):
        module.add_riddle(bench.paths, name, answer)
    yield module
    del sys.modules["guessing"]


def test_a_third_kind_is_run_by_a_worker_and_ranked(bench, guessing):
    bench.add()
    algs = {"near": guessing.Guess(8), "far": guessing.Guess(0), "constant": "constant"}
    reports = [bench.run(name, model, workers=1) for name, model in algs.items()]
    assert [(report.done, report.failed) for report in reports] == [(4, []), (4, []), (2, [])]
    board = tab_bench.leaderboard(bench.store, metric="distance")
    # The mean of 10 and 20, less the mean guess of the seeds 0 and 1
    assert [(row.name, row.mean_error) for row in board.algs] == [("near", 15 - 8.5), ("far", 15 - 0.5)]
    assert "near" in str(board)
    assert [row.name for row in tab_bench.leaderboard(bench.store).algs] == ["constant"]


def test_its_results_resume_and_go_stale_like_any_other(bench, guessing):
    bench.run("guess", guessing.Guess(8))
    assert bench.run("guess", guessing.Guess(8)).skipped == 4
    with pytest.raises(tab_bench.ConfigDriftError, match="number: 8 -> 9"):
        bench.run("guess", guessing.Guess(9))


def test_it_is_verified_and_gets_its_section_of_the_report(bench, guessing):
    bench.add()
    for name, model in {"near": guessing.Guess(8), "far": guessing.Guess(0), "constant": "constant"}.items():
        bench.run(name, model)
    found = verify(bench.paths)
    assert (found.checked, found.problems) == (10, [])
    folder = tab_bench.report(bench.store).page.parent
    assert pd.read_csv(folder / "riddle_leaderboard.csv")["mean_error"].tolist() == [15 - 8.5, 15 - 0.5]
    assert pd.read_csv(folder / "leaderboard.csv")["name"].tolist() == ["constant"]
    assert (folder / "riddle_errors.pdf").exists()
