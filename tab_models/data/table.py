"""The user's own table, as it travels beside a data set's arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

_ALL = None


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
        self._frame(_ALL)

    def whole(self) -> pd.DataFrame:
        return self._chosen_rows(self._frame(_ALL).copy(deep=False))

    def columns(self, names: Sequence[str]) -> pd.DataFrame:
        frame = self._frame(_ALL if _ALL in self._frames else tuple(names))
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
