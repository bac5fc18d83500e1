"""Ranking algorithms by their errors. Every task weighs the same, however many splits it has."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from tab_bench.data.common import ABX_METRIC
from tab_bench.data.paths import Paths
from tab_bench.errors import InputError, count, some, unknown
from tab_bench.eval.ranking import doubts, measures, stats
from tab_bench.eval.ranking.abx_intervals import Doubt, Speakers
from tab_bench.eval.ranking.elo import Contests
from tab_bench.eval.ranking.pairs import name_of_test, win_rate_matrix
from tab_bench.eval.ranking.remarks import Remarks
from tab_bench.eval.reading.grid import Grid, make_grid
from tab_bench.eval.reading.loading import load_scores
from tab_bench.eval.reading.scores import Scores
from tab_bench.eval.reading.selection import Selection
from tab_bench.jackknife import FEW_UNITS
from tab_bench.latex import latex_table
from tab_bench.store.index import ResultIndex
from tab_bench.tables import html_table, json_ready, printable, shown, text_table

if TYPE_CHECKING:
    import pandas as pd

_MEASURES = {"tabarena": measures.tabarena_measures, "pytabkit": measures.pytabkit_measures}


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class AbxStanding(Standing):
    """With a 95 % interval for the mean error, and the p-value of its difference from the best one's."""

    error_low: float
    error_high: float
    p_value: float


@dataclass(frozen=True, repr=False)
class Leaderboard:
    """The ranked algorithms, best first. `incomplete` maps each of the others to what it lacks."""

    metric: str | dict[str, str]
    n_tasks: int
    n_cells: int  # pairs of a task and a split
    algs: list[Standing]
    verdict: str
    incomplete: dict[str, str]
    missing: str  # the policy for missing results
    filled: dict[str, int]
    cut_short: dict[str, int]  # how many results stopped at their time limit
    notes: list[str]
    warnings: list[str]
    grid: Grid = field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints, with None for an undefined number."""
        own = {name: value for name, value in vars(self).items() if name != "grid"}
        lacks = {"incomplete": list(self.incomplete), "incomplete_reasons": self.incomplete}
        return json_ready({**own, "algs": list(map(vars, self.algs)), **lacks})

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        columns = [own.name for own in fields(AbxStanding if self.metric == ABX_METRIC else Standing)]
        return pd.DataFrame(map(vars, self.algs), columns=columns).set_index("name")

    def to_latex(self) -> str:
        """Return a table for the package booktabs. One that is too long for a page also needs longtable."""
        return latex_table(self.rows(), Remarks(self.grid).all(self.notes, self.warnings))

    def measures(self, of: str = "tabarena", reference: str | None = None) -> pd.DataFrame:
        """Return the measures of `tabarena` or `pytabkit`. The reference is the baseline, or else the leader."""
        import pandas as pd

        if of not in _MEASURES:
            raise unknown("set of measures", of, _MEASURES)
        grid = self._whole("these measures need", 1)
        names = [row.name for row in self.algs if row.name in grid.names]
        if (reference := reference or grid.selection.baseline or names[0]) not in names:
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
        from tab_bench.eval.ranking.rank_tests import RankTests

        if self.n_tasks < 2:
            raise InputError("the tests need at least 2 tasks. For one, use `tab-bench compare`.")
        return RankTests(self._whole("the tests need", 2)).to_dict()

    def portfolio(self) -> pd.DataFrame:
        """Return pytabkit's greedy portfolio, with the log of its shifted geometric mean error after each addition."""
        import pandas as pd

        if not (steps := measures.greedy_portfolio(self._whole("a portfolio needs", 1))):
            raise InputError("a portfolio is chosen by validation errors, and no algorithm has them all.")
        return pd.DataFrame(steps).set_index("added")

    def _whole(self, subject: str, least: int) -> Grid:
        if len((grid := self.grid.whole()).names) < least:
            raise InputError(f"{subject} at least {count(least, 'algorithm')} with every result. See --missing.")
        return grid

    def _repr_html_(self) -> str:
        return html_table(self.rows(), [self.verdict, *Remarks(self.grid).all(self.notes, self.warnings)])

    def __repr__(self) -> str:
        remarks = [self.verdict, *Remarks(self.grid).all(self.notes, self.warnings)]
        return "\n".join([text_table(self.rows()), "", *map(printable, remarks)])

    def rows(self) -> list[list[str]]:
        marked = Remarks(self.grid).marked
        if abx_rows := [row for row in self.algs if isinstance(row, AbxStanding)]:
            return [["Algorithm", "ABX error", "95% interval", "p against the best", "Mean rank", "Elo"]] + [
                [
                    marked(row.name),
                    shown(row.mean_error, ".4%"),
                    "-" if math.isnan(row.error_low) else f"{row.error_low:.2%} to {row.error_high:.2%}",
                    shown(row.p_value, ".2g"),
                    shown(row.mean_rank, ".2f"),
                    f"{row.elo:.0f}",
                ]
                for row in abx_rows
            ]
        header = ["Algorithm", "Elo", "95% interval", "Mean rank", "Win rate", "Improvability", "Mean error"]
        return [[*header, "Shifted geomean"]] + [
            [
                marked(row.name),
                f"{row.elo:.0f}",
                f"{row.elo_low:.0f} to {row.elo_high:.0f}",
                shown(row.mean_rank, ".2f"),
                shown(row.win_rate, ".1%"),
                shown(row.improvability, ".1%"),
                shown(row.mean_error),
                shown(row.shifted_geomean),
            ]
            for row in self.algs
        ]


def rank_selection(paths: Paths, selection: Selection) -> Leaderboard:
    index = ResultIndex(paths)
    board = rank(load_scores(index, selection), selection)
    index.save_cache()
    return board


def rank(scores: Scores, selection: Selection) -> Leaderboard:
    """The baseline gets Elo 1000; without one, the mean does."""
    grid = make_grid(scores, selection)
    notes, warnings, remarks = list(grid.scores.notes), list(grid.scores.warnings), Remarks(grid)
    standings: list[Standing]
    if not grid.names:
        standings, verdict = [], "No algorithm can be ranked."
    elif scores.metric == ABX_METRIC:
        standings, verdict = _abx_standings(grid, notes, warnings)
    else:
        standings = _standings(grid, contests := Contests(grid))
        best_first = sorted(range(len(standings)), key=lambda i: _place(standings[i]))
        verdict, own_warnings = doubts.judge(grid, contests, best_first)
        warnings += own_warnings
        notes += doubts.method_notes(len(standings), name_of_test(grid))
        if len(grid.tasks) == 1 and len(standings) > 1:
            notes.append(
                "With one task, Elo's intervals resample its splits. These share rows, so they are too narrow."
            )
    return Leaderboard(
        grid.scores.metric,
        len(grid.tasks),
        len(grid.scores.cells),
        sorted(standings, key=_place),
        verdict,
        grid.incomplete,
        selection.missing,
        remarks.filled,
        remarks.cut_short,
        notes,
        warnings,
        grid,
    )


def _place(row: Standing) -> tuple[float, float, str]:
    strength = round(-row.elo, 4) if math.isnan(row.mean_rank) else round(row.mean_rank, 9)
    return strength, math.inf if math.isnan(row.mean_error) else row.mean_error, row.name


def _standings(grid: Grid, contests: Contests, redrawn: np.ndarray | None = None) -> list[Standing]:
    elo, win_rates, n_algs = contests.ratings_with_interval(redrawn), contests.win_rates(), len(grid.names)
    if grid.selection.baseline is not None:
        elo = elo - elo[0, grid.names.index(grid.selection.baseline)] + 1000
    columns = [
        *elo,
        n_algs - contests.wins.mean(axis=1) if grid.is_whole.all() else np.full(n_algs, np.nan),
        win_rates,
        grid.mean(stats.improvability(grid.order)),
        grid.mean(grid.errors),
        np.exp(grid.mean(grid.log_errors)),
    ]
    return [Standing(name, *row) for name, row in zip(grid.names, np.array(columns).T.tolist(), strict=True)]


def _abx_standings(grid: Grid, notes: list[str], warnings: list[str]) -> tuple[list[Standing], str]:
    """Return the standings, with the doubt that comes from the speakers, and the verdict."""
    speakers = Speakers(grid)
    redrawn = speakers.redrawn_errors() if speakers.are_enough else None
    rows = _standings(grid, Contests(grid, may_use_splits=redrawn is None), redrawn)
    best, own_doubts, test = min(rows, key=_place), [Doubt()] * len(rows), None
    if speakers.are_enough:
        own_doubts, test = speakers.doubts(rows.index(best)), "a jackknife test"
        notes.append(f"The intervals and p-values come from resampling {speakers.resampled}.")
        if speakers.fewest < FEW_UNITS:
            warnings.append(
                f"A task has only {speakers.fewest} values to resample. With fewer than {FEW_UNITS}, the intervals "
                "are wide and may be wrong more often than they say."
            )
    else:
        notes.append(
            "The errors have no intervals: a task has too few speakers, or no column to resample (--resample)."
        )
    standings = [AbxStanding(**vars(row), **doubt._asdict()) for row, doubt in zip(rows, own_doubts, strict=True)]
    others = sorted((row for row in standings if row.name != best.name), key=_place)
    if close := [
        row.name for row in others if test and (row.p_value > stats.ALPHA or row.mean_error < best.mean_error)
    ]:
        warnings.append(f"Cannot be told apart from {best.name}: {some(close)}.")
    notes += doubts.method_notes(len(rows), test)
    return list(standings), doubts.verdict(best.name, len(others), close, test)
