"""A warm worker process, seen from outside. A job that dies, hangs or swells takes only its own worker with it."""

import math
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from tab_bench.machine.files import append_only
from tab_bench.machine.host import host_name
from tab_bench.machine.memory import joint_bytes
from tab_bench.machine.trees import STOP_SECONDS, start_tree
from tab_bench.run.executors import memory, worker
from tab_bench.run.executors.orders import Ended, Importing, Order, Started
from tab_bench.run.jobs import Ending, StoreError
from tab_bench.store.failures import Cause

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
        self._tree = start_tree(worker.__name__, stdout=self._log, stderr=self._log, cwd=folder, env=environment)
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
        return self._finish(Ending(replace(cause, log=worker.read_log(self._log.fileno())), seconds), is_worn=True)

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
            tail = worker.read_log(self._log.fileno())
            self._empty_log()
            self._log.write(tail.encode())
        if limits.seconds and self._is_fitting and now - self._since > limits.seconds:
            return Cause("timeout", f"still running at the time limit of {limits.seconds:g} s")
        if limits.seconds and not self._is_fitting:
            counted_seconds = max(self._import_clock.seconds(), now - self._since - _IMPORT_SECONDS)
            if counted_seconds > limits.seconds:
                return Cause("timeout", f"still importing at the time limit of {limits.seconds:g} s")
        if limits.n_bytes and self.used_bytes > limits.n_bytes:
            return memory.over_limit(self.used_bytes, limits.n_bytes)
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
