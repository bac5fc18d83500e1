"""What a user can say about a table, in place of our guesses."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from tab_bench.data.common import as_list
from tab_bench.errors import InputError, unknown, warn, whole_number
from tab_bench.fileio.text_tables import find_column
from tab_models.data.data import TaskType
from tab_models.reading import DATE_ORDERS, MISSING_MARKS, numbers_among

_SEPARATORS = {"tab": "\t", r"\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How a file spells its values. None leaves it to the cells, and refuses those that could be read in two ways."""

    encoding: str | None = None
    header: bool = True
    separator: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    first_year: int | None = None
    na_values: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except (LookupError, TypeError, ValueError):
                raise InputError(f"--encoding takes a name such as cp1250 or gbk, not {self.encoding!r}.") from None
        separator = _SEPARATORS.get(str(self.separator), self.separator)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise InputError(f"--separator takes one character, `tab` or `space`, not {separator!r}.")
        object.__setattr__(self, "separator", separator)
        for name, choices in (("decimal", (".", ",")), ("date_order", DATE_ORDERS)):
            if getattr(self, name) not in (None, *choices):
                raise unknown(name, getattr(self, name), choices)
        if self.first_year is not None:
            object.__setattr__(self, "first_year", whole_number("--first-year", self.first_year, 1700, 2100))
        if self.na_values is not None:
            marks = [self.na_values] if isinstance(self.na_values, int | float) else as_list(self.na_values)
            object.__setattr__(self, "na_values", tuple(map(str, marks)))

    def warn_of_idle(
        self, subject: object, *, is_text: bool = False, is_delimited: bool = False, is_workbook: bool = False
    ) -> None:
        """It is no error, since an index gives the same options to files of any format."""
        is_idle = {
            "--encoding": self.encoding is not None and not is_text,
            "--no-header": not self.header and not (is_delimited or is_workbook),
            "--separator": self.separator is not None and not is_delimited,
            "--sheet": self.sheet is not None and not is_workbook,
        }
        for flag in filter(is_idle.get, is_idle):
            warn(f"{subject}: {flag} has no effect on this kind of table.")

    @property
    def names_missing_words(self) -> bool:
        return len(numbers_among(self.na_values or ())) < len(self.na_values or ())

    @property
    def marks(self) -> tuple[str, ...]:
        """What stands for a missing value, besides an empty cell. Numbers add to the marks; words replace them."""
        usual = ("?",) if self.names_missing_words else MISSING_MARKS
        return tuple(dict.fromkeys([*usual, *(self.na_values or ())]))


@dataclass(frozen=True)
class Columns:
    """The columns that are not left to the guess."""

    target: str | None
    as_labels: Collection[str] = ()  # their cells are not interpreted, so none is refused
    numeric: Collection[str] = ()  # any cell that is no number is missing
    verbatim: Collection[str] = ()  # text, in which not even `NA` is missing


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
