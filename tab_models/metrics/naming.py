"""What users may give as a metric: one of our names, one of scikit-learn's, `module:function`, or a callable.

Only what a user has typed or passed may come here, never a name from a store or a file of results.
scikit-learn is imported late, since most commands name no scorer.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from inspect import Parameter
from typing import Any

from tab_models.data.schema import KINDS, TaskType
from tab_models.errors import InputError, unknown
from tab_models.metrics import metric_names, task_type_of
from tab_models.metrics.measure import Measure, Response, Scorer, parameters_of

_BINARY, _CLASSES, _VALUES = KINDS[:1], KINDS[:2], KINDS[2:]

# The scorers that are built in under another name. Every run stores these.
_ALIASES = {
    "accuracy": "class_error",
    "balanced_accuracy": "1-balanced_accuracy",
    "matthews_corrcoef": "1-mcc",
    "roc_auc": "1-auc_ovr",
    "roc_auc_ovr": "1-auc_ovr",
    "roc_auc_ovo": "1-auc_ovo",
    "r2": "1-r2",
    "neg_root_mean_squared_error": "rmse",
    "neg_mean_absolute_error": "mae",
    "neg_max_error": "max_error",
}
_WITHOUT_A_BEST = ("mutual_info_score", "positive_likelihood_ratio")  # every other score is 1 at best
_LIKELIHOOD_RATIOS = ("positive_likelihood_ratio", "negative_likelihood_ratio")
_RESPONSE_BY_PARAMETER: dict[str, Response] = {
    "y_score": "either",
    "y_proba": "predict_proba",
    "y_prob": "predict_proba",
    "pred_decision": "decision_function",
}


def as_metric(given: Any, name: str | None = None) -> str:
    """Return a checked name, which is a `Measure` unless the metric is built in. `name` is the user's for it."""
    if isinstance(given, Measure):
        return Measure(replace(given.scorer, name=name)) if name and not given.scorer.is_standard else given
    if callable(given):
        return _of_callable(given, name)
    if not isinstance(given, str):
        raise InputError(f"a metric is a name or a function, or one for each task type, not {repr(given)[:60]}.")
    if ":" in given:
        from tab_models.registry import import_named

        function = import_named(given, "function")
        if not callable(function):
            raise InputError(f"the metric {given} is a {type(function).__name__}, and no function.")
        module, _, attribute = given.partition(":")
        return _of_callable(function, name, f"{module}.{attribute}")
    if not is_known(given):
        raise unknown("metric", given, known_names())
    return given if given in _ALIASES or task_type_of(given) else Measure(_standard_scorers()[given])


def for_kind(metric: str, kind: str) -> str | None:
    """Return what `as_metric` gave as the metric of a binary, multiclass or regression task, if it fits."""
    if isinstance(metric, Measure):
        return metric if kind in metric.scorer.kinds else None
    if metric == "roc_auc" and kind != "binary":
        return None
    ours = _ALIASES.get(metric, metric)
    return ours if (task_type_of(ours) == TaskType.REGRESSION) == (kind == "regression") else None


def is_known(name: str) -> bool:
    """Tell whether this is one of our names or of scikit-learn's."""
    return bool(task_type_of(name)) or name in _ALIASES or name in _standard_scorers()


def known_names() -> list[str]:
    from sklearn.metrics import get_scorer_names

    return [*metric_names(), *get_scorer_names()]


@cache
def _standard_scorers() -> dict[str, Scorer]:
    """Each is listed under scikit-learn's name, and under that of its error."""
    from sklearn.metrics import get_scorer, get_scorer_names

    scorers = {}
    for name in set(get_scorer_names()) - _ALIASES.keys():
        scorer = _of_scorer(get_scorer(name), name)
        if not scorer.higher_is_better:
            label = name.removeprefix("neg_")
        else:
            label = f"neg_{name}" if name in _WITHOUT_A_BEST else f"1-{name}"
        is_ratio = name.endswith(_LIKELIHOOD_RATIOS)
        scorers[name] = scorers[label] = replace(
            scorer,
            name=label,
            is_standard=True,
            kinds=_BINARY if is_ratio else scorer.kinds,
            uses_positive=is_ratio or (scorer.uses_positive and "brier" not in name),
        )
    return scorers


def _of_callable(given: Callable[..., Any], name: str | None, full_name: str | None = None) -> str:
    is_scorer = hasattr(given, "_score_func")  # from make_scorer
    scorer = _of_scorer(given, "") if is_scorer else _of_function(given)
    standard = None if name else _standard_name_of(scorer)
    if standard:
        return as_metric(standard)
    if name is None:
        function = scorer.function
        own_name = getattr(function, "__name__", type(function).__name__).replace("<lambda>", "own_metric")
        module = "sklearn.metrics" if _is_sklearns(function) else getattr(function, "__module__", None) or "__main__"
        full_name = full_name or f"{module}.{own_name}"
        name = full_name.rpartition(".")[2]
        if is_known(name) or is_known(f"1-{name}"):  # it must not pass for that metric
            name = full_name
    return Measure(replace(scorer, name=name))


def _of_scorer(scorer: Any, name: str) -> Scorer:
    """A scorer's parts are private, but its call would need an estimator, and would hide the positive class."""
    methods = scorer._response_method
    methods = [methods] if isinstance(methods, str) else list(methods or ["predict"])
    response: Any = "either" if {"decision_function", "predict_proba"} <= {*methods} else methods[0]
    function, options = _unwrapped(scorer._score_func)
    return _described(name, function, options | scorer._kwargs, response, higher_is_better=scorer._sign > 0)


def _of_function(given: Callable[..., Any]) -> Scorer:
    function, options = _unwrapped(given)
    if not _is_sklearns(function):
        return _described("", function, options, "plain")
    # scikit-learn's own take what their second parameter is called.
    responses = [_RESPONSE_BY_PARAMETER[name] for name in parameters_of(function) if name in _RESPONSE_BY_PARAMETER]
    return _described("", function, options, responses[0] if responses else "predict")


def _unwrapped(given: Callable[..., Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    return (given.func, given.keywords) if isinstance(given, partial) and not given.args else (given, {})


def _described(
    name: str,
    function: Callable[..., Any],
    options: Mapping[str, Any],
    response: Response,
    higher_is_better: bool | None = None,
) -> Scorer:
    defaults = {parameter.name: parameter.default for parameter in parameters_of(function).values()}
    leaves_positive_open = "pos_label" in defaults and "pos_label" not in options
    if _is_sklearns(function):
        kinds = _kinds_of(function, {**defaults, **options})
        uses_positive = leaves_positive_open and options.get("average", "binary") == "binary"
    else:
        kinds = KINDS if response in ("plain", "predict") else _CLASSES
        uses_positive = leaves_positive_open and defaults["pos_label"] is Parameter.empty
    return Scorer(
        name=name,
        function=function,
        options=dict(options),
        response=response,
        higher_is_better=higher_is_better,
        kinds=kinds,
        uses_positive=uses_positive,
    )


def _kinds_of(function: Callable[..., Any], settings: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the kinds of task that a function of scikit-learn's takes with these settings."""
    if function.__module__.endswith("_regression"):
        return _VALUES
    if settings.get("average") == "samples":  # for several labels to a row
        return ()
    if settings.get("average") == "binary" or settings.get("multi_class") == "raise":
        return _BINARY
    return ("multiclass",) if function.__name__ == "top_k_accuracy_score" else _CLASSES


def _standard_name_of(scorer: Scorer) -> str | None:
    """Return the name of the scorer that calls this very function, such as `f1` for `f1_score`."""
    if not _is_sklearns(scorer.function):
        return None
    from sklearn.metrics import get_scorer, get_scorer_names

    def settings(of: Scorer) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in of.parameters.items()} | dict(of.options)

    for name in get_scorer_names():
        standard = _of_scorer(get_scorer(name), name)
        is_alike = (scorer.higher_is_better, scorer.response) == (standard.higher_is_better, standard.response)
        is_alike |= scorer.higher_is_better is None  # a bare function leaves both open
        if standard.function is scorer.function and is_alike and repr(settings(standard)) == repr(settings(scorer)):
            return str(name)
    return None


def _is_sklearns(function: Callable[..., Any]) -> bool:
    return (getattr(function, "__module__", None) or "").startswith("sklearn.metrics")
