"""The challenger against one opponent. It knows no store and no job."""

from __future__ import annotations

import math
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from tqdm import tqdm

from tab_bench.data.common import ABX, Names, SplitType, select_names
from tab_bench.data.task_kinds import ErrorsWithout
from tab_bench.errors import InputError, some, unknown
from tab_bench.formatting.tables import json_ready, shortened
from tab_bench.racing.betting import COST_POWER, RULE, CellOrder, ConfidenceSequence, Rule, draw
from tab_bench.racing.outcome import EQUIVALENT, Race, Verdict, interval_text
from tab_bench.racing.rules import Budget, Rules
from tab_bench.ranking.verdicts import BETTER, UNDECIDED, WORSE, Answer, PairResult, judge_pairs
from tab_bench.scores.grid import HERE, filled_grid, scope_for
from tab_bench.scores.published import load_published
from tab_bench.scores.scores import Blocks, Cell, Scores, TaskFacts
from tab_bench.scores.selection import Selection

# Haybittle and Peto's rule: looks before the end are so strict that the last one can have all of alpha.
_EARLY_SHARE_OF_ALPHA = 0.05
_LOOK_SPACING = 0.05  # each look comes this share of the cells after the last, so that looking stays cheap


class PairRace:
    """Takes only the next cell of the order, so that the speed of a job cannot choose what counts.

    A winner must lead the full benchmark, which the bets tell, and by more than luck, which the evidence tells.
    """

    def __init__(self, opponent: str, order: CellOrder, rules: Rules, n_opponents: int = 1, rule: Rule = RULE) -> None:
        self.opponent, self.cells, self.rules = opponent, order.cells, rules
        self.most_cells = Budget.parse(rules.budget).most_cells(len(order.cells))
        self.counted: list[Counted] = []
        self.intervals: list[tuple[float, float]] = []
        self.verdict, self.seconds = UNDECIDED, 0.0
        self.evidence = Evidence(order.cells)
        self._alpha = rules.alpha / (n_opponents if rules.family_wise else 1)
        self._sequence = ConfidenceSequence(order, self._alpha, rules.margin / rules.bound, rule)
        self._next_look, self._gave_up = 0.0, False

    @property
    def next_cell(self) -> Cell | None:
        is_open = self.verdict == UNDECIDED and not self._gave_up and len(self.counted) < self.most_cells
        return self.cells[len(self.counted)] if is_open else None

    def stop(self) -> None:
        self.most_cells = len(self.counted)

    def count(self, counted: Counted) -> None:
        self.evidence.add(self.cells[len(self.counted)], counted)
        self.counted.append(counted)
        self._sequence.add(self._score(counted))
        low, high = (round(self.rules.bound * end, 12) for end in self._sequence.interval)
        self.intervals.append((low, high))
        self.seconds += 0 if math.isnan(counted.challenger.seconds) else counted.challenger.seconds

        lead, margin = self._sequence.verdict, self.rules.margin
        is_equivalent = margin > 0 and -margin <= low and high <= margin
        is_due = len(self.counted) >= self._next_look or self._is_complete or is_equivalent
        # On many tasks, a race without a leader is worth going on with: the next tasks may bring one.
        if is_due and (lead in (BETTER, WORSE) or self.evidence.scope == HERE):
            self._look(lead, could_be_equivalent=margin > 0 and low <= margin and -margin <= high)
        if self.verdict == UNDECIDED and is_equivalent:
            self.verdict = EQUIVALENT

    def _look(self, lead: str, *, could_be_equivalent: bool) -> None:
        self._next_look = len(self.counted) * (1 + _LOOK_SPACING)
        has_leader = lead in (BETTER, WORSE)
        if has_leader and self.evidence.answer(self._level).verdict == lead:
            self.verdict = lead
        elif not self._is_complete and not could_be_equivalent:
            possible = [lead] if has_leader else [BETTER, WORSE]
            self._gave_up = not any(self.evidence.could_show(verdict, self._alpha) for verdict in possible)

    @property
    def _is_complete(self) -> bool:
        return len(self.counted) == len(self.cells)

    @property
    def _level(self) -> float:
        return self._alpha * (1 if self._is_complete else _EARLY_SHARE_OF_ALPHA)

    def _score(self, counted: Counted) -> float:
        return self.rules.score_of(counted.challenger.error, counted.opponent.error)

    def summary(self, challenger: str, seconds_saved: float) -> Verdict:
        scores, duel = list(map(self._score, self.counted)), self.evidence.duel(self._level)
        low, high = self.intervals[-1] if self.intervals else (-self.rules.bound, self.rules.bound)
        is_timed = any(not math.isnan(counted.challenger.seconds) for counted in self.counted)
        return Verdict(
            against=self.opponent,
            verdict=self.verdict,
            winner={BETTER: challenger, WORSE: self.opponent}.get(self.verdict),
            scope=self.evidence.scope,
            here=json_ready(duel.here.to_dict()) if duel.here else None,
            elsewhere=json_ready(duel.elsewhere.to_dict()) if duel.elsewhere else None,
            gave_up=self._gave_up and self.verdict == UNDECIDED,
            n_tasks=self.evidence.n_tasks,
            is_abx=any(facts.kind == ABX for facts in self.evidence.facts.values()),
            cells_used=len(self.counted),
            cells_total=len(self.cells),
            low=low,
            high=high,
            wins=sum(score > 0 for score in scores),
            ties=scores.count(0),
            losses=sum(score < 0 for score in scores),
            failures=sum(math.isnan(counted.challenger.error) for counted in self.counted),
            opponent_failures=sum(math.isnan(counted.opponent.error) for counted in self.counted),
            seconds_used=self.seconds if is_timed else math.nan,
            seconds_saved=seconds_saved,
            intervals=list(self.intervals),
        )


_HOPE = 0.99  # a race gives up if even this quantile of what is left would decide nothing
_NAMES = ("challenger", "opponent")
_ON_SHARED_CELLS = Selection(missing="pairs")
_NOTHING = PairResult(wins=0, ties=0, losses=0, gap=math.nan, is_relative=True, here=None, elsewhere=None)


class Result(NamedTuple):
    error: float = math.nan  # NaN if the job failed
    seconds: float = math.nan
    blocks: Blocks | None = None
    errors_without: ErrorsWithout | None = None


class Counted(NamedTuple):
    """Both results on one cell."""

    challenger: Result
    opponent: Result
    facts: TaskFacts


class Evidence:
    def __init__(self, cells: Sequence[Cell]) -> None:
        """`cells` are those of the full benchmark."""
        self._n_splits = Counter(task for task, _ in cells)
        self.n_tasks, self.scope = len(self._n_splits), scope_for(len(self._n_splits))
        self._counted: dict[Cell, Counted] = {}

    def add(self, cell: Cell, counted: Counted) -> None:
        self._counted[cell] = counted

    @property
    def facts(self) -> dict[str, TaskFacts]:
        """Of the tasks so far. A failed job does not tell how it was split, so results have the last word."""
        by_success = sorted(self._counted.items(), key=lambda item: not math.isnan(_difference(item[1])))
        return {task: counted.facts for (task, _), counted in by_success}

    def duel(self, alpha: float) -> PairResult:
        return self._duel(self._counted, alpha)

    def answer(self, alpha: float) -> Answer:
        return self.duel(alpha).answer(self.scope)

    def could_show(self, verdict: str, alpha: float) -> bool:
        """Tell whether the full benchmark could give this verdict, if the rest of the splits turn out well for it."""
        by_task: dict[str, list[Counted]] = {task: [] for task in self._n_splits}
        for (task, _), counted in self._counted.items():
            by_task[task].append(counted)
        unfinished = {task: seen for task, seen in by_task.items() if len(seen) < self._n_splits[task]}
        # Each further time split brings other rows, about which those so far say nothing.
        if any(len(seen) < 2 or seen[0].facts.split_type == SplitType.TIME for seen in unfinished.values()):
            return True
        dof = sum(len(seen) - 1 for seen in unfinished.values())
        n_errors = special.stdtrit(dof, _HOPE) / math.sqrt(len(unfinished))  # the tasks' luck is independent
        hoped: dict[Cell, Counted] = {}
        for task, seen in by_task.items():
            differences = [difference for difference in map(_difference, seen) if math.isfinite(difference)]
            spread = float(np.std(differences, ddof=1)) if len(differences) > 1 else 0
            gain = n_errors * spread * math.sqrt(1 / len(seen) - 1 / self._n_splits[task])
            repeated = [_favouring(counted, verdict, gain) for counted in seen]
            repeated *= math.ceil(self._n_splits[task] / len(seen))
            hoped |= {(task, split): counted for split, counted in enumerate(repeated)}
        return self._duel(hoped, alpha).answer(self.scope).verdict == verdict

    def _duel(self, counted: Mapping[Cell, Counted], alpha: float) -> PairResult:
        facts = self.facts
        # Until every task has had a cell, the luck lies in which ones were drawn. Only their spread shows that.
        has_all_tasks = len(facts) == self.n_tasks
        if not has_all_tasks:
            if self.scope == HERE:
                return _NOTHING
            facts = {task: known._replace(test_ratio=None) for task, known in facts.items()}
        scores, rows = Scores.empty([], [], facts), {}
        for side, name in enumerate(_NAMES):
            results = {cell: (both.challenger, both.opponent)[side] for cell, both in counted.items()}
            rows[name] = {
                cell: (result.error, math.nan, math.nan, math.nan, math.isnan(result.error), False)
                for cell, result in results.items()
            }
            blocks = {cell: result.blocks for cell, result in results.items() if result.blocks}
            if blocks and has_all_tasks:
                scores.blocks[name] = blocks
            scores.errors_without[name] = {cell: result.errors_without or {} for cell, result in results.items()}
        return judge_pairs(filled_grid(scores.with_rows(rows), _ON_SHARED_CELLS, {}), [0], 1, alpha)[0]


def _difference(counted: Counted) -> float:
    return counted.challenger.error - counted.opponent.error


def _favouring(counted: Counted, verdict: str, gain: float) -> Counted:
    if verdict == BETTER:
        return counted._replace(opponent=counted.opponent._replace(error=counted.opponent.error + gain))
    return counted._replace(challenger=counted.challenger._replace(error=counted.challenger.error + gain))


_LOG_LINE_SECONDS = 10
_ENDINGS = {"better": "is beaten", "worse": "wins", "equivalent": "is equivalent"}  # each line names the opponent
_HALF = 10  # characters on each side of 0


class Display:
    """A terminal gets a line for each opponent, which is drawn anew. A log or a notebook gets one now and then."""

    def __init__(self, heats: Sequence[PairRace], show: bool) -> None:
        names = shortened([heat.opponent for heat in heats], 16)
        self._heats, self._names = heats if show else [], [name.ljust(max(map(len, names))) for name in names]
        self._shown, self._due = [0] * len(heats), [0.0] * len(heats)
        self._bars = [
            tqdm(desc=self._line(i), bar_format="{desc}", position=i, leave=False, ncols=79, nrows=20)
            for i in range(len(self._heats) if sys.stderr.isatty() else 0)
        ]

    def show(self) -> None:
        for i, heat in enumerate(self._heats):
            if len(heat.counted) == self._shown[i]:
                continue
            if self._bars:
                self._bars[i].set_description_str(self._line(i))
            elif heat.next_cell is None or time.monotonic() > self._due[i]:
                self._due[i] = time.monotonic() + _LOG_LINE_SECONDS
                with suppress(OSError):  # nobody reads this any more, which is no reason to stop
                    print(self._line(i), file=sys.stderr, flush=True)
            else:
                continue
            self._shown[i] = len(heat.counted)

    def close(self) -> None:
        for bar in reversed(self._bars):
            bar.close()

    def _line(self, i: int) -> str:
        heat, bound = self._heats[i], self._heats[i].rules.bound
        low, high = heat.intervals[-1] if heat.intervals else (-bound, bound)
        inside = range(round(_HALF * low / bound), round(_HALF * high / bound) + 1)
        picture = "".join("|" if not at else "=" if at in inside else "." for at in range(-_HALF, _HALF + 1))
        state = "" if heat.verdict == "undecided" else f" {_ENDINGS[heat.verdict]}"
        return f"{self._names[i]} [{picture}] {interval_text(low, high)} {len(heat.counted)}/{len(heat.cells)}{state}"


_LEAST_SECONDS = 1e-3


def race_published(
    results: Any, suite: str | None, tasks: Names, n_splits: int | None, alg: str, against: Sequence[str], rules: Rules
) -> Race:
    selection = Selection(results=results, suite=suite, tasks=tasks, n_splits=n_splits, metric=rules.metric)
    return replay(load_published(selection), alg, against, rules)


def replay(
    scores: Scores, alg: str, against: Sequence[str], rules: Rules, rule: Rule = RULE, cost_power: float = COST_POWER
) -> Race:
    """Each pair races on the cells that both have. A budget of time is one of the challenger's fits."""
    if alg not in scores.names:
        raise unknown("method", alg, scores.names)
    opponents = [name for name in select_names("method", against or None, scores.names) if name != alg]
    if not opponents:
        raise InputError(f"{alg} needs an opponent other than itself.")
    rows = {name: scores.results[scores.names.index(name)] for name in (alg, *opponents)}
    is_there = {name: ~np.isnan(row["error"]) | row["failed"] for name, row in rows.items()}
    most_seconds, columns = Budget.parse(rules.budget).seconds, {cell: j for j, cell in enumerate(scores.cells)}
    if most_seconds < np.inf and np.isnan(rows[alg]["seconds"]).all():
        raise InputError(f"a budget of time needs the fit times of {alg}, in a column `fit_s`.")
    verdicts, apart = [], []
    for name in opponents:
        shared = np.flatnonzero(is_there[alg] & is_there[name])
        if not len(shared):
            apart.append(name)
            continue
        cells = [scores.cells[j] for j in shared]
        costs = _costs([task for task, _ in cells], rows[name]["seconds"][shared])
        heat = PairRace(name, draw(cells, costs, rules.seed, cost_power), rules, len(opponents), rule)
        while (cell := heat.next_cell) and heat.seconds < most_seconds:
            ours, theirs = (_result(scores, method, rows[method][columns[cell]], cell) for method in (alg, name))
            heat.count(Counted(ours, theirs, scores.tasks[cell[0]]))
        rest = rows[alg]["seconds"][[columns[cell] for cell in heat.cells[len(heat.counted) :]]]
        verdicts.append(heat.summary(alg, float(np.nansum(rest)) if heat.seconds else np.nan))
    if not verdicts:
        raise InputError(f"{alg} shares no split with {some(apart)}.")
    warnings = scores.warnings + [f"Left out {some(apart)}, with which {alg} shares no split."] * bool(apart)
    anyone = np.any([*is_there.values()], axis=0)
    partial = [name for name, row in rows.items() if (~is_there[name] & anyone).any() or row["imputed"].any()]
    if partial:
        warnings.append(
            f"Results of {some(partial)} are absent or imputed, and each pair races on the cells that both have. "
            "If those crashed, this may flatter them."
        )
    return Race(alg=alg, verdicts=verdicts, rules=rules, warnings=warnings)


def _result(scores: Scores, method: str, values: np.void, cell: Cell) -> Result:
    return Result(float(values["error"]), float(values["seconds"]), scores.blocks.get(method, {}).get(cell))


def _costs(tasks: Sequence[str], opponent_seconds: np.ndarray) -> dict[str, float]:
    """Go by the opponent's times, since the challenger's are not known before its race."""
    names, task_of = np.unique(tasks, return_inverse=True)
    is_known = np.isfinite(opponent_seconds)
    n_known = np.bincount(task_of, is_known)
    means = np.bincount(task_of, np.where(is_known, opponent_seconds, 0)) / n_known.clip(min=1)
    means[n_known == 0] = np.median(means[n_known > 0]) if is_known.any() else 1
    return dict(zip(names.tolist(), means.clip(min=_LEAST_SECONDS).tolist(), strict=True))
