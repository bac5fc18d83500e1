"""A ranking takes its intervals and their words from the kind of its tasks."""

import numpy as np
import pytest
from scipy import stats

from tab_bench.data import task_kinds
from tab_bench.racing.pair_race import replay
from tab_bench.racing.rules import Rules
from tab_bench.ranking.comparison import compare
from tab_bench.ranking.leaderboard import rank
from tab_bench.scores.scores import Scores, TaskFacts
from tab_bench.scores.selection import Selection

# The minutes by which two timetables are off in each of 21 towns. They are no rates, and not skewed.
MINUTES = {"good": 30 + np.arange(-10, 11), "poor": 50 + 2 * np.arange(-10, 11)}
CELL = ("trains", 0)


class Timetables(task_kinds.TaskKind):
    name = title = "timetable"
    metric = "minutes"
    units = "towns"


@pytest.fixture
def scores(monkeypatch):
    monkeypatch.setattr(task_kinds, "_registered", {})
    task_kinds.register(Timetables())
    table = Scores.empty(MINUTES, [CELL], {"trains": TaskFacts("timetable", "minutes")})
    for row, (name, minutes) in enumerate(MINUTES.items()):
        table.results["error"][row] = minutes.mean()
        table.errors_without[name] = {CELL: {("town", str(i)): np.delete(minutes, i).mean() for i in range(21)}}
    return table


def test_the_jackknife_of_a_plain_mean_gives_students_interval(scores):
    board = rank(scores, Selection())
    for row in board.algs:
        expected = stats.ttest_1samp(MINUTES[row.name], 0).confidence_interval()
        assert (row.error_low, row.error_high) == pytest.approx(expected)
    found = compare(board.grid, "good", "poor")
    expected = stats.ttest_rel(MINUTES["good"], MINUTES["poor"])
    assert (found.verdict, found.gap) == ("better", -20)
    assert found.gap_high == pytest.approx(expected.confidence_interval().high)
    assert found.p_value == pytest.approx(expected.pvalue, rel=1e-6, abs=0)


def test_every_output_names_the_kinds_units(scores):
    board = rank(scores, Selection())
    for output in (board, compare(board.grid, "good", "poor"), replay(scores, "good", ["poor"], Rules())):
        assert "better than poor on new towns" in str(output)
    assert "timetable error" in str(board)
    scores.errors_without.clear()
    assert "more towns" in rank(scores, Selection()).verdict
