"""Conditions on triplets, as numpy expressions over the labels of A, B and X."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tab_bench.abx.items import Items
from tab_bench.errors import InputError, unknown


def identifier(label: str) -> str:
    """Return the name of a label in code, such as `prev_phone`."""
    return re.sub(r"\W", "_", label)


class Constraint:
    """An expression such as `accent_a != accent_x`, or a function whose parameters have such names."""

    def __init__(self, rule: str | Callable[..., Any], items: Items) -> None:
        self._text = repr(rule) if isinstance(rule, str) else getattr(rule, "__name__", "function")
        variables = {f"{identifier(name)}_{role}": (name, role) for name in items.names for role in "abx"}
        if isinstance(rule, str):
            try:
                code = compile(rule.strip(), "<constraint>", "eval")
            except SyntaxError as error:
                raise InputError(f"the constraint {self._text} is no Python expression ({error.msg}).") from None
            self._function: Callable[..., Any] = lambda **values: eval(code, {"np": np, **values})
            names = [name for name in code.co_names if name in variables or re.search(r"_[abxABX]$", name)]
        else:
            self._function, names = rule, list(inspect.signature(rule).parameters)
        for name in names:
            if name not in variables:
                raise unknown("name", name, variables, where=f"in the constraint {self._text}")
        self._variables = {name: variables[name] for name in names}
        self.columns = list(dict.fromkeys(column for column, _ in self._variables.values()))
        labels = {name: items.labels[name] for name in self.columns}
        self._values = {name: np.array(label.levels.tolist())[label.codes] for name, label in labels.items()}

    @classmethod
    def all_different(cls, column: str, items: Items) -> "Constraint":
        a, b, x = (f"{identifier(column)}_{role}" for role in "abx")
        constraint = cls.__new__(cls)
        constraint._text, constraint.columns = f"all_different({column})", [column]
        constraint._function = lambda **v: (v[a] != v[b]) & (v[a] != v[x]) & (v[b] != v[x])
        constraint._variables = {a: (column, "a"), b: (column, "b"), x: (column, "x")}
        constraint._values = {column: items.labels[column].codes}
        return constraint

    def allows(self, members: Mapping[str, np.ndarray]) -> np.ndarray:
        """Take the items of `a`, `b` and `x`, each along an axis of its own, and return what broadcasts with them."""
        values = {name: self._values[column][members[role]] for name, (column, role) in self._variables.items()}
        try:
            allowed = np.asarray(self._function(**values))
            np.broadcast_shapes(allowed.shape, *(items.shape for items in members.values()))
        except Exception as error:
            advice = " Join comparisons as in (p) & (q), (p) | (q) and ~(p)." if "truth value" in str(error) else ""
            raise InputError(f"the constraint {self._text} failed: {type(error).__name__}: {error}.{advice}") from error
        if allowed.dtype != bool:
            raise InputError(f"the constraint {self._text} must give true or false, not {allowed.dtype}.")
        return allowed
