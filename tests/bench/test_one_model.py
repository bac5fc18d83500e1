"""One name stands for one model: runs stop at another one, and nothing ranks or exports a mixture."""

import json
import shutil

import pandas as pd
import pytest
from editing import own_code
from helpers import Bench, snapshot

import tab_bench
from tab_bench.errors import ConfigDriftError, InputError
from tab_bench.run.derived import Ensemble
from tab_bench.run.task_execution import AlgWrapper, RunConfig
from tab_bench.store.admin.alg_admin import remove_algs, rename_alg

pytestmark = pytest.mark.filterwarnings("ignore::tab_bench.errors.TabBenchWarning")


@pytest.fixture
def code(bench):
    bench.add()
    with own_code(bench.folder) as code:
        code.toy(1)
        bench.run("m", "toy:Toy")
        bench.run("c", "constant")
        yield code


def options(bench, n_splits=2):
    return {"store": bench.store, "n_splits": n_splits, "workers": 0, "val_metric": "class_error", "progress": False}


def edit_record(folder, **changes):
    path = folder / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_an_edit_stops_run_benchmark_and_race(bench, code):
    code.toy(2)
    jobs = ("--splits", 2, "--val-metric", "class_error")
    for command in (("run", "--algs", "m=toy:Toy"), ("race", "m=toy:Toy", "--against", "c")):
        message = bench.refused(*command, *jobs)
        assert "--rerun" in message and "--keep-results" in message
        assert "one of the two" in bench.refused(*command, *jobs, "--rerun", "--keep-results")
    with pytest.raises(ConfigDriftError, match="keep_results=True"):
        tab_bench.benchmark({"m": "toy:Toy"}, **options(bench))


@pytest.mark.parametrize("call", [tab_bench.benchmark, tab_bench.race])
def test_kept_results_are_recorded_for_that_edit_alone(bench, code, call):
    algs = {"m": "toy:Toy", "c": "constant"}
    code.toy("1 + 0")
    before = snapshot(bench.store / "results")
    call(algs, keep_results=True, **options(bench))
    assert snapshot(bench.store / "results") == before
    assert tab_bench.benchmark(algs, **options(bench, 3)).incomplete == {}
    bench.cli("algs", "copy", "m", "c", "--to", "copy")
    assert tab_bench.leaderboard(bench.folder / "copy").incomplete == {}
    code.toy(1)
    assert tab_bench.benchmark(algs, **options(bench, 3)).incomplete == {}
    code.toy(2)
    with pytest.raises(ConfigDriftError, match="other code"):
        call(algs, **options(bench))


def test_another_kind_of_device_stops_the_run(bench, code):
    bench.add("other")
    with pytest.raises(ConfigDriftError, match=r"another kind of device \(cpu -> cuda\)"):
        bench.manager("m", AlgWrapper.of("toy:Toy", device="cuda"), tasks="other", keep_results=True)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("code", "several versions of its code"),
        ("device", "several kinds of device (cpu, cuda)"),
        ("protocol", "mixed protocols (n_refit: 0 -> 1)"),
        ("failed rerun", "before an edit whose rerun failed"),
    ],
)
def test_a_mixture_is_not_ranked_raced_or_exported(bench, code, kind, reason):
    other = Bench(bench.folder / "other")
    other.add()
    code.toy({"code": 2, "failed rerun": "None"}.get(kind, 1))
    other.run("m", "toy:Toy", config=RunConfig(2, n_refit=int(kind == "protocol"), save_y_pred=True))
    if kind == "failed rerun":  # as the first release left it
        shutil.copytree(other.paths.failures(), bench.paths.failures(), dirs_exist_ok=True)
        for path in bench.paths.failures().rglob("*.json"):
            path.write_text(json.dumps(json.loads(path.read_text()) | {"was_rerun": True}))
    else:
        if kind == "device":
            edit_record(other.result("m"), device="cuda")
        assert "--as" in bench.refused("algs", "copy", "m", "--store", other.store, "--to", bench.store)
        shutil.copytree(other.result("m"), bench.result("m"), dirs_exist_ok=True)

    board = tab_bench.leaderboard(bench.store)
    assert reason in board.incomplete["m"]
    with pytest.raises(InputError) as refusal:
        tab_bench.race("m", ["c"], **options(bench))
    assert reason in str(refusal.value)
    assert reason in bench.cli("export", "results", "--out", "results.csv").stderr
    assert set(pd.read_csv(bench.folder / "results.csv")["alg"]) == {"c"}
    bench.cli("export", "scores", "--out", "scores.csv")
    scores = pd.read_csv(bench.folder / "scores.csv")
    assert set(scores.dropna(subset="error")["method"]) == {"c"}


def test_an_ensemble_of_a_mixture_is_not_ranked(bench, code):
    edit_record(bench.result("m"), device="cuda")
    bench.run("blend", Ensemble(["m", "c"]))
    assert "results of m from several kinds of device" in tab_bench.leaderboard(bench.store).incomplete["blend"]


def test_old_results_do_not_stand_in_for_a_failed_rerun(bench, code):
    code.toy(None)
    assert len(bench.run("m", "toy:Toy", rerun=True, config=RunConfig(1)).failed) == 1
    bench.cli("export", "results", "--out", "results.csv")
    assert set(pd.read_csv(bench.folder / "results.csv")["alg"]) == {"c"}


def test_rescoring_a_member_leaves_its_ensemble_current(bench, code):
    config = RunConfig(2, save_y_pred=True, metrics=["brier"], val_metric="brier")
    bench.run("few", "toy:Toy", config=config)
    bench.run("blend", Ensemble(["few", "c"]), config=config)
    for metrics in ({"own": lambda y, p: 1.0}, ["class_error"], {"own": lambda y, p: 2.0}):
        assert tab_bench.rescore(metrics, bench.store, algs="few").changed == 2
        assert bench.run("blend", Ensemble(["few", "c"]), config=config).done == 0
    code.toy(2)
    bench.run("few", "toy:Toy", config=config, rerun=True)
    assert bench.run("blend", Ensemble(["few", "c"]), config=config).done == 2


def test_a_member_stays_while_its_ensemble_runs(bench, code):
    refusals = []

    def meddle():
        for change in (lambda: remove_algs(bench.paths, ["c"]), lambda: rename_alg(bench.paths, "c", "d")):
            with pytest.raises(InputError) as refusal:
                change()
            refusals.append(str(refusal.value))

    code.before_each_fit(meddle)
    manager = bench.manager("slow", "toy:Toy")
    manager.add_jobs([bench.add()], RunConfig(2), "blend", AlgWrapper(Ensemble(["c", "slow"])))
    assert manager.run_jobs(workers=0).done == 4
    assert [message.startswith("c is in use") for message in refusals] == [True] * 4
    assert bench.record("blend")["left_out"] == []


def test_a_member_that_went_after_the_plan_stops_the_run(bench, code):
    manager = bench.manager("blend", Ensemble(["c", "m"]))
    remove_algs(bench.paths, ["c"])
    with pytest.raises(InputError, match="member c has been removed"):
        manager.run_jobs(workers=0)
    assert not bench.result("blend").exists()
