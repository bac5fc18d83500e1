"""A worker with all that it starts, which must not outlive it or its runner. Forked keepers or a watcher see to that.

Keepers are copies of the process as it is in `enter_tree`, so this module imports next to nothing.
"""

import os
import sys
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from subprocess import Popen

STOP_SECONDS = 10
_CAN_FORK = hasattr(os, "fork")


class ProcessTree(Protocol):
    process: "Popen[bytes]"  # ends in the way that the worker does
    channel: "Connection"

    def pids(self) -> list[int]:
        """Return the worker and all below it, as they were a moment ago. Where it can fork, the worker is first."""

    def dismiss(self) -> None:
        """Have the tree ended, without waiting for that."""

    def stop(self) -> None:
        """End the tree."""


def start_tree(module: str, **options: Any) -> ProcessTree:
    """Run a module that calls `enter_tree` first of all. `options` are those of `Popen`."""
    python = [sys.executable, "-u", "-P", "-B", "-m"]
    if _CAN_FORK:
        from tab_bench.machine.forked_tree import ForkedTree

        return ForkedTree(python, module, options)
    from tab_bench.machine.watched_tree import WatchedTree

    return WatchedTree(python, module, options)


def enter_tree() -> "Connection":
    """Return the other end of the tree's channel."""
    channel, *lifeline = map(int, sys.argv[1:])
    del sys.argv[1:]
    if _CAN_FORK:
        from tab_bench.machine.keepers import fork_worker

        fork_worker(lifeline[0], channel)
    from tab_bench.machine.handover import take_over

    return take_over(channel)


def has_children() -> bool:
    if not _CAN_FORK:
        import psutil

        return bool(psutil.Process().children())
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True
