"""Real runs, with real worker processes."""

import contextlib
import json
import os
import pty
import random
import re
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
from helpers import ROOT, Bench, snapshot, writable_copy
from sklearn.dummy import DummyClassifier

from tab_bench.errors import InputError
from tab_bench.run.results import ResultManager
from tab_bench.run.task_execution import InlineExecutor, LocalExecutor, RunConfig

# These need no scikit-learn, so their workers start quickly.
MODELS = """
import ctypes, os, pathlib, random, signal, subprocess, sys, time
from dataclasses import dataclass
import numpy as np
from tab_models.alg_interfaces.alg_interfaces import AlgInterface

@dataclass(frozen=True)
class Does(AlgInterface):
    code: str = ""

    def fit(self, train, val, ctx):
        exec(self.code)
        return self

    def predict(self, x):
        return np.random.normal(size=(len(x), 2)) + random.random() * np.arange(2)
"""


def spec(bench, n_splits=2, extra="", **codes):
    bench.write("models.py", MODELS)
    algs = {name: {"model": "models:Does", "params": {"code": code}} for name, code in codes.items()}
    return bench.write("spec.yaml", f"protocol: {{n_tt_splits: {n_splits}}}\nalgs: {json.dumps(algs)}\n{extra}")


def metrics(bench):
    return {
        path.relative_to(bench.store): path.read_bytes()
        for path in bench.store.glob("result*/**/metrics.*")
        if "/." not in str(path)
    }


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_results_do_not_depend_on_the_number_of_workers(bench, tmp_path_factory):
    bench.add(), bench.add("u", n=200)
    found = []
    for workers in (0, 1, 3):
        copy = Bench(tmp_path_factory.mktemp("copy"))
        writable_copy(bench.store, copy.store)
        path = spec(copy, 3, noise="")
        assert (
            copy.json("run", path, "--algs", "noise", "et=extra-trees", "l=lgbm-d", "--workers", workers)["done"] == 18
        )
        found.append(metrics(copy))
    assert len(found[0]) == 18 + 6
    assert found[0] == found[1] == found[2]


def test_a_second_run_does_nothing(bench):
    bench.add()
    bench.cli("run", spec(bench, fine=""))
    assert (bench.store / "algs/fine/src/spec.yaml").read_text() == (bench.folder / "spec.yaml").read_text()
    before = snapshot(bench.store)
    assert bench.json("run", "spec.yaml") == {"done": 0, "skipped": 2, "failed": []}
    assert bench.json("run", "spec.yaml", "--splits", "5", "--dry-run")["pending"] == 3
    assert snapshot(bench.store) == before
    assert bench.json("run", "spec.yaml", "--rerun")["done"] == 2


def test_each_failure_is_recorded_with_its_cause_and_the_others_finish(bench):
    bench.add()
    codes = {
        "raises": "print('last words'); 1 / 0",
        "exits": "sys.exit(3)",
        "vanishes": "os._exit(7)",
        "segfault": "ctypes.string_at(0)",
        "killed": "os.kill(os.getpid(), signal.SIGKILL)",
        "orphans": "os.fork() and os._exit(1); time.sleep(600)",
        "fine": "",
    }
    report = bench.json("run", spec(bench, **codes), "--workers", "2", code=1)
    assert report["done"] == 2
    assert report["failed"] == bench.json("status")["failed"]
    causes = {
        f["alg"]: (f["kind"], f["message"]) for f in report["failed"] if (f["task"], f["split"]) == ("custom/t", 1)
    }
    assert causes == {
        "raises": ("error", "ZeroDivisionError: division by zero"),
        "exits": ("error", "SystemExit: 3"),
        "vanishes": ("crash", "the worker process exited with code 7"),
        "orphans": ("crash", "the worker process exited with code 1"),
        "segfault": ("crash", "the worker process was killed by SIGSEGV"),
        "killed": ("crash", "the worker process was killed by SIGKILL, as when the machine runs out of memory"),
    }
    details = bench.cli("status", "--algs", "raises", "--tracebacks").stdout
    assert "last words" in details
    assert 'models.py", line' in details
    assert [path.name for path in bench.store.glob("results/*")] == ["fine"]
    assert sorted(bench.json("leaderboard")["incomplete"]) == sorted(causes)


def test_limits_end_a_job_with_its_children_and_a_higher_limit_tries_again(bench):
    bench.add()
    sleeper = "pathlib.Path('child').write_text(str(subprocess.Popen(['sleep', '600']).pid)); time.sleep(3)"
    path = spec(bench, 1, "limits: {time: 1s}", slow=sleeper)
    assert [f["kind"] for f in bench.json("run", path, code=1)["failed"]] == ["timeout"]
    with contextlib.suppress(psutil.NoSuchProcess):
        child = psutil.Process(int((bench.folder / "child").read_text()))
        wait_until(lambda: is_gone(child))
    assert bench.json("run", path, "--time-limit", "2m")["done"] == 1
    path = spec(bench, 1, hog="block = np.ones(50_000_000); time.sleep(600)")
    assert [f["kind"] for f in bench.json("run", path, "--memory-limit", "300MB", code=1)["failed"]] == ["memory"]


def test_workers_are_warm_and_have_the_threads_they_were_given(bench):
    bench.add()
    path = spec(
        bench, 4, report="print(os.getpid(), os.environ['OMP_NUM_THREADS'], ctx.threads, 'torch' in sys.modules)"
    )
    bench.cli("run", path, "--workers", "1", "--threads", "2", env={"OMP_NUM_THREADS": "64"})
    (log,) = {path.read_text() for path in bench.store.glob("results/**/log.txt")}
    assert log.split()[1:] == ["2", "2", "False"]


def test_importing_a_library_is_not_counted_as_fitting(bench):
    bench.add()
    bench.write("heavy.py", "import time; time.sleep(2)")
    path = spec(bench, 1, lazy="import heavy")
    bench.write("models.py", MODELS.replace('code: str = ""', 'code: str = ""\n    libraries = ("heavy",)'))
    bench.cli("run", path, "--time-limit", "1.9s")
    assert ResultManager.load(bench.result("lazy")).other_dict["cv"]["fit_time_s"] < 1.9


def test_a_models_output_stays_out_of_the_json(bench):
    bench.add()
    path = spec(bench, 1, loud="print('python'); ctypes.CDLL(None).printf(b'c'); os.system('echo shell')")
    for workers in (0, 1):
        assert bench.json("run", path, "--workers", workers, "--rerun")["done"] == 1


def test_zero_workers_stop_at_a_breakpoint(bench):
    bench.add()
    done = bench.cli(
        "run", spec(bench, 1, stops="breakpoint(); pass"), "--workers", "0", stdin="p len(train) * 1000\ncontinue\n"
    )
    assert "72000" in done.stderr


def test_the_progress_bar_estimates_the_time_left(bench):
    bench.add()
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "tab_bench", "run", spec(bench, 3, slow="time.sleep(0.3)"), "--workers", "1"]
    subprocess.run([*command, "--store", bench.store], stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    shown = os.read(ours, 10_000).decode()
    os.close(ours), os.close(theirs)
    assert re.search(r"33%\|.*\| 1/3 jobs in \d\d:\d\d, about \d\d:\d\d left", shown)
    assert "100%" in shown


def test_a_script_needs_no_main_guard(bench):
    script = """
        import numpy as np
        from sklearn.base import BaseEstimator, ClassifierMixin
        from sklearn.datasets import load_iris
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer
        import tab_bench

        def squash(x):
            return np.log1p(x)

        class Mine(ClassifierMixin, BaseEstimator):
            def fit(self, x, y):
                self.inner_ = LogisticRegression().fit(squash(x), y)
                return self
            def predict_proba(self, x):
                return self.inner_.predict_proba(squash(x))

        print("started")
        piped = make_pipeline(FunctionTransformer(lambda x: squash(x)), LogisticRegression())
        board = tab_bench.benchmark({"mine": Mine(), "piped": piped}, {"iris": load_iris(return_X_y=True)}, n_splits=2)
        print(board.to_frame()["mean_rank"].tolist())
    """
    path = bench.write("script.py", script)
    assert bench.python(path).stdout == "started\n[1.5, 1.5]\n"
    assert (bench.store / "algs/mine/src/script.py").read_text() == path.read_text()
    assert (bench.store / "algs/mine/wrapper.pkl").exists()
    piped_in = bench.python("-", stdin=path.read_text(), env={"TAB_BENCH_DATA_BASE_FOLDER": "other"})
    assert piped_in.stdout == "started\n[1.5, 1.5]\n"


def test_executors_can_be_passed_and_an_unsendable_model_is_refused(bench):
    bench.add()
    assert bench.manager("a", "constant").run_jobs(LocalExecutor(1)).done == 2
    lock = threading.Lock()

    class Locked(DummyClassifier):
        def fit(self, x, y):
            with lock:
                return super().fit(x, y)

    with pytest.raises(InputError, match="cannot be sent to a worker"):
        bench.manager("b", Locked()).run_jobs()
    assert not (bench.store / "algs/b").exists()
    assert bench.manager("b", Locked()).run_jobs(InlineExecutor()).done == 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_keeps_its_work_and_leaves_no_worker(bench, stop):
    bench.add()
    path = spec(bench, 2, a="", b="pathlib.Path('waiting').touch(); os.path.exists('go') or time.sleep(600)")
    # A shell's background jobs start with SIGINT ignored, and would pass that on.
    runner = bench.start(
        "-m",
        "tab_bench",
        "run",
        path,
        "--workers",
        "1",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((bench.folder / "waiting").exists)
    workers = psutil.Process(runner.pid).children()
    runner.send_signal(stop)
    _, errors = runner.communicate(timeout=60)
    assert workers
    wait_until(lambda: all(map(is_gone, workers)))
    if stop != signal.SIGKILL:
        assert (runner.returncode, "Traceback" in errors) == (130, False)
        assert (bench.store / "result_summaries/a/custom/t/1-fold/metrics.msgpack.gz").exists()
    (bench.folder / "go").touch()
    assert bench.json("run", path) == {"done": 3, "skipped": 1, "failed": []}


def test_racing_and_killed_runners_leave_only_whole_results(bench, tmp_path_factory):
    bench.add()
    calm = Bench(tmp_path_factory.mktemp("calm"))
    writable_copy(bench.store, calm.store)
    calm.cli("run", spec(calm, 150, noise=""), "--workers", "0")
    path, rng = spec(bench, 150, noise=""), random.Random(0)
    for round_ in range(6):
        runners = [bench.start("-m", "tab_bench", "run", path, "--workers", "0") for _ in range(2)]
        wait_until(bench.result("noise", split=20 * round_).exists)
        for runner in runners:
            time.sleep(rng.random() / 50)
            runner.kill()
            assert "Traceback" not in runner.communicate()[1]
        for folder in bench.result("noise").parent.glob("[0-9]*"):
            assert len(list(folder.iterdir())) == 4
    bench.cli("run", path)
    assert metrics(bench) == metrics(calm)
    assert bench.json("verify")["problems"] == []


@pytest.mark.parametrize("workers", [0, 1])
def test_a_store_that_cannot_take_results_stops_the_run(bench, workers):
    bench.add()
    (bench.store / "results").touch()
    errors = bench.cli("run", "--algs", "constant", "--workers", workers, code=2).stderr
    assert errors.endswith("Not a directory.\n")
    assert not (bench.store / "state").exists()


def test_the_example_script_runs(bench):
    bench.add(n=200)
    bench.json(
        "import", "file", bench.write("b.csv", "x,y\n" + "1,a\n2,b\n" * 20), "--target", "y", "--collection", "mine"
    )
    done = bench.python(ROOT / "scripts/run_experiments.py", "mine", "--splits", "1")
    assert "on 1 task" in done.stdout
    assert bench.json("status")["done"] == 4
    assert (bench.store / "algs/forest/src/run_experiments.py").exists()


def test_pytabkits_names_import():
    import tab_bench.run.task_execution.results
    from tab_bench.run.results import save_summaries

    assert tab_bench.run.task_execution.results.save_summaries is save_summaries
    assert RunConfig(10, 5, 1, False, 0.7).trainval_fraction == 0.7
