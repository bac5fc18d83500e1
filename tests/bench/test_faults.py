"""Failures that repeat, disks that refuse, and what a run may touch."""

import errno
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from functools import partial

import pytest
from helpers import ROOT, snapshot
from result_tables import Picky
from run_helpers import copy_of, metrics, needs_mounts, notes, spec, start_run, wait_until, write_models
from user_code import acts
from warm_python import run_program

from tab_bench.errors import TabBenchWarning
from tab_bench.run.task_execution import RunConfig


def in_own_mounts(bench, script):
    """Run shell commands with `tb` as the program, where mounts are seen by nobody else."""
    program, store = shlex.quote(sys.executable), shlex.quote(str(bench.store))
    script = f'tb() {{ {program} -P -m tab_bench "$@" --store {store}; }}\n{script}'
    return subprocess.run(["unshare", "-m", "sh", "-ec", script], cwd=bench.folder, capture_output=True, text=True)


def test_only_what_failed_runs_again_and_only_if_something_has_changed(bench):
    bench.add(), bench.add("large", n=200)
    path = spec(bench, 1, picky=acts.fail_on_large_tasks)
    for flags, n_fits in (([], 2), ([], 2), (["--retry"], 3)):
        assert [f["task"] for f in bench.json("run", path, *flags, code=1)["failed"]] == ["custom/large"]
        assert len(notes(bench)) == n_fits
    assert "AssertionError: too large" in bench.cli("status", "--tracebacks").stdout
    write_models(bench, is_mended=True)
    assert bench.json("run", path, "--keep-results") == {"done": 1, "skipped": 1, "failed": []}
    assert (len(notes(bench)), bench.json("status")["failed"]) == (4, [])


def test_an_algorithm_that_keeps_failing_is_paused_and_its_failures_are_grouped(bench):
    for i in range(12):
        bench.add(f"t{i}", n=60 + i)
    path = spec(bench, 20, broken=acts.fail_with_the_seed, fine=acts.nothing)
    report = bench.json("run", path, "--workers", "0", code=1)
    assert (report["done"], len(report["failed"])) == (240, 240)
    assert sum(not failure["paused"] for failure in report["failed"]) == len(notes(bench)) <= 12
    shown = bench.cli("status").stdout
    assert (shown.count("broken failed (error)"), shown.count("broken was not tried")) == (1, 1)
    n_tried = len(notes(bench))
    bench.cli("run", path, "--workers", "0", code=1)
    assert len(notes(bench)) == n_tried


def test_failing_on_one_task_pauses_that_task_alone(bench):
    bench.add(), bench.add("large", n=200)
    report = bench.json("run", spec(bench, 20, picky=acts.fail_on_large_tasks), "--workers", "0", code=1)
    assert report["done"] == 20
    assert [failure["paused"] for failure in report["failed"]] == [False] * 5 + [True] * 15


def test_an_algorithm_is_not_paused_where_the_smallest_task_of_a_type_works(bench):
    for i in range(9):
        bench.add(f"large{i}", n=200 + i)
    bench.add("small", n=100), bench.add("tiny", "regression", n=50)
    report = bench.json("run", spec(bench, 1, picky=acts.fail_on_large_tasks), "--workers", "0", code=1)
    assert (report["done"], [failure["paused"] for failure in report["failed"]]) == (1, [False] * 10)


def test_a_checkpoint_of_other_code_is_not_offered(bench):
    bench.add()
    path = spec(bench, 1, net=acts.fail_after_a_checkpoint)
    bench.cli("run", path, "--workers", "0", code=1)
    bench.cli("run", path, "--workers", "0", "--retry", code=1)
    write_models(bench, is_mended=True)
    bench.cli("run", path, "--workers", "0", code=1)
    assert notes(bench) == ["0", "1", "0"]
    assert [path.name for path in bench.result("net").parent.iterdir()] == [".0.scratch"]


def test_a_flood_of_output_keeps_its_end_and_stays_off_the_terminal(bench):
    bench.add()
    done = bench.cli("run", spec(bench, 1, loud=acts.flood_the_output))
    assert "xxx" not in done.stdout + done.stderr
    log = (bench.result("loud") / "log.txt").read_text()
    assert (len(log), log.strip("x\n")) == (64_000, "end")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_store_that_cannot_take_results_stops_the_run(bench, workers):
    bench.add()
    (bench.store / "results").touch()
    errors = bench.cli("run", "--algs", "constant", "--workers", workers, code=2).stderr
    assert "Not a directory, so the run has stopped" in errors
    assert bench.json("status")["failed"] == []


@needs_mounts
@pytest.mark.parametrize("act", [acts.nothing, partial(acts.write_a_checkpoint, n_bytes=100_000)])
def test_a_full_disk_stops_the_run_with_one_message_and_loses_nothing(bench, act):
    bench.add()
    calm = copy_of(bench, "calm")
    calm.cli("run", spec(calm, 60, noise=acts.nothing), "--workers", "0")
    spec(bench, 60, noise=act)
    done = in_own_mounts(
        bench,
        """mv store before; mkdir store; mount -t tmpfs -o size=600k none store; cp -r before/. store
        tb run spec.yaml 2> errors || echo $?
        tb verify > /dev/null
        mount -o remount,size=9m store; tb run spec.yaml; cp -r store after""",
    )
    assert done.returncode == 0, done.stderr
    (message,) = [line for line in (bench.folder / "errors").read_text().splitlines() if "jobs in" not in line]
    assert os.strerror(errno.ENOSPC) in message
    assert done.stdout.startswith("2\n") and " 0 already done" not in done.stdout
    bench.store.rmdir(), (bench.folder / "after").rename(bench.store)
    assert metrics(bench) == metrics(calm)


@needs_mounts
def test_a_read_only_store_can_be_read_and_stops_a_run_with_one_message(bench):
    bench.add()
    bench.run("constant", "constant", config=RunConfig(2, save_y_pred=True))
    done = in_own_mounts(
        bench,
        """mount --bind store store; mount -o remount,bind,ro store
        tb leaderboard; tb status; tb verify; tb algs list; tb run --algs constant --splits 2
        tb run --algs constant --splits 3""",
    )
    assert (done.returncode, "0 jobs done now, 2 already done" in done.stdout) == (2, True)
    assert (len(done.stderr.splitlines()), os.strerror(errno.EROFS) in done.stderr) == (1, True)


def test_a_run_writes_only_to_the_store_and_the_temporary_folder(bench):
    bench.add()
    spec(bench, 1, mine=partial(acts.import_module, name="tab_models.nn.training"))  # which compiles kernels
    (temporary := bench.folder / "tmp").mkdir()
    before = {name for name in snapshot(bench.folder) if not name.startswith("store")}
    env = {"HOME": str(bench.folder / "home"), "TMPDIR": str(temporary)}
    algs = ["mine", "c=catboost-d", "x=xgb-d", "l=lgbm-d"]
    assert bench.json("run", "spec.yaml", "--algs", *algs, "--workers", "1", env=env)["done"] == 4
    kept = ("store", "tmp/tab_bench-kernels")
    assert {name for name in snapshot(bench.folder) if not name.startswith(kept)} == before


def test_a_report_needs_no_home_and_none_of_the_extras(bench):
    bench.add()
    bench.run("a", "constant")
    absent = "import sys; sys.modules |= dict.fromkeys(['distutils', 'setuptools', 'torch', 'ray', 'lightgbm'])"
    env = {name: value for name, value in bench.env.items() if not name.startswith(("XDG_", "MPL"))}
    done = run_program("tab-bench", ["report"], bench.folder, env | {"HOME": str(bench.folder / "home")}, absent)
    assert (done.returncode, done.stderr) == (0, "")
    outside = [path for path in bench.folder.rglob("*") if path.is_file() and bench.store not in path.parents]
    assert {path.parent.name for path in outside} <= {"matplotlib"}  # its list of fonts


def test_a_script_is_warned_of_failed_jobs(bench):
    bench.add()
    with pytest.warns(TabBenchWarning, match="2 jobs failed.*I only do regression"):
        assert len(bench.run("picky", Picky()).failed) == 2


def test_runners_share_jobs_on_a_file_system_without_locks(bench):
    bench.add()
    bench.write(
        "site/sitecustomize.py",
        """
        import errno, fcntl
        def refuse(*_):
            raise OSError(errno.ENOLCK, "No locks available")
        fcntl.flock = fcntl.lockf = refuse
        """,
    )
    env = {"PYTHONPATH": os.pathsep.join([str(bench.folder / "site"), str(ROOT)])}
    path = spec(bench, 6, a=acts.note_whether_locks_work)
    runners = [start_run(bench, path, "--workers", 1, "--json", env=env) for _ in range(2)]
    wait_until(lambda: len(notes(bench)) == 2)  # each is in a job
    (bench.folder / "go").touch()
    assert sum(json.loads(runner.communicate()[0])["done"] for runner in runners) == 6
    assert notes(bench) == ["ENOLCK"] * 6


def test_a_run_after_openmp_has_been_used_does_not_hang_and_msgpack_is_untouched(bench):
    script = """
        import lightgbm, msgpack, numpy as np
        before = dict(vars(msgpack))
        x = np.random.default_rng(0).normal(size=(300, 4))
        lightgbm.train({"num_threads": 2, "verbose": -1}, lightgbm.Dataset(x, x[:, 0]), 2)
        import tab_bench
        print(tab_bench.benchmark(["lgbm-d"], {"t": (x, x[:, 0])}, n_splits=1).n_cells, before == vars(msgpack))
    """
    assert bench.python(bench.write("script.py", script)).stdout == "1 True\n"


def test_a_model_that_is_edited_during_a_run_stays_as_it_was_planned(bench):
    bench.add()
    report = bench.json("run", spec(bench, 1, a=acts.edit_this_file_and_die, b=acts.nothing), "--workers", "1", code=1)
    assert (bench.folder / "models.py").read_text().endswith("Does.predict = None\n")
    assert (report["done"], [failure["alg"] for failure in report["failed"]]) == (1, ["a"])


def test_what_one_model_leaves_in_its_worker_does_not_fail_the_next(bench):
    bench.add()
    kinds = ("folder", "warnings", "output", "numpy", "child", "memory")
    litter = {f"{place} {kind}": partial(acts.litter, kind=kind) for place, kind in enumerate(kinds)}
    path = spec(bench, 1, "limits: {memory: 450MB}", **litter)
    assert bench.json("run", path, "--workers", "1")["done"] == 6


def test_an_interrupted_rerun_goes_on_and_starts_from_no_old_checkpoint(bench):
    bench.add()
    path = spec(bench, 3, net=partial(acts.hang_up_at_fit, number=6))
    bench.cli("run", path, "--workers", "0")
    old = bench.write(f"{bench.result('net').parent}/.2.scratch/old", "")
    assert "interrupted" in start_run(bench, path, "--workers", "0", "--rerun").communicate()[1]
    assert not old.exists()
    assert [bench.json("run", path, "--workers", "0", "--rerun")["done"] for _ in range(2)] == [1, 3]


def test_a_burst_of_signals_and_a_closed_pipe_cost_no_summary(bench):
    bench.add()
    runner = start_run(bench, spec(bench, 9, a=partial(acts.hang_after, n_fits=3)))
    runner.stderr.close()
    wait_until(lambda: len(list(bench.result("a").parent.glob("[0-9]"))) >= 2 and len(notes(bench)) > 3)
    while runner.poll() is None:
        runner.send_signal(signal.SIGINT)
        time.sleep(0.001)
    runner.stdout.close()
    assert bench.json("verify")["notes"] == []


def test_sigterm_ends_a_script_whose_jobs_run_in_its_own_process(bench):
    bench.add()
    script = """
        import os, signal, tab_bench
        class Model:
            def fit(self, x, y):
                os.kill(os.getpid(), signal.SIGTERM)
            def predict(self, x): ...
        tab_bench.benchmark({"mine": Model()}, workers=0)
    """
    bench.python(bench.write("script.py", script), code=128 + signal.SIGTERM)
    assert bench.json("status")["failed"] == []
