"""What a report holds about one leaderboard."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

from tab_bench.data.paths import Paths
from tab_bench.errors import InputError
from tab_bench.racing.stored import latest_verdicts
from tab_bench.ranking.comparison import compare
from tab_bench.ranking.leaderboard import Leaderboard
from tab_bench.ranking.measures import tuning_curves
from tab_bench.ranking.sentences import Remarks
from tab_bench.reporting import plots, races, ranking_plots, tables
from tab_bench.reporting.canvas import NothingToDraw, Plot
from tab_bench.reporting.tables import Table
from tab_bench.scores.scores import Scores

_MOST_HEAT_MAPS = 12


@dataclass
class Section:
    """Outputs are keyed by the stem of their files and their title. No user's text goes into a file's name."""

    title: str
    board: Leaderboard
    plots: dict[tuple[str, str], Plot] = field(default_factory=dict)
    tables: dict[tuple[str, str], Table] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)

    @property
    def caveats(self) -> list[str]:
        """The warnings that come before the verdict."""
        return Remarks(self.board.grid).caveats

    @property
    def first_tables(self) -> list[str]:
        """The titles of the tables that come before the plots."""
        has_few = self.board.leads_with_errors and self.board.n_tasks > 1
        return ["Results by task", "Leaderboard"] if has_few else ["Leaderboard"]

    def add_plot(self, stem: str, title: str, draw: Callable[[Leaderboard], Plot]) -> None:
        self._add(self.plots, stem, title, draw, "plot")

    def add_table(self, stem: str, title: str, make: Callable[[Leaderboard], Table]) -> None:
        self._add(self.tables, stem, title, make, "table")

    def _add(self, outputs: dict, stem: str, title: str, make: Callable[[Leaderboard], Any], kind: str) -> None:
        try:
            outputs[stem, title] = make(self.board)
        except NothingToDraw as reason:
            self.skipped.append(f"Skipped the {kind} {stem}: {reason}.")


def table_section(title: str, board: Leaderboard, steps: Scores, pair: Sequence[str], reference: str | None) -> Section:
    section, leaders = Section(title, board), [row.name for row in board.algs[:2]]
    reference = reference or board.grid.selection.baseline or next(iter(leaders), "")
    section.add_table("leaderboard", "Leaderboard", tables.leaderboard)
    section.add_table("errors_by_task", "Results by task", tables.errors_by_task)
    section.add_table("changes", "Changes against the reference", partial(tables.changes, reference=reference))
    section.add_table("datasets", "Data sets", tables.datasets)
    if any(map(board.grid.scores.provenance.findings.get, board.grid.tasks)):
        section.add_table("data_checks", "Warnings about the data", tables.data_checks)
    has_few = board.leads_with_errors and len(board.algs) > 1
    if has_few:
        section.add_plot("errors", "Errors", ranking_plots.errors)
    else:
        section.add_plot("elo", "Elo", ranking_plots.elo)
    section.add_plot("critical_difference", "Mean ranks", ranking_plots.critical_difference)
    section.add_plot("win_rates", "Win rates", ranking_plots.win_rates)
    section.add_plot("pareto", "Error against training time", plots.pareto)
    section.add_plot("head_to_head", "Head to head", partial(_head_to_head, pair=pair or leaders))
    curves = tuning_curves(steps, board.grid) if board.algs else {}
    section.add_plot("tuning", "Error against tuning budget", partial(plots.tuning, curves=curves))
    section.add_plot("datasets", "Data sets", plots.datasets)
    if has_few:  # it says least about a few tasks, so it comes last
        section.add_plot("elo", "Elo", ranking_plots.elo)
    return section


def abx_section(board: Leaderboard, paths: Paths | None, pair: Sequence[str]) -> Section:
    section, leaders = Section("ABX", board), [row.name for row in board.algs[:2]]
    kind = board.grid.scores.task_kind
    found = {task: kind.confusions(paths, leaders[0], task) for task in board.grid.tasks} if paths and leaders else {}
    results = {task: result for task, result in found.items() if result}
    section.add_table("abx_leaderboard", "Leaderboard", tables.leaderboard)
    section.add_table("abx_errors_by_task", "Results by task", tables.errors_by_task)
    section.add_table("abx_confusions", "Most confused pairs", partial(tables.confusions, results=results))
    section.add_plot("abx_errors", "ABX errors", ranking_plots.abx_errors)
    section.add_plot("abx_head_to_head", "Head to head", partial(_head_to_head, pair=pair or leaders))
    for i, (task, result) in enumerate(list(results.items())[:_MOST_HEAT_MAPS], 1):
        draw = partial(ranking_plots.confusions, result=result, alg=leaders[0], task=task)
        section.add_plot(f"abx_confusions_{i}", "Confusions", draw)
    return section


def add_races(section: Section, paths: Paths, algs: Sequence[str]) -> None:
    recorded, skipped = latest_verdicts(paths, algs)
    section.skipped += skipped
    if recorded:
        section.tables["races", "Races"] = races.table(recorded)
    by_challenger = [list(own) for _, own in groupby(recorded, key=lambda own: own.alg)]
    parts = [
        own[i : i + races.MOST_OPPONENTS] for own in by_challenger for i in range(0, len(own), races.MOST_OPPONENTS)
    ]
    for i, part in enumerate(parts, 1):
        section.plots[f"race_{i}", "Race"] = races.plot(part)


def _head_to_head(board: Leaderboard, pair: Sequence[str]) -> Plot:
    if len({*pair} & {*board.grid.names}) < 2:
        raise NothingToDraw("it needs 2 ranked algorithms")
    try:
        return plots.head_to_head(compare(board.grid, *pair))
    except InputError as error:
        raise NothingToDraw(str(error).rstrip(".")) from error
