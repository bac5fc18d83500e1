"""The software and hardware that a result is made with."""

import platform
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

from tab_bench.machine.allocation import installed_memory, usable_cores
from tab_bench.machine.host import cpu_name, host_name


def versions(libraries: Iterable[str]) -> dict[str, str]:
    """Return the versions of Python, of tab_bench, and of those libraries that are loaded."""
    names = sorted({"numpy", "tab_bench", *(name.partition(".")[0] for name in libraries)} - sys.stdlib_module_names)
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in names}
    return {"python": platform.python_version(), **{name: str(version) for name, version in found.items() if version}}


@cache
def hardware() -> dict[str, Any]:
    return {
        "host": host_name(),
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": cpu_name(),
        "cores": usable_cores(),
        "memory_gb": round(installed_memory() / 1e9, 1),
    }
