"""Filters and regressors: a user's own code, in which each label's name stands for a list of values.

Regressors are the labels that are kept for each triplet. Triplets of a block that agree in all of them form a cell.
"""

import ast
import dis
import inspect
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from tab_bench.abx.items import Column, Items, Texts
from tab_bench.abx.task import identifier
from tab_bench.errors import InputError, about, unknown
from tab_bench.fileio.user_files import read_text

Code = str | os.PathLike[str] | Callable[..., Any]

A, B, X = range(3)


class Expression:
    """Source whose last statement is an expression, a `.py` file of that, or a function with such parameters."""

    def __init__(self, kind: str, code: Code, items: Items, on: str, by: Sequence[str], across: Sequence[str]) -> None:
        known: dict[str, tuple[str, int | None]] = {name: (name, None) for name in items.names}
        known.update(_suffixed_names(items, on, across))
        self._known = {identifier(name): meaning for name, meaning in known.items()}
        self._items = items
        if callable(code):
            self.subject = f"the {kind} {getattr(code, '__name__', 'function')}"
            self._function, parameters = code, inspect.signature(code).parameters.values()
            names = [p.name for p in parameters if p.default is p.empty or p.name in self._known]
            for name in names:
                if name not in self._known:
                    raise unknown("name", name, self._known, where=f"in {self.subject}")
        else:
            self.subject = f"the {kind} {os.fspath(code)!r}"
            with about(self.subject):
                self._function, names = _compiled(os.fspath(code))
        self._variables = {name: self._known[name] for name in names if name in self._known}
        self.columns = [column for column, _ in self._variables.values()]
        self.is_on_triplets = any(member is not None for _, member in self._variables.values())
        # All three members share a `by` label, so only that needs no suffix beside names that have one.
        self.bare = [column for column, member in self._variables.values() if member is None and column not in by]
        if self.is_on_triplets and self.bare:
            raise InputError(f"{self.subject} mixes {self.bare[0]!r} with names that end in _A, _B or _X. Add one.")

    def values(self, members: np.ndarray) -> list[Any]:
        """Return a value for each row of items, which are A, B and X, or one item."""
        lists = {
            name: self._items.labels[column].values(members[:, member or A]).tolist()
            for name, (column, member) in self._variables.items()
        }
        try:
            found = self._function(**lists)
            found = found.tolist() if isinstance(found, np.ndarray) else found
            found = list(found) if hasattr(found, "__iter__") and not isinstance(found, str) else None
        except NameError as error:
            raise unknown("name", error.name, self._known, where=f"in {self.subject}") from None
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.subject} failed: {type(error).__name__}: {error}") from error
        if found is None or len(found) != len(members):
            raise InputError(
                f"{self.subject} must give one value for each candidate. Each name stands for a list, as in "
                "[a == b for a, b in zip(speed_A, speed_B)]."
            )
        return found

    def passes(self, members: np.ndarray) -> np.ndarray:
        found = self.values(members)
        other_types = set(map(type, found)) - {bool, np.bool_, int}
        if other_types:
            raise InputError(f"{self.subject} must give true or false, not {other_types.pop().__name__}.")
        return np.array(found, bool)


class Levels:
    """Numbers values as they turn up, and sorts them in the end."""

    def __init__(self) -> None:
        self._numbers: dict[Any, int] = {}

    def number(self, values: Sequence[Any]) -> np.ndarray:
        return np.array([self._numbers.setdefault(value, len(self._numbers)) for value in values], np.int64)

    def column(self) -> Column:
        """Return the sorted values, and the position of each number among them."""
        if all(isinstance(value, int | float) and not isinstance(value, bool) for value in self._numbers):
            levels, codes = np.unique(list(self._numbers), return_inverse=True)
            return Column(levels.astype(object), codes)
        return Column.of(Texts.of([str(value) or "''" for value in self._numbers]), typed=False)


class Regressors:
    """The on and across labels of both sides, and the `extra` ones: names such as `speed_X`, or code."""

    def __init__(self, items: Items, on: str, by: Sequence[str], across: Sequence[str], extra: Sequence[Code]) -> None:
        self._items, self._on, self._across = items, on, across
        self._expressions: dict[str, tuple[Expression, Levels]] = {}
        known = _suffixed_names(items, on, across)
        usual = [f"{name}_{suffix}" for name in (on, *across) for suffix in "12"]
        self._labels = {name: known[name] for name in usual}
        for code in extra:
            if isinstance(code, str) and code.removeprefix("#") in known:
                name = code.removeprefix("#")
                self._labels[name] = known[name]
            elif isinstance(code, str) and code in items.labels:
                raise InputError(f"the regressor {code!r} needs an ending that says whose it is: _A, _B or _X.")
            elif isinstance(code, str) and re.fullmatch(r"#?[\w-]+", code):
                raise unknown("regressor", code, known)
            else:
                expression = Expression("regressor", code, items, on, by, across)
                if expression.bare:
                    raise InputError(f"in {expression.subject}, {expression.bare[0]!r} needs the ending _A, _B or _X.")
                self._expressions[f"regressor_{len(self._expressions) + 1}"] = expression, Levels()
        self._extra = [name for name in self._labels if name not in usual]
        self.splits_cells = bool(self._extra or self._expressions)
        self.columns = [column for column, _ in self._labels.values()]
        self.columns += [column for expression, _ in self._expressions.values() for column in expression.columns]

    def names(self, layout: str) -> list[str]:
        """Return the columns in the order that ABXpy gives them under this layout."""
        a, b, x = ([name for name in self._extra if self._labels[name][1] == member] for member in (A, B, X))
        across_1, across_2 = ([f"{name}_{suffix}" for name in self._across] for suffix in "12")
        first = [f"{self._on}_1", *across_1] if layout == "flat" else [*across_1, f"{self._on}_1"]
        return [*first, *a, *b, f"{self._on}_2", *x, *across_2, *self._expressions]

    def most_levels(self) -> int:
        return 2**32 - 1 if self._expressions else max(len(self.column(name).levels) for name in self._labels)

    def numbers(self, name: str, triplets: np.ndarray) -> np.ndarray:
        """Return a number for this regressor's value in each of the (triplets, 3) items."""
        if name in self._labels:
            column, member = self._labels[name]
            return self._items.labels[column].codes[triplets[:, member]]
        expression, levels = self._expressions[name]
        return levels.number([_plain(value) for value in expression.values(triplets)])

    def column(self, name: str) -> Column:
        """Return a regressor's levels, and the level of each number that `numbers` has given."""
        if name in self._expressions:
            return self._expressions[name][1].column()
        levels = self._items.labels[self._labels[name][0]].levels
        return Column(levels, np.arange(len(levels)))


def _suffixed_names(items: Items, on: str, across: Sequence[str]) -> dict[str, tuple[str, int]]:
    """Return the label and the member of the triplet for names such as `phone_A`."""
    members = {name: {"A": A, "B": B, "X": X} for name in items.names}
    members[on] |= {"1": A, "AX": A, "2": B}
    for name in across:
        members[name] |= {"1": A, "AB": A, "2": X}
    return {f"{name}_{suffix}": (name, member) for name in members for suffix, member in members[name].items()}


def _compiled(source: str) -> tuple[Callable[..., Any], list[str]]:
    if source.endswith(".dbfun"):
        raise InputError("lookup tables are not read. Put the values into a side table, or write Python code.")
    try:
        tree = ast.parse(read_text(Path(source)) if source.endswith(".py") else source.strip())
        last = tree.body.pop() if tree.body else None
        if not isinstance(last, ast.Expr):
            raise InputError("its last statement must be an expression.")
        statements, result = compile(tree, "<code>", "exec"), compile(ast.Expression(last.value), "<code>", "eval")
    except SyntaxError as error:
        raise InputError(f"this is no Python code ({error.msg}, line {error.lineno}).") from None

    def run(**namespace: Any) -> Any:
        exec(statements, namespace)
        return eval(result, namespace)

    return run, [*_global_names(statements), *_global_names(result)]


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL"):
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value if type(value) in (int, float) and abs(value) < 2**53 else str(value)
