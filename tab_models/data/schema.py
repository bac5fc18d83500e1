"""What describes a data set and predictions, apart from their values. Free of numpy, so that `status` starts fast."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import prod
from typing import Any

Level = str | int | float | bool

# What a classifier's predictions were made from, and so which metrics are fair to it
PROBABILITIES = "probabilities"
MARGINS = "margins"  # from decision_function: they order the rows, on a scale of their own
LABELS = "labels"  # from predict alone
OUTPUTS = (PROBABILITIES, MARGINS, LABELS)  # each tells less than the one before

KINDS = ("binary", "multiclass", "regression")


class TaskType:
    """The types of supervised task. They are the plain strings "classification" and "regression"."""

    CLASSIFICATION = "classification"
    REGRESSION = "regression"


TASK_TYPES = (TaskType.CLASSIFICATION, TaskType.REGRESSION)


class Content:
    """What a table's features may hold besides plain numbers. Not every estimator takes these."""

    GAPS = "gaps"  # among numbers
    CATEGORIES = "categories"  # a column of dtype `category`
    OTHER = "other"  # text, timestamps, or infinity


class TensorInfo:
    """The columns of one of a `DictDataset`'s arrays.

    Parameters
    ----------
    feat_shape : iterable of int, optional
        For numbers: `[n]` for n columns.
    cat_sizes : iterable of int, optional
        For categories: each column's number of codes, with code 0 for a missing value. For `y`, it is `[n_classes]`,
        or `[0]` for regression.
    """

    def __init__(self, feat_shape: Iterable[int] | None = None, cat_sizes: Iterable[int] | None = None) -> None:
        if cat_sizes is None:
            n_columns = 0 if feat_shape is None else prod(map(int, feat_shape))
            cat_sizes = [0] * n_columns
        self.cat_sizes = tuple(int(size) for size in cat_sizes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorInfo) and self.cat_sizes == other.cat_sizes

    def __repr__(self) -> str:
        return f"TensorInfo(cat_sizes={list(self.cat_sizes)})"

    def get_n_features(self) -> int:
        """Return the number of columns."""
        return len(self.cat_sizes)

    def get_cat_sizes(self) -> tuple[int, ...]:
        """Return each column's number of codes, which is 0 for a column of numbers."""
        return self.cat_sizes

    def is_cat(self) -> bool:
        return any(self.cat_sizes)

    def is_cont(self) -> bool:
        return not self.is_cat()

    def to_dict(self) -> dict[str, list[int]]:
        return {"cat_sizes": list(self.cat_sizes), "feat_shape": [len(self.cat_sizes)]}


@dataclass(frozen=True)
class ColumnNames:
    """What the source table called its columns, categories and classes."""

    columns: list[str]  # every feature, in the source's order
    x_cont: list[str]
    x_cat: list[str]
    categories: list[list[Level]]  # code c of column j is categories[j][c - 1]
    target: str
    labels: list[Level]  # empty for regression
    dtypes: dict[str, str]  # `int`, `bool` or `text` for the columns that were not floats or declared categories
    dates: list[str] = field(default_factory=list)  # the numeric columns that hold days: timestamps and durations
    timestamps: list[str] = field(default_factory=list)  # the columns of `local_times`
    texts: list[str] = field(default_factory=list)  # the categorical columns that hold free text
    offsets: dict[str, float] = field(default_factory=dict)  # taken off these columns, which float32 would flatten
    target_offset: float = 0  # the same for `y`
    readings: dict[str, dict[str, Any]] = field(default_factory=dict)  # how each column's cells were read
    contents: list[str] = field(default_factory=list)  # the `Content`s of the table's features
    group: str | None = None  # the table's columns that are no features
    weight: str | None = None
    was_array: bool = False  # the features came without names
    # The `encoding`, `separator` and `sheet` that the import was given, and the `width` of a file without a header
    layout: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def numbered(cls, tensor_infos: dict[str, TensorInfo]) -> "ColumnNames":
        """Return stand-ins for data that came without names."""
        x_cont = [f"x_cont_{j}" for j in range(tensor_infos["x_cont"].get_n_features())]
        x_cat = [f"x_cat_{j}" for j in range(tensor_infos["x_cat"].get_n_features())]
        categories: list[list[Level]] = [list(range(1, size)) for size in tensor_infos["x_cat"].cat_sizes]
        labels: list[Level] = list(range(tensor_infos["y"].cat_sizes[0]))
        return cls(x_cont + x_cat, x_cont, x_cat, categories, target="y_0", labels=labels, dtypes={})

    def fits(self, tensor_infos: dict[str, TensorInfo]) -> bool:
        """Tell whether these names can belong to arrays of these sizes."""
        return (
            len(self.x_cont) == tensor_infos["x_cont"].get_n_features()
            and tuple(len(levels) + 1 for levels in self.categories) == tensor_infos["x_cat"].cat_sizes
            and len(self.labels) == tensor_infos["y"].cat_sizes[0]
        )


def kind_of(n_classes: int) -> str:
    """Return one of `KINDS`. Regression has 0 classes."""
    return {0: "regression", 2: "binary"}.get(n_classes, "multiclass")


def weakest(outputs: Iterable[str]) -> str:
    """Return the kind of output that tells least."""
    return max(outputs, key=OUTPUTS.index, default=PROBABILITIES)
