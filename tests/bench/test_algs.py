"""The commands under `algs`."""

import itertools
import shutil

import pytest
from helpers import Bench, snapshot
from run_helpers import copy_of, metrics
from warm_python import run_program

import tab_bench
from tab_bench.auditing.verify import verify
from tab_bench.run.task_execution import RunConfig

# Ends a command just before its n-th change to a name on the disk.
DIES = """
import itertools, os, sys
changes = itertools.count()
def watch(event, _):
    if event in ("os.rename", "os.remove") and next(changes) == %d:
        os._exit(9)
sys.addaudithook(watch)
"""


@pytest.fixture
def filled(bench):
    bench.add()
    bench.run("a", "knn", {"n_neighbors": 3}, tags=["old"])
    bench.run("b", "constant")
    bench.write("store/times/a_CPU/custom/t/times.yaml", "{fit_time: 1, predict_time: 2}")
    return bench


def traces(bench, alg):
    found = (path.relative_to(bench.store) for path in bench.store.rglob("*"))
    return sorted(str(p) for p in found if p.name in (alg, f"{alg}.json", f"{alg}_CPU") and "/." not in str(p))


def interrupted(bench, *command):
    """Yield a copy of the bench for each moment at which the command can be killed."""
    for n in itertools.count():
        copy = copy_of(bench, f"copy{n}")
        process = run_program("tab-bench", ["algs", *command], copy.folder, copy.env, before=DIES % n)
        if process.returncode != 9:
            assert (process.returncode, n > 5) == (0, True), process.stderr
            return
        yield copy


def test_list_show_and_tag(filled):
    assert filled.json("algs", "tag", "*", "new", "x y", "--remove", "default")[1] == {
        "name": "b",
        "tags": ["new", "x y"],
    }
    (listed,) = filled.json("algs", "list", "--tag", "old")
    assert (listed["name"], listed["tags"], listed["done"]) == ("a", ["old", "new", "x y"], 2)
    shown = filled.cli("algs", "show", "a").stdout
    assert "n_neighbors: 3" in shown and "0-1" in shown
    assert filled.run("a", "knn", {"n_neighbors": 3}, config=RunConfig(3)).done == 1
    assert [alg.name for alg in tab_bench.leaderboard(filled.store, tags="old").algs] == ["a"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("show c", "algorithm"),
        ("tag a", "name the tags"),
        ("rename a b", "b already"),
        ("rename a ../x", "cannot name"),
        ("copy a", "--to"),
        ("copy a --as b", "has another b"),
        ("copy a b --as c", "one name"),
        ("remove a", "--yes"),
    ],
)
def test_bad_input_changes_nothing(filled, command, message):
    assert message in filled.refused("algs", *command.split())


def test_a_renamed_algorithm_keeps_all_that_it_had(filled):
    before = traces(filled, "a")
    filled.cli("algs", "rename", "a", "c")
    assert (traces(filled, "a"), len(traces(filled, "c"))) == ([], len(before))
    assert filled.run("c", "knn", {"n_neighbors": 3}).skipped == 2
    assert filled.json("verify")["problems"] == []


def test_remove_asks_first(filled):
    before = snapshot(filled.store)
    assert filled.json("algs", "remove", "a", stdin="n\n") == {"removed": []}
    assert snapshot(filled.store) == before
    assert filled.json("algs", "remove", "a", stdin="y\n") == {"removed": ["a"]}
    assert (traces(filled, "a"), len(traces(filled, "b"))) == ([], 4)


def test_a_killed_rename_has_happened_wholly_or_not_at_all(filled):
    expected = tab_bench.leaderboard(filled.store, algs="a").algs[0].mean_error
    for copy in interrupted(filled, "rename", "a", "c"):
        (alg,) = [alg for alg in tab_bench.leaderboard(copy.store).algs if alg.name != "b"]
        assert (alg.mean_error, len(traces(copy, alg.name))) == (expected, 5)
        assert verify(copy.paths).problems == []


def test_a_killed_removal_has_happened_wholly_or_not_at_all(filled):
    shutil.rmtree(filled.result("a", split=1))  # fewer moments to try
    for copy in interrupted(filled, "remove", "a", "--yes"):
        assert verify(copy.paths).problems == []
        assert len(traces(copy, "a")) in (0, 5)


def test_a_killed_copy_leaves_a_sound_store_and_can_be_repeated(filled):
    for copy in interrupted(filled, "copy", "a", "--to", "other/store"):
        other = Bench(copy.folder / "other")
        assert verify(other.paths).problems == []
        copy.cli("algs", "copy", "a", "--to", other.store)
        assert metrics(other) == {path: content for path, content in metrics(filled).items() if path.parts[1] == "a"}
        assert traces(other, "a") == traces(filled, "a")


def test_copy_merges_splits_and_refuses_other_data_or_another_protocol(filled):
    same, other_rows, other_protocol = (Bench(filled.folder / name) for name in "xyz")
    same.add(), other_rows.add(seed=1), other_protocol.add()
    same.run("b", "constant", config=RunConfig(3, min_split_idx=1))
    other_protocol.run("b", "constant", config=RunConfig(1, trainval_fraction=0.5))
    assert filled.json("algs", "copy", "b", "--to", same.store) == [
        {"old": "b", "new": "b", "n_results": 1, "tasks": []}
    ]
    assert (same.json("status")["done"], same.json("verify")["notes"]) == (3, [])
    for target, message in ((other_rows, "other data under the name custom/t"), (other_protocol, "another protocol")):
        before = snapshot(target.store)
        assert message in filled.refused("algs", "copy", "a", "b", "--to", target.store)
        assert snapshot(target.store) == before


def test_pytabkits_algorithms_can_be_managed(reference):
    board, other = tab_bench.leaderboard(reference.store), Bench(reference.folder / "other")
    reference.cli("algs", "copy", "*", "--to", other.store)
    assert tab_bench.leaderboard(other.store).to_dict() == board.to_dict()
    name = other.json("algs", "list")[0]["name"]
    before = other.json("algs", "show", name)
    other.cli("algs", "rename", name, "new")
    assert other.json("algs", "show", "new") == before | {"name": "new"}
    assert other.json("verify")["problems"] == []


def test_only_algorithms_with_results_take_tags_and_a_misspelt_tag_is_named(bench):
    bench.add()
    bench.run("a", "constant")
    bench.cli("times", "--algs", "timed=constant")
    assert "unknown algorithm 'timed'" in bench.refused("algs", "tag", "timed", "paper")
    assert "The nearest is 'default'" in bench.refused("algs", "list", "--tag", "defualt")
