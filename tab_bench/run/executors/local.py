"""Worker processes on this machine, packed by threads, memory and shares of a GPU."""

import math
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from multiprocessing.connection import wait

from tab_bench.errors import count, warn, whole_number
from tab_bench.machine import usable_cores, usable_memory
from tab_bench.machine.cards import smallest_card_bytes
from tab_bench.run.executors.base import Capacity, Needs, check_sendable, obstacle_among
from tab_bench.run.executors.orders import Order
from tab_bench.run.executors.process import Worker
from tab_bench.run.job_kind import JobKind
from tab_bench.run.jobs import Ending, Job
from tab_bench.store.failures import Cause
from tab_bench.store.runners import Runner, note_place
from tab_bench.units import format_bytes, parse_bytes
from tab_models.gpus import visible_gpus

_SHARE_FOR_JOBS = 0.95  # of the memory; the rest is for the runner and the system
_IDLE_PER_WORKER = 8  # each of the user's modules has workers of its own, which take seconds to start
_MOST_IDLE = 128  # each holds three descriptors


class LocalExecutor:
    """Runs as many jobs at once as fit, and at most `workers`.

    `cores`, `memory` and `gpus` (names as in `CUDA_VISIBLE_DEVICES`) declare what to use, in place of the allocation.
    """

    def __init__(
        self,
        workers: int | None = None,
        *,
        cores: int | None = None,
        memory: float | str | None = None,
        gpus: Sequence[int | str] | None = None,
    ) -> None:
        self.cores = usable_cores() if cores is None else whole_number("cores", cores, 1)
        self.n_bytes = _SHARE_FOR_JOBS * usable_memory() if memory is None else parse_bytes(memory)
        self.workers = self.cores if workers is None else whole_number("workers", workers, 1)
        self._gpus = gpus
        if self.workers > self.cores:
            warn(f"this run may use {count(self.cores, 'core')}, so it starts no more jobs at once than that.")

    @cached_property
    def gpus(self) -> tuple[str, ...]:
        return visible_gpus() if self._gpus is None else tuple(map(str, self._gpus))

    def capacity(self, needs: Needs) -> Capacity:
        """Looking for GPUs takes time, so they count only for a job that needs one."""
        return Capacity(self.cores, self.n_bytes, len(self.gpus) if needs.gpu else 0)

    def parallelism(self, needs: Needs) -> int:
        return min(self.workers, self.capacity(needs).parallelism(needs.on_cards(smallest_card_bytes)))

    def obstacle(self, needs: Needs) -> Cause | None:
        if self.capacity(needs).could_run(needs):
            return None
        return obstacle_among([Capacity(self.cores, self.n_bytes, len(self.gpus))], needs, "this run may use")

    def check(self, kind: JobKind) -> None:
        check_sendable(kind)

    def survey(self) -> "LocalExecutor":
        return self

    @contextmanager
    def open(self, runner: Runner, modules: Mapping[str, bytes]) -> Iterator["_LocalPool"]:
        with closing(_LocalPool(self, runner.info.host, modules)) as pool:
            yield pool


class _LocalPool:
    def __init__(self, machine: LocalExecutor, host: str, modules: Mapping[str, bytes]) -> None:
        self._machine, self._host, self._modules = machine, host, modules
        self.obstacle, self.parallelism = machine.obstacle, machine.parallelism
        self._busy: dict[Worker, tuple[Job, Needs]] = {}  # the oldest job first
        self._idle: list[Worker] = []  # the longest idle first

    def has_room(self, needs: Needs) -> bool:
        machine, busy = self._machine, self._busy
        needs = needs.on_cards(smallest_card_bytes)
        n_bytes = sum(max(own.n_bytes, worker.used_bytes) for worker, (_, own) in busy.items())
        return (
            len(busy) < machine.workers
            and sum(own.threads for _, own in busy.values()) + needs.threads <= machine.cores
            and (not busy or n_bytes + needs.n_bytes <= machine.n_bytes)
            and (not needs.gpu or self._gpu_for(needs) is not None)
        )

    def submit(self, job: Job, needs: Needs, lease: str | None) -> None:
        needs = needs.on_cards(smallest_card_bytes)
        order = Order.of(job._replace(gpu_share=needs.gpu or 1.0))
        gpu = self._gpu_for(needs) if needs.gpu else None
        worker = next((worker for worker in self._idle if worker.suits(order, gpu)), None)
        if worker:
            self._idle.remove(worker)
        self._trim_idle(needs)
        worker = worker or Worker(order, gpu, self._modules, sys.path)
        self._busy[worker] = job, needs
        worker.start(order)
        if gpu and lease:
            note_place(lease, self._host, gpu)

    def wait(self, seconds: float) -> list[tuple[Job, Ending]]:
        if not self._busy:
            time.sleep(seconds)
            return []
        wait([worker.channel for worker in self._busy], seconds)
        endings = {worker: ending for worker in self._busy if (ending := worker.poll())}
        if not endings and sum(worker.used_bytes for worker in self._busy) > self._machine.n_bytes:
            endings = self._make_room()
        self._idle += [worker for worker in endings if worker.is_alive()]
        for worker in endings.keys() - self._idle:
            worker.stop()
        return [(self._busy.pop(worker)[0], ending) for worker, ending in endings.items()]

    def close(self) -> None:
        for finish in (Worker.dismiss, Worker.stop):
            for worker in (*self._busy, *self._idle):
                finish(worker)

    def _trim_idle(self, needs: Needs) -> None:
        """Idle workers keep their memory, so they may have only what jobs leave of half of it."""
        busy_bytes = sum(other.n_bytes for _, other in self._busy.values()) + needs.n_bytes
        spare_bytes = self._machine.n_bytes / 2 - busy_bytes
        most = min(_MOST_IDLE, _IDLE_PER_WORKER * self._machine.workers)
        while self._idle and (len(self._idle) > most or sum(idle.idle_bytes for idle in self._idle) > spare_bytes):
            self._idle.pop(0).stop()

    def _gpu_for(self, needs: Needs) -> str | None:
        """Return the emptiest device, if it has room."""
        used = dict.fromkeys(self._machine.gpus, 0.0)
        for worker, (_, own) in self._busy.items():
            if worker.gpu:
                used[worker.gpu] += own.gpu
        gpu = min(used, key=used.__getitem__, default=None)
        return gpu if used.get(gpu or "", math.inf) + needs.gpu <= 1 + 1e-9 else None

    def _make_room(self) -> dict[Worker, Ending]:
        """End the largest job before the system ends any process. If it had company, it runs again with more room."""
        worker, limit = max(self._busy, key=lambda worker: worker.used_bytes), self._machine.n_bytes
        is_alone = worker.used_bytes > limit
        who = f"used {format_bytes(worker.used_bytes)}, over" if is_alone else "with other jobs, it used over"
        ending = worker.end(Cause("memory", f"{who} the {format_bytes(limit)} that this run may use"))
        return {worker: ending._replace(is_disturbed=not is_alone)}
