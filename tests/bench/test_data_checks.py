import numpy as np
import pandas as pd
import pytest
from helpers import snapshot, table

import tab_bench
from tab_bench.errors import TabBenchWarning


def found(bench, frame, **options):
    info = tab_bench.import_table(frame, "y", name="t", store=bench.store, **options)
    assert info.n_samples == len(frame)
    return [(finding.check, finding.names) for finding in tab_bench.check_data(bench.store)["custom/t"]]


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_a_sound_table_has_no_warning(bench, kind):
    frame = table(kind, 300).assign(day=pd.date_range("2024-01-01", periods=300), age=np.arange(300) * 7 % 60)
    assert found(bench, frame) == []


@pytest.mark.parametrize(
    ("kind", "change", "expected"),
    [
        ("binary", lambda t: t.assign(n=np.random.default_rng(0).permutation(len(t))), [("id", ["n"])]),
        ("binary", lambda t: t.assign(n=[f"c{i}" for i in t.index]), [("id", ["n"])]),
        ("binary", lambda t: t.assign(customerID=t.index * 7919 % 10007), [("id", ["customerID"])]),
        ("binary", lambda t: t.sort_values("y").assign(n=range(len(t))), [("id", ["n"]), ("leak", ["n"])]),
        ("multiclass", lambda t: t.assign(n=t["y"].map({0: "x", 1: "z", 2: "w"})), [("leak", ["n"])]),
        ("binary", lambda t: t.assign(n=t["a"].where(t["y"] == "yes")), [("leak", ["n"])]),
        ("regression", lambda t: t.assign(n=np.exp(-t["y"])), [("leak", ["n"])]),
        ("regression", lambda t: t.assign(n=t["y"] - 5 * t["a"]), [("leak", ["a", "n"])]),
        ("binary", lambda t: pd.concat([t, t[:9]]), [("duplicates", [])]),
        ("binary", lambda t: pd.concat([t, t[:9]]).assign(n=range(309)), [("id", ["n"]), ("duplicates", [])]),
        ("binary", lambda t: t.assign(user_id=10**9 + t.index), [("id", ["user_id"])]),
        ("binary", lambda t: t.assign(n=3.5, c="same"), [("constant", ["n", "c"])]),
        ("binary", lambda t: t.assign(y=t["y"].mask(t.index < 3, "rare")), [("rare-class", ["y"])]),
    ],
)
def test_each_fault_is_named_with_its_column(bench, kind, change, expected):
    assert found(bench, change(table(kind, 300))) == expected


def test_test_rows_that_are_among_the_training_rows(bench):
    frame = pd.concat([table(n=2000).assign(part="train"), table(n=2000)[:10].assign(part="test")])
    with pytest.warns(TabBenchWarning, match="10 of the 10 given test rows are among the training rows"):
        assert found(bench, frame, split_column="part") == [("duplicates", [])]


def test_the_same_table_is_known_shuffled_and_is_warned_of_in_the_report(bench):
    bench.add("first"), bench.add("other", seed=1)
    table().sample(frac=1, random_state=0).assign(row=range(120)).to_csv(bench.folder / "again.csv", index=False)
    done = bench.cli("import", "file", "again.csv", "--target", "y", "--collection", "mine")
    assert "warning: custom/again: it is the same table as custom/first, or" in done.stderr
    assert [len(row["warnings"]) for row in bench.json("tasks")] == [2, 0, 0]
    arrays = {name: content for name, content in snapshot(bench.store).items() if name.endswith(".npy")}
    rows = bench.json("check", "--tasks", "first", "--folds", "50")
    assert [(row["check"], row["names"]) for row in rows] == [("rare-class", ["y"]), ("same-table", ["custom/again"])]
    assert snapshot(bench.store).items() >= arrays.items()
    bench.run("constant", "constant", tasks="mine")
    assert "column &#39;row&#39; looks like a row number" in tab_bench.report(bench.store).page.read_text()
