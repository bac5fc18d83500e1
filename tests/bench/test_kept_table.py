"""A task keeps the table that it was imported from."""

import dataclasses
import datetime
import decimal
import json

import numpy as np
import pandas as pd
import pytest
from helpers import snapshot, table
from sklearn.linear_model import Ridge

import tab_bench
from tab_bench.data.tasks import Task, TaskDescription, TaskInfo
from tab_bench.errors import ConfigDriftError, InputError, TabBenchWarning
from tab_models.alg_interfaces.alg_interfaces import AlgInterface
from tab_models.data.data import ColumnNames, DictDataset, TensorInfo

N = 60


def every_dtype():
    i = np.arange(N)
    return pd.DataFrame(
        {
            "account": 4_000_000_000_000_000_001 + i,
            "small": (i % 7).astype(np.int8),
            "single": np.sin(i).astype(np.float32),
            "gappy": pd.array([None, *i[1:] % 5], dtype="Int64"),
            "flag": i % 3 == 0,
            "when": pd.date_range("2024-03-30", periods=N, freq="h", tz="Europe/Oslo", unit="s"),
            "day": [datetime.date(2020, 1, 1) + datetime.timedelta(int(j)) for j in i],
            "took": pd.to_timedelta(i % 9, unit="s"),
            "size": pd.Categorical.from_codes(i % 2, ["small", "large", "unused"], ordered=True),
            "grade": pd.Categorical.from_codes(i % 3, [30, 10, 20], ordered=True),
            "zip": [f"0{1000 + j % 4}" for j in i],
            "note": pd.Series([f" note {j % 5} " for j in i], dtype=object),
            "price": [f"${j},878" for j in i + 1],
            "exact": [decimal.Decimal(int(j)) / 4 for j in i],
            "y": np.where(i % 2, "bad", "good"),
        }
    )


def test_a_dataframe_comes_back_as_it_was_given(bench):
    frame = every_dtype()
    tab_bench.import_table(frame, "y", name="t", store=bench.store)
    pd.testing.assert_frame_equal(frame, every_dtype())
    pd.testing.assert_frame_equal(tab_bench.load_table("t", bench.store), frame)


def test_columns_that_parquet_has_no_type_for_come_back_as_text(bench):
    frame = table().assign(mixed=[1, "a", 2.5] * 40, bins=lambda frame: pd.cut(frame["a"], [-9, 0, 9]))
    tab_bench.import_table(frame, "y", name="t", store=bench.store)
    kept = tab_bench.load_table("t", bench.store)
    assert kept["mixed"][:3].tolist() == ["1", "a", "2.5"]
    assert kept["bins"].cat.categories.tolist() == ["(-9, 0]", "(0, 9]"]


def test_a_file_gives_true_types_and_each_rows_place(bench):
    lines = ["id,when,price,site,part,w,y"]
    for i in range(12):
        target = "" if i in (3, 4, 9) else "ab"[i % 2]
        lines.append(f'{i},2024-01-02 0{i % 10}:30,"$1,{100 + i}",{i % 4},{"test" if i < 2 else "train"},{i},{target}')
    bench.write("t.csv", "\n".join(lines))
    roles = "--drop id --group site --split-column part --weight w"
    reply = bench.json("import", "file", "t.csv", "--target", "y", *roles.split())
    kept = tab_bench.load_table("t", bench.store)
    assert list(kept) == ["when", "price", "site", "part", "w", "y"]
    assert kept.index.tolist() == [2, 5, 6, 7, 8, 10, 11, 0, 1]  # the test rows are last
    assert kept["price"].tolist() == [1100 + i for i in kept.index]
    assert kept["site"].tolist() == [i % 4 for i in kept.index]
    assert kept["when"].dt.hour.tolist() == [i % 10 for i in kept.index]
    assert (reply["n_cont"], reply["n_cat"]) == (2, 0)
    assert any("4-5" in note and "10" in note for note in reply["dropped"])


def test_a_changed_table_file_is_noticed(bench):
    bench.add()
    path = bench.store / "tasks/custom/t/table.parquet"
    table(seed=1).to_parquet(path)
    assert "table.parquet" in bench.refused("run", "--algs", "linear")
    assert "table.parquet" in bench.cli("verify", code=1).stdout
    bench.add()
    pd.testing.assert_frame_equal(tab_bench.load_table("t", bench.store), table())


def test_importing_the_same_table_again_changes_nothing(bench):
    frame = every_dtype()
    tab_bench.import_table(frame, "y", name="t", store=bench.store)
    before = snapshot(bench.store)
    tab_bench.import_table(frame, "y", name="t", store=bench.store)
    assert snapshot(bench.store) == before


def test_a_column_with_very_many_levels_keeps_the_names_small(bench):
    frame = table(n=12_000).assign(key=[f"k{i}" for i in range(12_000)])
    tab_bench.import_table(frame, "y", name="t", store=bench.store)
    assert (bench.store / "tasks/custom/t/names.yaml").stat().st_size < 5000
    assert tab_bench.load_table("t", bench.store)["key"].equals(frame["key"])
    assert bench.run("linear", "linear").done == 2


@pytest.mark.parametrize(
    ("weights", "cause"),
    [([-1, 1], "data row 1, with -1"), ([1, np.nan], "data row 2"), ([0, 0], "all are 0"), (["a", "b"], "no numbers")],
)
def test_bad_weights_are_refused(bench, weights, cause):
    with pytest.raises(InputError, match=f"weights in 'w'.*{cause}"):
        tab_bench.import_table(table().assign(w=weights * 60), "y", name="t", weight="w", store=bench.store)


def test_other_weights_are_other_data(bench):
    frame = table().assign(w=[1, 2] * 60)
    tab_bench.import_table(frame, "y", name="t", drop="w", store=bench.store)
    bench.run("linear", "linear")
    with pytest.raises(InputError, match="--replace"):
        tab_bench.import_table(frame, "y", name="t", weight="w", store=bench.store)
    tab_bench.import_table(frame, "y", name="t", weight="w", store=bench.store, replace=True)
    with pytest.raises(ConfigDriftError, match="weights"):
        bench.run("linear", "linear")


@dataclasses.dataclass(frozen=True)
class Mean(AlgInterface):
    def fit(self, train, val, ctx):
        return Constant(float(train.y.mean()))


@dataclasses.dataclass
class Constant:
    value: float

    def predict(self, x):
        return np.full(len(x), self.value)


def store_as_arrays(bench, name, numbers, categories, y):
    """Write a task as imports did before they kept the table."""
    codes = {column: pd.Categorical(values) for column, values in categories.items()}
    levels = [coded.categories.tolist() for coded in codes.values()]
    names = ColumnNames([*numbers, *codes], list(numbers), list(codes), levels, "y", [], dict.fromkeys(codes, "text"))
    infos = {
        "x_cont": TensorInfo([len(numbers)]),
        "x_cat": TensorInfo(cat_sizes=[len(found) + 1 for found in levels]),
        "y": TensorInfo(cat_sizes=[0]),
    }
    x_cat = np.array([coded.codes + 1 for coded in codes.values()]).T
    ds = DictDataset({"x_cont": pd.DataFrame(numbers), "x_cat": x_cat, "y": y}, infos, names=names)
    Task(TaskInfo.from_ds(TaskDescription("custom", name), ds), ds).save(bench.paths)


def stale_algs(bench, task):
    stale = set()
    for name, model in (("linear", "linear"), ("mean", Mean()), ("ridge", Ridge())):
        try:
            assert bench.manager(name, model, tasks=task).pending() == []
        except ConfigDriftError:
            stale.add(name)
    ranked = bench.json("leaderboard", "--tasks", task)["algs"] if len(stale) < 3 else []
    assert {row["name"] for row in ranked} == {"linear", "mean", "ridge"} - stale
    return stale


RANDOM = np.random.default_rng(0).normal(size=(2, N))
DAYS = pd.date_range("2024-01-01", periods=N)
COLOURS = ["red", "green", "blue"] * 20
PRICES = [f"${i % 9}.50" for i in range(N)]


@pytest.mark.parametrize(
    ("column", "as_number", "stale"),
    [
        (RANDOM[0], RANDOM[0], {"ridge"}),
        (DAYS, 19723.0 + np.arange(N), {"linear", "mean", "ridge"}),
        (1_700_000_000 + np.arange(N), 1_700_000_000 + np.arange(N), {"linear", "mean", "ridge"}),
        (PRICES, None, {"linear", "mean", "ridge"}),
    ],
    ids=["plain", "dates", "offset", "amounts"],
)
def test_adding_the_table_makes_stale_only_the_results_whose_input_changes(bench, column, as_number, stale):
    numbers = {"a": RANDOM[1]} | ({} if as_number is None else {"x": as_number})
    categories = ({"x": column} if as_number is None else {}) | {"colour": COLOURS}
    y = RANDOM.sum(axis=0)
    store_as_arrays(bench, "t", numbers, categories, y)
    for name, model in (("linear", "linear"), ("mean", Mean()), ("ridge", Ridge())):
        bench.run(name, model)
    assert stale_algs(bench, "t") == set()
    assert list(tab_bench.load_table("t", bench.store)) == ["a", "x", "colour", "y"]

    frame = pd.DataFrame({"a": RANDOM[1], "x": column, "colour": COLOURS, "y": y})
    with pytest.raises(InputError, match="--replace"):
        tab_bench.import_table(frame.assign(a=RANDOM[0]), "y", name="t", store=bench.store)
    tab_bench.import_table(frame, "y", name="t", store=bench.store)
    pd.testing.assert_frame_equal(tab_bench.load_table("t", bench.store), frame)
    assert stale_algs(bench, "t") == stale


def test_a_renamed_column_makes_stale_only_the_models_that_can_see_it(bench):
    frame = table("regression")
    tab_bench.import_table(frame, "y", name="t", store=bench.store)
    for name, model in (("linear", "linear"), ("mean", Mean()), ("ridge", Ridge())):
        bench.run(name, model)
    with pytest.warns(TabBenchWarning, match="The old task is in"):
        tab_bench.import_table(frame.rename(columns={"a": "c"}), "y", name="t", store=bench.store)
    assert stale_algs(bench, "t") == {"mean", "ridge"}


def test_benchmark_adds_the_table_and_keeps_the_results_of_built_in_models(bench):
    y = RANDOM.sum(axis=0)
    store_as_arrays(bench, "t", {"a": RANDOM[1]}, {"colour": COLOURS}, y)
    bench.run("linear", "linear")
    before = json.dumps(bench.record("linear"))
    frame = pd.DataFrame({"a": RANDOM[1], "colour": COLOURS})
    algs = {"linear": "linear", "ridge": Ridge()}
    tab_bench.benchmark(algs, {"t": (frame, y)}, n_splits=2, store=bench.store, workers=0, progress=False)
    assert json.dumps(bench.record("linear")) == before
    assert tab_bench.load_table("t", bench.store)["a"].tolist() == RANDOM[1].tolist()


def test_results_of_pytabkit_do_not_count_on_a_task_with_weights(bench):
    tab_bench.import_table(table().assign(w=[1, 2] * 60), "y", name="t", weight="w", store=bench.store)
    for name in ("linear", "constant", "knn"):
        bench.run(name, name)
    for record in bench.store.glob("results/knn/**/run.json"):
        record.unlink()
    assert {row["name"] for row in bench.json("leaderboard")["algs"]} == {"linear", "constant"}
    with pytest.raises(ConfigDriftError, match="row weights"):
        bench.run("knn", "knn")
