"""Given test rows, groups and times."""

import numpy as np
import pandas as pd
import pytest
from helpers import snapshot, table
from hypothesis import given
from hypothesis import strategies as st

import tab_bench
from tab_bench import Ensemble, InputError
from tab_bench.data.tasks import TaskDescription
from tab_bench.errors import ConfigDriftError
from tab_bench.run.task_execution import RunConfig
from tab_models.data.data import DictDataset, TensorInfo
from tab_models.data.splits import GuidedSplitter


@given(st.lists(st.integers(1, 40), min_size=6, max_size=30), st.integers(1, 4), st.integers(0, 12), st.booleans())
def test_no_group_or_time_crosses_a_split(sizes, n_cv, index, is_time):
    guide = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    ds, name = DictDataset({"y": guide}, {"y": TensorInfo(cat_sizes=[0])}), "time-split" if is_time else "group-split"
    ds.guides[name] = guide
    split = GuidedSplitter(guide=name, n_cv=n_cv, n_refit=1).split(ds, index)
    assert len(split.folds) == n_cv
    for fold in split.folds:
        train, val, test = (set(guide[rows].tolist()) for rows in (fold.train, fold.val, split.test))
        assert min(map(len, (train, val, test))) > 0
        assert len(train | val | test) == len(train) + len(val) + len(test)
        assert not is_time or (max(train) < min(val) and max(val) < min(test))
        assert is_time or len(fold.train) + len(fold.val) + len(split.test) == len(ds)
    assert set(split.refits[0].train) == {*split.folds[-1].train, *split.folds[-1].val}
    validated = np.concatenate([fold.val for fold in split.folds])
    assert len(set(validated)) == len(validated)


def visits(n=200):
    days = np.random.default_rng(0).permutation(n) // 2
    return table(n=n).assign(patient=np.arange(n) // 5, day=pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"))


def test_groups_and_times_go_from_a_file_to_a_verified_ranking(bench):
    frame = visits()
    frame.loc[0, "y"] = None
    frame.to_csv(bench.folder / "t.csv", index=False, date_format="%d/%m/%Y")
    row = bench.json("import", "file", "t.csv", "--target", "y", "--group", "patient", "--time", "day")
    assert (row["split_types"], row["n_cont"]) == (["group-split", "random-split", "time-split"], 3)
    kept = frame[1:].reset_index()
    first, later = (bench.json("export", "splits", "t", "--split-type", "time-split", "--split", i) for i in (0, 4))
    assert kept["day"][first["test"]].min() > kept["day"][first["folds"][0]["val"]].max()
    assert kept["day"][later["test"]].max() < kept["day"][first["test"]].min()
    rows = bench.json("export", "splits", "t", "--split-type", "group-split")
    assert len(rows["test"]) == pytest.approx(40, abs=2)
    assert not set(kept["patient"][rows["test"]]) & set(kept["patient"][rows["folds"][0]["train"]])
    algs = {"linear": "linear", "constant": "constant", "both": Ensemble(["linear", "constant"])}
    for split_type in ("group-split", "time-split"):
        board = tab_bench.benchmark(algs, n_splits=2, n_folds=3, split_type=split_type, store=bench.store, workers=0)
        assert (board.algs[-1].name, board.incomplete) == ("constant", {})
    assert tab_bench.rescore("cos_loss", bench.store).changed == 12
    assert bench.json("verify").items() >= {"recomputed": 12, "problems": []}.items()
    np.save(bench.store / "tasks/custom/t/group-split.npy", np.arange(199, dtype=np.int32))
    assert "group-split.npy" in bench.json("verify", code=1)["problems"][0]["path"]


def test_other_groups_make_only_their_own_results_stale(bench):
    def add(**options):
        return tab_bench.import_table(visits(), "y", name="t", drop=["patient", "b"], store=bench.store, **options)

    add(group="patient")
    configs = [RunConfig(1, split_type="group-split"), RunConfig(1, split_type="random-split")]
    assert [bench.run("c", "constant", config=config).done for config in configs] == [1, 1]
    before = snapshot(bench.store)
    assert (add().split_types, snapshot(bench.store)) == (["random-split", "group-split"], before)
    add(group="day", replace=True)
    with pytest.raises(ConfigDriftError):
        bench.run("c", "constant", config=configs[0])


def test_a_test_file_and_a_column_give_the_same_default_split(bench):
    bench.write("train.csv", "code,day,y\n007,31/01/2024,a\nx,01/02/2024,b\nx,01/02/2024,\n007,02/02/2024,a\nx,,b\n")
    bench.write("test.csv", "Y;code;day\nb;007;03/02/2024\na;8;04/02/2024\n")
    rows = "007,2024-01-31,a,0\n007,2024-02-03,b,1\nx,2024-02-01,b,0\n007,2024-02-02,a,0\n8,2024-02-04,a,1\nx,,b,0\n"
    bench.write("both.csv", "code,day,y,held\n" + rows)
    bench.cli("import", "file", "train.csv", "--test", "test.csv", "--target", "y")
    assert "--test-value" in bench.refused("import", "file", "both.csv", "--split-column", "held", "--target", "y")
    bench.cli("import", "file", "both.csv", "--split-column", "held", "--test-value", "1", "--target", "y")
    by_file, by_column = (TaskDescription("custom", name).load_info(bench.paths) for name in ("train", "both"))
    assert (by_file.array_digests, by_file.default_split_idx) == (by_column.array_digests, by_column.default_split_idx)
    assert bench.json("export", "splits", "train", "--split-type", "default-split")["test"] == [4, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "colour"}, "column of groups is empty in"),
        ({"time": "colour"}, "neither dates nor numbers"),
        ({"group": "y"}, "cannot be dropped, nor tell the splits"),
        ({"test_value": "x"}, "--split-column"),
        ({"grup": "a"}, "nearest is 'group'"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(bench, options, message):
    with pytest.raises(InputError, match=message):
        tab_bench.import_table(visits(), "y", name="t", store=bench.store, **options)


def test_too_few_groups_and_an_absent_split_are_refused_before_a_run(bench):
    tab_bench.import_table(visits(20), "y", name="t", group="patient", store=bench.store)
    run = ["run", "--algs", "constant", "--split-type"]
    assert "too few groups for a test set and 4 folds" in bench.refused(*run, "group-split", "--folds", "4")
    assert "without a time split" in bench.refused(*run, "time-split")
