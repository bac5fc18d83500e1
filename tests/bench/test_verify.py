import json
import shutil

import numpy as np
import pytest
import yaml
from sklearn.neighbors import KNeighborsClassifier

import tab_bench
from tab_bench.auditing.verify import repair, verify
from tab_bench.fileio.store_files import pack, read_packed
from tab_bench.run.task_execution import RunConfig
from tab_bench.store import index
from tab_bench.store.store import Store

FILES = ["metrics.yaml", "other.msgpack.gz", "y_preds_cv.npz"]


def as_if_from_pytabkit(bench):
    """Remove what pytabkit would not have, and the summaries, which would give a change away."""
    for path in bench.store.glob("results/**/run.json"):
        path.unlink()
    shutil.rmtree(bench.store / "result_summaries")


def problem_paths(bench):
    return [problem.path.removeprefix(f"{bench.store}/") for problem in verify(bench.paths).problems]


def swap(first, second):
    first.rename(spare := first.with_name("spare"))
    second.rename(first)
    spare.rename(second)


@pytest.fixture
def sound(bench):
    bench.add(n=300)
    bench.run("a", "linear")
    return bench


def test_splits_from_two_protocols_are_a_problem(sound):
    sound.run("b", "linear", config=RunConfig(3, trainval_fraction=0.5, save_y_pred=True))
    sound.result("b", split=2).rename(sound.result("a", split=2))
    assert problem_paths(sound) == ["results/a/custom/t/1-fold/random-split"]


def test_splits_from_two_kinds_of_device_are_a_problem_as_in_a_ranking(sound):
    path = sound.result("a", split=1) / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"device": "cuda"}))
    (problem,) = verify(sound.paths).problems
    assert "cpu, cuda" in problem.problem


@pytest.fixture
def indexed(sound, monkeypatch):
    """Return a result's metrics file, in a folder that the index trusts at one look."""
    monkeypatch.setattr(index, "SETTLED_AFTER_SECONDS", -1)
    return sound.result("a", split=1) / "metrics.yaml"


def write_index(bench):
    bench.paths.alg_cache("a").unlink(missing_ok=True)
    Store(bench.paths).index.complete("a")


def test_an_edit_that_the_index_cannot_see_is_found_and_not_rescored(sound, indexed):
    write_index(sound)
    indexed.write_text(indexed.read_text() + "# edited\n")
    assert not any(result.edited for _, result in Store(sound.paths).scan("a").items())
    assert problem_paths(sound) == [str(indexed.relative_to(sound.store))]
    assert tab_bench.rescore(["cos_loss"], sound.store).left_out.total() == 1


def test_an_index_that_differs_from_the_files_is_found_and_deleted(sound, indexed):
    backup = indexed.read_text()
    indexed.write_text(backup + "# edited\n")
    write_index(sound)
    indexed.write_text(backup)
    assert problem_paths(sound) == [str(sound.paths.alg_cache("a").relative_to(sound.store))]
    assert not repair(sound.paths, None, None).problems
    assert not any(result.edited for _, result in Store(sound.paths).scan("a").items())


def test_a_sound_store_passes(sound):
    sound.run("b", "knn", config=RunConfig(2, 3, 2, trainval_fraction=0.6, save_y_pred=True, y_pred_format="msgpack"))
    sound.run("c", "constant", config=RunConfig(1))
    assert sound.json("verify") == {"checked": 5, "recomputed": 4, "problems": [], "notes": [], "fixed": []}


@pytest.mark.parametrize(
    "path",
    [
        *(f"results/a/custom/t/1-fold/random-split/1/{name}" for name in (*FILES, "run.json")),
        *(f"tasks/custom/t/{name}" for name in ("y.npy", "x_cont.npy", "info.yaml", "task_info.yaml", "names.yaml")),
        "result_summaries/a/custom/t/1-fold/metrics.msgpack.gz",
    ],
)
def test_a_cut_file_is_named(sound, path):
    content = (sound.store / path).read_bytes()
    (sound.store / path).write_bytes(content[: len(content) // 2])
    assert problem_paths(sound) == [path]


@pytest.mark.parametrize("name", FILES)
def test_a_swapped_or_missing_file_is_named(sound, name):
    paths = [sound.result("a", split=i) / name for i in (0, 1)]
    swap(*paths)
    assert [problem["path"] for problem in sound.json("verify", code=1)["problems"]] == list(map(str, paths))
    swap(*paths)
    paths[0].unlink()
    assert [problem.path for problem in verify(sound.paths).problems] == [str(paths[0])]


def test_swapped_folders_and_summaries_are_caught(sound):
    sound.run("b", "constant")
    summaries = [f"result_summaries/{alg}/custom/t/1-fold/metrics.msgpack.gz" for alg in "ab"]
    swap(*(sound.store / path for path in summaries))
    assert problem_paths(sound) == summaries
    swap(*(sound.store / path for path in summaries))
    swap(sound.result("a"), sound.result("a", split=1))
    assert [path.rpartition("split/")[2] for path in problem_paths(sound)] == ["0/run.json", "1/run.json"]


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("model", ["linear", "knn", "constant"])
@pytest.mark.parametrize(
    "protocol",
    [
        {},
        {"trainval_fraction": 0.63, "train_fraction": 0.9},
        {"max_trainval_samples": 211, "max_test_samples": 77, "train_fraction": 0.5},
        {"max_trainval_samples": 333, "max_test_samples": 50, "n_cv": 3, "n_refit": 1},
    ],
    ids=["default", "fractions", "caps", "folds"],
)
def test_fractions_and_caps_that_were_not_stored_raise_no_alarm(bench, kind, model, protocol):
    bench.add(kind=kind, n=700)
    config = RunConfig(3, save_y_pred=True, **protocol)
    bench.run("a", model, config=config)
    as_if_from_pytabkit(bench)
    assert problem_paths(bench) == []
    if model != "constant":
        swap(*(bench.result("a", split=i, n_cv=config.n_cv) / "y_preds_cv.npz" for i in (1, 2)))
        assert len(problem_paths(bench)) == 2


@pytest.mark.parametrize(
    ("metric", "change", "is_caught"),
    [
        ("1-auc_ovr", 0.03, False),
        ("ece", 0.03, False),
        ("1-auc_ovr", 0.2, True),
        ("brier", 0.001, True),
        ("class_error", 1 / 60, True),
    ],
)
def test_auc_and_ece_are_judged_loosely_and_the_rest_tightly(sound, metric, change, is_caught):
    as_if_from_pytabkit(sound)
    path = sound.result("a") / "metrics.yaml"
    metrics = yaml.safe_load(path.read_text())
    metrics["cv"]["test"]["1"]["0"][metric] += change
    path.write_text(yaml.dump(metrics))
    assert [metric in problem.problem for problem in verify(sound.paths).problems] == [True] * is_caught


def test_votes_that_tie_in_the_last_bit_raise_no_alarm(bench):
    bench.add(n=400)
    bench.run("a", KNeighborsClassifier(2), config=RunConfig(1, n_cv=3, save_y_pred=True))
    as_if_from_pytabkit(bench)
    path = bench.result("a", n_cv=3) / "y_preds_cv.npz"
    y_preds = np.load(path)["y_preds"]
    np.savez(path, y_preds=y_preds + np.random.default_rng(0).normal(0, 1e-7, y_preds.shape))
    assert problem_paths(bench) == []


def test_folds_from_another_tie_order_are_a_note(bench, monkeypatch):
    bench.add(n=300)
    with monkeypatch.context() as patch:
        patch.setattr("tab_models.data.splits.argsort", lambda keys: np.argsort(keys, kind="stable"))
        bench.run("a", "linear", config=RunConfig(1, n_cv=3, save_y_pred=True))
    as_if_from_pytabkit(bench)
    verdict = verify(bench.paths)
    assert verdict.problems == []
    assert "another version of torch" in verdict.notes[0]


def test_files_from_another_algorithm_or_task_are_caught(sound):
    sound.add("r", "regression")
    sound.run("a", "linear"), sound.run("b", "constant")
    pairs = [
        ("results/a", "results/b"),
        ("algs/a/extended_config.yaml", "algs/b/extended_config.yaml"),
        tuple(f"result_summaries/a/custom/{task}/1-fold/metrics.msgpack.gz" for task in "tr"),
    ]
    for pair in pairs:
        swap(*(sound.store / path for path in pair))
        assert all(any(found.startswith(path) for found in problem_paths(sound)) for path in pair)
        swap(*(sound.store / path for path in pair))
    as_if_from_pytabkit(sound)
    swap(sound.result("a", "t") / "metrics.yaml", sound.result("a", "r") / "metrics.yaml")
    assert len(problem_paths(sound)) == 2


def test_odd_entries_cause_no_crash_and_no_false_alarm(sound):
    summary = sound.store / "result_summaries/a/custom/t/1-fold/metrics.msgpack.gz"
    summary.write_bytes(pack({**read_packed(summary), "note": "tolerated by pytabkit"}))
    summary.parent.with_name("1 copy-fold").mkdir()
    assert problem_paths(sound) == []
    sound.result("a", split=7).touch()
    (sound.store / "algs/a/wrapper.pkl").write_bytes(b"")
    info = sound.store / "tasks/custom/t/info.yaml"
    info.write_text(info.read_text().replace("default_split_idx: null", "default_split_idx: 9999"))
    assert [path.rpartition("/")[2] for path in problem_paths(sound)] == ["info.yaml", "wrapper.pkl", "metrics.yaml"]


@pytest.mark.parametrize("metric", ["1-auc_ovr", "ece"])
def test_tied_votes_do_not_excuse_any_value(bench, metric):
    bench.add(n=600)
    bench.run("a", "rf", {"n_estimators": 10}, config=RunConfig(1, save_y_pred=True))
    as_if_from_pytabkit(bench)
    metrics = yaml.safe_load((bench.result("a") / "metrics.yaml").read_text())
    metrics["cv"]["test"]["1"]["0"][metric] += 0.2
    (bench.result("a") / "metrics.yaml").write_text(yaml.dump(metrics))
    assert len(problem_paths(bench)) == 1
