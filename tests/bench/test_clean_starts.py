"""A job's result depends on that job alone."""

import json
import os
import sys
import warnings

import numpy as np
import pytest
from helpers import ROOT
from run_helpers import MODELS, copy_of, metrics, note, noted_are_gone, notes, spec

from tab_bench.run.task_execution import RunConfig

SETTINGS = "os.getcwd(), os.environ.get('TEMPERATURE'), np.geterr()['over'], warnings.filters[0][0] == 'error'"
MEDDLING = (
    "os.chdir('sub'); os.environ['TEMPERATURE'] = '-1'; np.seterr(all='raise'); "
    "warnings.simplefilter('error', RuntimeWarning)"
)
DRAWING = """
RNG = np.random.default_rng(0)

class Draws(Does):
    def predict(self, x):
        return RNG.normal(size=(len(x), 2))
"""


def log(bench, alg, split=0):
    return (bench.result(alg, split=split) / "log.txt").read_text()


def write_spec(bench, **codes):
    """Each algorithm is `module: code`, or `name: (module, code)`."""
    pairs = {name: (name, code) if isinstance(code, str) else code for name, code in codes.items()}
    algs = {name: {"model": f"{module}:Does", "params": {"code": code}} for name, (module, code) in pairs.items()}
    return bench.write("spec.yaml", f"algs: {json.dumps(algs)}")


@pytest.mark.parametrize("workers", [0, 1])
def test_settings_reach_the_jobs_of_the_module_that_makes_them_and_no_other(bench, workers):
    bench.add()
    (bench.folder / "sub").mkdir()
    bench.write("at_import.py", f"import warnings\n{MODELS}\n{MEDDLING}")
    bench.write("plain.py", f"import warnings\n{MODELS}")
    look = f"print({SETTINGS}, file=open({str(bench.folder)!r} + '/%s.txt', 'a'), flush=True)"
    path = write_spec(
        bench,
        first=("at_import", look % "meddler"),
        second=("at_import", look % "meddler"),
        in_fit=("plain", f"{look % 'others'}; {MEDDLING}"),
        plain=look % "others",
    )
    assert bench.json("run", path, "--splits", 2, "--workers", workers)["done"] == 8
    assert (bench.folder / "meddler.txt").read_text() == f"{bench.folder}/sub -1 raise True\n" * 4
    assert (bench.folder / "others.txt").read_text() == f"{bench.folder} None warn False\n" * 4


def test_a_model_that_patches_a_library_leaves_a_built_in_one_alone(bench):
    bench.add()
    calm = copy_of(bench, "calm")
    calm.cli("run", "--algs", "constant", "--splits", 2, "--workers", 0)
    patch = "import tab_models.alg_interfaces.builtin as b; b._Prior.predict = lambda _, x: np.ones((len(x), 2))"
    bench.cli("run", spec(bench, a=patch), "--algs", "a", "constant=constant", "--workers", 1)
    assert metrics(calm).items() <= metrics(bench).items()


def test_the_callers_settings_outlast_jobs_in_its_own_process(bench, monkeypatch):
    torch = pytest.importorskip("torch")
    import sklearn

    bench.add()
    (bench.folder / "sub").mkdir()
    monkeypatch.chdir(bench.folder)
    monkeypatch.syspath_prepend(bench.folder)
    at_import = "import sklearn, torch, warnings\nsklearn.set_config(transform_output='pandas')"
    bench.write("meddler.py", f"{MODELS}\n{at_import}\ntorch.set_default_dtype(torch.float64)")
    code = f"assert torch.ones(1).dtype == torch.float64; torch.set_grad_enabled(False); {MEDDLING}"

    def settings():
        raising = [entry for entry in warnings.filters if entry[2] is RuntimeWarning]
        of_libraries = np.geterr(), sklearn.get_config(), torch.get_default_dtype(), torch.is_grad_enabled()
        return os.getcwd(), dict(os.environ), raising, of_libraries

    before = settings()
    assert bench.run("m", "meddler:Does", {"code": code}, config=RunConfig(2)).done == 2
    assert settings() == before


@pytest.mark.parametrize("system", ["linux", "macos"])
def test_a_generator_at_the_top_of_a_module_starts_anew_in_each_job(bench, system):
    bench.add()
    bench.write("drawing.py", MODELS + DRAWING)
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
    ("top", "code", "n_imports"),
    [
        ("", "", 1),
        (
            "import concurrent.futures as c; POOL = c.ThreadPoolExecutor(1); POOL.submit(int)",
            "POOL.submit(int).result(9)",
            3,
        ),
        ("FILE = open(__file__)", "assert FILE.read()", 3),
    ],
)
def test_a_module_is_imported_once_unless_a_fork_would_lack_or_share_what_it_made(bench, top, code, n_imports):
    bench.add()
    bench.write("mine.py", f"{MODELS}\n{top}\n{note('1')}")
    assert bench.json("run", write_spec(bench, mine=code), "--splits", 3, "--workers", 1)["done"] == 3
    assert len(notes(bench)) == 1 + n_imports  # the first is the runner's


def test_what_a_job_has_started_is_gone_before_the_next(bench):
    bench.add()
    earlier_are_gone = "assert not any(os.path.exists(f'/proc/{pid}') for pid in open('notes').read().split())"
    bench.write("notes", "")
    start = note("os.getpid(), subprocess.Popen(['sleep', '600'], start_new_session=True).pid")
    assert bench.json("run", spec(bench, 3, a=f"{earlier_are_gone}; {start}"), "--workers", 1)["done"] == 3


@pytest.mark.parametrize("workers", [0, 1])
def test_a_forked_child_ends_with_its_own_code_and_fails_no_job(bench, workers):
    bench.add()
    fork = "pid = os.fork()\nif not pid: {}\nelse: assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == {}"
    ways = {"exits": ("sys.exit(0)", 0), "fails": ("sys.exit(3)", 3), "raises": ("1 / 0", 1), "returns": ("pass", 0)}
    path = spec(bench, **{name: fork.format(*way) for name, way in ways.items()})
    assert bench.json("run", path, "--workers", workers) == {"done": 8, "skipped": 0, "failed": []}


def test_a_module_that_hangs_at_import_is_refused_at_the_time_limit(bench):
    bench.add()
    bench.write("hangs.py", f"{MODELS}\n{note('os.getpid()')}\nctypes.PyDLL(None).sleep(600)")  # holds the lock
    message = bench.refused("run", "--algs", "m=hangs:Does", "--time-limit", "0.5s")
    assert "cannot import 'hangs': still importing at the time limit of 0.5 s" in message
    assert notes(bench) and noted_are_gone(bench)


def test_a_module_that_hangs_only_in_its_job_times_out_and_a_slow_library_does_not(bench):
    bench.add()
    bench.write("site-packages/slow_library.py", "import sys, time\nif 'worker' in sys.argv[0]: time.sleep(1.5)")
    bench.write("patient.py", f"import slow_library\n{MODELS}")
    bench.write("late.py", f"{MODELS}\n{note('1')}\nlen(open('notes').readlines()) > 2 and time.sleep(600)")
    env = {"PYTHONPATH": os.pathsep.join([str(bench.folder / "site-packages"), str(ROOT)])}
    path = write_spec(bench, patient="", late="")
    report = bench.json("run", path, "--splits", 1, "--time-limit", "1s", env=env, code=1)
    assert (report["done"], [(f["alg"], f["kind"]) for f in report["failed"]]) == (1, [("late", "timeout")])
