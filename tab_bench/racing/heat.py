"""The challenger against one opponent. It knows no store and no job."""

import math

from tab_bench.data.common import ABX
from tab_bench.formatting.tables import json_ready
from tab_bench.racing.betting import RULE, ConfidenceSequence, Rule
from tab_bench.racing.evidence import Counted, Evidence
from tab_bench.racing.order import Order
from tab_bench.racing.outcome import EQUIVALENT, Verdict
from tab_bench.racing.rules import Budget, Rules
from tab_bench.ranking.verdicts import BETTER, UNDECIDED, WORSE
from tab_bench.scores.grid import HERE
from tab_bench.scores.scores import Cell

# Haybittle and Peto's rule: looks before the end are so strict that the last one can have all of alpha.
_EARLY_SHARE_OF_ALPHA = 0.05
_LOOK_SPACING = 0.05  # each look comes this share of the cells after the last, so that looking stays cheap


class Heat:
    """Takes only the next cell of the order, so that the speed of a job cannot choose what counts.

    A winner must lead the full benchmark, which the bets tell, and by more than luck, which the evidence tells.
    """

    def __init__(self, opponent: str, order: Order, rules: Rules, n_opponents: int = 1, rule: Rule = RULE) -> None:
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
