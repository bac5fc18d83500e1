"""A job is a plain value, and its result is one folder that appears whole or not at all."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import InputError, count, warn
from tab_bench.fileio.store_files import canonical, digest
from tab_bench.run.config import Limits, RunConfig
from tab_bench.store.failures import Cause, Failure, Terms
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.origin import code_digest

if TYPE_CHECKING:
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
        return job.key.folder(job.group.paths)


@dataclass(frozen=True, eq=False)
class JobGroup:
    """Everything that the jobs of one series share."""

    series: Series
    paths: Paths
    info: TaskInfo
    kind: JobKind
    setup: Setup
    config: RunConfig
    limits: Limits
    libraries: frozenset[str]
    record: Mapping[str, Any]  # the part of run.json that is known beforehand
    model_module: str | None = None  # of a model that is named as `module:Class`

    @staticmethod
    def code_of(record: Mapping[str, Any]) -> str:
        return code_digest(canonical(record["algorithm"]), record["source_hash"])

    @cached_property
    def terms(self) -> Terms:
        record, limits = self.record, self.limits
        setting = canonical([record["protocol"], record["data"], limits.threads, self.kind.device, limits.gpu])
        return Terms(self.code_of(record), digest(setting.encode()), limits.seconds, limits.n_bytes)


class Job(NamedTuple):
    group: JobGroup
    split: int
    # The stamps of the folder and the failure that it had when it was planned. Others mean another runner's work.
    old_result: int | None = None
    old_failure: int | None = None
    attempts: tuple[Cause, ...] = ()  # why earlier ones in this run ended
    gpu_share: float = 1.0  # of its device, as the pool has placed it

    @property
    def key(self) -> ResultKey:
        return ResultKey(self.group.series, self.split)

    @property
    def scratch(self) -> Path:
        """A hidden sibling of the result's folder."""
        folder = self.group.kind.folder(self)
        return folder.with_name(f".{folder.name}.scratch")

    @property
    def own_scratch(self) -> Path:
        """The part of it that no other parameters, source or rows have written to."""
        record = self.group.record
        return self.scratch / digest(canonical([self.group.terms.code, record["protocol"], record["data"]]).encode())


class Feed(Protocol):
    """Chooses which of a run's jobs start, and when the run ends."""

    @property
    def is_over(self) -> bool:
        """Once it is, the jobs that still run are stopped."""

    def more(self) -> list[Job]:
        """Return the next jobs, together with any that they are made from. Called when a worker is free."""

    def ended(self, key: ResultKey, has_failed: bool) -> None: ...


class Ending(NamedTuple):
    """How one attempt at a job ended."""

    cause: Cause | None  # None if the result is in the store
    seconds: float
    peak_bytes: int | None = None
    gpu_bytes: int | None = None
    is_disturbed: bool = False  # the failure was not the job's fault


@dataclass
class RunReport:
    done: int = 0  # jobs that finished now
    skipped: int = 0  # jobs found finished, also by another runner meanwhile
    failed: list[Failure] = field(default_factory=list)  # now, or earlier and not tried again
    retried: int = field(default=0, kw_only=True)  # of those done, the jobs that took more than one attempt

    def to_dict(self) -> dict[str, Any]:
        return {"done": self.done, "skipped": self.skipped, "failed": [failure.to_dict() for failure in self.failed]}


class BlockedError(Exception):
    """None of the results that a job is made from exists."""


class StoreError(OSError):
    """The store cannot be written. That is no fault of a model, and further jobs would be wasted."""
