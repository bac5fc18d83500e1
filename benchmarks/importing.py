"""What does importing a clean CSV cost, with its checks, against pandas.read_csv? And ten times its rows?"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
from timing import TAB_BENCH, Command, print_ratios, run_measured

N_ROWS, REPEATS = 10**6, 5


def write_table(path: Path, n_rows: int, kind: str) -> Path:
    """50 columns of numbers with all their digits, or short numbers, counts and 10 columns of categories.

    In `spaced`, those hold spaces, which the import must tell from padding.
    """
    rng = np.random.default_rng(0)
    columns: dict[str, np.ndarray] = {f"x{j}": rng.normal(size=n_rows) for j in range(49)}
    if kind != "numbers":
        level = "level " if kind == "spaced" else "level"
        columns = {name: own.round(3) for name, own in columns.items()}
        columns |= {f"x{j}": rng.poisson(20, n_rows) for j in range(10)}
        columns |= {f"x{j}": rng.choice([f"{level}{k}" for k in range(j)], n_rows) for j in range(10, 20)}
    frame = pd.DataFrame(columns).assign(y=rng.integers(2, size=n_rows))
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(frame), path, pyarrow.csv.WriteOptions(quoting_style="none"))
    return path


rows: list[tuple[str, float, float, str, float | None]] = []
with tempfile.TemporaryDirectory() as folder:
    store = Path(folder, "store")
    for kind in ("numbers", "mixed", "spaced"):
        large, small = (write_table(Path(folder, f"{n}.csv"), n, kind) for n in (N_ROWS, N_ROWS // 10))
        importing: Command = [TAB_BENCH, "import", "file", "--target", "y", "--store", store]
        reading: Command = [sys.executable, "-c", "import sys, pandas; pandas.read_csv(sys.argv[1])"]
        commands = [[*importing, large], [*importing, small], [*reading, large]]
        runs = []
        for command in commands * REPEATS:
            runs.append(run_measured(command)[:2])
            shutil.rmtree(store, ignore_errors=True)
        ours, tenth, theirs = np.median(np.reshape(runs, (REPEATS, len(commands), 2)), axis=0)
        rows += [
            (f"{kind}, {large.stat().st_size / 1e6:.0f} MB, against read_csv", ours[0], theirs[0], "s", 2),
            ("  peak memory", ours[1], theirs[1], "MiB", 2),
            ("  against a tenth of the rows", ours[0], tenth[0], "s", 12),
            ("  peak memory", ours[1], tenth[1], "MiB", 12),
        ]
print_ratios(rows)
