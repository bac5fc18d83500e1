"""Which machine this is, and which process."""

import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path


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
