"""Errors that a user can mend, and the wording that they share."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

EXTRAS = {"lightgbm": "gbdt", "xgboost": "gbdt", "catboost": "gbdt", "torch": "nn", "ray": "ray"}
_OUR_FRAMES = ("tab_bench", "tab_models", "contextlib")


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the way out."""

    names_its_subject = False


class PredictionError(ValueError):
    """A model returned something that cannot be scored."""


class TabBenchWarning(UserWarning):
    """Something that does not stop the work, but that a reader of the results should know."""


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Put `subject` in front of the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        if error.names_its_subject:
            raise
        raise InputError(f"{subject}: {error}") from error.__cause__


def warn(message: str) -> None:
    """Warn in the name of the user's own line, which says more than ours would."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _OUR_FRAMES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TabBenchWarning, stacklevel=level)


def unknown(kind: str, name: object, choices: Iterable[object], *, where: str = "") -> InputError:
    """Return the error for a name that is not among `choices`, with the nearest one."""
    import difflib

    message = f"unknown {kind} {name!r}{' ' if where else ''}{where}."
    by_folded = {str(choice).casefold(): str(choice) for choice in choices}
    if not by_folded:
        return InputError(f"{message} There is none to choose from.")
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0)[0]
    message += f" The nearest is {by_folded[nearest]!r}."
    if 1 < len(by_folded) <= 15:
        message += f" Choose from: {', '.join(by_folded.values())}."
    return InputError(message)


def missing_extra(subject: str, library: str) -> InputError:
    extra = EXTRAS[library]
    return InputError(
        f"{subject} needs {library}, which comes with the extra tab_bench[{extra}]. "
        f'Install it in your clone of tab_bench: pip install ".[{extra}]"'
    )
