"""Running a function in a copy of this process, so that nothing which it changes lasts. Only Linux is trusted with it.

macOS can fork too, but its system libraries may then crash, and nothing tells whether they will.
"""

import os
import signal
import stat
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path

from tab_bench.machine.memory import has_proc
from tab_bench.machine.trees import has_children

_HARMLESS_THREADS = {"jemalloc_bg_thd"}  # pyarrow's allocator, which prepares for a fork by itself


def files_being_read() -> set[str]:
    """Return the descriptors that are open for reading. Forks would share their positions."""
    found = set()
    for name in os.listdir("/proc/self/fd") if has_proc() else ():
        with suppress(FileNotFoundError):  # the listing's own
            if os.lstat(f"/proc/self/fd/{name}").st_mode & stat.S_IRUSR:
                found.add(name)
    return found


def can_fork(known_files: Set[str]) -> bool:
    """Tell whether a fork would be as good as this process.

    It would lack the other threads, which OpenMP and CUDA then wait for, and it would share children and open files.
    """
    if not (has_proc() and hasattr(os, "fork")):
        return False
    if has_children() or signal.getsignal(signal.SIGCHLD) != signal.SIG_DFL or files_being_read() - known_files:
        return False
    if _has_other_threads():
        # OpenBLAS ends its threads before a fork and starts them on demand, so only those that outlast one count.
        child = _fork()
        if not child:
            os._exit(0)
        os.waitpid(child, 0)
    return not _has_other_threads()


def call_in_fork(function: Callable[[], bytes]) -> bytes:
    """Return the answer once the fork and all that it started are gone. If it dies, this process dies the same way."""
    from tab_bench.machine import keepers

    keepers.adopt_orphans()
    with open(os.memfd_create("answer"), "w+b") as file:
        child = _fork()
        if not child:
            try:
                keepers.die_with_parent()
                file.write(function())
                file.flush()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        status = keepers.wait_for(child)
        keepers.end_orphans(gently=True)
        file.seek(0)
        answer = file.read()
    if status or not answer:
        keepers.end_like(status)
    return answer


@contextmanager
def ending_stray_forks() -> Iterator[None]:
    """End a child that the block has forked as it leaves the block, or it would carry on with its parent's work."""
    pid, code = os.getpid(), 0
    try:
        yield
    except BaseException as error:
        if os.getpid() == pid:
            raise
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            code = error.code or 0
        else:
            code = 1
            traceback.print_exc()
    finally:
        if os.getpid() != pid:
            with suppress(Exception):
                sys.stdout.flush()
            os._exit(code)


def _fork() -> int:
    with warnings.catch_warnings(action="ignore"):  # Python warns of any other thread, even a harmless one
        return os.fork()


def _has_other_threads() -> bool:
    names = []
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has just ended
            names.append((thread / "comm").read_text().strip())
    return sum(name not in _HARMLESS_THREADS for name in names) > 1
