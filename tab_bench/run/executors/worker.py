"""The main loop of a worker process. It starts afresh, so scripts need no main guard and nothing forks after OpenMP."""

import faulthandler
import gc
import os
import pickle
import signal
import sys
import threading
from multiprocessing.connection import Connection

MAX_LOG_BYTES = 64_000
STARTED = "started"


def read_log(descriptor: int) -> str:
    """Return the end of the file that a worker's output goes to."""
    start = max(0, os.fstat(descriptor).st_size - MAX_LOG_BYTES)
    return os.pread(descriptor, MAX_LOG_BYTES, start).decode(errors="replace")


def _end_with_runner(lifeline: int) -> None:
    os.read(lifeline, 1)  # nothing is ever written, so this returns when the runner's end closes
    os.killpg(0, signal.SIGKILL)


def _refuse_breakpoint(*_: object, **__: object) -> None:
    raise RuntimeError("breakpoint() needs a terminal, which a worker lacks. Run with --workers 0")


def main() -> None:
    channel_descriptor, lifeline = map(int, sys.argv[1:])
    del sys.argv[1:]
    os.set_inheritable(channel_descriptor, False)
    threading.Thread(target=_end_with_runner, args=(lifeline,), daemon=True).start()
    faulthandler.enable()
    sys.breakpointhook = _refuse_breakpoint
    # Importing libraries makes millions of objects and almost no garbage, so collecting starts with the first fit.
    gc.disable()
    from tab_bench.run.jobs import JobRunner, StoreError, cause_of

    channel, runner = Connection(channel_descriptor), JobRunner(lambda: read_log(1))
    n_modules = 0

    def on_start() -> None:
        nonlocal n_modules
        if len(sys.modules) > n_modules + 100:
            gc.freeze()
            n_modules = len(sys.modules)
        gc.enable()
        channel.send(STARTED)

    while True:
        # These bytes come from our own runner, over a private socket, and never from a file.
        message = channel.recv_bytes()
        gc.disable()
        try:
            channel.send(runner.attempt(pickle.loads(message), on_start))
        except StoreError as error:
            channel.send(error)
        except Exception as error:
            channel.send((cause_of(error, read_log(1)), 0.0))


if __name__ == "__main__":
    main()
