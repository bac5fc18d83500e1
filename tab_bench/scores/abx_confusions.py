"""The labels that stored ABX features confuse."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tab_bench.abx.cell_table import CellTable
from tab_bench.abx.result import Result, pairs_over_seeds
from tab_bench.data.paths import CELLS_FILE, Paths
from tab_bench.data.tasks import TaskDescription
from tab_bench.fileio.store_files import reading
from tab_bench.kinds.abx import AbxTaskInfo


def stored_result(paths: Paths, alg: str, task: str) -> Result | None:
    """Return a result with the confusions over all stored seeds, or None if no cells are there."""
    desc = TaskDescription(*task.split("/"))
    found = paths.results_alg_task(desc, alg, 1).glob(f"*/*/{CELLS_FILE}")
    files = sorted(file for file in found if file.parent.name.isdigit())  # others are still being written
    if not files:
        return None
    settings = AbxTaskInfo.load(paths, desc).settings
    return pairs_over_seeds(_read_result(file, settings) for file in files)


def _read_result(file: Path, settings: Mapping[str, Any]) -> Result:
    with reading(file):
        table = CellTable.from_csv(file.read_bytes(), settings["on"], settings["by"], settings["across"])
        return Result(table, settings)
