"""A store on NFS, whose clients remember misses and have clocks of their own."""

import json
import os
import time
from functools import partial

import pytest
from helpers import ROOT
from run_helpers import copy_of, metrics, notes, spec, start_run, wait_until
from user_code import acts
from warm_python import run_program

ON_NFS = {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests/nfs"), str(ROOT)])}


def test_the_stand_in_remembers_a_miss_until_its_folder_is_listed(bench):
    bench.add()
    script = f"""
        import os, subprocess
        path = "{bench.store}/new"
        print(os.path.exists(path))
        subprocess.run(["mkdir", path])
        print(os.path.exists(path))
        os.listdir("{bench.store}")
        print(os.path.exists(path))
    """
    assert bench.python(bench.write("script.py", script), env=ON_NFS).stdout.split() == ["False", "False", "True"]


def test_a_race_sees_what_other_hosts_have_committed(bench):
    bench.add()
    calm = copy_of(bench, "calm")
    command = ["race", "noise", "--against", "constant", "--budget", 4, "--spec"]
    (expected,) = calm.json(*command, spec(calm, 8, noise=acts.nothing), "--workers", 0)
    (found,) = bench.json(*command, spec(bench, 8, noise=acts.nothing), "--workers", 1, env=ON_NFS)
    assert all(found[key] == expected[key] for key in ("verdict", "cells_used", "wins"))


def test_summaries_and_ensembles_have_what_other_hosts_have_committed(bench):
    bench.add()
    calm = copy_of(bench, "calm")
    for place, options in ((calm, ["--workers", 0]), (bench, [])):
        path = spec(place, 3, a=acts.nothing, b=acts.draw_a_number)
        path.write_text(path.read_text().replace("algs: {", 'algs: {"both": {"ensemble": ["a", "b"]}, '))
        assert place.json("run", path, *options, env=ON_NFS if place is bench else {})["done"] == 9
    assert metrics(bench) == metrics(calm)


@pytest.mark.parametrize("fails", [False, True])
def test_a_waiting_runner_does_not_repeat_another_hosts_job(bench, fails):
    bench.add()
    path = spec(bench, 1, a=partial(acts.wait_for_go, then_fails=fails), b=acts.let_others_go)
    first = start_run(bench, path, "--algs", "a", "--workers", 0, env=ON_NFS)
    wait_until(lambda: notes(bench))
    # It finds the first job taken, and its second lets that one end.
    second = start_run(bench, path, "--workers", 0, "--json", env=ON_NFS)
    assert json.loads(second.communicate(timeout=60)[0])["done"] == 1
    first.communicate()
    assert len(notes(bench)) == 1


@pytest.mark.parametrize(("skew", "age", "is_alive"), [(130, 0, True), (-500, 200, False)])
def test_a_heartbeat_is_judged_by_the_file_servers_clock(bench, skew, age, is_alive):
    bench.add()
    bench.run("a", "constant")
    runner = {"host": "far", "pid": 1, "born": 0, "namespace": "far", "algs": {"a": "0"}}
    beat = bench.write(bench.paths.runners() / "0123456789abcdef", json.dumps(runner))
    os.utime(beat, (time.time() - age,) * 2)
    staged = bench.write(bench.result("a").with_name(".2.0123456789ab") / "new/metrics.yaml", "")
    skewed_clock = f"import time; time.time = lambda real=time.time: real() + {skew}"
    run_program("tab-bench", ["verify", "--fix"], bench.folder, bench.env, skewed_clock)
    assert staged.exists() == is_alive
    removal = run_program("tab-bench", ["algs", "remove", "a", "--yes"], bench.folder, bench.env, skewed_clock)
    assert ("in use by process 1 on far" in removal.stderr) == is_alive
