"""The files that ABX commands write: checking their paths before the work, tables as text, and the heat map."""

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

_ROWS_AT_ONCE = 1 << 16
# Labels such as SAMPA's @ and @U or the noise mark +NSN+ compute nothing in a spreadsheet, and scripts look for them.
_HARMLESS = re.compile(r"=|[-+@][\w:@`~\\.]*\+?")
_MAX_LABELS = 80
_MAX_LABELS_WITH_NUMBERS = 15
_MAX_LABEL_LENGTH = 24
_PLOT_SETTINGS: Any = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}


def check_outputs(outputs: Iterable[PathLike | None], inputs: Sequence[object]) -> None:
    """Refuse a path that cannot be written, or that is one of the inputs."""
    input_files = [source for source in inputs if isinstance(source, str | os.PathLike) and os.path.isfile(source)]
    for path in (Path(output) for output in outputs if output is not None):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name the file to write.")
        if is_stream(path):
            continue
        if path.is_file() and any(map(path.samefile, input_files)):
            raise InputError(f"{path} is an input, so it cannot be the output too.")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            reason = f"cannot be written, since {folder} is no folder that takes new files"
            raise OSError(errno.EACCES, reason, str(path))


def output_path(output: PathLike, inputs: Sequence[object], overwrite: bool) -> Path:
    """Check one output, which ABXpy's commands replace with a warning, and some of its functions not at all."""
    check_outputs([output], inputs)
    if os.path.isfile(output) and not is_stream(Path(output)):
        if not overwrite:
            raise InputError(f"{output} exists already. Remove it, or pass overwrite=True.")
        warn(f"{output} exists already, and will be replaced.")
    return Path(output)


def write_chunks(path: PathLike, chunks: Iterable[bytes]) -> None:
    with staged_file(Path(path)) as staged, staged.open("wb") as file:
        file.writelines(chunks)


def table_chunks(
    header: Sequence[str], labels: Sequence[Column], numbers: Sequence[np.ndarray], order: np.ndarray, sep: str = ","
) -> Iterator[bytes]:
    """Yield a table as delimited text: the header, and then the rows in `order`. NaN is an empty field.

    A table may have millions of rows but few distinct values. Formatting each value once is three times as fast as
    pandas, and ABXpy's tables quote less than a CSV writer does.
    """
    yield sep.join(_field(name, sep) for name in header).encode() + b"\n"
    texts = [np.array([_field(level, sep) for level in column.levels], object) for column in labels]
    for start in range(0, len(order), _ROWS_AT_ONCE):
        rows = order[start : start + _ROWS_AT_ONCE]
        fields = [text[column.codes[rows]] for text, column in zip(texts, labels, strict=True)]
        for column in numbers:
            values, codes = np.unique(column[rows], return_inverse=True)
            fields.append(np.array([repr(value).replace("nan", "") for value in values.tolist()], object)[codes])
        yield "\n".join(map(sep.join, zip(*fields, strict=True))).encode() + b"\n"


def _field(value: object, sep: str) -> str:
    if not isinstance(value, str):
        return str(value)
    text = value if _HARMLESS.fullmatch(value) else spreadsheet_text(value)
    needs_quotes = re.search('^"|[\t\r\n]' if sep == "\t" else '[",\r\n]', text)
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def image_format(path: Path) -> str:
    ending = path.suffix[1:].lower()
    if ending not in ("png", "pdf", "svg"):
        raise InputError(f"{path}: a heat map's name must end in .png, .pdf or .svg.")
    return ending


def confusion_matrix(
    levels: np.ndarray, a: np.ndarray, b: np.ndarray, errors: np.ndarray, most: int
) -> tuple[list[str], np.ndarray, int]:
    """Return the `most` most confused labels, their (labels, labels) errors in percent, and how many there are in all.

    `a`, `b` and `errors` have an entry for each pair of labels. The first two are positions in `levels`.
    """
    worst = np.full(len(levels), -1.0)
    np.maximum.at(worst, np.append(a, b), np.tile(errors, 2))
    n_used = int(np.count_nonzero(worst >= 0))
    shown = np.sort(np.argsort(-worst, kind="stable")[: min(n_used, most)])
    is_shown = np.isin(a, shown) & np.isin(b, shown)
    matrix = np.full((len(shown), len(shown)), np.nan)
    matrix[shown.searchsorted(a[is_shown]), shown.searchsorted(b[is_shown])] = 100 * errors[is_shown]
    return [str(level) for level in levels[shown]], matrix, n_used


def draw_heat_map(path: Path, on: str, levels: np.ndarray, a: np.ndarray, b: np.ndarray, errors: np.ndarray) -> None:
    """Draw the `confusion_matrix` of the label `on`."""
    from matplotlib import colormaps, rc_context
    from matplotlib.figure import Figure

    ending = image_format(path)
    labels, matrix, n_used = confusion_matrix(levels, a, b, errors, _MAX_LABELS)
    labels = shortened(labels, _MAX_LABEL_LENGTH)
    n, longest = len(labels), max(map(len, labels))
    top = max(100 * errors.max(), 1)
    inches = max(4.6, 0.16 * n + 1.2) + 0.06 * longest
    font_size = 9 if n <= 30 else 7
    title = "ABX error by pair" + (f", for the {n} most confused of {n_used:,}" if n < n_used else "")
    with rc_context(_PLOT_SETTINGS), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = Figure(figsize=(inches + 1, inches), layout="constrained")
        axes = figure.subplots()
        image = axes.imshow(matrix, colormaps["viridis"].with_extremes(bad="0.92"), vmin=0, vmax=top)
        axes.set_xticks(range(n), labels, fontsize=font_size, rotation=90 if longest * n > 45 else 0)
        axes.set_yticks(range(n), labels, fontsize=font_size)
        axes.set(xlabel=f"{printable(on)} of B", ylabel=f"{printable(on)} of A and X", title=title)
        figure.colorbar(image, shrink=0.8, label="error in % (chance is 50; grey has no triplet)")
        if n <= _MAX_LABELS_WITH_NUMBERS:
            for row, column in np.argwhere(~np.isnan(matrix)):
                text = format(matrix[row, column], ".1f" if n <= 10 else ".0f")
                colour = "black" if matrix[row, column] > 0.6 * top else "white"
                axes.text(column, row, text, ha="center", va="center", size=7, c=colour)
        with staged_file(path) as staged:
            figure.savefig(staged, format=ending, dpi=200)
    if ending != "svg" and any("Glyph" in str(warning.message) for warning in caught):
        warn(f"{path}: the font lacks some characters, which are drawn as boxes. An .svg file keeps them as text.")
