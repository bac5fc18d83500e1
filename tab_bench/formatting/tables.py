"""Rows of text as a table for a terminal, a notebook, Markdown or a spreadsheet. Cells always stay text."""

import math
from collections.abc import Collection, Sequence
from typing import Any

Rows = Sequence[Sequence[str]]  # the header comes first
Places = Collection[tuple[int, int]]  # (row, column), where the header is row 0

_MARKDOWN_ESCAPES = str.maketrans({**{c: "\\" + c for c in "\\`*_[]|$~#"}, "<": "&lt;", ">": "&gt;", "&": "&amp;"})


def shown(value: float, spec: str | None = None) -> str:
    """Write a number, by default with four digits, or a dash if it is undefined."""
    if math.isnan(value):
        return "-"
    return format(value, spec or (",.0f" if 999.95 <= abs(value) < 1e9 else "#.4g"))


def shown_interval(low: float, high: float, spec: str | None = None) -> str:
    return f"{shown(low, spec)} to {shown(high, spec)}" if low < high else "-"


def json_ready(value: Any) -> Any:
    """Replace undefined and infinite numbers with None."""
    if isinstance(value, dict):
        return {key: json_ready(own) for key, own in value.items()}
    if isinstance(value, list):
        return list(map(json_ready, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def printable(text: str) -> str:
    """Spell out control characters, which could move a terminal's cursor or break a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shortened(labels: Sequence[str], length: int) -> list[str]:
    """Cut the middle out of long labels, and number those that are alike then."""
    half = length // 2
    short = [own if len(own) <= length else f"{own[: half - 1]}…{own[-half:]}" for own in map(printable, labels)]
    return [own if short.count(own) == 1 else f"{own} ({short[: i + 1].count(own)})" for i, own in enumerate(short)]


def number_ranges(numbers: Sequence[int]) -> str:
    """Write the sorted numbers 0, 1, 2, 5 as `0-2,5`."""
    present = set(numbers)
    spans = zip((n for n in numbers if n - 1 not in present), (n for n in numbers if n + 1 not in present), strict=True)
    return ",".join(f"{first}-{last}" if last > first else str(first) for first, last in spans)


def text_table(rows: Rows, n_left: int = 1) -> str:
    """Align the first `n_left` columns to the left, and the rest to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(cell.ljust(widths[j]) if j < n_left else cell.rjust(widths[j]) for j, cell in enumerate(row)).rstrip()
        for row in cells
    ]
    return "\n".join([lines[0], "  ".join("-" * width for width in widths), *lines[1:]])


def html_table(rows: Rows, notes: Sequence[str], above: Sequence[str] = ()) -> str:
    from html import escape

    def line(row: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    def paragraphs(texts: Sequence[str]) -> str:
        return "".join(f"<p>{escape(text)}</p>" for text in texts)

    body = "".join(line(row, "td") for row in rows[1:])
    table = f"<table><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"
    # These classes keep a notebook's MathJax from typesetting a name that has dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{paragraphs(above)}{table}{paragraphs(notes)}</div>'


def markdown_table(rows: Rows, notes: Sequence[str], bold: Places = (), n_left: int = 1) -> str:
    def escape(text: str, is_bold: bool = False) -> str:
        return "**" * is_bold + printable(text).translate(_MARKDOWN_ESCAPES) + "**" * is_bold

    lines = [[escape(cell, (i, j) in bold) for j, cell in enumerate(row)] for i, row in enumerate(rows)]
    lines.insert(1, ["---" if j < n_left else "---:" for j in range(len(rows[0]))])
    return "\n\n".join(["\n".join(f"| {' | '.join(line)} |" for line in lines), *map(escape, notes)]) + "\n"


def spreadsheet_text(cell: str) -> str:
    """Put a `'` before a CSV cell that a spreadsheet would run as a formula, or whose blanks a reader would trim."""
    return f"'{cell}" if _needs_mark(cell) else cell


def from_spreadsheet(cell: str) -> str:
    """Undo `spreadsheet_text`."""
    return cell[1:] if cell.startswith("'") and _needs_mark(cell) else cell


def _needs_mark(cell: str) -> bool:
    """A text that looks marked already gets one more mark, so that no two texts give the same cell."""
    text = cell.lstrip("'")
    return text.startswith(("=", "+", "-", "@")) or text != text.strip()
