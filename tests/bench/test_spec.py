"""A spec file, flags and keywords check the same things, and say so in the same words."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import Bench, snapshot, table

import tab_bench
from tab_bench import InputError, TabBenchWarning
from tab_bench.errors import unknown
from tab_bench.run.task_execution import Limits, RunConfig
from tab_bench.spec import AlgSpec, Spec

PUBLISHED = pd.DataFrame({"method": ["a", "b"], "task": "t", "split": 0, "error": [0.1, 0.2]})


@pytest.fixture(scope="module")
def ready(tmp_path_factory):
    """Shared by tests that must not change it."""
    bench = Bench(tmp_path_factory.mktemp("ready"))
    bench.add()
    bench.run("a", "constant"), bench.run("b", "constant")
    PUBLISHED.to_csv(bench.folder / "published.csv", index=False)
    return bench


def refusal(bench, call, *args, **keywords):
    before = snapshot(bench.store)
    with pytest.raises(InputError) as caught:
        call(*args, store=bench.store, **keywords)
    assert snapshot(bench.store) == before
    return str(caught.value)


@pytest.mark.parametrize(
    ("in_file", "flags", "keywords", "cause"),
    [
        ({"protocol": {"n_tt_splits": 0}}, "--splits 0", {"n_splits": 0}, "from 1 to 100,000, got 0."),
        ({"protocol": {"n_tt_splits": 2.5}}, "--splits 2.5", {"n_splits": 2.5}, "from 1 to 100,000, got 2.5."),
        ({"protocol": {"n_cv": "many"}}, "--folds many", {"n_folds": "many"}, "from 1 to 1,000, got 'many'."),
        ({"protocol": {"split_type": "grup"}}, "--split-type grup", {"split_type": "grup"}, "split type 'grup'"),
        ({"val_metric": "brer"}, "--val-metric brer", {"val_metric": "brer"}, "The nearest is 'brier'."),
        ({"limits": {"threads": -1}}, "--threads -1", {"limits": {"threads": -1}}, "from 1 to 4,096, got -1."),
        ({"limits": {"time": "soon"}}, "--time-limit soon", {"limits": {"time": "soon"}}, "'soon' is not a time"),
        ({"limits": {"memory": "8"}}, "--memory-limit 8", {"limits": {"memory": "8"}}, "'8' is under 1MB"),
        ({"tasks": "nothing"}, "--tasks nothing", {"tasks": "nothing"}, "'nothing'"),
        ({"tasks": []}, None, {"tasks": []}, "tasks is an empty list"),
        ({"limits": {"thread": 2}}, None, {"limits": {"thread": 2}}, "unknown key 'thread' under limits."),
        ({"limits": {"gpu": True}}, None, {"limits": {"gpu": True}}, "a share of one device"),
        ({"limits": "30m"}, None, {"limits": "30m"}, "`key: value` pairs"),
        (None, "--workers -3", {"workers": -3}, "workers must be a whole number of at least 0, got -3."),
        (None, "--workers 1 --ray auto", {"workers": 1, "ray": "auto"}, "does not go with it"),
        (None, "--rerun --keep-results", {"rerun": True, "keep_results": True}, "Give one of the two."),
    ],
)
def test_each_spelling_refuses_the_same(ready, tmp_path, in_file, flags, keywords, cause):
    assert cause in refusal(ready, tab_bench.benchmark, ["constant"], **keywords)
    assert cause in refusal(ready, tab_bench.race, "a", "b", **keywords)
    if flags:
        assert cause in ready.refused("run", "--algs", "constant", *flags.split())
        assert cause in ready.refused("race", "a", *flags.split())
    if in_file:
        (spec := tmp_path / "spec.yaml").write_text(yaml.dump({"algs": {"a": "constant"}, **in_file}))
        assert cause in ready.refused("run", spec)
        assert cause in ready.refused("race", "a", "--spec", spec)


def test_an_error_names_the_option_as_it_was_typed(ready, tmp_path):
    (spec := tmp_path / "spec.yaml").write_text("protocol: {n_cv: 0}")
    assert "spec.yaml: n_cv must be" in ready.refused("run", spec)
    assert "error: --folds must be" in ready.refused("run", "--folds", 0)
    assert "error: --folds must be" in ready.refused("leaderboard", "--folds", 0)
    assert refusal(ready, tab_bench.benchmark, ["constant"], n_folds=0).startswith("n_folds must be")


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--workers 2", {"workers": 2}),
        ("--folds 3", {"n_folds": 3}),
        ("--retry", {"retry": True}),
        ("--time-limit 1h", {"limits": {"time": "1h"}}),
        ("--metric brier", {"metric": "brier"}),
    ],
)
def test_a_replay_takes_no_option_for_jobs(ready, flags, keywords):
    said = ready.refused("race", "a", "--from", "published.csv", *flags.split())
    assert f"{flags.split()[0]} is for a race on a store" in said
    assert "is for a race on a store" in refusal(ready, tab_bench.race, "a", results=PUBLISHED, **keywords)


def test_a_replay_checks_its_workers_too(ready):
    assert "at least 0" in refusal(ready, tab_bench.race, "a", results=PUBLISHED, workers=-3)


@pytest.mark.parametrize(
    ("call", "arguments", "option"),
    [
        ("race", ["a"], "against"),
        *(("leaderboard", [], option) for option in ("tasks", "algs", "tags", "task_types")),
        ("compare", ["a", "b"], "tasks"),
        ("report", [], "algs"),
        ("rescore", ["brier"], "tasks"),
        ("rescore", ["brier"], "algs"),
        ("check_data", [], "tasks"),
    ],
)
def test_an_empty_list_never_chooses_all(ready, call, arguments, option):
    assert f"{option} is an empty list" in refusal(ready, getattr(tab_bench, call), *arguments, **{option: []})


@pytest.mark.parametrize(
    ("call", "arguments", "option"),
    [
        ("benchmark", [{"a": "constant"}], "rerun"),
        ("race", ["a"], "family_wise"),
        ("leaderboard", [], "average_splits"),
        ("import_table", [table(seed=1), "y"], "replace"),
    ],
)
def test_the_word_no_does_not_count_as_true(ready, call, arguments, option):
    said = refusal(ready, getattr(tab_bench, call), *arguments, **{option: "no"})
    assert f"{option} must be true or false" in said


def test_two_algorithms_cannot_share_a_name(ready, tmp_path):
    (spec := tmp_path / "spec.yaml").write_text("algs: {rf: {search: {n: 1}}, rf_step-0: knn}")
    algs = {"rf": tab_bench.Search("rf", n=1), "rf_step-0": "knn"}
    assert "called 'rf_step-0'" in ready.refused("run", spec)
    assert "called 'rf_step-0'" in refusal(ready, tab_bench.benchmark, algs)
    assert "called 'x'" in ready.refused("run", "--algs", "x=rf", "x=knn")
    assert "called 'x'" in refusal(ready, tab_bench.race, {"x": "rf"}, {"x": "knn", "y": "knn"})


def test_a_misspelt_keyword_gets_the_nearest(ready):
    assert "The nearest is 'n_splits'" in refusal(ready, tab_bench.benchmark, ["constant"], n_split=2)


def test_numpy_values_count_as_plain_ones():
    config = RunConfig(np.int64(3), trainval_fraction=np.float32(0.5), save_y_pred=np.True_, metrics=np.array(["mae"]))
    assert config == RunConfig(3, trainval_fraction=0.5, save_y_pred=True, metrics=["mae"])
    assert type(config.n_tt_splits) is int
    for bad in ({"threads": True}, {"gpu": float("nan")}):
        with pytest.raises(InputError, match=next(iter(bad))):
            Limits(**bad)


def test_flags_may_mend_what_holds_between_a_files_settings(tmp_path):
    (path := tmp_path / "spec.yaml").write_text("{protocol: {min_split_idx: 15}, algs: {rf: {limits: {threads: 2}}}}")
    spec = Spec.read(path).overridden(tasks=None, val_metric=None, protocol={"n_tt_splits": 20}, limits={"threads": 4})
    assert (spec.run_config().min_split_idx, spec.limits, spec.algs["rf"].limits) == (15, {"threads": 4}, {})


def test_a_new_key_of_an_entry_is_one_field(tmp_path):
    from tab_bench.options import Count

    @dataclasses.dataclass(frozen=True)
    class WithSeeds(AlgSpec):
        seeds: Count = 1

    assert WithSeeds.read("rf", {"seeds": 3}, tmp_path).seeds == 3
    with pytest.raises(InputError, match="seeds must be a whole number of at least 1, got 0"):
        WithSeeds.read("rf", {"seeds": 0}, tmp_path)


def test_python_callers_are_told_the_keyword_of_a_flag(ready, bench):
    said = refusal(ready, tab_bench.leaderboard, missing="baseline")
    assert "--baseline" in said and "baseline=" in said
    assert "baseline=" not in ready.refused("leaderboard", "--missing", "baseline")
    with pytest.warns(TabBenchWarning, match="--drop.*drop="):
        tab_bench.import_table(table().assign(id=range(120)), "y", name="t", store=bench.store)
    assert "drop=" not in bench.cli("check").stdout


@pytest.mark.parametrize(
    ("typed", "choices", "nearest"),
    [
        ("lgmb", ["lgbm", "xgb"], "lgbm"),
        ("CHRUN", ["custom/churn", "custom/iris"], "custom/churn"),
        ("uci/irs", ["custom/iris", "uci/iris"], "uci/iris"),
        ("grid", ["group", "model"], None),
        ("seeds", ["steps", "search"], None),
        ("roc_auc", ["ce_unif", "1-auc_ovr"], None),
        ("custom/abc", ["custom/xyz", "custom/iris"], None),
    ],
)
def test_only_a_near_name_is_suggested(typed, choices, nearest):
    said = str(unknown("name", typed, choices))
    assert f"nearest is {nearest!r}" in said if nearest else "nearest" not in said
    assert all(choice in said for choice in choices)


def test_of_many_choices_only_some_are_listed():
    assert "and 970 more" in str(unknown("task", "zebra", range(1000)))
