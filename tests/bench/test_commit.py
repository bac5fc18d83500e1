"""How a result's folder appears: once, whole, and on the disk."""

import os

import pytest

from tab_bench.fileio.atomic import staged_folder, write_folder
from tab_bench.run.results import ResultManager


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_first_of_two_racing_writers_wins(tmp_path):
    with staged_folder(tmp_path / "0") as slower:
        (slower / "a").write_bytes(b"second")
        write_folder(tmp_path / "0", {"a": b"first"})
    assert contents(tmp_path) == {"0/a": b"first"}


def test_a_replacement_that_fails_at_its_rename_keeps_the_old_folder(tmp_path):
    write_folder(tmp_path / "0", {"a": b"old"})
    with pytest.raises(FileNotFoundError), staged_folder(tmp_path / "0", replace=True, sync=False) as staged:
        staged.rmdir()
    assert contents(tmp_path) == {"0/a": b"old"}


def test_files_reach_the_disk_before_their_folder_appears(tmp_path, monkeypatch):
    target, synced = tmp_path / "0", set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add((os.fstat(descriptor).st_ino, target.exists())))
    write_folder(target, {"a": b"1", "b": b"2"})
    assert synced == {(path.stat().st_ino, False) for path in (target, target / "a", target / "b")}


def test_saving_replaces_a_result_but_no_other_folder(tmp_path):
    result = ResultManager()
    for error in (1.0, 2.0):
        result.add_results(True, {"metrics": {"test": {"1": {"0": {"rmse": error}}}}})
        result.save(tmp_path / "0")
    assert ResultManager.load(tmp_path / "0").metrics_dict["cv"]["test"]["1"]["0"] == {"rmse": 2}
    with pytest.raises(FileExistsError):
        result.save(tmp_path)
