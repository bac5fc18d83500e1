"""An option that is accepted and does nothing is pointed out."""

import warnings

import pytest
from helpers import table

import tab_bench
from tab_bench.errors import TabBenchWarning
from tab_bench.run.task_execution import RunConfig


def idle(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TabBenchWarning)
        action()
    return [str(warning.message) for warning in caught if "no effect" in str(warning.message)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"n_cv": 3, "train_fraction": 0.5}, ["train_fraction has no effect with 3 folds."]),
        (
            {"split_type": "default-split", "max_test_samples": 5},
            ["max_test_samples has no effect with the default-split."],
        ),
        ({"val_metric": "mae"}, ["val_metric: mae fits none of these tasks, so it has no effect."]),
        ({"metrics": ["brier", "mae"]}, ["metrics: mae fits none of these tasks, so it has no effect."]),
        ({"train_fraction": 0.5}, ["train_fraction has no effect with the default-split."]),
        ({"split_type": "random-split", "train_fraction": 0.5, "max_test_samples": 5}, []),
        ({"val_metric": "brier", "metrics": ["brier"]}, []),
        ({"n_cv": 3, "split_type": "default-split"}, []),
    ],
)
def test_settings_of_a_run(bench, settings, expected):
    frame = table().assign(part=["train", "train", "test"] * 40)
    tab_bench.import_table(frame, "y", name="t", split_column="part", store=bench.store)
    assert idle(lambda: bench.manager("a", "constant", config=RunConfig(1, **settings))) == expected


@pytest.mark.parametrize(
    ("name", "writer", "expected"),
    [
        ("t.csv", "to_csv", ["--sheet"]),
        ("t.xlsx", "to_excel", ["--encoding", "--separator"]),
        ("t.parquet", "to_parquet", ["--encoding", "--separator", "--sheet"]),
    ],
)
def test_options_for_another_format(bench, name, writer, expected):
    getattr(table(n=20), writer)(path := bench.folder / name, index=False)
    options = {"encoding": "utf-8", "separator": ",", "sheet": "Sheet1"}
    found = idle(lambda: tab_bench.import_table(path, "y", store=bench.store, **options))
    assert [message.removeprefix(f"{path}: ").split()[0] for message in found] == expected


def test_a_metric_to_add_that_fits_no_task(bench):
    bench.add()
    bench.run("a", "constant")
    with pytest.warns(TabBenchWarning, match="mae fits none of these tasks"):
        assert tab_bench.rescore(["mae"], bench.store).changed == 0


def test_a_dataframe_has_no_header_to_do_without(bench):
    (message,) = idle(lambda: tab_bench.import_table(table(), "y", name="t", header=False, store=bench.store))
    assert "--no-header" in message
