"""What runs when and where, within the allocation, and what is learned of its cost."""

import os
import sys
from functools import partial

import pytest
import yaml
from helpers import snapshot
from run_helpers import notes, params_of, spec, write_models
from user_code import acts

from tab_bench.machine.host import usable_memory
from tab_bench.run.task_execution import AlgWrapper, Limits, LocalExecutor, RunConfig, TabBenchJobManager
from tab_models.gpus import visible_gpus


def stays(amount, until):
    return partial(acts.occupy, amount=amount, until_notes=until)


def peaks(bench):
    now, most = {}, {}
    for device, amount in map(str.split, notes(bench)):
        now[device] = now.get(device, 0) + float(amount)
        most[device] = max(most.get(device, 0), now[device])
    return most


@pytest.fixture
def run_on(bench, monkeypatch):
    """Run algorithms, each given as (act, device, limits), on a declared machine."""
    info = bench.add()
    write_models(bench, "placed.py")
    monkeypatch.chdir(bench.folder), monkeypatch.syspath_prepend(bench.folder)
    monkeypatch.delitem(sys.modules, "placed", raising=False)

    def run(executor, n_splits, **algs):
        manager = TabBenchJobManager(bench.paths)
        for name, (act, device, limits) in algs.items():
            wrapper = AlgWrapper.of("placed:Does", params_of(act), device=device)
            manager.add_jobs([info], RunConfig(n_splits), name, wrapper, limits=Limits(**limits))
        return manager.run_jobs(executor, progress=False)

    return run


def test_threads_fill_the_cores_and_never_exceed_them(bench, run_on):
    report = run_on(
        LocalExecutor(cores=4), 3, wide=(stays(3, 2), "cpu", {"threads": 3}), narrow=(stays(1, 2), "cpu", {})
    )
    assert (report.done, peaks(bench)) == (6, {"cpu": 4})


def test_jobs_are_packed_by_memory(bench, run_on):
    assert run_on(LocalExecutor(cores=8, memory="1GB"), 3, a=(stays(1, 2), "cpu", {"memory": "400MB"})).done == 3
    assert notes(bench)[:3] == ["cpu 1", "cpu 1", "cpu -1"]


@pytest.mark.parametrize(("share", "n_at_once"), [(None, 2), (0.5, 4)])
def test_a_gpu_job_gets_one_device_and_small_ones_share_it(bench, run_on, share, n_at_once):
    job = stays(share or 1, n_at_once), "cuda", {"gpu": share}
    assert run_on(LocalExecutor(cores=8, gpus=[3, "GPU-abc"]), n_at_once + 1, a=job).done == n_at_once + 1
    assert peaks(bench) == {"3": 1, "GPU-abc": 1}


def test_jobs_that_outgrow_the_machine_together_run_apart_and_one_that_does_so_alone_fails(run_on):
    machine = LocalExecutor(cores=2, memory="700MB")
    first = partial(acts.crowd_the_machine, megabytes=400)
    assert run_on(machine, 2, large=(first, "cpu", {})).done == 2
    (failure,) = run_on(machine, 1, huge=(partial(acts.hog, megabytes=800), "cpu", {})).failed
    assert (failure.cause.kind, "over the 700 MB" in failure.cause.message) == ("memory", True)
    (failure,) = run_on(LocalExecutor(memory="300MB"), 3, large=(first, "cpu", {})).failed
    assert (failure.attempts, "MB that it used before" in failure.cause.message) == (0, True)


def test_the_memory_that_other_code_took_refuses_no_job(bench):
    bench.add()
    path, small = spec(bench, 1, a=partial(acts.use_memory, megabytes=320)), {"SLURM_MEM_PER_NODE": "250"}
    bench.cli("run", path)
    assert "that it used before" in bench.cli("run", path, "--splits", "2", env=small, code=1).stdout
    write_models(bench, is_mended=True)
    assert bench.json("run", path, "--splits", "2", "--keep-results", env=small)["done"] == 1


def test_a_job_without_its_gpu_fails_at_once_and_runs_when_there_is_one(run_on):
    (failure,) = run_on(LocalExecutor(gpus=[]), 1, a=(acts.nothing, "cuda", {})).failed
    assert "needs 1 core and a GPU" in failure.cause.message
    assert run_on(LocalExecutor(gpus=[0]), 1, a=(acts.nothing, "cuda", {})).done == 1


@pytest.mark.skipif(not visible_gpus(), reason="there is no GPU")
def test_a_real_gpu_is_used_and_its_share_is_learned(bench, run_on):
    act = partial(acts.use_the_gpu, library="torch")
    assert run_on(LocalExecutor(), 1, a=(act, "cuda", {})).done == 1
    (cost,) = yaml.safe_load(bench.paths.alg_costs("a").read_text())["jobs"].values()
    assert 0 < cost["gpu_bytes"] < 2e9


def test_costs_are_learned_and_long_jobs_go_first(bench):
    bench.add()
    seconds = {"a": 0, "b": 100, "c": 50}
    path = spec(bench, 1, **{name: partial(acts.take_time, name=name, seconds=seconds[name]) for name in seconds})
    assert bench.json("run", path, "--dry-run")["expected_seconds"] is None
    bench.cli("run", path, "--workers", "1")
    before = snapshot(bench.store)
    forecast = bench.json("run", path, "--splits", "3", "--workers", "1", "--dry-run")
    assert [(job["alg"], job["split"]) for job in forecast["jobs"]] == [(a, i) for a in "abc" for i in (1, 2)]
    assert forecast["expected_seconds"] == pytest.approx(sum(job["seconds"] for job in forecast["jobs"]))
    assert forecast["expected_seconds"] >= 300
    shown = bench.cli("run", path, "--splits", "3", "--dry-run").stdout
    assert "1-2" in shown and "Expected time: about" in shown
    assert snapshot(bench.store) == before
    bench.cli("run", path, "--splits", "2", "--workers", "1")
    assert [line.split()[0] for line in notes(bench)[3:]] == ["b", "c", "a"]
    bench.paths.alg_costs("a").write_text("{")
    assert bench.json("run", path, "--splits", "3", "--algs", "a")["done"] == 1


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/step/memory.max": "max",
            "sys/fs/cgroup/job/memory.max": "500000000",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "500000000",
        },
    ],
)
def test_control_groups_limit_the_memory(bench, files):
    for name, text in files.items():
        bench.write(name, text)
    assert usable_memory(bench.folder) == 500_000_000


def test_the_cores_are_those_that_joblib_counts(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert LocalExecutor().cores == 1


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_CPUS_PER_TASK": "1", "SLURM_MEM_PER_NODE": "1004"},
        {"SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "1004"},
    ],
)
def test_slurms_variables_limit_the_allocation(bench, variables):
    bench.add()
    path = bench.write("spec.yaml", "algs: {a: {model: xgb, device: cuda}}")
    (job,) = bench.json("run", path, "--splits", "1", "--dry-run", env={**variables, "CUDA_VISIBLE_DEVICES": ""})[
        "jobs"
    ]
    assert job["obstacle"].endswith("may use 1 core, 0 GPUs and 1,000 MB")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_affinity_limits_the_workers_whatever_is_asked(bench):
    bench.add()
    core = {min(os.sched_getaffinity(0))}
    path = spec(bench, 3, a=stays(1, 1))
    runner = bench.start(
        "-m", "tab_bench", "run", path, "--workers", "3", preexec_fn=lambda: os.sched_setaffinity(0, core)
    )
    assert "may use 1 core" in runner.communicate()[1]
    assert peaks(bench) == {"cpu": 1}


def test_an_import_inside_fit_is_not_in_the_measured_time(bench):
    bench.add()
    bench.write("heavy.py", "import time\nclock = time.perf_counter\ntime.perf_counter = lambda: clock() + 50")
    (measured,) = bench.json("times", spec(bench, 1, lazy=partial(acts.import_module, name="heavy")))["times"]
    assert measured["fit_s"] < 50


def test_times_are_measured_once_into_pytabkits_files(bench):
    bench.add()
    path = spec(bench, 5, slow=partial(acts.take_time, name="slow", seconds=100), broken=acts.fail)
    report = bench.json("times", path, code=1)
    assert ([f["alg"] for f in report["failed"]], report["done"], notes(bench)) == (["broken"], 1, ["slow 72"])
    times = yaml.safe_load((bench.store / "times/slow_CPU/custom/t/times.yaml").read_text())
    assert times.keys() == {"fit_time", "predict_time"}
    assert times["fit_time"] >= 100 > times["predict_time"] > 0
    assert bench.json("times", path, "--algs", "slow")["times"] == report["times"]
    assert not (bench.store / "results").exists()
    assert [alg["name"] for alg in bench.json("algs", "list")] == ["slow"]
    assert bench.json("times", spec(bench, 1, slow=partial(acts.sleep, seconds=0)))["done"] == 1
    bench.cli("run", spec(bench, 1, slow=acts.nothing), "--workers", "0")
    assert not list(bench.store.glob("times/**/times.yaml"))
    assert "other parameters" in bench.refused("times", "--algs", "slow=constant")
