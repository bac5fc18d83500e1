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

    In `rich`, two of the columns are timestamps and free text, with nearly every cell different.
    """
    rng = np.random.default_rng(0)
    columns: dict[str, np.ndarray] = {f"x{j}": rng.normal(size=n_rows) for j in range(49)}
    if kind != "numbers":
        columns = {name: values.round(3) for name, values in columns.items()}
        columns |= {f"x{j}": rng.poisson(20, n_rows) for j in range(10)}
        columns |= {f"x{j}": rng.choice([f"level {k}" for k in range(j)], n_rows) for j in range(10, 20)}
    if kind == "rich":
        seconds = rng.integers(1_600_000_000, 1_700_000_000, n_rows)
        columns["x20"] = seconds.astype("datetime64[s]")
        columns["x21"] = np.char.add("order of the customer ", rng.integers(10**9, size=n_rows).astype(str))
    frame = pd.DataFrame(columns).assign(y=rng.integers(2, size=n_rows))
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(frame), path, pyarrow.csv.WriteOptions(quoting_style="none"))
    return path


rows: list[tuple[str, float, float, str, float | None]] = []
with tempfile.TemporaryDirectory() as folder:
    store = Path(folder, "store")
    for kind in ("numbers", "mixed", "rich"):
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
            (f"{kind}, {large.stat().st_size / 1e6:.0f} MB, against read_csv", ours[0], theirs[0], "s", 3),
            ("  peak memory", ours[1], theirs[1], "MiB", 2.5),
            ("  against a tenth of the rows", ours[0], tenth[0], "s", 12),
            ("  peak memory", ours[1], tenth[1], "MiB", 12),
        ]
print_ratios(rows)
