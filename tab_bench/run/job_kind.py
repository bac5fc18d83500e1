"""What the planner and the workers ask of an algorithm, whatever its kind."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import InputError, count, warn
from tab_bench.run.config import RunConfig
from tab_bench.store.keys import ResultKey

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
    def device(self) -> str:
        """`cpu` or `cuda`."""
        raise NotImplementedError

    @property
    def setup_key(self) -> Hashable:
        """Kinds with equal keys meet a task in the same way."""
        return object()

    @property
    def libraries(self) -> tuple[str, ...]:
        """What is imported before the clock starts. Their versions are stored."""
        raise NotImplementedError

    def obstacle(self, paths: Paths, info: TaskInfo, config: RunConfig) -> str | None:
        """Say why a task is left out, in words that follow "2 tasks"."""
        raise NotImplementedError

    def check(self, infos: Sequence[TaskInfo]) -> None:
        """Raise `InputError` for parameters that cannot work on these tasks."""

    def remarks(self, infos: Sequence[TaskInfo]) -> list[str]:
        """Return what the user should know before the algorithm runs on these tasks."""
        return []

    def describe_input(self, paths: Paths, info: TaskInfo) -> str | None:
        """Say what a user's estimator gets from a task, in words that follow "gets"."""
        return None

    def usable_tasks(self, paths: Paths, name: str, infos: Sequence[TaskInfo], config: RunConfig) -> list[TaskInfo]:
        """Leave out the tasks that lack the split type or that the model cannot do. One must remain."""
        if not infos:
            raise InputError("there is no task to run. Import one with `tab-bench import`.")
        reasons: dict[str | None, list[TaskInfo]] = {}
        for info in infos:
            reasons.setdefault(self.obstacle(paths, info, config), []).append(info)
        kept = reasons.pop(None, [])
        described = [f"{count(len(own), 'task')} {why}, such as {own[0].task_desc}" for why, own in reasons.items()]
        if not kept:
            raise InputError(f"nothing to run: it is given {'; '.join(described)}.")
        for text in described:
            warn(f"{name}: left out {text}.")
        self.check(kept)
        for remark in self.remarks(kept):
            warn(f"{name}: {remark}")
        config.warn_of_idle_settings(infos)
        return kept

    def setup(self, paths: Paths, info: TaskInfo, config: RunConfig) -> Setup:
        raise NotImplementedError

    def protocol_now(self, paths: Paths, info: TaskInfo, config: RunConfig) -> Mapping[str, Any] | None:
        """For a task outside the run: the protocol that its results must have, where that belongs to the algorithm."""
        return None

    def inputs(self, key: ResultKey) -> list[ResultKey]:
        """Return the results that a job is made from, and so waits for."""
        return []

    def prepare(self) -> None:
        """Do what all jobs need once, before the first one starts."""

    def evaluate(self, job: Job, table: Callable[[], DictDataset]) -> tuple[dict[str, bytes], dict[str, Any]]:
        """Return the result's files, and what `run.json` should say besides."""
        raise NotImplementedError

    def folder(self, job: Job) -> Path:
        """Return where the files go."""
        return job.key.folder(job.recipe.paths)
