"""How a worker takes its jobs: one after another in its own process, or each from a clean start.

A worker of the second kind imports the model, computes nothing, and forks for each job. Where it cannot fork safely, it
does one job itself and gives way to a new worker.
"""

import gc
import importlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from tab_bench.machine.forks import call_in_fork, can_fork, ending_stray_forks, files_being_read
from tab_bench.machine.memory import own_bytes
from tab_bench.machine.trees import has_children
from tab_bench.run.executors.attempts import JobRunner, cause_of
from tab_bench.run.executors.environment import hardware
from tab_bench.run.executors.importing import import_all
from tab_bench.run.executors.memory import Meter
from tab_bench.run.executors.orders import Ended, Imports, Started
from tab_bench.run.executors.pinning import PinnedSources
from tab_bench.run.jobs import Ending, StoreError

_WORN_BYTES = 256e6  # left behind by jobs; then a fresh worker takes over
_MODULES_OF_A_LIBRARY = 100


def serve(channel: Connection, read_log: Callable[[], str]) -> NoReturn:
    """Messages come from our own runner, over a private socket, and never from a file."""
    modules, imports = channel.recv()
    sys.meta_path.insert(0, PinnedSources(modules))
    server = _Server(channel, read_log)
    while True:
        pickled = channel.recv()
        channel.send(server.run_here(pickled) if imports is None else server.run_clean(pickled, imports))


class _Server:
    def __init__(self, channel: Connection, read_log: Callable[[], str]) -> None:
        self._channel, self._read_log = channel, read_log
        self._meter = Meter()
        self._runner = JobRunner(read_log, self._meter)
        self._pid = os.getpid()
        self._can_fork: bool | None = None  # known after the imports
        self._n_frozen_modules = self._n_modules_at_start = self._bytes_at_start = self._leaked_bytes = 0

    def run_here(self, pickled: bytes) -> Ended | StoreError:
        gc.disable()
        try:
            ending = self._runner.attempt(pickle.loads(pickled), self._on_start)
        except StoreError as error:
            return error
        except Exception as error:
            ending = Ending(cause_of(error, self._read_log()), 0.0)
        if len(sys.modules) < self._n_modules_at_start + _MODULES_OF_A_LIBRARY:  # a late import is no leak
            self._leaked_bytes += own_bytes() - self._bytes_at_start
        # A failed job may leave threads or children.
        return Ended(ending, is_worn=ending.cause is not None or self._leaked_bytes > _WORN_BYTES)

    def run_clean(self, pickled: bytes | None, imports: Imports) -> Ended | StoreError:
        if self._can_fork is None:
            try:
                self._prepare(imports)
            except (Exception, SystemExit) as error:
                return Ended(Ending(cause_of(error, self._read_log()), 0.0), is_worn=True)
        if pickled is None:
            return Ended(Ending(None, 0.0), is_worn=True)
        if self._can_fork:
            answer = pickle.loads(call_in_fork(lambda: pickle.dumps(self.run_here(pickled))))
        else:
            answer = self.run_here(pickled)
        return answer._replace(is_worn=not self._can_fork) if isinstance(answer, Ended) else answer

    def _prepare(self, imports: Imports) -> None:
        known_files = files_being_read()
        with ending_stray_forks():
            import_all(imports, self._channel.send)
        _warm_up()
        self._freeze_modules()
        self._can_fork = can_fork(known_files)

    def _on_start(self) -> None:
        self._n_modules_at_start, self._bytes_at_start = len(sys.modules), own_bytes()
        self._freeze_modules()
        gc.enable()
        self._meter.reset()
        is_fork = os.getpid() != self._pid
        self._channel.send(Started(os.getpid(), self._bytes_at_start, is_fork, has_children()))

    def _freeze_modules(self) -> None:
        """Keep the collector from walking through what was imported, which also makes a fork copy it."""
        if len(sys.modules) > self._n_frozen_modules + _MODULES_OF_A_LIBRARY:
            gc.freeze()
            self._n_frozen_modules = len(sys.modules)


def _warm_up() -> None:
    """Do once what every fork would otherwise do first, and which takes longer than a cheap fit."""
    for name in ("numpy.random", "tab_bench.data.task_files"):
        importlib.import_module(name)
    hardware()
    if "sklearn" in sys.modules:
        with suppress(Exception):  # its first check of an array searches all installed packages for plug-ins
            importlib.import_module("sklearn.utils").check_array([[0.0]])
