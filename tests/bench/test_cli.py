import re

import pytest
import yaml
from helpers import Bench, table

from tab_bench.cli.main import build_parser
from tab_models.registry import BUILTIN_MODELS


def commands_of(parser):
    for command in parser._commands.choices.values() if parser._commands else ():
        yield command
        yield from commands_of(command)


COMMANDS = {command.prog.removeprefix("tab-bench "): command for command in commands_of(build_parser())}


@pytest.fixture(scope="module")
def ready(tmp_path_factory):
    """Shared by tests that must not change it."""
    bench = Bench(tmp_path_factory.mktemp("ready"))
    bench.add("churn"), bench.add("tiny", n=6)
    bench.run("constant", "constant", tasks="churn")
    bench.run("other", "constant", tasks="churn")
    table().to_csv(bench.folder / "churn.csv", index=False)
    bench.write("one.csv", "x,y\n1,a\n2,a\n")
    bench.write("mine.py", "class Net:\n    def __init__(self, depth=1): ...\n")
    bench.write("exits.py", "raise SystemExit(0)")
    bench.write("broken.py", "1 / 0")
    return bench


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example(bench, command):
    assert f"example:\n  tab-bench {command}" in bench.cli(*command.split(), "--help").stdout


def test_every_argument_is_explained():
    unexplained = [
        (name, action.dest)
        for name, command in COMMANDS.items()
        for action in command._actions
        if action is not command._commands and (action.help or "default:").startswith("default:")
    ]
    assert unexplained == []


def test_the_help_lists_every_builtin_model(bench):
    assert ",".join(BUILTIN_MODELS) in re.sub(r"\s", "", bench.cli("run", "--help").stdout)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("leaderbord", "nearest is 'leaderboard'"),
        ("run --split 3", "nearest is '--splits'"),
        ("run --splits 0", "--splits must be a whole number"),
        ("import file chrun.csv --target y", "nearest is 'churn.csv'"),
        ("import file . --name x --target y", "a folder"),
        ("import file churn.csv --target color", "nearest is 'colour'"),
        ("import file churn.csv --target y --drop color", "nearest is 'colour'"),
        ("import file churn.csv --target colour --task-type regression", "needs numbers"),
        ("import file churn.csv --target y --name ../x", "cannot name a task"),
        ("import file one.csv --target y", "one class"),
        ("import file churn.csv --target y --categorical a --numeric A", "both categorical and numeric"),
        ("compare constant other --without other", "among those that --algs, --without and --tag choose"),
        ("import index churn.csv", "unknown column 'name'"),
        ("run --algs constant --tasks custom/chrun", "nearest is 'custom/churn'"),
        ("run --algs lgmb", "nearest is 'lgbm'"),
        ("run --algs x=mine:Nett", "nearest is 'Net'"),
        ("run --algs x=mine:Net", "needs fit()"),
        ("run --algs x=broken:Net", "ZeroDivisionError"),
        ("run --algs x=exits:Net", "main guard"),
        ("run --algs x=absent:Net", "No module named 'absent'"),
        ("run --algs ../x=constant", "cannot name an algorithm"),
        ("run --algs knn --folds 10", "custom/tiny is too small"),
        ("run --algs knn --split-type default-split", "without a default split"),
        ("run --algs knn --split-type random", "nearest is 'random-split'"),
        ("run --algs knn --val-metric brer", "nearest is 'brier'"),
        ("run --algs knn --time-limit soon", "not a time limit"),
        ("run --algs knn --memory-limit 8", "with a unit"),
        ("run absent.yaml", "no such file"),
        ("leaderboard --algs konstant", "nearest is 'constant'"),
        ("leaderboard --tasks tiny", "no results to rank"),
        ("leaderboard --metric brier --metric ece", "--metric is given twice"),
        ("leaderboard --metric binary=brier --metric binary=ece", "names a task type twice"),
        ("leaderboard --best-of best constant --best-of best other", "the same name"),
        ("export results --tasks tiny --out none.csv", "no results to export"),
        ("rescore --tasks tiny --metric brier", "no results on tables to rescore"),
        ("leaderboard --store nowhere", "there is no store"),
        ("status --store churn.csv", "is a file"),
        ("export splits custom/*", "names 2 tasks"),
        ("export results --out store", "this is a folder"),
    ],
)
def test_bad_input_gets_one_line(ready, command, message):
    assert message in ready.refused(*command.split())


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("protocoll: {}", "nearest is 'protocol'"),
        ("protocol: {n_splits: 2}", "nearest is 'n_tt_splits'"),
        ("protocol: {n_tt_splits: 2.5}", "whole number"),
        ("protocol: {trainval_fraction: 80}", "between 0 and 1"),
        ("protocol: {save_y_pred: maybe}", "true or false"),
        ("limits: {thread: 2}", "nearest is 'threads'"),
        ("algs: {a: {modle: rf}}", "nearest is 'model'"),
        ("algs: {a: {params: {}}}", "needs a model"),
        ("algs: {ok: constant, a: {model: lgbm, params: {n_estimatorz: 5}}}", "nearest is 'n_estimators'"),
        ("algs: {a: {model: 'mine:Net', params: {dept: 5}}}", "nearest is 'depth'"),
        ("algs:\n  a: rf\n  a: knn", "line 3: the key 'a' is given twice"),
        ("algs: [rf", "not valid YAML"),
        ("algs: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("- rf", "expected `key: value` pairs"),
        ("{tasks: [], algs: {a: rf}}", "tasks is an empty list"),
        ("", "lists no algorithm"),
    ],
)
def test_a_bad_spec_gets_one_line(ready, tmp_path, spec, message):
    assert message in ready.refused("run", ready.write(f"{tmp_path.name}.yaml", spec))


def test_a_spec_finds_its_modules_reads_values_as_meant_and_yields_to_flags(bench):
    bench.add("a"), bench.add("b")
    bench.write(
        "study/mine.py",
        "class Net:\n  def __init__(self, **p): ...\n  def fit(self, x, y): ...\n"
        "  def predict(self, x): return [0] * len(x)",
    )
    spec = """
        tasks: custom/a
        protocol: {n_tt_splits: 5, n_cv: 2, save_y_pred: false}
        val_metric: brier
        algs:
          net: {model: "mine:Net", params: {lr: 1e-3, mode: no, at: 1:30, id: 007, cap: None}, tags: [mine]}
          boost: {model: lgbm, params: {n_estimators: 2}, val_metric: cross_entropy}
          other: {model: lgbm, params: {n_estimators: 3}}
          unused: rf
    """
    flags = ["--splits", "1", "--algs", "net", "bo*", "other", "--tasks", "b", "--workers", "1"]
    assert bench.json("run", bench.write("study/spec.yaml", spec), *flags)["done"] == 3
    config = yaml.safe_load((bench.store / "algs/net/extended_config.yaml").read_text())
    assert config.items() >= {"lr": 0.001, "mode": "no", "at": "1:30", "id": "007", "cap": None}.items()
    assert [bench.record(alg, "b", n_cv=2)["protocol"]["val_metric"] for alg in ("boost", "other")] == [
        "cross_entropy",
        "brier",
    ]
    assert not list(bench.store.rglob("*.npz"))


def test_metrics_for_task_types_add_up(ready):
    assert ready.json("leaderboard", "--metric", "binary=brier", "--metric", "regression=mae")["metric"] == "brier"


def test_a_warning_is_shown_once(bench):
    bench.add()
    done = bench.cli("run", "--algs", "knn", "--splits", "3", "--workers", "0", "--time-limit", "1h")
    assert done.stderr.count("not enforced") == 1


def test_a_missing_extra_names_the_install_command(ready):
    hidden = "import sys; sys.modules['xgboost'] = None; from tab_bench.cli.main import main; sys.exit(main())"
    assert 'pip install ".[gbdt]"' in ready.python("-c", hidden, "run", "--algs", "xgb", code=2).stderr


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", "scipy pandas"),
        ("status", "scipy pandas"),
        ("leaderboard", "sklearn"),
        ("run --algs lgbm rf --dry-run", "pandas sklearn lightgbm"),
    ],
)
def test_commands_import_only_what_they_need(ready, command, unwanted):
    imported = re.findall(r"\| +(\w+)", ready.python("-X", "importtime", "-m", "tab_bench", *command.split()).stderr)
    assert "tab_bench" in imported
    assert set(imported).isdisjoint(unwanted.split())


@pytest.mark.slow
def test_the_demo_prints_a_leaderboard_and_writes_its_report(bench):
    done = bench.cli("demo", "--workers", 0)
    lines = done.stdout.splitlines()
    assert lines[0].endswith(str(bench.store / "plots/index.html"))
    assert any("on 5 tasks, with 25 splits" in line for line in lines)
    assert lines[-2].startswith("linear ranks first") and lines[-2].endswith("It is better than constant.")
    assert "warning" not in (done.stdout + done.stderr).lower()
    assert "extra-trees" in (bench.store / "plots/index.html").read_text()
