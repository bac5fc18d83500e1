"""Errors that a user can mend, and the wording that they share."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the way out."""


class PredictionError(ValueError):
    """A model returned something that cannot be scored."""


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
