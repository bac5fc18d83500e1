"""A task's rows in memory, as models get them: arrays, and beside those the user's own table."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tab_models.data.schema import ColumnNames, TaskType, TensorInfo

if TYPE_CHECKING:
    import pandas as pd


__all__ = ["DictDataset", "TaskType", "TensorInfo"]  # where pytabkit has them

_PLAIN_DTYPES = {"int": np.int64, "bool": bool}  # text becomes objects


class DictDataset:
    """Rows of one task, as numpy arrays.

    Parameters
    ----------
    tensors : mapping
        Arrays under the keys "x_cont", "x_cat" and "y". One of the first two may be left out.
    tensor_infos : mapping
        A `TensorInfo` under each of those keys.
    names : ColumnNames, optional
        What the source table called its columns, categories and classes.
    weights : ndarray, optional
        (rows,) float64. Without it, all rows count alike.
    local_times : ndarray, optional
        (rows, timestamps) float64: seconds since 1970 on the local clock.
    table : Table, optional
        The rows as they were imported.

    Attributes
    ----------
    positive_class : int or None
        Of two classes, the number of the one that counts as positive: the rarer one, unless the import named one.
        A part of the rows keeps that of the whole.
    """

    def __init__(
        self,
        tensors: Mapping[str, Any],
        tensor_infos: Mapping[str, TensorInfo],
        *,
        names: ColumnNames | None = None,
        weights: np.ndarray | None = None,
        local_times: np.ndarray | None = None,
        table: Table | None = None,
    ) -> None:
        self.tensor_infos = {"x_cont": TensorInfo(), "x_cat": TensorInfo(), **tensor_infos}
        self.n_samples = len(next(iter(tensors.values())))
        empty = np.empty((self.n_samples, 0))
        self.tensors: dict[str, np.ndarray] = {
            "x_cont": np.asarray(tensors.get("x_cont", empty), dtype=np.float32),
            "x_cat": np.asarray(tensors.get("x_cat", empty), dtype=np.int32),
        }
        if "y" in tensors:
            y = np.asarray(tensors["y"], dtype=np.int32 if self.get_n_classes() else np.float32)
            self.tensors["y"] = y[:, None] if y.ndim == 1 else y
        self.positive_class = rarer_class(self.y, self.get_n_classes()) if "y" in tensors else None
        self.names = names
        self.weights = weights
        self.local_times = local_times
        self.table = table
        self.guides: dict[str, np.ndarray] = {}  # for splits; the rows that a model gets have none

    def __len__(self) -> int:
        return self.n_samples

    @property
    def x_cont(self) -> np.ndarray:
        """The numbers: (rows, columns) float32, with NaN for missing."""
        return self.tensors["x_cont"]

    @property
    def x_cat(self) -> np.ndarray:
        """The categories: (rows, columns) int32 codes, with 0 for missing."""
        return self.tensors["x_cat"]

    @property
    def y(self) -> np.ndarray:
        """The targets: (rows, 1) int32 classes from 0, or float32 values. Rows given to `predict` have none."""
        if "y" not in self.tensors:
            raise AttributeError("these rows have no labels: a model gets labels in fit(), never in predict()")
        return self.tensors["y"]

    @property
    def task_type(self) -> str:
        return TaskType.CLASSIFICATION if self.get_n_classes() else TaskType.REGRESSION

    @property
    def column_names(self) -> ColumnNames:
        """`names`, or stand-ins for data that came without any."""
        return self.names or ColumnNames.numbered(self.tensor_infos)

    def get_n_classes(self) -> int:
        """Return the number of classes, or 0 for regression."""
        return self.tensor_infos["y"].cat_sizes[0]

    def take(self, rows: np.ndarray) -> DictDataset:
        """Return a copy of the given rows."""
        tensors = {key: array[rows] for key, array in self.tensors.items()}
        return self.changed(
            tensors=tensors,
            n_samples=len(tensors["x_cont"]),
            weights=None if self.weights is None else self.weights[rows],
            local_times=None if self.local_times is None else self.local_times[rows],
            table=self.table and self.table.take(rows),
        )

    def without_labels(self) -> DictDataset:
        return self.changed(tensors={"x_cont": self.x_cont, "x_cat": self.x_cat}, weights=None)

    def changed(self, **attributes: Any) -> DictDataset:
        """Return the same data set with other values for these attributes, and without guides."""
        ds = copy.copy(self)
        vars(ds).update(guides={}, **attributes)
        return ds

    def to_df(self) -> pd.DataFrame:
        """Return the features as they were imported. A task without its table has them rebuilt from the arrays."""
        import pandas as pd

        names = self.column_names
        if self.table is not None:
            return self.table.columns(names.columns)
        columns: dict[str, Any] = {}
        for name, values in zip(names.x_cont, self.x_cont.T, strict=True):
            columns[name] = values.astype(np.float64) + names.offsets.get(name, 0)
        for name, codes, levels in zip(names.x_cat, self.x_cat.T, names.categories, strict=True):
            columns[name] = pd.Categorical.from_codes(codes - 1, levels)
        for name, dtype in names.dtypes.items():
            columns[name] = np.asarray(columns[name], dtype=_PLAIN_DTYPES.get(dtype, object))
        return pd.DataFrame({name: columns[name] for name in names.columns})


def rarer_class(y: np.ndarray, n_classes: int) -> int | None:
    """Of two classes, return the one with fewer rows, and on a tie the second."""
    return int(2 * np.count_nonzero(y) <= len(y)) if n_classes == 2 else None


@dataclass(frozen=True, eq=False)
class Table:
    """Some rows of a table. Its columns are read when they are first asked for, since most models need none.

    `read` returns all rows of the named columns, or of all columns for None.
    """

    read: Callable[[Sequence[str] | None], pd.DataFrame]
    selections: tuple[np.ndarray, ...] = ()  # of rows, each among those that the one before has left
    remembers: bool = True  # what it has read
    _frames: dict[tuple[str, ...] | None, pd.DataFrame] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Table:
        return cls(lambda names: frame if names is None else frame[list(names)])

    def take(self, rows: np.ndarray) -> Table:
        return replace(self, selections=(*self.selections, rows))

    def load(self) -> None:
        """Read all columns now, so that no fit's time includes that."""
        self._frame(None)

    def whole(self) -> pd.DataFrame:
        return self._chosen_rows(self._frame(None).copy(deep=False))

    def columns(self, names: Sequence[str]) -> pd.DataFrame:
        has_all = None in self._frames
        frame = self._frame(None if has_all else tuple(names))
        return self._chosen_rows(frame[list(names)])

    def _frame(self, names: tuple[str, ...] | None) -> pd.DataFrame:
        frame = self._frames[names] if names in self._frames else self.read(names)
        if self.remembers:
            self._frames[names] = frame
        return frame

    def _chosen_rows(self, frame: pd.DataFrame) -> pd.DataFrame:
        for rows in self.selections:
            frame = frame.iloc[rows]
        return frame
