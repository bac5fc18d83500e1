"""The memory that a job has used, on the host and on its GPU."""

import sys

from tab_bench.machine.memory import Peak
from tab_bench.store.state.failures import Cause
from tab_bench.units import format_bytes

_CUDA_CONTEXT_BYTES = 600e6  # torch does not count it


def over_limit(used: float, limit: float) -> Cause:
    return Cause("memory", f"used {format_bytes(used)}, over the memory limit of {format_bytes(limit)}")


class Meter:
    """The peaks of this process since `reset`, however brief."""

    def __init__(self) -> None:
        self._peak: Peak | None = None

    def reset(self) -> None:
        self._peak = Peak()
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def peak_bytes(self) -> int | None:
        return self._peak.n_bytes() if self._peak else None

    def gpu_share(self) -> float | None:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            total = torch.cuda.get_device_properties(0).total_memory
            return (torch.cuda.max_memory_reserved() + _CUDA_CONTEXT_BYTES) / total
        return None
