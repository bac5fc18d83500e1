"""What a race has found, as values and in words."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tab_bench.errors import count
from tab_bench.formatting.tables import html_table, json_ready, printable, text_table
from tab_bench.racing.rules import Rules
from tab_bench.ranking import sentences
from tab_bench.ranking.verdicts import BETTER, FEWEST_TO_TELL, UNDECIDED, WORSE
from tab_bench.scores.grid import ELSEWHERE, HERE
from tab_bench.scores.scores import TaskFacts
from tab_bench.store.failures import Failure
from tab_bench.units import format_seconds

EQUIVALENT = "equivalent"
HEADER = ("Against", "Winner", "Interval", "Won-tied-lost", "Cells", "Time used", "Time saved")
_ONLY_FOR_WORDING = ("intervals", "n_tasks", "is_abx")


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """From the challenger's side. Races in stores of format 1 have no scope: they did not test against luck."""

    against: str
    verdict: str  # better, worse, equivalent or undecided
    winner: str | None = None
    scope: str | None = None
    here: dict[str, Any] | None = None  # as in a comparison, on the cells that were used
    elsewhere: dict[str, Any] | None = None
    gave_up: bool = False  # more splits could not have decided it
    n_tasks: int = 0
    is_abx: bool = False
    cells_used: int
    cells_total: int
    low: float
    high: float
    wins: int
    ties: int
    losses: int
    failures: int
    opponent_failures: int
    seconds_used: float  # the challenger's fit time on the cells that were used
    seconds_saved: float  # and on the rest, as far as it can be estimated
    intervals: Sequence[Sequence[float]] = field(repr=False)  # after each cell

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in _ONLY_FOR_WORDING}

    @property
    def outcome(self) -> str:
        if self.scope is None and self.verdict != EQUIVALENT:
            return "not tested"
        return self.winner or f"none: {self.verdict}"

    def row(self) -> list[str]:
        times = [
            "-" if math.isnan(seconds) else format_seconds(seconds)
            for seconds in (self.seconds_used, self.seconds_saved)
        ]
        record, cells = f"{self.wins}-{self.ties}-{self.losses}", f"{self.cells_used:,} of {self.cells_total:,}"
        return [self.against, self.outcome, interval_text(self.low, self.high), record, cells, *times]

    def sentences(self, alg: str, *, could_run: bool = True) -> list[str]:
        """Answer both questions. A winner is always named first."""
        if self.scope is None:
            return [f"The race of {alg} against {self.against} did not allow for luck. Run it again for a verdict."]
        other = sentences.other_question(self.scope)
        found = [self._sentence(alg, self.verdict, self.scope), *self._why_undecided(alg, could_run)]
        answer = self.here if other == HERE else self.elsewhere
        if answer and (other == HERE or self.n_tasks >= FEWEST_TO_TELL):
            is_open = answer["verdict"] == UNDECIDED and self.cells_used < self.cells_total
            so_far = "From the cells so far, " if is_open else ""
            found.append(so_far + self._sentence(alg, answer["verdict"], other))
        return found

    def _sentence(self, alg: str, verdict: str, question: str) -> str:
        if verdict == EQUIVALENT:
            return f"{alg} and {self.against} are equivalent on the full benchmark."
        first, second = (self.against, alg) if verdict == WORSE else (alg, self.against)
        place = sentences.where(question, self.n_tasks, is_abx=self.is_abx)
        return sentences.pair_sentence(first, second, verdict.replace(WORSE, BETTER), place) + "."

    def _why_undecided(self, alg: str, could_run: bool) -> list[str]:
        answer = self.elsewhere if self.scope == ELSEWHERE else self.here
        if self.verdict != UNDECIDED:
            return []
        if self.cells_used < self.cells_total and not self.gave_up:
            if not could_run:
                return ["A job could not run, so the race stopped there."]
            return ["The budget ran out. With a larger one, the race goes on from here."]
        if self.ties == self.cells_total:
            return ["They tie exactly. With --margin, that is `equivalent`."]
        if answer is None:
            return ["These results allow no test against luck: `tab-bench compare` says what they lack."]
        if answer["verdict"] != UNDECIDED:
            lower = alg if answer["verdict"] == BETTER else self.against
            return [f"{lower} has the lower errors, but does not lead by the race's score."]
        remedy = "more data sets" if self.scope == ELSEWHERE else "more data"
        return [f"Any lead may be the luck of the sample. That takes {remedy} to settle, not more splits."]

    def remarks(self) -> list[str]:
        if not self.opponent_failures:
            return []
        return [f"{self.against} failed on {count(self.opponent_failures, 'cell')}. A failure is a loss."]


@dataclass(frozen=True, repr=False, kw_only=True)
class Race:
    alg: str
    verdicts: list[Verdict]
    rules: Rules
    warnings: list[str]
    caveats: Sequence[str] = ()  # the warnings that come first
    notes: Sequence[str] = ()
    jobs_run: int = 0  # now, of all algorithms, also on cells that were not needed in the end
    jobs_saved: int = 0  # those that a full run would still do
    failed: Sequence[Failure] = ()

    @property
    def guarantee(self) -> str:
        return self.rules.guarantee

    def __getitem__(self, opponent: str) -> Verdict:
        return {verdict.against: verdict for verdict in self.verdicts}[opponent]

    def to_list(self) -> list[dict[str, Any]]:
        shared = {"alg": self.alg, "jobs_run": self.jobs_run, "jobs_saved": self.jobs_saved}
        shared |= {name: getattr(self.rules, name) for name in ("score", "alpha", "family_wise", "margin", "seed")}
        shared |= {"guarantee": self.guarantee, "warnings": self.warnings}
        return json_ready([verdict.to_dict() | shared for verdict in self.verdicts])

    def __repr__(self) -> str:
        above = [*self._first(), f"The race of {self.alg}"]
        table = text_table(self._rows(), n_left=2)
        return "\n".join([*map(printable, above), "", table, "", *map(printable, self._notes())])

    def _repr_html_(self) -> str:
        return html_table(self._rows(), self._notes(), self._first())

    def _first(self) -> list[str]:
        return [f"Warning: {caveat}" for caveat in self.caveats]

    def _rows(self) -> list[Sequence[str]]:
        return [HEADER, *(verdict.row() for verdict in self.verdicts)]

    def _notes(self) -> list[str]:
        margin = f" Within {self.rules.margin:g} of 0 is equivalent." if self.rules.margin else ""
        could_run = all(failure.was_tried for failure in self.failed)
        notes = [" ".join(verdict.sentences(self.alg, could_run=could_run)) for verdict in self.verdicts]
        n_tasks = max(verdict.n_tasks for verdict in self.verdicts)
        if n_tasks < FEWEST_TO_TELL:
            notes.append(sentences.too_few_data_sets(n_tasks))
        notes += [
            *self.notes,
            f"A cell is one split of one task. The interval is for {self.alg}'s {self.rules.meaning}.{margin}",
            self.guarantee,
            *(remark for verdict in self.verdicts for remark in verdict.remarks()),
        ]
        n_failures = max(verdict.failures for verdict in self.verdicts)
        if n_failures:
            notes.append(f"{self.alg} failed on {count(n_failures, 'cell')}. A failure is a loss.")
        if self.jobs_run or self.jobs_saved:
            notes.append(
                f"Ran {count(self.jobs_run, 'job')} now, and saved {self.jobs_saved:,}. "
                f"The times are {self.alg}'s fits, and the saved ones are estimates."
            )
        return notes + [f"Warning: {warning}" for warning in self.warnings if warning not in self.caveats]


def measured_on(facts: Iterable[TaskFacts]) -> list[str]:
    """Name the metrics and the split types."""
    measures = sorted({f"{known.metric} ({known.split_type})" for known in facts})
    return [f"Test errors: {', '.join(measures)}."] if measures else []


def interval_text(low: float, high: float) -> str:
    return f"{low:+.3f} to {high:+.3f}"
