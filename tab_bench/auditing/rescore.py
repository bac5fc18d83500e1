"""`rescore`: more metrics from stored predictions."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tab_bench.auditing.recomputing import Block, blocks_of, mismatches, predictions_of
from tab_bench.data.common import select_names
from tab_bench.data.metric_choice import checked_metric, names_a_module
from tab_bench.data.paths import METRICS_FILE, RECORD_FILE, Paths
from tab_bench.data.tasks import Task, TaskDescription, select_tasks
from tab_bench.errors import InputError, about, warn
from tab_bench.fileio.store_files import digest, plain, reading
from tab_bench.fileio.yaml_files import dump_yaml
from tab_bench.run.metric_code import identified, require_distinct, stamps_of
from tab_bench.scores.task_facts import default_splitter
from tab_bench.store.admin.alg_admin import changing
from tab_bench.store.alg_folder import list_algs
from tab_bench.store.columns import SeriesResults
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.results import ResultManager, read_result, replace_result_file
from tab_bench.store.store import Store
from tab_bench.store.summaries import Summariser
from tab_models.data.data import DictDataset
from tab_models.data.schema import PROBABILITIES
from tab_models.data.splits import splitter_from
from tab_models.metrics import errors_on, task_type_of
from tab_models.metrics.measure import Measure, on_task
from tab_models.metrics.naming import for_kind


@dataclass
class Rescored:
    """What `rescore` has done.

    Attributes
    ----------
    changed, unchanged : int
        How many results got new values, and how many needed none.
    left_out : Counter
        How many could not be rescored, by reason.
    """

    changed: int = 0
    unchanged: int = 0
    left_out: Counter[str] = field(default_factory=Counter)


class _LeftOutError(Exception):
    """The message follows "3 results"."""


def add_metrics(
    paths: Paths,
    named: Iterable[tuple[str | None, Any]],
    tasks: str | Iterable[str] | None,
    algs: str | Iterable[str] | None,
) -> Rescored:
    """A built-in metric is added where it fits and is missing. A scorer or a user's function is computed anew.

    `named` has each metric after the user's name for it, or None.
    """
    metrics = [_checked(name, given) for name, given in named]
    require_distinct(metrics)
    store = Store(paths, use_cache=False)  # the index may not know of an edit, which a new digest would hide
    names = select_names("algorithm", algs, list_algs(paths))
    by_task: dict[TaskDescription, dict[Series, SeriesResults]] = {task: {} for task in select_tasks(paths, tasks)}
    for alg in names:
        for series, results in store.scan(alg, with_values=False).done.items():
            if series.task in by_task:
                by_task[series.task][series] = results
    infos = [task.load_info(paths) for task, found in by_task.items() if found and task.task_kind(paths).has_splits]
    if not infos:
        raise InputError("there are no results on tables to rescore. See `tab-bench status`.")
    for metric in metrics:
        if not any(for_kind(metric, info.kind) for info in infos):
            warn(f"{metric} fits none of these tasks, so it is not added.")

    report, has_functions = Rescored(), any(isinstance(metric, Measure) for metric in metrics)
    with changing(paths, *names):
        for info in infos:
            task = info.load_task(paths, with_names=has_functions)
            with about(info.task_desc):
                fitting = on_task(filter(None, (for_kind(metric, info.kind) for metric in metrics)), task.ds)
            for series, results in by_task[info.task_desc].items():
                _rescore_series(store, series, results, task, fitting, report)
    return report


def _rescore_series(
    store: Store, series: Series, results: SeriesResults, task: Task, metrics: Sequence[str], report: Rescored
) -> None:
    stale = store.on_other_rows(series, results)
    for split in results:
        try:
            if split in stale:
                raise _LeftOutError("stale")
            held = {value_key.metric for value_key in results.shape(split).layout}
            wanted = [metric for metric in metrics if isinstance(metric, Measure) or metric not in held]
            if wanted and _rescore(store.paths, ResultKey(series, split), task, wanted):
                report.changed += 1
            else:
                report.unchanged += 1
        except _LeftOutError as reason:
            report.left_out[str(reason)] += 1
    Summariser(store, series.alg).refresh(series.task, series.n_cv)


def _checked(name: str | None, given: Any) -> str:
    if name is not None:
        is_function = callable(given) or isinstance(given, Measure) or names_a_module(given)
        if task_type_of(name) or not name.strip() or set(name) & set("=,:") or not is_function:
            raise InputError(f"{name!r} must be a new name without =, : or a comma, and stand for a function.")
    metric = checked_metric(given, name)
    if isinstance(metric, Measure):  # here, a function gives an error unless it shows otherwise
        return identified(Measure(replace(metric.scorer, is_error_in_doubt=True)))
    return metric


def _rescore(paths: Paths, key: ResultKey, task: Task, metrics: Sequence[str]) -> bool:
    """Add the metrics to one result, and tell whether that has changed it."""
    folder, series, ds = key.folder(paths), key.series, task.ds
    stored = read_result(str(folder), series.n_cv)  # not from the index: an edit must not get a new digest
    result = ResultManager.load(folder, load_other=False)
    predictions = predictions_of(result)
    if not result.metrics_dict.keys() <= predictions.keys():
        raise _LeftOutError("without predictions")
    record = None
    if stored.origin:
        with reading(folder / RECORD_FILE):
            record = json.loads((folder / RECORD_FILE).read_bytes())
            splitter = splitter_from(record["splitter"])
    else:
        splitter = default_splitter(task.task_info, series.split_type, series.n_cv)
    split = replace(splitter, n_refit=len(predictions.get("refit", ()))).split(ds, key.split)
    has_all_rows = all(y_preds.shape[1] == len(ds) for y_preds in predictions.values())
    if stored.edited or not has_all_rows or any(mismatches(stored.values(), predictions, ds, split)):
        raise _LeftOutError("whose predictions do not give their stored metrics, as under other split fractions")

    output = stored.origin.output if stored.origin else PROBABILITIES
    with about(f"{series.alg} on split {key.split} of {series.task}"):
        _fill_in(result.metrics_dict, metrics, blocks_of(predictions, split, ds.task_type), ds, output)
    content = dump_yaml(plain(result.metrics_dict))
    has_new_values = digest(content) != stored.digest
    if record and has_new_values:
        # Selections and ensembles know their members by the other metrics.
        new = set(map(str, metrics)) - {value_key.metric for value_key in stored.layout}
        record["added_metrics"] = sorted(new.union(record.get("added_metrics", ())))
        # The record accepts both files first, so that the result is whole at every moment.
        record["earlier_metrics"] = stored.digest
        record["files"][METRICS_FILE] = digest(content)
        _write_record(folder, record)
    if has_new_values:
        replace_result_file(folder / METRICS_FILE, content)
    # Only now, so that no old value ever passes for one of the new function.
    stamps = stored.origin.metric_stamps if stored.origin else {}
    if record and stamps != stamps | stamps_of(metrics):
        _write_record(folder, record | {"own_metrics": stamps | stamps_of(metrics)})
    return has_new_values


def _write_record(folder: Path, record: Mapping[str, Any]) -> None:
    replace_result_file(folder / RECORD_FILE, json.dumps(record, indent=1, sort_keys=True).encode())


def _fill_in(
    errors: dict[str, Any], metrics: Sequence[str], blocks: Iterable[Block], ds: DictDataset, output: str
) -> None:
    """Write the metrics into `errors`, which is nested as `metrics.yaml` is."""
    for block, predicted, rows in blocks:
        values = errors.get(block.mode, {}).get(block.part, {}).get(block.n_models, {}).get(block.start_idx)
        if values is not None:
            values |= errors_on(ds, rows, predicted, metrics, output=output)
