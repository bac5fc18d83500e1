"""A job is a plain value, and its result is one folder that appears whole or not at all."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.fileio.store_files import canonical, digest
from tab_bench.run.config import Limits, RunConfig
from tab_bench.run.job_kind import JobKind, Setup
from tab_bench.store.failures import Cause, Failure, Terms
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.origin import code_digest


@dataclass(frozen=True, eq=False)
class Recipe:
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
    recipe: Recipe
    split: int
    # The stamps of the folder and the failure that it had when it was planned. Others mean another runner's work.
    old_result: int | None = None
    old_failure: int | None = None
    attempts: tuple[Cause, ...] = ()  # why earlier ones in this run ended
    gpu_share: float = 1.0  # of its device, as the pool has placed it

    @property
    def key(self) -> ResultKey:
        return ResultKey(self.recipe.series, self.split)

    @property
    def scratch(self) -> Path:
        """A hidden sibling of the result's folder."""
        folder = self.recipe.kind.folder(self)
        return folder.with_name(f".{folder.name}.scratch")

    @property
    def own_scratch(self) -> Path:
        """The part of it that no other parameters, source or rows have written to."""
        record = self.recipe.record
        return self.scratch / digest(canonical([self.recipe.terms.code, record["protocol"], record["data"]]).encode())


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
