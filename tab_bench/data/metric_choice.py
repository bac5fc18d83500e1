"""A metric option: one name, or one name for each kind of task."""

import re
from collections.abc import Callable, Mapping

from tab_bench.data.common import ABX, ABX_METRIC
from tab_bench.errors import InputError, unknown

KINDS = ("binary", "multiclass", "regression")
ONE_MINUS_R2 = "1-r2"  # never stored, since it is the square of nrmse
MetricOption = str | Mapping[str, str] | None

RANKING_METRICS = {"binary": "1-auc_ovr", "multiclass": "cross_entropy", "regression": "nrmse"}

_KINDS_BY_KEY = {**{kind: (kind,) for kind in KINDS}, "classification": KINDS[:2]}


def metrics_by_kind(
    option: MetricOption, defaults: Mapping[str, str], fits: Callable[[str, str], bool]
) -> dict[str, str]:
    """Return a metric for each kind of table. `fits(metric, kind)` may raise for a name that it does not know."""
    chosen = dict(defaults)
    if option == ABX_METRIC:
        return chosen
    if isinstance(option, str) and "=" not in option:
        return {kind: option if fits(option, kind) else default for kind, default in chosen.items()}
    if isinstance(option, str):
        pairs = [part.partition("=") for part in re.split(r",(?![^(]*\))", option)]  # not the commas of a(b,c)
        text, option = option, {key.strip(): name.strip() for key, _, name in pairs}
        if len(option) < len(pairs):
            raise InputError(f"{text!r} names a task type twice. Give one metric for each.")
    if not isinstance(option or {}, Mapping):
        raise InputError(f"a metric is a name, or a name for each task type, not {option!r}.")
    for key, name in (option or {}).items():
        if key == ABX:
            if name != ABX_METRIC:
                raise InputError(f"ABX tasks have one metric, {ABX_METRIC}, and not {name!r}.")
            continue
        if key not in _KINDS_BY_KEY:
            raise unknown("task type", key, _KINDS_BY_KEY, where="in the metric option")
        for kind in _KINDS_BY_KEY[key]:
            if not fits(str(name), kind):
                raise InputError(f"the metric {name!r} does not fit {key} tasks.")
            chosen[kind] = name
    return chosen


def builtin_fits(metric: str, kind: str) -> bool:
    from tab_models.metrics import check_metric, task_type_of

    check_metric(metric)
    return (task_type_of(metric) == "regression") == (kind == "regression")
