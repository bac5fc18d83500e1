"""A worker below a watcher, seen from outside."""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe
from typing import Any

from tab_bench.machine import watcher
from tab_bench.machine.descendants import Descendants
from tab_bench.machine.handover import handing_over
from tab_bench.machine.trees import STOP_SECONDS


class WatchedTree:
    def __init__(self, python: Sequence[str], module: str, options: Mapping[str, Any]) -> None:
        self.channel, their_channel = Pipe()
        with their_channel:
            theirs = their_channel.fileno()
            command = [*python, watcher.__name__, *python, module, str(theirs)]
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, **options, **handing_over(theirs))
        self._descendants = Descendants(self.process.pid)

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
