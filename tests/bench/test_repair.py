"""`verify --fix`."""

import shutil

import pytest
from helpers import snapshot
from run_helpers import metrics

import tab_bench
from tab_bench.auditing.verify import verify
from tab_bench.run.task_execution import RunConfig

CONFIG = RunConfig(3, save_y_pred=True)


@pytest.fixture
def sound(bench):
    bench.add(), bench.add("u")
    bench.run("a", "linear", config=CONFIG)
    return bench


def summary(bench, task="t"):
    return bench.store / f"result_summaries/a/custom/{task}/1-fold/metrics.msgpack.gz"


def cut(path):
    path.write_bytes(path.read_bytes()[:40])


def contents(bench):
    files = (path for path in bench.store.rglob("*") if path.is_file())
    return {path.read_bytes() for path in files if path.parent != bench.store / "cache"}


def test_a_sound_store_is_left_alone(sound):
    before = snapshot(sound.store)
    assert sound.json("verify", "--fix")["fixed"] == []
    assert snapshot(sound.store) == before


def test_damaged_results_rerun_and_summaries_are_rebuilt_and_no_file_is_deleted(sound):
    expected = metrics(sound)
    cut(sound.result("a", split=1) / "metrics.yaml"), cut(summary(sound, "u"))
    shutil.copyfile(sound.result("a") / "y_preds_cv.npz", sound.result("a", split=2) / "y_preds_cv.npz")
    before = contents(sound)
    assert len(sound.json("verify", code=1)["problems"]) == 3
    assert sound.json("verify", "--fix")["problems"] == []
    assert contents(sound) >= before
    assert sound.json("verify") == {"checked": 4, "recomputed": 4, "problems": [], "notes": [], "fixed": []}
    assert sound.run("a", "linear", config=CONFIG).done == 2
    assert metrics(sound) == expected


def test_a_summary_does_not_stand_in_for_results_that_were_set_aside(sound):
    for split in range(3):
        cut(sound.result("a", split=split) / "metrics.yaml")
    sound.cli("verify", "--fix")
    assert sound.json("status")["done"] == 3


def test_a_damaged_task_remains_a_problem_and_its_results_stay(sound):
    expected = metrics(sound)
    cut(path := sound.store / "tasks/custom/t/y.npy")
    assert [problem["path"] for problem in sound.json("verify", "--fix", code=1)["problems"]] == [str(path)]
    assert metrics(sound) == expected


@pytest.mark.parametrize("name", ["info.yaml", "task_info.yaml", "checks.yaml", "y.npy"])
def test_importing_again_mends_a_task_and_keeps_its_results(sound, name):
    (path := sound.store / "tasks/custom/t" / name).write_bytes(b"")
    assert [problem.path for problem in verify(sound.paths).problems] == [str(path)]
    sound.add()
    assert verify(sound.paths).problems == []
    assert sound.run("a", "linear", config=CONFIG).done == 0


def test_a_damaged_file_is_named_with_what_to_do(sound):
    sound.write("store/tasks/custom/t/info.yaml", "")
    message = "info.yaml: cut or damaged: it does not hold what it should. Import the task again"
    assert message in sound.refused("leaderboard")
    assert message in sound.cli("verify", code=1).stdout


def test_damaged_times_are_found_and_set_aside(sound):
    sound.run("b", "constant", config=CONFIG)
    paths = [sound.write(f"store/times/{alg}_CPU/custom/t/times.yaml", "fit_time: [") for alg in ("a", "only-timed")]
    assert "verify --fix" in sound.refused("compare", "a", "b")
    assert [problem.path for problem in verify(sound.paths).problems] == list(map(str, paths))
    assert sound.json("verify", "--fix")["problems"] == []
    assert len(list(sound.store.glob("set_aside/*/times/**/times.yaml"))) == 2
    assert tab_bench.compare("a", "b", sound.store).wins == 2


def test_leftovers_are_notes_and_what_may_be_the_only_copy_is_kept(sound):
    expected, series = metrics(sound), sound.result("a").parent.relative_to(sound.folder)
    for name in (f"{series}/.5.0123456789ab/new/metrics.yaml", f"{series}/.0.scratch/x", "store/state/leases/abc/dead"):
        sound.write(name, "waste")
    sound.write(f"{series}/.7.scratch/checkpoint", "precious")
    sound.write(f"{series}/.notes", "the user's")
    # Each of these was killed between moving the old folder away and putting the new one in its place.
    for folder, staging in (
        (sound.result("a", split=2), f"{series}/.2"),
        (sound.store / "tasks/custom/u", "store/tasks/.u"),
    ):
        folder.rename(sound.write(f"{staging}.0123456789ab/new/x", "waste").parents[1] / "old")
    shutil.rmtree(summary(sound).parent)
    found = sound.json("verify")
    for words in (
        "3 leftover staging folders",
        "2 leftover scratch folders",
        "1 leftover lease",
        "summaries that lack",
    ):
        assert any(words in note for note in found["notes"])
    sound.cli("verify", "--fix")
    assert sound.json("verify") == {"checked": 6, "recomputed": 6, "problems": [], "notes": [], "fixed": []}
    assert metrics(sound) == expected
    assert contents(sound) & {b"waste", b"precious", b"the user's"} == {b"precious", b"the user's"}
