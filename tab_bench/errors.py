"""The errors and warnings that users see. The command line prints each as one line."""

from numbers import Integral
from os import PathLike
from typing import Any

from tab_models.errors import InputError, TabBenchWarning, about, some, unknown, warn

__all__ = [
    "ConfigDriftError",
    "DamagedFileError",
    "InputError",
    "OptionError",
    "TabBenchWarning",
    "about",
    "count",
    "some",
    "unknown",
    "warn",
    "whole_number",
]


class ConfigDriftError(InputError):
    """Stored results under this name came from other parameters, another protocol or other rows."""

    names_its_subject = True


class OptionError(InputError):
    """One option has a bad value. The command line and the Python calls put in the name that their user typed."""

    def __init__(self, option: str, problem: str) -> None:
        super().__init__(option, problem)
        self.option, self.problem = option, problem

    def __str__(self) -> str:
        return f"{self.option} {self.problem}"


class DamagedFileError(InputError):
    """A file is missing, cut, or does not hold what it should."""

    names_its_subject = True

    def __init__(self, path: str | PathLike[str], problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = str(path), " ".join(problem.split())

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


def count(n: int, noun: str) -> str:
    """Return "1 job" or "2 jobs"."""
    if n == 1:
        return f"1 {noun}"
    return f"{n:,} {noun}es" if noun.endswith("s") else f"{n:,} {noun}s"


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    """Check an argument that no dataclass declares. For those that one does, see `tab_bench.options`."""
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or value < least or (most is not None and value > most):
        raise OptionError(name, f"must be {whole_number_words(least, most)}, got {value!r}.")
    return int(value)


def whole_number_words(least: int, most: int | None) -> str:
    return f"a whole number of at least {least}" if most is None else f"a whole number from {least} to {most:,}"
