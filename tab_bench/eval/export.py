"""Every stored value as a row of a CSV, and the row numbers of a split."""

import csv
import gzip
from pathlib import Path
from typing import Any

from tab_bench.data.common import ABX
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo, select_tasks
from tab_bench.errors import InputError, count, warn
from tab_bench.eval.scores import Selection
from tab_bench.run.config import RunConfig
from tab_bench.run.index import ResultIndex
from tab_bench.tables import spreadsheet_text

COLUMNS = ("alg", "task", "n_cv", "split_type", "split", "mode", "part", "n_models", "start_idx", "metric", "value")


def export_results(paths: Paths, selection: Selection, out: Path) -> int:
    """Write the values of all finished results that are not stale, and return their number."""
    tasks = set(select_tasks(paths, selection.tasks)) if selection.tasks else None
    index, n_values, n_stale = ResultIndex(paths), 0, 0
    stored = [index.scan_with_summaries(alg) for alg in selection.alg_names(paths)]
    opener: Any = gzip.open if out.suffix == ".gz" else open
    with opener(out, "wt", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for series, splits in (item for results in stored for item in results.done.items()):
            if tasks is not None and series.task not in tasks:
                continue
            stale = index.stale_splits(series, splits)
            n_stale += len(stale)
            start = [spreadsheet_text(str(part)) for part in series]
            for split in sorted(splits.keys() - stale):
                values = splits[split].values()
                writer.writerows([*start, split, *map(spreadsheet_text, key), value] for key, value in values.items())
                n_values += len(values)
    if n_stale:
        warn(f"left out {count(n_stale, 'stale result')}, on rows that their tasks no longer have.")
    return n_values


def split_rows(paths: Paths, info: TaskInfo, config: RunConfig, index: int) -> dict[str, Any]:
    if info.task_type == ABX:
        raise InputError(f"{info.task_desc} is an ABX task. All its items are tested, so it has no rows to split.")
    split = config.splitter_for(info).split(info.load_task(paths, with_names=False).ds, index)
    folds = [{"train": fold.train.tolist(), "val": fold.val.tolist()} for fold in split.folds if fold.val is not None]
    return {"test": split.test.tolist(), "folds": folds}
