"""Adding metrics from stored predictions."""

import numpy as np
import pytest
from helpers import table
from run_helpers import copy_of, metrics

import tab_bench
from tab_bench import InputError
from tab_bench.auditing.verify import verify
from tab_bench.run.results import ResultManager
from tab_bench.run.task_execution import RunConfig
from tab_models.metrics import default_metrics

OWN = """
import numpy as np
def misses(y_true, y_pred):
    return np.mean(y_pred.argmax(axis=1) != y_true) if y_pred.ndim == 2 else None
"""


def test_added_metrics_equal_those_of_a_run_that_asked_for_them(bench):
    bench.add(kind="multiclass"), bench.add("r", "regression")
    direct, more = copy_of(bench, "direct"), ["1-auc_mu", "pinball(0.5)"]
    everything = [*default_metrics(3), *default_metrics(0), *more]
    direct.run("a", "linear", config=RunConfig(2, 2, 1, save_y_pred=True, metrics=everything))
    bench.run("a", "linear", config=RunConfig(2, 2, 1, save_y_pred=True))
    before = (bench.result("a", n_cv=2) / "metrics.yaml").read_bytes()
    assert [bench.json("rescore", "--metric", *more)["changed"] for _ in range(2)] == [4, 0]
    assert metrics(bench) == metrics(direct)
    assert verify(bench.paths).problems == []
    (bench.result("a", n_cv=2) / "metrics.yaml").write_bytes(before)  # as a kill between its two writes leaves it
    assert [problem for problem in verify(bench.paths).problems if "summaries" not in problem.path] == []


def test_a_users_own_metric_can_be_ranked_by(bench):
    bench.add(), bench.add("r", "regression")
    bench.run("a", "linear"), bench.run("bare", "constant", config=RunConfig(1))
    bench.write("mine.py", OWN)
    report = bench.json("rescore", "--metric", "wrong=mine:misses")
    assert report == {"changed": 2, "unchanged": 3, "left_out": {"without predictions": 1}}
    boards = [tab_bench.leaderboard(bench.store, tasks="t", algs="a", metric=name) for name in ("wrong", "class_error")]
    assert boards[0].algs[0].mean_error == pytest.approx(boards[1].algs[0].mean_error)
    assert "wrong" not in ResultManager.load(bench.result("a", "r")).metrics_dict["cv"]["test"]["1"]["0"]
    assert "nearest is 'brier'" in bench.refused("rescore", "--metric", "briar")
    assert "new name" in bench.refused("rescore", "--metric", "rmse=mine:misses")
    with pytest.raises(InputError, match="custom/r: the metric broken failed"):
        tab_bench.rescore({"broken": lambda y, p: np.max(p, axis=1).mean()}, bench.store)


def test_a_users_own_metric_gets_targets_far_from_0_as_they_are(bench):
    frame = table("regression")
    tab_bench.import_table(frame.assign(y=frame["y"] + 1.7e9), "y", name="t", store=bench.store)
    bench.run("a", "linear")
    tab_bench.rescore({"target": lambda y, _: y.mean(), "value": lambda _, values: values.mean()}, bench.store)
    stored = ResultManager.load(bench.result("a")).metrics_dict["cv"]["test"]["1"]["0"]
    assert [stored["target"], stored["value"]] == pytest.approx([1.7e9] * 2)


def test_pytabkits_results_can_be_rescored(reference):
    assert tab_bench.rescore("1-auc_mu", reference.store, algs="Linear").changed == 12
    assert verify(reference.paths).problems == []
