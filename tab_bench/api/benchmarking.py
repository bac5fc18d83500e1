"""The short way from Python: tables and models in, a leaderboard out."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tab_bench.data.common import Names, TaskSource, as_list
from tab_bench.data.metric_choice import MetricOption
from tab_bench.data.paths import Paths, Store, as_paths
from tab_bench.data.tasks import Task, TaskDescription, rows_identity, select_tasks
from tab_bench.errors import ConfigDriftError, InputError, about, unknown
from tab_bench.fileio.store_files import canonical
from tab_bench.ranking.comparison import Comparison, compare_selection
from tab_bench.ranking.leaderboard import Leaderboard, rank_selection
from tab_bench.run.algorithms import Algorithm, AlgWrapper, importing_model, steps_of
from tab_bench.run.config import DEFAULT_N_SPLITS, Limits
from tab_bench.run.fitting import Fitting
from tab_bench.run.task_execution import choose_executor
from tab_bench.scores.selection import Selection
from tab_bench.spec import AlgSpec, Spec
from tab_bench.store.origin import differences
from tab_models.alg_interfaces.builtin import TASK_TYPES

if TYPE_CHECKING:
    from tab_bench.auditing.rescore import Rescored
    from tab_bench.racing.outcome import Race
    from tab_bench.reporting.report import Report


def benchmark(
    algs: Mapping[str, Any] | Collection[str],
    tasks: Mapping[str, tuple[Any, Any]] | Collection[str] | None = None,
    *,
    n_splits: int = DEFAULT_N_SPLITS,
    n_folds: int = 1,
    split_type: str | None = None,
    store: Store = None,
    task_type: str | None = None,
    metric: MetricOption = None,
    val_metric: MetricOption = None,
    baseline: str | None = None,
    limits: Mapping[str, Any] | Limits | None = None,
    workers: int | None = None,
    ray: str | None = None,
    rerun: bool = False,
    retry: bool = False,
    keep_results: bool = False,
    progress: bool = True,
) -> Leaderboard:
    """Run what the store lacks of these algorithms on these tasks, and rank them.

    `algs` maps names to estimators, built-in names or `AlgWrapper`s, or lists built-in names. `tasks` names stored
    tasks, or maps new names to `(X, y)` or `(DataFrame, "target column")`; `task_type` overrides the guess for those.
    `limits` are for each job, as in `{"time": "30m", "memory": "8GB"}`. `ray` is the address of a cluster.
    After an edit of a model's code, `rerun` replaces its results, and `keep_results` declares that they still hold.
    """
    paths = as_paths(store)
    _require_names("algs", algs)
    wrappers = _wrappers(algs if isinstance(algs, Mapping) else {name: name for name in as_list(algs)})
    if not wrappers:
        raise InputError("there is no algorithm to run.")
    if baseline is not None and baseline not in wrappers:
        raise unknown("baseline", baseline, wrappers)
    executor, new_tasks = choose_executor(workers, ray), []
    if isinstance(tasks, Mapping):
        new_tasks = _tasks_from_pairs(tasks, task_type, wrappers, _as_limits(limits))
        descs = [task.task_info.task_desc for task in new_tasks]
    elif hasattr(tasks, "shape") or not all(isinstance(name, str) for name in as_list(tasks)):
        raise InputError("tasks must name stored tasks, or map names to tables, as in {'churn': (X, y)}.")
    else:
        descs = select_tasks(paths.require(), tasks)
    if not descs:
        raise InputError("there is no task to run. Give some as in tasks={'churn': (X, y)}.")
    spec = _spec(wrappers, None if new_tasks else tasks, n_splits, n_folds, split_type, val_metric, limits)
    expected = [_as_it_will_be_stored(paths, task, rerun) for task in new_tasks]
    manager = spec.storing(metric).plan(
        paths, rerun=wrappers if rerun else (), retry=retry, keep_results=keep_results, new_tasks=expected
    )
    if new_tasks:
        from tab_bench.importers.saving import save_tasks

        save_tasks(paths, new_tasks, replace=rerun)
    manager.run_jobs(executor, progress=progress)
    n_folds = n_folds if any(desc.task_kind(paths).has_splits for desc in descs) else 1
    protocol = {"n_folds": n_folds, "n_splits": n_splits, "split_type": split_type}
    return leaderboard(paths, tasks=list(map(str, descs)), algs=wrappers, metric=metric, baseline=baseline, **protocol)


def race(
    alg: str | Mapping[str, Any],
    against: Mapping[str, Any] | Collection[str] | None = None,
    tasks: Names = None,
    *,
    alpha: float = 0.05,
    family_wise: bool = False,
    margin: float = 0,
    score: str = "wins",
    clip: float | None = None,
    metric: MetricOption = None,
    budget: int | str | None = None,
    seed: int = 0,
    n_splits: int | None = None,
    n_folds: int = 1,
    split_type: str | None = None,
    store: Store = None,
    val_metric: MetricOption = None,
    limits: Mapping[str, Any] | Limits | None = None,
    workers: int | None = None,
    ray: str | None = None,
    rerun: bool = False,
    retry: bool = False,
    keep_results: bool = False,
    progress: bool = True,
    results: Any = None,
    suite: str | None = None,
) -> "Race":
    """Tell whether `alg` is better than each opponent on the stored tasks, from as few jobs as that takes.

    `alg` and `against` name stored or built-in algorithms, or map names to models. In `alg`, the first is the
    challenger, and any others are its members. With `results`, a CSV or DataFrame, the race is replayed on those.
    The options are those of the command `race`.
    """
    from tab_bench.racing.live import race_live
    from tab_bench.racing.pair_race import race_published
    from tab_bench.racing.rules import Rules

    rules = Rules(
        alpha=alpha,
        family_wise=family_wise,
        margin=margin,
        score=score,
        clip=clip,
        metric=metric,
        budget=budget,
        seed=seed,
    )
    _require_names("alg", alg)
    _require_names("against", () if against is None else against)
    if not (names := as_list(alg)):
        raise InputError("there is no algorithm to race.")
    if results is not None:
        return race_published(results, suite, tasks, n_splits, names[0], as_list(against), rules)
    if suite is not None:
        raise InputError("suite goes with results.")
    wrappers = _wrappers({name: own[name] for own in (against, alg) if isinstance(own, Mapping) for name in own})
    spec = _spec(wrappers, tasks, n_splits, n_folds, split_type, val_metric, limits)
    opponents = [name for name in as_list(against) if name in wrappers or not isinstance(against, Mapping)]
    executor = choose_executor(workers, ray)
    return race_live(
        as_paths(store),
        spec,
        names[0],
        opponents,
        rules,
        executor,
        rerun=rerun,
        retry=retry,
        keep_results=keep_results,
        progress=progress,
    )


def leaderboard(store: Store = None, **options: Any) -> Leaderboard:
    """Rank what a store holds, or the CSV or DataFrame `results`, as the command `leaderboard` does.

    These options choose tasks: `tasks`, `task_types`, `min_rows`, `max_rows`, `min_features`, `max_features`;
    algorithms: `algs`, `without`, `tags`, `best_of`; errors: `metric`, `part`, `n_folds`, `models`, `n_splits`,
    `split_type`; published results: `results`, `suite`, `with_algs`; and how to rank: `baseline`, `missing`,
    `weights`, `average_splits`.
    """
    return rank_selection(as_paths(store), Selection.of(options))


def compare(a: str, b: str, store: Store = None, **options: Any) -> Comparison:
    """Compare two algorithms: wins, the gap, a test and the costs. The options are those of `leaderboard`."""
    return compare_selection(as_paths(store), Selection.of(options), a, b)


def report(
    store: Store = None,
    *,
    out: str | os.PathLike[str] | None = None,
    pair: Sequence[str] | None = None,
    reference: str | None = None,
    **options: Any,
) -> "Report":
    """Write plots, tables and a page into `out`, or the store's `plots/`. The options are those of `leaderboard`.

    `pair` names the two algorithms that are drawn by task, and `reference` the one that changes are measured from.
    """
    from tab_bench.reporting.report import write_report

    return write_report(as_paths(store), Selection.of(options), Path(out) if out else None, pair or (), reference)


def rescore(
    metrics: str | Iterable[str] | Mapping[str, Any], store: Store = None, *, tasks: Names = None, algs: Names = None
) -> "Rescored":
    """Add metrics from stored predictions, and count the results that `changed`, and those `left_out` by reason.

    `metrics` lists built-in names, or maps names to functions `f(y_true, y_pred)`, for which lower is better.
    """
    from tab_bench.auditing.rescore import add_metrics

    named = metrics if isinstance(metrics, Mapping) else dict.fromkeys(as_list(metrics))
    return add_metrics(as_paths(store).require(), named, tasks, algs)


def _wrappers(algs: Mapping[str, Any]) -> dict[str, AlgWrapper]:
    wrappers = {name: model if isinstance(model, AlgWrapper) else AlgWrapper(model) for name, model in algs.items()}
    return {step: own for name, wrapper in wrappers.items() for step, own in steps_of(name, wrapper).items()}


def _spec(
    wrappers: Mapping[str, AlgWrapper],
    tasks: Names,
    n_splits: int | None,
    n_folds: int,
    split_type: str | None,
    val_metric: MetricOption,
    limits: Mapping[str, Any] | Limits | None,
) -> Spec:
    protocol = {"n_tt_splits": n_splits, "n_cv": n_folds, "split_type": split_type}
    return Spec(
        algs={name: AlgSpec(wrapper) for name, wrapper in wrappers.items()},
        tasks=as_list(tasks) or None,
        protocol={name: value for name, value in protocol.items() if value is not None},
        limits=asdict(_as_limits(limits)),
        val_metric=val_metric,
    )


def _as_limits(limits: Mapping[str, Any] | Limits | None) -> Limits:
    return limits if isinstance(limits, Limits) else Limits.from_mapping(limits or {})


def _require_names(role: str, algs: Any) -> None:
    if hasattr(algs, "fit") or not isinstance(algs, Collection) or not all(isinstance(name, str) for name in algs):
        raise InputError(f"{role} must map names to models, as in {{'mine': model}}.")


def _tasks_from_pairs(
    pairs: Mapping[str, Any], task_type: str | None, algs: Mapping[str, AlgWrapper], limits: Limits
) -> list[Task]:
    tasks = [_task_from_pair(name, pair, task_type) for name, pair in pairs.items()]
    only = None if task_type else _only_task_type(algs, limits)
    if only and all(task.task_info.task_type != only for task in tasks):
        return [_task_from_pair(name, pair, only) for name, pair in pairs.items()]
    return tasks


def _only_task_type(wrappers: Mapping[str, AlgWrapper], limits: Limits) -> str | None:
    """Return the one task type that all models can do, if there is just one: regressors settle an integer target."""
    possible = set(TASK_TYPES)
    for name, wrapper in wrappers.items():
        with about(name), importing_model(wrapper.model, limits):
            if isinstance(kind := Algorithm.resolve(wrapper).kind, Fitting):
                possible = set(filter(kind.model.accepts, possible))
    return possible.pop() if len(possible) == 1 else None


def _task_from_pair(name: str, pair: Any, task_type: str | None) -> Task:
    from tab_bench.importers.options import Roles
    from tab_bench.importers.tables import task_from_memory

    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"the task {name!r} must be (X, y) or (DataFrame, 'target column').")
    source, has_source, rest = str(name).partition("/")
    desc = TaskDescription(source, rest) if has_source else TaskDescription(TaskSource.CUSTOM, name)
    return task_from_memory(desc, pair[0], pair[1], Roles(task_type=task_type))


def _as_it_will_be_stored(paths: Paths, task: Task, rerun: bool) -> Task:
    """The same rows keep the stored task's splits. Other rows take its name only with `rerun`."""
    from tab_bench.importers.replacing import Stored, look_up

    info, desc = task.task_info, task.task_info.task_desc
    if not desc.exists_task(paths):
        return task
    stored = desc.load_info(paths)
    if look_up(paths, info, task.ds) is not Stored.OTHER_ROWS:
        return Task(replace(stored, tensor_infos=info.tensor_infos), task.ds)
    if not rerun:
        old, new = (canonical(rows_identity(paths, side)) for side in (stored, info.with_digests_of(task.ds)))
        raise ConfigDriftError(
            f"{desc} is stored with other data ({', '.join(differences(old, new))}). "
            "Use another name, or rerun=True to replace them and set the old task aside."
        )
    return task
