"""Which machine this is, and which process."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal


def host_name() -> str:
    return platform.node()


def cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def process_namespace() -> str:
    """Processes that share it can see each other. Containers may share a host's name and not its processes."""
    return _linux_namespace() or host_name()


def birth(pid: int) -> float | None:
    """Return a time that tells a process from a later one with its id, or None if it has ended."""
    import psutil

    with suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            # Linux counts from the boot, whose date moves with the clock. Other systems store the date itself.
            return round(process.create_time() - (psutil.boot_time() if _linux_namespace() else 0), 2)
    return None


@cache
def _linux_namespace() -> str | None:
    with suppress(OSError):
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
    return None


def usable_cores(root: str = "/") -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups(root, "cpu"):
        times = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if times and min(times) > 0:
            limits.append(max(1, times[0] // times[-1]))
    return min(limit for limit in (*limits, _slurm_cores()) if limit > 0)


def usable_memory(root: str = "/") -> int:
    """Return bytes."""
    limits = [installed_memory()]
    with suppress(ImportError):
        import resource

        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for group in _control_groups(root, "memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    limits += [_variable("SLURM_MEM_PER_NODE") << 20, _variable("SLURM_MEM_PER_CPU") * _slurm_cores() << 20]
    return min(limit for limit in limits if limit > 0)


def installed_memory() -> int:
    if hasattr(os, "sysconf"):  # spares importing psutil
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    import psutil

    return psutil.virtual_memory().total


def _slurm_cores() -> int:
    return _variable("SLURM_CPUS_PER_TASK") or _variable("SLURM_CPUS_ON_NODE")


def _variable(name: str) -> int:
    return int(value) if (value := os.environ.get(name, "")).isdecimal() else 0


def _control_groups(root: str, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's groups and their parents, under versions 1 and 2."""
    with suppress(OSError):
        for line in Path(root, "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                top = Path(root, "sys/fs/cgroup", controllers and controller)
                yield from (top / group for group in (Path(path.lstrip("/")), *Path(path.lstrip("/")).parents))


def _numbers(*files: Path) -> list[int]:
    try:
        return [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):  # "max" is no limit
        return []


@cache
def smallest_card_bytes() -> int | None:
    """Return None if that is unknown, as for cards that are cut into MIG slices.

    All cards count, since CUDA may number them in another order than nvidia-smi does.
    """
    query = ["nvidia-smi", "--query-gpu=memory.total,mig.mode.current", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.check_output(query, text=True, stderr=subprocess.DEVNULL, timeout=30).strip().splitlines()
        if any("Enabled" in line for line in lines):
            return None
        return min(int(line.partition(",")[0]) for line in lines) * 2**20
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def own_bytes() -> int:
    return _bytes_of("self")


def joint_bytes(pids: Sequence[int], limit: float) -> int:
    total = sum(map(_bytes_of, pids))
    if total > limit and len(pids) > 1:  # forks share pages, which only this slower count divides among them
        return sum(_sum_of(pid, "smaps_rollup", b"Pss_Anon|Pss_Shmem") for pid in pids) or total
    return total


class Peak:
    """The most that this process has used since this was made, however briefly. Only Linux can tell."""

    def __init__(self) -> None:
        self._mapped: int | None = None
        if has_proc():
            with suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as file:
                file.write(b"5")
                self._mapped = _sum_of("self", "status", b"RssFile")

    def n_bytes(self) -> int | None:
        if self._mapped is None:
            return None
        mapped = max(self._mapped, _sum_of("self", "status", b"RssFile"))
        return max(own_bytes(), _sum_of("self", "status", b"VmHWM") - mapped)


def _bytes_of(pid: int | Literal["self"]) -> int:
    if has_proc():
        return _sum_of(pid, "status", b"RssAnon|RssShmem")
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(None if pid == "self" else pid).memory_info().rss
    return 0


@cache
def has_proc() -> bool:
    return sys.platform == "linux" and _sum_of("self", "status", b"RssAnon") > 0


def _sum_of(pid: int | str, name: str, fields: bytes) -> int:
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return 1024 * sum(map(int, re.findall(rb"\n(?:%s):\s+(\d+)" % fields, file.read(8192))))
    return 0
