"""The main loop of a worker process. It starts afresh, so scripts need no main guard and nothing forks after OpenMP."""

import builtins
import errno
import faulthandler
import gc
import importlib
import inspect
import io
import json
import os
import pickle
import platform
import re
import shutil
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from multiprocessing.connection import Connection
from types import CodeType
from typing import Any, NamedTuple, NoReturn

import cloudpickle

from tab_bench.data.paths import RECORD_FILE
from tab_bench.fileio.atomic import write_folder
from tab_bench.fileio.store_files import digest
from tab_bench.machine.files import look_again, read_at
from tab_bench.machine.host import Peak, cpu_name, host_name, installed_memory, own_bytes, usable_cores
from tab_bench.machine.keepers import call_in_fork, ending_stray_forks, files_being_read, has_children, is_safe_to_fork
from tab_bench.machine.signals import Terminated
from tab_bench.run.config import Limits
from tab_bench.run.jobs import BlockedError, Ending, Job, JobGroup, StoreError
from tab_bench.run.user_code import is_own_module
from tab_bench.store.failures import Cause
from tab_bench.store.origin import fingerprints
from tab_bench.units import format_bytes
from tab_models.compiled.kernel_cache import sparing_home
from tab_models.data.data import DictDataset

MAX_LOG_BYTES = 64_000


def read_log(descriptor: int) -> str:
    """Return the end of the file that a worker's output goes to."""
    start = max(0, os.fstat(descriptor).st_size - MAX_LOG_BYTES)
    return read_at(descriptor, MAX_LOG_BYTES, start).decode(errors="replace")


def _refuse_breakpoint(*_: object, **__: object) -> None:
    raise RuntimeError("breakpoint() needs a terminal, which a worker lacks. Run with --workers 0")


def main(channel: Connection) -> NoReturn:
    faulthandler.enable()
    sys.breakpointhook = _refuse_breakpoint
    serve(channel, lambda: read_log(1))


# The built-in models are made of these. Their estimators leave the process as they find it.
_TIDY_PACKAGES = {
    *("tab_bench", "tab_models", "numpy", "scipy", "pandas"),
    *("sklearn", "lightgbm", "xgboost", "catboost"),
}
# Where the user's code imports one of these inside a function, each job would otherwise spend seconds on it.
_SLOW_IMPORTS = {"pandas", "sklearn", "lightgbm", "xgboost", "catboost", "torch"}


class Imports(NamedTuple):
    """What a job that starts clean finds imported. The user's modules go first: they may set a library's variables."""

    user_modules: tuple[str, ...]
    libraries: tuple[str, ...] = ()


class Order(NamedTuple):
    """A job in a form that can be watched without importing its model."""

    pickled: bytes | None  # None only tries the imports
    limits: Limits
    imports: Imports | None  # None if the job may share its process with others
    libraries: frozenset[str] = frozenset()
    is_retry: bool = False

    @classmethod
    def of(cls, job: Job) -> "Order":
        group = job.group
        file = io.BytesIO()
        pickler = _NotingPickler(file)
        pickler.dump(job)
        # A module that only makes a library's estimator is not in the pickle, but may set that library up.
        modules = list(dict.fromkeys(filter(None, [group.model_module, *pickler.modules])))
        imports = None
        # Only the end of its process frees all of a job's memory on a GPU.
        if group.kind.device != "cpu" or not all(map(is_tidy, modules)):
            user_modules = [name for name in modules if is_own_module(name)]
            libraries = {*modules, *group.kind.libraries, *(group.libraries & _SLOW_IMPORTS)} - {*user_modules}
            imports = Imports(tuple(name for name in user_modules if name != "__main__"), tuple(sorted(libraries)))
        return cls(file.getvalue(), group.limits, imports, group.libraries, bool(job.attempts))


class Importing(NamedTuple):
    """The worker has passed from a library's import to the user's code, or back."""

    is_users_code: bool


class Started(NamedTuple):
    """The imports are done."""

    pid: int
    n_bytes: int
    is_fork: bool
    has_children: bool


class Ended(NamedTuple):
    ending: Ending
    is_worn: bool  # the worker must get no other job


def is_tidy(module: str) -> bool:
    package = module.partition(".")[0]
    return package in _TIDY_PACKAGES or package in sys.stdlib_module_names


class _NotingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the module of every class and function that it meets."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: dict[str, None] = {}

    def reducer_override(self, value: Any) -> Any:
        if inspect.ismodule(value):
            module = value.__name__
        elif inspect.isfunction(value):
            module = value.__module__ or "__main__"
        elif isinstance(value, type) or inspect.isbuiltin(value):
            module = value.__module__ or "builtins"
        else:
            module = type(value).__module__
        self.modules[module] = None
        return super().reducer_override(value)


_CUDA_CONTEXT_BYTES = 600_000_000  # torch does not count it


def over_limit(used: float, limit: float) -> Cause:
    return Cause("memory", f"used {format_bytes(used)}, over the memory limit of {format_bytes(limit)}")


class Meter:
    """The peaks of this process since `reset`, however brief."""

    def __init__(self) -> None:
        self._peak: Peak | None = None

    def reset(self) -> None:
        self._peak = Peak()

    def peak_bytes(self) -> int | None:
        return self._peak.n_bytes() if self._peak else None

    def gpu_bytes(self) -> int | None:
        """Only torch tells. A job on a GPU has a process of its own, so the peak is the job's."""
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            return torch.cuda.max_memory_reserved() + _CUDA_CONTEXT_BYTES
        return None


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
        group, start, cause = job.group, time.perf_counter(), None
        for key in (job.key, *group.kind.inputs(job.key)):  # another host may have left a checkpoint, or a member
            look_again(key.folder(group.paths))
        try:
            with ending_stray_forks(), sparing_home():
                for library in group.kind.libraries:
                    importlib.import_module(library)
                on_start()
                start = time.perf_counter()
                files, record = group.kind.evaluate(job, lambda: self._dataset(group))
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
        if cause is None and peak and group.limits.n_bytes and peak > group.limits.n_bytes:
            cause = replace(over_limit(peak, group.limits.n_bytes), log=self._read_log())  # too brief to be seen
        if cause is None:
            self._commit(job, files, record | {"peak_bytes": peak}, time.perf_counter() - start)
        return Ending(cause, time.perf_counter() - start, peak, gpu_bytes)

    def _commit(self, job: Job, files: dict[str, bytes], own_record: dict[str, Any], seconds: float) -> None:
        group, folder = job.group, job.group.kind.folder(job)
        if log := self._read_log():
            files["log.txt"] = log.encode()
        record = {
            **group.record,
            **own_record,
            "key": job.key.to_dict(),
            "fingerprints": fingerprints(group.record),
            "versions": versions(group.libraries),
            "threads": group.limits.threads,
            "device": group.kind.device,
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

    def _dataset(self, group: JobGroup) -> DictDataset:
        folder = group.paths.tasks_task(group.series.task)
        stamp = (folder, folder.stat().st_ino, group.info.array_digests, group.info.table_digests)
        if self._loaded is None or self._loaded[0] != stamp:
            self._loaded = None
            ds = group.info.load_task(group.paths).ds
            stored = group.series.task.load_info(group.paths)
            if (stored.array_digests, stored.table_digests) != (group.info.array_digests, group.info.table_digests):
                raise RuntimeError(f"{group.series.task} was imported again after this job was planned")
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
    return os.path.abspath(str(error.filename)).startswith(str(job.group.paths.results()))


_WORN_BYTES = 256e6  # left behind by jobs; then a fresh worker takes over
_MODULES_OF_A_LIBRARY = 100


def serve(channel: Connection, read_log: Callable[[], str]) -> NoReturn:
    """Messages come from our own runner, over a private socket, and never from a file."""
    modules, imports = channel.recv()
    sys.meta_path.insert(0, PinnedSources(modules))
    server = _Server(channel, read_log)
    while True:
        pickled = channel.recv()
        channel.send(server.run_here(pickled) if imports is None else server.run_clean(pickled, imports))


class _Server:
    def __init__(self, channel: Connection, read_log: Callable[[], str]) -> None:
        self._channel, self._read_log = channel, read_log
        self._meter = Meter()
        self._runner = JobRunner(read_log, self._meter)
        self._pid = os.getpid()
        self._can_fork: bool | None = None  # known after the imports
        self._n_frozen_modules = self._n_modules_at_start = self._bytes_at_start = self._leaked_bytes = 0

    def run_here(self, pickled: bytes) -> Ended | StoreError:
        gc.disable()
        try:
            ending = self._runner.attempt(pickle.loads(pickled), self._on_start)
        except StoreError as error:
            return error
        except Exception as error:
            ending = Ending(cause_of(error, self._read_log()), 0.0)
        if len(sys.modules) < self._n_modules_at_start + _MODULES_OF_A_LIBRARY:  # a late import is no leak
            self._leaked_bytes += own_bytes() - self._bytes_at_start
        # A failed job may leave threads or children.
        return Ended(ending, is_worn=ending.cause is not None or self._leaked_bytes > _WORN_BYTES)

    def run_clean(self, pickled: bytes | None, imports: Imports) -> Ended | StoreError:
        if self._can_fork is None:
            try:
                self._prepare(imports)
            except (Exception, SystemExit) as error:
                return Ended(Ending(cause_of(error, self._read_log()), 0.0), is_worn=True)
        if pickled is None:
            return Ended(Ending(None, 0.0), is_worn=True)
        if self._can_fork:
            answer = pickle.loads(call_in_fork(lambda: pickle.dumps(self.run_here(pickled))))
        else:
            answer = self.run_here(pickled)
        return answer._replace(is_worn=not self._can_fork) if isinstance(answer, Ended) else answer

    def _prepare(self, imports: Imports) -> None:
        known_files = files_being_read()
        with ending_stray_forks():
            import_all(imports, self._channel.send)
        _warm_up()
        self._freeze_modules()
        self._can_fork = is_safe_to_fork(known_files)

    def _on_start(self) -> None:
        self._n_modules_at_start, self._bytes_at_start = len(sys.modules), own_bytes()
        self._freeze_modules()
        gc.enable()
        self._meter.reset()
        is_fork = os.getpid() != self._pid
        self._channel.send(Started(os.getpid(), self._bytes_at_start, is_fork, has_children()))

    def _freeze_modules(self) -> None:
        """Keep the collector from walking through what was imported, which also makes a fork copy it."""
        if len(sys.modules) > self._n_frozen_modules + _MODULES_OF_A_LIBRARY:
            gc.freeze()
            self._n_frozen_modules = len(sys.modules)


def _warm_up() -> None:
    """Do once what every fork would otherwise do first, and which takes longer than a cheap fit."""
    for name in ("numpy.random", "tab_bench.data.task_files"):
        importlib.import_module(name)
    hardware()
    if "sklearn" in sys.modules:
        with suppress(Exception):  # its first check of an array searches all installed packages for plug-ins
            importlib.import_module("sklearn.utils").check_array([[0.0]])


def import_all(imports: Imports, tell: Callable[[Importing], None]) -> None:
    with _telling_whose_code_runs(tell):
        for name in imports.user_modules:
            _import_if_present(name)
    for name in imports.libraries:
        with suppress(Exception):  # the model may do without it. If not, its job meets the same error.
            importlib.import_module(name)


def _import_if_present(name: str) -> None:
    """A module that was made in memory has no file, and travels inside the job."""
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise


@contextmanager
def _telling_whose_code_runs(tell: Callable[[Importing], None]) -> Iterator[None]:
    real_import = builtins.__import__
    is_users_code = True

    def watched_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        nonlocal is_users_code
        is_loaded = name in sys.modules and not fromlist
        if not is_users_code or is_loaded or level or is_own_module(name):
            return real_import(name, globals, locals, fromlist, level)
        is_users_code = False
        tell(Importing(False))
        try:
            return real_import(name, globals, locals, fromlist, level)
        finally:
            is_users_code = True
            tell(Importing(True))

    builtins.__import__ = watched_import
    tell(Importing(True))
    try:
        yield
    finally:
        is_users_code = False
        if builtins.__import__ is watched_import:  # or a library has wrapped it, and now it only passes calls on
            builtins.__import__ = real_import
        tell(Importing(False))


class _PinnedLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str | None) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)


class PinnedSources:
    """A finder for `sys.meta_path`. `modules` has each file's content by its path below the import root."""

    def __init__(self, modules: Mapping[str, bytes]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        if (source := self._modules.get(f"{stem}/__init__.py", self._modules.get(f"{stem}.py"))) is None:
            return None
        found = (finder.find_spec(name, path) for finder in sys.meta_path if not isinstance(finder, PinnedSources))
        if (spec := next(filter(None, found), None)) and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _PinnedLoader(name, spec.loader.path, source)
        return spec


def versions(libraries: Iterable[str]) -> dict[str, str]:
    """Return the versions of Python, of tab_bench, and of those libraries that are loaded."""
    names = sorted({"numpy", "tab_bench", *(name.partition(".")[0] for name in libraries)} - sys.stdlib_module_names)
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in names}
    return {"python": platform.python_version(), **{name: str(version) for name, version in found.items() if version}}


@cache
def hardware() -> dict[str, Any]:
    return {
        "host": host_name(),
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": cpu_name(),
        "cores": usable_cores(),
        "memory_gb": round(installed_memory() / 1e9, 1),
    }
