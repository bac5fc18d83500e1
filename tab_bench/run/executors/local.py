"""Warm worker processes on this machine. A job that dies, hangs or swells takes only its own worker with it."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterable
from contextlib import suppress
from multiprocessing.connection import Pipe, wait

import cloudpickle

from tab_bench.errors import InputError, whole_number
from tab_bench.machine import usable_cores
from tab_bench.run.config import Limits
from tab_bench.run.executors import worker
from tab_bench.run.failures import Cause
from tab_bench.run.jobs import Job, Outcome, StoreError
from tab_bench.run.kinds.base import JobKind

_POLL_SECONDS = 0.1
_IMPORT_SECONDS = 300  # how long a job with a time limit may take to load its libraries, before that limit starts
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "LOKY_MAX_CPU_COUNT"),
)


class LocalExecutor:
    """Runs up to `workers` jobs at once. By default, as many as have cores for their threads."""

    def __init__(self, workers: int | None = None) -> None:
        self._n_workers = None if workers is None else whole_number("workers", workers, 1)

    def parallelism(self, limits: Limits) -> int:
        return self._n_workers or max(1, usable_cores() // limits.threads)

    def check(self, kind: JobKind) -> None:
        try:
            cloudpickle.dumps(kind)
        except Exception as error:
            raise InputError(
                f"the model cannot be sent to a worker ({error}). Create that part in fit(), or use 0 workers."
            ) from error

    def run(self, jobs: Iterable[Job]) -> Generator[Outcome, None, None]:
        queue = iter(jobs)
        upcoming = next(queue, None)
        workers: list[_Worker] = []
        outcomes: list[Outcome] = []
        try:
            while upcoming or outcomes or any(w.job for w in workers):
                while upcoming and (free := self._free_worker(workers, upcoming.recipe.limits)):
                    free.start(upcoming)
                    upcoming = next(queue, None)
                yield from outcomes  # only now, so that no worker waits while the caller handles them
                if busy := [w for w in workers if w.job]:
                    wait([w.channel for w in busy], _POLL_SECONDS)
                outcomes = [outcome for w in busy if (outcome := w.poll())]
        finally:
            for each in workers:
                each.stop()

    def _free_worker(self, workers: list["_Worker"], limits: Limits) -> "_Worker | None":
        """Return a worker for a job with these limits, if the job fits beside the running ones."""
        share = sum(1 / self.parallelism(w.job.recipe.limits) for w in workers if w.job) + 1 / self.parallelism(limits)
        if share > 1 + 1e-9:
            return None
        for idle in [w for w in workers if not w.job]:
            if idle.threads == limits.threads and idle.is_alive():  # libraries read their thread count only once
                return idle
            idle.stop()
            workers.remove(idle)
        workers.append(_Worker(limits.threads))
        return workers[-1]


class _Worker:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.job: Job | None = None
        self._since, self._is_fitting, self._is_stopped = 0.0, False, False
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by stop)
        self.channel, their_channel = Pipe()
        their_lifeline, self._lifeline = os.pipe()
        environment = {
            **os.environ,
            **dict.fromkeys(_THREAD_VARIABLES, str(threads)),
            "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),
            "PYTHONHASHSEED": "0",
        }
        descriptors = (their_channel.fileno(), their_lifeline)
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-P", "-m", worker.__name__, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env=environment,
            pass_fds=descriptors,
            start_new_session=True,  # Ctrl-C reaches the runner alone, and one signal ends a job with its children
        )
        their_channel.close()
        os.close(their_lifeline)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def start(self, job: Job) -> None:
        self._log.seek(0)  # the worker shares this position
        self._log.truncate()
        self.job, self._since, self._is_fitting = job, time.monotonic(), False
        with suppress(ConnectionError):  # poll() reports the death
            self.channel.send_bytes(cloudpickle.dumps(job))

    def poll(self) -> Outcome | None:
        """Return the job's outcome if it has ended, and end it if it is past a limit."""
        assert self.job
        was_alive = self.is_alive()  # asked first, so that a last message is not missed
        try:
            while self.channel.poll():
                message = self.channel.recv()
                if isinstance(message, StoreError):
                    raise message
                if message != worker.STARTED:
                    return self._finish(*message)
                self._since, self._is_fitting = time.monotonic(), True
        except (EOFError, ConnectionError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            was_alive = False
        fault = self._past_limit(self.job.recipe.limits) if was_alive else ("crash", _death(self._process.returncode))
        if fault is None:
            return None
        cause = Cause(*fault, log=worker.read_log(self._log.fileno()))
        self.stop()
        return self._finish(cause, time.monotonic() - self._since)

    def stop(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self.channel.close()
            self._log.close()
            os.close(self._lifeline)

    def _finish(self, cause: Cause | None, seconds: float) -> Outcome:
        assert self.job
        outcome, self.job = Outcome(self.job, cause, seconds), None
        return outcome

    def _past_limit(self, limits: Limits) -> tuple[str, str] | None:
        if limits.seconds and time.monotonic() - self._since > limits.seconds + (
            0 if self._is_fitting else _IMPORT_SECONDS
        ):
            return "timeout", f"still running at the time limit of {limits.seconds:g} s"
        if limits.n_bytes and (used := _resident_bytes(self._process.pid)) > limits.n_bytes:
            return "memory", f"used {used / 1e6:,.0f} MB, over the memory limit of {limits.n_bytes / 1e6:,.0f} MB"
        return None


def _death(exit_code: int | None) -> str:
    if exit_code is None or exit_code >= 0:
        return f"the worker process exited with code {exit_code}"
    name = next((known.name for known in signal.Signals if known == -exit_code), f"signal {-exit_code}")
    hint = ", as when the machine runs out of memory" if name == "SIGKILL" else ""
    return f"the worker process was killed by {name}{hint}"


def _resident_bytes(pid: int) -> int:
    import psutil

    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_info().rss
    return total
