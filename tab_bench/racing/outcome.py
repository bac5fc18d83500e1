"""What a race has found, as values and in words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tab_bench.errors import count
from tab_bench.racing.rules import Rules
from tab_bench.store.state.failures import Failure
from tab_bench.tables import html_table, json_ready, printable, text_table
from tab_bench.units import format_seconds

HEADER = ("Against", "Verdict", "Interval", "Won-tied-lost", "Cells", "Time used", "Time saved")


@dataclass(frozen=True, kw_only=True)
class Verdict:
    against: str
    verdict: str  # better, worse, equivalent or undecided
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
        return {key: value for key, value in vars(self).items() if key != "intervals"}

    def row(self) -> list[str]:
        times = ["-" if math.isnan(own) else format_seconds(own) for own in (self.seconds_used, self.seconds_saved)]
        record, cells = f"{self.wins}-{self.ties}-{self.losses}", f"{self.cells_used:,} of {self.cells_total:,}"
        return [self.against, self.verdict, interval_text(self.low, self.high), record, cells, *times]

    def remarks(self, alg: str) -> list[str]:
        found = []
        if self.verdict == "undecided" and self.cells_used == self.cells_total:
            found.append(f"{alg} and {self.against} tie exactly. With --margin, that is `equivalent`.")
        elif self.verdict == "undecided":
            found.append(f"The budget ran out against {self.against}. With a larger one, the race goes on from here.")
        if self.opponent_failures:
            found.append(f"{self.against} failed on {count(self.opponent_failures, 'cell')}. A failure is a loss.")
        return found


@dataclass(frozen=True, repr=False, kw_only=True)
class Race:
    alg: str
    verdicts: list[Verdict]
    rules: Rules
    warnings: list[str]
    jobs_run: int = 0  # now, of all algorithms, also on cells that were not needed in the end
    jobs_saved: int = 0  # those that a full run would still do
    failed: Sequence[Failure] = ()

    @property
    def guarantee(self) -> str:
        return self.rules.guarantee

    def __getitem__(self, opponent: str) -> Verdict:
        return {own.against: own for own in self.verdicts}[opponent]

    def to_list(self) -> list[dict[str, Any]]:
        shared = {"alg": self.alg, "jobs_run": self.jobs_run, "jobs_saved": self.jobs_saved}
        shared |= {name: getattr(self.rules, name) for name in ("score", "alpha", "family_wise", "margin", "seed")}
        shared |= {"guarantee": self.guarantee, "warnings": self.warnings}
        return json_ready([own.to_dict() | shared for own in self.verdicts])

    def __repr__(self) -> str:
        lines = [f"The race of {self.alg}", "", text_table(self._rows(), n_left=2), ""]
        return "\n".join([printable(lines[0]), *lines[1:], *map(printable, self._notes())])

    def _repr_html_(self) -> str:
        return html_table(self._rows(), self._notes())

    def _rows(self) -> list[Sequence[str]]:
        return [HEADER, *(own.row() for own in self.verdicts)]

    def _notes(self) -> list[str]:
        margin = f" Within {self.rules.margin:g} of 0 is equivalent." if self.rules.margin else ""
        notes = [
            self.guarantee,
            f"A cell is one split of one task. The interval is for {self.alg}'s {self.rules.meaning}.{margin}",
            *(remark for own in self.verdicts for remark in own.remarks(self.alg)),
        ]
        if n_failures := max(own.failures for own in self.verdicts):
            notes.append(f"{self.alg} failed on {count(n_failures, 'cell')}. A failure is a loss.")
        if self.jobs_run or self.jobs_saved:
            notes.append(
                f"Ran {count(self.jobs_run, 'job')} now, and saved {self.jobs_saved:,}. "
                f"The times are {self.alg}'s fits, and the saved ones are estimates."
            )
        return notes + [f"Warning: {warning}" for warning in self.warnings]


def interval_text(low: float, high: float) -> str:
    return f"{low:+.3f} to {high:+.3f}"
