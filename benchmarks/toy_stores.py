"""Stores and commands for the benchmarks of the runner."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from timing import TAB_BENCH

import tab_bench


def toy_run(
    folder: Path, seconds: Mapping[str, float], n_tasks: int, shape: tuple[int, int] = (60, 3), model: str = "Sleeper"
) -> list[str | Path]:
    """Import tasks into `folder/store`, and return the command that runs a toy model for each of `seconds` on them."""
    rng = np.random.default_rng(0)
    for i in range(n_tasks):
        x = rng.standard_normal(shape, dtype=np.float32)
        tab_bench.import_table(x, x[:, 0] > 0, name=f"t{i}", store=folder / "store")
    shutil.copy(Path(__file__).with_name("toy_models.py"), folder)
    algs = {name: {"model": f"toy_models:{model}", "params": {"seconds": length}} for name, length in seconds.items()}
    (folder / "spec.yaml").write_text(json.dumps({"algs": algs}))
    return [TAB_BENCH, "run", folder / "spec.yaml", "--store", folder / "store", "--json"]
