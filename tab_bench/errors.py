"""The errors and warnings that users see. The command line prints each as one line."""

from collections.abc import Sequence
from numbers import Integral
from os import PathLike
from typing import Any

from tab_models.errors import InputError, TabBenchWarning, about, unknown, warn

__all__ = [
    "ConfigDriftError",
    "DamagedFileError",
    "InputError",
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
    return f"{n:,} {noun}{'' if n == 1 else 'es' if noun.endswith('s') else 's'}"


def some(names: Sequence[str], most: int = 5) -> str:
    """Return "a, b, c, d, e and 7 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    if (
        isinstance(value, Integral)
        and not isinstance(value, bool)
        and least <= int(value) <= (int(value) if most is None else most)
    ):
        return int(value)
    bounds = f"of at least {least}" if most is None else f"from {least} to {most:,}"
    raise InputError(f"{name} must be a whole number {bounds}, got {value!r}.")
