"""Real runs, with real worker processes."""

import os
import pty
import re
import subprocess
import sys
import threading
from functools import partial

import pytest
from helpers import ROOT, Bench, snapshot, writable_copy
from run_helpers import metrics, spec, write_models
from sklearn.dummy import DummyClassifier
from user_code import acts

from tab_bench.errors import InputError
from tab_bench.run.results import ResultManager
from tab_bench.run.task_execution import LocalExecutor, RunConfig


def test_results_do_not_depend_on_the_number_of_workers(bench, tmp_path_factory):
    bench.add(), bench.add("u", n=200)
    found = []
    for workers in (0, 2):
        copy = Bench(tmp_path_factory.mktemp("copy"))
        writable_copy(bench.store, copy.store)
        path = spec(copy, 3, noise=acts.nothing)
        assert (
            copy.json("run", path, "--algs", "noise", "et=extra-trees", "l=lgbm-d", "--workers", workers)["done"] == 18
        )
        found.append(metrics(copy))
    assert len(found[0]) == 18 + 6
    assert found[0] == found[1]


def test_a_second_run_does_nothing(bench):
    bench.add()
    bench.cli("run", spec(bench, fine=acts.nothing))
    assert (bench.store / "algs/fine/src/spec.yaml").read_text() == (bench.folder / "spec.yaml").read_text()
    before = snapshot(bench.store)
    assert bench.json("run", "spec.yaml") == {"done": 0, "skipped": 2, "failed": []}
    assert bench.json("run", "spec.yaml", "--splits", "5", "--dry-run")["pending"] == 3
    assert snapshot(bench.store) == before
    assert bench.json("run", "spec.yaml", "--rerun")["done"] == 2


def test_workers_are_warm_and_have_the_threads_they_were_given(bench):
    bench.add()
    path = spec(bench, 4, report=acts.show_worker)
    bench.cli("run", path, "--workers", "1", "--threads", "2", env={"OMP_NUM_THREADS": "64"})
    (log,) = {path.read_text() for path in bench.store.glob("results/**/log.txt")}
    assert log.split()[1:] == ["2", "2", "False"]


def test_importing_a_library_is_not_counted_as_fitting(bench):
    bench.add()
    bench.write("heavy.py", "import time; time.sleep(2)")
    path = spec(bench, 1, lazy=partial(acts.import_module, name="heavy"))
    write_models(bench, after="Does.libraries = ('heavy',)")
    bench.cli("run", path, "--time-limit", "1.9s")
    assert ResultManager.load(bench.result("lazy")).other_dict["cv"]["fit_time_s"] < 1.9


def test_a_models_output_stays_out_of_the_json(bench):
    bench.add()
    path = spec(bench, 1, loud=acts.print_in_every_way)
    for workers in (0, 1):
        assert bench.json("run", path, "--workers", workers, "--rerun")["done"] == 1


def test_zero_workers_stop_at_a_breakpoint(bench):
    bench.add()
    done = bench.cli(
        "run",
        spec(bench, 1, stops=acts.stop_at_a_breakpoint),
        "--workers",
        "0",
        stdin="p len(fit.train) * 1000\ncontinue\n",
    )
    assert "72000" in done.stderr


def test_the_progress_bar_estimates_the_time_left(bench):
    bench.add()
    ours, theirs = pty.openpty()
    path = spec(bench, 3, slow=partial(acts.sleep, seconds=0.3))
    command = [sys.executable, "-m", "tab_bench", "run", path, "--workers", "1"]
    subprocess.run([*command, "--store", bench.store], stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    shown = os.read(ours, 10_000).decode()
    os.close(ours), os.close(theirs)
    # On a busy machine the bar is drawn less often, and may skip a job.
    assert re.search(r"(33%\|.*\| 1|67%\|.*\| 2)/3 jobs in \d\d:\d\d, about \d\d:\d\d left", shown)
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
        board = tab_bench.benchmark({"mine": Mine(), "piped": piped}, {"iris": load_iris(return_X_y=True)},
                                    n_splits=2, workers=1)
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
    assert bench.manager("b", Locked()).run_jobs(workers=0).done == 2


def test_the_example_script_runs(bench):
    bench.add(n=200)
    bench.json(
        "import", "file", bench.write("b.csv", "x,y\n" + "1,a\n2,b\n" * 20), "--target", "y", "--collection", "mine"
    )
    done = bench.script(ROOT / "scripts/run_experiments.py", "mine", "--splits", "1")
    assert "on 1 task" in done.stdout
    assert bench.json("status")["done"] == 4
    assert (bench.store / "algs/forest/src/run_experiments.py").exists()


def test_pytabkits_names_import():
    import tab_bench.run.task_execution.results
    from tab_bench.run.results import save_summaries

    assert tab_bench.run.task_execution.results.save_summaries is save_summaries
    assert RunConfig(10, 5, 1, False, 0.7).trainval_fraction == 0.7
