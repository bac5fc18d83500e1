"""Following a process's descendants where orphans cannot be adopted: each is remembered from when it is first seen."""

import time
from contextlib import suppress

import psutil

LOOK_SECONDS = 0.2


class Descendants:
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
        self._known, self._fresh_until = found - {self._root}, time.monotonic() + LOOK_SECONDS
