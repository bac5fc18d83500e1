"""What planning checks: that stored results belong to what is about to run, and that members will be ready."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tab_bench.data.paths import PREDICTION_FILES
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import ConfigDriftError, InputError
from tab_bench.fileio.store_files import canonical
from tab_bench.run.algorithms import Algorithm
from tab_bench.run.combining import Combining
from tab_bench.run.derived import Select
from tab_bench.run.jobs import Job, JobGroup, Setup
from tab_bench.store.columns import AlgResults, SeriesResults
from tab_bench.store.failures import failure_path
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.origin import (
    Origin,
    SameCode,
    declare_same,
    differences,
    foreign_differences,
)
from tab_bench.store.results import Shape, read_predictions
from tab_bench.store.staleness import OTHER_CODE, OTHER_DATA, OTHER_DEVICE, OTHER_PARAMETERS, OTHER_PROTOCOL, Expected
from tab_bench.store.store import Store
from tab_models.metrics import task_type_of

_MAX_REASONS = 4
_OF_THE_MODEL = (OTHER_PARAMETERS, OTHER_CODE, OTHER_DEVICE)  # as against the reasons that hold for one task
_DECLARED = "--keep-results"
_SAME_FILES = "the same files, hashed by an earlier release"


class TaskRequest(NamedTuple):
    """What is asked of an algorithm on one task."""

    info: TaskInfo
    setup: Setup
    data: Mapping[str, Any]
    protocol: str  # the setup's, and the data, as an `Origin` has them
    rows: str


class Drift:
    """Finds the stored results under a name that differ from what is about to run, and says how.

    The model is compared with every result, the rows with those on the same task, and the protocol by series.
    """

    def __init__(self, store: Store, model: Expected, foreign_config: Mapping[str, Any]) -> None:
        self._store, self._model = store, model
        self._foreign_changes = foreign_differences(foreign_config, json.loads(str(model.algorithm)))
        self._reasons: dict[tuple[str, str], list[str]] = {}  # each reason and its details, with the tasks that have it
        self._val_metrics: set[str] = set()  # of results that differ in that alone
        self.differing: set[ResultKey] = set()
        self.n_unverified = 0  # results of another tool, which say nothing of their origin

    def compare(
        self, stored: AlgResults, wanted: Mapping[Series, TaskRequest], elsewhere: Mapping[Series, str]
    ) -> None:
        """`elsewhere` has the protocols that are expected of series outside the run."""
        by_task = {series.task: request for series, request in wanted.items()}
        for series, results in stored.done.items():
            request, on_task = wanted.get(series), by_task.get(series.task)
            expected = self._model._replace(
                protocol=request.protocol if request else elsewhere.get(series), data=on_task.rows if on_task else None
            )
            for shape in results.shapes:
                if shape.origin is None:
                    self._compare_foreign(series, results, shape, request, on_task)
                    continue
                found = expected.differences(shape.origin)
                if found:
                    self._add(series, results.splits_of([shape]), found)
                    self._note_val_metric(shape.origin, found)

    def error(self, alg: str) -> ConfigDriftError:
        reasons = [f"{reason} ({details}){_on(tasks)}" for (reason, details), tasks in self._reasons.items()]
        if len(reasons) > _MAX_REASONS:
            reasons[_MAX_REASONS:] = [f"and {len(reasons) - _MAX_REASONS} more"]
        remedy = "Use another name, or --rerun (in Python, rerun=True) to replace them."
        if [reason for reason, _ in self._reasons] == [OTHER_CODE]:
            remedy = (
                "Give --rerun (in Python, rerun=True) to replace them, --keep-results (keep_results=True) if the edit "
                "changes no result, or use another name."
            )
        elif len(self._val_metrics) == 1:
            (metric,) = self._val_metrics
            remedy = (
                f"Give --val-metric {metric} (in Python, val_metric={metric!r}) to go on as they were made, "
                "or --rerun (rerun=True) to replace them."
            )
        return ConfigDriftError(f"{alg} has stored results from {'; '.join(reasons)}. {remedy}")

    def _compare_foreign(
        self,
        series: Series,
        results: SeriesResults,
        shape: Shape,
        request: TaskRequest | None,
        on_task: TaskRequest | None,
    ) -> None:
        """Another tool's results have no origin, so only its config and their number of refits can be compared."""
        splits = results.splits_of([shape])
        found = {OTHER_PARAMETERS: self._foreign_changes}
        if request:
            n_refit = len({key.start_idx for key in shape.layout if key.mode == "refit"})
            n_asked = request.setup.protocol.get("n_refit", 0)
            found[OTHER_PROTOCOL] = differences(canonical({"n_refit": n_refit}), canonical({"n_refit": n_asked}))
        self._add(series, splits, found)
        earlier = {split for split in splits if on_task and on_task.info.disowns(results.digest(split))}
        self._add(series, earlier, {OTHER_DATA: ["the task was imported again, or has row weights"]})
        if not any(found.values()):
            self.n_unverified += len(splits - earlier)

    def _add(self, series: Series, splits: Collection[int], found: Mapping[str, list[str]]) -> None:
        for reason, lines in found.items():
            if not (lines and splits):
                continue
            self.differing.update(ResultKey(series, split) for split in splits)
            words = series.task.task_kind(self._store.paths).other_protocol if reason == OTHER_PROTOCOL else reason
            tasks = self._reasons.setdefault((words, ", ".join(lines)), [])
            if reason not in _OF_THE_MODEL and str(series.task) not in tasks:
                tasks.append(str(series.task))

    def _note_val_metric(self, origin: Origin, found: Mapping[str, list[str]]) -> None:
        lines = found.get(OTHER_PROTOCOL, [])
        if len(found) == len(lines) == 1 and lines[0].startswith('val_metric: "'):
            metric = json.loads(origin.protocol)["val_metric"]
            if task_type_of(metric):  # that of a function cannot be typed
                self._val_metrics.add(metric)


class KeptCode:
    """Which versions of a model's code count as the one that is about to run. Nothing is written until `record`."""

    def __init__(self, alg_folder: Path, algorithm: Algorithm, stored: Collection[str | None]) -> None:
        """`stored` are the source hashes of the algorithm's results."""
        self._folder, self._now, self._stored = alg_folder, algorithm.code.digest, set(stored)
        self._same_code = SameCode(alg_folder)
        self._to_record: dict[str | None, str] = {}  # with the reason
        self.codes = self._same_code.versions_like(self._now)
        if self._stored - self.codes:
            first = algorithm.first_release_hash()
            # That hash misses modules that are loaded by name, so it vouches for one version only.
            if first in self._stored - self.codes and self._same_code.versions_like(first) == {first}:
                self._keep(first, _SAME_FILES)

    def keep_all(self) -> None:
        for source_hash in self._stored:
            if source_hash not in self.codes:
                self._keep(source_hash, _DECLARED)

    def record(self) -> None:
        while self._to_record:
            old, reason = self._to_record.popitem()
            try:
                declare_same(self._folder, old, self._now, reason)
            except OSError:
                if reason == _DECLARED:  # the other is no reason to refuse a read-only store: the next run finds it too
                    raise

    def _keep(self, source_hash: str | None, reason: str) -> None:
        self._to_record[source_hash] = reason
        self.codes |= self._same_code.versions_like(source_hash)


@dataclass(frozen=True)
class Members:
    """Tells whether the members of a selection or ensemble will have what it needs, before anything runs."""

    store: Store
    job_for: Callable[[ResultKey], Job | None]  # of those that the same run has planned so far
    declines: Callable[[ResultKey], bool]  # an algorithm that cannot do the task

    def will_change(self, group: JobGroup, key: ResultKey) -> bool:
        return any(map(self.job_for, group.kind.inputs(key)))

    def require_ready(self, group: JobGroup, key: ResultKey) -> None:
        where = f"split {key.split} of {key.series.task} ({key.series.n_cv}-fold, {key.series.split_type})"
        for member in group.kind.inputs(key):
            if self.job_for(member) or self._stored(member):
                self._require_usable(group, member, where)
            elif not (self.declines(member) or failure_path(self.store.paths, member).exists()):
                raise InputError(
                    f"its member {member.series.alg} has no result for {where}. "
                    "Run that first, or choose the folds and splits that it has."
                )

    def _require_usable(self, group: JobGroup, member: ResultKey, where: str) -> None:
        name = member.series.alg
        changes = self._protocol_changes(member, group)
        if changes:
            raise InputError(f"its member {name} has another protocol on {where} ({', '.join(changes)}).")
        lacking = "no predictions"
        if _is_selection(group):
            metric = group.config.val_metric_for(group.info)
            if self._has_metric(member, metric):
                return
            lacking = f"no {metric} and no predictions"
        if not self._keeps_predictions(member):
            raise InputError(f"its member {name} keeps {lacking} for {where}. Run that with save_y_pred (and --rerun).")

    def _protocol_changes(self, member: ResultKey, group: JobGroup) -> list[str]:
        """A member's validation metric, and refits that are not used, make no difference."""
        job, stored = self.job_for(member), self._stored(member)
        if job:
            theirs = job.group.record["protocol"]
        elif stored and stored.origin:
            theirs = json.loads(stored.origin.protocol)
        else:
            return []
        ignored = ("val_metric",) if group.config.n_refit else ("val_metric", "n_refit")

        def relevant(protocol: Mapping[str, Any]) -> str:
            return canonical({name: value for name, value in protocol.items() if name not in ignored})

        return differences(relevant(theirs), relevant(group.record["protocol"]))

    def _stored(self, key: ResultKey) -> Shape | None:
        usable = self.store.usable(key.series)
        return usable.shape(key.split) if key.split in usable else None

    def _has_metric(self, key: ResultKey, metric: str) -> bool:
        job = self.job_for(key)
        if job is None:
            stored = self._stored(key)
            return stored is None or any(value_key.metric == metric for value_key in stored.layout)
        if _is_selection(job.group):  # it has only what the member has that it picks
            return all(self._has_metric(member, metric) for member in job.group.kind.inputs(key))
        return metric in job.group.config.metrics_for(job.group.info)

    def _keeps_predictions(self, key: ResultKey) -> bool:
        job = self.job_for(key)
        if job:
            copied_from = job.group.kind.inputs(key) if _is_selection(job.group) else []
            return bool(job.group.config.save_y_pred) and all(map(self._keeps_predictions, copied_from))
        folder = key.folder(self.store.paths)
        return (
            self._stored(key) is None
            or (folder / PREDICTION_FILES["cv"]).exists()
            or read_predictions(folder, "cv") is not None
        )


def _is_selection(group: JobGroup) -> bool:
    return isinstance(group.kind, Combining) and isinstance(group.kind.rule, Select)


def _on(tasks: Sequence[str]) -> str:
    if len(tasks) > 1:
        return f" on {tasks[0]} and {len(tasks) - 1} more"
    return f" on {tasks[0]}" if tasks else ""
