"""`rescore`: more metrics from stored predictions."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tab_bench.auditing.recomputing import mismatches
from tab_bench.data.common import select_names
from tab_bench.data.metric_choice import ONE_MINUS_R2
from tab_bench.data.paths import METRICS_FILE, RECORD_FILE, Paths
from tab_bench.data.tasks import Task, select_tasks
from tab_bench.errors import InputError, warn
from tab_bench.fileio.store_files import digest, plain, reading
from tab_bench.fileio.yaml_files import dump_yaml
from tab_bench.scores.task_facts import default_splitter
from tab_bench.store.admin.alg_admin import changing
from tab_bench.store.alg_folder import list_algs
from tab_bench.store.keys import ResultKey
from tab_bench.store.results import ResultManager, StoredResult, replace_result_file
from tab_bench.store.store import Store
from tab_bench.store.summaries import Summariser
from tab_models.data.data import DictDataset
from tab_models.data.schema import PROBABILITIES
from tab_models.data.splits import splitter_from
from tab_models.ensembling import scored_parts
from tab_models.metrics import check_metric, score, task_type_of, weighting
from tab_models.metrics.classification import softmax

OwnMetric = Callable[..., Any]  # f(y_true, y_pred), and with `sample_weight=` on a task that has row weights


@dataclass
class Rescored:
    changed: int = 0
    unchanged: int = 0
    left_out: Counter[str] = field(default_factory=Counter)  # by reason

    def add(self, outcome: bool | str) -> None:
        """Count a result that has changed or not, or was left out for a reason."""
        if isinstance(outcome, str):
            self.left_out[outcome] += 1
        elif outcome:
            self.changed += 1
        else:
            self.unchanged += 1


def add_metrics(
    paths: Paths,
    metrics: Mapping[str, OwnMetric | None],
    tasks: str | Iterable[str] | None,
    algs: str | Iterable[str] | None,
) -> Rescored:
    """A built-in metric, given with None, is added where it fits and is missing. A user's own is computed anew."""
    for name, function in metrics.items():
        _check_name(name, function)
    index, report, names = Store(paths, use_cache=False), Rescored(), select_names("algorithm", algs, list_algs(paths))
    chosen, found = select_tasks(paths, tasks), {alg: index.scan(alg).done for alg in names}
    with_results = {series.task for done in found.values() for series in done}
    chosen = [desc for desc in chosen if desc in with_results and desc.task_kind(paths).has_splits]
    task_types = {desc.load_info(paths).task_type for desc in chosen}
    if not task_types:
        raise InputError("there are no results on tables to rescore. See `tab-bench status`.")
    for name, function in metrics.items():
        if function is None and task_type_of(name) not in task_types:
            warn(f"{name} fits none of these tasks, so it is not added.")
    with changing(paths, *names):
        for desc in chosen:
            on_task = [series for done in found.values() for series in done if series.task == desc]
            info = desc.load_info(paths)
            task = info.load_task(paths, with_names=any(metrics.values()))  # a user's metric needs the target's offset
            for series in on_task:
                results = found[series.alg][series]
                stale = index.on_other_rows(series, results)
                for split, result in results.items():
                    key = ResultKey(series, split)
                    report.add("stale" if split in stale else _rescore(paths, key, result, task, metrics))
                Summariser(index, series.alg).refresh(desc, series.n_cv)
    return report


def _check_name(name: str, function: OwnMetric | None) -> None:
    if function is None:
        check_metric(name)
        return
    is_taken = task_type_of(name) or name == ONE_MINUS_R2
    if is_taken or not name.strip() or set(name) & set("=,") or not callable(function):
        raise InputError(f"{name!r} must be a new name without = or a comma, and stand for a function.")


def _rescore(
    paths: Paths, key: ResultKey, stored: StoredResult, task: Task, metrics: Mapping[str, OwnMetric | None]
) -> bool | str:
    """Tell whether the result has changed, or why it cannot be rescored."""
    folder, ds, held = key.folder(paths), task.ds, {value_key[4] for value_key in stored.layout}
    wanted = {n: f for n, f in metrics.items() if f or (n not in held and task_type_of(n) == ds.task_type)}
    if not wanted:
        return False
    result = ResultManager.load(folder, load_other=False)
    predictions = {mode: getattr(result, f"y_preds_{mode}") for mode in result.metrics_dict}
    if any(y_preds is None for y_preds in predictions.values()):
        return "without predictions"
    predictions = {mode: y_preds.astype(np.float32) for mode, y_preds in predictions.items()}
    with reading(folder / RECORD_FILE):
        record = json.loads((folder / RECORD_FILE).read_bytes()) if stored.origin else None
        splitter = (
            splitter_from(record["splitter"])
            if record
            else default_splitter(task.task_info, key.series.split_type, key.series.n_cv)
        )
    split = replace(splitter, n_refit=len(predictions.get("refit", ()))).split(ds, key.split)
    is_shaped = all(y_preds.shape[1] == len(ds) for y_preds in predictions.values())
    if stored.edited or not is_shaped or any(mismatches(stored.values(), predictions, ds, split)):
        return "whose predictions do not give their stored metrics, as under other split fractions"
    output = stored.origin.output if stored.origin else PROBABILITIES
    for mode, y_preds in predictions.items():
        folds = split.folds if mode == "cv" else split.refits
        for (part, n_models, start), predicted, rows in scored_parts(y_preds, folds, split.test, ds.task_type):
            block = result.metrics_dict[mode][part].get(n_models, {}).get(start)
            if block is None:
                continue
            builtin = [name for name, function in wanted.items() if not function]
            weights = weighting.of_rows(ds.weights, rows)
            block |= score(predicted, ds.y[rows], builtin, ds.task_type, output=output, weights=weights)
            custom = {name: _custom_value(name, f, predicted, task, rows) for name, f in wanted.items() if f}
            if part == "train" and start == "0" and mode == "cv":  # the first block decides which ones apply
                wanted = {name: f for name, f in wanted.items() if custom.get(name, 0) is not None}
            block |= {name: np.nan if value is None else value for name, value in custom.items() if name in wanted}
    if not wanted:
        return False
    if record:  # selections and ensembles know their members by the other metrics
        record["added_metrics"] = sorted({*record.get("added_metrics", ()), *(wanted.keys() - held)})
    return _replace_metrics(folder, record, dump_yaml(plain(result.metrics_dict)), stored.digest)


def _custom_value(name: str, function: OwnMetric, predicted: np.ndarray, task: Task, rows: np.ndarray) -> float | None:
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


def _replace_metrics(folder: Path, record: dict[str, Any] | None, content: bytes, old_digest: str) -> bool:
    """The record accepts both files first, so that the result is whole at every moment."""
    if digest(content) == old_digest:
        return False
    if record:
        record["files"][METRICS_FILE], record["earlier_metrics"] = digest(content), old_digest
        replace_result_file(folder / RECORD_FILE, json.dumps(record, indent=1, sort_keys=True).encode())
    replace_result_file(folder / METRICS_FILE, content)
    return True
