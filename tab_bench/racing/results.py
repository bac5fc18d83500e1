"""The errors and fit times in a store, one result at a time."""

import math
from collections.abc import Iterable

from tab_bench.data.paths import Paths
from tab_bench.errors import InputError
from tab_bench.scores.provenance import Provenance
from tab_bench.scores.stored_errors import Variant
from tab_bench.scores.task_facts import stale_splits
from tab_bench.store.failures import Failure, is_a_loss, read_failures
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.results import StoredResult, read_result
from tab_bench.store.staleness import mixed_series
from tab_bench.store.store import Store

TEST_ERROR = Variant("", "cv", None, "test")


class StoredResults:
    """Reads an algorithm's results when first asked. Stale ones count as absent."""

    def __init__(self, paths: Paths) -> None:
        self.paths, self._index = paths, Store(paths)
        self._done: dict[str, dict[ResultKey, StoredResult]] = {}
        self._failures: dict[str, dict[ResultKey, Failure]] = {}

    def done(self, alg: str) -> dict[ResultKey, StoredResult]:
        if alg not in self._done:
            self._done[alg] = {}
            for series, results in self._index.scan_with_summaries(alg).done.items():
                rows = dict(results.rows())
                stale = stale_splits(self._index, series, rows)
                self._done[alg] |= {
                    ResultKey(series, split): result for split, result in rows.items() if split not in stale
                }
        return self._done[alg]

    def failures(self, alg: str) -> dict[ResultKey, Failure]:
        if alg not in self._failures:
            self._failures[alg] = read_failures(self.paths, alg)
        return self._failures[alg]

    def tried(self, alg: str) -> set[ResultKey]:
        return {
            *self.done(alg),
            *(key for key, failure in self.failures(alg).items() if is_a_loss(self.paths, failure)),
        }

    def mixture(self, alg: str, keys: Iterable[ResultKey]) -> str | None:
        """Say why these results are not those of one model, if they are not."""
        by_series: dict[Series, dict[int, StoredResult]] = {}
        for key in keys:
            result = self.result(key)
            if result:
                by_series.setdefault(key.series, {})[key.split] = result
        return next(iter(mixed_series(self._index, alg, by_series).values()), None)

    def forget(self, key: ResultKey) -> None:
        self.done(key.series.alg).pop(key, None)

    def read_new(self, key: ResultKey) -> None:
        self.done(key.series.alg)[key] = read_result(str(key.folder(self.paths)), key.series.n_cv)

    def result(self, key: ResultKey) -> StoredResult | None:
        return self.done(key.series.alg).get(key)

    def error(self, key: ResultKey, metric: str) -> float:
        """Return NaN where there is no result."""
        result = self.result(key)
        if result is None:
            return math.nan
        errors = TEST_ERROR.errors(result, metric)
        if errors is None:
            raise InputError(f"the result {key.relative()} holds no {metric}. Add it with `tab-bench rescore`.")
        return errors.error

    def seconds(self, key: ResultKey) -> float:
        result = self.result(key)
        return TEST_ERROR.seconds(Provenance().read(self.paths, key), result) if result else math.nan
