"""The metric that stored results are ranked by, for each kind of task."""

from collections.abc import Collection, Iterable, Mapping

from tab_bench.data.metric_choice import ONE_MINUS_R2, RANKING_METRICS, MetricOption, builtin_fits, metrics_by_kind
from tab_bench.errors import InputError, some, unknown
from tab_bench.store.stored import Shape

# A model must not lose for lack of probabilities alone. So all are ranked by what the plainest one gives.
_WITHOUT_PROBABILITIES = {
    "labels": {"binary": "1-balanced_accuracy", "multiclass": "1-balanced_accuracy"},
    "margins": {"multiclass": "1-auc_ovr"},
}
_LAST_RESORT = {"binary": "class_error", "multiclass": "class_error"}  # a script may have stored nothing else

ShapesByAlg = Mapping[str, Collection[Shape]]


def choose_metrics(option: MetricOption, results: Mapping[str, ShapesByAlg]) -> tuple[dict[str, str], list[str]]:
    """Return a metric for each kind, and a note where the usual one had to give way. `results` are by kind."""
    from tab_models.metrics import metric_names, task_type_of

    held = {kind: _held(shape for shapes in by_alg.values() for shape in shapes) for kind, by_alg in results.items()}
    anywhere = set().union(*held.values())

    def fits(metric: str, kind: str) -> bool:
        if metric == ONE_MINUS_R2:
            return kind == "regression"
        if task_type_of(metric):
            return builtin_fits(metric, kind)
        if metric not in anywhere:
            raise unknown("metric", metric, sorted({*anywhere, *metric_names(), ONE_MINUS_R2}))
        return metric in held.get(kind, {metric})

    asked_for = metrics_by_kind(option, dict.fromkeys(RANKING_METRICS, ""), fits)
    chosen, notes = {}, []
    for kind, metric in asked_for.items():
        chosen[kind], note = (metric, None) if metric else default_metric(kind, results.get(kind, {}))
        if note:
            notes.append(note)
        if held.get(kind) and chosen[kind] not in held[kind]:
            raise InputError(
                f"no result on a {kind} task holds {chosen[kind]}. They have: {', '.join(sorted(held[kind]))}. "
                "Add it with `tab-bench rescore`."
            )
    return chosen, notes


def default_metric(kind: str, results: ShapesByAlg) -> tuple[str, str | None]:
    """Return the metric for these results on one kind of task, and why if it is not the usual one."""
    metric, reason = RANKING_METRICS[kind], None
    for output, metrics in _WITHOUT_PROBABILITIES.items():
        plain = [alg for alg, shapes in results.items() if _gives(output, shapes)]
        if plain and kind in metrics:
            metric, reason = metrics[kind], f"there are no probabilities from {some(plain)}"
            break
    lacking = [alg for alg, shapes in results.items() if any(metric not in _held([shape]) for shape in shapes)]
    if lacking and kind in _LAST_RESORT:
        metric, reason = _LAST_RESORT[kind], f"results of {some(lacking)} lack {metric}"
    return metric, reason and f"The {kind} tasks are ranked by {metric}, since {reason}."


def _gives(output: str, shapes: Iterable[Shape]) -> bool:
    return any(origin is not None and origin.output == output for _, origin, _ in shapes)


def _held(shapes: Iterable[Shape]) -> set[str]:
    layouts = {id(layout): layout for layout, _, _ in shapes}  # results share a few
    names = {key[4] for layout in layouts.values() for key in layout}
    return names | {ONE_MINUS_R2} if "nrmse" in names else names
