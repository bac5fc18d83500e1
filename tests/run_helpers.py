"""A model that runs given code, and ways to watch the processes that run it."""

import json
import subprocess
import time

import psutil
import pytest
from helpers import Bench, writable_copy

_MOUNT = "unshare -m mount -t tmpfs none /tmp"
CAN_MOUNT = subprocess.run(_MOUNT, shell=True, capture_output=True).returncode == 0
needs_mounts = pytest.mark.skipif(not CAN_MOUNT, reason="this user cannot mount in a private namespace")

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


def note(text):
    """Code for a job that adds a line to the file `notes`."""
    return f"open('notes', 'a').write(' '.join(map(str, [{text}])) + chr(10))"


def notes(bench):
    path = bench.folder / "notes"
    return path.read_text().splitlines() if path.exists() else []


def noted_are_gone(bench):
    return all(is_gone(int(pid)) for line in notes(bench) for pid in line.split())
