"""The errors between the values of the `on` label, as a picture."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tab_bench.errors import InputError, warn
from tab_bench.fileio.outputs import staged_file
from tab_bench.tables import printable, shortened

MAX_LABELS = 80
_MAX_LABELS_WITH_NUMBERS = 15
_MAX_LABEL_LENGTH = 24
_FORMATS = ("png", "pdf", "svg")


def image_format(path: Path) -> str:
    if (ending := path.suffix[1:].lower()) not in _FORMATS:
        raise InputError(f"{path}: a heat map's name must end in .png, .pdf or .svg.")
    return ending


def draw_heat_map(path: Path, on: str, levels: np.ndarray, a: np.ndarray, b: np.ndarray, errors: np.ndarray) -> None:
    """Draw `errors` at the rows `a` and columns `b`, which are positions in `levels`."""
    from matplotlib import colormaps, rc_context
    from matplotlib.figure import Figure

    ending, (labels, matrix, n_used) = image_format(path), confusion_matrix(levels, a, b, errors, MAX_LABELS)
    n, labels = len(labels), shortened(labels, _MAX_LABEL_LENGTH)
    longest, top = max(map(len, labels)), max(100 * errors.max(), 1)
    settings: Any = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}
    with rc_context(settings), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        side = max(4.6, 0.16 * n + 1.2) + 0.06 * longest
        figure = Figure(figsize=(side + 1, side), layout="constrained")
        axes, size = figure.subplots(), 9 if n <= 30 else 7
        image = axes.imshow(matrix, colormaps["viridis"].with_extremes(bad="0.92"), vmin=0, vmax=top)
        axes.set_xticks(range(n), labels, fontsize=size, rotation=90 if longest * n > 45 else 0)
        axes.set_yticks(range(n), labels, fontsize=size)
        title = "ABX error by pair" + (f", for the {n} most confused of {n_used:,}" if n < n_used else "")
        axes.set(xlabel=f"{printable(on)} of B", ylabel=f"{printable(on)} of A and X", title=title)
        figure.colorbar(image, shrink=0.8, label="error in % (chance is 50; grey has no triplet)")
        for i, j in np.argwhere(~np.isnan(matrix)) if n <= _MAX_LABELS_WITH_NUMBERS else ():
            colour = "black" if matrix[i, j] > 0.6 * top else "white"
            axes.text(
                j, i, format(matrix[i, j], ".1f" if n <= 10 else ".0f"), ha="center", va="center", size=7, c=colour
            )
        with staged_file(path) as staged:
            figure.savefig(staged, format=ending, dpi=200)
    if ending != "svg" and any("Glyph" in str(warning.message) for warning in caught):
        warn(f"{path}: the font lacks some characters, which are drawn as boxes. An .svg file keeps them as text.")


def confusion_matrix(
    levels: np.ndarray, a: np.ndarray, b: np.ndarray, errors: np.ndarray, most: int
) -> tuple[list[str], np.ndarray, int]:
    """Return the most confused labels, their errors in percent, and how many labels there are in all."""
    worst = np.full(len(levels), -1.0)
    np.maximum.at(worst, np.append(a, b), np.tile(errors, 2))
    n_used = int(np.count_nonzero(worst >= 0))
    shown = np.sort(np.argsort(-worst, kind="stable")[: min(n_used, most)])
    is_shown, matrix = np.isin(a, shown) & np.isin(b, shown), np.full((len(shown), len(shown)), np.nan)
    matrix[shown.searchsorted(a[is_shown]), shown.searchsorted(b[is_shown])] = 100 * errors[is_shown]
    return [str(level) for level in levels[shown]], matrix, n_used
