"""A metric option: one metric, or one for each kind of task.

`status` does without numpy, so the metrics themselves are imported late.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tab_bench.data.task_kinds import kind_of_metric, task_kinds
from tab_bench.errors import InputError, unknown
from tab_models.data.schema import KINDS, kind_of

if TYPE_CHECKING:
    from tab_models.data.data import DictDataset

ONE_MINUS_R2 = "1-r2"  # runs do not store it, since it is the square of nrmse
Metric = str | Callable[..., Any]
MetricOption = Metric | Mapping[str, Metric] | None

RANKING_METRICS = {"binary": "1-auc_ovr", "multiclass": "cross_entropy", "regression": "nrmse"}

_KINDS_BY_TASK_TYPE = {**{kind: (kind,) for kind in KINDS}, "classification": KINDS[:2]}


def metric_for(option: MetricOption, ds: DictDataset, defaults: Mapping[str, str] = RANKING_METRICS) -> str:
    """Return the name of the error that the option stands for on this task, and refuse one that does not fit it.

    The name carries the user's function, if there is one. Pass it on as it is: text that is made from it is a label.
    """
    from tab_models.metrics.measure import on_task

    kind = kind_of(ds.get_n_classes())
    chosen = chosen_metrics(option)[kind]
    if not chosen and not is_one_table_metric(option):
        return defaults[kind]
    fitting = on_task([chosen], ds)
    if not fitting:
        raise InputError(f"the metric {chosen or label_of(option)} does not fit this {kind} task.")
    return fitting[0]


def chosen_metrics(option: MetricOption) -> dict[str, str]:
    """Return a checked metric for each kind of table. It is empty where the option leaves that open."""
    from tab_models.metrics.naming import for_kind

    return metrics_by_kind(option, checked_metric, for_kind)


def checked_metric(given: Any, name: str | None = None) -> str:
    """Return `as_metric` of what the user gave. Their modules are also found in the working folder."""
    from tab_models.metrics.naming import as_metric

    if names_a_module(given) and str(Path.cwd()) not in sys.path:
        sys.path.insert(1, str(Path.cwd()))  # after the folder of the script or spec
    return as_metric(given, name)


def metrics_by_kind(
    option: MetricOption, check: Callable[[Any, str | None], str], for_kind: Callable[[str, str], str | None]
) -> dict[str, str]:
    """Like `chosen_metrics`, with other rules for checking a metric, and for its name on a kind of table."""
    if is_one_table_metric(option):
        name, given = next(iter(_pairs(option).items()), (None, option))
        metric = check(given, name)
        return {kind: for_kind(metric, kind) or "" for kind in KINDS}
    chosen = dict.fromkeys(KINDS, "")
    for task_type, given in _pairs(option).items():
        if task_type not in _KINDS_BY_TASK_TYPE:
            _check_only_metric(task_type, given)
            continue
        metric = check(given, None)
        for kind in _KINDS_BY_TASK_TYPE[task_type]:
            chosen[kind] = for_kind(metric, kind) or ""
            if not chosen[kind]:
                raise InputError(f"the metric {label_of(given)!r} does not fit {task_type} tasks.")
    return chosen


def is_one_table_metric(option: MetricOption) -> bool:
    """Tell whether the option is a single metric, which then holds for each kind of table that it fits.

    A function may come with a name, as in `cost=my_metrics:loss`.
    """
    pairs = _pairs(option)
    if len(pairs) == 1:
        ((name, given),) = pairs.items()
        return name not in _KINDS_BY_TASK_TYPE and (callable(given) or names_a_module(given))
    return option is not None and not pairs and not isinstance(option, Mapping) and not kind_of_metric(option).metric


def names_a_module(option: Any) -> bool:
    if isinstance(option, Mapping | list):
        return any(map(names_a_module, option.values() if isinstance(option, Mapping) else option))
    return isinstance(option, str) and ":" in option


def label_of(option: Any) -> Any:
    """Return an option with names in place of its functions, for a message or a record."""
    if isinstance(option, Mapping):
        return {task_type: label_of(given) for task_type, given in option.items()}
    if option is None:
        return None
    return str(checked_metric(option) if callable(option) else option)


def _pairs(option: MetricOption) -> Mapping[str, Any]:
    if isinstance(option, Mapping):
        return option
    if not isinstance(option, str) or "=" not in option:
        return {}
    pairs = [part.partition("=") for part in re.split(r",(?![^(]*\))", option)]  # not the commas of a(b,c)
    names = {task_type.strip(): name.strip() for task_type, _, name in pairs}
    if len(names) < len(pairs):
        raise InputError(f"{option!r} names a task type twice. Give one metric for each.")
    return names


def _check_only_metric(task_type: str, name: Any) -> None:
    """Tasks that are no tables leave no choice."""
    others = {kind.name: kind for kind in task_kinds() if kind.metric}
    if task_type not in others:
        raise unknown("task type", task_type, [*_KINDS_BY_TASK_TYPE, *others], where="in the metric option")
    kind = others[task_type]
    if name != kind.metric:
        raise InputError(f"{kind.title} tasks have one metric, {kind.metric}, and not {name!r}.")
