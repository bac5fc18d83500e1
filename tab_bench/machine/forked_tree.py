"""A worker below two keepers, seen from outside."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe, wait
from typing import Any

from tab_bench.machine.handover import handing_over
from tab_bench.machine.trees import STOP_SECONDS

_family: tuple[float, dict[int, list[int]]] = (0.0, {})  # until when it holds, and each process's children


class ForkedTree:
    def __init__(self, python: Sequence[str], module: str, options: Mapping[str, Any]) -> None:
        self.channel, their_channel = Pipe()
        self._lifeline, their_lifeline = socket.socketpair()
        with their_channel, their_lifeline:
            theirs = their_channel.fileno(), their_lifeline.fileno()
            self.process = subprocess.Popen(
                [*python, module, *map(str, theirs)], stdin=subprocess.DEVNULL, **options, **handing_over(*theirs)
            )

    def pids(self) -> list[int]:
        children = _children()
        pids = [pid for inner in children.get(self.process.pid, ()) for pid in children.get(inner, ())]
        for pid in pids:
            pids += children.get(pid, ())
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


def _children() -> dict[int, list[int]]:
    """One listing serves all workers, and takes at most a hundredth of the time."""
    global _family
    if (now := time.monotonic()) > _family[0]:
        import psutil

        children: dict[int, list[int]] = {}
        for process in psutil.process_iter(["ppid"]):
            children.setdefault(process.info["ppid"], []).append(process.pid)
        _family = now + min(2, max(0.2, 100 * (time.monotonic() - now))), children
    return _family[1]
