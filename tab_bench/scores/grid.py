"""The errors that are ranked: scores after the policy for missing results."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tab_bench.data.task_kinds import ErrorsWithout
from tab_bench.errors import InputError, count, some, unknown
from tab_bench.scores.scores import Cell, NotRun, Scores, tied, tolerance
from tab_bench.scores.selection import Selection

GEOMEAN_SHIFT = 0.01
MANY_DATA_SETS = 10  # from here on, the verdict is about other data sets
HERE, ELSEWHERE = "here", "elsewhere"
_POLICIES = {
    "apart": "listed apart",
    "baseline": "filled from {}",
    "worst": "filled with the worst",
    "common": "cut to the common tasks",
    "pairs": "rated on the pairs that exist",
}


@dataclass(frozen=True)
class Grid:
    """The arrays are (algorithms, cells). Only the policy `pairs` leaves NaN in `errors`."""

    scores: Scores
    selection: Selection
    errors: np.ndarray
    order: np.ndarray  # what ranks and tests compare: the errors without rounding, and infinity for a failure
    filled: np.ndarray
    incomplete: dict[str, str]  # what each algorithm lacks that is not ranked
    unaveraged: "Grid | None" = None  # if each task's splits were averaged

    @property
    def names(self) -> list[str]:
        return self.scores.names

    @property
    def policy(self) -> str:
        """What was done with missing results."""
        policy = _POLICIES[self.selection.missing].format(self.selection.baseline)
        return f"{policy}, but a failure loses its split" if self.scores.results["failed"].any() else policy

    @property
    def by_split(self) -> "Grid":
        return self.unaveraged or self

    @cached_property
    def starts(self) -> np.ndarray:
        """The first cell of each task."""
        cells = self.scores.cells
        return np.array([i for i, cell in enumerate(cells) if i == 0 or cell[0] != cells[i - 1][0]], int)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.scores.cells))

    @cached_property
    def tasks(self) -> list[str]:
        return [self.scores.cells[start][0] for start in self.starts]

    @cached_property
    def data_set_of(self) -> np.ndarray:
        """A number for each task. By `prefix`, those that share their name up to the first `_` are one data set."""
        if self.selection.weights == "equal":
            return np.arange(len(self.tasks))
        prefixes = [task.rpartition("/")[2].partition("_")[0] for task in self.tasks]
        return np.unique(prefixes, return_inverse=True)[1].astype(int)

    @cached_property
    def n_data_sets(self) -> int:
        return int(self.data_set_of.max(initial=-1)) + 1

    @property
    def scope(self) -> str:
        """The question that the verdict answers."""
        return scope_for(self.n_data_sets)

    @cached_property
    def weights(self) -> np.ndarray:
        """Of the tasks, with a sum of 1. Every data set weighs the same."""
        return 1 / (np.bincount(self.data_set_of)[self.data_set_of] * self.n_data_sets)

    @cached_property
    def is_whole(self) -> np.ndarray:
        """Whether each algorithm has an error in every cell."""
        return ~np.isnan(self.errors).any(axis=1)

    @cached_property
    def log_errors(self) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):  # a user's metric may be negative
            return np.log(self.errors + GEOMEAN_SHIFT)

    @cached_property
    def seconds(self) -> np.ndarray:
        """Each algorithm's median, over the tasks, of its mean fit time.

        Failing on large tasks must not look cheap. So a time that it lacks is estimated from those that have all.
        """
        seconds = self.by_task_where_known(np.where(self.filled, np.nan, self.scores.results["seconds"]))
        is_known = ~np.isnan(seconds)
        if is_known.all(axis=1).any():
            usual = np.median(seconds[is_known.all(axis=1)], axis=0).clip(min=1e-9)
            for of_alg, known in zip(seconds, is_known, strict=True):
                of_alg[~known] = usual[~known] * (np.median(of_alg[known] / usual[known]) if known.any() else np.nan)
        return np.median(seconds, axis=1)

    def by_task(self, values: np.ndarray) -> np.ndarray:
        """Average over the splits of each task."""
        with np.errstate(invalid="ignore"):
            return np.add.reduceat(values, self.starts, axis=-1, dtype=float) / self.sizes

    def by_task_where_known(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self.by_task(np.where(np.isnan(values), 0, values)) / self.by_task(~np.isnan(values))

    def by_data_set(self, by_task: np.ndarray) -> np.ndarray:
        """Average (rows, tasks) over the tasks of each data set that have a value."""
        if self.selection.weights == "equal":
            return by_task
        is_known = ~np.isnan(by_task)
        sums, counts = np.zeros((2, self.n_data_sets, len(by_task)))
        with np.errstate(invalid="ignore"):
            np.add.at(sums, self.data_set_of, np.where(is_known, by_task, 0).T)
            np.add.at(counts, self.data_set_of, is_known.T)
            return (sums / counts).T

    def tolerances(self, errors: np.ndarray) -> np.ndarray:
        """Return (rows, tasks): how far rounding can part the mean of these errors from an equal one."""
        last_places = np.array([self.scores.tasks[task].last_place for task in self.tasks])
        return tolerance(self.by_task_where_known(np.abs(errors)), last_places, self.sizes)

    def mean(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return (self.by_task(values) * self.weights).sum(axis=-1)

    @property
    def needs_geomean(self) -> bool:
        """Whether one figure for all tasks must bridge unlike scales. Negative errors allow only the plain mean."""
        return len(self.tasks) > 1 and not (self.errors < 0).any()

    def overall(self, errors: np.ndarray, chances: np.ndarray | None = None) -> np.ndarray:
        """Return one figure for each row of errors, or for each row of `chances` to mix them."""
        with np.errstate(invalid="ignore", divide="ignore"):
            means = self.mean(np.log(errors + GEOMEAN_SHIFT) if self.needs_geomean else errors)
        mixed = means if chances is None else chances @ means
        return np.exp(mixed) if self.needs_geomean else mixed

    def only(self, names: list[str]) -> "Grid":
        scores = self.scores.only(names)
        rows, _ = self.scores.positions(scores.names, [])
        return replace(
            self,
            scores=scores,
            errors=self.errors[rows],
            order=self.order[rows],
            filled=self.filled[rows],
            unaveraged=self.unaveraged and self.unaveraged.only(names),
        )

    def shared(self) -> "Grid":
        """Keep the cells in which every algorithm has an error."""
        if self.unaveraged:
            by_split = self.unaveraged.shared()
            return _averaged(by_split) if by_split.scores.cells else by_split
        keep = ~np.isnan(self.errors).any(axis=0)
        scores = self.scores.on_columns(keep)
        return replace(
            self, scores=scores, errors=self.errors[:, keep], order=self.order[:, keep], filled=self.filled[:, keep]
        )

    def whole(self) -> "Grid":
        return self.only([name for name, is_whole in zip(self.names, self.is_whole, strict=True) if is_whole])


def scope_for(n_data_sets: int) -> str:
    return ELSEWHERE if n_data_sets >= MANY_DATA_SETS else HERE


def make_grid(scores: Scores, selection: Selection) -> Grid:
    """Use every split that any algorithm has. Under each policy but `apart`, a failure loses to every result."""
    baseline, policy, notes, warnings = selection.baseline, selection.missing, [], []
    if baseline is not None and baseline not in scores.names:
        raise unknown("baseline", baseline, scores.names)
    # A metric can be undefined through the labels alone, as the AUC is on test rows of one class.
    defined = np.isfinite(_errors(scores, policy)).any(axis=0)
    tried = (scores.results["failed"] | ~np.isnan(scores.results["error"])).any(axis=0)  # by those who were chosen
    n = int((tried & ~defined).sum())
    if defined.any() and n:
        notes.append(f"Left out {count(n, 'split')} on which all failed, or the metric is undefined for all.")
    scores = scores.on_columns(defined)
    lacking = np.isnan(_errors(scores, policy))
    is_apart = lacking.all(axis=1) if policy != "apart" or not scores.cells else lacking.any(axis=1)
    raced = [name for name in scores.names if name in scores.not_run and scores.not_run[name].after_race]
    unfinished = [name for name in scores.names if name in scores.not_run and name not in raced]
    if policy == "apart":
        is_apart |= np.isin(scores.names, raced + unfinished)
    else:
        warnings += _partial_warnings(scores, raced, unfinished, lacking.sum(axis=1))
    incomplete = {
        name: _lack(scores, name, int(lacking[i].sum())) for i, name in enumerate(scores.names) if is_apart[i]
    }
    if baseline in incomplete:
        raise InputError(f"the baseline {baseline} is not ranked ({incomplete[baseline]}). Choose another.")
    scores = scores.only([name for name in scores.names if name not in incomplete])
    if incomplete and len(scores.names) < 2 and scores.cells:
        notes.append("To compare what they all have, narrow the choice with --tasks or --splits, or see --missing.")
    absent = np.isnan(_errors(scores, policy)) & ~scores.results["failed"]
    if absent.any() or scores.results["imputed"].any():
        flattered = [
            name for name, is_gap in zip(scores.names, absent | scores.results["imputed"], strict=True) if is_gap.any()
        ]
        warnings.append(f"Results of {some(flattered)} are absent or imputed. If those crashed, this may flatter them.")
    if policy == "common" and absent.any():
        cut = {task for (task, _), has_gap in zip(scores.cells, absent.any(axis=0), strict=True) if has_gap}
        common = {task for task, _ in scores.cells} - cut
        if not common:
            raise InputError("no task has all results of all these algorithms. Choose fewer, or use --missing pairs.")
        notes.append(f"Left out {count(len(cut), 'task')} on which some result is absent: {some(sorted(cut))}.")
        scores = scores.on_tasks(common)
    notes += [
        f"{kind.title} tasks are ranked apart. See them with --metric {kind.metric}." for kind in scores.other_kinds
    ]
    scores = replace(scores, notes=scores.notes + notes, warnings=scores.warnings + warnings)
    grid = filled_grid(scores, selection, incomplete)
    return _averaged(grid) if selection.average_splits and grid.names else grid


def _partial_warnings(scores: Scores, raced: list[str], unfinished: list[str], n_lacking: np.ndarray) -> list[str]:
    warnings = []
    if raced:
        warnings.append(f"A race of {some(raced)} stopped when it saw a gap, so the results at hand may overstate it.")
    if unfinished:
        lacks = [f"{name} {_lack(scores, name, int(n_lacking[scores.names.index(name)]))}" for name in unfinished]
        warnings.append(f"This is a part of what was asked for: {some(lacks)}.")
    return warnings


def filled_grid(scores: Scores, selection: Selection, incomplete: dict[str, str]) -> Grid:
    """Keep every algorithm and cell."""
    errors, order, filled = _filled(scores, selection)
    return Grid(scores, selection, errors, tied(order, tolerance(order)), filled, incomplete)


def _errors(scores: Scores, policy: str) -> np.ndarray:
    """What a source has imputed stands, unless another policy is asked for."""
    return np.where(scores.results["imputed"] & (policy != "apart"), np.nan, scores.results["error"])


def _filled(scores: Scores, selection: Selection) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    found, failed = _errors(scores, selection.missing), scores.results["failed"]
    if not np.isnan(found).any():
        return found, found, scores.results["imputed"].copy()
    worst = np.fmax.reduce(found, axis=0)
    errors = np.where(failed, worst, found)
    if selection.missing == "baseline":
        source = errors[scores.names.index(str(selection.baseline))]
        n = int(np.isnan(source).sum())
        if n:
            raise InputError(f"the baseline {selection.baseline} lacks {count(n, 'result')} itself. Choose another.")
        errors = np.where(np.isnan(errors), source, errors)
    elif selection.missing == "worst":
        errors = np.where(np.isnan(errors), worst, errors)
    return errors, np.where(failed, np.inf, errors), np.isnan(found) & ~np.isnan(errors)


def _averaged(grid: Grid) -> Grid:
    scores = Scores.empty(grid.names, [(task, "mean") for task in grid.tasks], grid.scores.tasks)
    for name in ("error", "val", "seconds", "accuracy", "failed", "imputed"):
        scores.results[name] = grid.by_task_where_known(grid.scores.results[name])
    without: dict[str, dict[Cell, ErrorsWithout]] = {}
    for name, by_cell in grid.scores.errors_without.items():
        for task in grid.tasks:
            seeds = [by_unit for cell, by_unit in by_cell.items() if cell[0] == task]
            means = {
                unit: float(np.mean([by_unit.get(unit, np.nan) for by_unit in seeds]))
                for by_unit in seeds
                for unit in by_unit
            }
            without.setdefault(name, {})[task, "mean"] = means
    scores = replace(grid.scores, cells=scores.cells, results=scores.results, errors_without=without)
    errors, order, filled = map(grid.by_task_where_known, (grid.errors, grid.order, grid.filled))
    order = tied(order, grid.tolerances(grid.errors))
    return replace(grid, scores=scores, errors=errors, order=order, filled=filled > 0, unaveraged=grid)


def _lack(scores: Scores, name: str, n_lacking: int) -> str:
    reasons = Counter[str]()
    for (task, reason), n in scores.gaps.get(name, {}).items():
        reasons[reason] += n if task in scores.tasks or name in scores.not_run else 0
    reasons["failed"] = max(reasons["failed"], int(scores.results["failed"][scores.names.index(name)].sum()))
    known = ", ".join(f"{n:,} {reason}" for reason, n in reasons.items() if n)
    n_unseen, after_race = scores.not_run.get(name, NotRun(0))
    lack = f"lacks {n_lacking + n_unseen:,} of {count(len(scores.cells) + n_unseen, 'result')}"
    lack = lack + " after a race" * after_race if scores.cells else "no usable result"
    return f"{lack}: {known}" if known else lack
