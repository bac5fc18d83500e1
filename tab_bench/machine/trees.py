"""Starts a worker so that neither it nor anything that it starts outlives the runner.

Where processes can fork, two keepers stand above the worker (see `keepers`). Elsewhere a watcher does, which is this
module run as a program.
"""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn, Protocol

import psutil

from tab_bench.machine import keepers

STOP_SECONDS = 10
_LOOK_SECONDS = 0.2  # between listings of processes
_PYTHON_OPTIONS = ("-u", "-P", "-B", "-m")


class ProcessTree(Protocol):
    process: "subprocess.Popen[bytes]"  # ends in the way that the worker does
    channel: Connection

    def pids(self) -> list[int]:
        """Return the worker and all below it, as they were a moment ago. Where it can fork, the worker is first."""

    def dismiss(self) -> None:
        """Have the tree ended, without waiting for that."""

    def stop(self) -> None:
        """End the tree."""


def start_tree(python: str, module: str, **options: Any) -> ProcessTree:
    """Call `main(channel)` of a module in a fresh interpreter. `options` are those of `Popen`."""
    command = [python, *_PYTHON_OPTIONS, keepers.__name__, module]
    return _ForkedTree(command, options) if keepers.CAN_FORK else _WatchedTree(command, options)


class _ForkedTree:
    """The keepers end the tree when our end of the lifeline closes, as it does when we die."""

    def __init__(self, command: Sequence[str], options: Mapping[str, Any]) -> None:
        self.channel, their_channel = Pipe()
        self._lifeline, their_lifeline = socket.socketpair()
        with their_channel, their_lifeline:
            handles = their_channel.fileno(), their_lifeline.fileno()
            self.process = subprocess.Popen(
                [*command, *map(str, handles)], stdin=subprocess.DEVNULL, **options, **_handing_over(*handles)
            )

    def pids(self) -> list[int]:
        inner_keepers = _listing.children_of(self.process.pid)
        pids = [pid for keeper in inner_keepers for pid in _listing.children_of(keeper)]
        for pid in pids:
            pids += _listing.children_of(pid)
        return pids

    def dismiss(self) -> None:
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def stop(self) -> None:
        self.dismiss()
        wait([self._lifeline], STOP_SECONDS)  # its other end closes with the last keeper
        with suppress(ProcessLookupError, PermissionError):  # in case both were killed
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._lifeline.close()
        self.channel.close()


class _Listing:
    """One listing of the machine's processes serves all workers, and takes at most a hundredth of the time."""

    def __init__(self) -> None:
        self._children: dict[int, list[int]] = {}
        self._fresh_until = 0.0

    def children_of(self, pid: int) -> list[int]:
        start = time.monotonic()
        if start > self._fresh_until:
            self._children = {}
            for process in psutil.process_iter(["ppid"]):
                self._children.setdefault(process.info["ppid"], []).append(process.pid)
            pause = max(_LOOK_SECONDS, 100 * (time.monotonic() - start))
            self._fresh_until = time.monotonic() + min(2, pause)
        return self._children.get(pid, [])


_listing = _Listing()


class _WatchedTree:
    """The watcher ends the tree when its input closes, as it does when we die."""

    def __init__(self, command: Sequence[str], options: Mapping[str, Any]) -> None:
        self.channel, their_channel = Pipe()
        with their_channel:
            handle = their_channel.fileno()
            watcher = [command[0], *_PYTHON_OPTIONS, __name__, *command, str(handle)]
            self.process = subprocess.Popen(watcher, stdin=subprocess.PIPE, **options, **_handing_over(handle))
        self._descendants = _Descendants(self.process.pid)

    def pids(self) -> list[int]:
        return self._descendants.look()

    def dismiss(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def stop(self) -> None:
        self.dismiss()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_SECONDS)
        self._descendants.kill()  # in case the watcher was killed
        self.process.kill()
        self.process.wait()
        self.channel.close()


class _Descendants:
    """Where orphans cannot be adopted, each descendant is remembered from when it is first seen."""

    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)
        self._known: set[psutil.Process] = set()  # psutil tells each from a later process with its id
        self._fresh_until = 0.0

    def look(self) -> list[int]:
        if time.monotonic() > self._fresh_until:
            self._update()
        return [process.pid for process in self._known]

    def kill(self) -> None:
        self._update()
        for process in self._known:
            with suppress(psutil.Error):
                process.kill()

    def _update(self) -> None:
        found: set[psutil.Process] = set()
        for process in (self._root, *self._known):
            with suppress(psutil.Error):
                if process not in found and process.is_running():
                    found.update([process], process.children(recursive=True))
        self._known = found - {self._root}
        self._fresh_until = time.monotonic() + _LOOK_SECONDS


def _handing_over(*handles: int) -> dict[str, Any]:
    """Return the options of `Popen` that pass these on, and keep Ctrl-C from the child, which is for the runner."""
    if sys.platform == "win32":
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": list(handles)})
        return {"startupinfo": startup, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"pass_fds": handles, "start_new_session": True}


def _watch(command: Sequence[str]) -> NoReturn:
    """Be the worker's parent, and end its tree when the worker ends or the runner goes."""
    with keepers.take_over(int(command[-1])) as channel:
        worker = subprocess.Popen(command, stdin=subprocess.DEVNULL, **_handing_over(channel.fileno()))
    descendants = _Descendants(os.getpid())
    is_over = threading.Event()

    def end_after(block: Callable[[], object]) -> None:
        block()
        is_over.set()

    for block in (worker.wait, lambda: os.read(0, 1)):  # nothing is ever written, so that returns as the runner goes
        threading.Thread(target=end_after, args=[block], daemon=True).start()
    while not is_over.wait(_LOOK_SECONDS):
        descendants.look()
    descendants.kill()
    os._exit(ctypes.c_int32(worker.wait()).value)  # Windows reports a crash with a code above 2**31


if __name__ == "__main__":
    _watch(sys.argv[1:])
