"""Which stored results under an algorithm's name do not belong to what is about to run."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tab_bench.data.common import ABX
from tab_bench.data.paths import PREDICTION_FILES
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import ConfigDriftError, InputError
from tab_bench.fileio.store_files import canonical
from tab_bench.run.algorithms import Algorithm
from tab_bench.run.combining import Combining
from tab_bench.run.derived import Select
from tab_bench.run.jobs import Job, JobGroup, Setup
from tab_bench.store.columns import AlgResults
from tab_bench.store.failures import failure_path
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.origin import (
    Origin,
    SameCode,
    algorithm_differences,
    declare_same,
    differences,
    foreign_differences,
)
from tab_bench.store.results import StoredResult, read_predictions
from tab_bench.store.store import Store

_MAX_REASONS = 4
_OTHER_CODE = "other code"
_OF_THE_MODEL = ("other parameters", _OTHER_CODE, "another kind of device")  # as against those of one task


class Wanted(NamedTuple):
    """What is asked of an algorithm on one task."""

    info: TaskInfo
    setup: Setup
    data: Mapping[str, Any]
    protocol: str  # the setup's, and the data, as an `Origin` has them
    rows: str


@dataclass
class Drift:
    stale: set[ResultKey] = field(default_factory=set)
    reasons: dict[str, list[str]] = field(default_factory=dict)  # each difference, with the tasks that have it
    n_unverified: int = 0  # results of another tool, which say nothing of their origin
    val_metrics: set[str] = field(default_factory=set)  # of stale results that were validated by another one

    def error(self, alg: str) -> ConfigDriftError:
        reasons = [f"{reason}{_on(tasks)}" for reason, tasks in self.reasons.items()]
        more = f"; and {len(reasons) - _MAX_REASONS} more" if len(reasons) > _MAX_REASONS else ""
        remedy = "Use another name, or --rerun (in Python, rerun=True) to replace them."
        if [reason.partition(" (")[0] for reason in self.reasons] == [_OTHER_CODE]:
            remedy = (
                "Give --rerun (in Python, rerun=True) to replace them, --keep-results (keep_results=True) if the edit "
                "changes no result, or use another name."
            )
        elif len(self.val_metrics) == 1:
            (metric,) = self.val_metrics
            remedy = (
                f"Give --val-metric {metric} (in Python, val_metric={metric!r}) to go on as they were made, "
                "or --rerun (rerun=True) to replace them."
            )
        return ConfigDriftError(f"{alg} has stored results from {'; '.join(reasons[:_MAX_REASONS])}{more}. {remedy}")


def find_drift(
    record: Mapping[str, Any],
    wanted: Mapping[Series, Wanted],
    elsewhere: Mapping[Series, str],
    stored: AlgResults,
    foreign_config: Mapping[str, Any],
    codes: Collection[str | None],
) -> Drift:
    """Compare the model with every result of the name, rows with those on the same task, and protocols by series.

    `elsewhere` has the digests of ABX features on tasks that are not wanted now. `codes` are the source hashes
    that count as the present code.
    """
    algorithm, device = canonical(record["algorithm"]), record["device"]
    by_task = {series.task: own for series, own in wanted.items()}
    foreign_changes = foreign_differences(foreign_config, json.loads(algorithm))
    algorithm_changes, changes = cache(algorithm_differences), cache(differences)

    def is_as_asked(origin: Origin | None, asked: Wanted) -> bool:
        if origin is None or origin.code not in codes or origin.device_kind != device:
            return False
        is_same_job = (origin.algorithm, origin.protocol) == (algorithm, asked.protocol)
        return is_same_job and not origin.data_changes(asked.rows)

    drift = Drift()
    for series, results in stored.done.items():
        own = wanted.get(series)
        if own and all(is_as_asked(origin, own) for _, origin, _ in results.shapes):
            continue
        task, on_task = series.task, by_task.get(series.task)
        for split, result in results.rows():
            if origin := result.origin:
                is_abx = series in elsewhere or (own and own.info.task_type == ABX)
                asked_for = own.protocol if own else elsewhere.get(series, origin.protocol)
                found = {
                    "other parameters": algorithm_changes(origin.algorithm, algorithm),
                    _OTHER_CODE: [] if origin.code in codes else ["its source has changed"],
                    "another kind of device": _device_changes(origin, device),
                    "other features" if is_abx else "another protocol": changes(origin.protocol, asked_for),
                    "other data": origin.data_changes(on_task.rows) if on_task else [],
                }
                if _differs_only_in_val_metric(found):
                    drift.val_metrics.add(json.loads(origin.protocol)["val_metric"])
            else:
                refits = {"n_refit": len({value_key[3] for value_key in result.layout if value_key[0] == "refit"})}
                asked = {"n_refit": own.setup.protocol.get("n_refit", 0)} if own else refits
                is_earlier = on_task and on_task.info.disowns(result.digest)
                found = {
                    "other parameters": foreign_changes,
                    "another protocol": changes(canonical(refits), canonical(asked)),
                    "other data": ["the task was imported again, or has row weights"] if is_earlier else [],
                }
            for what, lines in found.items():
                if lines:
                    drift.stale.add(ResultKey(series, split))
                    tasks = drift.reasons.setdefault(f"{what} ({', '.join(lines)})", [])
                    if what not in _OF_THE_MODEL and str(task) not in tasks:
                        tasks.append(str(task))
            if not any(found.values()):
                drift.n_unverified += origin is None
    return drift


def _differs_only_in_val_metric(found: Mapping[str, list[str]]) -> bool:
    lines = [line for lines in found.values() for line in lines]
    return len(lines) == 1 and lines[0].startswith('val_metric: "') and lines == found.get("another protocol")


def origin_differences(origin: Origin, record: Mapping[str, Any]) -> list[str]:
    changes = algorithm_differences(origin.algorithm, canonical(record["algorithm"]))
    changes += [] if origin.code == record["source_hash"] else ["its source has changed"]
    changes += _device_changes(origin, record["device"])
    changes += differences(origin.protocol, canonical(record["protocol"]))
    return changes + origin.data_changes(canonical(record["data"]))


def _device_changes(origin: Origin, device: str) -> list[str]:
    return [] if origin.device_kind == device else [f"{origin.device_kind} -> {device}"]


def _on(tasks: Sequence[str]) -> str:
    return "" if not tasks else f" on {tasks[0]}" + (f" and {len(tasks) - 1} more" if len(tasks) > 1 else "")


_DECLARED = "--keep-results"
_SAME_FILES = "the same files, hashed by an earlier release"


class KeptCode:
    """`stored` are the source hashes of an algorithm's results. Nothing is written until `record`."""

    def __init__(self, alg_folder: Path, algorithm: Algorithm, stored: Collection[str | None]) -> None:
        self._folder, self._now, self._stored = alg_folder, algorithm.code.digest, set(stored)
        self._same_code = SameCode(alg_folder)
        self.codes = self._same_code.versions_like(self._now)
        self._to_record: dict[str | None, str] = {}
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
            if reason == _DECLARED:
                declare_same(self._folder, old, self._now, reason)
            else:
                with suppress(OSError):  # no reason to refuse a read-only store, since the next run finds it again
                    declare_same(self._folder, old, self._now, reason)

    def _keep(self, source_hash: str | None, reason: str) -> None:
        self._to_record[source_hash] = reason
        self.codes |= self._same_code.versions_like(source_hash)


@dataclass(frozen=True)
class Members:
    """The store, and what the same run has planned so far."""

    index: Store
    job_for: Callable[[ResultKey], Job | None]
    declines: Callable[[ResultKey], bool]  # an algorithm of this run that cannot do the task

    def will_change(self, group: JobGroup, key: ResultKey) -> bool:
        return any(map(self.job_for, group.kind.inputs(key)))

    def require_ready(self, group: JobGroup, key: ResultKey) -> None:
        assert isinstance(group.kind, Combining)
        for member in group.kind.inputs(key):
            name, job = member.series.alg, self.job_for(member)
            where = f"split {key.split} of {key.series.task} ({key.series.n_cv}-fold, {key.series.split_type})"
            if job or self._stored(member):
                if changes := self._protocol_changes(member, group):
                    raise InputError(f"its member {name} has another protocol on {where} ({', '.join(changes)}).")
                is_select, metric = isinstance(group.kind.rule, Select), group.config.val_metric_for(group.info)
                if not ((is_select and self._has_metric(member, metric)) or self._keeps_predictions(member)):
                    raise InputError(
                        f"its member {name} keeps {f'no {metric} and ' * is_select}no predictions for {where}. "
                        "Run that with save_y_pred (and --rerun)."
                    )
            elif not (self.declines(member) or failure_path(self.index.paths, member).exists()):
                raise InputError(
                    f"its member {name} has no result for {where}. "
                    "Run that first, or choose the folds and splits that it has."
                )

    def _protocol_changes(self, member: ResultKey, group: JobGroup) -> list[str]:
        """A member's own validation metric, and refits that are not used, make no difference."""
        if job := self.job_for(member):
            theirs = job.group.record["protocol"]
        elif (result := self._stored(member)) and result.origin:
            theirs = json.loads(result.origin.protocol)
        else:
            return []
        ignored = ("val_metric",) if group.config.n_refit else ("val_metric", "n_refit")
        sides = ({k: v for k, v in side.items() if k not in ignored} for side in (theirs, group.record["protocol"]))
        return differences(*map(canonical, sides))

    def _stored(self, key: ResultKey) -> StoredResult | None:
        return self.index.usable(key.series).get(key.split)

    def _has_metric(self, key: ResultKey, metric: str) -> bool:
        if job := self.job_for(key):
            if sources := _copied_from(job):
                return all(self._has_metric(source, metric) for source in sources)
            return metric in job.group.config.metrics_for(job.group.info)
        return not (result := self._stored(key)) or any(value_key[4] == metric for value_key in result.layout)

    def _keeps_predictions(self, key: ResultKey) -> bool:
        if job := self.job_for(key):
            return job.group.config.save_y_pred and all(map(self._keeps_predictions, _copied_from(job)))
        folder = key.folder(self.index.paths)
        return (
            not self._stored(key)
            or (folder / PREDICTION_FILES["cv"]).exists()
            or read_predictions(folder, "cv") is not None
        )


def _copied_from(job: Job) -> list[ResultKey]:
    """A selection has only what the member has that it picks."""
    kind = job.group.kind
    return kind.inputs(job.key) if isinstance(kind, Combining) and isinstance(kind.rule, Select) else []
