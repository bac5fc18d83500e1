"""Figures as wide as a paper's column. They are laid out in inches, so that their text keeps its size."""

import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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

WIDTH = 3.3  # inches, as all lengths here
SIZE, SMALL = 8, 7  # of text, in points
# Okabe and Ito's colours, which colour-blind readers can tell apart
BLUE, ORANGE, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#666666"
COLOURS = (BLUE, ORANGE, GREEN, "#CC79A7", "#56B4E9", "#E69F00", "black", GREY)
MARKERS = "os^DvPX*"
MOST_LABEL = 1.95  # the width of a row's label
FEW_ROWS = 15  # so many have room to spare
_ROW_HEIGHTS = {FEW_ROWS: 0.16, 40: 0.125, math.inf: 0.107}  # for up to so many rows
_MARGIN, _LINE_HEIGHT = 0.04, 0.115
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
    """Return the inches of the longest line."""
    font = FontProperties(size=size)
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n")) / 72


def fitted(names: Sequence[str], endings: Sequence[str] | None = None, most: float = MOST_LABEL) -> list[str]:
    """Shorten the names that are too wide. Their endings, such as marks, stay whole."""
    short, endings = [], endings or [""] * len(names)
    for name, ending in zip(names, endings, strict=True):
        versions = (shortened([name], length)[0] for length in range(80, 5, -2))
        short.append(next((version for version in versions if text_width(version + ending) <= most), "…"))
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
    entry_width = max(map(text_width, key), default=0) + 0.1
    n_columns = max(1, min(3, int((WIDTH - _MARGIN) / entry_width)))
    n_key_lines = math.ceil(len(key) / n_columns)
    lines = _wrapped(printable(footnote))
    bottom = _MARGIN + _LINE_HEIGHT * (len(lines) + n_key_lines) + (_MARGIN if key else 0) + below
    total = bottom + height + top
    figure = Figure(figsize=(WIDTH, total))

    def write(x: float, line: float, text: str, colour: str) -> None:
        figure.text(x / WIDTH, (_MARGIN + 0.02 + _LINE_HEIGHT * line) / total, text, size=SMALL, color=colour)

    for i, line in enumerate(reversed(lines)):
        write(_MARGIN, i, line, GREY)
    for i, entry in enumerate(key):
        column, line_in_key = divmod(i, n_key_lines)
        write(_MARGIN + column * WIDTH / n_columns, len(lines) + n_key_lines - 0.65 - line_in_key, entry, "black")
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
    if row is None:
        row = next(height for most, height in _ROW_HEIGHTS.items() if len(labels) <= most)
    if any("\n" in label for label in labels):
        row = max(row, 0.235)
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
    """Shade every other row."""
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
    span = values.max() / values.min() if values.min() > 0 else 0
    if span > 5:
        set_scale = axes.set_xscale if axis is axes.xaxis else axes.set_yscale
        set_scale("log")
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if span < 300 else (1,), numticks=8))
        axis.set_minor_locator(ticker.NullLocator())
    else:
        least_ticks = 1 if is_whole else 3
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=is_whole, min_n_ticks=least_ticks))
    if not is_whole and np.ptp(values) < 0.02 * values.min():  # closer ticks would need more digits than fit
        axis.set_data_interval(0.98 * values.min(), 1.02 * values.max(), ignore=True)
    axis.set_major_formatter(lambda value, _: _plain(value))


def plain_ticks(axis: Axis) -> None:
    """Keep an axis linear, with few ticks and short numbers."""
    axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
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
