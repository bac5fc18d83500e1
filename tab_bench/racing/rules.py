"""What a race asks, and when it ends. All of it is fixed before the first cell."""

import math
import re
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from tab_bench.data.metric_choice import MetricOption
from tab_bench.errors import InputError, unknown, whole_number
from tab_bench.scores.scores import are_tied
from tab_bench.units import parse_seconds

SCORES = ("wins", "log-ratio")
DEFAULT_CLIP = 0.2


class Budget(NamedTuple):
    cells: float = math.inf
    share: float = 1
    seconds: float = math.inf

    @classmethod
    def parse(cls, value: int | str | None) -> "Budget":
        if value is None:
            return cls()
        text = str(value).strip()
        try:
            if text.isdecimal() and int(text):
                return cls(cells=int(text))
            if text.endswith("%") and 0 < float(text[:-1]) <= 100:
                return cls(share=float(text[:-1]) / 100)
            if re.search("[a-z]$", text.lower()) and parse_seconds(text):
                return cls(seconds=parse_seconds(text))
        except (InputError, ValueError):
            pass
        raise InputError(f"a budget is a number of cells, a share or a time, such as 50, 10% or 2h, not {value!r}.")

    def most_cells(self, n_cells: int) -> int:
        return int(min(self.cells, max(1, round(self.share * n_cells, 6))))


@dataclass(frozen=True, kw_only=True)
class Rules:
    alpha: float = 0.05
    family_wise: bool = False
    margin: float = 0
    score: str = "wins"
    clip: float | None = None
    metric: MetricOption = None
    budget: int | str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.score not in SCORES:
            raise unknown("score", self.score, SCORES)
        if self.clip is not None and self.score == "wins":
            raise InputError("--clip goes with --score log-ratio.")
        if not _is_between(self.alpha, 0, 1):
            raise InputError(f"alpha must be between 0 and 1, such as 0.05, got {self.alpha!r}.")
        if self.clip is not None and not _is_between(self.clip, 0, math.inf):
            raise InputError(f"clip must be a number above 0, such as {DEFAULT_CLIP}, got {self.clip!r}.")
        if self.margin != 0 and not _is_between(self.margin, 0, self.bound):
            raise InputError(f"the margin must be from 0 to below {self.bound:g}, the best score, got {self.margin!r}.")
        object.__setattr__(self, "seed", whole_number("seed", self.seed, 0))
        Budget.parse(self.budget)

    @property
    def bound(self) -> float:
        """The best score of a cell."""
        return 1 if self.score == "wins" else self.clip or DEFAULT_CLIP

    def score_of(self, ours: float, other: float) -> float:
        """Score two errors, from -1 to 1. NaN is a failure, which loses to every result."""
        if math.isnan(ours) or math.isnan(other):
            return math.isnan(other) - math.isnan(ours)
        if are_tied(ours, other):
            return 0
        if self.score == "wins" or not (0 < ours < math.inf and 0 < other < math.inf):
            return (ours < other) - (ours > other)
        return max(-1, min(1, (math.log(other) - math.log(ours)) / self.bound))

    @property
    def meaning(self) -> str:
        if self.score == "wins":
            return "share of wins minus share of losses"
        return f"mean log ratio of the opponent's error to its own, clipped at {self.bound:g}"

    @property
    def guarantee(self) -> str:
        which = "any" if self.family_wise else "a given"
        return (
            f"The chance that {which} verdict or interval goes against the full benchmark's mean score is at most "
            f"{100 * self.alpha:g} %, however often the race looked; this is no claim about other data sets."
        )


def _is_between(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and low < float(value) < high
