"""A job is a plain value, and its result is one folder that appears whole or not at all."""

import importlib
import json
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from tab_bench.data.paths import RECORD_FILE, Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.fileio.atomic import write_folder
from tab_bench.fileio.packed import canonical, digest
from tab_bench.run.config import Limits, RunConfig
from tab_bench.run.environment import hardware, versions
from tab_bench.run.failures import Cause
from tab_bench.run.keys import ResultKey, Series
from tab_bench.run.kinds.base import JobKind, Setup
from tab_bench.run.origin import algorithm_fingerprint, fingerprints
from tab_models.data.data import DictDataset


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

    @cached_property
    def code(self) -> str:
        return digest(f"{algorithm_fingerprint(self.record['algorithm'])} {self.record['source_hash']}".encode())

    @cached_property
    def setting(self) -> str:
        limits = [self.limits.seconds, self.limits.n_bytes, self.limits.threads]
        return digest(canonical([self.record["protocol"], self.record["data"], limits]).encode())


class Job(NamedTuple):
    recipe: Recipe
    split: int
    replace: bool  # whether its folder exists, and must give way

    @property
    def key(self) -> ResultKey:
        return ResultKey(self.recipe.series, self.split)


class Outcome(NamedTuple):
    job: Job
    cause: Cause | None  # None if the result is in the store
    seconds: float


class Executor(Protocol):
    def parallelism(self, limits: Limits) -> int:
        """Return how many jobs with these limits run at once."""

    def check(self, kind: JobKind) -> None:
        """Raise `InputError` if this executor cannot run the algorithm."""

    def run(self, jobs: Iterable[Job]) -> Generator[Outcome, None, None]:
        """Yield each job's outcome as it ends. Closing the generator stops all that still runs."""


class StoreError(OSError):
    """A result could not be written. That is no fault of its model, and further jobs would be wasted."""


class JobRunner:
    """Runs jobs in this process, keeping the last task's arrays mapped."""

    def __init__(self, read_log: Callable[[], str] = str) -> None:
        self._read_log = read_log
        self._loaded: tuple[tuple[Any, ...], DictDataset] | None = None

    def attempt(self, job: Job, on_start: Callable[[], None]) -> tuple[Cause | None, float]:
        """Run a job, and return its failure, if any, and its time. `on_start` follows the imports."""
        start = time.perf_counter()
        try:
            for library in job.recipe.kind.libraries:
                importlib.import_module(library)
            on_start()
            start = time.perf_counter()
            files = self._evaluate(job)
        except (Exception, SystemExit) as error:
            if type(error).__name__ == "BdbQuit":  # the user has left the debugger
                raise KeyboardInterrupt from None
            return cause_of(error, self._read_log()), time.perf_counter() - start
        try:
            write_folder(job.key.folder(job.recipe.paths), files, replace=job.replace)
        except OSError as error:
            raise StoreError(error.errno, error.strerror, str(job.key.folder(job.recipe.paths))) from error
        return None, time.perf_counter() - start

    def _evaluate(self, job: Job) -> dict[str, bytes]:
        recipe = job.recipe
        files, own_record = recipe.kind.evaluate(job, lambda: self._dataset(recipe))
        if log := self._read_log():
            files["log.txt"] = log.encode()
        record = {
            **recipe.record,
            **own_record,
            "key": job.key.to_dict(),
            "fingerprints": fingerprints(recipe.record),
            "versions": versions(recipe.libraries),
            "threads": recipe.limits.threads,
            "hardware": hardware(),
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "files": {name: digest(content) for name, content in files.items()},
        }
        return {**files, RECORD_FILE: json.dumps(record, indent=1, sort_keys=True).encode()}

    def _dataset(self, recipe: Recipe) -> DictDataset:
        folder = recipe.paths.tasks_task(recipe.series.task)
        stamp = (folder, folder.stat().st_ino, canonical(recipe.record["data"]))
        if self._loaded is None or self._loaded[0] != stamp:
            self._loaded = None
            ds = recipe.info.load_task(recipe.paths).ds
            if recipe.series.task.load_info(recipe.paths).array_digests != recipe.info.array_digests:
                raise RuntimeError(f"{recipe.series.task} was imported again after this job was planned")
            self._loaded = stamp, ds
        return self._loaded[1]


def cause_of(error: BaseException, log: str) -> Cause:
    message = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    kind = "memory" if isinstance(error, MemoryError) else "error"
    return Cause(kind, message[:500], "".join(traceback.format_exception(error)), log)
