"""Ranking algorithms by their test errors. Every task weighs the same, however many splits it has."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from tab_bench.data.common import ABX_METRIC
from tab_bench.data.metric_choice import MetricOption
from tab_bench.data.paths import Paths
from tab_bench.errors import InputError, count, unknown
from tab_bench.eval import stats
from tab_bench.eval.abx_intervals import CONFIDENCE, Doubt, Speakers
from tab_bench.eval.scores import Cell, Scores, Selection, load_scores
from tab_bench.jackknife import FEW_UNITS
from tab_bench.run.index import ResultIndex
from tab_bench.tables import html_table, latex_table, printable, text_table

if TYPE_CHECKING:
    import pandas as pd

GEOMEAN_SHIFT = 0.01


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
    """The algorithms that have every result, best first. `incomplete` maps each of the others to what it lacks."""

    metric: str | dict[str, str]
    n_tasks: int
    n_cells: int  # pairs of a task and a split
    algs: list[Standing]
    incomplete: dict[str, str]
    notes: list[str]
    cut_short: dict[str, int] = field(default_factory=dict)  # how many results stopped at their time limit

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints, with None for an undefined number."""
        algs = [{k: v if k == "name" or math.isfinite(v) else None for k, v in vars(row).items()} for row in self.algs]
        return {**vars(self), "algs": algs, "incomplete": list(self.incomplete), "incomplete_reasons": self.incomplete}

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        columns = [own.name for own in fields(AbxStanding if self.metric == ABX_METRIC else Standing)]
        return pd.DataFrame(map(vars, self.algs), columns=columns).set_index("name")

    def to_latex(self) -> str:
        """Return a `tabular` that needs the package booktabs."""
        return latex_table(self._rows(), self._remarks())

    def _repr_html_(self) -> str:
        return html_table(self._rows(), self._remarks())

    def __repr__(self) -> str:
        return "\n".join([text_table(self._rows()), "", *map(printable, self._remarks())])

    def _rows(self) -> list[list[str]]:
        def shown(value: float, spec: str) -> str:
            return "-" if math.isnan(value) else format(value, spec)

        if abx_rows := [row for row in self.algs if isinstance(row, AbxStanding)]:
            return [["Algorithm", "ABX error", "95% interval", "p against the best", "Mean rank", "Elo"]] + [
                [
                    row.name,
                    f"{row.mean_error:.4%}",
                    "-" if math.isnan(row.error_low) else f"{row.error_low:.2%} to {row.error_high:.2%}",
                    shown(row.p_value, ".2g"),
                    f"{row.mean_rank:.2f}",
                    f"{row.elo:.0f}",
                ]
                for row in abx_rows
            ]
        header = [
            "Algorithm",
            "Elo",
            "95% interval",
            "Mean rank",
            "Win rate",
            "Improvability",
            "Mean error",
            "Shifted geomean",
        ]
        return [header] + [
            [
                row.name + " *" * (row.name in self.cut_short),
                f"{row.elo:.0f}",
                f"{row.elo_low:.0f} to {row.elo_high:.0f}",
                f"{row.mean_rank:.2f}",
                shown(row.win_rate, ".1%"),
                shown(row.improvability, ".1%"),
                shown(row.mean_error, "#.4g"),
                shown(row.shifted_geomean, "#.4g"),
            ]
            for row in self.algs
        ]

    def _remarks(self) -> list[str]:
        metric = self.metric if isinstance(self.metric, str) else _by_kind(self.metric)
        scope = f"Test {metric} on {count(self.n_tasks, 'task')}, with {count(self.n_cells, 'split')} in all."
        return [
            scope,
            *(f"Incomplete, so not ranked: {name} ({why})." for name, why in self.incomplete.items()),
            *(f"* {name}: {count(n, 'result')} cut short by the time limit." for name, n in self.cut_short.items()),
            *self.notes,
        ]


def rank_store(paths: Paths, selection: Selection, metric: MetricOption, baseline: str | None) -> Leaderboard:
    index = ResultIndex(paths.require())
    board = rank(load_scores(index, selection, metric), baseline)
    index.save_cache()
    return board


def rank(scores: Scores, baseline: str | None = None) -> Leaderboard:
    """Rank on every split that any algorithm has. The baseline gets Elo 1000; without one, the mean does."""
    if baseline is not None and baseline not in scores.errors:
        raise unknown("baseline", baseline, scores.errors)
    names, notes = sorted(scores.errors), list(scores.notes)
    cells = sorted({cell for own in scores.errors.values() for cell in own}, key=lambda c: (c[0], str(c[1]).zfill(20)))
    errors = np.array([[scores.errors[name].get(cell, math.nan) for cell in cells] for name in names])
    # A metric can be undefined through the labels alone, as the AUC is on test rows of one class.
    defined = np.isfinite(errors).any(axis=0)
    if not defined.all():
        notes.append(f"Left out {count(int((~defined).sum()), 'split')} on which the metric is undefined for all.")
        cells, errors = [cell for cell, keep in zip(cells, defined, strict=True) if keep], errors[:, defined]
    n_lacking = np.isnan(errors).sum(axis=1)
    incomplete = {
        name: _lack(int(n), len(cells), scores.gaps.get(name, Counter()))
        for name, n in zip(names, n_lacking, strict=True)
        if n or not cells
    }
    if baseline in incomplete:
        raise InputError(f"the baseline {baseline} is not ranked ({incomplete[baseline]}). Choose another.")
    ranked = [name for name in names if name not in incomplete]
    n_tasks = len({task for task, _ in cells})
    if incomplete and len(ranked) < 2 and cells:
        notes.append("To compare what they all have, narrow the choice with --tasks or --splits.")
    if not ranked:
        return Leaderboard(scores.metric, n_tasks, len(cells), [], incomplete, notes)
    errors, tasks = errors[n_lacking == 0], _ByTask(cells)
    if scores.errors_without:
        without = [[scores.errors_without[name][cell] for cell in cells] for name in ranked]
        standings, own_notes = _abx_standings(ranked, errors, tasks, baseline, Speakers(errors, without, tasks.weights))
        notes += own_notes
    else:
        standings = _standings(ranked, errors, tasks, baseline)
        if n_tasks == 1 and len(ranked) > 1:
            notes.append(
                "With one task, the intervals resample its splits. These share rows, so the intervals are too narrow."
            )
    return Leaderboard(
        scores.metric, n_tasks, len(cells), sorted(standings, key=_place), incomplete, notes, dict(scores.cut_short)
    )


class _ByTask:
    """Means over the splits of each task."""

    def __init__(self, cells: list[Cell]) -> None:
        self._starts = np.array([i for i, cell in enumerate(cells) if i == 0 or cell[0] != cells[i - 1][0]])
        self._sizes = np.diff(self._starts, append=len(cells))
        self.n_tasks = len(self._sizes)
        self.weights = np.repeat(1 / self._sizes, self._sizes) / self.n_tasks  # of each cell in the mean of means

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._starts, axis=1) / self._sizes


def _place(row: Standing) -> tuple[float, float, str]:
    return round(row.mean_rank, 9), row.mean_error, row.name


def _standings(
    names: list[str], errors: np.ndarray, by_task: _ByTask, baseline: str | None, redrawn: np.ndarray | None = None
) -> list[Standing]:
    n_algs, ranks = len(names), stats.ranks(errors)
    mean_rank = by_task(ranks).mean(axis=1)
    wins = n_algs - (by_task(ranks) if by_task.n_tasks > 1 or redrawn is not None else ranks)
    by_round = None if redrawn is None else np.array([n_algs - by_task(stats.ranks(own)) for own in redrawn])
    elo = np.array(stats.elo_with_interval(wins, by_round))
    if baseline is not None:
        elo = elo - elo[0, names.index(baseline)] + 1000
    columns = [
        *elo,
        mean_rank,
        (n_algs - mean_rank) / (n_algs - 1 or math.nan),
        by_task(stats.improvability(errors)).mean(axis=1),
        by_task(errors).mean(axis=1),
        np.exp(by_task(np.log(errors + GEOMEAN_SHIFT)).mean(axis=1)),
    ]
    return [Standing(name, *row) for name, row in zip(names, np.array(columns).T.tolist(), strict=True)]


def _abx_standings(
    names: list[str], errors: np.ndarray, by_task: _ByTask, baseline: str | None, speakers: Speakers
) -> tuple[list[Standing], list[str]]:
    """Return the standings with the doubt that comes from the speakers, and notes on it."""
    rows = _standings(names, errors, by_task, baseline, speakers.redrawn_errors() if speakers.are_enough else None)
    if not speakers.are_enough:
        note = "The errors have no intervals: a task has too few speakers, or no column to resample (--resample)."
        return [AbxStanding(**vars(row), **Doubt()._asdict()) for row in rows], [note]
    best = min(rows, key=_place)
    doubts, by_column = speakers.doubts(rows.index(best)), Counter(column for column, _ in speakers.units)
    resampled = " and ".join(f"{n} values of {column}" for column, n in by_column.items())
    notes = [f"The intervals and p-values come from resampling {resampled}."]
    if speakers.fewest < FEW_UNITS:
        notes.append(
            f"A task has only {speakers.fewest}. With fewer than {FEW_UNITS}, they are wide and may be wrong "
            "more often than they say."
        )
    if close := [row.name for row, doubt in zip(rows, doubts, strict=True) if doubt.p_value > 1 - CONFIDENCE]:
        notes.append(f"Cannot be told apart from {best.name}: {', '.join(close)}.")
    return [AbxStanding(**vars(row), **doubt._asdict()) for row, doubt in zip(rows, doubts, strict=True)], notes


def _lack(n_lacking: int, n_cells: int, gaps: Counter[str]) -> str:
    known = ", ".join(f"{n:,} {reason}" for reason, n in gaps.items())
    lack = f"lacks {n_lacking:,} of {count(n_cells, 'result')}" if n_cells else "no usable result"
    return f"{lack}: {known}" if known else lack


def _by_kind(metrics: dict[str, str]) -> str:
    kinds = {metric: [kind for kind in metrics if metrics[kind] == metric] for metric in metrics.values()}
    return " and ".join(f"{metric} ({', '.join(own)})" for metric, own in kinds.items())
