"""CSV files of every stored value and of the ranked errors, and the row numbers of a split."""

import csv
import gzip
import io
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, TextIO

import numpy as np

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
from tab_bench.store.columns import AlgResults
from tab_bench.store.keys import ResultKey
from tab_bench.store.results import StoredResult
from tab_bench.store.store import Store

COLUMNS = ("alg", "task", "n_cv", "split_type", "split", "mode", "part", "n_models", "start_idx", "metric", "value")
_SCORE_COLUMNS = (
    *("method", "task", "split", "error", "fit_s", "val_error", "imputed"),
    *("metric", "task_type", "n_samples", "n_features", "test_share", "missing"),
)


def export_results(paths: Paths, selection: Selection, out: Path) -> int:
    """Write the values of all finished results that are neither stale nor mixed, and return their number."""
    store = Store(paths)
    tasks = set(select_tasks(paths, selection.tasks)) if selection.tasks else None
    n_values, left_out = 0, Counter[str]()
    with writing(out) as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for alg in selection.stored_algs(paths):
            for key, result in _exportable(store, alg, tasks, left_out).items():
                address = [*(spreadsheet_text(str(part)) for part in key.series), key.split]
                outdated = _for_another_class(paths, key, result)
                left_out["in part: their values for another positive class"] += bool(outdated)
                values = {names: value for names, value in result.values().items() if names.metric not in outdated}
                writer.writerows([*address, *map(spreadsheet_text, names), value] for names, value in values.items())
                n_values += len(values)
        reasons = [f"{count(n, 'result')} {reason}" for reason, n in left_out.items() if n]
        if not n_values:
            remedy = "Make some with `tab-bench run`, and see `tab-bench status`."
            if reasons:
                remedy = f"Left out {'; '.join(reasons)}."
            raise InputError(f"there are no results to export. {remedy}")
    for reason in reasons:
        warn(f"left out {reason}.")
    return n_values


def export_scores(paths: Paths, selection: Selection, out: Path) -> int:
    """Write the errors that a ranking would use, and return their number."""
    if selection.part != "test":
        raise InputError("the file's errors are test errors, and it has the validation errors too. Leave out --part.")
    store = Store(paths)
    scores = load_scores(store, selection, with_times=True)
    with writing(out) as file:
        n_rows = write_scores(file, scores, make_grid(scores, selection))
    store.save_cache()
    return n_rows


def write_scores(file: TextIO, scores: Scores, grid: Grid) -> int:
    """Write what `--from` reads, incomplete algorithms too. A failure has no error, and a filled one is `imputed`."""
    if grid.selection.average_splits:
        grid = make_grid(scores, replace(grid.selection, average_splits=False))
    results = scores.results.copy()
    places = np.ix_(*scores.positions(grid.names, grid.scores.cells))
    is_filled = grid.filled & ~grid.scores.results["failed"]
    results["error"][places] = np.where(is_filled, grid.errors, grid.scores.results["error"])
    results["imputed"][places] = is_filled
    is_written = results["failed"] | ~np.isnan(results["error"])

    facts = {task: [*map(_plain, _facts_row(known)), grid.policy] for task, known in scores.tasks.items()}
    by_column = [(_plain(task), _plain(split), facts[task]) for task, split in scores.cells]
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(_SCORE_COLUMNS)
    for name, row, is_kept in zip(map(_plain, scores.names), results, is_written, strict=True):
        kept = row[is_kept]
        numbers = [np.where(np.isnan(kept[field]), None, kept[field]) for field in ("error", "seconds", "val")]
        by_result = zip(compress(by_column, is_kept), *numbers, kept["imputed"].astype(int).tolist(), strict=True)
        writer.writerows([name, task, split, *values, *of_task] for (task, split, of_task), *values in by_result)
    return int(is_written.sum())


def split_rows(paths: Paths, info: TaskInfo, config: RunConfig, index: int) -> dict[str, Any]:
    """Return the row numbers of one split: those that are tested, and those of each fold."""
    if not info.task_kind.has_splits:
        raise InputError(f"{info.task_desc} has no rows to split: {info.task_kind.title} tasks test all their items.")
    splitter = config.splitter_for(info)
    n_splits = config.n_splits_available(paths, info)
    if n_splits is not None and index >= n_splits:
        splits = count(n_splits, config.split_type_for(info).replace("-", " "))
        raise InputError(f"{info.task_desc} has {splits}, counted from 0.")
    split = splitter.split(info.load_task(paths, with_names=False).ds, index)
    folds = [{"train": fold.train.tolist(), "val": fold.val.tolist()} for fold in split.folds if fold.val is not None]
    return {"test": split.test.tolist(), "folds": folds}


def csv_text(records: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    columns = list({key: None for record in records for key in record})
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_plain(record.get(key)) for key in columns] for record in records)
    return text.getvalue()


def _exportable(
    store: Store, alg: str, tasks: Collection[TaskDescription] | None, left_out: Counter[str]
) -> AlgResults:
    """Count what is stale or mixed in `left_out`, by reason."""
    chosen = store.scan_with_summaries(alg).only(lambda series: tasks is None or series.task in tasks)
    current = chosen.without(store.stale(chosen))
    left_out["as stale, since their tasks or members have changed"] += len(chosen) - len(current)
    mixed = store.mixed_series(alg, current.done)
    for series, reason in mixed.items():
        left_out[f"of {alg} {reason}"] += len(current.done[series])
    return current.only(lambda series: series not in mixed)


def _for_another_class(paths: Paths, key: ResultKey, result: StoredResult) -> set[str]:
    """Return the stored metrics that were computed before the task's positive class changed."""
    stamps = result.origin.metric_stamps if result.origin else {}
    classes = {name: stamp.positive_class for name, stamp in stamps.items() if stamp.positive_class is not None}
    now = key.series.task.load_info(paths).positive_class_in(paths) if classes else None
    return {name for name, then in classes.items() if then != now}


def _facts_row(facts: TaskFacts) -> list[Any]:
    test_share = facts.test_ratio and round(facts.test_ratio / (1 + facts.test_ratio), 9)
    return [facts.metric, facts.kind, facts.n_rows, facts.n_features, test_share]


def _plain(value: Any) -> Any:
    """Return what goes into a cell: no formula, and nothing for NaN."""
    if isinstance(value, str):
        return spreadsheet_text(value)
    return None if isinstance(value, float) and math.isnan(value) else value


@contextmanager
def writing(out: Path) -> Iterator[TextIO]:
    opener: Any = gzip.open if out.suffix == ".gz" else open
    with staged_file(out) as staged, opener(staged, "wt", newline="", encoding="utf-8") as file:
        yield file
