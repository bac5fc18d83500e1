"""An ABX task: which items are compared, and how the cells' errors are averaged."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tab_bench.abx.cell_table import Levels, parse_levels
from tab_bench.abx.item_files import read_items
from tab_bench.abx.items import Items
from tab_bench.abx.representation import SPEAKER_COLUMNS
from tab_bench.errors import InputError, unknown, whole_number

Names = str | Iterable[str] | None


class Task:
    """X has the `on` label of A, and B has another. All three share their `by` labels; in each `across` label, A and
    B agree and X differs.

    `items` is an item file, a DataFrame or a mapping of columns. `levels` are averaged out one after another, and a
    tuple of columns all at once; without them, each cell counts the same, or with `weighted` each triplet.
    `max_size_group` caps the items of A, B and X in a cell, and `max_x_across` the `across` values of X for an A.
    A triplet must meet all `constraints`, and have three different values in each column of `all_different`.
    """

    def __init__(
        self,
        items: Any,
        on: str,
        by: Names = None,
        across: Names = None,
        *,
        levels: Levels = None,
        weighted: bool = False,
        max_size_group: int | None = None,
        max_x_across: int | None = None,
        seed: int = 0,
        constraints: str | Callable[..., Any] | Iterable[str | Callable[..., Any]] = (),
        all_different: Names = None,
    ) -> None:
        self.items = read_items(items)
        self.on, self.by, self.across = roles(self.items, on, by, across)
        self.levels, self.weighted = (
            parse_levels(levels, weighted, [*self.by, *self.across], self.items.name_of),
            weighted,
        )
        self.max_size_group = _cap("max_size_group", max_size_group, 2)
        self.max_x_across = _cap("max_x_across", max_x_across, 1) if self.across else None
        self.seed = whole_number("the seed", seed, 0)
        self.all_different = _names(self.items, all_different)
        given = [constraints] if isinstance(constraints, str) or callable(constraints) else list(constraints)
        self.constraints = [Constraint(rule, self.items) for rule in given]
        self.constraints += [Constraint.all_different(name, self.items) for name in self.all_different]

    @classmethod
    def zerospeech(cls, items: Any, speaker: str = "within", context: str = "within", **options: Any) -> "Task":
        """One of ZeroSpeech's four conditions on `phone`. It takes the keyword arguments of `Task`."""
        for name, value, choices in (
            ("speaker", speaker, ("within", "across")),
            ("context", context, ("within", "any")),
        ):
            if value not in choices:
                raise unknown(f"{name} condition", value, choices)
        items = read_items(items)
        if "phone" not in map(str.casefold, items.names):
            raise InputError(
                f"{items.origin} has no column `phone` for the ZeroSpeech conditions. Name the label to tell apart "
                f"with --on: {', '.join(items.names)}."
            )
        # The 2015 challenge had other names.
        who = next((name for name in SPEAKER_COLUMNS if name in items.labels), "speaker")
        where = (
            ["context"]
            if "context" in items.labels and "prev-phone" not in items.labels
            else ["prev-phone", "next-phone"]
        )
        by, levels = (where, [where, [who]]) if context == "within" else ([], [[who]])
        if not options.get("weighted") and options.get("levels") is None:
            options["levels"] = levels
        return cls(items, "phone", *(([*by, who], None) if speaker == "within" else (by, who)), **options)

    def settings(self) -> dict[str, Any]:
        """Return the arguments that are plain data."""
        names = ("on", "by", "across", "levels", "weighted", "max_size_group", "max_x_across", "seed", "all_different")
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        return f"Task({self.items.origin!r}, {', '.join(f'{k}={v!r}' for k, v in self.settings().items() if v)})"


def task_from_options(
    items: Any,
    on: str | None = None,
    by: Names = None,
    across: Names = None,
    speaker: str | None = None,
    context: str | None = None,
    **options: Any,
) -> Task:
    """Return the task with these columns or, without `on`, a ZeroSpeech condition."""
    if on is not None:
        if speaker or context:
            raise InputError("--speaker and --context set the columns themselves, and do not go with --on.")
        return Task(items, on, by, across, **options)
    if by or across:
        raise InputError("--by and --across need --on, the label to tell apart.")
    return Task.zerospeech(items, speaker or "within", context or "within", **options)


def roles(items: Items, on: str, by: Names, across: Names) -> tuple[str, list[str], list[str]]:
    if not isinstance(on, str):
        raise InputError(f"`on` takes one column, not {on!r}.")
    found = items.name_of(on), _names(items, by), _names(items, across)
    used = [found[0], *found[1], *found[2]]
    if len(set(used)) < len(used):
        raise InputError(f"{max(used, key=used.count)!r} is named twice. A column is either on, by or across.")
    return found


def _names(items: Items, names: Names) -> list[str]:
    return [items.name_of(name) for name in ([names] if isinstance(names, str) else names or ())]


def _cap(name: str, value: int | None, least: int) -> int | None:
    """A negative cap is none, as in fastabx."""
    return (
        None
        if value is None or (isinstance(value, int) and value < 0)
        else whole_number(name, value, least, sys.maxsize)
    )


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
