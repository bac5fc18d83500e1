"""The parent of a worker on a system that cannot fork. It ends the tree when the worker ends, or its own input does."""

import ctypes
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from typing import NoReturn

from tab_bench.machine.descendants import LOOK_SECONDS, Descendants
from tab_bench.machine.handover import handing_over, take_over


def _watch(command: Sequence[str]) -> NoReturn:
    with take_over(int(command[-1])) as channel:
        worker = subprocess.Popen(command, stdin=subprocess.DEVNULL, **handing_over(channel.fileno()))
    descendants, is_over = Descendants(os.getpid()), threading.Event()

    def await_end(wait: Callable[[], object]) -> None:
        wait()
        is_over.set()

    for wait in (worker.wait, lambda: os.read(0, 1)):  # nothing is ever written, so that returns as the runner goes
        threading.Thread(target=await_end, args=[wait], daemon=True).start()
    while not is_over.wait(LOOK_SECONDS):
        descendants.look()
    descendants.kill()
    os._exit(ctypes.c_int32(worker.wait()).value)  # Windows reports a crash with a code above 2**31


if __name__ == "__main__":
    _watch(sys.argv[1:])
