"""What the driver asks of a place to run jobs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tab_bench.errors import InputError, count
from tab_bench.store.failures import Cause
from tab_bench.units import format_bytes

if TYPE_CHECKING:
    from tab_bench.run.job_kind import JobKind
    from tab_bench.run.jobs import Ending, Job
    from tab_bench.store.runners import Runner

_LEAST_GPU_SHARE = 0.25


class Needs(NamedTuple):
    threads: int = 1
    n_bytes: float = 0  # to set aside. A job with more than a machine has runs alone there.
    gpu: float = 0  # its share of one device
    seconds: float | None = None
    measured_bytes: int = 0  # what such a job has really used
    gpu_bytes: float = 0  # to set aside on its device, where that has been learned

    def on_cards(self, smallest_card_bytes: Callable[[], int | None]) -> Needs:
        """Turn the learned bytes into a share that is enough on each of the cards, if their sizes are known."""
        card_bytes = smallest_card_bytes() if self.gpu and self.gpu_bytes else None
        if not card_bytes:
            return self
        return self._replace(gpu=min(1, max(_LEAST_GPU_SHARE, self.gpu_bytes / card_bytes)))


@dataclass(frozen=True)
class Capacity:
    cores: int
    n_bytes: float
    n_gpus: int

    def parallelism(self, needs: Needs) -> int:
        """Return how many such jobs run at once."""
        by_gpus = self.n_gpus * (1 + 1e-9) // needs.gpu if needs.gpu else math.inf
        return max(1, int(min(self.cores // needs.threads, self.n_bytes // max(1, needs.n_bytes), by_gpus)))

    def could_run(self, needs: Needs) -> bool:
        return needs.threads <= self.cores and needs.measured_bytes <= self.n_bytes and needs.gpu <= self.n_gpus


class Machines(Protocol):
    def obstacle(self, needs: Needs) -> Cause | None:
        """Say why no machine could run such a job, even if it were idle."""

    def parallelism(self, needs: Needs) -> int:
        """Return how many such jobs run at once."""


class Pool(Machines, Protocol):
    def has_room(self, needs: Needs) -> bool:
        """Tell whether such a job can start now."""

    def submit(self, job: Job, needs: Needs, lease: str | None) -> None:
        """Start a job. `lease` is the file that says where it runs."""

    def wait(self, seconds: float) -> list[tuple[Job, Ending]]:
        """Return the jobs that have ended, after at most about this long."""


class Executor(Protocol):
    def check(self, kind: JobKind) -> None:
        """Raise `InputError` if this executor cannot run the algorithm."""

    def survey(self) -> Machines:
        """Look at the machines, and start no job."""

    def open(self, runner: Runner, modules: Mapping[str, bytes]) -> AbstractContextManager[Pool]:
        """Give a pool, and stop all that still runs in it afterwards. `modules` are the user's, by their paths."""


def obstacle_among(machines: Sequence[Capacity], needs: Needs, whose: str) -> Cause | None:
    if any(machine.could_run(needs) for machine in machines):
        return None
    wanted = [count(needs.threads, "core"), *["a GPU"] * bool(needs.gpu)]
    wanted += (
        [f"the {format_bytes(needs.measured_bytes)} that it used before (see resources/costs)"]
        if needs.measured_bytes
        else []
    )
    offers = (f"{count(m.cores, 'core')}, {count(m.n_gpus, 'GPU')} and {format_bytes(m.n_bytes)}" for m in machines)
    is_memory = any(machine.could_run(needs._replace(measured_bytes=0)) for machine in machines)
    message = f"it needs {' and '.join(wanted)}, but {whose} {'; or '.join(dict.fromkeys(offers)) or 'nothing'}"
    return Cause("memory" if is_memory else "error", message)


def check_sendable(kind: JobKind) -> None:
    import cloudpickle

    try:
        cloudpickle.dumps(kind)
    except Exception as error:
        raise InputError(
            f"the model cannot be sent to a worker ({error}). Create that part in fit(), or use 0 workers."
        ) from error
