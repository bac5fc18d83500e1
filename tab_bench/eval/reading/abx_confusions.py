"""The labels that stored ABX features confuse."""

from tab_bench.abx.cell_table import CellTable
from tab_bench.abx.result import Result
from tab_bench.data.abx_tasks import AbxTaskInfo
from tab_bench.data.paths import CELLS_FILE, Paths
from tab_bench.data.tasks import TaskDescription
from tab_bench.fileio.reading import reading


def stored_result(paths: Paths, alg: str, task: str) -> Result | None:
    """Return the result of the first seed, or None if its cells are not there."""
    desc = TaskDescription(*task.split("/"))
    if not (found := sorted(paths.results_alg_task(desc, alg, 1).glob(f"*/0/{CELLS_FILE}"))):
        return None
    settings = AbxTaskInfo.load(paths, desc).settings
    with reading(found[0]):
        return Result(
            CellTable.from_csv(found[0].read_bytes(), settings["on"], settings["by"], settings["across"]), settings
        )
