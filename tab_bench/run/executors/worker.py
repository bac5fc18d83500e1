"""The main loop of a worker process. It starts afresh, so scripts need no main guard and nothing forks after OpenMP."""

import os
import sys
import warnings

from tab_bench.machine.files import read_at
from tab_bench.machine.trees import enter_tree, has_children

MAX_LOG_BYTES = 64_000
_WORN_BYTES = 256e6  # left behind by jobs; then a fresh worker takes over


def read_log(descriptor: int) -> str:
    """Return the end of the file that a worker's output goes to."""
    start = max(0, os.fstat(descriptor).st_size - MAX_LOG_BYTES)
    return read_at(descriptor, MAX_LOG_BYTES, start).decode(errors="replace")


def _refuse_breakpoint(*_: object, **__: object) -> None:
    raise RuntimeError("breakpoint() needs a terminal, which a worker lacks. Run with --workers 0")


def _surroundings() -> object:
    """What a model may change for the whole process, so that the next one would fail."""
    streams = [(id(stream), getattr(stream, "closed", False)) for stream in (sys.stdout, sys.stderr)]
    raising = [entry for entry in warnings.filters if entry[0] == "error" and entry[2].__module__ == "builtins"]
    return os.stat(".").st_ino, streams, raising, sys.modules["numpy"].geterr()


def _serve() -> None:
    """For each job, send how it starts, after its imports, and then its ending and whether this worker is worn."""
    channel = enter_tree()
    import faulthandler
    import gc
    import pickle

    faulthandler.enable()
    sys.breakpointhook = _refuse_breakpoint
    # Importing libraries makes millions of objects and almost no garbage, so collecting starts with the first fit.
    gc.disable()
    from tab_bench.machine.memory import own_bytes
    from tab_bench.run.executors.attempts import JobRunner, cause_of
    from tab_bench.run.executors.memory import Meter
    from tab_bench.run.executors.pinning import PinnedSources
    from tab_bench.run.jobs import Ending, StoreError

    meter = Meter()
    sys.meta_path.insert(0, PinnedSources(channel.recv()))
    runner = JobRunner(lambda: read_log(1), meter)
    n_frozen = n_modules = at_start = growth = 0
    surroundings: object = None

    def on_start() -> None:
        nonlocal n_frozen, n_modules, at_start, surroundings
        n_modules, at_start, surroundings = len(sys.modules), own_bytes(), _surroundings()
        if n_modules > n_frozen + 100:
            gc.freeze()
            n_frozen = n_modules
        gc.enable()
        meter.reset()
        channel.send((at_start, has_children()))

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
        channel.send((ending, growth > _WORN_BYTES or _surroundings() != surroundings))


if __name__ == "__main__":
    _serve()
