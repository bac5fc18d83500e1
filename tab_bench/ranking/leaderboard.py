"""Ranking algorithms by their errors. Every task weighs the same, however many splits it has."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tab_bench.data.common import ABX_METRIC
from tab_bench.data.paths import Paths
from tab_bench.errors import InputError, count, some, unknown
from tab_bench.formatting.latex import latex_table
from tab_bench.formatting.tables import html_table, json_ready, printable, shown, shown_interval, text_table
from tab_bench.jackknife import FEW_UNITS
from tab_bench.ranking import measures, sentences, stats
from tab_bench.ranking.elo import Contests
from tab_bench.ranking.intervals import Speakers, error_intervals
from tab_bench.ranking.sentences import Remarks
from tab_bench.ranking.verdicts import PairResult, judge_pairs, win_rate_matrix
from tab_bench.scores.grid import ELSEWHERE, HERE, Grid, make_grid
from tab_bench.scores.loading import load_scores
from tab_bench.scores.scores import Scores, tied
from tab_bench.scores.selection import Selection
from tab_bench.store.store import Store

if TYPE_CHECKING:
    import pandas as pd


Rows = list[list[str]]
Columns = dict[str, Callable[[Any], str]]  # the text of a line under each heading


@dataclass(frozen=True, kw_only=True)
class Standing:
    name: str
    elo: float
    elo_low: float
    elo_high: float
    mean_rank: float
    win_rate: float
    improvability: float
    mean_error: float
    shifted_geomean: float
    accuracy: float


@dataclass(frozen=True, kw_only=True)
class ResampledStanding(Standing):
    """With a 95 % interval for the mean error, and the p-value of its difference from the best one's."""

    error_low: float
    error_high: float
    p_value: float


class TaskError(NamedTuple):
    alg: str
    task: str
    error: float
    low: float
    high: float


_ON_MANY_TASKS: Columns = {
    "Elo": lambda row: f"{row.elo:.0f}",
    "95% interval": lambda row: shown_interval(row.elo_low, row.elo_high, ".0f"),
    "Mean rank": lambda row: shown(row.mean_rank, ".2f"),
    "Win rate": lambda row: shown(row.win_rate, ".1%"),
    "Improvability": lambda row: shown(row.improvability, ".1%"),
    "Mean error": lambda row: shown(row.mean_error),
    "Shifted geomean": lambda row: shown(row.shifted_geomean),
}
_ON_FEW_TASKS: Columns = {
    "Mean error": lambda row: shown(row.mean_error),
    "Accuracy": lambda row: shown(row.accuracy, ".1%"),
    **{heading: _ON_MANY_TASKS[heading] for heading in ("Mean rank", "Win rate", "Improvability")},
}
_ON_ABX_TASKS: Columns = {
    "ABX error": lambda row: shown(row.mean_error, ".4%"),
    "95% interval": lambda row: shown_interval(row.error_low, row.error_high, ".2%"),
    "p against the best": lambda row: shown(row.p_value, ".2g"),
    **{heading: _ON_MANY_TASKS[heading] for heading in ("Mean rank", "Elo")},
}


def standing_rows(grid: Grid, standings: Sequence[Standing], on_only_task: Sequence[TaskError]) -> Rows:
    if grid.scores.metric == ABX_METRIC:
        columns = _ON_ABX_TASKS
    elif on_only_task:
        intervals = {error.alg: shown_interval(error.low, error.high) for error in on_only_task}
        columns = {
            "Error": _ON_FEW_TASKS["Mean error"],
            "95% interval": lambda row: intervals[row.name],
            "Accuracy": _ON_FEW_TASKS["Accuracy"],
        }
    else:
        columns = _ON_MANY_TASKS if grid.scope == ELSEWHERE else _ON_FEW_TASKS
    marked = Remarks(grid).marked
    lines = [[marked(row.name), *(cell(row) for cell in columns.values())] for row in standings]
    return _without_empty_columns([["Algorithm", *columns], *lines])


def task_rows(grid: Grid, errors: Sequence[TaskError]) -> Rows:
    """Return a line for each task and algorithm."""
    remarks, rows = Remarks(grid), [["Task", "Algorithm", "Error", "95% interval", "Accuracy"]]
    accuracies, filled = grid.by_task(grid.scores.results["accuracy"]), grid.by_task(grid.filled) > 0
    algs, tasks = ({name: i for i, name in enumerate(names)} for names in (grid.names, grid.tasks))
    for error in errors:
        place = algs[error.alg], tasks[error.task]
        task, value = error.task + remarks.task_mark(error.task), "†" * int(filled[place]) + shown(error.error)
        rows.append([task, error.alg, value, shown_interval(error.low, error.high), shown(accuracies[place], ".1%")])
    return _without_empty_columns(rows)


def grouped_task_rows(grid: Grid, errors: Sequence[TaskError]) -> Rows:
    """Like `task_rows`, for a table that nobody sorts: it names each task once, with the metric below."""
    header, *lines = task_rows(grid, errors)
    for i, (line, error) in enumerate(zip(lines, errors, strict=True)):
        place, metric = i % len(grid.names), grid.scores.tasks[error.task].metric
        if place > 0:
            line[0] = f"({metric})" if place == 1 and metric != "error" else ""
    return [header, *lines]


def _without_empty_columns(rows: Rows) -> Rows:
    header, *lines = rows
    kept = [j for j in range(len(header)) if j == 0 or not lines or any(line[j] != "-" for line in lines)]
    return [[row[j] for j in kept] for row in rows]


_MEASURES = {"tabarena": measures.tabarena_measures, "pytabkit": measures.pytabkit_measures}


@dataclass(frozen=True, repr=False, kw_only=True)
class Leaderboard:
    """The ranked algorithms, best first. `incomplete` maps each of the others to what it lacks."""

    metric: str | dict[str, str]
    split_type: str | dict[str, str] | None
    n_tasks: int
    n_cells: int  # pairs of a task and a split
    algs: list[Standing]
    scope: str  # the question that `verdict` answers
    verdict: str
    verdicts: dict[str, str]  # for both questions, that of the scope first
    incomplete: dict[str, str]
    missing: str  # the policy for missing results
    filled: dict[str, int]
    cut_short: dict[str, int]  # how many results stopped at their time limit
    notes: list[str]
    warnings: list[str]
    grid: Grid = field(compare=False)

    @cached_property
    def by_task(self) -> list[TaskError]:
        """Each algorithm's mean error on each task, with a 95 % interval for new rows from the task's source."""
        grid = self.grid
        if not self.algs:
            return []
        speakers = Speakers(grid) if self.metric == ABX_METRIC else None
        low, high = speakers.task_intervals() if speakers and speakers.are_enough else error_intervals(grid)
        rows, _ = grid.scores.positions([standing.name for standing in self.algs], [])
        values = np.stack([grid.by_task(grid.errors), low, high], axis=-1)[rows].transpose(1, 0, 2).tolist()
        return [
            TaskError(standing.name, task, *numbers)
            for task, by_alg in zip(grid.tasks, values, strict=True)
            for standing, numbers in zip(self.algs, by_alg, strict=True)
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints, with None for an undefined number."""
        values = {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.name != "grid"}
        values |= {"algs": list(map(vars, self.algs)), "by_task": [error._asdict() for error in self.by_task]}
        return json_ready(values | {"incomplete": list(self.incomplete), "incomplete_reasons": self.incomplete})

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        columns = [entry.name for entry in fields(ResampledStanding if self.metric == ABX_METRIC else Standing)]
        return pd.DataFrame(map(vars, self.algs), columns=columns).set_index("name")

    def to_latex(self) -> str:
        """Return a table for the package booktabs. One that is too long for a page also needs longtable."""
        remarks = Remarks(self.grid)
        return latex_table(self.rows(), [*remarks.first(), *remarks.all(self.notes, self.warnings)])

    def measures(self, of: str = "tabarena", reference: str | None = None) -> pd.DataFrame:
        """Return the measures of `tabarena` or `pytabkit`. The reference is the baseline, or else the leader."""
        import pandas as pd

        if of not in _MEASURES:
            raise unknown("set of measures", of, _MEASURES)
        grid = self._whole("these measures need", 1)
        names = [row.name for row in self.algs if row.name in grid.names]
        reference = reference or grid.selection.baseline or names[0]
        if reference not in names:
            raise unknown("reference", reference, names, where="among the algorithms with every result")
        columns = _MEASURES[of](grid, grid.names.index(reference))
        return pd.DataFrame(columns, pd.Index(grid.names, name="name")).loc[names]

    def win_rates(self) -> pd.DataFrame:
        """Return how often each row beats each column."""
        import pandas as pd

        names, grid = [row.name for row in self.algs], self.grid
        rates = win_rate_matrix(grid) if names else None
        return pd.DataFrame(rates, pd.Index(grid.names, name="name"), grid.names).loc[names, names]

    def tests(self) -> dict[str, Any]:
        """Return Friedman's test, and under `pairs` Nemenyi's and Wilcoxon's."""
        from tab_bench.ranking.measures import RankTests

        if self.grid.n_data_sets < 2:
            raise InputError("the tests need at least 2 tasks. For one data set, use `tab-bench compare`.")
        return RankTests(self._whole("the tests need", 2)).to_dict()

    def portfolio(self) -> pd.DataFrame:
        """Return pytabkit's greedy portfolio, with the log of its shifted geometric mean error after each addition."""
        import pandas as pd

        steps = measures.greedy_portfolio(self._whole("a portfolio needs", 1))
        if not steps:
            raise InputError("a portfolio is chosen by validation errors, and no algorithm has them all.")
        return pd.DataFrame(steps).set_index("added")

    def _whole(self, subject: str, least: int) -> Grid:
        grid = self.grid.whole()
        if len(grid.names) < least:
            raise InputError(f"{subject} at least {count(least, 'algorithm')} with every result. See --missing.")
        return grid

    @property
    def leads_with_errors(self) -> bool:
        """A few tables are best shown one by one. Elo needs many."""
        return self.scope == HERE and self.metric != ABX_METRIC

    def rows(self) -> list[list[str]]:
        """Return the table of the algorithms, as text."""
        return standing_rows(self.grid, self.algs, self.by_task if self.n_tasks == 1 else [])

    def _repr_html_(self) -> str:
        remarks = Remarks(self.grid)
        below = [*remarks.all(self.notes, self.warnings), *self._verdict_lines()]
        by_task = self._task_rows()
        if by_task:
            return html_table(by_task, [], remarks.first()) + html_table(self.rows(), below)
        return html_table(self.rows(), below, remarks.first())

    def __repr__(self) -> str:
        remarks, by_task = Remarks(self.grid), self._task_rows()
        parts = [
            "\n".join(map(printable, remarks.first())),
            text_table(by_task, n_left=2) if by_task else "",
            text_table(self.rows()),
            "\n".join(map(printable, remarks.all(self.notes, self.warnings))),
            "\n".join(map(printable, self._verdict_lines())),
        ]
        return "\n\n".join(filter(None, parts))

    def _task_rows(self) -> list[list[str]]:
        has_several = self.leads_with_errors and self.n_tasks > 1 and self.algs
        return grouped_task_rows(self.grid, self.by_task) if has_several else []

    def _verdict_lines(self) -> list[str]:
        return list(dict.fromkeys(self.verdicts.values()))


def rank_selection(paths: Paths, selection: Selection) -> Leaderboard:
    index = Store(paths)
    board = rank(load_scores(index, selection), selection)
    index.save_cache()
    return board


class _Ranked(NamedTuple):
    standings: list[Standing]
    verdicts: dict[str, str]
    notes: list[str]
    warnings: list[str]


def rank(scores: Scores, selection: Selection) -> Leaderboard:
    """The baseline gets Elo 1000; without one, the mean does."""
    grid = make_grid(scores, selection)
    nothing = _Ranked([], dict.fromkeys((HERE, ELSEWHERE), "No algorithm can be ranked."), [], [])
    ranked, remarks = _ranked(grid) if grid.names else nothing, Remarks(grid)
    return Leaderboard(
        metric=grid.scores.metric,
        split_type=grid.scores.split_type,
        n_tasks=len(grid.tasks),
        n_cells=len(grid.scores.cells),
        algs=ranked.standings,
        scope=grid.scope,
        verdict=ranked.verdicts[grid.scope],
        verdicts=ranked.verdicts,
        incomplete=grid.incomplete,
        missing=selection.missing,
        filled=remarks.filled,
        cut_short=remarks.cut_short,
        notes=grid.scores.notes + ranked.notes,
        warnings=remarks.caveats + grid.scores.warnings + ranked.warnings,
        grid=grid,
    )


def _ranked(grid: Grid) -> _Ranked:
    contests = Contests(grid)
    speakers = Speakers(grid) if grid.scores.metric == ABX_METRIC else None
    redrawn = speakers.redrawn_errors() if speakers and speakers.are_enough else None
    standings = _standings(grid, contests, redrawn)
    first, *others = _best_first(grid, standings)
    leader = grid.names[first]
    against_leader = dict(zip([grid.names[i] for i in others], judge_pairs(grid, others, first), strict=True))
    questions = grid.scope, sentences.other_question(grid.scope)
    verdicts = {question: sentences.about_leader(grid, leader, against_leader, question) for question in questions}
    notes = sentences.about_tests(leader, {name: duel.answer(grid.scope) for name, duel in against_leader.items()})
    warnings = ranking_warnings(grid, contests, leader, against_leader)
    if speakers:
        standings = _with_speakers(grid, speakers, standings, against_leader)
        notes += _speaker_notes(speakers)
        warnings += _speaker_warnings(speakers)
    return _Ranked([standings[i] for i in (first, *others)], verdicts, notes, warnings)


def _best_first(grid: Grid, standings: list[Standing]) -> list[int]:
    """Order by mean rank, as Elo does. On one task, the errors themselves decide, as they do for the verdict."""
    errors = np.array([[standing.mean_error] for standing in standings])
    errors = np.nan_to_num(tied(errors, grid.tolerances(grid.errors) @ grid.weights[:, None])[:, 0], nan=np.inf)
    if not grid.is_whole.all():
        places = [round(-standing.elo, 4) for standing in standings]
    elif len(grid.tasks) == 1:
        places = np.isinf(grid.by_split.order).sum(axis=1).tolist()  # who fails more often loses
    else:
        places = [round(standing.mean_rank, 9) for standing in standings]
    return sorted(range(len(standings)), key=lambda i: (places[i], errors[i], grid.names[i]))


def _standings(grid: Grid, contests: Contests, redrawn: np.ndarray | None) -> list[Standing]:
    elo, n_algs = contests.ratings_with_interval(redrawn), len(grid.names)
    if grid.selection.baseline is not None:
        elo = elo - elo[0, grid.names.index(grid.selection.baseline)] + 1000
    columns = {
        "elo": elo[0],
        "elo_low": elo[1],
        "elo_high": elo[2],
        "mean_rank": n_algs - contests.wins.mean(axis=1) if grid.is_whole.all() else np.full(n_algs, np.nan),
        "win_rate": contests.win_rates(),
        "improvability": grid.mean(stats.improvability(grid.order)),
        "mean_error": grid.mean(grid.errors),
        "shifted_geomean": np.exp(grid.mean(grid.log_errors)),
        "accuracy": _mean_accuracy(grid),
    }
    return [
        Standing(name=name, **{key: float(values[i]) for key, values in columns.items()})
        for i, name in enumerate(grid.names)
    ]


def _mean_accuracy(grid: Grid) -> np.ndarray:
    """Over the classification tasks."""
    by_task = grid.by_task(grid.scores.results["accuracy"])
    has_classes = ~np.isnan(by_task).all(axis=0)
    if not has_classes.any():
        return np.full(len(by_task), np.nan)
    return np.average(by_task[:, has_classes], axis=1, weights=grid.weights[has_classes])


def _with_speakers(
    grid: Grid, speakers: Speakers, standings: list[Standing], against_leader: dict[str, PairResult]
) -> list[Standing]:
    intervals = speakers.mean_intervals() if speakers.are_enough else [(math.nan, math.nan)] * len(standings)
    p_values = {name: duel.answer(grid.scope).p_value for name, duel in against_leader.items()}
    return [
        ResampledStanding(
            **vars(standing), error_low=low, error_high=high, p_value=p_values.get(standing.name, math.nan)
        )
        for standing, (low, high) in zip(standings, intervals, strict=True)
    ]


def _speaker_notes(speakers: Speakers) -> list[str]:
    if speakers.are_enough:
        return [f"The intervals come from resampling {speakers.resampled}."]
    return ["The errors have no intervals: a task has too few speakers, or no column to resample (--resample)."]


def _speaker_warnings(speakers: Speakers) -> list[str]:
    if not speakers.are_enough or speakers.fewest >= FEW_UNITS:
        return []
    return [
        f"A task has only {speakers.fewest} values to resample. With fewer than {FEW_UNITS}, the intervals "
        "are wide and may be wrong more often than they say."
    ]


def ranking_warnings(grid: Grid, contests: Contests, leader: str, duels: Mapping[str, PairResult]) -> list[str]:
    """`duels` has each other algorithm against the leader, best first."""
    if not duels or (grid.order == grid.order[0]).all():
        return []
    warnings = []
    if grid.n_data_sets > 1:
        for name, duel in duels.items():
            if duel.wins > duel.losses:
                warnings.append(f"{leader} ranks first, but loses to {name} by {duel.losses} tasks to {duel.wins}.")
                break
        warnings += _hinges(grid, contests, grid.names.index(leader))
    if grid.scope == ELSEWHERE and len(duels) > 1:
        rates = dict(zip(grid.names, contests.win_rates(), strict=True))
        extreme = [name for name in (leader, *duels) if min(rates[name], 1 - rates[name]) < 1e-9]
        if extreme:
            warnings.append(f"Elo is arbitrary for what always or never wins, so it has no interval: {some(extreme)}.")
    if not contests.are_connected():
        warnings.append("Some algorithms share no split with the rest, so their ratings cannot be compared.")
    return warnings


def _hinges(grid: Grid, contests: Contests, leader: int) -> list[str]:
    """Leave out each data set in turn. Where all have met equally often, the wins order them as the ratings would."""
    if grid.is_whole.all():
        without = (contests.wins.sum(axis=1, keepdims=True) - contests.wins).T
    else:
        without = contests.ratings_without_each()
    decisive = np.flatnonzero(without.max(axis=1) > without[:, leader] + 1e-6)
    if not len(decisive):
        return []
    tasks = [task for task, number in zip(grid.tasks, grid.data_set_of, strict=True) if number == decisive[0]]
    other = grid.names[without[decisive[0]].argmax()]
    more = f" The same holds for {count(len(decisive) - 1, 'other')}." if len(decisive) > 1 else ""
    return [f"The first place depends on one data set: without {some(tasks)}, {other} would rank first.{more}"]
