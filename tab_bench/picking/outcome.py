"""What `pick` has found, as values and in words."""

import math
from dataclasses import dataclass, field
from typing import Any

from tab_bench.data.task_files import Finding
from tab_bench.errors import count, some
from tab_bench.formatting.tables import json_ready, printable, shown, shown_interval
from tab_bench.picking.field import CONSTANT
from tab_bench.store.failures import Failure
from tab_bench.units import format_seconds
from tab_bench.using.thresholds import Decision


@dataclass(frozen=True, kw_only=True, repr=False)
class Pick:
    """The best model for one table. It prints as a few plain lines.

    Attributes
    ----------
    winner : str
        The algorithm with the least validation error, under its name in the store.
    shortlist : list of str
        The winner, and then the best of each kind of model that the validation rows cannot tell from it.
    metric : str
        The error that it went by. Lower is better.
    error, low, high : float
        The winner's error on test rows, which played no part in the choice, and the ends of its 95 % interval.
        NaN where the test rows cannot show that.
    model : estimator
        The winner as a scikit-learn estimator, fitted on all rows.
    task : str
        The table's name in the store.
    members : dict
        If the winner is an ensemble, each member's share.
    runner_up : str or None
        The best model of another kind.
    cheapest : str
        The model on the shortlist that fits fastest.
    constant_error : float
        The test error of always predicting the classes' shares, or the mean.
    warnings : list of str
        Columns that look like a leak or an ID. With those, the error may be far too low.
    untried : list of str
        The models that the budget had no room for.
    """

    winner: str
    shortlist: list[str]
    metric: str
    error: float
    low: float
    high: float
    model: Any
    task: str
    members: dict[str, float]
    runner_up: str | None
    cheapest: str
    constant_error: float
    warnings: list[str]
    untried: list[str]
    beats_constant: bool  # by more than the luck of the test rows
    fit_seconds: dict[str, float]  # of the shortlist's folds
    n_test: int
    n_tried: int
    decision: Decision | None = None
    failed: list[Failure] = field(default_factory=list)  # the user's own models

    def to_dict(self) -> dict[str, Any]:
        """Return what `tab-bench pick --json` prints, but for the path of the model."""
        values = {name: value for name, value in vars(self).items() if name != "model"}
        values["decision"] = self.decision and self.decision.to_dict()
        values["failed"] = [failure.to_dict() for failure in self.failed]
        return json_ready(values)

    def __str__(self) -> str:
        lines = [f"Warning: {warning}" for warning in self.warnings]
        lines += [self._on_the_winner(), self._on_the_error(), self._on_the_constant(), self._on_the_shortlist()]
        lines += str(self.decision or "").splitlines()
        if self.untried:
            lines.append(f"There was no time for {some(self.untried)}. A larger budget goes on from here.")
        return "\n".join(printable(line) for line in lines if line)

    __repr__ = __str__

    def _on_the_winner(self) -> str:
        shares = [f"{name} {share:.0%}" for name, share in self.members.items()]
        made_of = f", a mean of {some(shares)}" if shares else ""
        return f"Of {count(self.n_tried, 'model')} tried on {self.task}, the winner is {self.winner}{made_of}."

    def _on_the_error(self) -> str:
        rows = f"{count(self.n_test, 'test row')} that played no part in the choice"
        if math.isnan(self.error):
            return f"Its {self.metric} is undefined on the {rows}."
        interval = "these rows give no interval"
        if self.low < self.high:
            interval = f"95 % interval {shown_interval(self.low, self.high)}"
        return f"Its error ({self.metric}) is {shown(self.error)} ({interval}), on {rows}."

    def _on_the_constant(self) -> str:
        if self.winner == CONSTANT or math.isnan(self.error):
            return "No model did better than a constant prediction." if self.winner == CONSTANT else ""
        constant = f"a constant prediction's {shown(self.constant_error)}"
        if not self.beats_constant:
            return f"That is not clearly better than {constant}."
        if self.error < 0:  # as for a profit, of which a share would mislead
            return f"That is {shown(self.constant_error - self.error)} below {constant}."
        return f"That is {1 - self.error / self.constant_error:.0%} below {constant}."

    def _on_the_shortlist(self) -> str:
        others = self.shortlist[1:]
        if not others:
            return "On the validation rows, every other kind of model is clearly worse." if self.n_tried > 1 else ""
        alike = f"The validation rows cannot tell it from {some(others, 8)}."
        if self.cheapest == self.winner:
            return f"{alike} It is also the cheapest of them."
        cheapest, winner = (format_seconds(self.fit_seconds[name]) for name in (self.cheapest, self.winner))
        return f"{alike} The cheapest is {self.cheapest}, which fitted in {cheapest}, against {winner}."


def doubts(findings: list[Finding]) -> list[str]:
    """Return the findings of the data checks that may make every error too low, a leak first."""
    return [finding.message for check in ("leak", "id") for finding in findings if finding.check == check]
