"""The memory that a job has used, on the host and on its GPU."""

import sys

from tab_bench.machine.memory import Peak
from tab_bench.store.failures import Cause
from tab_bench.units import format_bytes

_CUDA_CONTEXT_BYTES = 600_000_000  # torch does not count it


def over_limit(used: float, limit: float) -> Cause:
    return Cause("memory", f"used {format_bytes(used)}, over the memory limit of {format_bytes(limit)}")


class Meter:
    """The peaks of this process since `reset`, however brief."""

    def __init__(self) -> None:
        self._peak: Peak | None = None

    def reset(self) -> None:
        self._peak = Peak()

    def peak_bytes(self) -> int | None:
        return self._peak.n_bytes() if self._peak else None

    def gpu_bytes(self) -> int | None:
        """Only torch tells. A job on a GPU has a process of its own, so the peak is the job's."""
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            return torch.cuda.max_memory_reserved() + _CUDA_CONTEXT_BYTES
        return None
