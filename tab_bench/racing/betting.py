"""The random order of a race's cells, and an interval for their mean score that holds at every look.

docs/racing-proof.md argues in the same steps.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from tab_bench.ranking.verdicts import BETTER, UNDECIDED, WORSE
from tab_bench.scores.scores import Cell

COST_POWER = 0.1  # more makes the rare dear cells weigh so much that the bets must shrink
# Each gambler always bets one of these shares of its wealth. Bold ones end clear races, and careful ones close races.
_STAKES = np.array([0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.95])
_SIDES = np.array([1.0, -1.0])  # the upper end is the lower end for the negated scores
_STEPS = 200  # of the interval's ends, from 0 to 1
_NEAR_ZERO = 0.001  # doubted in place of 0, so that a verdict's interval plainly leaves 0 out
_ROUNDING = 1e-9


class CellOrder(NamedTuple):
    """Each cell was drawn from those left with a chance in proportion to the rate of its task."""

    cells: list[Cell]
    rates: Mapping[str, float]

    def among(self, kept: Collection[Cell]) -> "CellOrder":
        """Such an order of some of the cells is again such an order."""
        return CellOrder([cell for cell in self.cells if cell in kept], self.rates)


def draw(cells: Collection[Cell], costs: Mapping[str, float], seed: int) -> CellOrder:
    """`costs` are those of one cell of each task, in any unit. A poor guess costs time, but no validity."""
    sizes = Counter(task for task, _ in cells)
    rates = {task: 1 / (n * costs[task] ** COST_POWER) for task, n in sizes.items()}

    def arrival(cell: Cell) -> float:
        """An exponential waiting time. A hash gives the same on every machine, and with every version of numpy."""
        task, split = cell
        bits = int.from_bytes(hashlib.sha256(f"{seed} {split} {task}".encode()).digest()[:6])
        return -math.log((bits + 0.5) / 2**48) / rates[task]

    return CellOrder(sorted(cells, key=arrival), rates)


class ConfidenceSequence:
    """Takes scores from -1 to 1 in the drawn order. Tasks count equally, and so do the cells of one task.

    Gamblers bet against each mean on a grid. Once they have won 2 / alpha against one, it is refuted.
    """

    def __init__(self, order: CellOrder, alpha: float, margin: float = 0) -> None:
        sizes = Counter(task for task, _ in order.cells)
        numbers = {task: number for number, task in enumerate(sizes)}
        self._tasks = (numbers[task] for task, _ in order.cells)
        # By task
        self._n_left = np.array(list(sizes.values()))
        self._weights = 1 / (len(sizes) * self._n_left)  # of one cell
        self._rates = np.array([order.rates[task] for task in sizes])
        self._sums = np.zeros(len(sizes))

        self._goal = 2 / alpha
        ends = np.array([_NEAR_ZERO, margin or _NEAR_ZERO, *np.arange(1, _STEPS + 1) / _STEPS])
        self._means = np.union1d(-ends, ends)
        self._wealth = np.full((len(_SIDES), len(_STAKES), len(self._means)), 1 / len(_STAKES))
        self._refuted = np.full(len(_SIDES), -np.inf)  # each side's highest refuted mean
        self._known = 0.0  # the weighted sum of the scores so far
        self._unknown = 1.0  # the weight of the rest

    def add(self, score: float) -> None:
        task = next(self._tasks)
        self._bet(task, score)
        self._n_left[task] -= 1
        self._sums[task] += score
        self._known = float(self._weights @ self._sums)
        self._unknown = float(self._weights @ self._n_left)

    @property
    def interval(self) -> tuple[float, float]:
        least, most = self._known - self._unknown, self._known + self._unknown
        low, high = sorted((_SIDES * self._refuted).clip(least, most).tolist())
        return round(low, 12) + 0.0, round(high, 12) + 0.0  # adding 0 turns -0.0 into 0.0

    @property
    def verdict(self) -> str:
        """Tell whether the mean of all scores is above or below 0."""
        for verdict, side, refuted in zip((BETTER, WORSE), _SIDES, self._refuted, strict=True):
            is_certain = side * self._known - self._unknown > _ROUNDING
            is_possible = side * self._known + self._unknown > _ROUNDING
            if is_certain or (is_possible and refuted > 0):
                return verdict
        return UNDECIDED

    def wealth_against(self, mean: float, side: int) -> float:
        """Return what was won by betting that the mean is above (side 0) or below (side 1) this point of the grid."""
        nearest = np.abs(self._means - _SIDES[side] * mean).argmin()
        return float(self._wealth[side, :, nearest].sum())

    def _bet(self, task: int, score: float) -> None:
        """Settle bets that were fixed before this cell was drawn. Each is fair if the mean that it doubts is true."""
        # A cell's weight over its chance to be drawn next
        scales = np.where(self._n_left > 0, self._weights / self._rates, 0) * (self._n_left @ self._rates)
        floor = scales.max()
        payouts = floor + scales[task] * score * _SIDES
        prices = np.maximum(floor + self._means - self._known * _SIDES[:, None], _ROUNDING)  # (sides, means)
        gains = payouts[:, None] / prices - 1
        self._wealth *= 1 + _STAKES[:, None] * gains[:, None, :]

        is_refuted = self._wealth.sum(axis=1) >= self._goal
        self._refuted = np.maximum(self._refuted, np.where(is_refuted, self._means, -np.inf).max(axis=1))
        np.minimum(self._wealth, self._goal, out=self._wealth)  # so that it cannot overflow
