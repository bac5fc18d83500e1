"""What the planner and the workers ask of an algorithm, whatever its kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.run.config import RunConfig

if TYPE_CHECKING:
    from tab_bench.run.jobs import Job
    from tab_models.data.data import DictDataset


@dataclass(frozen=True)
class Setup:
    """How an algorithm meets one task."""

    n_cv: int
    split_type: str
    splits: range
    protocol: Mapping[str, Any]  # what shapes a result, and its path does not show
    cache_files: Mapping[Path, bytes] = field(default_factory=dict)  # written once the plan is applied


class JobKind:
    @property
    def libraries(self) -> tuple[str, ...]:
        """What is imported before the clock starts. Their versions are stored."""
        raise NotImplementedError

    def obstacle(self, paths: Paths, info: TaskInfo, config: RunConfig) -> str | None:
        """Say why a task is left out, in words that follow "2 tasks"."""
        raise NotImplementedError

    def check(self, infos: Sequence[TaskInfo]) -> None:
        """Raise `InputError` for parameters that cannot work on these tasks."""

    def setup(self, paths: Paths, info: TaskInfo, config: RunConfig) -> Setup:
        raise NotImplementedError

    def prepare(self) -> None:
        """Do what all jobs need once, before the first one starts."""

    def evaluate(self, job: Job, table: Callable[[], DictDataset]) -> tuple[dict[str, bytes], dict[str, Any]]:
        """Return the result's files, and what `run.json` should say besides."""
        raise NotImplementedError
