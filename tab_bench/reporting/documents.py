"""The two files that hold a whole report: the page, and a LaTeX document."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from itertools import compress

import jinja2

from tab_bench import __version__
from tab_bench.errors import count, some
from tab_bench.formatting.latex import escape
from tab_bench.formatting.tables import printable
from tab_bench.reporting.sections import Diagnosis, Plot, Section, Table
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
        lines += _latex_lines(section, dict.fromkeys([*section.remarks.caveats, *section.board.verdicts.values()]))
        for diagnosis in section.diagnoses:
            lines += _latex_lines(diagnosis, diagnosis.sentences)
    return "\n".join([*lines, "\\end{document}\n"])


def _latex_lines(part: Section | Diagnosis, sentences: Iterable[str]) -> list[str]:
    lines = [rf"\section*{{{escape(part.title)}}}", *map(escape, sentences), ""]
    for stem, table in part.tables.items():
        lines += [rf"\subsection*{{{escape(table.title)}}}", rf"\input{{{stem}.tex}}", ""]
    for stem, plot in part.plots.items():
        lines += [rf"\subsection*{{{escape(plot.title)}}}", rf"\includegraphics{{{stem}.pdf}}", ""]
    return lines


def page(sections: Sequence[Section], by_type: Sequence[Section], all_scores: Sequence[Scores]) -> str:
    """The reader can switch between the first section and `by_type`. The other sections follow below."""
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["image"] = _image
    script = _source("page.js")
    return environment.from_string(_source("page.html")).render(
        views=[sections[0], *by_type],
        others=sections[1:],
        failures=[table for table in (_not_ranked(sections), _failed_jobs(all_scores)) if len(table.rows) > 1],
        making=_making(all_scores),
        style=_source("page.css"),
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )


def _source(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


def _image(plot: Plot) -> str:
    return f"data:image/svg+xml;base64,{_base64(plot.to_bytes('svg'))}"


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _not_ranked(sections: Sequence[Section]) -> Table:
    rows = [[name, reason] for section in sections for name, reason in section.board.grid.unranked.items()]
    return Table("Not ranked", [["Not ranked", "Why"], *rows], n_left=2)


def _failed_jobs(all_scores: Sequence[Scores]) -> Table:
    rows = []
    for failures in by_cause(failure for scores in all_scores for failure in scores.provenance.failures):
        first = failures[0]
        tasks = sorted({str(failure.key.series.task) for failure in failures})
        rows.append([first.key.series.alg, first.cause.kind, first.cause.message, some(tasks), str(len(failures))])
    # A file of results, or a metric that is undefined, has failures without a record.
    with_record = tuple(alg for alg, *_ in rows)
    for scores in all_scores:
        for name, has_failed in zip(scores.names, scores.results["failed"], strict=True):
            if has_failed.any() and not name.startswith(with_record) and name not in scores.groups:
                tasks = sorted({task for task, _ in compress(scores.cells, has_failed)})
                rows.append(
                    [name, "no error", "The error is empty or not a number.", some(tasks), str(has_failed.sum())]
                )
    return Table("Failed jobs", [["Algorithm", "Kind", "Cause", "Tasks", "Jobs"], *rows], n_left=4)


def _making(all_scores: Sequence[Scores]) -> dict[str, list[str]]:
    """Return the lines under each heading of "How it was made"."""
    provenances = [scores.provenance for scores in all_scores]
    protocol = _merged(provenance.protocol for provenance in provenances)
    versions = _merged(provenance.versions for provenance in provenances)
    machines = _merged(provenance.machines for provenance in provenances)
    protocol.pop("features", None)  # a digest, which tells a reader nothing
    unknown = ["The results do not tell."]
    return {
        "Protocol": [f"{setting}: {some(values)}" for setting, values in protocol.items()] or unknown,
        "Versions": [f"{library}: {some(numbers)}" for library, numbers in versions.items()] or unknown,
        "Hardware": [f"{machine}: {count(len(algs), 'algorithm')}" for machine, algs in machines.items()] or unknown,
        "Report": [
            f"Made by tab_bench {__version__}.",
            "Each task weighs the same, unless a table says otherwise.",
            f"Fit times are {provenances[0].times}.",
        ],
    }


def _merged(mappings: Iterable[Mapping[str, set[str]]]) -> dict[str, list[str]]:
    merged: dict[str, set[str]] = defaultdict(set)
    for mapping in mappings:
        for key, values in mapping.items():
            merged[key] |= values
    return {key: sorted(merged[key]) for key in sorted(merged)}
