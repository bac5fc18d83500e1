"""Where a command may write. It is checked before the work, which may be long."""

import errno
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tab_bench.abx.items import Column
from tab_bench.errors import InputError, warn
from tab_bench.fileio.outputs import is_stream, staged_file
from tab_bench.formatting.tables import printable, shortened, spreadsheet_text

PathLike = str | os.PathLike[str]


def check_outputs(outputs: Iterable[PathLike | None], inputs: Sequence[object]) -> None:
    for path in (Path(output) for output in outputs if output is not None):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name the file to write.")
        if is_stream(path):
            continue
        paths = [source for source in inputs if isinstance(source, str | os.PathLike) and os.path.isfile(source)]
        if path.is_file() and any(map(path.samefile, paths)):
            raise InputError(f"{path} is an input, so it cannot be the output too.")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise OSError(
                errno.EACCES, f"cannot be written, since {folder} is no folder that takes new files", str(path)
            )


def output_path(output: PathLike, inputs: Sequence[object], overwrite: bool) -> Path:
    """Check one output, which ABXpy's commands replace with a warning, and some of its functions not at all."""
    check_outputs([output], inputs)
    if os.path.isfile(output) and not is_stream(Path(output)):
        if not overwrite:
            raise InputError(f"{output} exists already. Remove it, or pass overwrite=True.")
        warn(f"{output} exists already, and will be replaced.")
    return Path(output)


_ROWS = 1 << 16
# Labels such as SAMPA's @ and @U or the noise mark +NSN+ compute nothing in a spreadsheet, and scripts look for them.
_HARMLESS = re.compile(r"=|[-+@][\w:@`~\\.]*\+?")


def write_chunks(path: PathLike, chunks: Iterable[bytes]) -> None:
    with staged_file(Path(path)) as staged, staged.open("wb") as file:
        file.writelines(chunks)


def table_chunks(
    header: Sequence[str], labels: Sequence[Column], numbers: Sequence[np.ndarray], order: np.ndarray, separator: str
) -> Iterator[bytes]:
    """Yield the header, and then the rows in `order`. NaN is an empty cell."""
    texts = [np.array([_cell(level, separator) for level in column.levels], object) for column in labels]
    yield separator.join(_cell(name, separator) for name in header).encode() + b"\n"
    for start in range(0, len(order), _ROWS):
        rows = order[start : start + _ROWS]
        cells = [text[column.codes[rows]] for text, column in zip(texts, labels, strict=True)]
        for column in numbers:  # few are distinct, and printing floats is slow
            distinct, inverse = np.unique(column[rows], return_inverse=True)
            cells.append(np.array([repr(n).replace("nan", "") for n in distinct.tolist()], object)[inverse])
        yield "\n".join(map(separator.join, zip(*cells, strict=True))).encode() + b"\n"


def _cell(value: object, separator: str) -> str:
    if not isinstance(value, str):
        return str(value)
    text = value if _HARMLESS.fullmatch(value) else spreadsheet_text(value)
    needs_quotes = re.search('^"|[\t\r\n]' if separator == "\t" else '[",\r\n]', text)
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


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
