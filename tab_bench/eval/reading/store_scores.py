"""Errors by algorithm, task and split, from a store."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tab_bench.abx.representation import SPEAKER_COLUMNS
from tab_bench.data.abx_tasks import AbxTaskInfo
from tab_bench.data.common import ABX, ABX_METRIC, SplitType
from tab_bench.data.findings import read_findings
from tab_bench.data.metric_choice import ONE_MINUS_R2, RANKING_METRICS, MetricOption, builtin_fits, metrics_by_kind
from tab_bench.data.paths import OTHER_FILE, Paths
from tab_bench.data.tasks import TaskDescription, TaskInfo, select_tasks
from tab_bench.errors import InputError, count, some, unknown
from tab_bench.eval.reading.origin_warnings import Origins
from tab_bench.eval.reading.provenance import Provenance
from tab_bench.eval.reading.race_plans import planned_cells
from tab_bench.eval.reading.scores import Cell, ErrorsWithout, Scores
from tab_bench.eval.reading.selection import Selection, TaskFacts
from tab_bench.eval.reading.variants import Variant, variants_of
from tab_bench.fileio.packed import read_packed
from tab_bench.fileio.reading import reading
from tab_bench.store.index import AlgResults, ResultIndex
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.state.failures import Failure, read_failures
from tab_bench.store.stored import StoredResult

_FAILED = (math.nan, math.nan, math.nan, True, False)


def load_store_scores(index: ResultIndex, selection: Selection, with_times: bool) -> Scores:
    """Results on rows that a task no longer has are left out."""
    paths, metric = index.paths, selection.metric
    known_tasks = tasks = select_tasks(paths, selection.tasks)
    if selection.filters_tasks:
        fitting = set(selection.fitting_tasks({str(task): _facts(task.load_info(paths)) for task in tasks}))
        tasks = [task for task in tasks if str(task) in fitting]
    names = selection.stored_algs(paths)
    excluded = selection.excluded(names)
    stored = {alg: index.scan_with_summaries(alg) for alg in names if alg not in excluded}
    failures = {alg: read_failures(paths, alg) for alg in stored}
    tasks, algs, leaves_abx_out = _one_family(paths, tasks, stored, failures, metric)
    stored, notes = {alg: stored[alg] for alg in algs}, []
    with_results = _split_types(stored.values(), tasks, selection)
    tried = sorted({key.series for alg in algs for key in failures[alg] if key.series.task in tasks})
    wanted = (selection.n_folds, selection.split_type or SplitType.RANDOM)
    split_types = {own.task: own.split_type for own in tried if own[2:] == wanted} | with_results
    if not split_types and not tried:
        raise InputError("there are no results to rank. Make some with `tab-bench run`, and see `tab-bench status`.")
    infos = {task: index.task_info(task) or task.load_info(paths) for task in split_types or tasks}
    metrics = _choose_metrics(metric if with_results else None, stored.values(), infos) | {ABX: ABX_METRIC}
    if isinstance(metric, str) and "=" not in metric and all(metrics[info.kind] != metric for info in infos.values()):
        notes.append(f"{metric} fits none of these tasks, so they keep their default metric.")
    if idle := [str(task) for task in tasks if task not in split_types]:
        notes.append(f"Left out {count(len(idle), 'task')} without results: {some(idle)}.")

    reader = _Reader(index, selection, infos, split_types, metrics, with_times)
    for alg, results in stored.items():
        reader.read(alg, results, failures[alg])
    scores = reader.scores()
    if unusable := [str(task) for task in with_results if str(task) not in reader.usable_tasks]:
        notes.append(f"Left out {count(len(unusable), 'task')} with only stale or unusable results: {some(unusable)}.")
    absent = {series.task for results in stored.values() for series in results.done} - set(known_tasks)
    if absent and not selection.tasks:
        notes.append(f"Left out results on tasks that the store lacks: {some(sorted(map(str, absent)))}.")
    scores.notes, scores.excluded, scores.leaves_abx_out = notes, excluded, leaves_abx_out
    scores.unraced = _unraced(paths, selection, scores, tasks, split_types)
    return scores


def _unraced(
    paths: Paths,
    selection: Selection,
    scores: Scores,
    tasks: Sequence[TaskDescription],
    split_types: Mapping[TaskDescription, str],
) -> dict[str, int]:
    """Algorithms that were only raced against each other have the same holes, and would look complete."""
    planned = planned_cells(paths, selection.n_folds, {*split_types.values(), selection.split_type or SplitType.RANDOM})
    if not planned:
        return {}
    names, limit, present = set(map(str, tasks)), selection.n_splits or math.inf, set(scores.cells)
    lacking = {alg: sum(t in names and int(i) < limit for t, i in own - present) for alg, own in planned.items()}
    rows = {name: name.rpartition(" [")[0] if selection.models == "all" else name for name in scores.names}
    return {name: lacking[alg] for name, alg in rows.items() if lacking.get(alg)}


class _Reader:
    """Gathers the chosen results, one algorithm after another."""

    def __init__(
        self,
        index: ResultIndex,
        selection: Selection,
        infos: Mapping[TaskDescription, TaskInfo],
        split_types: Mapping[TaskDescription, str],
        metrics: Mapping[str, str],
        with_times: bool,
    ) -> None:
        self._index, self._selection, self._infos, self._split_types = index, selection, infos, split_types
        self._metrics, self._with_times = metrics, with_times
        self._origins, self._provenance = Origins(), Provenance(times="from the run, whose jobs shared their machine")
        self._rows: dict[str, dict[Cell, tuple]] = {}
        self._gaps: dict[str, Counter[tuple[str, str]]] = {}
        self._cut_short: dict[str, Counter[str]] = {}
        self._errors_without: dict[str, dict[Cell, ErrorsWithout]] = {}
        self.usable_tasks: set[str] = set()

    def read(self, alg: str, results: AlgResults, failures: Mapping[ResultKey, Failure]) -> None:
        found, gaps, cut_short = dict[Series, dict[int, StoredResult]](), Counter[tuple[str, str]](), Counter[str]()
        for series, splits in results.done.items():
            if self._is_chosen(ResultKey(series, 0)):
                task, limit = str(series.task), self._selection.n_splits or math.inf
                chosen = {split: result for split, result in splits.rows() if split < limit}
                stale = self._index.stale_splits(series, chosen)
                found[series] = fresh = {split: result for split, result in chosen.items() if split not in stale}
                gaps[task, "stale"] = len(stale)
                cut_short[task] = sum(bool(own.origin and own.origin.time_limit) for own in fresh.values())
                self._origins.stale[alg] += len(stale)
                self._origins.add(alg, task, fresh.values())
        failed = [key for key in failures if self._is_chosen(key) and key.split not in found.get(key.series, ())]
        self._provenance.failures += [failures[key] for key in failed]
        gaps.update((str(key.series.task), "failed") for key in failed)
        gaps.update((str(key.series.task), "half-written") for key in results.unfinished if self._is_chosen(key))
        if changes := self._origins.mixed_parameters(alg):
            reason = f"with mixed parameters ({', '.join(changes)})"
            found, gaps = {}, Counter({(str(series.task), reason): len(own) for series, own in found.items()})
        for variant in variants_of(alg, (own for splits in found.values() for own in splits.values()), self._selection):
            self._rows[variant.name] = {(str(key.series.task), key.split): _FAILED for key in failed}
            self._gaps[variant.name], self._cut_short[variant.name] = +gaps, +cut_short
            for series, fresh in found.items():
                self._read_series(variant, series, fresh)

    def scores(self) -> Scores:
        facts = {
            str(task): _facts(info, self._metrics[info.kind], self._origins.test_ratio(str(task)))
            for task, info in self._infos.items()
        }
        scores = Scores.empty(self._rows, set().union(*self._rows.values()), facts)
        columns = {cell: j for j, cell in enumerate(scores.cells)}
        for row, name in zip(scores.results, scores.names, strict=True):
            row[[columns[cell] for cell in self._rows[name]]] = list(self._rows[name].values())
        if self._with_times and (self._selection.n_folds, self._selection.models) == (1, "bag"):
            alone = self._provenance.read_times_alone(self._index.paths, scores.names, self._infos)
            if alone:
                scores.results["seconds"] = [[alone[name, task] for task, _ in scores.cells] for name in scores.names]
        for task in self._infos if self._with_times else ():
            self._provenance.findings[str(task)] = read_findings(self._index.paths.tasks_task(task))
        scores.gaps, scores.cut_short, scores.errors_without = self._gaps, self._cut_short, self._errors_without
        scores.warnings, scores.provenance = self._origins.warnings(), self._provenance
        return scores

    def _is_chosen(self, key: ResultKey) -> bool:
        _, task, n_cv, split_type = key.series
        return (
            task in self._infos
            and (n_cv, split_type) == (self._selection.n_folds, self._split_types.get(task, split_type))
            and key.split < (self._selection.n_splits or math.inf)
        )

    def _read_series(self, variant: Variant, series: Series, results: Mapping[int, StoredResult]) -> None:
        paths, task, info = self._index.paths, str(series.task), self._infos[series.task]
        metric, row = self._metrics[info.kind], self._rows[variant.name]
        for split, result in results.items():
            error, val_error = variant.errors(result, metric)
            if error is None:
                self._gaps[variant.name][task, variant.lack(metric)] += 1
                continue
            self.usable_tasks.add(task)
            seconds = math.nan
            if self._with_times:
                seconds = variant.seconds(self._provenance.read(paths, ResultKey(series, split)), result)
            row[task, split] = (error, val_error, seconds, math.isnan(error), False)
            if isinstance(info, AbxTaskInfo):
                without = _errors_without(paths, ResultKey(series, split), info)
                self._errors_without.setdefault(variant.name, {})[task, split] = without


def _facts(info: TaskInfo, metric: str = "error", test_ratio: float | None = None) -> TaskFacts:
    n_numeric, n_categorical = (info.tensor_infos[name].get_n_features() for name in ("x_cont", "x_cat"))
    sizes = info.n_samples, n_numeric + n_categorical, n_categorical, info.get_n_classes()
    return TaskFacts(info.kind, metric, *sizes, test_ratio)


def _one_family(
    paths: Paths,
    tasks: Sequence[TaskDescription],
    stored: Mapping[str, AlgResults],
    failures: Mapping[str, Iterable[ResultKey]],
    metric: MetricOption,
) -> tuple[list[TaskDescription], list[str], bool]:
    """Return the tasks and algorithms to rank, and whether that leaves out ABX results, which are never pooled."""
    abx = {task for task in tasks if task.is_abx(paths)}
    tried = {
        alg: {series.task for series in results.done} | ({key.series.task for key in failures[alg]} & {*tasks})
        for alg, results in stored.items()
    }
    worked_on = set(tasks) & set().union(*tried.values())
    is_abx = bool(worked_on & abx) and (metric == ABX_METRIC or worked_on <= abx)
    kept = [task for task in tasks if (task in abx) == is_abx]
    idle = {alg for alg, own in tried.items() if own and own.isdisjoint(kept)}
    algs = [alg for alg in stored if alg not in idle or is_abx == any(task.is_abx(paths) for task in tried[alg])]
    return kept, algs, not is_abx and bool(worked_on & abx)


def _errors_without(paths: Paths, key: ResultKey, info: AbxTaskInfo) -> ErrorsWithout:
    if not (path := key.folder(paths) / OTHER_FILE).exists():  # only its summary is left
        return {}
    with reading(path):
        errors = read_packed(path)["cv"]["errors_without"]
        column = "speaker" if str(info.resample).casefold() in SPEAKER_COLUMNS else str(info.resample)
        return {(column, str(value)): float(error) for value, error in errors.items()}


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
        return metrics_by_kind(None, RANKING_METRICS, builtin_fits)
    from tab_models.metrics import metric_names, task_type_of

    held: dict[str, set[str]] = {info.kind: set() for info in infos.values() if info.kind != ABX}
    for results in stored:
        for series, splits in results.done.items():
            if series.task in infos and infos[series.task].kind != ABX:
                held[infos[series.task].kind].update(key[4] for key in next(iter(splits.values())).layout)
    if "nrmse" in held.get("regression", ()):
        held["regression"].add(ONE_MINUS_R2)
    anywhere = set().union(*held.values())

    def fits(metric: str, kind: str) -> bool:
        if metric == ONE_MINUS_R2:
            return kind == "regression"
        if task_type_of(metric):
            return builtin_fits(metric, kind)
        if metric not in anywhere:
            raise unknown("metric", metric, sorted({*anywhere, *metric_names(), ONE_MINUS_R2}))
        return metric in held.get(kind, {metric})

    chosen = metrics_by_kind(option, RANKING_METRICS, fits)
    for kind, names in held.items():
        if names and chosen[kind] not in names:
            raise InputError(
                f"no result on a {kind} task holds {chosen[kind]}. They have: {', '.join(sorted(names))}. "
                "Add it with `tab-bench rescore`."
            )
    return chosen
