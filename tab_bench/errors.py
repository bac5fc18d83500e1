"""The errors and warnings that users see. The command line prints each as one line."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

from tab_models.errors import InputError, unknown

__all__ = ["ConfigDriftError", "DamagedFileError", "InputError", "TabBenchWarning", "about", "count", "unknown", "warn"]


class ConfigDriftError(InputError):
    """Stored results under this name came from other parameters, another protocol or other rows."""


class DamagedFileError(InputError):
    """A file is missing, cut, or does not hold what it should."""

    def __init__(self, path: str | PathLike[str], problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = str(path), " ".join(problem.split())

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


class TabBenchWarning(UserWarning):
    """Something that does not stop the work, but that a reader of the results should know."""


def warn(message: str) -> None:
    """Warn in the name of the user's own line, which says more than ours would."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("tab_bench", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TabBenchWarning, stacklevel=level)


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Put `subject` in front of the message of an `InputError`."""
    try:
        yield
    except (ConfigDriftError, DamagedFileError):  # these name their subject already
        raise
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error.__cause__


def count(n: int, noun: str) -> str:
    """Return "1 job" or "2 jobs"."""
    return f"{n:,} {noun}{'' if n == 1 else 'es' if noun.endswith('s') else 's'}"
