"""How much memory a job uses. Mapped files don't count: workers share them, and the system can drop their pages."""

import re
import sys
import time
from contextlib import suppress

from tab_bench.run.failures import Cause
from tab_bench.units import format_bytes

_CUDA_CONTEXT_BYTES = 600e6  # torch does not count it
_family: tuple[float, dict[int, list[int]]] = (0.0, {})  # until when it holds, and each process's children


def over_limit(used: float, limit: float) -> Cause:
    return Cause("memory", f"used {format_bytes(used)}, over the memory limit of {format_bytes(limit)}")


def own_bytes(pid: int | str = "self") -> int:
    return _sum_of(f"/proc/{pid}/status", b"RssAnon|RssShmem")


def tree_bytes(keeper: int, limit: float) -> int:
    """Return the memory of all processes below a worker's two keepers."""
    pids = [pid for inner in _children().get(keeper, ()) for pid in _children().get(inner, ())]
    for pid in pids:
        pids += _children().get(pid, ())
    if sys.platform != "linux":
        import psutil

        with suppress(psutil.Error):
            return sum(psutil.Process(pid).memory_info().rss for pid in pids)
    total = sum(map(own_bytes, pids))
    if total > limit and len(pids) > 1:  # forks share pages, which only this slower count divides among them
        return sum(_sum_of(f"/proc/{pid}/smaps_rollup", b"Pss_Anon|Pss_Shmem") for pid in pids) or total
    return total


class Meter:
    """The peaks of this process since `reset`, however brief."""

    def __init__(self) -> None:
        self._mapped: int | None = None

    def reset(self) -> None:
        self._mapped = None
        with suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as file:
            file.write(b"5")
            self._mapped = _sum_of("/proc/self/status", b"RssFile")
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def peak_bytes(self) -> int | None:
        if self._mapped is None:
            return None
        mapped = max(self._mapped, _sum_of("/proc/self/status", b"RssFile"))
        return max(own_bytes(), _sum_of("/proc/self/status", b"VmHWM") - mapped)

    def gpu_share(self) -> float | None:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            total = torch.cuda.get_device_properties(0).total_memory
            return (torch.cuda.max_memory_reserved() + _CUDA_CONTEXT_BYTES) / total
        return None


def _sum_of(path: str, fields: bytes) -> int:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return 1024 * sum(map(int, re.findall(rb"\n(?:%s):\s+(\d+)" % fields, file.read(8192))))
    return 0


def _children() -> dict[int, list[int]]:
    """One listing serves all workers, and takes at most a hundredth of the time."""
    global _family
    if (now := time.monotonic()) > _family[0]:
        import psutil

        children: dict[int, list[int]] = {}
        for process in psutil.process_iter(["ppid"]):
            children.setdefault(process.info["ppid"], []).append(process.pid)
        _family = now + min(2, max(0.2, 100 * (time.monotonic() - now))), children
    return _family[1]
