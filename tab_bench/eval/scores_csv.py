"""Test errors from a CSV of published results, which stands in for a store."""

import math
import re
from pathlib import Path

from tab_bench.data.common import select_names
from tab_bench.errors import InputError, about, count, unknown
from tab_bench.eval.scores import Cell, Scores, Selection
from tab_bench.fileio.text import DelimitedText


def load_csv_scores(path: Path, selection: Selection, suite: str | None) -> Scores:
    """Read the columns `method, task, split, error`. An empty error is a missing result."""
    with about(path):
        table = DelimitedText.read(path, "method")
        errors: dict[str, dict[Cell, float]] = {}
        suites, imputed = set(), set()
        for line, row in table.records(["method", "task", "split", "error"], ["suite", "imputed"]):
            suites.add(row["suite"])
            if suite is not None and row["suite"] != suite:
                continue
            with about(f"line {line}"):
                if not (row["method"] and row["task"]):
                    raise InputError("the method or the task is empty.")
                cell = (row["task"], _split(row["split"]))
                if cell in errors.setdefault(row["method"], {}):
                    hint = " Choose one suite with --suite." if suite is None and len(suites) > 1 else ""
                    raise InputError(f"{row['method']} has a second row for {cell[0]}, split {cell[1]}.{hint}")
                errors[row["method"]][cell] = _error(row["error"], table.separator)
            if row["imputed"].lower() in ("true", "1", "1.0", "yes"):
                imputed.add((row["method"], cell))
        if suite is not None and suite not in suites:
            raise unknown("suite", suite, sorted(suites - {""}))
        if not errors:
            raise InputError("it has no rows.")
    tasks = set(select_names("task", selection.tasks, sorted({task for own in errors.values() for task, _ in own})))

    def is_selected(cell: Cell) -> bool:
        return cell[0] in tasks and (selection.n_splits is None or cell[1] in range(selection.n_splits))

    algs = select_names("algorithm", selection.algs, sorted(errors))
    scores = Scores("error", {alg: {c: e for c, e in errors[alg].items() if is_selected(c)} for alg in algs})
    if n_imputed := sum(cell in scores.errors.get(alg, ()) for alg, cell in imputed):
        scores.notes.append(f"The file marks {count(n_imputed, 'result')} as imputed. They are ranked like the others.")
    return scores


def _split(cell: str) -> int | str:
    match = re.fullmatch(r"(\d{1,18})([.,]0*)?", cell)
    return int(match[1]) if match else cell


def _error(cell: str, separator: str) -> float:
    try:
        value = float(cell.replace(",", ".") if separator != "," else cell) if cell not in ("", "NA") else math.nan
    except ValueError:
        raise InputError(f"the error {cell!r} is not a number.") from None
    if value < 0:
        raise InputError(f"the error {cell} is negative. Lower must be better, and 0 perfect.")
    return value
