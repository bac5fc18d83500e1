"""From a model's name, or `module:Class`, and its parameters to an `AlgInterface`."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Mapping
from typing import Any

from tab_models.alg_interfaces import (
    builtin,
    catboost_interface,
    lightgbm_interface,
    nn_interface,
    sklearn_interface,
    xgboost_interface,
)
from tab_models.alg_interfaces.alg_interfaces import AlgInterface
from tab_models.alg_interfaces.boosting import Booster
from tab_models.alg_interfaces.builtin import BuiltinModel, for_type
from tab_models.alg_interfaces.estimator_interface import INPUTS, EstimatorInterface
from tab_models.alg_interfaces.estimator_parts import constructor_defaults, estimator_type, library_of
from tab_models.alg_interfaces.pair import Pair
from tab_models.data.schema import TASK_TYPES
from tab_models.errors import EXTRAS, InputError, about, missing_extra, unknown

# Every class in these modules that has a `name` is a built-in model.
_MODULES = (builtin, sklearn_interface, lightgbm_interface, xgboost_interface, catboost_interface, nn_interface)
BUILTIN_MODELS: dict[str, type[BuiltinModel]] = {
    cls.name: cls
    for module in _MODULES
    for cls in vars(module).values()
    if isinstance(cls, type) and issubclass(cls, BuiltinModel) and "name" in vars(cls)
}
# These libraries' estimators take any keyword, so their constructors catch no misspelling.
_OPEN_CONSTRUCTORS: dict[str, Booster] = {
    "lightgbm": lightgbm_interface.LightGBM(),
    "xgboost": xgboost_interface.XGBoost(),
}


def is_installed(name: str) -> bool:
    """Tell whether the library behind a built-in model is there."""
    return all(importlib.util.find_spec(library.partition(".")[0]) for library in BUILTIN_MODELS[name].libraries)


def make_model(model: Any, params: Mapping[str, Any], input: str = "auto") -> AlgInterface:
    return as_model(instantiate(model, params), input)


def instantiate(model: Any, params: Mapping[str, Any]) -> Any:
    """Build what a built-in name, `module:Class`, a class, a function that returns one, or an instance stands for.

    A mapping has one of those for each type of task, and gives a mapping.
    """
    if isinstance(model, Mapping):
        return _instantiate_pair(model, params)
    if isinstance(model, str):
        if ":" not in model:
            return _builtin(model, params)
        model = import_named(model)
    if isinstance(model, type) or (callable(model) and not hasattr(model, "fit")):
        return _call(model, params)
    return _with_params(model, params) if params else model


def as_model(model: Any, input: str) -> AlgInterface:
    """Wrap an estimator, and pass on what is an `AlgInterface` already."""
    if input not in INPUTS:
        raise unknown("input", input, INPUTS)
    if isinstance(model, Mapping):
        return Pair({task_type: as_model(member, input) for task_type, member in model.items()})
    if isinstance(model, AlgInterface):
        if input != "auto":
            raise InputError("input is for scikit-learn estimators. This model does its own preprocessing.")
        return model
    # Some meta-estimators show their predict() only once they are fitted.
    predicts = hasattr(model, "predict") or hasattr(model, "predict_proba") or estimator_type(model)
    if not (hasattr(model, "fit") and predicts):
        raise InputError(f"{type(model).__name__} is no model: it needs fit(), and predict() or predict_proba().")
    booster = _OPEN_CONSTRUCTORS.get(library_of(model))
    if booster:
        for name in model.get_params().keys() - constructor_defaults(type(model)).keys():
            booster.fixed_name(name)  # raises for an unknown one
    return EstimatorInterface(model, input)


def import_named(target: str, kind: str = "class") -> Any:
    """Return what `module:name` stands for."""
    module_name, _, attributes = target.partition(":")
    earlier_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # nothing goes beside the user's module
    try:
        found = importlib.import_module(module_name)
    except SystemExit as error:
        raise InputError(
            f"importing {module_name!r} ends the program. Put its script part under a main guard."
        ) from error
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in EXTRAS:
            raise missing_extra("this model", error.name) from error
        raise InputError(f"cannot import {module_name!r}: {type(error).__name__}: {error}") from error
    finally:
        sys.dont_write_bytecode = earlier_setting
    for name in attributes.split("."):
        if not hasattr(found, name):
            public = [other for other in dir(found) if not other.startswith("_")]
            raise unknown(kind, name, public, where=f"in {module_name}")
        found = getattr(found, name)
    return found


def _instantiate_pair(models: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    if not models:
        raise InputError("the model is empty. Give one for classification, for regression, or for each.")
    made = {}
    for task_type, model in models.items():
        if task_type not in TASK_TYPES:
            raise unknown("key", task_type, TASK_TYPES, where="under model")
        with about(task_type):
            made[task_type] = instantiate(model, {name: for_type(value, task_type) for name, value in params.items()})
    return dict(sorted(made.items()))


def _builtin(name: str, params: Mapping[str, Any]) -> BuiltinModel:
    if name not in BUILTIN_MODELS:
        raise InputError(f"{unknown('model', name, BUILTIN_MODELS)} Name your own as module:Class.")
    if not is_installed(name):
        raise missing_extra("this model", BUILTIN_MODELS[name].libraries[0])
    return BUILTIN_MODELS[name](dict(params))


def _call(factory: Any, params: Mapping[str, Any]) -> Any:
    parameters = inspect.signature(factory).parameters
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in params:
            if name not in parameters:
                raise unknown("parameter", name, parameters)
    try:
        return factory(**params)
    except Exception as error:
        raise InputError(f"cannot make the model: {type(error).__name__}: {error}") from error


def _with_params(estimator: Any, params: Mapping[str, Any]) -> Any:
    from sklearn.base import clone

    if not hasattr(estimator, "set_params"):
        raise InputError(f"this {type(estimator).__name__} has no set_params(). Name its class to give it params.")
    known = estimator.get_params(deep=True)
    for name in params:
        if name not in known:
            raise unknown("parameter", name, known)
    return clone(estimator).set_params(**params)
