"""The errors and fit times in a store, one result at a time."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription
from tab_bench.errors import DamagedFileError, InputError
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.store_files import reading
from tab_bench.racing.outcome import Race, Verdict
from tab_bench.racing.rules import Rules
from tab_bench.scores.stored_errors import Variant
from tab_bench.store.failures import Failure, is_a_loss, read_failures
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.race_plans import race_folders, read_plan
from tab_bench.store.results import StoredResult, read_result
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
            results = self._index.scan_with_summaries(alg)
            self._done[alg] = dict(results.without(self._index.stale(results)).items())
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
        return next(iter(self._index.mixed_series(alg, by_series).values()), None)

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
        return TEST_ERROR.seconds(result) if result else math.nan


OUTCOME_FILE = "outcome.json"


class RecordedCell(NamedTuple):
    """One cell of a race, with both errors. NaN is a failure."""

    task: str
    n_cv: int
    split_type: str
    split: int
    metric: str
    error: float
    opponent_error: float

    @classmethod
    def of(cls, key: ResultKey, metric: str, error: float, opponent_error: float) -> RecordedCell:
        _, task, n_cv, split_type = key.series
        return cls(str(task), n_cv, split_type, key.split, metric, error, opponent_error)

    def still_holds(self, stored: StoredResults, alg: str, opponent: str) -> bool:
        task = TaskDescription(*self.task.split("/"))
        for name, then in ((alg, self.error), (opponent, self.opponent_error)):
            now = stored.error(ResultKey(Series(name, task, self.n_cv, self.split_type), self.split), self.metric)
            if now != then and not (math.isnan(now) and math.isnan(then)):
                return False
        return True


class Recorded(NamedTuple):
    alg: str
    verdict: Verdict
    rules: Rules
    warnings: list[str]


def write_outcome(folder: Path, race: Race, counted: Mapping[str, Sequence[RecordedCell]]) -> None:
    verdicts = [asdict(verdict) for verdict in race.verdicts]
    content = {"time": time.time(), "verdicts": verdicts, "warnings": race.warnings, "counted": counted}
    write_file(folder / OUTCOME_FILE, json.dumps(content).encode())


def read_outcome(folder: Path) -> tuple[float, list[tuple[Recorded, list[RecordedCell]]]]:
    plan = read_plan(folder)
    path = folder / OUTCOME_FILE
    with reading(path):
        content, rules = json.loads(path.read_bytes()), Rules(**plan.rules)
        verdicts, warnings = [Verdict(**entry) for entry in content["verdicts"]], list(map(str, content["warnings"]))
        return float(content["time"]), [
            (
                Recorded(folder.parent.name, verdict, rules, warnings),
                [RecordedCell(*row) for row in content["counted"][verdict.against]],
            )
            for verdict in verdicts
        ]


def latest_verdicts(paths: Paths, algs: Collection[str]) -> tuple[list[Recorded], list[str]]:
    """Return the last verdict on each pair of these algorithms, and why any was left out."""
    outcomes, skipped, stored = [], [], StoredResults(paths)
    for folder in (folder for alg in algs for folder in race_folders(paths, alg) if (folder / OUTCOME_FILE).exists()):
        try:
            outcomes.append(read_outcome(folder))
        except DamagedFileError as error:
            skipped.append(f"Skipped a race: {error}.")
    latest = {
        (recorded.alg, recorded.verdict.against): (recorded, counted)
        for _, pairs in sorted(outcomes, key=lambda outcome: outcome[0])
        for recorded, counted in pairs
        if recorded.verdict.against in algs
    }
    kept = []
    for pair, (recorded, counted) in sorted(latest.items()):
        try:
            is_current = all(cell.still_holds(stored, *pair) for cell in counted)
        except InputError:  # the results no longer hold its metric
            is_current = False
        if is_current:
            kept.append(recorded)
        else:
            skipped.append(f"Skipped the race of {pair[0]} against {pair[1]}: their results have changed since.")
    return kept, skipped
