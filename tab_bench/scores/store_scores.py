"""Errors by algorithm, task and split, from a store."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tab_bench.data.common import ABX, ABX_METRIC, SplitType
from tab_bench.data.metric_choice import MetricOption
from tab_bench.data.paths import Paths
from tab_bench.data.task_files import read_findings
from tab_bench.data.task_kinds import kind_named
from tab_bench.data.tasks import TaskDescription, TaskInfo, select_tasks
from tab_bench.errors import InputError, count, some
from tab_bench.scores.provenance import Origins, Provenance
from tab_bench.scores.scores import FAILED, Blocks, Cell, NotRun, Scores, is_named_ensemble
from tab_bench.scores.selection import Selection
from tab_bench.scores.stored_errors import Variant, choose_metrics, variants_of
from tab_bench.scores.task_facts import (
    RowBlocks,
    is_judged_by_rows,
    other_rows,
    prevailing_sizes,
    sizes_of,
    split_sizes,
    stale_splits,
    stored_facts,
)
from tab_bench.store.failures import Failure, is_a_loss, read_failures
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.race_plans import planned_cells
from tab_bench.store.results import Shape, StoredResult
from tab_bench.store.run_notes import noted_jobs
from tab_bench.store.staleness import mixed_series
from tab_bench.store.store import AlgResults, Store

Failures = Mapping[ResultKey, Failure]
Gaps = Counter[tuple[str, str]]  # absent results by task and reason


def load_store_scores(index: Store, selection: Selection, with_times: bool) -> Scores:
    """Results on rows that a task no longer has are left out."""
    paths, metric = index.paths, selection.metric
    known_tasks = tasks = select_tasks(paths, selection.tasks)
    if selection.filters_tasks:
        fitting = set(selection.fitting_tasks({str(task): sizes_of(task.load_info(paths)) for task in tasks}))
        tasks = [task for task in tasks if str(task) in fitting]
    names = selection.stored_algs(paths)
    excluded = selection.excluded(names)
    stored = {alg: index.scan_with_summaries(alg) for alg in names if alg not in excluded}
    failures = {alg: read_failures(paths, alg) for alg in stored}
    tasks, algs, leaves_abx_out = _one_family(paths, tasks, stored, failures, metric)
    stored = {alg: stored[alg] for alg in algs}

    chosen = set(tasks)
    done = [series for results in stored.values() for series in results.done if series.task in chosen]
    failed = [key.series for alg in algs for key in failures[alg] if key.series.task in chosen]
    noted = {alg: [key for key in noted_jobs(paths, alg) if key.series.task in chosen] for alg in algs}
    if not done and not failed:
        raise InputError("there are no results to rank. Make some with `tab-bench run`, and see `tab-bench status`.")
    _require_results(done, selection)
    infos = {task: index.task_info(task) or task.load_info(paths) for task in tasks}
    split_types = _split_types(
        [*done, *failed], [key.series for keys in noted.values() for key in keys], infos, selection
    )
    infos = {task: infos[task] for task in tasks if task in split_types} or infos

    reader = _Reader(index, selection, infos, split_types, with_times)
    scores = reader.read(stored, failures, noted, metric if done else None)
    idle = [str(task) for task in tasks if task not in split_types]
    if idle:
        scores.notes.append(f"Left out {count(len(idle), 'task')} without results: {some(idle)}.")
    with_results = {series.task for series in done if reader.is_chosen(series)}
    unusable = sorted(str(task) for task in with_results if str(task) not in reader.usable_tasks)
    if unusable:
        scores.notes.append(
            f"Left out {count(len(unusable), 'task')} with only stale or unusable results: {some(unusable)}."
        )
    absent = {series.task for results in stored.values() for series in results.done} - set(known_tasks)
    if absent and not selection.tasks:
        scores.notes.append(f"Left out results on tasks that the store lacks: {some(sorted(map(str, absent)))}.")
    scores.excluded, scores.other_kinds = excluded, [kind_named(ABX)] if leaves_abx_out else []
    for name, n_cells in _unraced(paths, selection, scores, tasks, split_types).items():
        scores.not_run[name] = NotRun(max(n_cells, scores.not_run.get(name, NotRun(0)).n_cells), after_race=True)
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
    lacking = {alg: sum(t in names and int(i) < limit for t, i in cells - present) for alg, cells in planned.items()}
    rows = {name: name.rpartition(" [")[0] if selection.models == "all" else name for name in scores.names}
    return {name: lacking[alg] for name, alg in rows.items() if lacking.get(alg)}


class _Reader:
    """Gathers the chosen results. `_found` has those that may be ranked, by algorithm, series and split."""

    def __init__(
        self,
        index: Store,
        selection: Selection,
        infos: Mapping[TaskDescription, TaskInfo],
        split_types: Mapping[TaskDescription, str],
        with_times: bool,
    ) -> None:
        self._index, self._selection, self._infos, self._split_types = index, selection, infos, split_types
        self._with_times, self._n_splits = with_times, selection.n_splits or math.inf
        self._origins, self._provenance = Origins(), Provenance(times="from the run, whose jobs shared their machine")
        self._found: dict[str, dict[Series, dict[int, StoredResult]]] = {}
        self._gaps: dict[str, Gaps] = {}
        self.usable_tasks: set[str] = set()

    def is_chosen(self, series: Series) -> bool:
        return (series.n_cv, series.split_type) == (self._selection.n_folds, self._split_types.get(series.task))

    def read(
        self,
        stored: Mapping[str, AlgResults],
        failures: Mapping[str, Failures],
        noted: Mapping[str, list[ResultKey]],
        metric: MetricOption,
    ) -> Scores:
        """`noted` are the jobs of runs that have not ended."""
        for alg, results in stored.items():
            self._find(alg, results)
        sizes = self._keep_equal_sizes()
        metrics, notes = self._choose_metrics(metric)
        facts = {
            str(task): stored_facts(
                self._index.paths, info, metrics[info.kind], self._split_types.get(task, ""), json.loads(sizes[task])
            )
            for task, info in self._infos.items()
        }
        failed, not_run = {}, {}
        for alg, results in stored.items():
            unfinished = [key for key in noted[alg] if not results.is_done(key) and key not in failures[alg]]
            failed[alg], not_run[alg] = self._without_result(alg, failures[alg], unfinished)
        variants = {
            alg: variants_of(alg, (result for splits in found.values() for result in splits.values()), self._selection)
            for alg, found in self._found.items()
        }
        details = Scores.empty([], [], facts)  # all but the errors themselves
        rows = {
            variant.name: self._row(alg, variant, failed[alg], details) for alg in stored for variant in variants[alg]
        }
        scores = details.with_rows(rows)
        present = set(scores.cells)
        for alg, cells in not_run.items():
            n_unseen = len(cells - present)
            if n_unseen:
                scores.not_run |= {variant.name: NotRun(n_unseen) for variant in variants[alg]}
        if self._selection.part == "test":
            self._read_blocks(scores, variants)
        else:  # the rules for shared rows are those of test rows
            scores.tasks = {task: known._replace(test_ratio=None) for task, known in facts.items()}
        if self._with_times:
            self._read_times(scores)
        scores.notes, scores.warnings, scores.provenance = notes, self._origins.warnings(), self._provenance
        return scores

    def _find(self, alg: str, results: AlgResults) -> None:
        found, gaps = self._found.setdefault(alg, {}), self._gaps.setdefault(alg, Counter())
        for series, splits in results.done.items():
            if not self.is_chosen(series):
                continue
            task = str(series.task)
            chosen = {split: result for split, result in splits.rows() if split < self._n_splits}
            stale = stale_splits(self._index, series, chosen)
            found[series] = {split: result for split, result in chosen.items() if split not in stale}
            gaps[task, "stale"] = len(stale)
            self._origins.stale[alg] += len(stale)
            self._origins.add(alg, found[series].values())
        self._explain_other_series(results, found, gaps)
        gaps.update((str(key.series.task), "half-written") for key in results.unfinished if self._is_wanted(key))
        for series, reason in mixed_series(self._index, alg, found).items():
            gaps[str(series.task), reason] += len(found.pop(series))

    def _explain_other_series(self, results: AlgResults, found: Iterable[Series], gaps: Gaps) -> None:
        """An algorithm that ran with other folds or splits is not ranked, and its user needs to know why."""
        lacking = self._split_types.keys() - {series.task for series in found}
        for series, splits in results.done.items():
            if series.task in lacking:
                has_folds = series.n_cv == self._selection.n_folds
                reason = f"on the {series.split_type}" if has_folds else f"with {count(series.n_cv, 'fold')}"
                gaps[str(series.task), reason] += len(splits)

    def _keep_equal_sizes(self) -> dict[TaskDescription, str]:
        """Drop the results with other training or test rows than most on their task. Return the sizes that remain."""
        by_task: dict[TaskDescription, dict[str, dict[int, StoredResult]]] = {task: {} for task in self._infos}
        for alg, found in self._found.items():
            for series, splits in found.items():
                by_task[series.task][alg] = splits
        kept = {}
        for task, by_alg in by_task.items():
            kept[task] = prevailing_sizes({result.origin for result in splits.values()} for splits in by_alg.values())
            for alg, splits in by_alg.items():
                for split, result in list(splits.items()):
                    if result.origin and (sizes := split_sizes(result.origin.protocol)) != kept[task]:
                        self._gaps[alg][str(task), other_rows(kept[task], sizes)] += 1
                        del splits[split]
        return kept

    def _choose_metrics(self, option: MetricOption) -> tuple[dict[str, str], list[str]]:
        shapes: dict[str, dict[str, list[Shape]]] = {info.kind: {} for info in self._infos.values()}
        for alg, found in self._found.items():
            for series, splits in found.items():
                distinct = {(id(result.layout), result.origin): result for result in splits.values()}.values()
                of_alg = shapes[self._infos[series.task].kind].setdefault(alg, [])
                of_alg += [result.shape for result in distinct]
        shapes.pop(ABX, None)
        metrics, notes = choose_metrics(option, shapes)
        metrics[ABX] = ABX_METRIC
        is_one_name = isinstance(option, str) and "=" not in option
        if is_one_name and all(metrics[info.kind] != option for info in self._infos.values()):
            notes.append(f"{option} fits none of these tasks, so they keep their default metric.")
        return metrics, notes

    def _is_wanted(self, key: ResultKey) -> bool:
        return self.is_chosen(key.series) and key.split < self._n_splits

    def _without_result(
        self, alg: str, failures: Failures, unfinished: list[ResultKey]
    ) -> tuple[list[Cell], set[Cell]]:
        """Return the cells that it has lost by failing, and those that it was meant to run and has not."""
        found, paths = self._found[alg], self._index.paths
        reasons = dict.fromkeys(filter(self._is_wanted, unfinished), "in an unfinished run")
        for key, failure in failures.items():
            if self._is_wanted(key) and key.split not in found.get(key.series, ()):
                self._provenance.failures.append(failure)
                reasons[key] = "failed" if is_a_loss(paths, failure) else "not tried"
        by_cell: dict[Cell, str] = {(str(key.series.task), key.split): reason for key, reason in reasons.items()}
        self._gaps[alg].update((task, reason) for (task, _), reason in by_cell.items())
        failed = [cell for cell, reason in by_cell.items() if reason == "failed"]
        return failed, set(by_cell).difference(failed)

    def _row(self, alg: str, variant: Variant, failed: list[Cell], details: Scores) -> dict[Cell, tuple]:
        """Return one row of the ranking, and put what else its results tell into `details`."""
        paths, row = self._index.paths, dict.fromkeys(failed, FAILED)
        gaps = details.gaps[variant.name] = +self._gaps[alg]
        cut_short = details.cut_short[variant.name] = Counter[str]()
        for series, splits in self._found[alg].items():
            task, info = str(series.task), self._infos[series.task]
            metric = details.tasks[task].metric
            for split, result in splits.items():
                origin, errors = result.origin, variant.errors(result, metric)
                if errors is None:
                    gaps[task, variant.lack(metric)] += 1
                    continue
                self.usable_tasks.add(task)
                key, seconds = ResultKey(series, split), math.nan
                if self._with_times:
                    seconds = variant.seconds(self._provenance.read(paths, key), result)
                row[task, split] = (errors.error, errors.val, seconds, errors.accuracy, math.isnan(errors.error), False)
                if origin and origin.time_limit:
                    cut_short[task] += 1
                if origin.member_names if origin else is_named_ensemble(alg):
                    details.combined.add(variant.name)
                if not info.task_kind.has_splits:
                    details.errors_without.setdefault(variant.name, {})[task, split] = info.task_kind.errors_without(
                        info, key.folder(paths)
                    )
        return row

    def _read_blocks(self, scores: Scores, variants: Mapping[str, list[Variant]]) -> None:
        n_splits = Counter(task for task, _ in scores.cells)
        for task, split_type in self._split_types.items():
            facts = scores.tasks[str(task)]
            if not is_judged_by_rows(facts, n_splits[str(task)]):
                continue
            reader = RowBlocks(self._index.paths, self._infos[task], split_type)
            for alg, found in self._found.items():
                series = Series(alg, task, self._selection.n_folds, split_type)
                for variant in variants[alg]:
                    blocks: dict[Cell, Blocks] = scores.blocks.setdefault(variant.name, {})
                    for split, result in found.get(series, {}).items():
                        read = reader.read(ResultKey(series, split), result, variant, facts.metric)
                        if read:
                            blocks[str(task), split] = read

    def _read_times(self, scores: Scores) -> None:
        paths = self._index.paths
        if (self._selection.n_folds, self._selection.models) == (1, "bag"):
            alone = self._provenance.read_times_alone(paths, scores.names, self._infos)
            if alone:
                scores.results["seconds"] = [[alone[name, task] for task, _ in scores.cells] for name in scores.names]
        for task in self._infos:
            self._provenance.findings[str(task)] = read_findings(paths.tasks_task(task))


def _one_family(
    paths: Paths,
    tasks: Sequence[TaskDescription],
    stored: Mapping[str, AlgResults],
    failures: Mapping[str, Iterable[ResultKey]],
    metric: MetricOption,
) -> tuple[list[TaskDescription], list[str], bool]:
    """Return the tasks and algorithms to rank, and whether that leaves out ABX results, which are never pooled."""
    abx = {task for task in tasks if not task.task_kind(paths).has_splits}
    tried = {
        alg: {series.task for series in results.done} | ({key.series.task for key in failures[alg]} & {*tasks})
        for alg, results in stored.items()
    }
    worked_on = set(tasks) & set().union(*tried.values())
    is_abx = bool(worked_on & abx) and (metric == ABX_METRIC or worked_on <= abx)
    kept = [task for task in tasks if (task in abx) == is_abx]
    idle = {alg for alg, its_tasks in tried.items() if its_tasks and its_tasks.isdisjoint(kept)}
    algs = [
        alg
        for alg in stored
        if alg not in idle or is_abx == any(not task.task_kind(paths).has_splits for task in tried[alg])
    ]
    return kept, algs, not is_abx and bool(worked_on & abx)


def _require_results(done: Sequence[Series], selection: Selection) -> None:
    """Name the folds or the split type to ask for, if no result has the chosen ones."""
    fold_counts = {series.n_cv for series in done}
    if done and selection.n_folds not in fold_counts:
        others = " or ".join(map(str, sorted(fold_counts)))
        raise InputError(f"no result has {count(selection.n_folds, 'fold')}. Give --folds {others}.")
    known = sorted({series.split_type for series in done if series.n_cv == selection.n_folds})
    if done and selection.split_type and selection.split_type not in known:
        raise InputError(
            f"no result has the split type {selection.split_type!r}. Give --split-type {' or '.join(known)}."
        )


def _split_types(
    tried: Iterable[Series], planned: Iterable[Series], infos: Mapping[TaskDescription, TaskInfo], selection: Selection
) -> dict[TaskDescription, str]:
    """Choose each task's split type: the one asked for, or else the first that was run of its own ones."""
    available: dict[TaskDescription, set[str]] = {}
    for series in tried:
        if series.n_cv == selection.n_folds:
            available.setdefault(series.task, set()).add(series.split_type)
    not_begun = [series for series in planned if series.task not in available]
    for series in not_begun:
        if series.n_cv == selection.n_folds:
            available.setdefault(series.task, set()).add(series.split_type)
    chosen = {}
    for task, types in available.items():
        info = infos[task]
        if selection.split_type and info.kind != ABX:
            preferred = [selection.split_type]
        elif info.kind == ABX or info.default_split_type == SplitType.RANDOM:
            preferred = [SplitType.RANDOM, *sorted(types)]
        else:  # a random split ignores all that the import declared, so it comes last
            preferred = [info.default_split_type, SplitType.TIME, SplitType.GROUP, *sorted(types)]
        found = [split_type for split_type in preferred if split_type in types]
        if found:
            chosen[task] = found[0]
    return chosen
