"""The short way from Python: tables and models in, a leaderboard out."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from tab_bench.data.common import TaskSource, as_list, check_name
from tab_bench.data.metric_choice import MetricOption, builtin_fits, metrics_by_kind
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import Task, TaskDescription, TaskInfo, select_tasks
from tab_bench.errors import ConfigDriftError, InputError, about, unknown
from tab_bench.eval.leaderboard import Leaderboard, rank_store
from tab_bench.eval.scores import Selection
from tab_bench.fileio.packed import canonical
from tab_bench.run.algs import Algorithm, AlgWrapper
from tab_bench.run.config import DEFAULT_N_SPLITS, RunConfig, whole_number
from tab_bench.run.manager import TabBenchJobManager
from tab_bench.run.origin import differences

__all__ = ["AlgWrapper", "InputError", "benchmark", "import_table", "leaderboard"]

Store = str | os.PathLike[str] | Paths | None
Names = str | Iterable[str] | None


def benchmark(
    algs: Mapping[str, Any] | Iterable[str],
    tasks: Mapping[str, tuple[Any, Any]] | Names = None,
    *,
    n_splits: int = DEFAULT_N_SPLITS,
    n_folds: int = 1,
    store: Store = None,
    task_type: str | None = None,
    metric: MetricOption = None,
    val_metric: MetricOption = None,
    baseline: str | None = None,
    workers: int | None = None,
    rerun: bool = False,
    retry: bool = False,
    progress: bool = True,
) -> Leaderboard:
    """Run what the store lacks of these algorithms on these tasks, and rank them.

    `algs` maps names to estimators, built-in names or `AlgWrapper`s, or lists built-in names. `tasks` names stored
    tasks, or maps new names to `(X, y)` or `(DataFrame, "target column")`; `task_type` overrides the guess for those.
    """
    paths = _paths(store)
    if not isinstance(algs, Mapping | Iterable):
        raise InputError("algs must map names to models, as in {'mine': model}.")
    models = algs if isinstance(algs, Mapping) else {name: name for name in as_list(algs)}
    wrappers = {name: model if isinstance(model, AlgWrapper) else AlgWrapper(model) for name, model in models.items()}
    if not wrappers:
        raise InputError("there is no algorithm to run.")
    if baseline is not None and baseline not in wrappers:
        raise unknown("baseline", baseline, wrappers)
    config = _run_config(n_splits, n_folds, metric, val_metric)
    if isinstance(tasks, Mapping):
        new_tasks = [
            _task_from_pair(name, pair, task_type or _only_task_type(wrappers)) for name, pair in tasks.items()
        ]
        for name, wrapper in wrappers.items():  # so that a bad model leaves no task behind
            with about(check_name("an algorithm", name)):
                Algorithm.resolve(wrapper).model.check({task.task_info.task_type for task in new_tasks})
        infos = _import_for_run(paths, new_tasks, config, rerun)
    else:
        infos = [desc.load_info(paths) for desc in select_tasks(paths.require(), tasks)]
    manager = TabBenchJobManager(paths)
    for name, wrapper in wrappers.items():
        manager.add_jobs(infos, config, name, wrapper, rerun=rerun, retry=retry)
    manager.run_jobs(workers=workers, progress=progress)
    names = [str(info.task_desc) for info in infos]
    return leaderboard(
        paths, tasks=names, algs=wrappers, n_folds=n_folds, n_splits=n_splits, metric=metric, baseline=baseline
    )


def leaderboard(
    store: Store = None,
    *,
    tasks: Names = None,
    algs: Names = None,
    tags: Names = None,
    n_folds: int = 1,
    n_splits: int | None = None,
    split_type: str | None = None,
    metric: MetricOption = None,
    baseline: str | None = None,
) -> Leaderboard:
    """Rank what a store holds, as the command `leaderboard` does."""
    if n_splits is not None:
        whole_number("n_splits", n_splits, 1)
    selection = Selection(tasks=tasks, algs=algs, tags=tags, n_folds=n_folds, n_splits=n_splits, split_type=split_type)
    return rank_store(_paths(store), selection, metric, baseline)


def import_table(
    table: Any,
    target: Any,
    *,
    name: str | None = None,
    source: str = TaskSource.CUSTOM,
    collection: str | None = None,
    task_type: str | None = None,
    categorical: Collection[str] = (),
    drop: Collection[str] = (),
    store: Store = None,
) -> TaskInfo:
    """Store a file or DataFrame with the name of its target column, or `X` with `y`, as the task `source/name`."""
    from tab_bench.data.importers.tables import save_tasks, task_from_file

    paths, categorical, drop = _paths(store), as_list(categorical), as_list(drop)
    if isinstance(table, str | os.PathLike):
        task = task_from_file(
            Path(table), target, source=source, name=name, task_type=task_type, categorical=categorical, drop=drop
        )
    elif name is None:
        raise InputError("a table in memory needs a name.")
    else:
        task = _task_in_memory(TaskDescription(source, name), table, target, task_type, categorical, drop)
    save_tasks(paths, [task], collection)
    return task.task_info.task_desc.load_info(paths)


def _paths(store: Store) -> Paths:
    return store if isinstance(store, Paths) else Paths.from_env_variables(store)


def _run_config(n_splits: int, n_folds: int, metric: MetricOption, val_metric: MetricOption) -> RunConfig:
    """Return a protocol that stores the default metrics, and also the one to rank by."""
    from tab_models.metrics import default_metrics

    ranked = metrics_by_kind(
        metric, "nrmse", lambda name, kind: builtin_fits("nrmse" if name == "1-r2" else name, kind)
    )
    defaults = [*default_metrics(2), *default_metrics(0)]
    extra = sorted(set(ranked.values()) - {*defaults, "1-r2"})
    return RunConfig(
        n_splits, n_folds, save_y_pred=True, val_metric=val_metric, metrics=defaults + extra if extra else None
    )


def _only_task_type(wrappers: Mapping[str, AlgWrapper]) -> str | None:
    """Return the one task type that all models can do, if there is just one: regressors settle an integer target."""
    from tab_models.alg_interfaces.builtin import TASK_TYPES
    from tab_models.registry import make_model

    possible = set(TASK_TYPES)
    for name, wrapper in wrappers.items():
        with about(name):
            possible = set(filter(make_model(wrapper.model, wrapper.params, wrapper.input).accepts, possible))
    return possible.pop() if len(possible) == 1 else None


def _task_from_pair(name: str, pair: Any, task_type: str | None) -> Task:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"the task {name!r} must be (X, y) or (DataFrame, 'target column').")
    source, has_source, rest = str(name).partition("/")
    desc = TaskDescription(source, rest) if has_source else TaskDescription(TaskSource.CUSTOM, name)
    return _task_in_memory(desc, pair[0], pair[1], task_type)


def _task_in_memory(
    desc: TaskDescription,
    table: Any,
    target: Any,
    task_type: str | None,
    categorical: Collection[str] = (),
    drop: Collection[str] = (),
) -> Task:
    from tab_bench.data.importers.frame import as_frame, task_from_frame

    with about(desc):
        return task_from_frame(desc, as_frame(table), target, task_type=task_type, categorical=categorical, drop=drop)


def _import_for_run(paths: Paths, tasks: list[Task], config: RunConfig, rerun: bool) -> list[TaskInfo]:
    """Store the tasks, unless that would make results stale without the user's word."""
    from tab_bench.data.importers.tables import save_tasks
    from tab_bench.fileio.reading import subfolders

    for task in tasks:
        desc = task.task_info.task_desc
        config.splitter_for(task.task_info)
        has_results = any((paths.results() / alg / str(desc)).exists() for alg in subfolders(paths.results()))
        if has_results and desc.exists_task(paths) and not rerun:
            old = desc.load_info(paths).data_identity(paths)
            if changes := differences(canonical(old), canonical(task.data_identity())):
                raise ConfigDriftError(
                    f"{desc} has stored results from other data ({', '.join(changes)}). "
                    "Use another name, or rerun=True to replace them."
                )
    save_tasks(paths, tasks)
    return [task.task_info.task_desc.load_info(paths) for task in tasks]
