"""How much memory processes use.

On Linux, mapped files don't count: workers share them, and the system can drop their pages. Elsewhere they do.
"""

import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Literal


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
