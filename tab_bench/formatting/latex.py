"""Rows of text as booktabs tables that fit the page. Cells always stay text."""

import math
import re
import unicodedata
from collections.abc import Sequence

from tab_bench.formatting.tables import Places, Rows, printable

_LINE = 345  # points, in the class article, which is narrower than most journals' pages
_PADDING, _MOST_HEADING, _MOST_LINES = 6, 70, 40
_LEAST_NAME, _LEAST_NAME_IF_WHOLE = 110, 70
# At least the widths of Computer Modern at 8 points. Other capitals have 6.7, and the rest 4.8.
_WIDTHS = {
    char: width
    for chars, width in {
        "il.,:;!'[]": 2.4,
        " -fj": 2.9,
        "()rstI": 3.4,
        "0123456789acegoz_/": 4.3,
        "wm%#@&MW": 7.2,
    }.items()
    for char in chars
} | {"M": 7.8, "W": 8.8}
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau upsilon phi "
    "chi psi omega"
)
_ESCAPES = {
    **{char: "\\" + char for char in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"{\ttfamily\char34}",
    "`": r"\`{}",
    "-": "-{}",  # two would become a dash
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
    **{
        char: rf"\ensuremath{{{code}}}"
        for char, code in {"†": r"\dagger", "‡": r"\ddagger", "±": r"\pm", "²": "^2"}.items()
    },
    **{chr(0x3B1 + i): rf"\ensuremath{{\{name}}}" for i, name in enumerate(_GREEK.split()) if name != "o"},
}
_LETTERS = "ßøØæÆœŒłŁ…\u2013\u2014\u2018\u2019\u201c\u201d"  # what pdflatex knows without packages
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c"


def escape(text: str) -> str:
    return re.sub(r"-\{\}(?!-)", "-", "".join(map(_escaped, unicodedata.normalize("NFC", printable(text)))))


def latex_table(rows: Rows, notes: Sequence[str], bold: Places = (), n_left: int = 1) -> str:
    """Return a `tabular`, or a `longtable` if it would not fit a page. Columns that do not fit go on in another one."""
    widths = []
    for j, (heading, *cells) in enumerate(zip(*rows, strict=True)):
        own = [
            _width(cell) * (1.16 if (i, j) in bold else 1) + 4 * cell.count("-") * (j >= n_left)
            for i, cell in enumerate(cells, 1)
        ]
        pieces = [piece for word in heading.split() for piece in _pieces(word)]
        widths.append(math.ceil(max([*own, min(_MOST_HEADING, max(map(_width, ["", *pieces])))])))

    def fits(columns: Sequence[int], least_name: int) -> bool:
        return min(widths[0], least_name) + sum(widths[j] + _PADDING for j in columns) <= _LINE

    parts: list[list[int]] = [[]]
    for j in range(1, len(widths)):
        if (
            parts[-1]
            and not fits([*parts[-1], j], _LEAST_NAME)
            and not fits(range(1, len(widths)), _LEAST_NAME_IF_WHOLE)
        ):
            parts.append([])
        parts[-1].append(j)
    tables = [_part(rows, [0, *columns], widths, bold, n_left) for columns in parts]
    below = [rf"{{\raggedright\noindent {_breakable(note, _LINE / 2)}\par}}" for note in notes]
    return "\n".join([r"\begingroup\footnotesize\setlength{\tabcolsep}{3pt}", *tables, *below, "\\endgroup\n"])


def _part(rows: Rows, columns: list[int], widths: list[int], bold: Places, n_left: int) -> str:
    """The headings have the columns' whole widths, so that a `longtable` lines up in LaTeX's first pass."""
    others = sum(widths[j] + _PADDING for j in columns[1:])
    room = _LINE - others
    first = "l" if widths[0] <= room else rf"p{{\dimexpr\linewidth-{others}pt\relax}}"

    def cell(i: int, j: int) -> str:
        text = rows[i][j]
        if j == 0 and first != "l":  # \raggedright holds only in this cell, so \\ still ends the row
            return r"\raggedright\hangindent=1em " + _breakable(text, room - 20).replace(r" \ensure", r"~\ensure")
        if i == 0:
            side = "right" if j < n_left else "left"
            return rf"\parbox[b]{{{widths[j]}pt}}{{\ragged{side}\strut {_breakable(text, widths[j])}\strut}}"
        escaped = re.sub(r"(^| )-(?=\d)", r"\1$-$", escape(text)) if j >= n_left else escape(text)
        return rf"\textbf{{{escaped}}}" if (i, j) in bold else escaped

    head, *body = (" & ".join(cell(i, j) for j in columns) + r" \\" for i in range(len(rows)))
    layout = f"{{@{{}}{first}{''.join('l' if j < n_left else 'r' for j in columns[1:])}@{{}}}}"
    if sum(math.ceil(_width(row[0]) / room) for row in rows) <= _MOST_LINES:
        lines = [rf"\noindent\begin{{tabular}}{layout}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}\par\smallskip"])
    lines = [rf"\begin{{longtable}}[l]{layout}", r"\toprule", head, r"\midrule\endhead", *body, r"\bottomrule"]
    return "\n".join([*lines, r"\end{longtable}"])


def _escaped(char: str) -> str:
    if char in _ESCAPES or char.isascii() or char in _LETTERS:
        return _ESCAPES.get(char, char)
    letter, *accents = list(unicodedata.normalize("NFD", char))
    if char in "çÇ" or (ord(char) < 0x180 and letter.isascii() and len(accents) == 1 and accents[0] in _ACCENTS):
        return char
    # pdflatex would stop at any other character, so it gets the code. XeTeX and LuaTeX get the character.
    return rf"{{\ifdefined\Umathchar {char}\else[U+{ord(char):04X}]\fi}}"


def _breakable(text: str, room: float) -> str:
    """Escape text, and let words that are too wide break: after a separator if they have one, or else anywhere."""

    def word(own: str) -> str:
        if _width(own) <= room:
            return escape(own)
        return r"\allowbreak{}".join(escape(part) for p in _pieces(own) for part in ([p] if _width(p) <= room else p))

    return " ".join(map(word, text.split(" "))).replace(r" \%", r"~\%")


def _pieces(word: str) -> list[str]:
    return re.findall(r"[^_/)-]+[_/)-]*|[_/)-]+", word)


def _width(text: str) -> float:
    return sum(map(_char_width, printable(text)))


def _char_width(char: str) -> float:
    if not char.isascii():
        return 42 if "U+" in _escaped(char) else 8.5
    return _WIDTHS.get(char, 6.7 if char.isupper() or char in "+=<>" else 4.8)
