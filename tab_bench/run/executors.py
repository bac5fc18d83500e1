"""Where jobs run on this machine: in worker processes, packed by threads, memory and shares of a GPU, or inline."""

from __future__ import annotations

import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from multiprocessing.connection import wait
from typing import Any, NamedTuple, Protocol

import cloudpickle
from threadpoolctl import ThreadpoolController

from tab_bench.errors import InputError, count, warn, whole_number
from tab_bench.machine.files import append_only
from tab_bench.machine.host import hardware, host_name, joint_bytes, smallest_card_bytes, usable_cores, usable_memory
from tab_bench.machine.trees import STOP_SECONDS, start_tree
from tab_bench.options import unchecked
from tab_bench.run.config import Limits
from tab_bench.run.environments import Interpreter
from tab_bench.run.jobs import Ending, Job, JobData, JobKind, StoreError
from tab_bench.run.scheduling import Capacity, Machines, Needs, obstacle_among
from tab_bench.run.settings import restoring_settings, settings_of
from tab_bench.run.worker import Ended, Importing, JobRunner, Started, over_limit, read_log
from tab_bench.store.failures import Cause
from tab_bench.store.runners import Runner, note_place
from tab_bench.units import format_bytes, parse_bytes
from tab_models.gpus import visible_gpus

_SHARE_FOR_JOBS = 0.95  # of the memory; the rest is for the runner and the system
_IDLE_PER_WORKER = 8  # each of the user's modules has workers of its own, which take seconds to start
_MOST_IDLE = 128  # each holds three descriptors
_SAMPLE_SECONDS = 0.09
_POLL_SECONDS = 0.1
_IMPORT_SECONDS = 300  # how long a job with a time limit may take to load its libraries, before that limit starts
_LOG_FILE_BYTES = 10e6
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "LOKY_MAX_CPU_COUNT", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS"),
)


class Pool(Machines, Protocol):
    """What the loop asks of a place to run jobs."""

    def has_room(self, needs: Needs) -> bool:
        """Tell whether such a job can start now."""

    def submit(self, job: Job, needs: Needs, lease: str | None) -> None:
        """Start a job. `lease` is the file that says where it runs."""

    def wait(self, seconds: float) -> list[tuple[Job, Ending]]:
        """Return the jobs that have ended, after at most about this long."""


class Executor(Protocol):
    def check(self, kind: JobKind) -> None:
        """Raise `InputError` if this executor cannot run the algorithm."""

    def survey(self) -> Machines:
        """Look at the machines, and start no job."""

    def open(self, runner: Runner, modules: Mapping[str, bytes]) -> AbstractContextManager[Pool]:
        """Give a pool, and stop all that still runs in it afterwards.

        `modules` are the user's, by their paths. More may be added during the run.
        """


class LocalExecutor:
    """Runs jobs in worker processes on this machine, as many at once as fit.

    Parameters
    ----------
    workers : int, optional
        The most jobs at once. By default, one for each core.
    cores : int, optional
        The cores to use. By default, those that the system or Slurm allows this process.
    memory : float or str, optional
        The memory to use, in bytes or as text such as `8GB`. By default, nearly all that is allowed.
    gpus : list of int or str, optional
        The devices to use, named as in `CUDA_VISIBLE_DEVICES`. By default, all visible ones.
    """

    def __init__(
        self,
        workers: int | None = None,
        *,
        cores: int | None = None,
        memory: float | str | None = None,
        gpus: Sequence[int | str] | None = None,
    ) -> None:
        self.cores = usable_cores() if cores is None else whole_number("cores", cores, 1)
        self.n_bytes = _SHARE_FOR_JOBS * usable_memory() if memory is None else parse_bytes(memory)
        self.workers = self.cores if workers is None else whole_number("workers", workers, 1)
        self._gpus = gpus
        if self.workers > self.cores:
            warn(f"this run may use {count(self.cores, 'core')}, so it starts no more jobs at once than that.")

    @cached_property
    def gpus(self) -> tuple[str, ...]:
        return visible_gpus() if self._gpus is None else tuple(map(str, self._gpus))

    def parallelism(self, needs: Needs) -> int:
        return min(self.workers, self._capacity(needs).parallelism(needs.on_cards(smallest_card_bytes)))

    def obstacle(self, needs: Needs) -> Cause | None:
        if self._capacity(needs).could_run(needs):
            return None
        return obstacle_among([Capacity(self.cores, self.n_bytes, len(self.gpus))], needs, "this run may use")

    def check(self, kind: JobKind) -> None:
        check_sendable(kind)

    def survey(self) -> Machines:
        return self

    @contextmanager
    def open(self, runner: Runner, modules: Mapping[str, bytes]) -> Iterator[Pool]:
        with closing(_LocalPool(self, modules)) as pool:
            yield pool

    def _capacity(self, needs: Needs) -> Capacity:
        """Looking for GPUs takes time, so they count only for a job that needs one."""
        return Capacity(self.cores, self.n_bytes, len(self.gpus) if needs.gpu else 0)


class InlineExecutor:
    """Runs jobs in the caller's process, where a debugger can stop in them. It is its own pool.

    A job with an environment of its own cannot run there, and gets a worker.
    """

    def __init__(self) -> None:
        self._machine = LocalExecutor(1)
        self.obstacle, self.parallelism = self._machine.obstacle, self._machine.parallelism

    def check(self, kind: JobKind) -> None:
        """Any model can run here."""

    def survey(self) -> Machines:
        return self

    @contextmanager
    def open(self, runner: Runner, modules: Mapping[str, bytes]) -> Iterator[Pool]:
        self._runner = JobRunner(hardware())
        self._jobs: list[Job] = []
        with closing(_LocalPool(self._machine, modules)) as self._workers:
            yield self

    def has_room(self, needs: Needs) -> bool:
        return not (self._jobs or self._workers.is_busy)

    def submit(self, job: Job, needs: Needs, lease: str | None) -> None:
        if job.group.kind.interpreter:
            self._workers.submit(job, needs, lease)
            return
        if job.group.limits.seconds or job.group.limits.n_bytes:
            warn("time and memory limits need worker processes. With 0 workers they are not enforced.")
        self._jobs.append(job)

    def wait(self, seconds: float) -> list[tuple[Job, Ending]]:
        if not self._jobs:
            return self._workers.wait(seconds)
        job = self._jobs.pop()
        with restoring_settings(settings_of(*job.group.model_modules)), ExitStack() as stack:

            def limit_threads() -> None:
                """The limit reaches only the libraries that are loaded, so it is set after the model's imports."""
                stack.enter_context(_thread_pools(len(sys.modules)).limit(limits=job.group.limits.threads))

            ending = self._runner.attempt(job, limit_threads)
        return [(job, _on_this_host(ending))]


def check_sendable(kind: JobKind) -> None:
    try:
        cloudpickle.dumps(kind)
    except Exception as error:
        raise InputError(
            f"the model cannot be sent to a worker ({error}). Create that part in fit(), or use 0 workers."
        ) from error


def try_import(module: str, seconds: float) -> Cause | None:
    """Import one of the user's modules in a worker, which can be ended whatever it does, and return why that failed."""
    imports = {"user_modules": [module], "libraries": []}
    job: JobData = {"interpreter": None, "imports": imports, "limits": {"time": seconds, "threads": 1}, "libraries": []}
    worker = Worker(job, gpu=None, modules={}, import_path=sys.path)
    try:
        worker.start(job)
        return worker.wait().cause
    finally:
        worker.stop()


class _Placed(NamedTuple):
    job: Job
    needs: Needs


class _LocalPool:
    def __init__(self, machine: LocalExecutor, modules: Mapping[str, bytes]) -> None:
        self._machine, self._modules = machine, modules
        self.obstacle, self.parallelism = machine.obstacle, machine.parallelism
        self._busy: dict[Worker, _Placed] = {}  # the oldest job first
        self._idle: list[Worker] = []  # the longest idle first

    @property
    def is_busy(self) -> bool:
        return bool(self._busy)

    def has_room(self, needs: Needs) -> bool:
        machine, busy = self._machine, self._busy
        needs = needs.on_cards(smallest_card_bytes)
        used_threads = sum(placed.needs.threads for placed in busy.values())
        used_bytes = sum(max(placed.needs.n_bytes, worker.used_bytes) for worker, placed in busy.items())
        return (
            len(busy) < machine.workers
            and used_threads + needs.threads <= machine.cores
            and (not busy or used_bytes + needs.n_bytes <= machine.n_bytes)
            and (not needs.gpu or self._gpu_for(needs) is not None)
        )

    def submit(self, job: Job, needs: Needs, lease: str | None) -> None:
        needs = needs.on_cards(smallest_card_bytes)
        data = job._replace(gpu_share=needs.gpu or 1.0).to_data()
        gpu = self._gpu_for(needs) if needs.gpu else None
        worker = next((idle for idle in self._idle if idle.suits(data, gpu)), None)
        if worker:
            self._idle.remove(worker)
        self._trim_idle(needs)
        worker = worker or Worker(data, gpu=gpu, modules=self._modules, import_path=sys.path)
        self._busy[worker] = _Placed(job, needs)
        worker.start(data)
        if gpu and lease:
            note_place(lease, host_name(), gpu)

    def wait(self, seconds: float) -> list[tuple[Job, Ending]]:
        if not self._busy:
            time.sleep(seconds)
            return []
        wait([worker.channel for worker in self._busy], seconds)
        polled = {worker: worker.poll() for worker in self._busy}
        endings = {worker: ending for worker, ending in polled.items() if ending}
        if not endings and sum(worker.used_bytes for worker in self._busy) > self._machine.n_bytes:
            endings = self._make_room()
        for worker in endings:
            if worker.is_alive():
                self._idle.append(worker)
            else:
                worker.stop()
        return [(self._busy.pop(worker).job, ending) for worker, ending in endings.items()]

    def close(self) -> None:
        workers = [*self._busy, *self._idle]
        for worker in workers:  # so that all end at the same time
            worker.dismiss()
        for worker in workers:
            worker.stop()

    def _trim_idle(self, needs: Needs) -> None:
        """Idle workers keep their memory, so they may have only what jobs leave of half of it."""
        busy_bytes = sum(placed.needs.n_bytes for placed in self._busy.values()) + needs.n_bytes
        spare_bytes = self._machine.n_bytes / 2 - busy_bytes
        most = min(_MOST_IDLE, _IDLE_PER_WORKER * self._machine.workers)
        while self._idle and (len(self._idle) > most or sum(idle.idle_bytes for idle in self._idle) > spare_bytes):
            self._idle.pop(0).stop()

    def _gpu_for(self, needs: Needs) -> str | None:
        """Return the emptiest device, if it has room."""
        shares = dict.fromkeys(self._machine.gpus, 0.0)
        for worker, placed in self._busy.items():
            if worker.gpu:
                shares[worker.gpu] += placed.needs.gpu
        with_room = [gpu for gpu, share in shares.items() if share + needs.gpu <= 1 + 1e-9]
        return min(with_room, key=shares.__getitem__, default=None)

    def _make_room(self) -> dict[Worker, Ending]:
        """End the largest job before the system ends any process. If it had company, it runs again with more room."""
        worker = max(self._busy, key=lambda busy: busy.used_bytes)
        limit = self._machine.n_bytes
        is_alone = worker.used_bytes > limit
        who = f"used {format_bytes(worker.used_bytes)}, over" if is_alone else "with other jobs, it used over"
        ending = worker.end(Cause("memory", f"{who} the {format_bytes(limit)} that this run may use"))
        return {worker: ending._replace(is_disturbed=not is_alone)}


class Worker:
    """A warm worker process, seen from outside. A job that dies, hangs or swells takes only its worker with it.

    It serves jobs that are like its `first`, since libraries read their threads and their GPU only once.
    `import_path` is for a job in our environment. One with an interpreter of its own brings its path along.
    """

    def __init__(
        self,
        first: JobData,
        *,
        gpu: str | None,
        modules: Mapping[str, bytes],
        import_path: Sequence[str],
        folder: str | None = None,
    ) -> None:
        self.gpu = gpu
        self.used_bytes = 0
        self.idle_bytes = 0
        self.reply: Any = None  # to the last question
        self._first = {name: first[name] for name in ("interpreter", "imports", "limits", "libraries")}
        self._fresh_bytes: int | None = None  # its memory as its first job started
        self._is_stopped = False
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by stop)
        append_only(self._log)  # so that writing goes on at the start once it is emptied
        environment = {
            **os.environ,
            **dict.fromkeys(_THREAD_VARIABLES, str(first["limits"]["threads"])),
            "CUDA_VISIBLE_DEVICES": gpu or "",
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, import_path)),
            "PYTHONHASHSEED": "0",
        }
        python = sys.executable
        if first["interpreter"]:
            interpreter = Interpreter(**first["interpreter"])
            python, environment = interpreter.python, interpreter.variables(environment)
        streams = {"stdout": self._log, "stderr": self._log}
        self._tree = start_tree(python, JobRunner.__module__, cwd=folder, env=environment, **streams)
        self.channel = self._tree.channel
        with suppress(ConnectionError):  # poll() reports the death
            self.channel.send((dict(modules), hardware()))

    def is_alive(self) -> bool:
        return not self._is_stopped and self._tree.process.poll() is None

    def suits(self, job: JobData, gpu: str | None) -> bool:
        """A second attempt gets a new worker."""
        return (
            job["limits"]["threads"] == self._first["limits"]["threads"]
            and job["imports"] == self._first["imports"]
            and job["interpreter"] == self._first["interpreter"]
            and gpu == self.gpu
            and not job["attempts"]
            and self.is_alive()
        )

    def start(self, job: JobData) -> None:
        self._empty_log()
        self._limits = unchecked(Limits, job["limits"])
        self._libraries = set(job["libraries"])
        self._started: Started | None = None
        self._since = self._sampled = time.monotonic()
        self.used_bytes = self._peak = 0
        self._import_clock = _Stopwatch()  # runs while the user's own modules do
        with suppress(ConnectionError):  # poll() reports the death
            self.channel.send(job)

    def wait(self) -> Ending:
        while not (ending := self.poll()):
            self.channel.poll(_POLL_SECONDS)
        return ending

    def poll(self) -> Ending | None:
        """Return the job's ending if it has one, and end the job if it is past a limit."""
        was_alive = self.is_alive()  # asked first, so that a last message is not missed
        try:
            while self.channel.poll():
                message = self.channel.recv()
                if isinstance(message, StoreError):
                    raise message
                if isinstance(message, Ended):
                    return self._finish(message)
                if isinstance(message, Importing):
                    self._import_clock.switch(message.is_users_code)
                else:
                    self._note_start(message)
        except (EOFError, ConnectionError):
            with suppress(subprocess.TimeoutExpired):
                self._tree.process.wait(STOP_SECONDS)
            was_alive = False
        cause = self._past_limit() if was_alive else _cause_of_death(self._tree.process.returncode)
        return self.end(cause) if cause else None

    def end(self, cause: Cause) -> Ending:
        """End the job with everything that it has started."""
        ending = Ending(replace(cause, log=read_log(self._log.fileno())), time.monotonic() - self._since)
        return self._finish(Ended(ending, is_reusable=False))

    def dismiss(self) -> None:
        """Have the process tree ended, without waiting for that."""
        self._tree.dismiss()

    def stop(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            self._tree.stop()
            self._log.close()

    def _empty_log(self) -> None:
        self._log.truncate(0)
        self._log.seek(0)

    def _note_start(self, started: Started) -> None:
        self._started = started
        self._since = time.monotonic()
        self._peak = max(self._peak, started.n_bytes)
        self.idle_bytes = started.n_bytes
        self._fresh_bytes = self._fresh_bytes or started.n_bytes

    def _finish(self, ended: Ended) -> Ending:
        self.reply = ended.reply
        if not ended.is_reusable:
            self.stop()
        cause = ended.ending.cause
        met_memory_limit = cause is not None and cause.kind == "memory" and not cause.traceback
        return _on_this_host(ended.ending)._replace(
            peak_bytes=max(self._peak, ended.ending.peak_bytes or 0) or None,
            is_disturbed=met_memory_limit and self._had_leftovers(),
        )

    def _had_leftovers(self) -> bool:
        """What earlier jobs left in a shared worker must not decide whether a job fits its limit."""
        if self._first["imports"] is not None or not self._started:
            return False
        growth = self._started.n_bytes - (self._fresh_bytes or 0)
        is_swollen = growth > 0.1 * (self._limits.n_bytes or math.inf)
        return is_swollen or self._started.has_children or not self._libraries.issuperset(self._first["libraries"])

    def _past_limit(self) -> Cause | None:
        limits, now = self._limits, time.monotonic()
        if now - self._sampled < _SAMPLE_SECONDS:
            return None
        self._sampled = now
        self.used_bytes = joint_bytes(self._job_pids(), limits.n_bytes or math.inf)
        self._peak = max(self._peak, self.used_bytes)
        if os.fstat(self._log.fileno()).st_size > _LOG_FILE_BYTES:
            tail = read_log(self._log.fileno())
            self._empty_log()
            self._log.write(tail.encode())
        if self._started:
            activity, seconds = "running", now - self._since
        else:
            activity, seconds = "importing", max(self._import_clock.seconds(), now - self._since - _IMPORT_SECONDS)
        if limits.seconds and seconds > limits.seconds:
            return Cause("timeout", f"still {activity} at the time limit of {limits.seconds:g} s")
        if limits.n_bytes and self.used_bytes > limits.n_bytes:
            return over_limit(self.used_bytes, limits.n_bytes)
        return None

    def _job_pids(self) -> list[int]:
        """A fork holds all that its worker does, so the worker is left out. The tree may not list the fork yet."""
        pids = self._tree.pids()
        return list({self._started.pid, *pids[1:]}) if self._started and self._started.is_fork else pids


class _Stopwatch:
    def __init__(self) -> None:
        self._seconds = 0.0
        self._since: float | None = None

    def switch(self, is_on: bool) -> None:
        self._seconds = self.seconds()
        self._since = time.monotonic() if is_on else None

    def seconds(self) -> float:
        return self._seconds + (0 if self._since is None else time.monotonic() - self._since)


def _on_this_host(ending: Ending) -> Ending:
    return ending._replace(cause=replace(ending.cause, host=host_name())) if ending.cause else ending


def _cause_of_death(exit_code: int | None) -> Cause:
    if exit_code is None or exit_code >= 0:
        return Cause("crash", f"the worker process exited with code {exit_code}")
    name = next((known.name for known in signal.Signals if known == -exit_code), f"signal {-exit_code}")
    hint = ", as when the machine runs out of memory" if name == "SIGKILL" else ""
    return Cause("crash", f"the worker process was killed by {name}{hint}", signal=name)


@lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    """Finding them takes longer than a cheap job, and only an import adds one."""
    return ThreadpoolController()
