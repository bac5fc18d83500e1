"""The two files that hold a whole report: the page, and a LaTeX document."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2

from tab_bench import __version__
from tab_bench.errors import count, some
from tab_bench.formatting.latex import escape
from tab_bench.formatting.tables import printable
from tab_bench.reporting.canvas import Plot
from tab_bench.reporting.sections import Section
from tab_bench.reporting.tables import Table
from tab_bench.scores.scores import Scores
from tab_bench.store.failures import by_cause

_PREAMBLE = r"""\documentclass{article}
\usepackage{booktabs,graphicx,longtable}
\setlength{\parindent}{0pt}
\addtolength{\topmargin}{-0.8in}
\addtolength{\textheight}{1.8in}
\raggedbottom
\begin{document}
\raggedright"""


def latex_document(sections: Sequence[Section]) -> str:
    lines = [_PREAMBLE]
    for section in sections:
        verdicts = dict.fromkeys([*section.caveats, *section.board.verdicts.values()])
        lines += [rf"\section*{{{escape(section.title)}}}", *map(escape, verdicts), ""]
        for stem, title in section.tables:
            lines += [rf"\subsection*{{{title}}}", rf"\input{{{stem}.tex}}", ""]
        for stem, title in section.plots:
            lines += [rf"\subsection*{{{title}}}", rf"\includegraphics{{{stem}.pdf}}", ""]
    return "\n".join([*lines, "\\end{document}\n"])


def page(sections: Sequence[Section], by_kind: Sequence[Section], families: Sequence[Scores]) -> str:
    """The first section and `by_kind` are the views to switch between."""
    sources = {
        name: (files(__package__) / f"page.{name}").read_text(encoding="utf-8") for name in ("html", "css", "js")
    }
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["image"] = _image
    return environment.from_string(sources["html"]).render(
        views=[sections[0], *by_kind],
        others=sections[1:],
        failures=_failures(sections, families),
        making=_making(families),
        style=sources["css"],
        script=sources["js"],
        script_hash=_base64(hashlib.sha256(sources["js"].encode()).digest()),
    )


def _image(plot: Plot) -> str:
    return f"data:image/svg+xml;base64,{_base64(plot.to_bytes('svg'))}"


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _failures(sections: Sequence[Section], families: Sequence[Scores]) -> list[Table]:
    lacks = [[name, lack] for section in sections for name, lack in section.board.incomplete.items()]
    causes = [
        [
            group[0].key.series.alg,
            group[0].cause.kind,
            group[0].cause.message,
            some(sorted({str(own.key.series.task) for own in group})),
            str(len(group)),
        ]
        for group in by_cause(failure for scores in families for failure in scores.provenance.failures)
    ]
    causes += [
        [
            name,
            "no error",
            "The error is empty or not a number.",
            some(sorted({scores.cells[j][0] for j in own.nonzero()[0]})),
            str(own.sum()),
        ]
        for scores in families
        for name, own in zip(scores.names, scores.results["failed"], strict=True)
        if own.any() and not any(name.startswith(row[0]) for row in causes) and name not in scores.groups
    ]
    tables = [
        Table([["Not ranked", "Why"], *lacks], [], [], n_left=2),
        Table([["Algorithm", "Kind", "Cause", "Tasks", "Jobs"], *causes], [], [], n_left=4),
    ]
    return [table for table in tables if len(table.rows) > 1]


def _making(families: Sequence[Scores]) -> dict[str, list[str]]:
    def listed(part: str) -> list[str]:
        values: dict[str, Any] = {}
        for name, own in (item for scores in families for item in getattr(scores.provenance, part).items()):
            values.setdefault(name, set()).update(own)
        if part == "machines":
            return [f"{machine}: {count(len(algs), 'algorithm')}" for machine, algs in sorted(values.items())]
        return [f"{name}: {some(sorted(own))}" for name, own in sorted(values.items()) if name != "features"]

    unknown = ["The results do not tell."]
    return {
        "Protocol": listed("protocol") or unknown,
        "Versions": listed("versions") or unknown,
        "Hardware": listed("machines") or unknown,
        "Report": [
            f"Made by tab_bench {__version__}.",
            "Each task weighs the same, unless a table says otherwise.",
            f"Fit times are {families[0].provenance.times}.",
        ],
    }
