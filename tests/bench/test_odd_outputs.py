"""Odd names, line ends, numbers and output files."""

import csv
import io
import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
from helpers import table

import tab_bench
from tab_bench import abx
from tab_bench.run.task_execution import Limits, RunConfig

NAMES = ["a b", " a b", "a b ", "' a b", "'a b", "=x", "'=x", "''=x", " =x", "'"]
ITEMS = "#file onset offset #p s\n" + "".join(
    f"f {i / 10} {i / 10 + 0.09} {'ab'[i % 2]} {'xy'[i // 2 % 2]}\n" for i in range(12)
)


@pytest.fixture
def items(bench):
    (bench.folder / "features").mkdir()
    np.save(bench.folder / "features/f.npy", np.random.default_rng(0).random((200, 3)))
    return bench.write("data.item", ITEMS)


def test_names_that_differ_by_blanks_or_marks_come_back_from_an_export(bench):
    tasks = {"t": (table(), "y"), "t ": (table(seed=1), "y")}
    algs = dict.fromkeys(NAMES, "constant")
    tab_bench.benchmark(algs, tasks, n_splits=1, store=bench.store, workers=0, progress=False)
    bench.cli("export", "scores", "--out", "scores.csv")
    board = tab_bench.leaderboard(results=bench.folder / "scores.csv")
    assert (sorted(row.name for row in board.algs), board.n_tasks) == (sorted(NAMES), 2)
    exported = {row["alg"] for row in csv.DictReader(io.StringIO(export_to_stdout(bench, "results")))}
    assert len(exported) == len(NAMES)
    assert not any(name.lstrip().startswith("=") for name in exported)


def export_to_stdout(bench, what):
    return bench.cli("export", what, "--out", "/dev/stdout").stdout


def convert_line_ends(folder):
    """As git does with `autocrlf`: it takes a file without NUL for text."""
    for path in folder.rglob("*"):
        if path.is_file() and b"\0" not in path.read_bytes():
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))


def test_a_clone_with_autocrlf_keeps_every_result(bench, items):
    bench.add()
    tab_bench.import_abx(items, "p", store=bench.store)
    algs = {"m": "linear", "c": "constant", "both": tab_bench.Ensemble(["m", "c"])}
    sounds = abx.Representation(bench.folder / "features", frequency=100)

    def run_all():
        reports = [bench.run(name, model, tasks="t") for name, model in algs.items()]
        return sum(report.done for report in [*reports, bench.run("f", sounds, tasks="data", config=RunConfig(1))])

    assert run_all() == 7
    before = tab_bench.leaderboard(bench.store).to_dict()
    convert_line_ends(bench.store)
    verdict = bench.json("verify", "--fix")
    assert (verdict["checked"], verdict["problems"], verdict["fixed"]) == (7, [], [])
    assert run_all() == 0
    assert json.dumps(tab_bench.leaderboard(bench.store).to_dict()) == json.dumps(before)
    assert tab_bench.rescore(["1-auc_mu"], bench.store, algs="m").changed == 2
    assert bench.json("verify")["problems"] == []

    edited = bench.result("c") / "metrics.yaml"
    edited.write_bytes(edited.read_bytes() + b"# a note\r\n")
    assert [problem["path"] for problem in bench.json("verify", code=1)["problems"]] == [str(edited)]


@pytest.mark.parametrize(
    ("make", "most"),
    [
        (lambda n: RunConfig(1, n_cv=n), 1000),
        (lambda n: RunConfig(1, n_refit=n), 1000),
        (lambda n: Limits(threads=n), 4096),
    ],
)
def test_counts_have_the_stated_limits(make, most):
    make(most)
    with pytest.raises(tab_bench.InputError, match=f"to {most:,}"):
        make(most + 1)


def test_absurd_counts_get_one_line(bench, items):
    bench.add()
    assert "refit" in bench.refused("run", "--algs", "constant", "--refit", 10**9)
    assert "to 9,223" in bench.refused("import", "abx", items, "--on", "p", "--max-size-group", 10**30)
    assert "threshold" in bench.program("abx-task", items, "-o", "p", "-t", 10**30, code=2).stderr


def test_standard_output_gets_the_export_and_nothing_else(bench):
    bench.add()
    bench.run("c", "constant")
    bench.cli("export", "scores", "--out", "scores.csv")
    expected = (bench.folder / "scores.csv").read_text()
    assert export_to_stdout(bench, "scores") == expected
    assert "--json" in bench.refused("export", "scores", "--out", "/dev/stdout", "--json")

    log = bench.write("log", "earlier\n")
    with log.open("a") as appended:
        command = [sys.executable, "-m", "tab_bench", "export", "scores", "--out", "/dev/fd/1"]
        subprocess.run(command, stdout=appended, stderr=subprocess.PIPE, env=bench.env, cwd=bench.folder, check=True)
    assert log.read_text() == "earlier\n" + expected


def test_abx_outputs_go_through_a_pipe(bench, items):
    command = ["abx", "score", items, "features", "--frequency", "100", "--on", "p", "--cells"]
    bench.cli(*command, "cells.csv")
    assert bench.cli(*command, "/dev/stdout").stdout == (bench.folder / "cells.csv").read_text()

    bench.program("abx-task", items, "data.abx", "-o", "p")
    program = [sys.executable, "-c", "from tab_bench.cli.abxpy import task_main; task_main()"]
    piped = subprocess.run([*program, items, "/dev/stdout", "-o", "p"], capture_output=True, check=True).stdout
    with h5py.File(io.BytesIO(piped)) as found, h5py.File(bench.folder / "data.abx") as expected:
        np.testing.assert_array_equal(found["triplets/data"], expected["triplets/data"])
