"""What a user can say about a table, in place of our guesses."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tab_bench.data.common import as_list
from tab_bench.errors import InputError, unknown, warn, whole_number
from tab_models.reading.marks import DATE_ORDERS, MISSING_MARKS, numbers_among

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
