"""The challenger against one opponent. It knows no store and no job."""

import math
from typing import NamedTuple

from tab_bench.eval.reading.scores import Cell
from tab_bench.racing.betting import RULE, ConfidenceSequence, Rule
from tab_bench.racing.order import Order
from tab_bench.racing.outcome import Verdict
from tab_bench.racing.rules import Budget, Rules


class Result(NamedTuple):
    error: float = math.nan  # NaN if the job failed
    seconds: float = math.nan


class Heat:
    """Takes only the next cell of the order, so that the speed of a job cannot choose what counts."""

    def __init__(self, opponent: str, order: Order, rules: Rules, n_opponents: int = 1, rule: Rule = RULE) -> None:
        self.opponent, self.cells, self.rules = opponent, order.cells, rules
        self.most_cells = Budget.parse(rules.budget).most_cells(len(order.cells))
        self.counted: list[tuple[Result, Result]] = []
        self.intervals: list[tuple[float, float]] = []
        self.verdict, self.seconds = "undecided", 0.0
        alpha = rules.alpha / (n_opponents if rules.family_wise else 1)
        self._sequence = ConfidenceSequence(order, alpha, rules.margin / rules.bound, rule)

    @property
    def next_cell(self) -> Cell | None:
        is_open = self.verdict == "undecided" and len(self.counted) < self.most_cells
        return self.cells[len(self.counted)] if is_open else None

    def count(self, own: Result, other: Result) -> None:
        self._sequence.add(self.rules.score_of(own.error, other.error))
        self.counted.append((own, other))
        low, high = (round(self.rules.bound * end, 12) for end in self._sequence.interval)
        self.intervals.append((low, high))
        self.verdict = self._sequence.verdict
        self.seconds += 0 if math.isnan(own.seconds) else own.seconds

    def summary(self, seconds_saved: float) -> Verdict:
        scores = [self.rules.score_of(own.error, other.error) for own, other in self.counted]
        low, high = self.intervals[-1] if self.intervals else (-self.rules.bound, self.rules.bound)
        is_timed = any(not math.isnan(own.seconds) for own, _ in self.counted)
        return Verdict(
            against=self.opponent,
            verdict=self.verdict,
            cells_used=len(self.counted),
            cells_total=len(self.cells),
            low=low,
            high=high,
            wins=sum(score > 0 for score in scores),
            ties=scores.count(0),
            losses=sum(score < 0 for score in scores),
            failures=sum(math.isnan(own.error) for own, _ in self.counted),
            opponent_failures=sum(math.isnan(other.error) for _, other in self.counted),
            seconds_used=self.seconds if is_timed else math.nan,
            seconds_saved=seconds_saved,
            intervals=list(self.intervals),
        )
