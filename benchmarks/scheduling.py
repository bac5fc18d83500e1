"""Does the runner scale with the number of jobs, pack jobs of mixed length well, and share a large task's memory?"""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from timing import Command, print_ratios, run_measured
from toy_stores import toy_run

Row = tuple[str, float, float, str, float | None]
WORKERS = ["--workers", "2"]
LENGTHS = [0.1, 0.1, 0.2, 0.3, 0.5, 0.5, 1, 1, 2, 3, 5, 7, 12, 20]


def watched(command: Command) -> tuple[float, float, float, float]:
    """Return the seconds, and in MB the peaks of the runner, and of its workers' own and mapped memory (as PSS)."""
    start, peaks = time.perf_counter(), [0, 0, 0]
    runner = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while True:
        with suppress(psutil.Error, OSError, KeyError):
            workers = [_kilobytes(f"/proc/{child.pid}/smaps_rollup") for child in runner.children(recursive=True)]
            now = [sum(worker[name] for worker in workers) for name in ("Pss_Anon", "Pss_File")]
            peaks = list(map(max, peaks, [_kilobytes(f"/proc/{runner.pid}/status")["VmHWM"], *now]))
        with suppress(psutil.TimeoutExpired):
            assert runner.wait(0.1) == 0
            return time.perf_counter() - start, peaks[0] / 976.6, peaks[1] / 976.6, peaks[2] / 976.6


def _kilobytes(path: str) -> dict[str, int]:
    lines = (line.split() for line in Path(path).read_text().splitlines() if line.endswith("kB"))
    return {name.rstrip(":"): int(value) for name, value, _ in lines}


def scaling() -> list[Row]:
    runs: dict[int, list[tuple[float, ...]]] = {10: [], 100: []}
    for _, n_tasks in itertools.product(range(3), runs):
        with tempfile.TemporaryDirectory() as folder:
            command = toy_run(Path(folder), {f"alg{i}": 0 for i in range(10)}, n_tasks)
            runs[n_tasks].append(watched([*command, *WORKERS, "--splits", "10"]))
    few, many = ([statistics.median(column) for column in zip(*measured, strict=True)] for measured in runs.values())
    return [
        ("time per job: 10,000 jobs against 1,000", many[0] / 10, few[0], "ms", 1.2),
        ("the runner's peak memory", many[1], few[1], "MB", 1.2),
    ]


def mixed() -> list[Row]:
    """The lengths rise, which is the worst order to take them in. All tasks have one size, so that gives no hint."""
    with tempfile.TemporaryDirectory() as folder:
        command = [*toy_run(Path(folder), {f"alg{i:02}": s for i, s in enumerate(LENGTHS)}, 1), *WORKERS]
        unlearned, learned = (run_measured([*command, "--splits", n])[0] for n in "12")
    shares = {sum(chosen) for n in range(len(LENGTHS)) for chosen in itertools.combinations(LENGTHS, n)}
    best = min(max(share, sum(LENGTHS) - share) for share in shares)
    return [
        ("mixed lengths, against the best possible", learned, best, "s", 1.1),
        ("the same, before costs are learned", unlearned, best, "s", None),
    ]


def large() -> list[Row]:
    """The model keeps nothing, so all that is measured is above the model's own."""
    peaks = []
    for shape in ((1000, 100), (1_000_000, 100)):
        with tempfile.TemporaryDirectory() as folder:
            peaks.append(watched([*toy_run(Path(folder), {"a": 3}, 1, shape, "Reader"), *WORKERS, "--splits", "2"]))
    runner, private, mapped = (peaks[1][i] - peaks[0][i] for i in (1, 2, 3))
    return [
        ("a million rows: mapped by 2 workers together, against the table", mapped, 400, "MB", None),
        ("each worker's private memory", private / 2, 400, "MB", None),
        ("the runner's peak, while it checks the table", runner, 400, "MB", None),
    ]


parts = {"scaling": scaling, "mixed": mixed, "large": large}
print_ratios([row for name in sys.argv[1:] or parts for row in parts[name]()])
