"""The verdicts of races, and their intervals as they narrowed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker

from tab_bench.racing.outcome import HEADER, Verdict
from tab_bench.racing.stored import Recorded
from tab_bench.reporting import canvas
from tab_bench.reporting.canvas import BLUE, GREEN, GREY, ORANGE, SMALL, Plot
from tab_bench.reporting.tables import Table
from tab_bench.scores.grid import ELSEWHERE, HERE

MOST_OPPONENTS = 10  # in one plot
_COLOURS = {"better": BLUE, "worse": ORANGE, "equivalent": GREEN}
_ENDINGS = {
    "better": "It beats {}",
    "worse": "It loses to {}",
    "equivalent": "It is equivalent to {}",
    "undecided": "Undecided against {}",
}
_BAND, _LABEL = 0.56, 0.17  # inches


def table(races: Sequence[Recorded]) -> Table:
    rows = [["Algorithm", *HEADER[:-2]], *([own.alg, *own.verdict.row()[:-2]] for own in races)]
    records = [
        {"alg": race.alg, **_plain_values(race.verdict), "score": race.rules.score, "alpha": race.rules.alpha}
        for race in races
    ]
    notes = [" ".join(race.verdict.sentences(race.alg)) for race in races]
    notes += [note for own in races for note in (own.rules.guarantee, f"The interval is for the {own.rules.meaning}.")]
    notes += [warning for own in races for warning in own.warnings]
    return Table(rows, records, list(dict.fromkeys(notes)), n_left=3)


def _plain_values(verdict: Verdict) -> dict[str, Any]:
    return {key: value for key, value in verdict.to_dict().items() if key not in (HERE, ELSEWHERE)}


def plot(races: Sequence[Recorded]) -> Plot:
    """Draw one challenger's intervals, against each opponent in a row of its own."""
    name, longest = canvas.fitted([races[0].alg])[0], max(1, *(own.verdict.cells_used for own in races))
    meanings = " or ".join(dict.fromkeys(own.rules.meaning for own in races))
    footnote = f"The interval for {name}'s {meanings} on the full benchmark. It holds at every look."
    footnote += " See the warnings below the table of races." * any(own.warnings for own in races)
    figure, whole = canvas.new_axes((_BAND + _LABEL) * len(races), footnote, left=0.33, top=0.02)
    whole.set(xlim=(0, 1.02 * longest), yticks=[], xlabel="Cells counted")
    whole.spines["left"].set_visible(False)
    whole.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    opponents = canvas.fitted([own.verdict.against for own in races], most=1.2)
    for i, (own, opponent) in enumerate(zip(races, opponents, strict=True)):
        verdict, bound, margin = own.verdict, own.rules.bound, own.rules.margin
        height = _BAND / (_BAND + _LABEL) / len(races)
        axes = whole.inset_axes((0, 1 - (i + 1) / len(races), 1, height), xlim=whole.get_xlim(), xticks=[])
        axes.set(ylim=(-1.15 * bound, 1.05 * bound), yticks=[-bound, 0, bound])
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
        axes.spines["bottom"].set_visible(False)
        axes.patch.set_visible(False)
        low, high = np.array([(-bound, bound), *verdict.intervals]).T
        colour = _COLOURS.get(verdict.verdict, GREY)
        axes.fill_between(range(len(low)), low, high, color=colour, alpha=0.3, lw=0)
        axes.plot(np.column_stack([low, high]), color=colour)
        axes.axhline(0, color="black", lw=0.5)
        for edge in (-margin, margin) if margin else ():
            axes.axhline(edge, color=GREY, lw=0.5, ls="--")
        ending = _ENDINGS[verdict.verdict].format(opponent) if verdict.scope else f"Against {opponent}"
        label = f"{ending}: {verdict.cells_used:,} of {verdict.cells_total:,} cells"
        axes.set_title(label, loc="left", size=SMALL, pad=2)
    return Plot(figure, f"The race of {races[0].alg}. It leads the full benchmark where the band lies above 0.")
