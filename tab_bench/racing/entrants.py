"""Who takes part in a race, and on which cells. Some can be run; of others the store only has results."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tab_bench.data.common import ABX, ABX_METRIC, select_names
from tab_bench.data.metric_choice import MetricOption
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo, select_tasks
from tab_bench.errors import ConfigDriftError, InputError, count, some, unknown
from tab_bench.fileio.store_files import canonical
from tab_bench.racing.pair_race import Counted, Result
from tab_bench.racing.stored import TEST_ERROR, StoredResults
from tab_bench.run.algorithms import AlgWrapper
from tab_bench.run.config import DEFAULT_N_SPLITS, RunConfig, chosen_metrics
from tab_bench.run.derived import search_of
from tab_bench.run.task_execution import TabBenchJobManager
from tab_bench.scores.scores import Cell, TaskFacts
from tab_bench.scores.stored_errors import default_metric
from tab_bench.scores.task_facts import RowBlocks, is_judged_by_rows, other_rows, split_sizes, stored_facts
from tab_bench.spec import AlgSpec, Spec
from tab_bench.store.alg_folder import list_algs, read_fingerprint
from tab_bench.store.keys import ResultKey
from tab_bench.store.race_plans import RacePlan, read_plans
from tab_models.registry import BUILTIN_MODELS, is_installed

Keys = dict[Cell, ResultKey]
_HOW_TO_RUN = "To let the race run it, give --spec or NAME=module:Class."


@dataclass(frozen=True)
class Entrants:
    challenger: str
    opponents: list[str]
    keys: dict[str, Keys]  # of each one's full benchmark
    runnable: frozenset[str]
    manager: TabBenchJobManager  # holds the jobs that have no result, failed ones included
    config: RunConfig
    infos: Mapping[str, TaskInfo]
    warnings: list[str]


def enter(
    stored: StoredResults,
    spec: Spec,
    alg: str,
    against: Sequence[str],
    metric: MetricOption,
    rerun: bool,
    keep_results: bool,
) -> Entrants:
    paths = stored.paths
    spec, alg, opponents = _names(spec, alg, against, list_algs(paths))
    infos = {str(task): task.load_info(paths) for task in select_tasks(paths, spec.tasks)}
    spec = _with_protocol(spec, stored, [alg, *opponents], infos).storing(metric)
    config = spec.run_config()
    keys = {name: _stored_keys(stored, name, infos, config) for name in (alg, *opponents) if name not in spec.algs}
    wanted: set[Cell] = {(task, split) for task, info in infos.items() for split in _splits(paths, info, config)}
    for name in [name for name, by_cell in keys.items() if wanted - by_cell.keys() or (rerun and name == alg)]:
        if _is_plain_builtin(stored, name):
            spec = replace(spec, algs={**spec.algs, name: AlgSpec(AlgWrapper(name))})
            del keys[name]
    runnable = [name for name in (alg, *opponents) if name not in keys]
    if rerun and alg not in runnable:
        raise InputError(f"the store has only the results of {alg}. {_HOW_TO_RUN}")
    if runnable:
        try:
            manager = spec.choosing(runnable).plan(paths, rerun=[alg] * rerun, retry=True, keep_results=keep_results)
        except ConfigDriftError as error:
            if not rerun:
                raise
            hint = f"A race reruns only {alg}, so give that option to `tab-bench run`."
            raise ConfigDriftError(f"{error} {hint}") from None
    else:
        manager = TabBenchJobManager(paths)
    keys |= {name: {(str(key.series.task), key.split): key for key in manager.requested(name)} for name in runnable}
    if any(infos[task].kind == ABX for task, _ in keys[alg]):  # then the tables are no part of its benchmark
        wanted = set()
    unequal = _on_other_rows(stored, manager, keys, alg)
    mixed = _mixed(stored, keys, runnable)
    opponents, warnings = _fit_to_race(
        alg, opponents, keys, runnable, wanted, config, unequal, mixed, may_leave_out=not against
    )
    return Entrants(alg, opponents, keys, frozenset(runnable), manager, config, infos, warnings)


def _names(spec: Spec, alg: str, against: Sequence[str], stored: Sequence[str]) -> tuple[Spec, str, list[str]]:
    """Without `against`, take all others of the spec and the store, but no steps of searches."""
    spec, (alg, *named) = _with_named_models(spec, [alg, *against], stored)
    known = list(dict.fromkeys([*spec.algs, *stored]))
    if alg not in known:
        raise unknown("algorithm", alg, [*known, *BUILTIN_MODELS])
    others = select_names("algorithm", named, known) if named else [name for name in known if not search_of(name)]
    opponents = [name for name in others if name != alg]
    if not opponents:
        raise InputError(f"{alg} needs an opponent other than itself. Name one with --against.")
    return spec, alg, opponents


def _with_named_models(spec: Spec, patterns: Sequence[str], stored: Sequence[str]) -> tuple[Spec, list[str]]:
    """Add each `NAME=module:Class`, and each built-in model that is new to the store. Return the plain names too."""
    algs, names = dict(spec.algs), []
    for pattern in patterns:
        if pattern in spec.algs or pattern in stored or not ({*"=:"} & {*pattern} or pattern in BUILTIN_MODELS):
            names.append(pattern)
            continue
        for name, alg in Spec().choosing([pattern]).algs.items():
            if algs.setdefault(name, alg) != alg:
                raise InputError(f"two algorithms are called {name!r}.")
            names.append(name)
    return replace(spec, algs=algs), names


def _with_protocol(spec: Spec, stored: StoredResults, names: Sequence[str], infos: Mapping[str, TaskInfo]) -> Spec:
    """With no spec file, the full benchmark has as many splits as were run or raced before."""
    config, protocol = spec.run_config(), dict(spec.protocol)
    if spec.path is None and "n_tt_splits" not in protocol:
        plans = [plan for name in names for plan in read_plans(stored.paths, name)]
        earlier = [plan.n_splits for plan in plans if _has_protocol(plan, infos, config)]
        keys = [key for name in names for key in _of_protocol(stored, name, infos, config)]
        # Most ABX tasks have one split, however many were asked for.
        earlier += [key.split + 1 for key in keys if key.split or infos[str(key.series.task)].kind != ABX]
        protocol["n_tt_splits"] = max(earlier, default=DEFAULT_N_SPLITS)
    return replace(spec, protocol=protocol)


def _has_protocol(plan: RacePlan, infos: Mapping[str, TaskInfo], config: RunConfig) -> bool:
    """Tell whether an earlier race had these folds, and split one of these tasks as it is split now."""
    if plan.n_cv != config.n_cv:
        return False
    return any(plan.split_type_of(task) == config.split_type_for(info) for task, info in infos.items())


def _of_protocol(stored: StoredResults, name: str, infos: Mapping[str, TaskInfo], config: RunConfig) -> list[ResultKey]:
    return [
        key
        for key in stored.tried(name)
        if (info := infos.get(str(key.series.task)))
        and (info.kind == ABX or (key.series.n_cv, key.series.split_type) == (config.n_cv, config.split_type_for(info)))
    ]


def _stored_keys(stored: StoredResults, name: str, infos: Mapping[str, TaskInfo], config: RunConfig) -> Keys:
    """Leave out splits that were not asked for, and time splits beyond the distinct ones."""
    splits = {task: _splits(stored.paths, info, config) for task, info in infos.items()}
    seeds = range(config.min_split_idx, config.n_tt_splits)
    keys: Keys = {}
    for key in _of_protocol(stored, name, infos, config):
        task = str(key.series.task)
        if key.split in (seeds if infos[task].kind == ABX else splits[task]):
            keys[task, key.split] = key
    return keys


def _splits(paths: Paths, info: TaskInfo, config: RunConfig) -> range:
    if info.kind == ABX or config.split_type_for(info) not in info.split_types:
        return range(0)
    return config.splits_for(paths, info)


def _is_plain_builtin(stored: StoredResults, name: str) -> bool:
    """No other model is made from what a store says of it, since nothing in a store may be executed."""
    is_there = name in BUILTIN_MODELS and is_installed(name)
    return is_there and read_fingerprint(stored.paths, name) == AlgWrapper(name).fingerprint()


def _on_other_rows(
    stored: StoredResults, manager: TabBenchJobManager, keys: Mapping[str, Keys], alg: str
) -> dict[str, str]:
    """Return how each opponent's training or test rows differ from the challenger's, if they do."""
    planned = {job.key: canonical(job.group.record["protocol"]) for job in manager.pending()}

    def sizes(key: ResultKey) -> str | None:
        result = stored.result(key)
        protocol = planned.get(key) or (result.origin.protocol if result and result.origin else None)
        return protocol and split_sizes(protocol)

    unequal = {}
    for name, by_cell in keys.items():
        for cell in sorted(by_cell.keys() & keys[alg].keys()):
            ours, theirs = sizes(keys[alg][cell]), sizes(by_cell[cell])
            if ours and theirs and ours != theirs:
                unequal[name] = other_rows(ours, theirs)
    return unequal


def _mixed(stored: StoredResults, keys: Mapping[str, Keys], runnable: Sequence[str]) -> dict[str, str | None]:
    """Planning has compared the results of the runnable ones with the models themselves."""
    return {name: stored.mixture(name, cells.values()) for name, cells in keys.items() if name not in runnable}


def _fit_to_race(
    alg: str,
    opponents: Sequence[str],
    keys: Mapping[str, Keys],
    runnable: Sequence[str],
    wanted: set[Cell],
    config: RunConfig,
    unequal: Mapping[str, str],
    mixed: Mapping[str, str | None],
    *,
    may_leave_out: bool,
) -> tuple[list[str], list[str]]:
    """Return the opponents that remain, and warnings. Holes from an earlier race are no benchmark to race on."""
    kept, warnings = [], []
    for name in (alg, *opponents):
        by_cell, first = keys[name], config.min_split_idx
        if not by_cell:
            problem = f"{name} has no result with these tasks, folds and split type. {_HOW_TO_RUN}"
        elif mixed.get(name):
            problem = f"{name} has results {mixed[name]}. Run it with --rerun."
        elif any(split != first and (task, int(split) - 1) not in by_cell for task, split in by_cell):
            problem = f"{name} has holes in its results. {_HOW_TO_RUN}"
        elif not by_cell.keys() & keys[alg].keys():
            problem = f"{name} shares no cell with {alg}."
        elif name in unequal:
            problem = f"{name} and {alg} cannot race as equals: {name} ran {unequal[name]}."
        else:
            kept.append(name)
            lacking = (wanted if name == alg else keys[alg].keys()) - by_cell.keys()
            if lacking:
                tasks, remedy = some(sorted({task for task, _ in lacking})), f" {_HOW_TO_RUN}" * (name not in runnable)
                warnings.append(
                    f"{name} lacks {count(len(lacking), 'cell')} of {tasks}, and races on the rest.{remedy}"
                )
            continue
        if name == alg or not may_leave_out:
            raise InputError(problem)
        warnings.append(f"Left out an opponent: {problem}")
    if len(kept) < 2:
        raise InputError(f"no opponent is left. {warnings[-1]}")
    return kept[1:], warnings


class CellReader:
    def __init__(self, entrants: Entrants, stored: StoredResults, metric: MetricOption) -> None:
        """A stored result that lacks a chosen metric is refused here, before any job."""
        self._entrants, self._stored = entrants, stored
        self._chosen = chosen_metrics(metric) | {ABX: ABX_METRIC}
        self._n_splits = Counter(task for task, _ in entrants.keys[entrants.challenger])
        self._facts, self._row_blocks = cache(self._read_facts), cache(self._open_row_blocks)
        self.notes: dict[str, None] = {}  # why the usual metric gave way
        for name in (entrants.challenger, *entrants.opponents):
            for (task, _), key in entrants.keys[name].items():
                stored.error(key, self._metric(task, [key]))

    def keys(self, opponent: str, cell: Cell) -> tuple[ResultKey, ResultKey]:
        return self._entrants.keys[self._entrants.challenger][cell], self._entrants.keys[opponent][cell]

    def read(self, opponent: str, cell: Cell) -> Counted:
        task, keys = cell[0], self.keys(opponent, cell)
        origins = [result.origin for result in map(self._stored.result, keys) if result and result.origin]
        protocol = origins[0].protocol if origins else "{}"
        facts = self._facts(task, self._metric(task, list(keys)), keys[0].series.split_type, protocol)
        challenger, opponent_result = (self._result(key, task, facts) for key in keys)
        return Counted(challenger._replace(seconds=self._stored.seconds(keys[0])), opponent_result, facts)

    def _metric(self, task: str, keys: list[ResultKey]) -> str:
        kind = self._entrants.infos[task].kind
        if self._chosen[kind]:
            return self._chosen[kind]
        results = {key.series.alg: self._stored.result(key) for key in keys}
        metric, note = default_metric(kind, {alg: [result.shape] for alg, result in results.items() if result})
        if note:
            self.notes[note] = None
        return metric

    def _result(self, key: ResultKey, task: str, facts: TaskFacts) -> Result:
        info, error = self._entrants.infos[task], self._stored.error(key, facts.metric)
        if not info.task_kind.has_splits:
            return Result(error, errors_without=info.task_kind.errors_without(info, key.folder(self._stored.paths)))
        result = self._stored.result(key)
        if result is None or not is_judged_by_rows(facts, self._n_splits[task]):
            return Result(error)
        return Result(
            error, blocks=self._row_blocks(task, facts.split_type).read(key, result, TEST_ERROR, facts.metric)
        )

    def _read_facts(self, task: str, metric: str, split_type: str, protocol: str) -> TaskFacts:
        return stored_facts(self._stored.paths, self._entrants.infos[task], metric, split_type, json.loads(protocol))

    def _open_row_blocks(self, task: str, split_type: str) -> RowBlocks:
        return RowBlocks(self._stored.paths, self._entrants.infos[task], split_type)
