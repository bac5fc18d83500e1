"""What this process may use of the machine: the least that its affinity, its control groups and Slurm allow."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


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
