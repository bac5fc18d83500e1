"""`rescore`: more metrics from stored predictions."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tab_bench.auditing.recomputing import Block, blocks_of, mismatches, predictions_of
from tab_bench.data.common import select_names
from tab_bench.data.metric_choice import ONE_MINUS_R2
from tab_bench.data.paths import METRICS_FILE, RECORD_FILE, Paths
from tab_bench.data.tasks import Task, TaskDescription, select_tasks
from tab_bench.errors import InputError, warn
from tab_bench.fileio.store_files import digest, plain, reading
from tab_bench.fileio.yaml_files import dump_yaml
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
from tab_models.metrics import check_metric, score, task_type_of, weighting
from tab_models.metrics.classification import softmax

UserMetric = Callable[..., Any]  # f(y_true, y_pred), and with `sample_weight=` on a task that has row weights
Metrics = Mapping[str, UserMetric | None]  # None for a built-in one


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
    metrics: Metrics,
    tasks: str | Iterable[str] | None,
    algs: str | Iterable[str] | None,
) -> Rescored:
    """A built-in metric is added where it fits and is missing. A user's function is computed anew."""
    for name, function in metrics.items():
        _check_name(name, function)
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
    for name, function in metrics.items():
        if function is None and not any(task_type_of(name) == info.task_type for info in infos):
            warn(f"{name} fits none of these tasks, so it is not added.")

    report = Rescored()
    with changing(paths, *names):
        for info in infos:
            task = info.load_task(paths, with_names=any(metrics.values()))  # a user's metric needs the target's offset
            for series, results in by_task[info.task_desc].items():
                _rescore_series(store, series, results, task, metrics, report)
    return report


def _rescore_series(
    store: Store, series: Series, results: SeriesResults, task: Task, metrics: Metrics, report: Rescored
) -> None:
    stale = store.on_other_rows(series, results)
    for split in results:
        try:
            if split in stale:
                raise _LeftOutError("stale")
            held = {value_key.metric for value_key in results.shape(split).layout}
            wanted = {
                name: function
                for name, function in metrics.items()
                if function or (name not in held and task_type_of(name) == task.ds.task_type)
            }
            if wanted and _rescore(store.paths, ResultKey(series, split), task, wanted):
                report.changed += 1
            else:
                report.unchanged += 1
        except _LeftOutError as reason:
            report.left_out[str(reason)] += 1
    Summariser(store, series.alg).refresh(series.task, series.n_cv)


def _check_name(name: str, function: UserMetric | None) -> None:
    if function is None:
        check_metric(name)
        return
    is_taken = task_type_of(name) or name == ONE_MINUS_R2
    if is_taken or not name.strip() or set(name) & set("=,") or not callable(function):
        raise InputError(f"{name!r} must be a new name without = or a comma, and stand for a function.")


def _rescore(paths: Paths, key: ResultKey, task: Task, metrics: Metrics) -> bool:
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
    added = _fill_in(result.metrics_dict, metrics, blocks_of(predictions, split, ds.task_type), task, output)
    content = dump_yaml(plain(result.metrics_dict))
    if not added or digest(content) == stored.digest:
        return False
    if record:
        # Selections and ensembles know their members by the other metrics.
        new = added - {value_key.metric for value_key in stored.layout}
        record["added_metrics"] = sorted(new.union(record.get("added_metrics", ())))
        # The record accepts both files first, so that the result is whole at every moment.
        record["earlier_metrics"] = stored.digest
        record["files"][METRICS_FILE] = digest(content)
        replace_result_file(folder / RECORD_FILE, json.dumps(record, indent=1, sort_keys=True).encode())
    replace_result_file(folder / METRICS_FILE, content)
    return True


def _fill_in(errors: dict[str, Any], metrics: Metrics, blocks: Iterable[Block], task: Task, output: str) -> set[str]:
    """Write the metrics into `errors`, which is nested as `metrics.yaml` is. Return those that fit the task."""
    ds = task.ds
    builtin = [name for name, function in metrics.items() if function is None]
    functions = {name: function for name, function in metrics.items() if function}
    for number, (block, predicted, rows) in enumerate(blocks):
        values = errors.get(block.mode, {}).get(block.part, {}).get(block.n_models, {}).get(block.start_idx)
        if values is None:
            continue
        weights = weighting.of_rows(ds.weights, rows)
        values |= score(predicted, ds.y[rows], builtin, ds.task_type, output=output, weights=weights)
        for name, function in list(functions.items()):
            value = _user_value(name, function, predicted, task, rows)
            if value is None and number == 0:  # the first block decides whether a function fits
                del functions[name]
            else:
                values[name] = np.nan if value is None else value
    return {*builtin, *functions}


def _user_value(name: str, function: UserMetric, predicted: np.ndarray, task: Task, rows: np.ndarray) -> float | None:
    ds, options = task.ds, {}
    gets = "It gets labels with probabilities, or targets with values."
    if ds.weights is not None:
        is_counted = ds.weights[rows] > 0
        if not is_counted.any():
            return np.nan
        predicted, rows = predicted[is_counted], rows[is_counted]
        options["sample_weight"] = ds.weights[rows]
        gets += " This task has row weights, so it must also take sample_weight."
    y_true, y_pred = _as_imported(ds, ds.y[rows, 0], predicted.astype(np.float64))
    try:
        value = function(y_true, y_pred, **options)
        return None if value is None else float(value)
    except Exception as error:
        raise InputError(
            f"the metric {name} failed on {task.task_info.task_desc} ({type(error).__name__}: {error}). "
            f"{gets} Return None for a task that it does not fit."
        ) from error


def _as_imported(ds: DictDataset, y: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return class numbers with probabilities, or targets with values. An import may have taken an offset off those."""
    if ds.get_n_classes():
        return y, softmax(predicted)
    offset = ds.column_names.target_offset
    return y.astype(np.float64) + offset, predicted[:, 0] + offset
