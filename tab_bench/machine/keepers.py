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
from typing import NoReturn

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def fork_worker(lifeline: int, channel: int) -> None:
    """Return in a grandchild. This process stays behind, and ends in the way that the grandchild does."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    for watched in (None, lifeline):
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans come to us, even those that have left the process group
        keeper = os.getpid()
        if child := os.fork():
            os.close(channel)
            _keep(child, watched)
    os.close(lifeline)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != keeper:
        os._exit(1)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("500")  # short of memory, the system should end a job and not the runner


def _keep(worker: int, lifeline: int | None) -> NoReturn:
    is_abandoned = threading.Event()

    def end_with_runner(lifeline: int) -> None:
        os.read(lifeline, 1)  # nothing is ever written, so this returns when the runner's end closes
        is_abandoned.set()
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)

    if lifeline is not None:
        threading.Thread(target=end_with_runner, args=[lifeline], daemon=True).start()
    while (ended := os.wait())[0] != worker:
        pass
    _end_orphans()
    if is_abandoned.is_set():
        os.killpg(0, signal.SIGKILL)  # where orphans go to init, the group is all that can be found
    if (code := os.waitstatus_to_exitcode(ended[1])) < 0:
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code % 256)


def _end_orphans() -> None:
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                import psutil

                for process in psutil.Process().children(recursive=True):
                    with suppress(psutil.Error):
                        process.kill()
                os.wait()


def _prctl(option: int, value: int) -> None:
    if prctl := getattr(ctypes.CDLL(None), "prctl", None):
        prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
