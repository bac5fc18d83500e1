"""The main loop of a worker process. It starts afresh, so scripts need no main guard and nothing forks after OpenMP."""

import os
import sys

from tab_bench.run.executors.keeper import fork_worker

MAX_LOG_BYTES = 64_000
_WORN_BYTES = 256e6  # left behind by jobs; then a fresh worker takes over


def read_log(descriptor: int) -> str:
    """Return the end of the file that a worker's output goes to."""
    start = max(0, os.fstat(descriptor).st_size - MAX_LOG_BYTES)
    return os.pread(descriptor, MAX_LOG_BYTES, start).decode(errors="replace")


def _refuse_breakpoint(*_: object, **__: object) -> None:
    raise RuntimeError("breakpoint() needs a terminal, which a worker lacks. Run with --workers 0")


def _serve(descriptor: int) -> None:
    """For each job, send the memory in use after its imports, and then its ending and whether this worker is worn."""
    import faulthandler
    import gc
    import pickle
    from multiprocessing.connection import Connection

    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    sys.breakpointhook = _refuse_breakpoint
    # Importing libraries makes millions of objects and almost no garbage, so collecting starts with the first fit.
    gc.disable()
    from tab_bench.run.attempts import JobRunner, cause_of
    from tab_bench.run.executors.memory import Meter, own_bytes
    from tab_bench.run.jobs import Ending, StoreError

    channel, meter = Connection(descriptor), Meter()
    runner = JobRunner(lambda: read_log(1), meter)
    n_frozen = n_modules = at_start = growth = 0

    def on_start() -> None:
        nonlocal n_frozen, n_modules, at_start
        n_modules, at_start = len(sys.modules), own_bytes()
        if n_modules > n_frozen + 100:
            gc.freeze()
            n_frozen = n_modules
        gc.enable()
        meter.reset()
        channel.send(at_start)

    while True:
        # These bytes come from our own runner, over a private socket, and never from a file.
        message = channel.recv_bytes()
        gc.disable()
        try:
            ending = runner.attempt(pickle.loads(message), on_start)
        except StoreError as error:
            channel.send(error)
            continue
        except Exception as error:
            ending = Ending(cause_of(error, read_log(1)), 0.0)
        if len(sys.modules) < n_modules + 100:  # a library that a model imports late is no leak
            growth += own_bytes() - at_start
        channel.send((ending, growth > _WORN_BYTES))


if __name__ == "__main__":
    channel_descriptor, lifeline = map(int, sys.argv[1:])
    del sys.argv[1:]
    fork_worker(lifeline, channel_descriptor)
    _serve(channel_descriptor)
