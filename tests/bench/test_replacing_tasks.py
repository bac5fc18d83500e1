"""Other rows take a task's name only when asked to, and the old task can be had back."""

import shutil
import signal
from functools import partial

import pytest
from fake_servers import Handler, add_openml, add_uci, rows, serving
from helpers import snapshot, table
from run_helpers import copy_of, spec
from user_code import acts
from warm_python import run_program

import tab_bench
from tab_bench.data.import_tasks import PandasTask
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription, list_tasks

TASK = TaskDescription("custom", "t")

KILL_AFTER_RENAMES = """
import itertools, os, signal
calls, rename = itertools.count(1), os.rename
def rename_and_die(*paths):
    rename(*paths)
    if next(calls) == {n}:
        os.kill(os.getpid(), signal.SIGKILL)
os.rename = rename_and_die
"""


def csv_file(bench, n):
    return bench.write("t.csv", table(n=n).to_csv(index=False))


def by_file(bench, n, replace):
    tab_bench.import_table(csv_file(bench, n), "y", store=bench.store, replace=replace)


def by_save(bench, n, replace):
    frame = table(n=n)
    task = PandasTask(frame[["a", "b"]], frame["y"], [False, False], "classification").get_task(TASK)
    task.save(bench.paths, replace=replace)


def by_abx(bench, n, replace):
    frame = table(n=n)[["a", "y"]]
    tab_bench.import_abx(frame, "y", name="t", source="custom", store=bench.store, replace=replace)


def by_benchmark(bench, n, replace):
    tasks = {"t": (table(n=n), "y")}
    tab_bench.benchmark(["constant"], tasks, n_splits=1, store=bench.store, workers=0, rerun=replace, progress=False)


def sizes(store):
    paths = Paths(store)
    return [task.load_info(paths).data_identity(paths, check=True)["n_samples"] for task in list_tasks(paths)]


def sizes_set_aside(bench):
    return sorted(n for folder in bench.store.glob("set_aside/*") for n in sizes(folder))


@pytest.mark.parametrize("store_rows", [by_file, by_save, by_abx, by_benchmark])
def test_other_rows_need_replace_and_the_old_ones_are_kept(bench, store_rows):
    store_rows(bench, 60, replace=False)
    store_rows(bench, 60, replace=False)
    before = snapshot(bench.store)
    with pytest.raises(tab_bench.InputError, match=r"custom/t .*other data"):
        store_rows(bench, 70, replace=False)
    assert snapshot(bench.store) == before
    store_rows(bench, 70, replace=True)
    store_rows(bench, 70, replace=True)
    assert (sizes(bench.store), sizes_set_aside(bench)) == ([70], [60])


def test_an_index_stores_nothing_if_one_name_is_taken(bench):
    bench.add(n=60)
    csv_file(bench, 70)
    index = bench.write("index.csv", "name,file,target,task_type\nfree,t.csv,y,\nt,t.csv,y,\n")
    assert "--replace" in bench.refused("import", "index", index)
    assert "--replace" in bench.refused("import", "index", index, "--dry-run")
    assert "would be set aside" in bench.cli("import", "index", index, "--dry-run", "--replace").stderr
    assert sizes(bench.store) == [60]
    bench.cli("import", "index", index, "--replace")
    assert (sizes(bench.store), sizes_set_aside(bench)) == ([70, 70], [60])


@pytest.mark.parametrize("command", [["openml", "--task", "1"], ["uci", "1"]])
def test_a_download_is_renewed_only_with_replace(bench, command):
    with serving(Handler) as server:
        server.routes, server.faults, server.log = {}, {}, []
        for n, flags, expected in ((40, [], 40), (48, [], 40), (48, ["--replace"], 48)):
            add_openml(server, 1, "one", rows(n))
            add_uci(server, 1, rows(n))
            bench.cli("import", *command, "--server", server.url, *flags)
            assert sizes(bench.store) == [expected]
    assert sizes_set_aside(bench) == [40]


def test_a_damaged_task_is_mended_by_its_own_rows_alone(bench):
    bench.add(seed=0)
    for name in ("info.yaml", "task_info.yaml"):
        (bench.store / "tasks/custom/t" / name).unlink()
    with pytest.raises(tab_bench.InputError, match="other data"):
        bench.add(seed=1)
    bench.add(seed=0)
    assert sizes(bench.store) == [120]


def test_moving_the_old_task_back_makes_its_results_count_again(bench):
    bench.add(n=60)
    bench.run("constant", "constant")
    by_file(bench, 70, replace=True)
    with pytest.raises(tab_bench.ConfigDriftError):
        bench.run("constant", "constant")
    (old,) = bench.store.glob("set_aside/*/tasks/custom/t")
    shutil.move(bench.store / "tasks/custom/t", bench.store / "set_aside/newer")
    shutil.move(old, bench.store / "tasks/custom")
    report = bench.run("constant", "constant")
    assert (report.done, report.skipped) == (0, 2)


@pytest.mark.parametrize(("n_renames", "expected"), [(1, 60), (2, 70), (3, 70)])
def test_a_kill_during_a_replacement_hides_no_task(bench, n_renames, expected):
    bench.add(n=60)
    command = ["import", "file", csv_file(bench, 70), "--target", "y", "--replace"]
    killed = run_program("tab-bench", command, bench.folder, bench.env, KILL_AFTER_RENAMES.format(n=n_renames))
    assert killed.returncode == -signal.SIGKILL
    assert TASK.load_info(copy_of(bench, "by-name").paths).n_samples == expected
    assert (sizes(bench.store), sizes_set_aside(bench)) == ([expected], [60])


def test_a_task_cannot_be_replaced_under_a_run(bench):
    bench.add("t", n=60)
    bench.add("idle", n=60)
    csv_file(bench, 70)
    act = partial(acts.replace_tasks, names=["idle", "t"])
    done = bench.cli("run", spec(bench, n_splits=1, m=act), "--tasks", "t", "--workers", "0", code=1)
    assert "custom/t is in use by a run" in done.stdout + done.stderr
    assert sizes(bench.store) == [70, 60]
    by_file(bench, 70, replace=True)
    assert sizes(bench.store) == [70, 70]
