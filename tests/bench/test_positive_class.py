import numpy as np
import pandas as pd
import pytest
from helpers import table

import tab_bench
from tab_bench.errors import InputError


def imported(bench, y, **options):
    frame = pd.DataFrame({"x": np.arange(len(y)) % 7 / 2, "y": y})
    return tab_bench.import_table(frame, "y", name="t", store=bench.store, **options)


def positive_label(bench, info):
    ds = info.load_task(bench.paths).ds
    return ds.names.labels[ds.positive_class]


@pytest.mark.parametrize(
    ("y", "positive", "expected"),
    [
        (["bad"] * 10 + ["good"] * 30, None, "bad"),
        (["no"] * 30 + ["yes"] * 10, None, "yes"),
        (["no", "yes"] * 20, None, "yes"),
        (["bad"] * 10 + ["good"] * 30, "Good", "good"),
        ([0] * 30 + [1] * 10, 0, 0),
        ([0.0] * 30 + [1.0] * 10, "0", 0),
        ([False] * 30 + [True] * 10, "FALSE", False),
    ],
)
def test_the_positive_class_is_the_named_or_the_rarer_one(bench, y, positive, expected):
    assert positive_label(bench, imported(bench, y, positive=positive)) == expected


def test_a_part_of_the_rows_keeps_the_positive_class(bench):
    ds = imported(bench, ["bad"] * 10 + ["good"] * 30).load_task(bench.paths, with_names=False).ds
    assert ds.take(np.arange(12)).positive_class == 0


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_only_two_classes_have_a_positive_one(bench, kind):
    assert bench.add(kind=kind).load_task(bench.paths).ds.positive_class is None
    with pytest.raises(InputError, match="two classes"):
        tab_bench.import_table(table(kind), "y", name="other", positive=1, store=bench.store)


def test_an_unknown_label_is_refused_with_the_known_ones(bench):
    with pytest.raises(InputError, match=r"'maybe'.*no, yes"):
        imported(bench, ["no", "yes"] * 20, positive="maybe")


def test_another_positive_class_keeps_the_results_and_lasts(bench):
    table().to_csv(bench.folder / "t.csv", index=False)
    command = ("import", "file", "t.csv", "--target", "y")
    assert "Positive class: yes" in bench.cli(*command, "--positive", "yes").stdout
    bench.run("lin", "linear")
    assert "Positive class: no" in bench.cli(*command, "--positive", "no").stdout
    assert bench.run("lin", "linear").skipped == 2

    bench.write("index.csv", "name,file,target,task_type,positive\nt,t.csv,y,binary,yes\n")
    assert "Positive class: yes" in bench.cli("import", "index", "index.csv").stdout
    for label in ("no", "yes"):
        bench.cli(*command, "--positive", label)
        assert f"Positive class: {label}" in bench.cli(*command).stdout
