"""A job's result depends on that job alone."""

import json
import os
import sys
import warnings
from functools import partial

import numpy as np
import pytest
from helpers import ROOT
from run_helpers import copy_of, doing, metrics, noted_are_gone, notes, params_of, spec, write_models
from user_code import acts

from tab_bench.run.task_execution import RunConfig


def log(bench, alg, split=0):
    return (bench.result(alg, split=split) / "log.txt").read_text()


def write_spec(bench, **algs):
    return bench.write("spec.yaml", f"algs: {json.dumps(algs)}")


@pytest.mark.parametrize("workers", [0, 1])
def test_settings_reach_the_jobs_of_the_module_that_makes_them_and_no_other(bench, workers):
    bench.add()
    (bench.folder / "sub").mkdir()
    write_models(bench, "at_import.py", after="meddle()")
    write_models(bench, "plain.py")
    of_meddler, of_others = (
        partial(acts.record_settings, path=str(bench.folder / name)) for name in ("meddler.txt", "others.txt")
    )
    path = write_spec(
        bench,
        first=doing(of_meddler, "at_import:Does"),
        second=doing(of_meddler, "at_import:Does"),
        in_fit=doing(partial(of_others, then_meddles=True), "plain:Does"),
        plain=doing(of_others, "plain:Does"),
    )
    assert bench.json("run", path, "--splits", 2, "--workers", workers)["done"] == 8
    assert (bench.folder / "meddler.txt").read_text() == f"{bench.folder}/sub -1 raise True\n" * 4
    assert (bench.folder / "others.txt").read_text() == f"{bench.folder} None warn False\n" * 4


def test_a_model_that_patches_a_library_leaves_a_built_in_one_alone(bench):
    bench.add()
    calm = copy_of(bench, "calm")
    calm.cli("run", "--algs", "constant", "--splits", 2, "--workers", 0)
    bench.cli("run", spec(bench, a=acts.patch_the_constant_model), "--algs", "a", "constant=constant", "--workers", 1)
    assert metrics(calm).items() <= metrics(bench).items()


def test_the_callers_settings_outlast_jobs_in_its_own_process(bench, monkeypatch):
    torch = pytest.importorskip("torch")
    import sklearn

    bench.add()
    (bench.folder / "sub").mkdir()
    monkeypatch.chdir(bench.folder)
    monkeypatch.syspath_prepend(bench.folder)
    at_import = "sklearn.set_config(transform_output='pandas'), torch.set_default_dtype(torch.float64)"
    write_models(bench, "meddler.py", after=f"import sklearn, torch\n{at_import}")

    def settings():
        raising = [entry for entry in warnings.filters if entry[2] is RuntimeWarning]
        of_libraries = np.geterr(), sklearn.get_config(), torch.get_default_dtype(), torch.is_grad_enabled()
        return os.getcwd(), dict(os.environ), raising, of_libraries

    before = settings()
    assert bench.run("m", "meddler:Does", params_of(acts.meddle_with_torch), config=RunConfig(2)).done == 2
    assert settings() == before


@pytest.mark.parametrize("system", ["linux", "macos"])
def test_a_generator_at_the_top_of_a_module_starts_anew_in_each_job(bench, system):
    bench.add()
    write_models(bench, "drawing.py")
    lacking = {"LACKING": system, "PYTHONPATH": os.pathsep.join([str(ROOT / "tests/lacking"), str(ROOT)])}
    bench.cli(
        "run", "--algs", "m=drawing:Draws", "--splits", 3, "--workers", 1, env=lacking if system == "macos" else {}
    )
    first_draws = np.random.default_rng(0).normal(size=(120, 2)).astype(np.float32)
    for split in range(3):
        (stored,) = np.load(bench.result("m", split=split) / "y_preds_cv.npz").values()
        np.testing.assert_array_equal(stored[0], first_draws)


def test_a_class_of_the_script_inside_a_librarys_pipeline_starts_clean_too(bench):
    bench.add()
    script = """
        import os, tab_bench
        from sklearn.dummy import DummyClassifier
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer

        def meddle(x):
            print(os.environ.setdefault("FIRST_JOB", repr(x)) == repr(x))
            return x

        model = make_pipeline(FunctionTransformer(meddle), DummyClassifier())
        tab_bench.benchmark({"m": model}, n_splits=2, workers=1)
    """
    bench.python(bench.write("script.py", script))
    assert [log(bench, "m", split).split()[0] for split in (0, 1)] == ["True", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems import for each job")
@pytest.mark.parametrize(
    ("top", "n_imports"),
    [
        ("", 1),
        ("import concurrent.futures as c; MADE_AT_IMPORT = c.ThreadPoolExecutor(1); MADE_AT_IMPORT.submit(int)", 3),
        ("MADE_AT_IMPORT = open(__file__)", 3),
    ],
)
def test_a_module_is_imported_once_unless_a_fork_would_lack_or_share_what_it_made(bench, top, n_imports):
    bench.add()
    write_models(bench, "mine.py", after=f"{top}\nnote(1)")
    path = write_spec(bench, mine=doing(acts.use_what_the_import_made, "mine:Does"))
    assert bench.json("run", path, "--splits", 3, "--workers", 1)["done"] == 3
    assert len(notes(bench)) == 1 + n_imports  # the first is the runner's


def test_what_a_job_has_started_is_gone_before_the_next(bench):
    bench.add()
    bench.write("notes", "")
    path = spec(bench, 3, a=acts.start_a_child_after_earlier_ones)
    assert bench.json("run", path, "--workers", 1)["done"] == 3


@pytest.mark.parametrize("workers", [0, 1])
def test_a_forked_child_ends_with_its_own_code_and_fails_no_job(bench, workers):
    bench.add()
    ways = {"exits": ("exit", 0), "fails": ("exit", 3), "raises": ("raise", 1), "returns": ("return", 0)}
    path = spec(bench, **{name: partial(acts.fork, ending=ending, code=code) for name, (ending, code) in ways.items()})
    assert bench.json("run", path, "--workers", workers) == {"done": 8, "skipped": 0, "failed": []}


def test_a_module_that_hangs_at_import_is_refused_at_the_time_limit(bench):
    bench.add()
    write_models(bench, "hangs.py", after="note(os.getpid())\nhold_the_interpreters_lock()")
    message = bench.refused("run", "--algs", "m=hangs:Does", "--time-limit", "0.5s")
    assert "cannot import 'hangs': still importing at the time limit of 0.5 s" in message
    assert notes(bench) and noted_are_gone(bench)


def test_a_module_that_hangs_only_in_its_job_times_out_and_a_slow_library_does_not(bench):
    bench.add()
    bench.write("site-packages/slow_library.py", "import sys, time\nif 'worker' in sys.argv[0]: time.sleep(1.5)")
    write_models(bench, "patient.py", after="import slow_library")
    write_models(bench, "late.py", after="hang_after(None, n_fits=2)")
    env = {"PYTHONPATH": os.pathsep.join([str(bench.folder / "site-packages"), str(ROOT)])}
    path = write_spec(bench, patient="patient:Does", late="late:Does")
    report = bench.json("run", path, "--splits", 1, "--time-limit", "1s", env=env, code=1)
    assert (report["done"], [(f["alg"], f["kind"]) for f in report["failed"]]) == (1, [("late", "timeout")])
