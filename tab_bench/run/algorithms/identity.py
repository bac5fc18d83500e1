"""What makes an algorithm this one and no other: its class and parameters, as flat plain data."""

import dataclasses
import enum
import functools
import inspect
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tab_bench.errors import InputError
from tab_bench.fileio.store_files import canonical, digest
from tab_bench.run.algorithms.ownership import is_outside_environment, is_own_module
from tab_models.alg_interfaces.builtin import BuiltinModel
from tab_models.alg_interfaces.estimator_interface import EstimatorInterface
from tab_models.alg_interfaces.estimator_parts import constructor_defaults, declared_params, takes_any_argument
from tab_models.alg_interfaces.fitted_estimator import THREAD_PARAMS
from tab_models.registry import BUILTIN_MODELS

_WITHOUT_EFFECT = {*THREAD_PARAMS, "verbose", "verbosity", "silent", "device"}
_MAX_DEPTH = 50
_MAX_LISTED = 100  # a longer list or array is described by its digest


class Description:
    """Describes a model. Nested estimators give keys such as `steps.scale.with_mean`.

    `params` holds what differs from the defaults, and only that enters the fingerprint, so a new option in a library
    invalidates nothing. `defaults` holds the rest, so that a default that changes is noticed.
    """

    def __init__(self, model: object, given: Mapping[str, Any]) -> None:
        self.params: dict[str, Any] = {}
        self.defaults: dict[str, Any] = {}
        self.code: list[Any] = [type(model)]  # every class and function that the model is made of
        self.state: dict[str, str] = {}  # attributes that are no arguments; they count as the user's source
        self.library_state: dict[str, str] = {}  # the same, of packages that were installed with `pip --target`
        self._open: list[int] = []
        if isinstance(model, BuiltinModel):
            self._describe_builtin(model)
            return
        subject = model.estimator if isinstance(model, EstimatorInterface) else model
        self.name = self._name(type(subject))
        self._add_params(subject, "", given)
        if isinstance(model, EstimatorInterface) and model.input != "auto":
            self.params["(input)"] = model.input

    def _describe_builtin(self, model: BuiltinModel) -> None:
        self.name = next((name for name, cls in BUILTIN_MODELS.items() if cls is type(model)), self._name(type(model)))
        for name, value in model.overrides().items():
            if name not in _WITHOUT_EFFECT:
                self.params[name] = self._value(value, name)
        for task_type, preset in model.presets.items():
            for name, value in preset.items():
                shared = all(other.get(name) == value for other in model.presets.values())
                if name not in self.params:
                    self.defaults[name if shared else f"{name} ({task_type})"] = value

    def _add_params(self, subject: Any, prefix: str, given: Mapping[str, Any]) -> None:
        defaults = _defaults(type(subject))
        params = _params(subject, given)
        if is_outside_environment(type(subject).__module__):
            state = self.state if is_own_module(type(subject).__module__) else self.library_state
            for name, value in getattr(subject, "__dict__", {}).items():
                if name not in params and not name.endswith("_") and isinstance(value, int | float | str):
                    state[prefix + name] = repr(value)
        for name, value in params.items():
            if name not in _WITHOUT_EFFECT:
                key = prefix + name
                described = self._value(value, key)
                is_default = name in defaults and (value is defaults[name] or _same_literal(described, defaults[name]))
                (self.defaults if is_default else self.params)[key] = described

    def _value(self, value: Any, key: str) -> Any:
        """Return plain data for a value. An object gives its class's name, and its parameters go under `key`."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, enum.Enum):
            return str(value)
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else str(value)
        if id(value) in self._open:
            return "(itself)"
        if len(self._open) > _MAX_DEPTH:
            raise InputError(f"the parameter {key.partition('.')[0]!r} is nested over {_MAX_DEPTH} levels deep.")
        self._open.append(id(value))
        described = self._compound(value, key)
        self._open.pop()
        return described

    def _compound(self, value: Any, key: str) -> Any:
        if isinstance(value, functools.partial):
            value = {"function": value.func, "args": value.args, **value.keywords}
        if isinstance(value, Mapping):
            return {str(name): self._value(item, f"{key}.{name}") for name, item in value.items()}
        if isinstance(value, set | frozenset):
            return sorted((self._value(item, key) for item in value), key=canonical)
        if isinstance(value, list | tuple):
            is_step = len(value) > 1 and isinstance(value[0], str)  # a pipeline's (name, estimator)
            keys = (
                [f"{key.rpartition('.')[0]}.{value[0]}"] * len(value) if is_step and hasattr(value[1], "fit") else None
            )
            items = [self._value(item, keys[i] if keys else f"{key}.{i}") for i, item in enumerate(value)]
            return items if len(items) <= _MAX_LISTED else f"list {digest(canonical(items).encode())}"
        if isinstance(value, type) or inspect.isroutine(value) or isinstance(value, np.ufunc):
            return self._function(value, key)
        if isinstance(value, np.random.RandomState):
            return self._value(value.get_state(legacy=False), key)
        if isinstance(value, np.random.Generator):
            return self._value(value.bit_generator.state, key)
        if hasattr(value, "__array__"):
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            is_listed = array.size <= _MAX_LISTED or array.dtype == object
            return self._value(array.tolist(), key) if is_listed else f"array {array.shape} {digest(array.tobytes())}"
        if inspect.ismodule(value) or not hasattr(value, "__dict__"):
            return getattr(value, "__name__", None) or re.sub(r" at 0x[0-9a-f]+", "", repr(value))
        self._add_params(value, f"{key}.", {})
        return self._name(type(value))

    def _function(self, function: Any, key: str) -> str:
        if inspect.isfunction(function) and is_outside_environment(function.__module__):
            bound = dict(inspect.getclosurevars(function).nonlocals)
            if function.__name__ == "<lambda>" and function.__defaults__:  # as in `lambda x, p=p: x**p`
                bound["defaults"] = function.__defaults__
            for name, value in bound.items():
                self.params[f"{key}.{name}"] = self._value(value, f"{key}.{name}")
        if inspect.ismethod(function):
            self.params[f"{key}.self"] = self._value(function.__self__, f"{key}.self")
        return self._name(function)

    def _name(self, code: Any) -> str:
        self.code.append(code)
        module = getattr(code, "__module__", None) or ""
        # Libraries move classes between private modules, so only the package counts.
        return f"{module if is_outside_environment(module) else module.partition('.')[0]}:{code.__name__}"


def _defaults(cls: type) -> dict[str, Any]:
    return {name: value for name, value in constructor_defaults(cls).items() if value is not inspect.Parameter.empty}


def _params(subject: Any, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the arguments that an object was made with, as far as they can be known."""
    cls, attributes = type(subject), getattr(subject, "__dict__", {})
    names, own = constructor_defaults(cls), is_outside_environment(cls.__module__)
    declared, takes_more = declared_params(subject), takes_any_argument(cls)
    if declared is not None and not (own and takes_more):
        return declared
    if dataclasses.is_dataclass(subject):
        return {field.name: getattr(subject, field.name) for field in dataclasses.fields(subject) if field.init}
    if given:
        return {**_defaults(cls), **(declared or {}), **given}
    if not takes_more and all(name in attributes for name in names) and (names or own):
        return {name: attributes[name] for name in names}
    # The arguments are kept under other names. A library's private attributes are caches, but the user's may count.
    return {
        name: value
        for name, value in attributes.items()
        if name.removeprefix("_") in names or (not name.endswith("_") and (own or name[0] != "_"))
    }


def _same_literal(described: Any, default: Any) -> bool:
    """Compare by JSON, since scikit-learn tells 1 from 1.0 and from True."""
    try:
        return canonical(described) == canonical(default)
    except TypeError:
        return False
