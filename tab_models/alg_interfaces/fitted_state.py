"""Refusing an estimator that would bring an earlier fit into a job. It may have seen the test rows."""

import inspect
from contextlib import suppress
from typing import Any

import numpy as np

from tab_models.alg_interfaces.estimator_parts import (
    constructor_defaults,
    declared_params,
    held_estimators,
    is_catboost,
    takes_any_argument,
    unfitted_copy,
)
from tab_models.errors import InputError

_SKLEARN_SETTINGS = ("_sklearn_", "_skl_", "_metadata_request")  # from set_output() and its like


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
    marked = [name for name in filled if name.endswith("_") and not name.startswith("_")]  # scikit-learn's rule
    compound = [name for name, value in filled.items() if not np.isscalar(value) and not inspect.isroutine(value)]
    if type(part).__module__.startswith("sklearn."):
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
