"""What a classifier's predictions were made from, and so which metrics are fair to it."""

from collections.abc import Iterable

PROBABILITIES = "probabilities"
MARGINS = "margins"  # from decision_function: they order the rows, on a scale of their own
LABELS = "labels"  # from predict alone
OUTPUTS = (PROBABILITIES, MARGINS, LABELS)  # each tells less than the one before


def weakest(outputs: Iterable[str]) -> str:
    return max(outputs, key=OUTPUTS.index, default=PROBABILITIES)
