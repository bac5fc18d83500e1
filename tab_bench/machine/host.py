"""This machine and its processes: who they are, what they may use, and what they do use.

On Linux, a process's memory leaves out mapped files: workers share them, and the system can drop their pages.
"""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

_CARD_QUERY = ("nvidia-smi", "--query-gpu=memory.total,mig.mode.current", "--format=csv,noheader,nounits")


def host_name() -> str:
    return platform.node()


@cache
def hardware() -> dict[str, Any]:
    """Describe the machine, for a result's record."""
    return {
        "host": host_name(),
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": _cpu_name(),
        "cores": usable_cores(),
        "memory_gb": round(_installed_memory() / 1e9, 1),
    }


def process_namespace() -> str:
    """Processes that share it can see each other. Containers may share a host's name and not its processes."""
    return _linux_namespace() or host_name()


def birth(pid: int) -> float | None:
    """Return a time that tells a process from a later one with its id, or None if it has ended."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            # Linux counts from the boot, whose date moves with the clock. Other systems store the date itself.
            return round(process.create_time() - (psutil.boot_time() if _linux_namespace() else 0), 2)
    return None


def usable_cores() -> int:
    """Return the least that this process's affinity, its container and Slurm allow."""
    import joblib

    n_cores = joblib.cpu_count()
    return min(n_cores, _slurm_cores() or n_cores)


def usable_memory(root: str = "/") -> int:
    """Return the least bytes that this process's limits, its control groups and Slurm allow."""
    limits = [_installed_memory(), *_memory_of_control_groups(root)]
    with suppress(ImportError):
        import resource

        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    slurm_megabytes = _variable("SLURM_MEM_PER_NODE"), _variable("SLURM_MEM_PER_CPU") * _slurm_cores()
    limits += [megabytes * 2**20 for megabytes in slurm_megabytes]
    return min(limit for limit in limits if limit > 0)


@cache
def smallest_card_bytes() -> int | None:
    """Return the memory of the smallest GPU, or None if that is unknown, as for cards that are cut into MIG slices.

    All cards count, since CUDA may number them in another order than nvidia-smi does.
    """
    try:
        cards = subprocess.check_output(_CARD_QUERY, text=True, stderr=subprocess.DEVNULL, timeout=30)
        if "Enabled" in cards:
            return None
        return min(int(line.partition(",")[0]) for line in cards.strip().splitlines()) * 2**20
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def process_bytes(pid: int | Literal["self"] = "self") -> int:
    if has_proc():
        return _proc_bytes(pid, "status", b"RssAnon|RssShmem")
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(None if pid == "self" else pid).memory_info().rss
    return 0


def joint_bytes(pids: Sequence[int], limit: float) -> int:
    total = sum(map(process_bytes, pids))
    if total > limit and len(pids) > 1:  # forks share pages, which only this slower count divides among them
        return sum(_proc_bytes(pid, "smaps_rollup", b"Pss_Anon|Pss_Shmem") for pid in pids) or total
    return total


class Peak:
    """The most that this process has used since this was made, however briefly. Only Linux can tell."""

    def __init__(self) -> None:
        self._mapped: int | None = None
        if has_proc():
            with suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as file:
                file.write(b"5")  # resets the peak; see proc(5)
                self._mapped = _proc_bytes("self", "status", b"RssFile")

    def n_bytes(self) -> int | None:
        if self._mapped is None:
            return None
        mapped = max(self._mapped, _proc_bytes("self", "status", b"RssFile"))
        return max(process_bytes(), _proc_bytes("self", "status", b"VmHWM") - mapped)


@cache
def has_proc() -> bool:
    return sys.platform == "linux" and _proc_bytes("self", "status", b"RssAnon") > 0


def _proc_bytes(pid: int | str, name: str, fields: bytes) -> int:
    """Add up the fields of one of a process's files. They are in kB."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return 1024 * sum(map(int, re.findall(rb"\n(?:%s):\s+(\d+)" % fields, file.read(8192))))
    return 0


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


@cache
def _linux_namespace() -> str | None:
    with suppress(OSError):
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
    return None


def _installed_memory() -> int:
    import psutil

    return psutil.virtual_memory().total


def _slurm_cores() -> int:
    return _variable("SLURM_CPUS_PER_TASK") or _variable("SLURM_CPUS_ON_NODE")


def _variable(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def _memory_of_control_groups(root: str) -> Iterator[int]:
    """Yield the limits of this process's groups and their parents, under versions 2 and 1."""
    with suppress(OSError):
        for line in Path(root, "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            top, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # "max" is no limit
                    yield int(Path(root, "sys/fs/cgroup", top, folder, name).read_text())
