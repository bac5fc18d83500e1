"""What every output says about its numbers: their scope, the policy for missing results, and what was filled."""

from collections.abc import Sequence

import numpy as np

from tab_bench.data.common import ABX_METRIC
from tab_bench.errors import count, some
from tab_bench.scores.grid import Grid
from tab_bench.scores.selection import PARTS
from tab_bench.scores.task_facts import caveats

_MODELS = {"bag": "the bag of {} folds", "single": "one of {} folds' models", "refit": "the refitted models"}
_MOST_NAMED = 12


class Remarks:
    def __init__(self, grid: Grid) -> None:
        self._grid, scores = grid, grid.scores
        self.filled, self._lacking = self._counts(grid.filled), self._counts(np.isnan(grid.errors))
        self._failed, tasks = self._counts(scores.results["failed"]), set(grid.tasks)
        cut_short = {
            name: sum(n for task, n in scores.cut_short.get(name, {}).items() if task in tasks) for name in grid.names
        }
        self.cut_short = {name: n for name, n in cut_short.items() if n}
        self.caveats = caveats(scores.tasks, grid.tasks)

    def task_mark(self, task: str) -> str:
        return " (leak)" if self._grid.scores.tasks[task].leak else ""

    def policy(self) -> str:
        """Say what was done with missing results, if any is missing."""
        grid = self._grid
        if not (grid.incomplete or self.filled or self._lacking or grid.selection.missing == "common"):
            return ""
        return f"Missing results: {grid.policy}."

    def marks(self, name: str) -> str:
        kinds = {"†": self.filled, "‡": self._lacking, "*": self.cut_short}
        marks = "".join(mark for mark, names in kinds.items() if name in names)
        return marks and f" {marks}"

    def marked(self, name: str) -> str:
        return name + self.marks(name)

    def scope(self) -> str:
        grid, metric, selection = self._grid, self._grid.scores.metric, self._grid.selection
        if not isinstance(metric, str):
            kinds = {name: [kind for kind in metric if metric[kind] == name] for name in metric.values()}
            metric = ", ".join(f"{name} ({', '.join(named)})" for name, named in kinds.items())
        if selection.part != "test":
            is_refit = selection.models == "refit" and selection.part == "train"
            metric += " of single refitted models" if is_refit else " of the folds' models" * (selection.n_folds > 1)
        elif selection.models == "refit" or (selection.n_folds > 1 and selection.models != "all"):
            metric += f" of {_MODELS[selection.models].format(selection.n_folds)}"
        splits = f"with {count(len(grid.scores.cells), 'split')} in all"
        splits = "each averaged over its splits first" if selection.average_splits else splits
        weights = ", weighted by the prefixes of their names" if selection.weights == "prefix" else ""
        tasks = count(len(grid.tasks), "task")
        return f"{PARTS[selection.part]} {metric} on {tasks}{weights}, {splits}{self._split_types()}."

    def brief(self) -> str:
        """For a plot, which has room for one or two lines."""
        grid = self._grid
        legend = {
            "† has filled results.": self.filled,
            "‡ lacks results.": self._lacking,
            "* was cut short.": self.cut_short,
        }
        scope = f"{PARTS[grid.selection.part]} errors on {count(len(grid.tasks), 'task')}{self._split_types()}."
        apart = f"{len(grid.incomplete):,} not ranked." if grid.incomplete else ""
        doubt = "These errors may be far too low: see the warnings." if self.caveats else ""
        parts = [doubt, scope, self.policy(), apart, *(text for text, names in legend.items() if names)]
        return " ".join(filter(None, parts))

    def first(self) -> list[str]:
        """Return what a reader must know before the numbers."""
        return [f"Warning: {caveat}" for caveat in self.caveats]

    def all(self, notes: Sequence[str] = (), warnings: Sequence[str] = ()) -> list[str]:
        """Return what follows the numbers."""
        grid, lines = self._grid, [f"{self.scope()} {self.policy()}".rstrip()]
        incomplete = [f"{name} ({why})" for name, why in grid.incomplete.items()]
        lines += [f"Incomplete, so not ranked: {some(incomplete, _MOST_NAMED)}."] if incomplete else []
        filled = "† Results that their source imputed" if grid.selection.missing == "apart" else "† Filled results"
        for start, counts in (
            (filled, self.filled),
            ("Failures among them, which lose to every result and get the split's worst error", self._failed),
            ("‡ Absent results", self._lacking),
            ("* Results cut short by the time limit", self.cut_short),
        ):
            listed = some([f"{name} ({n:,})" for name, n in counts.items()], _MOST_NAMED)
            lines += [f"{start}: {listed}."] if counts else []
        return [*lines, *notes, *(f"Warning: {warning}" for warning in warnings if warning not in self.caveats)]

    def _split_types(self) -> str:
        grid = self._grid
        types = sorted({grid.scores.tasks[task].split_type for task in grid.tasks} - {""})
        return f" ({', '.join(types)})" if types and grid.scores.metric != ABX_METRIC else ""

    def _counts(self, mask: np.ndarray) -> dict[str, int]:
        return {name: n for name, n in zip(self._grid.names, mask.sum(axis=1).tolist(), strict=True) if n}
