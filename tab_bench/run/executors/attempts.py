"""One attempt at a job, in this process. Every executor ends up here."""

import errno
import importlib
import json
import os
import re
import shutil
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from tab_bench.data.paths import RECORD_FILE
from tab_bench.fileio.atomic import write_folder
from tab_bench.fileio.store_files import digest
from tab_bench.machine.files import look_again
from tab_bench.machine.forks import ending_stray_forks
from tab_bench.run.executors.environment import hardware, versions
from tab_bench.run.executors.memory import Meter, over_limit
from tab_bench.run.jobs import BlockedError, Ending, Job, Recipe, StoreError
from tab_bench.run.signals import Terminated
from tab_bench.store.failures import Cause
from tab_bench.store.origin import fingerprints
from tab_models.compiled.kernel_cache import sparing_home
from tab_models.data.data import DictDataset

# How torch, XGBoost and CatBoost say that a GPU or the host is full
_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|can't allocate memory|bad_alloc|cudaErrorMemoryAllocation", re.IGNORECASE)
_WORTH_SYNCING_SECONDS = 0.25  # a cut result is noticed and done again, which costs such a job less than syncing each


class JobRunner:
    """Keeps the last task's arrays mapped. Only a worker has a log and a meter of its own."""

    def __init__(self, read_log: Callable[[], str] = str, meter: Meter | None = None) -> None:
        self._read_log, self._meter = read_log, meter
        self._loaded: tuple[tuple[Any, ...], DictDataset] | None = None

    def attempt(self, job: Job, on_start: Callable[[], None]) -> Ending:
        """Run a job and commit its result. `on_start` follows the imports."""
        recipe, start, cause = job.recipe, time.perf_counter(), None
        for key in (job.key, *recipe.kind.inputs(job.key)):  # another host may have left a checkpoint, or a member
            look_again(key.folder(recipe.paths))
        try:
            with ending_stray_forks(), sparing_home():
                for library in recipe.kind.libraries:
                    importlib.import_module(library)
                on_start()
                start = time.perf_counter()
                files, record = recipe.kind.evaluate(job, lambda: self._dataset(recipe))
        except Terminated:
            raise
        except (Exception, SystemExit) as error:
            if type(error).__name__ == "BdbQuit":  # the user has left the debugger
                raise KeyboardInterrupt from None
            if _is_the_stores_fault(error, job):
                raise StoreError(
                    getattr(error, "errno", None), getattr(error, "strerror", None), str(job.scratch)
                ) from error
            cause = cause_of(error, self._read_log())
        peak, gpu_bytes = (self._meter.peak_bytes(), self._meter.gpu_bytes()) if self._meter else (None, None)
        if cause is None and peak and recipe.limits.n_bytes and peak > recipe.limits.n_bytes:
            cause = replace(over_limit(peak, recipe.limits.n_bytes), log=self._read_log())  # too brief to be seen
        if cause is None:
            self._commit(job, files, record | {"peak_bytes": peak}, time.perf_counter() - start)
        return Ending(cause, time.perf_counter() - start, peak, gpu_bytes)

    def _commit(self, job: Job, files: dict[str, bytes], own_record: dict[str, Any], seconds: float) -> None:
        recipe, folder = job.recipe, job.recipe.kind.folder(job)
        if log := self._read_log():
            files["log.txt"] = log.encode()
        record = {
            **recipe.record,
            **own_record,
            "key": job.key.to_dict(),
            "fingerprints": fingerprints(recipe.record),
            "versions": versions(recipe.libraries),
            "threads": recipe.limits.threads,
            "device": recipe.kind.device,
            "hardware": hardware(),
            "earlier_attempts": [{"kind": c.kind, "message": c.message, "host": c.host} for c in job.attempts],
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "files": {name: digest(content) for name, content in files.items()},
        }
        files[RECORD_FILE] = json.dumps(record, indent=1, sort_keys=True).encode()
        try:
            replaces = job.old_result is not None
            write_folder(folder, files, replace=replaces, sync=replaces or seconds > _WORTH_SYNCING_SECONDS)
        except OSError as error:
            raise StoreError(error.errno, error.strerror, str(folder)) from error
        shutil.rmtree(job.scratch, ignore_errors=True)

    def _dataset(self, recipe: Recipe) -> DictDataset:
        folder = recipe.paths.tasks_task(recipe.series.task)
        stamp = (folder, folder.stat().st_ino, recipe.info.array_digests, recipe.info.table_digests)
        if self._loaded is None or self._loaded[0] != stamp:
            self._loaded = None
            ds = recipe.info.load_task(recipe.paths).ds
            stored = recipe.series.task.load_info(recipe.paths)
            if (stored.array_digests, stored.table_digests) != (recipe.info.array_digests, recipe.info.table_digests):
                raise RuntimeError(f"{recipe.series.task} was imported again after this job was planned")
            self._loaded = stamp, ds
        return self._loaded[1]


def cause_of(error: BaseException, log: str) -> Cause:
    message = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    kind = "memory" if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(message) else "error"
    if isinstance(error, BlockedError):
        return Cause("blocked", str(error))
    return Cause(kind, message[:500], "".join(traceback.format_exception(error)), log)


def _is_the_stores_fault(error: BaseException, job: Job) -> bool:
    """Tell whether a model failed to write to its scratch folder. An error in writing names no file."""
    if not isinstance(error, OSError) or error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
        return False
    if error.filename is None:
        return job.scratch.exists()
    return os.path.abspath(str(error.filename)).startswith(str(job.recipe.paths.results()))
