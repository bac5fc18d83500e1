"""Every call that only Linux or POSIX has, each with a fallback. docs/limits.md says where those are weaker."""

from tab_bench.machine.allocation import usable_cores, usable_memory

__all__ = ["usable_cores", "usable_memory"]
