"""pytabkit's way of making a task from a DataFrame."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tab_bench.data.tasks import Task, TaskDescription
from tab_bench.errors import InputError, about
from tab_bench.importers.tables import as_frame, as_series, task_from_declared_types


class PandasTask:
    """Features and targets on their way to a task.

    Parameters
    ----------
    x_df : DataFrame or array
        The features.
    y_df : Series or array
        The target of each row.
    cat_indicator : list of bool
        Which columns are categorical, besides those that are not numeric.
    task_type : str
        `classification` or `regression`.
    more_info : dict, optional
        Anything else to keep with the task.
    """

    def __init__(
        self,
        x_df: Any,
        y_df: Any,
        cat_indicator: Sequence[bool],
        task_type: str,
        more_info: dict[str, Any] | None = None,
    ) -> None:
        self.x_df, self.y_df = as_frame(x_df), as_series(y_df)
        self.cat_indicator, self.task_type, self.more_info = list(cat_indicator), task_type, more_info or {}
        if len(self.cat_indicator) != self.x_df.shape[1]:
            raise InputError(f"cat_indicator has {len(self.cat_indicator)} flags for {self.x_df.shape[1]} columns.")

    def remove_missing_cont(self) -> None:
        """Drop the rows that lack a number."""
        unflagged = self.x_df.loc[:, ~np.array(self.cat_indicator, dtype=bool)]
        self._keep(unflagged.select_dtypes(["number", "bool"]).notna().all(axis=1).to_numpy())

    def deduplicate(self) -> None:
        """Keep the first of the rows with equal features."""
        self._keep(~self.x_df.duplicated().to_numpy())

    def subsample(self, max_size: int) -> None:
        """Keep at most `max_size` random rows, the same ones each time."""
        if len(self.x_df) > max_size:
            self._keep(np.random.default_rng(0).permutation(len(self.x_df))[:max_size])

    def normalize_regression_y(self) -> None:
        """Give a regression target the mean 0 and the standard deviation 1."""
        if self.task_type == "regression":
            self.y_df = (self.y_df - self.y_df.mean()) / (self.y_df.std(ddof=0) + 1e-30)

    def get_task(self, task_desc: TaskDescription) -> Task:
        """Return the task with the address `task_desc`, ready to be saved."""
        with about(task_desc):
            task = task_from_declared_types(task_desc, self.x_df, self.y_df, self.task_type, self.cat_indicator)
        task.task_info.add_more_info(self.more_info)
        return task

    def _keep(self, rows: np.ndarray) -> None:
        self.x_df, self.y_df = self.x_df.iloc[rows], self.y_df.iloc[rows]
