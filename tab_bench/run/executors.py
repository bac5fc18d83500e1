"""Worker processes on this machine, packed by threads, memory and shares of a GPU."""

import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from multiprocessing.connection import wait

from threadpoolctl import ThreadpoolController

from tab_bench.errors import count, warn, whole_number
from tab_bench.machine.files import append_only
from tab_bench.machine.host import host_name, joint_bytes, smallest_card_bytes, usable_cores, usable_memory
from tab_bench.machine.trees import STOP_SECONDS, start_tree
from tab_bench.run.jobs import Ending, Job, JobKind, StoreError
from tab_bench.run.scheduling import Capacity, Needs, check_sendable, obstacle_among
from tab_bench.run.settings import restoring_settings, settings_of
from tab_bench.run.worker import Ended, Importing, JobRunner, Order, Started, over_limit, read_log
from tab_bench.store.failures import Cause
from tab_bench.store.runners import Runner, note_place
from tab_bench.units import format_bytes, parse_bytes
from tab_models.gpus import visible_gpus

_SHARE_FOR_JOBS = 0.95  # of the memory; the rest is for the runner and the system
_IDLE_PER_WORKER = 8  # each of the user's modules has workers of its own, which take seconds to start
_MOST_IDLE = 128  # each holds three descriptors


class LocalExecutor:
    """Runs as many jobs at once as fit, and at most `workers`.

    `cores`, `memory` and `gpus` (names as in `CUDA_VISIBLE_DEVICES`) declare what to use, in place of the allocation.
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

    def capacity(self, needs: Needs) -> Capacity:
        """Looking for GPUs takes time, so they count only for a job that needs one."""
        return Capacity(self.cores, self.n_bytes, len(self.gpus) if needs.gpu else 0)

    def parallelism(self, needs: Needs) -> int:
        return min(self.workers, self.capacity(needs).parallelism(needs.on_cards(smallest_card_bytes)))

    def obstacle(self, needs: Needs) -> Cause | None:
        if self.capacity(needs).could_run(needs):
            return None
        return obstacle_among([Capacity(self.cores, self.n_bytes, len(self.gpus))], needs, "this run may use")

    def check(self, kind: JobKind) -> None:
        check_sendable(kind)

    def survey(self) -> "LocalExecutor":
        return self

    @contextmanager
    def open(self, runner: Runner, modules: Mapping[str, bytes]) -> Iterator["_LocalPool"]:
        with closing(_LocalPool(self, runner.info.host, modules)) as pool:
            yield pool


class _LocalPool:
    def __init__(self, machine: LocalExecutor, host: str, modules: Mapping[str, bytes]) -> None:
        self._machine, self._host, self._modules = machine, host, modules
        self.obstacle, self.parallelism = machine.obstacle, machine.parallelism
        self._busy: dict[Worker, tuple[Job, Needs]] = {}  # the oldest job first
        self._idle: list[Worker] = []  # the longest idle first

    def has_room(self, needs: Needs) -> bool:
        machine, busy = self._machine, self._busy
        needs = needs.on_cards(smallest_card_bytes)
        n_bytes = sum(max(own.n_bytes, worker.used_bytes) for worker, (_, own) in busy.items())
        return (
            len(busy) < machine.workers
            and sum(own.threads for _, own in busy.values()) + needs.threads <= machine.cores
            and (not busy or n_bytes + needs.n_bytes <= machine.n_bytes)
            and (not needs.gpu or self._gpu_for(needs) is not None)
        )

    def submit(self, job: Job, needs: Needs, lease: str | None) -> None:
        needs = needs.on_cards(smallest_card_bytes)
        order = Order.of(job._replace(gpu_share=needs.gpu or 1.0))
        gpu = self._gpu_for(needs) if needs.gpu else None
        worker = next((worker for worker in self._idle if worker.suits(order, gpu)), None)
        if worker:
            self._idle.remove(worker)
        self._trim_idle(needs)
        worker = worker or Worker(order, gpu, self._modules, sys.path)
        self._busy[worker] = job, needs
        worker.start(order)
        if gpu and lease:
            note_place(lease, self._host, gpu)

    def wait(self, seconds: float) -> list[tuple[Job, Ending]]:
        if not self._busy:
            time.sleep(seconds)
            return []
        wait([worker.channel for worker in self._busy], seconds)
        endings = {worker: ending for worker in self._busy if (ending := worker.poll())}
        if not endings and sum(worker.used_bytes for worker in self._busy) > self._machine.n_bytes:
            endings = self._make_room()
        self._idle += [worker for worker in endings if worker.is_alive()]
        for worker in endings.keys() - self._idle:
            worker.stop()
        return [(self._busy.pop(worker)[0], ending) for worker, ending in endings.items()]

    def close(self) -> None:
        for finish in (Worker.dismiss, Worker.stop):
            for worker in (*self._busy, *self._idle):
                finish(worker)

    def _trim_idle(self, needs: Needs) -> None:
        """Idle workers keep their memory, so they may have only what jobs leave of half of it."""
        busy_bytes = sum(other.n_bytes for _, other in self._busy.values()) + needs.n_bytes
        spare_bytes = self._machine.n_bytes / 2 - busy_bytes
        most = min(_MOST_IDLE, _IDLE_PER_WORKER * self._machine.workers)
        while self._idle and (len(self._idle) > most or sum(idle.idle_bytes for idle in self._idle) > spare_bytes):
            self._idle.pop(0).stop()

    def _gpu_for(self, needs: Needs) -> str | None:
        """Return the emptiest device, if it has room."""
        used = dict.fromkeys(self._machine.gpus, 0.0)
        for worker, (_, own) in self._busy.items():
            if worker.gpu:
                used[worker.gpu] += own.gpu
        gpu = min(used, key=used.__getitem__, default=None)
        return gpu if used.get(gpu or "", math.inf) + needs.gpu <= 1 + 1e-9 else None

    def _make_room(self) -> "dict[Worker, Ending]":
        """End the largest job before the system ends any process. If it had company, it runs again with more room."""
        worker, limit = max(self._busy, key=lambda worker: worker.used_bytes), self._machine.n_bytes
        is_alone = worker.used_bytes > limit
        who = f"used {format_bytes(worker.used_bytes)}, over" if is_alone else "with other jobs, it used over"
        ending = worker.end(Cause("memory", f"{who} the {format_bytes(limit)} that this run may use"))
        return {worker: ending._replace(is_disturbed=not is_alone)}


class InlineExecutor:
    def check(self, kind: JobKind) -> None:
        """Any model can run here."""

    def survey(self) -> LocalExecutor:
        return LocalExecutor(1)

    def open(self, runner: Runner, modules: Mapping[str, bytes]) -> AbstractContextManager["_InlinePool"]:
        return nullcontext(_InlinePool())


class _InlinePool:
    def __init__(self) -> None:
        machine = LocalExecutor(1)
        self.obstacle, self.parallelism = machine.obstacle, machine.parallelism
        self._runner, self._jobs = JobRunner(), list[Job]()

    def has_room(self, needs: Needs) -> bool:
        return not self._jobs

    def submit(self, job: Job, needs: Needs, lease: str | None) -> None:
        if job.group.limits.seconds or job.group.limits.n_bytes:
            warn("time and memory limits need worker processes. With 0 workers they are not enforced.")
        self._jobs.append(job)

    def wait(self, seconds: float) -> list[tuple[Job, Ending]]:
        if not self._jobs:
            time.sleep(seconds)
            return []
        job = self._jobs.pop()
        # The limit reaches only the libraries that are loaded, so it is set after the model's imports.
        with restoring_settings(settings_of(job.group.model_module)), ExitStack() as stack:

            def limit_threads() -> None:
                stack.enter_context(_libraries(len(sys.modules)).limit(limits=job.group.limits.threads))

            ending = self._runner.attempt(job, limit_threads)
        return [(job, ending._replace(cause=ending.cause and replace(ending.cause, host=host_name())))]


@lru_cache(maxsize=1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Finding them takes longer than a cheap job, and only an import adds one."""
    return ThreadpoolController()


_SAMPLE_SECONDS = 0.09
_POLL_SECONDS = 0.1
_IMPORT_SECONDS = 300  # how long a job with a time limit may take to load its libraries, before that limit starts
_LOG_FILE_BYTES = 10e6
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "LOKY_MAX_CPU_COUNT", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS"),
)


class Worker:
    """Serves orders that are like its `first`. Libraries read their threads and their GPU only once."""

    def __init__(
        self,
        first: Order,
        gpu: str | None,
        modules: Mapping[str, bytes],
        import_path: Sequence[str],
        folder: str | None = None,
    ) -> None:
        self.gpu, self._threads, self._imports = gpu, first.limits.threads, first.imports
        self.used_bytes = self.idle_bytes = 0
        self._is_stopped = False
        self._first: tuple[frozenset[str], int] | None = None  # its first job's libraries, and the memory with those
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by stop)
        append_only(self._log)  # so that writing goes on at the start once it is emptied
        environment = {
            **os.environ,
            **dict.fromkeys(_THREAD_VARIABLES, str(self._threads)),
            "CUDA_VISIBLE_DEVICES": gpu or "",
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, import_path)),
            "PYTHONHASHSEED": "0",
        }
        self._tree = start_tree("tab_bench.run.worker", stdout=self._log, stderr=self._log, cwd=folder, env=environment)
        self._process, self.channel = self._tree.process, self._tree.channel
        with suppress(ConnectionError):  # poll() reports the death
            self.channel.send((dict(modules), first.imports))

    def is_alive(self) -> bool:
        return not self._is_stopped and self._process.poll() is None

    def suits(self, order: Order, gpu: str | None) -> bool:
        is_alike = (self._threads, self.gpu, self._imports) == (order.limits.threads, gpu, order.imports)
        return is_alike and not order.is_retry and self.is_alive()

    def start(self, order: Order) -> None:
        self._empty_log()
        self._order, self._is_fitting, self._is_burdened = order, False, False
        self._since = self._sampled = time.monotonic()
        self.used_bytes = self._peak = 0
        self._fork: int | None = None
        self._import_clock = _Stopwatch()  # runs while the user's own modules do
        with suppress(ConnectionError):  # poll() reports the death
            self.channel.send(order.pickled)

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
                    return self._finish(*message)
                if isinstance(message, Importing):
                    self._import_clock.switch(message.is_users_code)
                else:
                    self._began_fitting(message)
        except (EOFError, ConnectionError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
            was_alive = False
        cause = self._past_limit() if was_alive else _death(self._process.returncode)
        return self.end(cause) if cause else None

    def end(self, cause: Cause) -> Ending:
        """End the job with everything that it has started."""
        seconds = time.monotonic() - self._since
        return self._finish(Ending(replace(cause, log=read_log(self._log.fileno())), seconds), is_worn=True)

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

    def _began_fitting(self, started: Started) -> None:
        self._since, self._is_fitting = time.monotonic(), True
        self._peak, self.idle_bytes = max(self._peak, started.n_bytes), started.n_bytes
        self._fork = started.pid if started.is_fork else None
        if self._imports is None:
            libraries, fresh_bytes = self._first = self._first or (self._order.libraries, started.n_bytes)
            is_swollen = started.n_bytes - fresh_bytes > 0.1 * (self._order.limits.n_bytes or math.inf)
            self._is_burdened = is_swollen or started.has_children or not libraries <= self._order.libraries

    def _finish(self, ending: Ending, is_worn: bool) -> Ending:
        if is_worn:
            self.stop()
        cause = ending.cause and replace(ending.cause, host=host_name())
        # What earlier jobs left in this worker must not decide whether a job fits its limit.
        is_disturbed = bool(cause and cause.kind == "memory" and not cause.traceback and self._is_burdened)
        return ending._replace(
            cause=cause, peak_bytes=max(self._peak, ending.peak_bytes or 0) or None, is_disturbed=is_disturbed
        )

    def _past_limit(self) -> Cause | None:
        limits, now = self._order.limits, time.monotonic()
        if now - self._sampled < _SAMPLE_SECONDS:
            return None
        self._sampled, self.used_bytes = now, joint_bytes(self._job_pids(), limits.n_bytes or math.inf)
        self._peak = max(self._peak, self.used_bytes)
        if os.fstat(self._log.fileno()).st_size > _LOG_FILE_BYTES:
            tail = read_log(self._log.fileno())
            self._empty_log()
            self._log.write(tail.encode())
        if limits.seconds and self._is_fitting and now - self._since > limits.seconds:
            return Cause("timeout", f"still running at the time limit of {limits.seconds:g} s")
        if limits.seconds and not self._is_fitting:
            counted_seconds = max(self._import_clock.seconds(), now - self._since - _IMPORT_SECONDS)
            if counted_seconds > limits.seconds:
                return Cause("timeout", f"still importing at the time limit of {limits.seconds:g} s")
        if limits.n_bytes and self.used_bytes > limits.n_bytes:
            return over_limit(self.used_bytes, limits.n_bytes)
        return None

    def _job_pids(self) -> list[int]:
        """A fork holds all that its worker does, so the worker is left out. The tree may not list the fork yet."""
        pids = self._tree.pids()
        return pids if self._fork is None else list({self._fork, *pids[1:]})


class _Stopwatch:
    def __init__(self) -> None:
        self._seconds = 0.0
        self._since: float | None = None

    def switch(self, is_on: bool) -> None:
        self._seconds = self.seconds()
        self._since = time.monotonic() if is_on else None

    def seconds(self) -> float:
        return self._seconds + (0 if self._since is None else time.monotonic() - self._since)


def _death(exit_code: int | None) -> Cause:
    if exit_code is None or exit_code >= 0:
        return Cause("crash", f"the worker process exited with code {exit_code}")
    name = next((known.name for known in signal.Signals if known == -exit_code), f"signal {-exit_code}")
    hint = ", as when the machine runs out of memory" if name == "SIGKILL" else ""
    return Cause("crash", f"the worker process was killed by {name}{hint}", signal=name)
