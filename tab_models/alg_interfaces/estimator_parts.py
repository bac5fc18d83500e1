"""Looking into an estimator: its parameters, the estimators in it, what it declares, and whether it was fitted."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from tab_models.errors import InputError

_USES_OF_A_FIT = ("predict", "predict_proba", "decision_function", "transform", "get_params")

_SKLEARN_SETTINGS = ("_sklearn_", "_skl_", "_metadata_request")  # from set_output() and its like


def constructor_defaults(cls: type) -> Mapping[str, Any]:
    """Return the named parameters of a class's constructor and of those that it passes `**kwargs` on to."""
    defaults: dict[str, Any] = {}
    for base in cls.__mro__[:-1]:
        init = vars(base).get("__init__")
        if not inspect.isfunction(init):
            continue
        parameters = _parameters(init)
        named = {p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        defaults = {**named, **defaults}
        if not any(p.kind == p.VAR_KEYWORD for p in parameters):
            break
    return defaults


def takes_any_argument(cls: type) -> bool:
    """Tell whether a constructor has `*args` or `**kwargs`."""
    code = getattr(inspect.getattr_static(cls, "__init__"), "__code__", None)
    return bool(code and code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS))


def declared_params(estimator: Any) -> dict[str, Any] | None:
    """Return what `get_params` says, or None for an object that does not keep scikit-learn's rules for it."""
    try:
        return dict(estimator.get_params(deep=False))
    except (AttributeError, TypeError):
        return None


def parts(value: Any) -> Iterator[Any]:
    """Yield an estimator, and then every estimator nested in it."""
    if isinstance(value, dict):  # a search's grid may hold whole estimators
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from parts(item)
    elif hasattr(value, "fit") and not isinstance(value, type):
        yield value
        yield from parts(declared_params(value))


def held_estimators(root: Any) -> Iterator[Any]:
    """Like `parts`, but also look where no parameter shows: into attributes, bound methods and closures."""
    waiting, seen = [root], {}
    while waiting:
        value = waiting.pop()
        if isinstance(value, str | int | float | None) or id(value) in seen:
            continue
        seen[id(value)] = value  # kept alive, so that no other object gets its id
        if _is_estimator(value):
            yield value
        waiting += _contents(value)


def steps(estimator: Any) -> list[Any]:
    """Return what the rows pass through, in order, looking into pipelines and parameter searches."""
    if isinstance(getattr(estimator, "steps", None), list):
        return [inner for _, step in estimator.steps if hasattr(step, "fit") for inner in steps(step)]
    if hasattr(estimator, "estimator") and hasattr(estimator, "cv"):
        return steps(estimator.estimator)
    return [estimator]


def tags(estimator: Any) -> Any:
    """Return scikit-learn's tags, or None."""
    if not (hasattr(estimator, "__sklearn_tags__") or hasattr(estimator, "_get_tags")):
        return None
    from sklearn import utils

    try:
        return utils.get_tags(estimator) if hasattr(utils, "get_tags") else _tags_before_1_6(estimator)
    except AttributeError:  # a pipeline that ends in a plain class, or a mixin without BaseEstimator
        return None


def _tags_before_1_6(estimator: Any) -> Any:
    """Return those that we use, in today's form. An algorithm's own environment may have such a scikit-learn."""
    old = estimator._get_tags()
    return SimpleNamespace(
        estimator_type=getattr(estimator, "_estimator_type", None),
        input_tags=SimpleNamespace(allow_nan=old["allow_nan"]),
        target_tags=SimpleNamespace(required=old["requires_y"]),
    )


def estimator_type(estimator: Any) -> str | None:
    declared = tags(estimator)
    return declared.estimator_type if declared else getattr(estimator, "_estimator_type", None)


def library_of(part: Any) -> str:
    return type(part).__module__.partition(".")[0]


def is_search(part: Any) -> bool:
    return library_of(part) == "sklearn" and type(part).__name__.endswith("SearchCV")


def is_catboost(part: Any) -> bool:
    """Its estimators take any of its parameters, and list only those that were set."""
    return any(base.__module__ == "catboost.core" for base in type(part).__mro__)


def unfitted_copy(estimator: Any) -> Any:
    """Copy an estimator. `clone` is kept for fitted ones, since it loses or refuses what bends its rules."""

    def is_fitted(part: Any) -> bool:
        if is_catboost(part):
            return part.is_fitted()
        if library_of(part) == "xgboost":  # its regressors learn no attribute that ends in _
            return part.__sklearn_is_fitted__()
        learned = set(filter(_is_learned_name, getattr(part, "__dict__", ())))
        return bool(learned - constructor_defaults(type(part)).keys())

    if declared_params(estimator) is None or not any(map(is_fitted, parts(estimator))):
        return copy.deepcopy(estimator)
    from sklearn.base import clone

    return clone(estimator)


def require_fresh_start(estimator: Any) -> None:
    """Raise `InputError` unless the copy that each job fits has learned nothing yet."""
    try:
        copied = unfitted_copy(estimator)
    except Exception as error:
        raise InputError(
            f"it was fitted beforehand, and cannot be cloned ({type(error).__name__}: {error}). Give an unfitted one."
        ) from error
    for part in held_estimators(copied):
        sign = _sign_of_earlier_fit(part)
        if sign:
            raise InputError(
                f"{sign}. What was fitted beforehand may have seen the test rows. Give an unfitted model, "
                "with all its settings as arguments of its constructor."
            )


@lru_cache
def _parameters(method: FunctionType) -> list[inspect.Parameter]:
    return list(inspect.signature(method).parameters.values())[1:]


def _is_estimator(value: Any) -> bool:
    if isinstance(value, type) or inspect.ismodule(value):
        return False
    return hasattr(value, "fit") and any(hasattr(type(value), name) for name in _USES_OF_A_FIT)


def _contents(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__self__]
    if inspect.isfunction(value):
        with suppress(ValueError):  # a variable of its closure has no value yet
            used = inspect.getclosurevars(value)
            used_globals = [item for item in used.globals.values() if _is_estimator(item)]
            return [*used.nonlocals.values(), *used_globals, value.__defaults__]
    return list(getattr(value, "__dict__", {}).values()) if _is_estimator(value) else []


def _sign_of_earlier_fit(part: Any) -> str | None:
    name = type(part).__name__
    if any(base.__name__ == "FrozenEstimator" for base in type(part).__mro__):
        return "a FrozenEstimator is never fitted again"
    params = declared_params(part) or {}
    if params.get("prefit") is True:
        return f"{name} has prefit=True"
    if isinstance(params.get("cv"), str) and params["cv"] == "prefit":
        return f"{name} has cv='prefit'"
    if is_catboost(part):
        return f"{name} is fitted already" if part.is_fitted() else None
    learned = _learned_attributes(part)
    return f"{name} holds {learned[0]!r}, which a new {name} does not" if learned else None


def _learned_attributes(part: Any) -> list[str]:
    """Return the attributes that seem to come from a fit. A single number or word may be a setting, and passes."""
    arguments = {*constructor_defaults(type(part)), *(declared_params(part) or ())}
    filled = {
        name: value
        for name, value in getattr(part, "__dict__", {}).items()
        if name not in arguments and not name.startswith(_SKLEARN_SETTINGS) and not _is_blank(value)
    }
    marked = list(filter(_is_learned_name, filled))
    compound = [name for name, value in filled.items() if not np.isscalar(value) and not inspect.isroutine(value)]
    if library_of(part) == "sklearn":
        return marked
    if not marked and not compound:
        return []
    new = _made_anew(part)
    if new is None:
        return [name for name in marked if not _is_set_by_constructor(type(part), name)]
    anew, once_more = vars(new), vars(_made_anew(part))
    return [
        name
        for name in (*marked, *compound)
        if _is_blank(anew.get(name)) or _has_left_its_start(filled[name], anew[name], once_more.get(name))
    ]


def _is_learned_name(name: str) -> bool:
    """scikit-learn's rule for what a fit sets."""
    return name.endswith("_") and not name.startswith("_")


def _is_blank(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.size == 0 or (value.dtype.kind in "biuf" and not value.any())
    with suppress(TypeError, AttributeError):  # it has no length, or none before its fit
        return len(value) == 0
    return value is None or value is False


def _has_left_its_start(weights: Any, start: Any, other_start: Any) -> bool:
    """Weights that start at random cannot be told from trained ones."""
    if not isinstance(start, np.ndarray):
        return False
    return np.array_equal(start, other_start) and not np.array_equal(start, weights)


def _made_anew(part: Any) -> Any:
    """Call the constructor with the arguments that `part` has. Return None if those cannot be known."""
    if takes_any_argument(type(part)):
        return None
    attributes, arguments = vars(part), {}
    for name in constructor_defaults(type(part)):
        kept_as = name if name in attributes else f"_{name}"
        if kept_as not in attributes:
            return None
        arguments[name] = attributes[kept_as]
    try:
        return type(part)(**arguments)
    except Exception:  # it keeps an argument in another form than it takes
        return None


def _is_set_by_constructor(cls: type, attribute: str) -> bool:
    constructors = (vars(base).get("__init__") for base in cls.__mro__)
    return any(attribute in init.__code__.co_names for init in constructors if inspect.isfunction(init))
