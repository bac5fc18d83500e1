"""What the user says a table's columns are for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from tab_bench.data.common import as_list
from tab_bench.errors import InputError
from tab_bench.fileio.text import find_column
from tab_bench.importers.options import Columns
from tab_models.data.data import TaskType

TASK_TYPES = {
    "classification": TaskType.CLASSIFICATION,
    "binary": TaskType.CLASSIFICATION,
    "multiclass": TaskType.CLASSIFICATION,
    "regression": TaskType.REGRESSION,
}
_KINDS = ("categorical", "numeric", "text")
_SINGLE_COLUMNS = ("weight", "group", "time", "split_column")


@dataclass(frozen=True, kw_only=True)
class Roles:
    task_type: str | None = None
    categorical: Collection[str] = ()
    numeric: Collection[str] = ()
    text: Collection[str] = ()
    drop: Collection[str] = ()
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    split_column: str | None = None
    test_value: str | None = None

    def __post_init__(self) -> None:
        for role in (*_KINDS, "drop"):
            object.__setattr__(self, role, [str(column) for column in as_list(getattr(self, role))])
        for first, second in combinations(_KINDS, 2):
            for name in getattr(self, second):
                if _folded(name) in map(_folded, getattr(self, first)):
                    raise InputError(f"column {name!r} is given as both {first} and {second}. Choose one.")
        if self.test_value is not None and self.split_column is None:
            raise InputError("--test-value needs the column that holds it. Name that with --split-column.")
        if not isinstance(self.weight, str | int | None):
            raise InputError("weight names a column. Add the weights to the table.")

    @property
    def has_classes(self) -> bool:
        return TASK_TYPES.get(self.task_type or "") == TaskType.CLASSIFICATION

    @property
    def of_rows(self) -> list[str]:
        """The columns that tell where a row goes or how much it counts, and so are no features."""
        return _given(self.group, self.split_column, self.weight)

    def columns(self, target: str | None) -> Columns:
        needed = set(map(_folded, _given(self.time, self.weight)))
        unread = [name for name in self.drop if _folded(name) not in needed]
        classes = _given(target) if self.has_classes else []
        as_labels = [*self.categorical, *self.text, *unread, *classes]
        return Columns(target, as_labels, self.numeric, verbatim=_given(self.group, self.split_column))

    def among(self, header: Sequence[str]) -> "Roles":
        """Return the same roles, with each column spelled as in `header`."""
        found: dict[str, Any] = {}
        for role in (*_KINDS, "drop"):
            found[role] = [find_column(name, header) for name in getattr(self, role)]
        for role in _SINGLE_COLUMNS:
            if getattr(self, role) is not None:
                found[role] = find_column(str(getattr(self, role)), header)
        return replace(self, **found)


def _given(*names: object) -> list[str]:
    return [str(name) for name in names if name is not None]


def _folded(name: str) -> str:
    return name.strip().casefold()
