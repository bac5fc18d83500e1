"""A metric option: one name, or one name for each kind of task."""

import re
from collections.abc import Callable, Mapping

from tab_bench.data.task_kinds import kind_of_metric, task_kinds
from tab_bench.errors import InputError, unknown

KINDS = ("binary", "multiclass", "regression")
ONE_MINUS_R2 = "1-r2"  # never stored, since it is the square of nrmse
MetricOption = str | Mapping[str, str] | None

RANKING_METRICS = {"binary": "1-auc_ovr", "multiclass": "cross_entropy", "regression": "nrmse"}

_KINDS_BY_TASK_TYPE = {**{kind: (kind,) for kind in KINDS}, "classification": KINDS[:2]}


def is_one_table_metric(option: MetricOption) -> bool:
    """Tell whether the option is a single name, which then holds for each kind of table that it fits."""
    return isinstance(option, str) and "=" not in option and not kind_of_metric(option).metric


def metrics_by_kind(
    option: MetricOption, defaults: Mapping[str, str], fits: Callable[[str, str], bool]
) -> dict[str, str]:
    """Return a metric for each kind of table. `fits(metric, kind)` may raise for a name that it does not know."""
    if is_one_table_metric(option):
        return {kind: str(option) if fits(str(option), kind) else default for kind, default in defaults.items()}
    chosen = dict(defaults)
    for task_type, name in _names_by_task_type(option).items():
        if task_type not in _KINDS_BY_TASK_TYPE:
            _check_only_metric(task_type, name)
        for kind in _KINDS_BY_TASK_TYPE.get(task_type, ()):
            if not fits(str(name), kind):
                raise InputError(f"the metric {name!r} does not fit {task_type} tasks.")
            chosen[kind] = name
    return chosen


def _names_by_task_type(option: MetricOption) -> Mapping[str, str]:
    if isinstance(option, Mapping):
        return option
    if option is not None and not isinstance(option, str):
        raise InputError(f"a metric is a name, or a name for each task type, not {option!r}.")
    if option is None or "=" not in option:
        return {}
    pairs = [part.partition("=") for part in re.split(r",(?![^(]*\))", option)]  # not the commas of a(b,c)
    names = {task_type.strip(): name.strip() for task_type, _, name in pairs}
    if len(names) < len(pairs):
        raise InputError(f"{option!r} names a task type twice. Give one metric for each.")
    return names


def _check_only_metric(task_type: str, name: str) -> None:
    """Tasks that are no tables leave no choice."""
    others = {kind.name: kind for kind in task_kinds() if kind.metric}
    if task_type not in others:
        raise unknown("task type", task_type, [*_KINDS_BY_TASK_TYPE, *others], where="in the metric option")
    kind = others[task_type]
    if name != kind.metric:
        raise InputError(f"{kind.title} tasks have one metric, {kind.metric}, and not {name!r}.")


def builtin_fits(metric: str, kind: str) -> bool:
    from tab_models.metrics import check_metric, task_type_of  # `status` does without numpy

    check_metric(metric)
    return (task_type_of(metric) == "regression") == (kind == "regression")
