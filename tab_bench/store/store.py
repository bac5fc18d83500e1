"""`Store` is the door to a store: listing its results, judging them, and holding it while it is changed."""

import time
from collections.abc import Mapping

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription, TaskInfo
from tab_bench.store.alg_folder import list_algs
from tab_bench.store.columns import AlgResults, SeriesResults
from tab_bench.store.index import Index
from tab_bench.store.keys import Series
from tab_bench.store.moving import SetAside
from tab_bench.store.runners import Runner
from tab_bench.store.staleness import BySplit, Staleness

_SAVE_EVERY_SECONDS = 60


class Store:
    """One command's view of a store. Listing writes nothing, so that bad input leaves the store as it was.

    Call `save_cache` once the work has succeeded. Without `use_cache`, every result's files are read.
    """

    def __init__(self, paths: Paths, *, use_cache: bool = True) -> None:
        self.paths = paths
        self.index = Index(paths, use_files=use_cache)
        self._staleness = Staleness(paths, self.index)
        self._last_saved = time.monotonic()

    # Listing

    def algs(self) -> list[str]:
        """Return every algorithm that the store has any trace of."""
        return list_algs(self.paths)

    def scan(self, alg: str, *, with_values: bool = True) -> AlgResults:
        """Return what the algorithm's result folders hold now. Counting and planning need no values."""
        return self.index.scan(alg, with_values=with_values, with_summaries=False)

    def scan_with_summaries(self, alg: str, *, with_values: bool = True) -> AlgResults:
        """Like `scan`, but where a task has no result folder, its summary stands in, as in pytabkit's archives."""
        return self.index.scan(alg, with_values=with_values, with_summaries=True)

    def task_info(self, task: TaskDescription) -> TaskInfo | None:
        """Return None for a task that the store lacks."""
        return self._staleness.task_info(task)

    def save_cache(self) -> None:
        self.index.save()
        self._last_saved = time.monotonic()

    def save_cache_now_and_then(self) -> None:
        """For a runner, so that a kill or a reader finds most of its results in the index."""
        if time.monotonic() - self._last_saved > _SAVE_EVERY_SECONDS:
            self.save_cache()

    # Judging, by the rules of `staleness.py`

    def usable(self, series: Series) -> SeriesResults:
        """Return the results that are not stale, as they were when first asked for."""
        return self._staleness.current(series)

    def stale(self, results: AlgResults) -> dict[Series, set[int]]:
        """Return the stale splits of each series that has any."""
        stale = {series: self.stale_splits(series, by_split) for series, by_split in results.done.items()}
        return {series: splits for series, splits in stale.items() if splits}

    def stale_splits(self, series: Series, results: BySplit) -> set[int]:
        return self._staleness.stale_splits(series, results)

    def on_other_rows(self, series: Series, results: BySplit) -> set[int]:
        return self._staleness.on_other_rows(series, results)

    def mixed_series(self, alg: str, results: Mapping[Series, BySplit]) -> dict[Series, str]:
        return self._staleness.mixed_series(alg, results)

    # Changing. A worker needs no `Store`: it adds its result with `results.commit_result`.

    def hold(self, algs: Mapping[str, str], series: Mapping[str, str] | None = None) -> Runner:
        """Return a context in which others cannot change these algorithms or series. It hands out leases on jobs."""
        return Runner(self.paths, algs, series)

    def set_aside(self) -> SetAside:
        """Return a new folder for what a command replaces. It is created when the first thing goes into it."""
        return SetAside(self.paths)
