"""The main loop of a worker process. It starts afresh, so scripts need no main guard and nothing forks after OpenMP."""

import os
import sys

from tab_bench.machine.files import read_at
from tab_bench.machine.trees import enter_tree

MAX_LOG_BYTES = 64_000


def read_log(descriptor: int) -> str:
    """Return the end of the file that a worker's output goes to."""
    start = max(0, os.fstat(descriptor).st_size - MAX_LOG_BYTES)
    return read_at(descriptor, MAX_LOG_BYTES, start).decode(errors="replace")


def _refuse_breakpoint(*_: object, **__: object) -> None:
    raise RuntimeError("breakpoint() needs a terminal, which a worker lacks. Run with --workers 0")


def _main() -> None:
    channel = enter_tree()
    import faulthandler
    import gc

    faulthandler.enable()
    sys.breakpointhook = _refuse_breakpoint
    # Importing libraries makes millions of objects and almost no garbage, so collecting starts with the first fit.
    gc.disable()
    from tab_bench.run.executors.serving import serve

    serve(channel, lambda: read_log(1))


if __name__ == "__main__":
    _main()
