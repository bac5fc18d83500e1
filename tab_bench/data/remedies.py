"""What a user can do about a damaged file of a store."""

from pathlib import Path

from tab_bench.data.paths import Paths
from tab_bench.errors import DamagedFileError


def remedy(paths: Paths, error: DamagedFileError) -> str | None:
    """Return a sentence, unless the file lies outside the store, or the error ends in one of its own."""
    fix = "Run `tab-bench verify --fix`."
    by_folder = {
        paths.tasks(): "Import the task again as before. Its results then stay valid.",
        paths.task_collections(): "Delete the collection's file, and import its tasks again with --collection.",
        paths.algs(): "Delete what is left of the file. The algorithm's next job writes it anew.",
        **dict.fromkeys((paths.results(), paths.result_summaries(), paths.times()), fix),
    }
    found = (text for folder, text in by_folder.items() if Path(error.path).is_relative_to(folder))
    return None if error.problem.endswith((".", "?")) else next(found, None)
