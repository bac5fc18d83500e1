"""What a store holds for races: single results as they come in, and the outcomes of earlier races."""

import json
import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from tab_bench.data.paths import Paths
from tab_bench.data.task_kinds import kind_of_metric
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

OUTCOME_FILE = "outcome.json"
TEST_ERROR = Variant("", "cv", None, "test")
OwnInputs = list[Any]  # the positive class if it matters, and the digests of both results
_STORED_FIELDS = [entry.name for entry in fields(Verdict) if entry.name != "units"]  # the cells' metric tells those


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

    def digest(self, key: ResultKey) -> str | None:
        result = self.result(key)
        return result.digest if result else None

    def seconds(self, key: ResultKey) -> float:
        result = self.result(key)
        return TEST_ERROR.seconds(result) if result else math.nan


class RecordedCell(NamedTuple):
    """One cell of a race, with both errors. NaN is a failure."""

    task: str
    n_cv: int
    split_type: str
    split: int
    metric: str
    error: float
    opponent_error: float
    inputs: OwnInputs | None = None  # for a metric that is computed by a function, which is not at hand later

    def still_holds(self, stored: StoredResults, alg: str, opponent: str) -> bool:
        task = TaskDescription(*self.task.split("/"))
        keys = [ResultKey(Series(name, task, self.n_cv, self.split_type), self.split) for name in (alg, opponent)]
        if self.inputs:
            positive, *digests = self.inputs
            is_same_class = positive is None or positive == task.load_info(stored.paths).positive_class_in(stored.paths)
            return is_same_class and digests == list(map(stored.digest, keys))
        for key, then in zip(keys, (self.error, self.opponent_error), strict=True):
            now = stored.error(key, self.metric)
            if now != then and not (math.isnan(now) and math.isnan(then)):
                return False
        return True


class Recorded(NamedTuple):
    """An earlier race against one opponent."""

    alg: str
    verdict: Verdict
    rules: Rules
    warnings: list[str]
    time: float
    cells: list[RecordedCell]


def write_outcome(folder: Path, race: Race, counted: Mapping[str, Sequence[RecordedCell]]) -> None:
    """Keep a race's outcome beside its plan, for the report. `counted` has the cells for each opponent."""
    verdicts = [{name: getattr(verdict, name) for name in _STORED_FIELDS} for verdict in race.verdicts]
    content = {"time": time.time(), "verdicts": verdicts, "warnings": race.warnings, "counted": counted}
    write_file(folder / OUTCOME_FILE, json.dumps(content).encode())


def latest_verdicts(paths: Paths, algs: Collection[str]) -> tuple[list[Recorded], list[str]]:
    """Return the last verdict on each pair of these algorithms, and why any was left out."""
    found, skipped = [], []
    for alg in algs:
        for folder in race_folders(paths, alg):
            try:
                found += _read_outcome(folder)
            except DamagedFileError as error:
                skipped.append(f"Skipped a race: {error}.")
    found.sort(key=lambda race: race.time)
    latest = {(race.alg, race.verdict.against): race for race in found if race.verdict.against in algs}
    kept, stored = [], StoredResults(paths)
    for (alg, opponent), race in sorted(latest.items()):
        try:
            is_current = all(cell.still_holds(stored, alg, opponent) for cell in race.cells)
        except InputError:  # the results no longer hold its metric
            is_current = False
        if is_current:
            kept.append(race)
        else:
            skipped.append(f"Skipped the race of {alg} against {opponent}: their results have changed since.")
    return kept, skipped


def _read_outcome(folder: Path) -> list[Recorded]:
    path = folder / OUTCOME_FILE
    if not path.exists():  # the race has not ended
        return []
    plan, races = read_plan(folder), []
    with reading(path):
        content = json.loads(path.read_bytes())
        for entry in content["verdicts"]:
            cells = [RecordedCell(*row) for row in content["counted"][entry["against"]]]
            units = kind_of_metric(cells[0].metric if cells else "error").units
            race = Recorded(
                alg=folder.parent.name,
                verdict=Verdict(units=units, **{name: entry[name] for name in _STORED_FIELDS if name in entry}),
                rules=Rules(**plan.rules),
                warnings=list(map(str, content["warnings"])),
                time=float(content["time"]),
                cells=cells,
            )
            races.append(race)
    return races
