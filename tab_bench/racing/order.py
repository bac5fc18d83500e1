"""The random order in which a race counts its cells."""

import hashlib
import math
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from tab_bench.scores.scores import Cell

COST_POWER = 0.1  # more makes the rare dear cells weigh so much that the bets must shrink


class Order(NamedTuple):
    """Each cell was drawn from those left with a chance in proportion to the rate of its task."""

    cells: list[Cell]
    rates: Mapping[str, float]

    def among(self, kept: Collection[Cell]) -> "Order":
        """Such an order of some of the cells is again such an order."""
        return Order([cell for cell in self.cells if cell in kept], self.rates)


def draw(cells: Collection[Cell], costs: Mapping[str, float], seed: int, cost_power: float = COST_POWER) -> Order:
    """`costs` are those of one cell of each task, in any unit. A poor guess costs time, but no validity."""
    sizes = Counter(task for task, _ in cells)
    rates = {task: 1 / (n * costs[task] ** cost_power) for task, n in sizes.items()}
    return Order(sorted(cells, key=lambda cell: _exponential(seed, cell) / rates[cell[0]]), rates)


def _exponential(seed: int, cell: Cell) -> float:
    """A hash gives the same number on every machine, and with every version of numpy."""
    bits = int.from_bytes(hashlib.sha256(f"{seed} {cell[1]} {cell[0]}".encode()).digest()[:6])
    return -math.log((bits + 0.5) / 2**48)
