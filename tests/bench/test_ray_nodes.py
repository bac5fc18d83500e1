"""Nodes that come late or are missing, and what an autoscaler sees. A stand-in plays Ray, and runs calls in place."""

import socket
import sys
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest
from helpers import ROOT

from tab_bench.errors import InputError
from tab_bench.run import ray_cluster as ray_executor
from tab_bench.run.task_execution import RayExecutor, RunConfig


class RayError(Exception):
    pass


class RayTaskError(RayError):
    cause = ModuleNotFoundError("No module named 'tab_bench'")


class FakeRay:
    exceptions = SimpleNamespace(RayError=RayError, RayTaskError=RayTaskError, OutOfMemoryError=MemoryError)

    def __init__(self):
        self.hosts = ["first"]
        self.on_wait = lambda: None
        self.most_submitted = 0
        self.is_initialized = lambda: True
        self.put = lambda value: value
        self.get = lambda call, timeout=None: call()
        self.cancel, self.init, self.shutdown = Mock(), Mock(), Mock()

    def nodes(self):
        node = {"Alive": True, "Resources": {"CPU": 4, "memory": 8e9}}
        return [node | {"NodeID": host, "NodeManagerHostname": host} for host in self.hosts]

    def remote(self, **_):
        return lambda function: Mock(**{"options.return_value.remote": partial(partial, function)})

    def wait(self, calls, **_):
        self.most_submitted = max(self.most_submitted, len(calls))
        self.on_wait()
        return calls[:1], calls[1:]


@pytest.fixture
def ray(bench, monkeypatch):
    bench.add()
    fake = FakeRay()
    monkeypatch.setitem(sys.modules, "ray", fake)
    monkeypatch.setitem(sys.modules, "ray.util.scheduling_strategies", Mock())
    return fake


def run(bench, n_splits, address="auto"):
    return bench.manager("c", "constant", config=RunConfig(n_splits)).run_jobs(RayExecutor(address), progress=False)


def test_a_late_node_with_another_version_writes_no_result(bench, ray, monkeypatch):
    ray.on_wait = lambda: monkeypatch.setattr(ray_executor, "__version__", "0.0.1")
    with pytest.raises(InputError, match=r"here, but 0\.0\.1 on"):
        run(bench, 1)
    assert not bench.result("c").exists()


def test_a_late_node_without_tab_bench_stops_the_run_and_fails_no_job(bench, ray):
    def join():
        ray.hosts = ["first", "late"]
        ray.get = Mock(side_effect=RayTaskError)

    ray.on_wait = join
    with pytest.raises(InputError, match=r"not installed .* on late"):
        run(bench, 1)
    assert bench.json("status")["failed"] == []


def test_a_long_run_lets_as_many_jobs_wait_as_the_cluster_runs(bench, ray, monkeypatch):
    monkeypatch.setattr(ray_executor, "_SHORT_RUN_SECONDS", 0)
    assert (run(bench, 12).done, ray.most_submitted) == (12, 4 + 5)


def test_a_host_without_a_node_is_told_how_to_join(bench, ray, monkeypatch):
    ray.is_initialized = lambda: False
    monkeypatch.setattr(psutil, "process_iter", lambda _: [])
    monkeypatch.setenv("RAY_TMPDIR", str(bench.folder))
    with socket.create_server(("127.0.0.1", 0)) as head:
        address = f"127.0.0.1:{head.getsockname()[1]}"
        with pytest.raises(InputError, match=f"ray start --address={address} --num-cpus=0"):
            run(bench, 1, address)
    ray.init.assert_not_called()


def test_the_slurm_template_outlives_a_node():
    directives = (ROOT / "scripts/slurm_ray.sh").read_text().partition("\nset ")[0]  # sbatch reads no further
    assert "#SBATCH --no-kill" in directives.splitlines()
