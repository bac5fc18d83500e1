"""Errors by algorithm, task and split, as they were found in a store or a CSV."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tab_bench.data.task_kinds import ErrorsWithout
from tab_bench.errors import InputError
from tab_bench.scores.provenance import Provenance
from tab_bench.scores.selection import TaskFacts

Cell = tuple[str, int | str]  # a task and one of its splits

# A result has `failed` if it was tried and gave no error, and is `imputed` if its source made it up.
RESULT = np.dtype(
    [("error", "f8"), ("val", "f8"), ("seconds", "f8"), ("accuracy", "f4"), ("failed", "?"), ("imputed", "?")],
    align=True,
)
ABSENT = (np.nan, np.nan, np.nan, np.nan, False, False)
FAILED = (np.nan, np.nan, np.nan, np.nan, True, False)
MAX_ALGS, MAX_RESULTS = 5_000, 20_000_000


class Blocks(NamedTuple):
    """One split's test error, taken apart by blocks of its task's rows."""

    shares: np.ndarray  # of the test rows
    influences: np.ndarray  # what each block adds to the error, beyond its share of it; NaN if it holds a whole class


def is_named_ensemble(name: str) -> bool:
    """Results of other tools do not say what made them. This is the rule of pytabkit's BestModel."""
    return name.startswith("Ensemble")


@dataclass
class Scores:
    """`results` is (algorithms, cells). Both are sorted, so that the order in which they came plays no part."""

    names: list[str]
    cells: list[Cell]
    results: np.ndarray
    tasks: dict[str, TaskFacts]
    gaps: dict[str, Counter[tuple[str, str]]] = field(default_factory=dict)  # known (task, reason)s for absent results
    unraced: dict[str, int] = field(default_factory=dict)  # cells that a race left out, and that nobody has
    not_run: dict[str, int] = field(default_factory=dict)  # cells that a run has not reached, and that nobody has
    cut_short: dict[str, Counter[str]] = field(default_factory=dict)  # by task: fits that stopped at their time limit
    errors_without: dict[str, dict[Cell, ErrorsWithout]] = field(default_factory=dict)  # on ABX tasks
    blocks: dict[str, dict[Cell, Blocks]] = field(default_factory=dict)  # where the splits cannot show the luck
    combined: set[str] = field(default_factory=set)  # selections and ensembles
    groups: list[str] = field(default_factory=list)  # the names that stand for a choice among others
    excluded: list[str] = field(default_factory=list)
    leaves_abx_out: bool = False  # the store has ABX results too
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def empty(cls, names: Collection[str], cells: Collection[Cell], tasks: Mapping[str, TaskFacts]) -> "Scores":
        if len(names) > MAX_ALGS or len(names) * len(cells) > MAX_RESULTS:
            raise InputError(
                f"{len(names):,} algorithms on {len(cells):,} splits in all are too many to rank: the limits are "
                f"{MAX_ALGS:,} algorithms and {MAX_RESULTS:,} results. Choose with --algs or --tasks."
            )
        results = np.full((len(names), len(cells)), np.array(ABSENT, RESULT))
        return cls(sorted(names), sorted(cells, key=lambda c: (c[0], str(c[1]).zfill(20))), results, dict(tasks))

    def with_rows(self, rows: Mapping[str, Mapping[Cell, tuple]]) -> "Scores":
        """Return these scores with other results. Each has the fields of `RESULT`."""
        filled = Scores.empty(rows, set().union(*rows.values()), self.tasks)
        columns = {cell: j for j, cell in enumerate(filled.cells)}
        for results, name in zip(filled.results, filled.names, strict=True):
            results[[columns[cell] for cell in rows[name]]] = list(rows[name].values())
        return replace(self, names=filled.names, cells=filled.cells, results=filled.results)

    @property
    def split_type(self) -> str | dict[str, str] | None:
        """A name, or a name for each task. A file does not tell."""
        by_task = {task: facts.split_type for task, facts in self.tasks.items() if facts.split_type}
        return by_task if len(set(by_task.values())) > 1 else next(iter(by_task.values()), None)

    @property
    def metric(self) -> str | dict[str, str]:
        """A name, or a name for each kind of task."""
        used = sorted({(facts.kind, facts.metric) for facts in self.tasks.values()})
        if len({metric for _, metric in used}) == 1:
            return used[0][1]
        return dict(used) if used and len(dict(used)) == len(used) else "error"

    def positions(self, names: Sequence[str], cells: Sequence[Cell]) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = ({key: i for i, key in enumerate(keys)} for keys in (self.names, self.cells))
        return np.array([rows[name] for name in names], int), np.array([columns[cell] for cell in cells], int)

    def only(self, names: Collection[str] | None = None, cells: Collection[Cell] | None = None) -> "Scores":
        kept_names, kept_cells = (
            set(self.names if names is None else names),
            set(self.cells if cells is None else cells),
        )
        names, cells = [n for n in self.names if n in kept_names], [c for c in self.cells if c in kept_cells]
        if (names, cells) == (self.names, self.cells):
            return self
        tasks = {task: self.tasks[task] for task, _ in cells} or self.tasks
        results = self.results[np.ix_(*self.positions(names, cells))]
        return replace(self, names=names, cells=cells, results=results, tasks=tasks)

    def on_tasks(self, tasks: Collection[str]) -> "Scores":
        return self.only(cells=[cell for cell in self.cells if cell[0] in tasks])

    def joined(self, other: "Scores") -> "Scores":
        """Add other algorithms, on the cells that these have."""
        both = sorted({*self.names} & {*other.names})
        if both:
            raise InputError(f"two algorithms would be called {both[0]!r}. Rename one, or leave it out.")
        other = other.only(cells=self.cells)
        whole = Scores.empty(self.names + other.names, self.cells, self.tasks)
        for part in (self, other):
            whole.results[np.ix_(*whole.positions(part.names, part.cells))] = part.results
        return replace(
            self,
            names=whole.names,
            results=whole.results,
            gaps=self.gaps | other.gaps,
            unraced=self.unraced | other.unraced,
            not_run=self.not_run | other.not_run,
            cut_short=self.cut_short | other.cut_short,
            blocks=self.blocks | other.blocks,
            combined=self.combined | other.combined,
            groups=self.groups + other.groups,
            leaves_abx_out=self.leaves_abx_out or other.leaves_abx_out,
            notes=self.notes + other.notes,
            warnings=self.warnings + other.warnings,
        )
