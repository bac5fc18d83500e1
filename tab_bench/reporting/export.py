"""CSV files of every stored value and of the ranked errors, and the row numbers of a split."""

import csv
import gzip
import io
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from tab_bench.data.common import ABX
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription, TaskInfo, select_tasks
from tab_bench.errors import InputError, count, warn
from tab_bench.fileio.outputs import staged_file
from tab_bench.formatting.tables import spreadsheet_text
from tab_bench.run.config import RunConfig
from tab_bench.scores.grid import Grid, make_grid
from tab_bench.scores.loading import load_scores
from tab_bench.scores.scores import Scores, TaskFacts
from tab_bench.scores.selection import Selection
from tab_bench.scores.task_facts import stale_splits
from tab_bench.store.keys import Series
from tab_bench.store.results import StoredResult
from tab_bench.store.staleness import mixed_series
from tab_bench.store.store import Store

COLUMNS = ("alg", "task", "n_cv", "split_type", "split", "mode", "part", "n_models", "start_idx", "metric", "value")
_SCORE_COLUMNS: tuple[str, ...] = ("method", "task", "split", "error", "fit_s", "val_error", "imputed")
_SCORE_COLUMNS += ("metric", "task_type", "n_samples", "n_features", "test_share", "missing")


def export_results(paths: Paths, selection: Selection, out: Path) -> int:
    """Write the values of all finished results that are neither stale nor mixed, and return their number."""
    tasks = set(select_tasks(paths, selection.tasks)) if selection.tasks else None
    index, n_values, left_out = Store(paths), 0, Counter[str]()
    with _writing(out) as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for alg in selection.stored_algs(paths):
            for series, splits in _exportable(index, alg, tasks, left_out).items():
                start = [spreadsheet_text(str(part)) for part in series]
                for split, result in splits.items():
                    values = result.values()
                    writer.writerows(
                        [*start, split, *map(spreadsheet_text, key), value] for key, value in values.items()
                    )
                    n_values += len(values)
        reasons = [f"{count(n, 'result')} {reason}" for reason, n in left_out.items() if n]
        if not n_values:
            remedy = (
                f"Left out {'; '.join(reasons)}."
                if reasons
                else "Make some with `tab-bench run`, and see `tab-bench status`."
            )
            raise InputError(f"there are no results to export. {remedy}")
    for reason in reasons:
        warn(f"left out {reason}.")
    return n_values


def _exportable(
    index: Store, alg: str, tasks: Collection[TaskDescription] | None, left_out: Counter[str]
) -> dict[Series, dict[int, StoredResult]]:
    """Count what is stale or mixed in `left_out`, by reason."""
    current = {}
    for series, splits in index.scan_with_summaries(alg).done.items():
        if tasks is None or series.task in tasks:
            stale = stale_splits(index, series, splits)
            left_out["as stale, since their tasks or members have changed"] += len(stale)
            current[series] = {split: result for split, result in splits.items() if split not in stale}
    for series, reason in mixed_series(index, alg, current).items():
        left_out[f"of {alg} {reason}"] += len(current.pop(series))
    return current


def export_scores(paths: Paths, selection: Selection, out: Path) -> int:
    if selection.part != "test":
        raise InputError("the file's errors are test errors, and it has the validation errors too. Leave out --part.")
    scores = load_scores(Store(paths), selection, with_times=True)
    with _writing(out) as file:
        return write_scores(file, scores, make_grid(scores, selection))


def write_scores(file: TextIO, scores: Scores, grid: Grid) -> int:
    """Write what `--from` reads, incomplete algorithms too. A failure has no error, and a filled one is `imputed`."""
    writer, n_rows = csv.writer(file, lineterminator="\n"), 0
    writer.writerow(_SCORE_COLUMNS)
    if grid.selection.average_splits:
        grid = make_grid(scores, replace(grid.selection, average_splits=False))
    results = scores.results.copy()
    places = np.ix_(*scores.positions(grid.names, grid.scores.cells))
    is_filled = grid.filled & ~grid.scores.results["failed"]
    results["error"][places] = np.where(is_filled, grid.errors, grid.scores.results["error"])
    results["imputed"][places] = is_filled
    facts = {
        task: list(
            map(_cell, (known.metric, known.kind, known.n_rows, known.n_features, _test_share(known), grid.policy))
        )
        for task, known in scores.tasks.items()
    }
    cells = [(task, _cell(task), _cell(split)) for task, split in scores.cells]
    for name, row in zip(map(_cell, scores.names), results, strict=True):
        for (task, *cell), (error, val, seconds, _, failed, imputed) in zip(cells, row.tolist(), strict=True):
            if failed or not math.isnan(error):
                writer.writerow([name, *cell, _cell(error), _cell(seconds), _cell(val), int(imputed), *facts[task]])
                n_rows += 1
    return n_rows


def _test_share(facts: TaskFacts) -> float | None:
    return facts.test_ratio and round(facts.test_ratio / (1 + facts.test_ratio), 9)


def csv_text(records: Sequence[Mapping[str, Any]]) -> str:
    text, columns = io.StringIO(), list({key: None for record in records for key in record})
    csv.writer(text, lineterminator="\n").writerows(
        [columns, *([_cell(r.get(key)) for key in columns] for r in records)]
    )
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return spreadsheet_text(value)
    return None if isinstance(value, float) and math.isnan(value) else value


@contextmanager
def _writing(out: Path) -> Iterator[TextIO]:
    opener: Any = gzip.open if out.suffix == ".gz" else open
    with staged_file(out) as staged, opener(staged, "wt", newline="", encoding="utf-8") as file:
        yield file


def split_rows(paths: Paths, info: TaskInfo, config: RunConfig, index: int) -> dict[str, Any]:
    if info.task_type == ABX:
        raise InputError(f"{info.task_desc} is an ABX task. All its items are tested, so it has no rows to split.")
    splitter = config.splitter_for(info)
    n_splits = config.n_splits_available(paths, info)
    if n_splits is not None and index >= n_splits:
        splits = count(n_splits, config.split_type_for(info).replace("-", " "))
        raise InputError(f"{info.task_desc} has {splits}, counted from 0.")
    split = splitter.split(info.load_task(paths, with_names=False).ds, index)
    folds = [{"train": fold.train.tolist(), "val": fold.val.tolist()} for fold in split.folds if fold.val is not None]
    return {"test": split.test.tolist(), "folds": folds}
