"""A report's files are replaced together."""

import os
import sys

import pandas as pd
import pytest

import tab_bench
from tab_bench.fileio.outputs import replace_files

OLD = {"a.png": b"old a", "b.png": b"old b", "gone.png": b"old", "same.tex": b"same"}
NEW = {"a.png": b"new a", "b.png": b"new b", "added.png": b"new", "same.tex": b"same"}
N_RENAMES = 6

needs_exchange = pytest.mark.skipif(sys.platform != "linux", reason="only Linux swaps two folders in one step")


def contents(folder):
    """What a kill at this moment would leave in sight."""
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


def after_each_rename(monkeypatch, call):
    rename = os.replace

    def rename_and_call(source, target):
        rename(source, target)
        call()

    monkeypatch.setattr(os, "replace", rename_and_call)


@pytest.fixture
def folder(tmp_path):
    replace_files(tmp_path / "out", OLD, (), ())
    return tmp_path / "out"


@needs_exchange
def test_a_kill_at_any_rename_leaves_the_old_report(tmp_path, monkeypatch):
    out = tmp_path / "report"

    def report(*methods):
        rows = [(name, "t", split, 0.1 * i + 0.01 * split) for i, name in enumerate(methods, 1) for split in range(2)]
        tab_bench.report(tmp_path, results=pd.DataFrame(rows, columns=["method", "task", "split", "error"]), out=out)

    report("a", "b")
    (out / "mine").mkdir()
    (out / "mine/notes.txt").write_text("mine")
    old, inode, seen = contents(out), out.stat().st_ino, []
    after_each_rename(monkeypatch, lambda: seen.append((contents(out), (out / "mine/notes.txt").read_text())))
    report("a", "b", "extra")
    assert len(seen) > 5
    assert all(state == (old, "mine") for state in seen)
    assert b"extra" in contents(out)["leaderboard.tex"]
    assert (out.stat().st_ino, (out / "mine/notes.txt").read_text()) == (inode, "mine")
    assert [path.name for path in tmp_path.rglob(".*")] == [".files.json"]


@pytest.mark.parametrize("is_in_use", [False, True])
@pytest.mark.parametrize("n_renames", range(1, N_RENAMES + 1))
def test_ctrl_c_leaves_the_old_files(folder, monkeypatch, n_renames, is_in_use):
    seen = []

    def interrupt():
        seen.append(contents(folder))
        if len(seen) == n_renames:
            raise KeyboardInterrupt

    after_each_rename(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        replace_files(folder, NEW, ["gone.png"], [folder] if is_in_use else [])
    assert contents(folder) == OLD
    assert all(state.items() <= OLD.items() or state.items() <= NEW.items() for state in seen)
    assert not list(folder.parent.rglob(".*"))


def test_a_file_that_is_saved_meanwhile_stays(folder, monkeypatch):
    def save_once():
        monkeypatch.undo()
        (folder / "paper.tex").write_bytes(b"mine")

    after_each_rename(monkeypatch, save_once)
    replace_files(folder, NEW, ["gone.png"], ())
    assert contents(folder) == NEW | {"paper.tex": b"mine"}
