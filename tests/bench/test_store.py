"""The files of a store, read here with nothing but the libraries that the format names."""

import gzip
import os
import pickle
import shutil

import msgpack
import numpy as np
import pytest
import yaml
from sklearn.tree import DecisionTreeClassifier

import tab_bench
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import Task, TaskCollection, TaskDescription, TaskInfo
from tab_bench.errors import DamagedFileError, InputError
from tab_bench.run.results import ResultManager, save_summaries
from tab_bench.run.task_execution import RunConfig
from tab_bench.store.alg_folder import read_config
from tab_models.data.data import DictDataset, TensorInfo


def unpacked(path):
    return msgpack.unpackb(gzip.decompress(path.read_bytes()))


def loaded(path):
    return yaml.safe_load(path.read_text())


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_task_has_pytabkits_files_and_its_names(bench):
    bench.add()
    folder = bench.store / "tasks/custom/t"
    assert loaded(folder / "info.yaml") == loaded(folder / "task_info.yaml")
    assert loaded(folder / "info.yaml")["tensor_infos"] == {
        "x_cont": {"cat_sizes": [0, 0], "feat_shape": [2]},
        "x_cat": {"cat_sizes": [4], "feat_shape": [1]},
        "y": {"cat_sizes": [2], "feat_shape": [1]},
    }
    arrays = [np.load(folder / f"{name}.npy") for name in ("x_cont", "x_cat", "y")]
    assert [(a.dtype, a.shape) for a in arrays] == [("float32", (120, 2)), ("int32", (120, 1)), ("int32", (120, 1))]
    names = loaded(folder / "names.yaml")
    assert (names["columns"], names["categories"], names["labels"]) == (
        ["a", "colour", "b"],
        [["blue", "green", "red"]],
        ["no", "yes"],
    )


@pytest.mark.parametrize("name", ["info.yaml", "task_info.yaml"])
def test_either_info_file_is_enough(bench, name):
    info = bench.add()
    (bench.store / "tasks/custom/t" / name).unlink()
    assert TaskCollection.from_source("custom", bench.paths).load_infos(bench.paths) == [info]
    assert bench.run("c", "constant").done == 2


def test_a_run_writes_every_folder_of_the_format(bench):
    bench.add()
    config = RunConfig(2, n_cv=3, n_refit=2, save_y_pred=True)
    bench.run("tree", DecisionTreeClassifier(max_depth=2), config=config, tags=["paper"])
    alg, result = bench.store / "algs/tree", bench.result("tree", n_cv=3)
    assert loaded(alg / "tags.yaml") == ["paper"]
    expected = {"alg_name": "tree", "wrapper_class_name": "sklearn:DecisionTreeClassifier", "max_depth": 2}
    assert loaded(alg / "extended_config.yaml").items() >= expected.items()
    assert b"DecisionTreeClassifier" in (alg / "wrapper.pkl").read_bytes()
    assert any("class DecisionTreeClassifier" in path.read_text() for path in (alg / "src").rglob("*.py"))

    metrics = loaded(result / "metrics.yaml")
    blocks = {f"{m} {p} {n}/{s}" for m in metrics for p in metrics[m] for n in metrics[m][p] for s in metrics[m][p][n]}
    assert blocks == {
        *(f"cv {part} 1/{j}" for part in ("train", "val", "test") for j in range(3)),
        *(f"refit {part} 1/{j}" for part in ("train", "test") for j in range(2)),
        *("cv test 2/0", "cv test 3/0", "refit test 2/0"),
    }
    assert set(unpacked(result / "other.msgpack.gz")["refit"]) == {"fit_params", "fit_time_s", "eval_time_s"}
    for mode, n_models in (("cv", 3), ("refit", 2)):
        y_preds = np.load(result / f"y_preds_{mode}.npz")["y_preds"]
        assert (y_preds.dtype, y_preds.shape) == ("float64", (n_models, 120, 2))
    summary = unpacked(bench.store / "result_summaries/tree/custom/t/3-fold/metrics.msgpack.gz")
    by_split = [
        loaded(bench.result("tree", split=i, n_cv=3) / "metrics.yaml")["cv"]["test"]["3"]["0"]["brier"] for i in (0, 1)
    ]
    assert summary["random-split"]["cv"]["test"]["3"]["0"]["brier"] == by_split

    record = bench.record("tree", n_cv=3)
    assert set(record["fingerprints"]) == {"algorithm", "protocol", "data"}
    assert (record["threads"], record["versions"]["numpy"]) == (1, np.__version__)
    assert record["versions"]["sklearn"]
    assert record["hardware"]["cpu"]
    assert not list(bench.store.rglob(".*"))


def test_a_builtin_models_source_is_kept(bench):
    bench.add()
    bench.run("rf", "rf", {"n_estimators": 2})
    assert (
        "class RandomForest" in (bench.store / "algs/rf/src/tab_models/alg_interfaces/sklearn_interface.py").read_text()
    )


def test_predictions_go_into_the_other_file_on_request(bench):
    bench.add()
    for name, options in {"npz": {}, "msgpack": {"y_pred_format": "msgpack"}, "none": {"save_y_pred": False}}.items():
        bench.run(name, "linear", config=RunConfig(1, **{"save_y_pred": True, **options}))
    expected = np.load(bench.result("npz") / "y_preds_cv.npz")["y_preds"]
    assert unpacked(bench.result("msgpack") / "other.msgpack.gz")["cv"]["y_preds"] == expected.tolist()
    assert not (bench.result("msgpack") / "y_preds_cv.npz").exists()
    np.testing.assert_array_equal(ResultManager.load(bench.result("msgpack")).y_preds_cv, expected)
    assert ResultManager.load(bench.result("none")).y_preds_cv is None


def test_a_summary_stops_at_the_first_gap(bench):
    infos = [bench.add()]
    bench.run("c", "constant", config=RunConfig(4, min_split_idx=2))
    assert not (bench.store / "result_summaries").exists()
    bench.run("c", "constant", config=RunConfig(1))
    path = bench.store / "result_summaries/c/custom/t/1-fold/metrics.msgpack.gz"
    assert len(unpacked(path)["random-split"]["cv"]["test"]["1"]["0"]["brier"]) == 1
    bench.run("c", "constant", config=RunConfig(4))
    content = path.read_bytes()
    assert len(unpacked(path)["random-split"]["cv"]["test"]["1"]["0"]["brier"]) == 4
    shutil.rmtree(bench.store / "result_summaries")
    save_summaries(bench.paths, infos, "c", 1)
    assert path.read_bytes() == content


@pytest.mark.parametrize("name", ["metrics.yaml", "other.msgpack.gz", "y_preds_cv.npz", "run.json"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_cut_result_is_run_again(bench, name, share):
    bench.add()
    bench.run("c", "constant")
    path = bench.result("c", split=1) / name
    expected = (bench.result("c", split=1) / "metrics.yaml").read_bytes()
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    report = bench.run("c", "constant")
    assert (report.done, report.skipped) == (1, 1)
    assert (bench.result("c", split=1) / "metrics.yaml").read_bytes() == expected


@pytest.mark.parametrize("name", ["metrics.yaml", "other.msgpack.gz"])
def test_a_result_that_lacks_a_file_hides_no_other_and_is_run_again(bench, name):
    infos = [bench.add()]
    bench.run("c", "constant", config=RunConfig(3))
    (bench.result("c", split=0) / name).unlink()
    save_summaries(bench.paths, infos, "c", 1)
    assert tab_bench.leaderboard(bench.store).n_cells == 2
    report = bench.run("c", "constant", config=RunConfig(3))
    assert (report.done, report.skipped) == (1, 2)


def test_a_newer_format_is_refused_by_name(bench):
    bench.add()
    assert loaded(bench.store / "store.yaml")["format_version"] == 1
    bench.write("store/store.yaml", "format_version: 2\nwritten_by: tab_bench 9.0\n")
    for command in ("status", "tasks", "run"):
        assert "format version 2 (from tab_bench 9.0)" in bench.refused(command)


def test_nothing_in_a_store_is_executed(bench):
    bench.add()
    bench.run("c", "constant")
    trap = bench.folder / "sprung"
    (bench.store / "algs/c/wrapper.pkl").write_bytes(pickle.dumps(Trap(trap)))
    config = f"x: !!python/object/apply:os.mkdir ['{trap}']\n"
    config += "y: &a !!python/object:a.B {me: *a}\nz: !!python/name:os.system\n"
    bench.write("store/algs/c/extended_config.yaml", config)
    assert read_config(bench.paths, "c")["x"] == [str(trap)]
    assert bench.run("c", "constant", config=RunConfig(3)).done == 1
    np.savez(bench.result("c") / "y_preds_cv.npz", y_preds=np.array([Trap(trap)]))
    with pytest.raises(DamagedFileError):
        ResultManager.load(bench.result("c"))
    np.save(bench.store / "tasks/custom/t/y.npy", np.array([[Trap(trap)]] * 120))
    assert len(bench.json("verify", code=1)["problems"]) == 2
    assert not trap.exists()


@pytest.mark.parametrize(
    "text",
    [
        "[" * 100_000 + "]" * 100_000,
        "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
    ],
    ids=["deep", "aliases"],
)
def test_yaml_bombs_are_refused(bench, text):
    bench.add()
    assert "nest" in bench.refused("run", bench.write("spec.yaml", text))
    bench.write("store/tasks/custom/t/info.yaml", text)
    assert "nest" in bench.refused("tasks")


@pytest.mark.parametrize("name", ["..", "../x", "/tmp/x", "a/b", "a\\b", ".hidden", "", "a\nb", "x" * 300])
def test_a_name_cannot_leave_the_store(bench, name):
    bench.add()
    x, y = np.eye(4), [0, 1, 0, 1]
    attempts = [
        lambda: bench.run(name, "constant"),
        lambda: tab_bench.import_table(x, y, name=name, store=bench.store),
        lambda: tab_bench.import_table(x, y, name="new", source=name, store=bench.store),
        lambda: tab_bench.import_table(x, y, name="new", collection=name, store=bench.store),
    ]
    for attempt in attempts:
        with pytest.raises(InputError, match="cannot name"):
            attempt()
    collection = {"coll_name": "c", "task_descs": [{"task_source": name, "task_name": "t"}]}
    bench.write("store/task_collections/c.yaml", yaml.dump(collection))
    with pytest.raises(InputError, match="cannot name"):
        TaskCollection.from_name("c", bench.paths)
    assert [path.name for path in bench.store.glob("tasks/*/*")] == ["t"]


def test_the_folder_variables_move_folders(bench, monkeypatch):
    for name in ("BASE", "TASKS", "RESULTS", "RESULT_SUMMARIES", "UCI_DOWNLOAD"):
        monkeypatch.setenv(f"TAB_BENCH_DATA_{name}_FOLDER", str(bench.folder / name))
    tab_bench.benchmark(["constant"], {"t": (np.eye(20), [0, 1] * 10)}, n_splits=1, workers=0)
    for path in ("BASE/algs/constant", "TASKS/custom/t", "RESULTS/constant", "RESULT_SUMMARIES/constant"):
        assert (bench.folder / path).is_dir()
    assert Paths.from_env_variables().uci_download() == bench.folder / "UCI_DOWNLOAD"


def test_the_paths_of_the_other_folders(bench):
    paths, desc = bench.paths, TaskDescription("s", "t")
    found = [
        paths.plots(),
        paths.eval(),
        paths.uci_download(),
        paths.times_alg_task("a", desc),
        paths.resources_exp_it("e", 3),
    ]
    assert [str(p.relative_to(bench.store)) for p in found] == [
        "plots",
        "eval",
        "uci_download",
        "times/a/s/t",
        "resources/e/3",
    ]
    with paths.new_tmp_folder() as folder:
        assert folder.is_dir()
        assert folder.parent == bench.store / "tmp"
    assert not folder.exists()


def test_a_task_made_from_arrays_runs_on_its_default_split(bench):
    rng = np.random.default_rng(0)
    infos = {"x_cont": TensorInfo(feat_shape=[2]), "x_cat": TensorInfo(feat_shape=[0]), "y": TensorInfo(cat_sizes=[0])}
    ds = DictDataset(
        {"x_cont": rng.normal(size=(50, 2)), "x_cat": np.zeros((50, 0)), "y": rng.normal(size=(50, 1))}, infos
    )
    Task(TaskInfo.from_ds(TaskDescription("s", "fixed"), ds, default_split_idx=40), ds).save(bench.paths)
    bench.add()
    assert bench.json("run", "--algs", "constant", "--splits", "2", "--split-type", "default-split")["done"] == 2
    assert bench.json("export", "splits", "s/fixed", "--split-type", "default-split")["test"] == list(range(40, 50))
    assert tab_bench.leaderboard(bench.store).n_tasks == 1
    with pytest.raises(InputError, match="beyond its cat_sizes"):
        wrong = DictDataset({"y": [0, -1]}, {"y": TensorInfo(cat_sizes=[2])})
        Task(TaskInfo.from_ds(TaskDescription("s", "wrong"), wrong), wrong).save(bench.paths)


def test_a_result_manager_saves_what_it_loads(bench):
    result = ResultManager()
    result.add_results(
        True,
        {
            "metrics": {"test": {"1": {"0": {"rmse": np.float32(1e-5)}}}},
            "fit_params": {3: (np.int64(1),)},
            "y_preds": np.ones((1, 2, 1)),
        },
    )
    result.save(bench.folder / "0")
    again = ResultManager.load(bench.folder / "0")
    assert again.metrics_dict["cv"]["test"]["1"]["0"]["rmse"] == pytest.approx(1e-5)
    assert (again.other_dict, again.y_preds_cv.tolist()) == ({"cv": {"fit_params": {"3": [1]}}}, [[[1], [1]]])
