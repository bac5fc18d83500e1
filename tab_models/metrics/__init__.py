"""Error measures by name. Lower is always better, and every value is rounded to float32, as pytabkit stores it.

To add a metric, give it a line in `METRICS` at the end of classification.py or regression.py. Every command then
takes its name, and it gets intervals. List it in `default_metrics` too only if every run should store it.

A scorer of scikit-learn's or a user's function goes by a name too: a `Measure`, from `naming.as_metric`.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from tab_models.data.data import DictDataset
from tab_models.data.schema import MARGINS, PROBABILITIES, TaskType
from tab_models.errors import unknown
from tab_models.metrics import classification, regression, weighting
from tab_models.metrics.measure import Measure, at_rows

NEED_TWO_CLASSES = frozenset(classification.TWO_CLASS_METRICS)  # these are NaN on rows of one class
DEFAULT_VAL_METRICS = {TaskType.CLASSIFICATION: "cross_entropy", TaskType.REGRESSION: "rmse"}

_BY_TASK_TYPE: dict[str, dict[str, Any]] = {
    TaskType.CLASSIFICATION: classification.METRICS,
    TaskType.REGRESSION: regression.METRICS,
}
_MAX_CLASSES_FOR_PAIRS = 100
_WITH_QUANTILES = re.compile(r"(?P<metric>\w+)\((?P<quantiles>0?\.\d+(?:, ?0?\.\d+)*)\)")  # as in pinball(0.95)


def score(
    predictions: np.ndarray,
    y: np.ndarray,
    names: Iterable[str],
    task_type: str,
    *,
    output: str = PROBABILITIES,
    weights: np.ndarray | None = None,
) -> dict[str, float]:
    """Return the errors of predictions, as the benchmark measures them.

    Parameters
    ----------
    predictions : ndarray
        (rows, classes) logits, or (rows, 1) values.
    y : ndarray
        (rows, 1) classes from 0, or targets.
    names : iterable of str
        Metrics, such as "cross_entropy", "1-auc_ovr" or "rmse". In a fit, `ctx.val_metric` may also stand for a
        scorer or a function of the user's.
    task_type : {"classification", "regression"}
    output : {"probabilities", "margins", "labels"}
        What the logits were made from. With "margins", the multiclass AUCs also tell apart rows whose probabilities
        round to 0 or 1.
    weights : ndarray, optional
        (rows,) numbers of at least 0. Only their proportions matter, and a row of weight 0 is left out.

    Returns
    -------
    dict
        The error under each name. Lower is better. An undefined one is NaN or infinite.
    """
    names, predictions = list(names), np.asarray(predictions, dtype=np.float32)
    builtin = [name for name in names if not isinstance(name, Measure)]
    errors = _builtin_errors(predictions, y, builtin, task_type, output, weights) if builtin else {}
    return {
        str(name): name.error(predictions, y, weights, output) if isinstance(name, Measure) else errors[name]
        for name in names
    }


def _builtin_errors(
    predictions: np.ndarray, y: np.ndarray, names: list[str], task_type: str, output: str, weights: weighting.Weights
) -> dict[str, float]:
    metrics = {name: _metric(name, task_type) for name in names}
    if weights is not None:
        if not weights.any():
            return dict.fromkeys(metrics, math.nan)
        predictions, y = weighting.counted(predictions, weights), weighting.counted(y, weights)
        weights = weighting.relative(weights)
    scored: object
    if task_type == TaskType.CLASSIFICATION:
        scored = classification.Scored(predictions, y[:, 0], weights, are_margins=output == MARGINS)
    else:
        scored = regression.Scored(predictions, y, weights)
    with np.errstate(all="ignore"):
        return {name: float(np.float32(metric(scored))) for name, metric in metrics.items()}


def errors_on(
    ds: DictDataset, rows: np.ndarray, predictions: np.ndarray, names: Iterable[str], *, output: str = PROBABILITIES
) -> dict[str, float]:
    """Like `score`, for the predictions of these rows of a task. Rows that a model was not asked for have no error."""
    if np.isnan(predictions).all():
        return dict.fromkeys(names, math.nan)
    weights = weighting.of_rows(ds.weights, rows)
    names = [at_rows(name, ds, rows) for name in names]
    return score(predictions, ds.y[rows], names, ds.task_type, output=output, weights=weights)


def default_metrics(n_classes: int) -> list[str]:
    """Return the metrics that a run stores; `n_classes` is 0 for regression."""
    if not n_classes:
        return ["rmse", "mae", "max_error", "nrmse", "nmae", "n_max_error", "pinball(0.95)", "n_pinball(0.95)"]
    names = ["class_error", "cross_entropy", "ce_unif", "brier", "n_cross_entropy", "n_brier"]
    names += ["1-balanced_accuracy", "1-mcc", "ece", "1-auc_ovr"]
    return names if n_classes > _MAX_CLASSES_FOR_PAIRS else [*names, "1-auc_ovo"]


def metric_names() -> list[str]:
    """Return a name for every metric, with an example quantile where it takes one."""
    return [*classification.METRICS, *regression.METRICS, *(f"{name}(0.95)" for name in regression.QUANTILE_METRICS)]


def task_type_of(name: str) -> str | None:
    """Return the type of task that a metric fits, or None if there is no such metric."""
    return next((task_type for task_type in _BY_TASK_TYPE if _find(name, task_type)), None)


def defined_val_metric(metric: str, ds: DictDataset, folds: Sequence[tuple[np.ndarray, np.ndarray]]) -> str:
    """Return `metric`, or the default one if it could choose nothing on some fold's (training, validation) rows."""
    if not isinstance(metric, Measure) and metric not in NEED_TWO_CLASSES:
        return metric

    def classes_in(rows: np.ndarray) -> np.ndarray:
        return np.unique(weighting.counted(ds.y[rows], weighting.of_rows(ds.weights, rows)))

    default, n_classes = DEFAULT_VAL_METRICS[ds.task_type], ds.get_n_classes()
    # A model sees only the classes that it trains on.
    if n_classes and any(len(np.intersect1d(classes_in(train), classes_in(val))) < 2 for train, val in folds):
        return default
    if not isinstance(metric, Measure):
        return metric
    if n_classes and any(len(classes_in(train)) < n_classes for train, _ in folds):  # they would have other numbers
        return default
    measure = metric.on(ds)
    return measure if measure and all(measure.at(ds, val).is_defined() for _, val in folds) else default


def _metric(name: str, task_type: str) -> Callable[[Any], float]:
    metric = _find(name, task_type)
    if metric is None:
        fitting = [other for other in metric_names() if _find(other, task_type)]
        raise unknown(f"{task_type} metric", name, fitting)
    return metric


@cache
def _find(name: str, task_type: str) -> Callable[[Any], float] | None:
    match = _WITH_QUANTILES.fullmatch(name)
    if match and task_type == TaskType.REGRESSION and match["metric"] in regression.QUANTILE_METRICS:
        quantiles = np.array([float(text) for text in match["quantiles"].split(",")])
        if len(quantiles) == 1 or match["metric"] == "multi_pinball":
            return partial(regression.QUANTILE_METRICS[match["metric"]], quantiles)
    return _BY_TASK_TYPE[task_type].get(name)
