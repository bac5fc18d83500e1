"""Which stored results under an algorithm's name do not belong to what is about to run."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from tab_bench.data.common import ABX
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import ConfigDriftError
from tab_bench.fileio.packed import canonical
from tab_bench.run.jobs import Setup
from tab_bench.store.index import AlgResults
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.origin import Origin, algorithm_differences, differences, foreign_differences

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
