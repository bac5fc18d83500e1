"""The small parents of each worker, which see to it that nothing outlives the worker or its runner.

A thread of the worker could not: a model may hold the interpreter's lock for hours, or crash and leave its children.
There are two, so that one is left to clean up if the other is killed, as Ray does to its tasks' children.
"""

import ctypes
import os
import resource
import signal
import threading
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_TIDYING_SECONDS = 2


def fork_worker(lifeline: int, channel: int) -> None:
    """Return in a grandchild. This process stays behind, and ends in the way that the grandchild does."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    for watched in (None, lifeline):
        adopt_orphans()
        keeper = os.getpid()
        if child := os.fork():
            os.close(channel)
            _keep(child, watched)
    os.close(lifeline)
    die_with_parent()
    if os.getppid() != keeper:
        os._exit(1)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("500")  # short of memory, the system should end a job and not the runner


def adopt_orphans() -> None:
    """Have them come to this process, even those that have left the process group."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _keep(worker: int, lifeline: int | None) -> NoReturn:
    is_abandoned = threading.Event()

    def end_with_runner(lifeline: int) -> None:
        os.read(lifeline, 1)  # nothing is ever written, so this returns when the runner's end closes
        is_abandoned.set()
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)

    if lifeline is not None:
        threading.Thread(target=end_with_runner, args=[lifeline], daemon=True).start()
    status = wait_for(worker)
    end_orphans()
    if is_abandoned.is_set():
        os.killpg(0, signal.SIGKILL)  # where orphans go to init, the group is all that can be found
    end_like(status)


def wait_for(child: int) -> int:
    """Return its status. Orphans that end meanwhile are collected too."""
    while True:
        pid, status = os.wait()
        if pid == child:
            return status


def end_like(status: int) -> NoReturn:
    code = os.waitstatus_to_exitcode(status)
    if code < 0:
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code % 256)


def end_orphans(gently: bool = False) -> None:
    """`gently` lets the trackers of joblib and multiprocessing first remove the shared memory that the rest leave."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            import psutil

            trackers = []
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if gently and "resource_tracker" in " ".join(process.cmdline()):
                        trackers.append(process)
                    else:
                        process.kill()
            if trackers:
                psutil.wait_procs(trackers, _TIDYING_SECONDS)
                gently = False
            else:
                os.wait()


def _prctl(option: int, value: int) -> None:
    if prctl := _prctl_function():
        prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


@cache
def _prctl_function() -> Any:
    return getattr(ctypes.CDLL(None), "prctl", None)
