"""The labels that are kept for each triplet. Triplets of a block that agree in all of them form a cell."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tab_bench.abx.abxpy.expressions import A, B, Code, Expression, X, suffixed_names
from tab_bench.abx.items import Column, Items, Texts
from tab_bench.errors import InputError, unknown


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
    def __init__(self, items: Items, on: str, by: Sequence[str], across: Sequence[str], extra: Sequence[Code]) -> None:
        self._items, self._on, self._across = items, on, across
        known, self._expressions = suffixed_names(items, on, across), dict[str, tuple[Expression, Levels]]()
        usual = [f"{name}_{suffix}" for name in (on, *across) for suffix in "12"]
        self._labels = {name: known[name] for name in usual}
        for code in extra:
            if isinstance(code, str) and (name := code.removeprefix("#")) in known:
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


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value if type(value) in (int, float) and abs(value) < 2**53 else str(value)
