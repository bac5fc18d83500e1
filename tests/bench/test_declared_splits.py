"""What an import declares is the task's split, and no split repeats another."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import snapshot, table

import tab_bench
from tab_bench import Ensemble, Select
from tab_bench.data.import_tasks import PandasTask
from tab_bench.data.tasks import Task, TaskDescription, TaskInfo
from tab_bench.errors import ConfigDriftError, TabBenchWarning
from tab_bench.run.task_execution import RunConfig
from tab_bench.store.race_plans import read_plans
from tab_models.data.splits import GuidedSplitter

HELD_OUT = {"split_column": "part"}


def add(bench, name="t", n_days=200, **options):
    """200 rows of 40 patients. The last 50 are marked as test rows."""
    rows = np.arange(200)
    frame = table(n=200).assign(patient=rows // 5, day=rows * n_days // 200, part=np.where(rows < 150, "train", "test"))
    return tab_bench.import_table(frame, "y", name=name, drop=["patient", "day", "part"], store=bench.store, **options)


def stored_splits(bench, alg):
    """Return, by task, the split type and numbers of an algorithm's results."""
    return {row["task"]: (row["split_type"], row["splits"]) for row in bench.json("algs", "show", alg)["results"]}


def remove_from_info(bench, *keys):
    for path in (bench.store / "tasks/custom/t").glob("*info.yaml"):
        path.write_text(yaml.safe_dump({k: v for k, v in yaml.safe_load(path.read_text()).items() if k not in keys}))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "random-split"),
        ({"group": "patient"}, "group-split"),
        ({"group": "patient", "time": "day"}, "time-split"),
        ({"group": "patient", "time": "day", **HELD_OUT}, "default-split"),
    ],
)
def test_the_declared_split_is_the_default_and_survives_another_import(bench, options, expected):
    assert add(bench, **options).default_split_type == expected
    before = snapshot(bench.store)
    assert add(bench).default_split_type == add(bench, **options).default_split_type == expected
    assert snapshot(bench.store) == before
    assert bench.json("tasks")[0]["default_split_type"] == expected
    assert bench.json("export", "splits", "t") == bench.json("export", "splits", "t", "--split-type", expected)


def test_an_import_says_which_split_the_task_gets(bench):
    table().assign(patient=np.arange(120) // 4).to_csv(bench.folder / "t.csv", index=False)
    shown = bench.cli("import", "file", "t.csv", "--target", "y", "--group", "patient", "--dry-run").stdout
    assert "Split: group-split, which tests on other groups" in shown


def test_labels_that_belong_to_patients_cannot_be_learned(bench):
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(150), 8)
    frame = pd.DataFrame(rng.normal(size=(150, 5))[patient] + 0.05 * rng.normal(size=(1200, 5)))
    frame = frame.assign(patient=patient, y=rng.integers(0, 2, 150)[patient])
    tab_bench.import_table(frame, "y", name="t", group="patient", store=bench.store)
    options = {"metric": "class_error", "n_splits": 5, "store": bench.store, "workers": 0}
    assert tab_bench.benchmark(["knn"], **options).algs[0].mean_error == pytest.approx(0.5, abs=0.1)
    assert tab_bench.benchmark(["knn"], split_type="random-split", **options).algs[0].mean_error < 0.1


def test_one_run_gives_each_task_its_own_split(bench):
    add(bench, "plain")
    add(bench, "groups", group="patient")
    add(bench, "times", time="day")
    add(bench, "held", **HELD_OUT)
    types = {"plain": "random-split", "groups": "group-split", "times": "time-split", "held": "default-split"}
    expected = {f"custom/{name}": (split_type, [0, 1]) for name, split_type in types.items()}
    members = ["linear", "constant"]
    algs = {"linear": "linear", "constant": "constant", "best": Select(members), "both": Ensemble(members)}
    tab_bench.benchmark(algs, n_splits=2, store=bench.store, workers=0)
    bench.run("script", "constant", config=RunConfig(2))
    for alg in (*algs, "script"):
        assert stored_splits(bench, alg) == expected
    assert bench.json("verify")["problems"] == []

    tab_bench.race("knn", ["constant"], store=bench.store, workers=0, progress=False)
    (plan,) = read_plans(bench.paths, "knn")
    assert {task: (plan.split_type_of(task), [0, 1]) for task, _ in plan.order} == expected
    assert all(split_type == expected[task][0] for task, (split_type, _) in stored_splits(bench, "knn").items())

    bench.cli("times", "--algs", "constant", "--tasks", "groups")
    record = json.loads((bench.store / "times/constant_CPU/custom/groups/run.json").read_text())
    assert record["key"]["split_type"] == "group-split"


def test_pytabkits_flag_chooses_only_if_it_is_given(bench):
    info = add(bench, group="patient", **HELD_OUT)
    assert (RunConfig(1).split_type, RunConfig(1).split_type_for(info)) == ("", "default-split")
    assert RunConfig(1, use_default_split=False).split_type_for(info) == "random-split"
    assert RunConfig(1, use_default_split=False, split_type="group-split").split_type_for(info) == "group-split"


def test_test_rows_that_a_script_offers_are_no_default_until_an_import_declares_them(bench):
    frame, desc = table(n=200), TaskDescription("custom", "t")
    ds = PandasTask(frame.drop(columns="y"), frame["y"], [False, True, False], "classification").get_task(desc).ds
    Task(TaskInfo.from_ds(desc, ds, default_split_idx=150), ds).save(bench.paths)
    assert desc.load_info(bench.paths).default_split_type == "random-split"
    info = add(bench)
    assert (info.default_split_idx, info.default_split_type) == (150, "random-split")
    assert add(bench, **HELD_OUT).default_split_type == "default-split"


def test_pytabkits_tasks_keep_the_random_split(reference):
    rows = reference.json("tasks")
    assert any("default-split" in row["split_types"] for row in rows)
    assert {row["default_split_type"] for row in rows} == {"random-split"}


def test_caps_are_refused_for_a_declared_split(bench):
    add(bench, **HELD_OUT)
    bench.write("s.yaml", "protocol: {n_tt_splits: 1, max_trainval_samples: 50}\nalgs: {constant: constant}")
    assert "--split-type random-split" in bench.refused("run", "s.yaml")
    assert bench.json("run", "s.yaml", "--split-type", "random-split")["done"] == 1


@pytest.mark.parametrize("n_folds", [1, 3])
@pytest.mark.parametrize("guide", [{"group": "patient"}, {"time": "day"}])
def test_beside_given_test_rows_validation_follows_groups_or_time(bench, guide, n_folds):
    add(bench, n_days=40, **guide, **HELD_OUT)  # a day has the rows of one patient
    split = bench.json("export", "splits", "t", "--folds", n_folds, "--split", 1)
    assert (split["test"], len(split["folds"])) == (list(range(150, 200)), n_folds)
    for fold in split["folds"]:
        train, val = (np.array(fold[part]) // 5 for part in ("train", "val"))
        assert not set(train) & set(val)
        assert max(*train, *val) < 30
        assert (train.max() < val.min()) == ("time" in guide)
    bench.run("linear", "linear", config=RunConfig(2, n_folds, 1, save_y_pred=True))
    assert bench.json("verify").items() >= {"recomputed": 2, "problems": []}.items()
    assert "outside its test rows, too few for 31 folds" in bench.refused("run", "--algs", "knn", "--folds", 31)


def test_an_earlier_import_keeps_its_validation_rows_until_it_is_repeated(bench):
    add(bench, group="patient", **HELD_OUT)
    remove_from_info(bench, "declares_test_rows", "validation_guide")
    with pytest.warns(TabBenchWarning, match="validation rows are random"):
        bench.run("c", "constant")
    assert stored_splits(bench, "c") == {"custom/t": ("default-split", [0, 1])}
    add(bench, group="patient", **HELD_OUT)
    with pytest.raises(ConfigDriftError, match="validation_guide"):
        bench.run("c", "constant")


@pytest.mark.parametrize(("n_days", "n_distinct"), [(200, 10), (10, 5), (5, 3), (3, 1)])
def test_time_splits_are_cut_to_the_distinct_ones(bench, n_days, n_distinct):
    info = add(bench, n_days=n_days, time="day")
    with pytest.warns(TabBenchWarning, match=f"only {n_distinct} distinct time split.* not 12"):
        assert bench.run("c", "constant", config=RunConfig(12, save_y_pred=True)).done == n_distinct
    assert bench.json("verify").items() >= {"recomputed": n_distinct, "problems": []}.items()
    assert f"has {n_distinct} time split" in bench.refused("export", "splits", "t", "--split", n_distinct)

    ds, by_test_rows = info.load_task(bench.paths).ds, {}
    for origin in range(12):
        split = GuidedSplitter(guide="time-split").split(ds, origin)
        by_test_rows.setdefault(tuple(split.test), split.folds[0].train.tolist())
    splits = [RunConfig(12).splitter_for(info).split(ds, index) for index in range(n_distinct)]
    assert [(tuple(split.test), split.folds[0].train.tolist()) for split in splits] == list(by_test_rows.items())
