"""The public API as lines of text. `python surface.py` adds what is new to public_api.txt, and removes nothing."""

import dataclasses
import importlib
import inspect
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from helpers import Bench, table
from sample_store import RACE, READINGS, with_first_defaults

import tab_bench
from tab_bench.cli import abxpy
from tab_bench.cli.main import build_parser
from tab_bench.importers.options import ReadOptions, Roles
from tab_bench.scores.selection import Selection

PROMISED = Path(__file__).with_name("public_api.txt")
_FOLDERS = "base algs tasks task_collections results result_summaries eval plots tmp uci_download resources times"
_FOLDERS += " task_source tasks_task results_alg_task summary_alg_task results_alg_task_split from_env_variables"
# For each module, its public names. `Class:a,b` also promises those attributes.
NAMES = {
    "tab_bench": " ".join(tab_bench.__all__) + " AlgWrapper:of,fingerprint",
    "tab_bench.abx": "Task:zerospeech score compare pack Representation "
    "Result:interval,collapse,cells,details,confusions,write_cells,write_confusions,plot_confusions",
    "tab_bench.abx.abxpy": "Task:print_stats,generate_triplets compute_distances score analyze dtw cosine_distance "
    "kl_divergence js_divergence hellinger_distance",
    "tab_bench.data.paths": "Paths:" + _FOLDERS.replace(" ", ","),
    "tab_bench.data.tasks": "TaskDescription:load_info,load_task,exists_task,to_dict,from_dict Task:save "
    "TaskInfo:task_type,get_n_classes,load_task,load,from_ds TaskCollection:save,load_infos,from_name,from_source",
    "tab_bench.data.common": "SplitType:RANDOM,DEFAULT TaskSource:CUSTOM",
    "tab_bench.data.import_tasks": "PandasTask:remove_missing_cont,deduplicate,"
    "subsample,normalize_regression_y,get_task",
    "tab_bench.run.task_execution": "TabBenchJobManager:add_jobs,run_jobs RunConfig AlgWrapper Limits "
    "RunReport:to_dict LocalExecutor RayExecutor run_alg_selection",
    "tab_bench.run.results": "ResultManager:add_results,save,load save_summaries",
    "tab_bench.run.task_execution.results": "ResultManager save_summaries",
    "tab_models.alg_interfaces.alg_interfaces": "FitContext:is_out_of_time "
    "AlgInterface:fit,accepts,takes_weights,check,merge_fit_params,version,libraries,uses_validation",
    "tab_models.estimators": "TabClassifier:fit,predict,predict_proba TabRegressor:fit,predict",
    "tab_models.data.preprocessing": "Encoder",
    "tab_models.metrics": "score",
    "tab_models.data.data": "DictDataset:to_df,get_n_classes,x_cont,x_cat,y TensorInfo:get_n_features,get_cat_sizes "
    "TaskType:CLASSIFICATION,REGRESSION",
}
_OPTIONS = {"leaderboard compare report": [Selection], "import_table": [ReadOptions, Roles]}
_RETURNED = {
    "leaderboard": "algs verdict warnings notes incomplete missing filled cut_short metric n_tasks to_frame to_latex "
    "to_dict measures win_rates tests portfolio",
    "race": "verdicts guarantee warnings jobs_run jobs_saved failed to_list",
    "rescore": "changed unchanged left_out",
}
_ABX = "phones.item features --frequency 10 --on phone --across speaker"
COMMANDS = [
    *READINGS,
    RACE,
    "run failing.yaml",
    "run plain.yaml --dry-run --splits 3",
    "times plain.yaml --algs constant",
    "leaderboard --tasks tables --without sleeps tree --show tabarena pytabkit tests",
    "verify",
    "rescore --metric mae",
    "export results --out results.csv",
    "export scores --out scores.csv",
    f"abx score {_ABX}",
    f"abx compare {_ABX.replace('features', 'features features')}",
    "abx pack features packed.features --frequency 10",
    "import file new.csv --target y",
    "algs tag lgbm paper",
    "algs copy constant --as twin",
    "algs rename twin other",
    "algs remove other --yes",
]
_BY_USERS_NAMES = {"params", "incomplete", "incomplete_reasons", "filled", "cut_short", "left_out", "metric"}


def _signature(name, function):
    """A call that works today needs the same places, names and defaults, and no further required argument."""
    parameters = [own for own in inspect.signature(function).parameters.values() if own.name != "self"]
    named = [own for own in parameters if own.kind not in (own.VAR_KEYWORD, own.VAR_POSITIONAL)]
    yield f"{name} needs ({', '.join(own.name for own in named if own.default is own.empty)})"
    for place, own in enumerate(named):
        is_plain = isinstance(own.default, str | int | float | None)
        yield f"{name}({own.name}{f'={own.default!r}' * is_plain})" + f" at {place}" * (own.kind != own.KEYWORD_ONLY)


def python_lines():
    for module, names in NAMES.items():
        for entry in names.split():
            name, _, attributes = entry.partition(":")
            value = getattr(importlib.import_module(module), name)
            members = {f"{name}.{own}": getattr(value, own) for own in attributes.split(",") if own}
            for label, own in {name: value, **members}.items():
                yield f"{module}.{label}"
                if callable(own) and not (isinstance(own, type) and issubclass(own, Exception)):
                    yield from _signature(f"{module}.{label}", own)
    for functions, classes in _OPTIONS.items():
        fields = [field.name for own in classes for field in dataclasses.fields(own)]
        yield from (f"tab_bench.{function}({field})" for function in functions.split() for field in fields)


def flag_lines(parser):
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                yield from flag_lines(command)
        else:
            for flag in action.option_strings or [(action.metavar or action.dest).upper()]:
                default = "" if action.default in (None, False, "==SUPPRESS==") else f" = {action.default}"
                yield f"{parser.prog} {flag}{default}" + " (required)" * (action.required and flag.startswith("-"))
                yield from (f"{parser.prog} {flag} {choice}" for choice in action.choices or ())


def _keys(value, path):
    if isinstance(value, list):
        for own in value:
            yield from _keys(own, f"{path}[]")
    elif isinstance(value, dict):
        for key, own in value.items():
            key = "NAME" if path.endswith((".tabarena", ".pytabkit")) else key
            yield f"{path}.{key}"
            yield from () if key in _BY_USERS_NAMES else _keys(own, f"{path}.{key}")


def output_lines(folder):
    shutil.unpack_archive(PROMISED.with_name("store_v1.tar.xz"), folder, filter="data")
    bench = Bench(folder)
    table().to_csv(folder / "new.csv", index=False)
    for line in COMMANDS:
        words = with_first_defaults(line)
        name = " ".join(words[: 2 if words[0] in ("abx", "algs", "export", "import") else 1])
        yield from _keys(bench.json(*words, code=int("failing" in line)), f"tab-bench {name} --json: ")
    for name in ("results", "scores"):
        header = (folder / f"{name}.csv").read_text().splitlines()[0]
        yield from (f"tab-bench export {name}: column {column}" for column in header.split(","))
    returned = {
        "leaderboard": tab_bench.leaderboard(bench.store),
        "race": tab_bench.race("linear", "constant", store=bench.store, progress=False),
        "rescore": tab_bench.rescore("mae", bench.store),
    }
    for name, value in returned.items():
        yield from (f"tab_bench.{name}().{own}" for own in _RETURNED[name].split() if hasattr(value, own))


def surface(folder):
    parsers = [
        build_parser(),
        abxpy.task_parser(),
        abxpy.distance_parser(),
        abxpy.score_parser(),
        abxpy.analyze_parser(),
    ]
    return {*python_lines(), *(line for parser in parsers for line in flag_lines(parser)), *output_lines(folder)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = surface(Path(scratch)) | set(PROMISED.read_text().splitlines())
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(lines)))
