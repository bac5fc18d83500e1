"""An interval for the mean score of all cells, which holds at every look. docs/racing-proof.md uses the same steps."""

import hashlib
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tab_bench.scores.scores import Cell

COST_POWER = 0.1  # more makes the rare dear cells weigh so much that the bets must shrink


class CellOrder(NamedTuple):
    """Each cell was drawn from those left with a chance in proportion to the rate of its task."""

    cells: list[Cell]
    rates: Mapping[str, float]

    def among(self, kept: Collection[Cell]) -> "CellOrder":
        """Such an order of some of the cells is again such an order."""
        return CellOrder([cell for cell in self.cells if cell in kept], self.rates)


def draw(cells: Collection[Cell], costs: Mapping[str, float], seed: int, cost_power: float = COST_POWER) -> CellOrder:
    """`costs` are those of one cell of each task, in any unit. A poor guess costs time, but no validity."""
    sizes = Counter(task for task, _ in cells)
    rates = {task: 1 / (n * costs[task] ** cost_power) for task, n in sizes.items()}
    return CellOrder(sorted(cells, key=lambda cell: _exponential(seed, cell) / rates[cell[0]]), rates)


def _exponential(seed: int, cell: Cell) -> float:
    """A hash gives the same number on every machine, and with every version of numpy."""
    bits = int.from_bytes(hashlib.sha256(f"{seed} {cell[1]} {cell[0]}".encode()).digest()[:6])
    return -math.log((bits + 0.5) / 2**48)


_ROUNDING = 1e-9
_MOST_STAKE = 0.95
_STEPS = 200  # of the interval's ends, from 0 to 1
_NEAR_ZERO = 0.001  # doubted in place of 0, so that a verdict's interval plainly leaves 0 out
_SIDES = np.array([1.0, -1.0])  # the upper end is the lower end for the negated scores


class Gambler(NamedTuple):
    capital: float  # all gamblers' sum to 1
    stake: float  # the share of its wealth that it bets
    knows_tasks: bool = False  # it bets on the difference from the task's mean so far


class Rule(NamedTuple):
    gamblers: Sequence[Gambler]
    raises_stakes: bool  # as fewer cells are left, a false mean is further off for each of them


# The bold ones end clear races. Those who know the tasks end close ones, and narrow the interval in long ones.
RULE = Rule(
    (
        Gambler(0.25, 0.7),
        Gambler(0.25, 0.45),
        Gambler(0.2, 0.45, knows_tasks=True),
        Gambler(0.2, 0.2, knows_tasks=True),
        Gambler(0.07, 0.07, knows_tasks=True),
        Gambler(0.03, 0.02, knows_tasks=True),
    ),
    raises_stakes=True,
)


class ConfidenceSequence:
    """Takes scores from -1 to 1 in the drawn order. Tasks count equally, and so do the cells of one task."""

    def __init__(self, order: CellOrder, alpha: float, margin: float = 0, rule: Rule = RULE) -> None:
        sizes = Counter(task for task, _ in order.cells)
        numbers = {task: i for i, task in enumerate(sizes)}
        self._tasks = (numbers[task] for task, _ in order.cells)
        self._left, self._seen, self._sums = np.array([*sizes.values()]), np.zeros(len(sizes)), np.zeros(len(sizes))
        self._weights, self._rates = 1 / (len(sizes) * self._left), np.array([order.rates[task] for task in sizes])
        self._margin, self._goal, self._raises_stakes = margin, 2 / alpha, rule.raises_stakes
        capital, self._stakes, knows_tasks = (np.array(column, float) for column in zip(*rule.gamblers, strict=True))
        self._trust = _SIDES[:, None] * knows_tasks  # (sides, gamblers)
        ends = np.array([_NEAR_ZERO, margin or _NEAR_ZERO, *np.arange(1, _STEPS + 1) / _STEPS])
        self._means = np.union1d(-ends, ends)
        self._wealth = np.tile(capital[:, None], (2, 1, len(self._means)))  # (sides, gamblers, means)
        self._refuted = np.full(2, -np.inf)
        self._known, self._unknown = 0.0, 1.0  # the weighted sum of the scores so far, and the weight of the rest

    def add(self, score: float) -> None:
        task = next(self._tasks)
        self._bet(task, score)
        self._left[task] -= 1
        self._seen[task] += 1
        self._sums[task] += score
        self._known, self._unknown = float(self._weights @ self._sums), float(self._weights @ self._left)

    @property
    def interval(self) -> tuple[float, float]:
        least, most = self._known - self._unknown, self._known + self._unknown
        low, high = sorted(min(max(end, least), most) for end in (_SIDES * self._refuted).tolist())
        return round(low, 12) + 0.0, round(high, 12) + 0.0

    @property
    def verdict(self) -> str:
        for verdict, side, refuted in zip(("better", "worse"), _SIDES, self._refuted, strict=True):
            is_certain = side * self._known - self._unknown > _ROUNDING
            if is_certain or (refuted > 0 and side * self._known + self._unknown > _ROUNDING):
                return verdict
        return "equivalent" if self._margin and max(map(abs, self.interval)) <= self._margin else "undecided"

    def wealth_against(self, mean: float, side: int) -> float:
        """Return what was won by betting that the mean is above (side 0) or below (side 1) this point of the grid."""
        return float(self._wealth[side, :, np.abs(self._means - _SIDES[side] * mean).argmin()].sum())

    def _bet(self, task: int, score: float) -> None:
        """Settle bets that were fixed before this cell was drawn. Each is fair if the mean that it doubts is true."""
        overall = self._sums.sum() / (self._seen.sum() + 2)
        guesses = self._trust[..., None] * ((self._sums + overall) / (self._seen + 1))  # (sides, gamblers, tasks)
        scales = np.where(self._left > 0, self._weights / self._rates, 0) * (self._left @ self._rates)
        floor = (scales * (1 + guesses)).max(axis=-1)
        payout = floor + scales[task] * (_SIDES[:, None] * score - guesses[..., task])
        offset = floor - guesses @ (self._left * self._weights) - _SIDES[:, None] * self._known
        price = np.maximum(self._means + offset[..., None], _ROUNDING)
        stakes = np.minimum(self._stakes / (self._unknown if self._raises_stakes else 1), _MOST_STAKE)[:, None]
        self._wealth *= 1 - stakes + stakes * np.maximum(payout, 0)[..., None] / price
        is_refuted = self._wealth.sum(axis=1) >= self._goal
        self._refuted = np.maximum(self._refuted, np.where(is_refuted, self._means, -np.inf).max(axis=1))
        np.minimum(self._wealth, self._goal, out=self._wealth)  # so that it cannot overflow
