"""A race on a store: plan it, run the jobs that it needs, and record what it found."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace

from tab_bench.data.metric_choice import label_of
from tab_bench.data.paths import Paths
from tab_bench.errors import count, some, warn
from tab_bench.racing.betting import CellOrder, draw
from tab_bench.racing.entrants import CellReader, Entrants, enter
from tab_bench.racing.feed import RaceSource
from tab_bench.racing.outcome import Race, measured_on
from tab_bench.racing.pair_race import Display, PairRace
from tab_bench.racing.rules import Rules
from tab_bench.racing.stored import RecordedCell, StoredResults, write_outcome
from tab_bench.run.executors import Executor
from tab_bench.run.jobs import Job, JobGroup, RunReport
from tab_bench.run.scheduling import Costs, table_size
from tab_bench.scores.provenance import Origins
from tab_bench.scores.scores import Scores
from tab_bench.scores.task_facts import caveats
from tab_bench.spec import Spec
from tab_bench.store.failures import Failure
from tab_bench.store.keys import ResultKey
from tab_bench.store.origin import algorithm_fingerprint
from tab_bench.store.race_plans import Entry, RacePlan, read_plans


def race_live(
    paths: Paths,
    spec: Spec,
    alg: str,
    against: Sequence[str],
    rules: Rules,
    executor: Executor,
    *,
    rerun: bool = False,
    retry: bool = False,
    keep_results: bool = False,
    progress: bool = True,
) -> Race:
    stored = StoredResults(paths.require())
    entrants = enter(stored, spec, alg, against, metric=rules.metric, rerun=rerun, keep_results=keep_results)
    alg, undone = entrants.challenger, _undone(entrants, stored, retry)
    reader = CellReader(entrants, stored, rules.metric)
    plan = _plan(entrants, rules).store(paths, alg)
    entrants.manager.record_kept_code()
    same_codes = entrants.manager.code_digests(alg) if alg in entrants.runnable else set()
    repeats = list(_repeats(paths, alg, plan, same_codes))
    for warning in repeats:
        warn(warning)

    order = CellOrder(plan.order, plan.rates)
    pairs = [_pair_race(entrants, opponent, order, rules) for opponent in entrants.opponents]
    with closing(Display(pairs, progress)) as display:
        source = RaceSource(
            entrants=entrants,
            order=order.cells,
            pairs=pairs,
            undone=undone,
            stored=stored,
            reader=reader,
            display=display,
        )
        report = RunReport() if source.is_over else entrants.manager.run_source(source, executor)

    used = [key for pair in pairs for cell in pair.cells[: pair.n_counted] for key in reader.keys(pair.opponent, cell)]
    costs = Costs(paths)
    seconds = {cell: _expected_seconds(key, undone, stored, costs) for cell, key in entrants.keys[alg].items()}
    facts = {task: known for pair in pairs for task, known in pair.scores.tasks.items()}
    first_warnings = caveats(facts, sorted(facts))
    race = Race(
        alg=alg,
        verdicts=[pair.summary(sum(seconds[cell] for cell in pair.cells[pair.n_counted :])) for pair in pairs],
        rules=rules,
        caveats=first_warnings,
        warnings=[*first_warnings, *repeats, *entrants.warnings, *_doubts(stored, used)],
        notes=[*measured_on(facts.values()), *reader.notes],
        jobs_run=report.done + len(report.failed),
        jobs_saved=len(undone),
        failed=_failures(report, used, stored),
    )
    counted = {pair.opponent: list(_recorded_cells(entrants, pair, reader)) for pair in pairs}
    write_outcome(plan.folder(paths, alg), race, counted)
    return race


def _pair_race(entrants: Entrants, opponent: str, order: CellOrder, rules: Rules) -> PairRace:
    """Each pair has a table of its own, since two algorithms may share a metric that a third one lacks."""
    alg, order = entrants.challenger, order.among(entrants.keys[opponent])
    scores = Scores.empty([alg, opponent], order.cells, tasks={})
    return PairRace(scores, alg, opponent, order=order, rules=rules, n_opponents=len(entrants.opponents))


def _recorded_cells(entrants: Entrants, pair: PairRace, reader: CellReader) -> Iterator[RecordedCell]:
    for (task, split), ours, theirs in zip(pair.cells, *pair.counted_results(), strict=False):
        facts = pair.scores.tasks[task]
        yield RecordedCell(
            task=task,
            n_cv=entrants.keys[pair.challenger][task, split].series.n_cv,
            split_type=facts.split_type,
            split=int(split),
            metric=facts.metric,
            error=float(ours["error"]),
            opponent_error=float(theirs["error"]),
            inputs=reader.inputs(pair.opponent, (task, split)),
        )


def _failures(report: RunReport, used: Sequence[ResultKey], stored: StoredResults) -> list[Failure]:
    """Return this race's failures, and the earlier ones that it counted."""
    failed = {failure.key: failure for failure in report.failed}
    for key in used:
        if key not in failed and key not in stored.done(key.series.alg):
            failed[key] = stored.failures(key.series.alg)[key]
    return [failed[key] for key in sorted(failed)]


def _undone(entrants: Entrants, stored: StoredResults, retry: bool) -> dict[ResultKey, Job]:
    """A failure stands, as in a run. A paused job was never tried, and whether it is depends on the order of a run."""
    undone = {}
    for job in entrants.manager.pending():
        key = job.key
        stored.forget(key)
        failure = stored.failures(key.series.alg).get(key)
        stands = failure and failure.holds_under(job.group.conditions) and not failure.cause.paused
        if not stands or retry or job.group.kind.inputs(key):
            undone[key] = job
    return undone


def _plan(entrants: Entrants, rules: Rules) -> RacePlan:
    """Costs go by the tables' sizes. Measured times would give the same seed another order on another machine."""
    alg, keys, config = entrants.challenger, entrants.keys, entrants.config
    cells = keys[alg].keys() & set().union(*(keys[name] for name in entrants.opponents))
    order = draw(cells, {task: table_size(info) for task, info in entrants.infos.items()}, rules.seed)
    algorithms = {name: entrants.manager.algorithm(name) for name in entrants.runnable}
    entries = {
        name: Entry(algorithm_fingerprint(algorithm.identity), sorted({task for task, _ in keys[name]}))
        for name, algorithm in algorithms.items()
    }
    split_types = {task: config.split_type_for(entrants.infos[task]) for task, _ in cells}
    distinct_types = set(split_types.values())
    return RacePlan(
        code=JobGroup.code_of(algorithms[alg].record) if alg in algorithms else "",
        rules=asdict(replace(rules, metric=label_of(rules.metric))),
        n_splits=config.n_tt_splits,
        n_cv=config.n_cv,
        split_type=distinct_types.pop() if len(distinct_types) == 1 else split_types,
        challenger=entries.get(alg),
        opponents={name: entries.get(name) for name in entrants.opponents},
        rates=dict(order.rates),
        order=order.cells,
    )


def _repeats(paths: Paths, alg: str, plan: RacePlan, same_codes: set[str]) -> Iterator[str]:
    """Warn of earlier races that void the guarantee."""
    seed, seeds, was_edited = plan.rules["seed"], set(), False
    for other in read_plans(paths, alg):
        if other.code and plan.code and other.code not in same_codes:
            was_edited = was_edited or other.rules["seed"] == seed
        elif other.rules["seed"] != seed:
            seeds.add(other.rules["seed"])
    if seeds:
        yield (
            f"{alg} was also raced with another seed ({some([str(number) for number in sorted(seeds)])}). "
            "Choosing among seeds voids the guarantee."
        )
    if was_edited:
        yield (
            f"An earlier version of {alg} was raced with the same seed, and so on the same first cells. "
            "If those results guided the change, the guarantee needs a new --seed."
        )


def _doubts(stored: StoredResults, keys: Sequence[ResultKey]) -> list[str]:
    origins, cut_short = Origins(), set[ResultKey]()
    for key in keys:
        result = stored.done(key.series.alg).get(key)
        if result:
            origins.add(key.series.alg, [result])
            if result.origin and result.origin.time_limit:
                cut_short.add(key)
    warnings = origins.warnings()
    if cut_short:
        warnings.append(f"{count(len(cut_short), 'fit')} stopped early at a time limit.")
    return warnings


def _expected_seconds(key: ResultKey, undone: Mapping[ResultKey, Job], stored: StoredResults, costs: Costs) -> float:
    job = undone.get(key)
    if job is None:
        seconds = stored.seconds(key)
        return 0 if math.isnan(seconds) else seconds
    members = sum(_expected_seconds(other, undone, stored, costs) for other in job.group.kind.inputs(key))
    expected = costs.needs(job.group).seconds
    return members + (math.nan if expected is None else expected)
