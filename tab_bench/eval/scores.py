"""Test errors by algorithm, task and split, from a store."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tab_bench.abx.representation import SPEAKER_COLUMNS
from tab_bench.data.abx_tasks import AbxTaskInfo
from tab_bench.data.common import ABX, ABX_METRIC, SplitType, as_list, select_names
from tab_bench.data.metric_choice import MetricOption, builtin_fits, metrics_by_kind
from tab_bench.data.paths import OTHER_FILE, Paths
from tab_bench.data.tasks import TaskDescription, TaskInfo, select_tasks
from tab_bench.errors import InputError, count, unknown
from tab_bench.fileio.packed import read_packed
from tab_bench.fileio.reading import reading
from tab_bench.run.alg_folder import list_algs, read_tags
from tab_bench.run.failures import read_failures
from tab_bench.run.index import AlgResults, ResultIndex
from tab_bench.run.keys import ResultKey, Series
from tab_bench.run.metrics_file import Layout
from tab_bench.run.origin import Origin, algorithm_differences, differences
from tab_bench.run.stored import StoredResult

Cell = tuple[str, int | str]  # a task and one of its splits
ErrorsWithout = dict[tuple[str, str], float]  # an ABX error without each (column, value), such as one speaker

_TEST_ROW_SETTINGS = ("trainval_fraction", "max_trainval_samples", "max_test_samples", "default_split_idx")


@dataclass
class Scores:
    """What a leaderboard is made from. `metric` is a name, or a name for each kind of task."""

    metric: str | dict[str, str]
    errors: dict[str, dict[Cell, float]]
    gaps: dict[str, Counter[str]] = field(default_factory=dict)  # by algorithm: known reasons for absent cells
    notes: list[str] = field(default_factory=list)
    cut_short: Counter[str] = field(default_factory=Counter)  # results whose fit stopped at its time limit
    errors_without: dict[str, dict[Cell, ErrorsWithout]] = field(default_factory=dict)  # on ABX tasks


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which results of a store to look at. None means all."""

    tasks: str | Iterable[str] | None = None
    algs: str | Iterable[str] | None = None
    tags: str | Iterable[str] | None = None
    n_folds: int = 1
    split_type: str | None = None
    n_splits: int | None = None

    def alg_names(self, paths: Paths) -> list[str]:
        names = select_names("algorithm", self.algs, list_algs(paths))
        if not (wanted := as_list(self.tags)):
            return names
        tags = {name: read_tags(paths, name) for name in names}
        known = sorted({tag for own in tags.values() for tag in own})
        for tag in wanted:
            if tag not in known:
                raise unknown("tag", tag, known)
        return [name for name in names if set(wanted) & set(tags[name])]


def load_scores(index: ResultIndex, selection: Selection, metric: MetricOption) -> Scores:
    """Read the test error of the bag of all folds. Results on rows that a task no longer has are left out."""
    paths, tasks = index.paths, select_tasks(index.paths, selection.tasks)
    stored = {alg: index.scan_with_summaries(alg) for alg in selection.alg_names(paths)}
    failures = {alg: [key for key in read_failures(paths, alg) if key.series.task in tasks] for alg in stored}
    known_tasks = set(tasks)
    tasks, algs, family_notes = _one_family(paths, tasks, stored, failures, metric)
    stored, failures = {alg: stored[alg] for alg in algs}, {alg: failures[alg] for alg in algs}
    split_types = _split_types(stored.values(), tasks, selection)
    if not split_types and not any(failures.values()):
        raise InputError("there are no results to rank. Make some with `tab-bench run`, and see `tab-bench status`.")
    infos = {task: index.task_info(task) or task.load_info(paths) for task in split_types}
    metrics = _choose_metrics(metric, stored.values(), infos) | {ABX: ABX_METRIC}
    used = {info.kind: metrics[info.kind] for info in infos.values() or (task.load_info(paths) for task in tasks)}
    scores = Scores(next(iter(used.values())) if len(set(used.values())) == 1 else dict(sorted(used.items())), {})
    scores.notes += family_notes
    if isinstance(metric, str) and "=" not in metric and metric not in used.values():
        scores.notes.append(f"{metric} fits none of these tasks, so they keep their default metric.")
    if idle := [str(task) for task in tasks if task not in split_types]:
        scores.notes.append(f"Left out {count(len(idle), 'task')} without results: {_some(idle)}.")

    origins: dict[str, set[Origin | None]] = {}
    protocols: dict[TaskDescription, dict[str, str]] = {task: {} for task in infos}
    edited: Counter[str] = Counter()
    for alg, results in stored.items():
        errors: dict[Cell, float] = {}
        gaps, origins[alg] = Counter[str](), set()
        reader = _ValueReader(selection.n_folds)
        for task, info in infos.items():
            series = Series(alg, task, selection.n_folds, split_types[task])
            splits: Mapping[int, StoredResult] = results.done.get(series, {})
            stale, name, task_metric = index.stale_splits(series, splits), str(task), metrics[info.kind]
            for split, result in splits.items():
                if selection.n_splits is not None and split >= selection.n_splits:
                    continue
                if split in stale:
                    gaps["stale"] += 1
                elif (value := reader.read(result, task_metric)) is None:
                    gaps[f"without {task_metric}"] += 1
                else:
                    errors[name, split] = value
                    origins[alg].add(result.origin)
                    if isinstance(info, AbxTaskInfo):
                        key = ResultKey(series, split)
                        scores.errors_without.setdefault(alg, {})[name, split] = _errors_without(paths, key, info)
                    if result.origin:
                        protocols[task][result.origin.protocol] = alg
                    if result.origin and result.origin.time_limit:
                        scores.cut_short[alg] += 1
                    if result.edited:
                        edited[alg] += 1
        for reason, keys in (("failed", failures[alg]), ("half-written", results.unfinished)):
            gaps[reason] = sum(
                key.series
                == (alg, key.series.task, selection.n_folds, split_types.get(key.series.task, key.series.split_type))
                and key.series.task in tasks
                and key.split < (selection.n_splits or math.inf)
                and not results.is_done(key)
                for key in keys
            )
        if changes := _mixed_parameters(origins[alg]):
            errors, gaps = {}, Counter({f"with mixed parameters ({', '.join(changes)})": len(errors)})
        scores.errors[alg], scores.gaps[alg] = errors, +gaps
    usable = {task for errors in scores.errors.values() for task, _ in errors}
    if unusable := [str(task) for task in infos if str(task) not in usable]:
        scores.notes.append(
            f"Left out {count(len(unusable), 'task')} with only stale or unusable results: {_some(unusable)}."
        )
    absent = {series.task for results in stored.values() for series in results.done} - known_tasks
    if absent and not selection.tasks:
        scores.notes.append(f"Left out results on tasks that the store lacks: {_some(sorted(map(str, absent)))}.")
    scores.notes += _origin_notes(origins, protocols, edited)
    return scores


def _one_family(
    paths: Paths,
    tasks: Sequence[TaskDescription],
    stored: Mapping[str, AlgResults],
    failures: Mapping[str, Sequence[ResultKey]],
    metric: MetricOption,
) -> tuple[list[TaskDescription], list[str], list[str]]:
    """Return the tasks and algorithms to rank, and a note. ABX errors are never pooled with supervised ones."""
    abx = {task for task in tasks if task.is_abx(paths)}
    tried = {
        alg: {series.task for series in (*results.done, *(key.series for key in failures[alg]))}
        for alg, results in stored.items()
    }
    worked_on = set(tasks) & set().union(*tried.values())
    is_abx = bool(worked_on & abx) and (metric == ABX_METRIC or worked_on <= abx)
    kept = [task for task in tasks if (task in abx) == is_abx]
    idle = {alg for alg, own in tried.items() if own and own.isdisjoint(kept)}
    algs = [alg for alg in stored if alg not in idle or is_abx == any(task.is_abx(paths) for task in tried[alg])]
    if is_abx or not worked_on & abx:
        return kept, algs, []
    return kept, algs, [f"ABX tasks are ranked apart. See them with --metric {ABX_METRIC}."]


def _errors_without(paths: Paths, key: ResultKey, info: AbxTaskInfo) -> ErrorsWithout:
    if not (path := key.folder(paths) / OTHER_FILE).exists():  # only its summary is left
        return {}
    with reading(path):
        errors = read_packed(path)["cv"]["errors_without"]
        column = "speaker" if str(info.resample).casefold() in SPEAKER_COLUMNS else str(info.resample)
        return {(column, str(value)): float(error) for value, error in errors.items()}


class _ValueReader:
    """Finds a metric's test value. Results share a few layout objects, so each is searched once."""

    def __init__(self, n_folds: int) -> None:
        self._block = ("cv", "test", str(n_folds), "0")
        self._layout: Layout | None = None
        self._positions: dict[str, int] = {}

    def read(self, result: StoredResult, metric: str) -> float | None:
        if result.layout is not self._layout:
            self._layout = result.layout
            self._positions = {key[4]: i for i, key in enumerate(result.layout) if key[:4] == self._block}
        if metric in self._positions:
            return result.value(self._positions[metric])
        if metric == "1-r2" and "nrmse" in self._positions:
            return result.value(self._positions["nrmse"]) ** 2
        return None


def _split_types(
    stored: Iterable[AlgResults], tasks: Sequence[TaskDescription], selection: Selection
) -> dict[TaskDescription, str]:
    """Choose a split type for each task that has results: the one asked for, or else the task's only one."""
    wanted, available = selection.split_type or SplitType.RANDOM, {task: set[str]() for task in tasks}
    fold_counts = set()
    for series in (series for results in stored for series in results.done if series.task in available):
        fold_counts.add(series.n_cv)
        if series.n_cv == selection.n_folds:
            available[series.task].add(series.split_type)
    if not fold_counts:
        return {}
    if selection.n_folds not in fold_counts:
        others = " or ".join(map(str, sorted(fold_counts)))
        raise InputError(f"no result has {count(selection.n_folds, 'fold')}. Give --folds {others}.")
    known = sorted(set().union(*available.values()))
    if selection.split_type and wanted not in known:
        raise InputError(f"no result has the split type {wanted!r}. Give --split-type {' or '.join(known)}.")
    for task, types in available.items():
        if wanted not in types and len(types) > 1:
            raise InputError(f"{task} has the split types {' and '.join(sorted(types))}. Choose with --split-type.")
    return {task: wanted if wanted in types else min(types) for task, types in available.items() if types}


def _choose_metrics(
    option: MetricOption, stored: Iterable[AlgResults], infos: Mapping[TaskDescription, TaskInfo]
) -> dict[str, str]:
    if option is None:
        return metrics_by_kind(None, "nrmse", builtin_fits)
    from tab_models.metrics import metric_names, task_type_of

    held: dict[str, set[str]] = {info.kind: set() for info in infos.values() if info.kind != ABX}
    for results in stored:
        for series, splits in results.done.items():
            if series.task in infos and infos[series.task].kind != ABX:
                held[infos[series.task].kind].update(key[4] for key in next(iter(splits.values())).layout)
    if "nrmse" in held.get("regression", ()):
        held["regression"].add("1-r2")
    anywhere = set().union(*held.values())

    def fits(metric: str, kind: str) -> bool:
        if metric == "1-r2":
            return kind == "regression"
        if task_type_of(metric):
            return builtin_fits(metric, kind)
        if metric not in anywhere:
            raise unknown("metric", metric, sorted({*anywhere, *metric_names(), "1-r2"}))
        return metric in held.get(kind, {metric})

    chosen = metrics_by_kind(option, "nrmse", fits)
    for kind, names in held.items():
        if chosen[kind] not in names:
            raise InputError(
                f"no result on a {kind} task holds {chosen[kind]}. They have: {', '.join(sorted(names))}. "
                "Add it with `tab-bench rescore`."
            )
    return chosen


def _mixed_parameters(origins: Iterable[Origin | None]) -> list[str]:
    variants = sorted({origin.algorithm for origin in origins if origin})
    return [line for other in variants[1:] for line in algorithm_differences(variants[0], other)]


def _origin_notes(
    origins: Mapping[str, set[Origin | None]],
    protocols: Mapping[TaskDescription, Mapping[str, str]],
    edited: Counter[str],
) -> list[str]:
    notes = []
    for task, algs_by_protocol in protocols.items():
        by_test_rows = {_test_row_settings(protocol): alg for protocol, alg in algs_by_protocol.items()}
        if len(by_test_rows) > 1:
            (first, first_alg), (second, second_alg), *_ = by_test_rows.items()
            changes = ", ".join(differences(first, second))
            notes.append(f"{first_alg} and {second_alg} were tested on different rows of {task} ({changes}).")
            break
    if reworked := [alg for alg, own in origins.items() if len({o.source_hash for o in own if o}) > 1]:
        notes.append(f"The results of {_some(reworked)} came from more than one version of its source.")
    if edited:
        notes.append(f"Results of {_some(list(edited))} were changed after they were written. Run `tab-bench verify`.")
    foreign = [alg for alg, own in origins.items() if None in own]
    if foreign and any(any(own) for own in origins.values()):
        notes.append(f"Unverified, since pytabkit does not store which split fractions it used: {_some(foreign)}.")
    return notes


def _test_row_settings(protocol: str) -> str:
    return json.dumps({key: value for key, value in json.loads(protocol).items() if key in _TEST_ROW_SETTINGS})


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
