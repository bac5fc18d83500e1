"""Figures as wide as a paper's column. They are laid out in inches, so that their text keeps its size."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from tab_bench.errors import warn
from tab_bench.formatting.tables import printable, shortened

WIDTH, SIZE, SMALL = 3.3, 8, 7  # inches, and points
# Okabe and Ito's colours, which colour-blind readers can tell apart
BLUE, ORANGE, GREEN, PINK, SKY, YELLOW, GREY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#E69F00",
    "#666666",
)
COLOURS, MARKERS = (BLUE, ORANGE, GREEN, PINK, SKY, YELLOW, "black", GREY), "os^DvPX*"
MOST_LABEL, FEW_ROWS = 1.95, 15
_MARGIN, _LINE = 0.04, 0.115
_STYLE: dict[str, Any] = {
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # both come with matplotlib
    "font.size": SIZE,
    "text.parse_math": False,
    "text.hinting": "none",
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "svg.hashsalt": "tab_bench",
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.labelpad": 2,
    "axes.formatter.useoffset": False,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "legend.fontsize": SMALL,
    "legend.framealpha": 0.85,
    "legend.edgecolor": "0.7",
    "patch.linewidth": 0.5,
    "lines.linewidth": 1,
    "lines.markersize": 3.2,
    **{
        f"{axis}tick.{key}": value
        for axis in "xy"
        for key, value in {"labelsize": SMALL, "major.size": 2, "major.width": 0.5, "major.pad": 2}.items()
    },
}
_WITHOUT_DATES = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


class NothingToDraw(Exception):
    """The inputs of an output are absent. The message says which."""


@dataclass
class Plot:
    figure: Figure
    caption: str

    def to_bytes(self, ending: str) -> bytes:
        self.figure.savefig(content := io.BytesIO(), format=ending, dpi=300, metadata=_WITHOUT_DATES[ending])
        return content.getvalue()


@contextmanager
def drawing() -> Iterator[None]:
    """A user's own matplotlib settings play no part."""
    with style.context(["default", _STYLE]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    if any("Glyph" in str(warning.message) for warning in caught):
        warn("the plots' fonts lack some characters of these names, and show boxes for them.")


@lru_cache(maxsize=1024)
def text_width(text: str, size: float = SMALL) -> float:
    font = FontProperties(size=size)
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n")) / 72


def fitted(names: Sequence[str], endings: Sequence[str] | None = None, most: float = MOST_LABEL) -> list[str]:
    """Shorten the names that are too wide. Their endings, such as marks, stay whole."""
    short, endings = [], endings or [""] * len(names)
    for name, ending in zip(names, endings, strict=True):
        versions = (shortened([name], length)[0] for length in range(80, 5, -2))
        short.append(next((own for own in versions if text_width(own + ending) <= most), "…"))
    return [name + ending for name, ending in zip(shortened(short, 80), endings, strict=True)]


def in_two_lines(label: str, most: float) -> str:
    """Break a wide label at the space that makes it narrowest."""
    if text_width(label) <= most:
        return label
    breaks = [i for i, char in enumerate(label) if char == " "]
    # A bracket stays in one piece if it can.
    breaks = [i for i in breaks if label[i + 1 : i + 2] == "(" and label[i + 2 : i + 3].isalpha()] or breaks
    return min([label, *(f"{label[:i]}\n{label[i + 1 :]}" for i in breaks)], key=text_width)


def new_axes(
    height: float, footnote: str, *, left: float = 0.47, top: float = 0.08, below: float = 0.32, key: Sequence[str] = ()
) -> tuple[Figure, Axes]:
    """Return axes of this height, above the lines of a key and a footnote."""
    n_columns = max(1, min(3, int((WIDTH - _MARGIN) / (max(map(text_width, ["", *key])) + 0.1))))
    n_key_lines, lines = -(-len(key) // n_columns), _wrapped(printable(footnote))
    bottom = _MARGIN + _LINE * (len(lines) + n_key_lines) + 0.04 * bool(key) + below
    figure = Figure(figsize=(WIDTH, total := bottom + height + top))

    def write(x: float, line: float, text: str, colour: str) -> None:
        figure.text(x / WIDTH, (_MARGIN + 0.02 + _LINE * line) / total, text, size=SMALL, color=colour)

    for i, line in enumerate(reversed(lines)):
        write(_MARGIN, i, line, GREY)
    for i, entry in enumerate(key):
        x = _MARGIN + i // n_key_lines * WIDTH / n_columns
        write(x, len(lines) + n_key_lines - 0.65 - i % n_key_lines, entry, "black")
    return figure, figure.add_axes((left / WIDTH, bottom / total, (WIDTH - left - 0.13) / WIDTH, height / total))


def row_axes(
    labels: Sequence[str],
    footnote: str,
    *,
    row: float | None = None,
    top: float = 0.06,
    below: float = 0.32,
    left: float = 0.3,
) -> tuple[Figure, Axes]:
    """Return axes with a row for each label, from the top."""
    row = row or (0.16 if len(labels) <= FEW_ROWS else 0.125 if len(labels) <= 40 else 0.107)
    row = max(row, 0.235) if any("\n" in label for label in labels) else row
    left = max(left, max(map(text_width, labels)) + 0.1)
    figure, axes = new_axes(row * len(labels), footnote, left=left, top=top, below=below)
    axes.set(ylim=(len(labels) - 0.5, -0.5), yticks=[])
    axes.spines["left"].set_visible(False)
    gap = -0.04 / (WIDTH * axes.get_position().width)
    for i, label in enumerate(labels):
        middle = "center" if "\n" in label else "center_baseline"
        axes.text(gap, i, label, size=SMALL, ha="right", va=middle, linespacing=1, transform=axes.get_yaxis_transform())
    return figure, axes


def stripe(axes: Axes, n_rows: int) -> None:
    axes.barh(range(0, n_rows, 2), 1, 1, color="0.96", zorder=0, transform=axes.get_yaxis_transform())
    axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.grid(axis="x")


def label_x(axes: Axes, text: str) -> None:
    """Label the axis, further left if the text would leave the figure."""
    box = axes.get_position()
    overhang = max(0, (box.x0 + box.x1) / 2 + (text_width(text, SIZE) / 2 + _MARGIN) / WIDTH - 1)
    axes.set_xlabel(text, x=0.5 - overhang / box.width)


def scale(axis: Axis, values: np.ndarray) -> None:
    """Use a log scale for values that span much, with plain numbers at its ticks."""
    axes: Any = axis.axes
    is_whole = values.dtype.kind == "i"
    if values.min() > 0 and (span := values.max() / values.min()) > 5:
        axes.set(**{f"{'x' if axis is axes.xaxis else 'y'}scale": "log"})
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if span < 300 else (1,), numticks=8))
        axis.set_minor_locator(ticker.NullLocator())
    else:
        axis.set_major_locator(
            ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=is_whole, min_n_ticks=3 - 2 * is_whole)
        )
    if not is_whole and np.ptp(values) < 0.02 * values.min():  # closer ticks would need more digits than fit
        axis.set_data_interval(0.98 * values.min(), 1.02 * values.max(), ignore=True)
    axis.set_major_formatter(lambda value, _: _plain(value))


def _plain(value: float) -> str:
    if 1e4 <= abs(value) < 1e9:
        return f"{value / 1e6:g}M" if abs(value) >= 1e6 else f"{value / 1e3:g}k"
    return f"{round(value, 12):g}"


def _wrapped(text: str) -> list[str]:
    for length in range(90, 10, -4):
        lines = textwrap.wrap(text, length)
        if max(map(text_width, lines)) <= WIDTH - 2 * _MARGIN:
            break
    return lines
