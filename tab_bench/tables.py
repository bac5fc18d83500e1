"""Rows of text as a table for a terminal, a notebook, LaTeX or a spreadsheet. Cells always stay text."""

from collections.abc import Sequence

Rows = Sequence[Sequence[str]]  # the header comes first

_LATEX_ESCAPES = str.maketrans(
    {
        **{char: "\\" + char for char in "#$%&_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be read as arguments of the line break before it.
        "[": "{[}",
        "*": "{*}",
    }
)


def printable(text: str) -> str:
    """Spell out control characters, which could move a terminal's cursor or break a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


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


def html_table(rows: Rows, notes: Sequence[str]) -> str:
    from html import escape

    def line(row: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    table = f"<table><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"
    # These classes keep a notebook's MathJax from typesetting a name that has dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{table}{"".join(f"<p>{escape(note)}</p>" for note in notes)}</div>'
    )


def latex_table(rows: Rows, notes: Sequence[str]) -> str:
    """Return a booktabs `tabular`, with the notes below its last rule."""

    def escape(text: str) -> str:
        return printable(text).translate(_LATEX_ESCAPES)

    n_columns = len(rows[0])
    lines = [" & ".join(map(escape, row)) + r" \\" for row in rows]
    footer = [
        rf"\multicolumn{{{n_columns}}}{{p{{0.9\linewidth}}}}{{\footnotesize {escape(note)}}} \\" for note in notes
    ]
    begin = rf"\begin{{tabular}}{{l{'r' * (n_columns - 1)}}}"
    return "\n".join(
        [begin, r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule", *footer, "\\end{tabular}\n"]
    )


def spreadsheet_text(cell: str) -> str:
    """Keep a spreadsheet from running a CSV cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
