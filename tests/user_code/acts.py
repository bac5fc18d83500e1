"""A user's models that do something odd while they fit. Tests copy this file into their folder as `models.py`.

Each act is a function of the running fit. They need no scikit-learn, so their workers start quickly.
"""

import ctypes
import errno
import importlib
import os
import random
import signal
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from unittest.mock import Mock

import numpy as np

from tab_models.alg_interfaces.alg_interfaces import AlgInterface, FitContext
from tab_models.data.data import DictDataset

FOREVER = 600
IS_MENDED = False  # tests edit this line


class Fit(NamedTuple):
    train: DictDataset
    ctx: FitContext


@dataclass(frozen=True)
class Does(AlgInterface):
    """Performs an act, and then predicts noise."""

    act: str = "nothing"
    options: dict = field(default_factory=dict)

    def fit(self, train, val, ctx):
        globals()[self.act](Fit(train, ctx), **self.options)
        return self

    def predict(self, x):
        return np.random.normal(size=(len(x), 2)) + random.random() * np.arange(2)


@dataclass(frozen=True)
class Guess(Does):
    """The first column nearly gives the label, so `skill` decides who wins."""

    skill: float = 0

    def predict(self, x):
        return np.outer(self.skill * x.x_cont[:, 0] + np.random.normal(size=len(x)), [0, 1])


@dataclass(frozen=True)
class Hangs(Does):
    act: str = "hang"


class Draws(Does):
    """Its generator is made when this module is imported."""

    rng = np.random.default_rng(0)

    def predict(self, x):
        return self.rng.normal(size=(len(x), 2))


class ReadsItsAct(Does):
    """Its constructor depends on more than its arguments."""

    def __init__(self):
        super().__init__(os.environ["ACT"])


class SeemsToUseTorch(Does):
    """As its job ends, it looks as if torch had taken 3.4 GB, to which 0.6 GB are added for CUDA itself."""

    def predict(self, x):
        cuda = Mock(**{"max_memory_reserved.return_value": 3_400_000_000})
        sys.modules["torch"] = Mock(cuda=cuda)
        return super().predict(x)


def note(*values):
    """Add a line to the file `notes`, and return how many it has now."""
    with open("notes", "a") as file:
        file.write(" ".join(map(str, values)) + "\n")
    return n_notes()


def n_notes():
    return len(Path("notes").read_text().splitlines())


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


def is_alive(pid):
    return os.path.exists(f"/proc/{pid}")


def start_a_child(*, in_new_session=True):
    """Note this process, and a child of its own that would outlive it."""
    command = [sys.executable, "-S", "-c", f"import time; time.sleep({FOREVER})"]
    note(os.getpid(), subprocess.Popen(command, start_new_session=in_new_session).pid)


def hold_the_interpreters_lock():
    """As a C library may."""
    sum(range(10**15))


def is_first_attempt(fit):
    mark = fit.ctx.scratch / "tried"
    is_first = not mark.exists()
    mark.touch()
    return is_first


# Ordinary fits


def nothing(fit):
    pass


def draw_a_number(fit):
    np.random.normal()


def sleep(fit, seconds):
    time.sleep(seconds)


def say(fit, text):
    print(text)


def take_time(fit, name, seconds):
    """Seem to take so long, without waiting."""
    note(name, len(fit.train))
    clock = time.perf_counter
    time.perf_counter = lambda: clock() + seconds


def import_module(fit, name):
    importlib.import_module(name)


def stop_at_a_breakpoint(fit):
    breakpoint()
    nothing(fit)


def write_a_checkpoint(fit, n_bytes):
    (fit.ctx.scratch / "epoch").write_bytes(bytes(n_bytes))


# Fits that tell what they see


def show_device(fit):
    print(repr(os.environ["CUDA_VISIBLE_DEVICES"]), fit.ctx.device)


def show_worker(fit):
    print(os.getppid(), os.environ["OMP_NUM_THREADS"], fit.ctx.threads, "torch" in sys.modules)


def show_node_and_helper(fit):
    print(os.environ["NODE"], sys.modules["helper"].WORD)


def note_gpu_share(fit, name):
    note(name, fit.ctx.gpu_share)


def note_whether_locks_work(fit):
    fcntl = importlib.import_module("fcntl")
    with open(__file__) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH)
            note("locked")
        except OSError as error:
            note(errno.errorcode[error.errno])
    wait_until(Path("go").exists)


def use_the_gpu(fit, library):
    torch = importlib.import_module(library)  # named by the test, or every worker would import torch for this file
    assert torch.cuda.device_count() == 1
    torch.ones(9, device=fit.ctx.device).sum().item()


# Output


def flood_the_output(fit):
    for _ in range(40):
        print("x" * 10**6)
        time.sleep(0.01)
    print("end")


def print_in_every_way(fit):
    print("python")
    ctypes.CDLL(None).printf(b"c")
    os.system("echo shell")


# Failures


def fail(fit):
    print("last words")
    raise ZeroDivisionError("division by zero")


def fail_with_the_seed(fit):
    note(1)
    raise ValueError(f"bad seed {fit.ctx.seed}")


def fail_on_large_tasks(fit, most_rows=99):
    note(len(fit.train))
    assert len(fit.train) <= most_rows or IS_MENDED, "too large"


def fail_until_told_to_go(fit):
    assert Path("go").exists()


def fail_after_a_checkpoint(fit):
    note(len(os.listdir(fit.ctx.scratch)))
    write_a_checkpoint(fit, 0)
    fail(fit)


def run_out_of_gpu_memory(fit, below_share=2):
    if fit.ctx.gpu_share < below_share:
        raise RuntimeError("CUDA out of memory")


def call_exit(fit):
    sys.exit(3)


def die(fit):
    print("last words", flush=True)
    os._exit(7)


def die_and_leave_orphans(fit):
    start_a_child()
    if os.fork():
        os._exit(7)
    time.sleep(FOREVER)


def segfault(fit):
    ctypes.string_at(0)


def be_killed(fit):
    os.kill(os.getpid(), signal.SIGKILL)


def crash_once(fit):
    if is_first_attempt(fit):
        os.abort()


def edit_this_file_and_die(fit):
    path = Path("models.py")
    path.write_text(path.read_text() + "\nDoes.predict = None\n")
    os._exit(1)


def hang_up_at_fit(fit, number):
    if note(len(os.listdir(fit.ctx.scratch))) == number:
        os.kill(os.getpid(), signal.SIGHUP)


def fork(fit, ending, code):
    """The child ends in the given way, and the parent expects this exit code of it."""
    child = os.fork()
    if child:
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == code
    elif ending == "exit":
        sys.exit(code)
    elif ending == "raise":
        raise ZeroDivisionError


# Memory


def hog(fit, megabytes, *, forks=False, has_child=False):
    if has_child:
        start_a_child(in_new_session=False)  # only Linux can follow it into another
    if forks:
        os.fork()
    _held = np.ones(megabytes * 125_000)
    hang(fit)


def use_memory(fit, megabytes):
    np.ones(1 if IS_MENDED else megabytes * 125_000)


def crowd_the_machine(fit, megabytes):
    """The first two attempts hold their memory together, until one of them is stopped."""
    _held = np.ones(megabytes * 125_000)
    if note(os.getpid()) <= 2:
        wait_until(lambda: n_notes() >= 2 and not all(map(is_alive, Path("notes").read_text().split()[:2])))


# Fits that wait for a test, or for each other


def hang(fit):
    time.sleep(FOREVER)


def wait_with_a_child(fit):
    start_a_child()
    wait_until(Path("go").exists)


def hang_with_a_child_once(fit):
    if is_first_attempt(fit):
        start_a_child()
        hold_the_interpreters_lock()


def hang_in_the_second_job(fit):
    if Path("once").exists() and not Path("notes").exists():
        start_a_child(in_new_session=False)
        hold_the_interpreters_lock()
    Path("once").touch()


def hang_if_first(fit):
    if not Path("notes").exists():
        note(os.getpid())
        hang(fit)


def hang_on_the_other_node(fit):
    if os.environ["NODE"] == "other":
        note(os.getpid())
        hang(fit)


def hang_after(fit, n_fits):
    if note(1) > n_fits:
        hang(fit)


def wait_for_go(fit, *, after=0, then_fails=False):
    if note(os.getpid()) > after:
        wait_until(Path("go").exists)
    if then_fails:
        fail(fit)


def let_others_go(fit):
    Path("go").touch()


def note_plan_and_wait(fit, after):
    if note(Path("store/races/mine").is_dir()) > after:
        wait_until(Path("go").exists)


def wait_if_first(fit, until_notes):
    note(1)
    try:
        os.mkdir("first")
    except FileExistsError:
        return
    wait_until(lambda: n_notes() >= until_notes)


def occupy(fit, amount, until_notes):
    """Note the start and the end, and stay until so many lines are noted."""
    device = os.environ["CUDA_VISIBLE_DEVICES"] or "cpu"
    note(device, amount)
    wait_until(lambda: n_notes() >= until_notes)
    time.sleep(0.2)  # gives a job that should not fit the chance to start
    note(device, -amount)


# What a fit may leave behind


def meddle(fit=None):
    os.chdir("sub")
    os.environ["TEMPERATURE"] = "-1"
    np.seterr(all="raise")
    warnings.simplefilter("error", RuntimeWarning)


def record_settings(fit, path, *, then_meddles=False):
    settings = os.getcwd(), os.environ.get("TEMPERATURE"), np.geterr()["over"], warnings.filters[0][0] == "error"
    with open(path, "a") as file:
        print(*settings, file=file)
    if then_meddles:
        meddle()


def meddle_with_torch(fit):
    torch = sys.modules["torch"]
    assert torch.ones(1).dtype == torch.float64
    torch.set_grad_enabled(False)
    meddle()


def patch_the_constant_model(fit):
    model = importlib.import_module("tab_models.registry").BUILTIN_MODELS["constant"]
    model.fit = lambda *_: Does()


def use_what_the_import_made(fit):
    made = globals().get("MADE_AT_IMPORT")
    if hasattr(made, "submit"):
        made.submit(int).result(9)
    elif made is not None:
        assert made.read()


def start_a_child_after_earlier_ones(fit):
    assert not any(map(is_alive, Path("notes").read_text().split()))
    start_a_child()


def litter(fit, kind):
    """Each fit first does what the litter of an earlier one would break."""
    warnings.warn("harmless", stacklevel=1)
    print(Path("spec.yaml").read_text()[0])
    np.ones(1) / 0
    if kind == "folder":
        os.chdir(fit.ctx.scratch)
    elif kind == "warnings":
        warnings.simplefilter("error")
    elif kind == "output":
        sys.stdout.close()
    elif kind == "numpy":
        np.seterr(all="raise")
    elif kind == "child":
        code = f"import time; block = b'x' * 330_000_000; print(flush=True); time.sleep({FOREVER})"
        subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE).stdout.readline()
    else:  # it needs the memory that such a child would take
        _held = np.ones(25_000_000)
        time.sleep(1)


def replace_tasks(fit, names):
    tab_bench = importlib.import_module("tab_bench")
    for name in names:
        tab_bench.import_table("t.csv", "y", name=name, replace=True)
