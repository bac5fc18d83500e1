"""What runs in Ray's own worker processes. Each watches a warm worker of ours, and never imports a model."""

import os
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tab_bench import __version__
from tab_bench.errors import InputError
from tab_bench.machine.cards import smallest_card_bytes
from tab_bench.machine.files import look_again
from tab_bench.machine.host import host_name
from tab_bench.run.executors.orders import Order
from tab_bench.run.executors.process import Worker
from tab_bench.run.jobs import Ending, StoreError
from tab_bench.store.runners import note_place

_MOST_WORKERS = 4  # each of the user's modules has its own
_IDLE_SECONDS = 10  # then the warm workers go, since Ray's process may serve the user's program for hours


class Shipment(NamedTuple):
    """What a node needs of the run, besides the store."""

    version: str
    runner_id: str
    runner_file: str
    modules: Mapping[str, bytes]
    import_path: Sequence[str]
    folder: str


def unseen_store(host: str, store: str) -> InputError:
    return InputError(
        f"the Ray node {host} cannot see the store {store}, or cannot write to it. "
        "Put the store on a disk that all nodes have under this path."
    )


def other_version(host: str, theirs: str, ours: str) -> InputError:
    return InputError(f"tab_bench is {ours} here, but {theirs} on {host}.")


def card_bytes() -> int | None:
    """Ray takes only a plain function."""
    return smallest_card_bytes()


def probe(tokens: Sequence[str], tasks: str) -> str | None:
    """Return our version, or None if the store is not here."""
    return __version__ if all(map(_is_shared, tokens)) and os.path.isdir(tasks) else None


def _is_shared(file: str) -> bool:
    folder, name = os.path.split(file)
    look_again(folder)
    return os.access(folder, os.W_OK) and name in os.listdir(folder)  # listing makes NFS look again


class _Warm:
    def __init__(self) -> None:
        self.lock, self._stack = threading.Lock(), ExitStack()
        self._runner_id = ""
        self._workers: list[Worker] = []  # the longest idle first
        self._import_path: list[str] = []
        self.timer = threading.Timer(0, str)

    def worker_for(self, shipment: Shipment, order: Order, gpu: str | None) -> Worker:
        if self._runner_id != shipment.runner_id:
            self._close()
            self._import_path = [*self._place_modules(shipment), *shipment.import_path, *sys.path]
            self._runner_id = shipment.runner_id
        worker = next((warm for warm in self._workers if warm.suits(order, gpu)), None)
        if worker is None:
            folder = shipment.folder if os.path.isdir(shipment.folder) else None
            worker = Worker(order, gpu, shipment.modules, self._import_path, folder)
        self._workers = [*(other for other in self._workers if other is not worker), worker]
        while len(self._workers) > _MOST_WORKERS:
            self._workers.pop(0).stop()
        return worker

    def rest(self) -> None:
        def close() -> None:
            with self.lock:
                self._close()

        self.timer = threading.Timer(_IDLE_SECONDS, close)
        self.timer.daemon = True
        self.timer.start()

    def _close(self) -> None:
        while self._workers:
            self._workers.pop().stop()
        self._stack.close()
        self._runner_id = ""

    def _place_modules(self, shipment: Shipment) -> list[str]:
        """Write the user's modules, unless this node has the same ones: those may have other files beside them."""

        def is_here(name: str, content: bytes) -> bool:
            found = next(filter(Path.is_file, (Path(entry, name) for entry in shipment.import_path)), None)
            return found is not None and found.read_bytes() == content

        if all(is_here(*module) for module in shipment.modules.items()):
            return []
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="tab-bench-"))
        for name, content in shipment.modules.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        return [folder]


_warm = _Warm()


def run_order(shipment: Shipment, order: Order, has_gpu: bool, lease: str | None) -> Ending | StoreError | InputError:
    """Errors that should stop the whole run are returned, since Ray would wrap them if they were raised."""
    host, gpu = host_name(), os.environ.get("CUDA_VISIBLE_DEVICES") if has_gpu else None
    # A node that has just joined may get a job before the runner has checked it.
    if shipment.version != __version__:
        return other_version(host, __version__, shipment.version)
    if not (os.path.exists(shipment.runner_file) or _is_shared(shipment.runner_file)):
        return unseen_store(host, str(Path(shipment.runner_file).parents[2]))
    _warm.timer.cancel()
    with _warm.lock:
        if lease:
            note_place(lease, host, gpu)
        worker = _warm.worker_for(shipment, order, gpu)
        try:
            worker.start(order)
            ending = worker.wait()
        except StoreError as error:
            return error
        except BaseException:
            worker.stop()
            raise
        finally:
            _warm.rest()
    return ending
