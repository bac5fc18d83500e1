"""Times and sizes as people type them."""

import re
from collections.abc import Mapping

from tab_bench.errors import InputError

_SECONDS = {"": 1, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}


def parse_seconds(value: float | str) -> float:
    return _quantity(value, _SECONDS, "a time limit, such as 90s, 30m or 2h")


def parse_bytes(value: float | str) -> float:
    return _quantity(value, {"": 1, **_BYTES}, "a memory limit, such as 500MB or 8GB")


def _quantity(value: float | str, units: Mapping[str, float], expected: str) -> float:
    match = re.fullmatch(r"\s*(\d*\.?\d+(?:e[-+]?\d+)?)\s*([a-z]*)\s*", str(value).lower())
    if not match or match[2] not in units:
        raise InputError(f"{value!r} is not {expected}.")
    return float(match[1]) * units[match[2]]


def format_bytes(n_bytes: float) -> str:
    return f"{n_bytes / 1e6:,.0f} MB" if n_bytes < 1e10 else f"{n_bytes / 1e9:,.0f} GB"


def format_seconds(seconds: float) -> str:
    if seconds < 0.095:
        return f"{1000 * seconds:.{1 if seconds < 0.01 else 0}f} ms"
    if seconds < 100:
        return f"{seconds:.{2 if seconds < 1 else 1 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
