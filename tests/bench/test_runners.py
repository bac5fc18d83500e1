"""Several runners on one store."""

import json
import os
import random
import signal
import time
from functools import partial

import psutil
import pytest
from run_helpers import copy_of, metrics, notes, spec, start_run, wait_until
from user_code import acts


def calm_metrics(bench, n_splits):
    calm = copy_of(bench, "calm")
    calm.cli("run", spec(calm, n_splits, noise=acts.nothing), "--workers", "0")
    return metrics(calm)


@pytest.fixture
def busy(bench):
    """A runner in the middle of its only job, which ends once the file `go` exists."""
    bench.add()
    runner = start_run(bench, spec(bench, 1, noise=acts.wait_for_go))
    wait_until(lambda: notes(bench))
    yield runner
    runner.kill()
    runner.communicate()


def test_four_runners_do_each_job_once_and_can_be_read_meanwhile(bench):
    bench.add()
    expected, path = calm_metrics(bench, 40), spec(bench, 40, noise=acts.wait_for_go)
    runners = [start_run(bench, path, "--workers", "1", "--json") for _ in range(4)]
    wait_until(lambda: len(notes(bench)) == 4)
    assert len({job["runner"] for job in bench.json("status")["running"]}) == 4
    (bench.folder / "go").touch()
    assert bench.json("verify")["problems"] == []
    reports = [json.loads(runner.communicate()[0]) for runner in runners]
    assert all(report["done"] + report["skipped"] == 40 for report in reports)
    assert sum(report["done"] for report in reports) == len(notes(bench)) == 40
    assert metrics(bench) == expected
    assert bench.json("verify")["notes"] == []


def test_kills_at_random_moments_lose_and_tear_nothing(bench):
    bench.add()
    expected, rng = calm_metrics(bench, 150), random.Random(0)
    path = spec(bench, 150, noise=partial(acts.sleep, seconds=0.01))

    def finished():
        return set(bench.result("noise").parent.glob("[0-9]*"))

    for round_ in range(5):
        before = finished()
        runners = [start_run(bench, path, "--workers", workers, "--retry") for workers in (0, 1)]
        wait_until(lambda: len(finished()) > 20 * round_)  # noqa: B023
        for victim in psutil.Process(runners[1].pid).children():
            victim.kill()
        for runner in runners:
            time.sleep(rng.random() / 20)
            runner.kill()
            assert "Traceback" not in runner.communicate()[1]
        assert finished() >= before
        assert all(len(list(folder.iterdir())) == 4 for folder in finished())
    bench.cli("run", path, "--retry")
    assert metrics(bench) == expected
    assert bench.json("verify")["problems"] == []


def test_a_waiting_runner_takes_over_from_one_that_dies(bench, busy):
    second = start_run(bench, "spec.yaml", "--json")
    wait_until(lambda: len(list(bench.paths.runners().glob("[!.]*"))) == 2)
    busy.kill()
    wait_until(lambda: len(notes(bench)) == 2)
    (bench.folder / "go").touch()
    assert json.loads(second.communicate()[0])["done"] == 1


def test_a_runner_on_another_host_counts_as_dead_once_its_heartbeat_is_old(bench, busy):
    busy.kill(), busy.wait()
    (beat,) = bench.paths.runners().glob("[!.]*")
    beat.write_text(json.dumps(json.loads(beat.read_text()) | {"host": "far", "namespace": "far"}))
    assert bench.json("status")["running"][0]["runner"].endswith("on far")
    os.utime(beat, (time.time() - 200,) * 2)
    (bench.folder / "go").touch()
    assert bench.json("run", "spec.yaml")["done"] == 1


def test_what_would_disturb_a_run_is_refused(bench, busy):
    assert "other parameters" in bench.cli("run", "--algs", "noise=constant", code=2).stderr
    halved = (
        (bench.folder / "spec.yaml").read_text().replace("n_tt_splits: 1", "n_tt_splits: 2, trainval_fraction: 0.5")
    )
    assert "another protocol" in bench.cli("run", bench.write("halved.yaml", halved), code=2).stderr
    assert "in use by process" in bench.cli("algs", "rename", "noise", "other", code=2).stderr
    assert "in use by process" in bench.cli("algs", "remove", "noise", "--yes", code=2).stderr
    assert "a machine of their own" in bench.cli("times", "--algs", "constant", code=2).stderr
    assert bench.json("verify", "--fix")["fixed"] == []
    (bench.folder / "go").touch()
    assert busy.wait() == 0


def test_status_keeps_refreshing(bench, busy):
    watcher = bench.start(
        "-m", "tab_bench", "status", "--watch", "0.1", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    assert any(f"process {busy.pid}" in line for line in watcher.stdout)
    (bench.folder / "go").touch()
    assert any(line.split()[:4] == ["noise", "1", "1", "0"] for line in watcher.stdout)
    watcher.send_signal(signal.SIGINT)
    assert (watcher.communicate()[1], watcher.returncode) == ("", 130)
