"""From a selection of results to a folder with plots, tables and a page."""

import io
import json
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tab_bench.data.common import ABX, ABX_METRIC
from tab_bench.data.paths import Paths
from tab_bench.errors import InputError, count, some, unknown
from tab_bench.fileio.outputs import replace_files
from tab_bench.formatting.latex import latex_table
from tab_bench.formatting.tables import markdown_table, printable
from tab_bench.ranking.comparison import check_pair
from tab_bench.ranking.leaderboard import Leaderboard, rank
from tab_bench.ranking.measures import searches
from tab_bench.ranking.sentences import Remarks
from tab_bench.reporting.canvas import drawing
from tab_bench.reporting.documents import latex_document, page
from tab_bench.reporting.export import csv_text, write_scores
from tab_bench.reporting.sections import Section, abx_section, add_races, table_section
from tab_bench.scores.loading import load_scores
from tab_bench.scores.scores import Scores
from tab_bench.scores.selection import Selection
from tab_bench.store.store import Store

_PAGE, _FILE_LIST = "index.html", ".files.json"
_MOST_KINDS = 6


@dataclass(frozen=True, repr=False)
class Report:
    page: Path
    files: list[Path]
    skipped: list[str]
    leaderboard: Leaderboard

    def to_dict(self) -> dict[str, Any]:
        files = {"page": str(self.page), "files": list(map(str, self.files)), "skipped": self.skipped}
        return files | {"leaderboard": self.leaderboard.to_dict()}

    def summary(self) -> str:
        return "\n".join(map(printable, [*self.skipped, f"Wrote {count(len(self.files), 'file')}. Open {self.page}"]))

    def __repr__(self) -> str:
        board = self.leaderboard
        remarks = Remarks(board.grid)
        others = [f"Warning: {warning}" for warning in board.warnings if warning not in remarks.caveats]
        lines = [*remarks.first(), *dict.fromkeys(board.verdicts.values()), remarks.scope(), *others]
        return "\n".join([*map(printable, lines), self.summary()])


def write_report(
    paths: Paths, selection: Selection, out: Path | None, pair: Sequence[str], reference: str | None
) -> Report:
    folder, index = _writable(out or paths.plots()), Store(paths)
    families = _families(index, selection)
    known = [name for scores in families for name in scores.names]
    if pair:
        if isinstance(pair, str) or len(pair) != 2:
            raise InputError(f"a pair is the names of two algorithms, not {pair!r}.")
        check_pair(pair[0], pair[1], known)
        if not any({*pair} <= {*scores.names} for scores in families):
            raise InputError(f"{pair[0]} and {pair[1]} cannot be compared: one is for tables, and one for ABX.")
    for role, name in (("reference", reference), ("baseline", selection.baseline)):
        if name is not None and name not in known:
            raise unknown(role, name, known)
    boards = [_rank(scores, selection) for scores in families]
    for name, lack in (item for board in boards for item in board.incomplete.items()):
        if name in (*pair, reference):
            raise InputError(f"{name} is not ranked ({lack}). Choose another, or see --missing.")

    with drawing():
        sections, by_kind = [], []
        for scores, board in zip(families, boards, strict=True):
            own_pair = pair if {*pair} <= {*scores.names} else ()
            if board.metric == ABX_METRIC:
                sections.append(abx_section(board, paths if selection.results is None else None, own_pair))
                continue
            steps = _steps(index, selection, scores)
            sections.append(table_section("All tasks", board, steps, own_pair, reference))
            by_kind = [table_section(*view, steps, own_pair, reference) for view in _views(scores, selection)]
        for section, scores in zip(sections, families, strict=True) if selection.results is None else ():
            add_races(section, paths, scores.names)
        files = dict(item for section in sections for item in _files(section))
        for scores, board in zip(families, boards, strict=True) if selection.part == "test" else ():
            write_scores(text := io.StringIO(), scores, board.grid)
            files["abx_" * (board.metric == ABX_METRIC) + "scores.csv"] = text.getvalue().encode()
        files["report.tex"] = latex_document(sections).encode()
        files[_PAGE] = page(sections, by_kind, families).encode()
    _replace_files(folder, files, paths)
    index.save_cache()
    skipped = [note for section in sections for note in section.skipped]
    return Report(folder / _PAGE, [folder / name for name in sorted(files)], skipped, boards[0])


def _writable(folder: Path) -> Path:
    """Refuse before the work. The mode is checked too, because root may write anywhere."""
    there = next(own for own in (folder.absolute(), *folder.absolute().parents) if own.exists())
    if not there.is_dir():
        raise InputError(f"{there} is a file. Name a folder with --out.")
    if not (os.access(there, os.W_OK) and there.stat().st_mode & stat.S_IWUSR):
        raise InputError(f"{there} is read-only. Name another folder for the report with --out.")
    return folder


def _families(index: Store, selection: Selection) -> list[Scores]:
    """Return the scores on tables and those on ABX tasks, as far as there are any."""
    first = load_scores(index, selection, with_times=True)
    if not first.other_kinds or selection.part != "test":
        return [first]
    on_abx = replace(selection, metric=ABX_METRIC, n_folds=1, split_type=None, models="bag", best_of={})
    return [replace(first, other_kinds=[]), load_scores(index, on_abx, with_times=True)]


def _rank(scores: Scores, selection: Selection) -> Leaderboard:
    if selection.baseline not in scores.names:  # it belongs to the other family
        selection = replace(selection, baseline=None, missing=selection.missing.replace("baseline", "apart"))
    board = rank(scores, selection)
    warnings = board.warnings + scores.provenance.hardware_warnings({*board.grid.names})
    if doubted := [task for task in board.grid.tasks if scores.provenance.findings.get(task)]:
        warnings.append(f"The data checks warn about {some(doubted)}.")
    return replace(board, warnings=warnings)


def _views(scores: Scores, selection: Selection) -> Iterator[tuple[str, Leaderboard]]:
    kinds = sorted({scores.tasks[task].kind for task, _ in scores.cells} - {ABX, ""})
    for kind in kinds if 1 < len(kinds) <= _MOST_KINDS else ():
        with suppress(InputError):  # a policy may leave nothing of one type
            yield kind, _rank(scores.on_tasks({t for t, own in scores.tasks.items() if own.kind == kind}), selection)


def _steps(index: Store, selection: Selection, scores: Scores) -> Scores:
    """Return the steps of searches: those that are ranked, left out by `without`, or behind a selection or ensemble."""
    members = {name for name in scores.provenance.members if index.paths.alg(name).exists()}
    stored = {name.removesuffix(" [bag-1]") for name in scores.names} if selection.models == "all" else scores.names
    wanted = [step for own in searches({*stored, *scores.excluded, *members}).values() for step in own]
    if {*wanted} <= {*scores.names} or selection.with_algs:
        return scores
    try:
        models = selection.models.replace("all", "bag")
        return load_scores(index, replace(selection, algs=wanted, without=None, tags=None, best_of={}, models=models))
    except InputError:  # they have no results of this kind
        return scores


def _files(section: Section) -> Iterator[tuple[str, bytes]]:
    for (stem, _), plot in section.plots.items():
        yield from ((f"{stem}.{ending}", plot.to_bytes(ending)) for ending in ("pdf", "png"))
    for (stem, _), table in section.tables.items():
        yield f"{stem}.tex", latex_table(table.rows, table.notes, table.bold, table.n_left).encode()
        yield f"{stem}.md", markdown_table(table.rows, table.notes, table.bold, table.n_left).encode()
        yield f"{stem}.csv", csv_text(table.records).encode()


def _replace_files(folder: Path, files: dict[str, bytes], paths: Paths) -> None:
    """Remove what only an earlier report had, or an old plot could go into a paper. Other files stay."""
    earlier: set[str] = set()
    with suppress(OSError, ValueError, TypeError):
        earlier = {*json.loads((folder / _FILE_LIST).read_bytes())} & {path.name for path in folder.iterdir()}
    # The list comes first, so that it covers whatever a kill leaves. The page comes last.
    listed = {_FILE_LIST: json.dumps(sorted(files)).encode(), **files}
    replace_files(folder, listed, earlier - files.keys(), in_use=[Path.cwd(), paths.base(), paths.results()])
