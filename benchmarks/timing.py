"""Timing whole commands, and printing ratios beside their targets."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tab_bench.formatting.tables import text_table
from tab_bench.machine.host import hardware

Command = Sequence[str | Path]

TAB_BENCH = Path(sys.executable).with_name("tab-bench")
# Linux counts a parent's memory into its child's peak, so the parent must be small.
_LAUNCHER = r"""
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\0", time.perf_counter() - start, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def median_seconds(commands: Mapping[str, Command], repeats: int) -> dict[str, float]:
    """Run the commands in turn, so that a change in load meets all of them, after one round that warms caches."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(repeats + 1):
        for name, command in commands.items():
            start = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(measured[1:]) for name, measured in times.items()}


def run_measured(command: Command) -> tuple[float, float, str]:
    """Return a command's seconds, its peak of resident memory in MiB, and what it printed."""
    launched = subprocess.run(
        [sys.executable, "-Sc", _LAUNCHER, *command], stdout=subprocess.PIPE, text=True, check=True
    )
    output, _, figures = launched.stdout.rpartition("\0")
    seconds, peak = map(float, figures.split())
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10), output


def print_ratios(rows: Sequence[tuple[str, float, float, str, float | None]]) -> None:
    """Print rows of (what, ours, baseline, unit, the highest ratio that meets the target)."""
    cells = [["Measure", "Ours", "Baseline", "Ratio", "Target", "Met"]]
    for what, ours, baseline, unit, target in rows:
        verdict = ["-", "-"] if target is None else [f"{target:g}", "yes" if ours / baseline <= target else "NO"]
        cells.append([what, f"{ours:.4g} {unit}", f"{baseline:.4g} {unit}", f"{ours / baseline:.3f}", *verdict])
    print(text_table(cells))
    print_machine()


def print_machine() -> None:
    machine = hardware()
    print(f"\n{machine['cores']} cores of {machine['cpu']}, load average {os.getloadavg()[0]:.1f}")
