"""Specs of the models in user_code/acts.py, and ways to watch the processes that run them."""

import json
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from helpers import Bench, writable_copy
from user_code import acts

_MOUNT = "unshare -m mount -t tmpfs none /tmp"
CAN_MOUNT = subprocess.run(_MOUNT, shell=True, capture_output=True).returncode == 0
needs_mounts = pytest.mark.skipif(not CAN_MOUNT, reason="this user cannot mount in a private namespace")


def write_models(bench, name="models.py", *, before="", after="", is_mended=False):
    """Give the test's folder its own copy of the acts, with any lines of the test's around it."""
    source = Path(acts.__file__).read_text().replace("IS_MENDED = False", f"IS_MENDED = {is_mended}")
    return bench.write(name, "\n".join([before, source, after]))


def params_of(act):
    """`act` is a function of user_code/acts.py, or a `partial` of one."""
    return {"act": getattr(act, "func", act).__name__, "options": getattr(act, "keywords", {})}


def doing(act, model="models:Does", **entry):
    return {"model": model, "params": params_of(act), **entry}


def spec(bench, n_splits=2, extra="", **acts_by_name):
    write_models(bench)
    algs = {name: doing(act) for name, act in acts_by_name.items()}
    return bench.write("spec.yaml", f"protocol: {{n_tt_splits: {n_splits}}}\nalgs: {json.dumps(algs)}\n{extra}")


def metrics(bench):
    return {
        path.relative_to(bench.store): path.read_bytes()
        for path in bench.store.glob("result*/**/metrics.*")
        if "/." not in str(path)
    }


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def copy_of(bench, name):
    """Another working folder, with a copy of the store."""
    writable_copy(bench.store, (copy := Bench(bench.folder / name)).store)
    return copy


def start_run(bench, *args, **kwargs):
    return bench.start("-m", "tab_bench", "run", *args, **kwargs)


def notes(bench):
    path = bench.folder / "notes"
    return path.read_text().splitlines() if path.exists() else []


def noted_are_gone(bench):
    return all(is_gone(int(pid)) for line in notes(bench) for pid in line.split())
