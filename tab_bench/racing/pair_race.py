"""The challenger against one opponent, decided on a table of scores. It knows no store and no job.

A replay has the whole table from the start. A live race fills in each cell before it is counted.
"""

import math
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special
from tqdm import tqdm

from tab_bench.data.common import Names, SplitType, select_names
from tab_bench.errors import InputError, some, unknown
from tab_bench.formatting.tables import json_ready, shortened
from tab_bench.racing.betting import CellOrder, ConfidenceSequence, draw
from tab_bench.racing.outcome import EQUIVALENT, Race, Verdict, interval_text
from tab_bench.racing.rules import Budget, Rules
from tab_bench.ranking.verdicts import BETTER, UNDECIDED, WORSE, PairResult, judge_pairs
from tab_bench.scores.grid import HERE, filled_grid, scope_for
from tab_bench.scores.published import load_published
from tab_bench.scores.scores import Cell, Scores
from tab_bench.scores.selection import Selection

# Haybittle and Peto's rule: looks before the end are so strict that the last one can have all of alpha.
_EARLY_SHARE_OF_ALPHA = 0.05
_LOOK_SPACING = 0.05  # each look comes this share of the cells after the last, so that looking stays cheap
_HOPE = 0.99  # a race gives up if even this quantile of what is left would decide nothing
_LEAST_SECONDS = 1e-3
_ON_SHARED_CELLS = Selection(missing="pairs")
_NO_RESULT = PairResult(wins=0, ties=0, losses=0, gap=math.nan, is_relative=True, here=None, elsewhere=None)

_LOG_LINE_SECONDS = 10
_ENDINGS = {BETTER: " is beaten", WORSE: " wins", EQUIVALENT: " is equivalent", UNDECIDED: ""}  # of the opponent
_HALF_WIDTH = 10  # characters on each side of 0


class PairRace:
    """Counts only the next cell of the order, so that the speed of a job cannot choose what counts.

    A winner must lead the full benchmark, which the bets tell, and by more than luck, which `compare`'s tests tell.
    `scores` has a row for each of the two, and a column for each cell of the order.
    """

    def __init__(
        self, scores: Scores, challenger: str, opponent: str, *, order: CellOrder, rules: Rules, n_opponents: int
    ) -> None:
        self.scores, self.challenger, self.opponent = scores, challenger, opponent
        self.cells, self.rules = order.cells, rules
        self.most_cells = Budget.parse(rules.budget).most_cells(len(order.cells))
        self.n_counted = 0
        self.intervals: list[tuple[float, float]] = []  # after each cell
        self.verdict = UNDECIDED
        self.seconds = 0.0  # of the challenger's fits

        self._ours, self._theirs = scores.rows([challenger, opponent]).tolist()
        self._columns = scores.columns(order.cells)
        self._n_splits = Counter(task for task, _ in order.cells)
        self._scope = scope_for(len(self._n_splits))
        self._alpha = rules.alpha / n_opponents if rules.family_wise else rules.alpha
        self._sequence = ConfidenceSequence(order, self._alpha, rules.margin / rules.bound)
        self._cell_scores: list[float] = []
        self._next_look = 0.0
        self._gave_up = False

    @property
    def next_cell(self) -> Cell | None:
        is_open = self.verdict == UNDECIDED and not self._gave_up and self.n_counted < self.most_cells
        return self.cells[self.n_counted] if is_open else None

    @property
    def interval(self) -> tuple[float, float]:
        return self.intervals[-1] if self.intervals else (-self.rules.bound, self.rules.bound)

    def counted_results(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the challenger's results so far and the opponent's, in the order of the race."""
        results = self.scores.results[:, self._columns[: self.n_counted]]
        return results[self._ours], results[self._theirs]

    def stop(self) -> None:
        self.most_cells = self.n_counted

    def count_next(self) -> None:
        """Count `next_cell`, on which `scores` must hold both results. An error of NaN is a failure."""
        results = self.scores.results[:, self._columns[self.n_counted]]
        errors, seconds = results["error"].tolist(), float(results["seconds"][self._ours])
        self.n_counted += 1
        self.seconds += 0 if math.isnan(seconds) else seconds
        self._cell_scores.append(self.rules.score_of(errors[self._ours], errors[self._theirs]))
        self._sequence.add(self._cell_scores[-1])
        low, high = (round(self.rules.bound * end, 12) for end in self._sequence.interval)
        self.intervals.append((low, high))

        lead, margin = self._sequence.verdict, self.rules.margin
        is_equivalent = margin > 0 and -margin <= low and high <= margin
        is_due = self.n_counted >= self._next_look or self._is_complete or is_equivalent
        # On many tasks, a race without a leader is worth going on with: the next tasks may bring one.
        if is_due and (lead != UNDECIDED or self._scope == HERE):
            self._look(lead, could_be_equivalent=margin > 0 and low <= margin and -margin <= high)
        if self.verdict == UNDECIDED and is_equivalent:
            self.verdict = EQUIVALENT

    def summary(self, seconds_saved: float) -> Verdict:
        ours, theirs = self.counted_results()
        result = self._judge(self._counted(), self._level) if self.n_counted else _NO_RESULT
        low, high = self.interval
        return Verdict(
            against=self.opponent,
            verdict=self.verdict,
            winner={BETTER: self.challenger, WORSE: self.opponent}.get(self.verdict),
            scope=self._scope,
            here=json_ready(result.here.to_dict()) if result.here else None,
            elsewhere=json_ready(result.elsewhere.to_dict()) if result.elsewhere else None,
            gave_up=self._gave_up and self.verdict == UNDECIDED,
            n_tasks=len(self._n_splits),
            units=self.scores.task_kind.units,
            cells_used=self.n_counted,
            cells_total=len(self.cells),
            low=low,
            high=high,
            wins=sum(score > 0 for score in self._cell_scores),
            ties=self._cell_scores.count(0),
            losses=sum(score < 0 for score in self._cell_scores),
            failures=int(np.isnan(ours["error"]).sum()),
            opponent_failures=int(np.isnan(theirs["error"]).sum()),
            seconds_used=math.nan if np.isnan(ours["seconds"]).all() else self.seconds,
            seconds_saved=seconds_saved,
            intervals=list(self.intervals),
        )

    @property
    def _is_complete(self) -> bool:
        return self.n_counted == len(self.cells)

    @property
    def _level(self) -> float:
        return self._alpha if self._is_complete else self._alpha * _EARLY_SHARE_OF_ALPHA

    def _look(self, lead: str, *, could_be_equivalent: bool) -> None:
        self._next_look = self.n_counted * (1 + _LOOK_SPACING)
        counted = self._counted()
        if lead != UNDECIDED and self._judge(counted, self._level).answer(self._scope).verdict == lead:
            self.verdict = lead
        elif not self._is_complete and not could_be_equivalent:
            possible = [BETTER, WORSE] if lead == UNDECIDED else [lead]
            self._gave_up = not any(self._could_show(counted, verdict) for verdict in possible)

    def _counted(self) -> Scores:
        """Return the cells so far. What a source has imputed counts as a result."""
        is_counted = np.zeros(len(self.cells), bool)
        is_counted[self._columns[: self.n_counted]] = True
        counted = self.scores.on_columns(is_counted)
        results = counted.results.copy()
        results["failed"], results["imputed"] = np.isnan(results["error"]), False
        return replace(counted, results=results)

    def _judge(self, scores: Scores, alpha: float) -> PairResult:
        # Until every task has had a cell, the luck lies in which ones were drawn. Only their spread shows that.
        if len({task for task, _ in scores.cells}) < len(self._n_splits):
            if self._scope == HERE:
                return _NO_RESULT
            tasks = {task: facts._replace(test_ratio=None) for task, facts in scores.tasks.items()}
            scores = replace(scores, tasks=tasks, blocks={})
        return judge_pairs(filled_grid(scores, _ON_SHARED_CELLS, {}), [self._ours], self._theirs, alpha)[0]

    def _could_show(self, counted: Scores, verdict: str) -> bool:
        """Tell whether the full benchmark could give this verdict, if the rest of the splits turn out well for it."""
        columns_of: dict[str, list[int]] = {task: [] for task in self._n_splits}
        for column, (task, _) in enumerate(counted.cells):
            columns_of[task].append(column)
        unfinished = {task: len(seen) for task, seen in columns_of.items() if len(seen) < self._n_splits[task]}
        # Each further time split brings other rows, about which those so far say nothing.
        if any(n_seen < 2 or counted.tasks[task].split_type == SplitType.TIME for task, n_seen in unfinished.items()):
            return True
        dof = sum(n_seen - 1 for n_seen in unfinished.values())
        n_errors = special.stdtrit(dof, _HOPE) / math.sqrt(len(unfinished))  # the tasks' luck is independent

        # Repeat each task's splits until it is full, and give the other one higher errors.
        results = counted.results.copy()
        errors, loser = results["error"], self._theirs if verdict == BETTER else self._ours
        source_of: dict[Cell, int] = {}
        for task, seen in sorted(columns_of.items()):
            with np.errstate(invalid="ignore"):
                differences = errors[self._ours, seen] - errors[self._theirs, seen]
            differences = differences[np.isfinite(differences)]
            spread = differences.std(ddof=1) if len(differences) > 1 else 0
            errors[loser, seen] += n_errors * spread * math.sqrt(1 / len(seen) - 1 / self._n_splits[task])
            repeated = seen * math.ceil(self._n_splits[task] / len(seen))
            source_of |= {(task, split): column for split, column in enumerate(repeated)}
        hoped = _with_cells(replace(counted, results=results), source_of)
        return self._judge(hoped, self._alpha).answer(self._scope).verdict == verdict


def _with_cells(scores: Scores, source_of: Mapping[Cell, int]) -> Scores:
    """Return a table of other cells, each a copy of one of these columns."""

    def copied(by_cell: Mapping[Cell, Any]) -> dict[Cell, Any]:
        found = {cell: by_cell.get(scores.cells[column]) for cell, column in source_of.items()}
        return {cell: value for cell, value in found.items() if value}

    return replace(
        scores,
        cells=list(source_of),
        results=scores.results[:, list(source_of.values())],
        blocks={name: copied(scores.blocks.get(name, {})) for name in scores.names},
        errors_without={name: copied(scores.errors_without.get(name, {})) for name in scores.names},
    )


class Display:
    """The intervals as they narrow. A terminal gets a line for each opponent; a log gets one now and then."""

    def __init__(self, races: Sequence[PairRace], show: bool) -> None:
        self._races = races if show else []
        names = shortened([race.opponent for race in races], 16)
        self._names = [name.ljust(max(map(len, names))) for name in names]
        self._n_shown = [0] * len(races)
        self._due = [0.0] * len(races)
        self._bars = [
            tqdm(desc=self._line(i), bar_format="{desc}", position=i, leave=False, ncols=79, nrows=20)
            for i in range(len(self._races) if sys.stderr.isatty() else 0)
        ]

    def show(self) -> None:
        for i, race in enumerate(self._races):
            if race.n_counted == self._n_shown[i]:
                continue
            if self._bars:
                self._bars[i].set_description_str(self._line(i))
            elif race.next_cell is None or time.monotonic() > self._due[i]:
                self._due[i] = time.monotonic() + _LOG_LINE_SECONDS
                with suppress(OSError):  # nobody reads this any more, which is no reason to stop
                    print(self._line(i), file=sys.stderr, flush=True)
            else:
                continue
            self._n_shown[i] = race.n_counted

    def close(self) -> None:
        for bar in reversed(self._bars):
            bar.close()

    def _line(self, i: int) -> str:
        race = self._races[i]
        first, last = (round(_HALF_WIDTH * end / race.rules.bound) for end in race.interval)
        marks = ["=" if first <= at <= last else "." for at in range(-_HALF_WIDTH, _HALF_WIDTH + 1)]
        marks[_HALF_WIDTH] = "|"
        progress = f"{race.n_counted}/{len(race.cells)}{_ENDINGS[race.verdict]}"
        return f"{self._names[i]} [{''.join(marks)}] {interval_text(*race.interval)} {progress}"


def race_published(
    results: Any, suite: str | None, tasks: Names, n_splits: int | None, alg: str, against: Sequence[str], rules: Rules
) -> Race:
    selection = Selection(results=results, suite=suite, tasks=tasks, n_splits=n_splits, metric=rules.metric)
    return replay(load_published(selection), alg, against, rules)


def replay(scores: Scores, alg: str, against: Sequence[str], rules: Rules) -> Race:
    """Race on known results, each pair on the cells that both have. A budget of time is one of `alg`'s fits."""
    if alg not in scores.names:
        raise unknown("method", alg, scores.names)
    opponents = [name for name in select_names("method", against or None, scores.names) if name != alg]
    if not opponents:
        raise InputError(f"{alg} needs an opponent other than itself.")
    scores = scores.only([alg, *opponents])
    is_timed = not np.isnan(scores.results["seconds"][scores.names.index(alg)]).all()
    if Budget.parse(rules.budget).seconds < math.inf and not is_timed:
        raise InputError(f"a budget of time needs the fit times of {alg}, in a column `fit_s`.")

    verdicts, apart = [], []
    for opponent in opponents:
        pair = scores.only([alg, opponent])
        shared = pair.on_columns(np.logical_and(*pair.is_tried))
        if shared.cells:
            verdicts.append(_replay_pair(shared, alg, opponent, rules, len(opponents)))
        else:
            apart.append(opponent)
    if not verdicts:
        raise InputError(f"{alg} shares no split with {some(apart)}.")

    warnings = list(scores.warnings)
    if apart:
        warnings.append(f"Left out {some(apart)}, with which {alg} shares no split.")
    is_absent = ~scores.is_tried & scores.is_tried.any(axis=0)
    partial = [scores.names[row] for row in np.flatnonzero((is_absent | scores.results["imputed"]).any(axis=1))]
    if partial:
        warnings.append(
            f"Results of {some(partial)} are absent or imputed, and each pair races on the cells that both have. "
            "If those crashed, this may flatter them."
        )
    return Race(alg=alg, verdicts=verdicts, rules=rules, warnings=warnings)


def _replay_pair(scores: Scores, alg: str, opponent: str, rules: Rules, n_opponents: int) -> Verdict:
    our_seconds, their_seconds = scores.results["seconds"][scores.rows([alg, opponent])]
    order = draw(scores.cells, _costs(scores.cells, their_seconds), rules.seed)
    race = PairRace(scores, alg, opponent, order=order, rules=rules, n_opponents=n_opponents)
    most_seconds = Budget.parse(rules.budget).seconds
    while race.next_cell and race.seconds < most_seconds:
        race.count_next()
    rest = our_seconds[scores.columns(race.cells[race.n_counted :])]
    return race.summary(seconds_saved=float(np.nansum(rest)) if race.seconds else math.nan)


def _costs(cells: Sequence[Cell], opponent_seconds: np.ndarray) -> dict[str, float]:
    """Go by the opponent's times, since the challenger's are not known before its race."""
    tasks, task_of = np.unique([task for task, _ in cells], return_inverse=True)
    is_known = np.isfinite(opponent_seconds)
    n_known = np.bincount(task_of, is_known)
    means = np.bincount(task_of, np.where(is_known, opponent_seconds, 0)) / n_known.clip(min=1)
    means[n_known == 0] = np.median(means[n_known > 0]) if is_known.any() else 1
    return dict(zip(tasks.tolist(), means.clip(min=_LEAST_SECONDS).tolist(), strict=True))
