"""Why jobs failed. The records lie apart from `results/`, where pytabkit would take them for results."""

import json
import math
import re
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription
from tab_bench.errors import DamagedFileError, warn
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.store_files import reading
from tab_bench.store.alg_folder import read_config
from tab_bench.store.keys import ResultKey, Series

_VARYING = re.compile(r"0x[0-9a-f]+|\d[\d.,]*(?:e[-+]?\d+)?")


@dataclass(frozen=True)
class Cause:
    """Why one attempt at a job failed."""

    kind: str  # error, timeout, memory, crash or blocked
    message: str
    traceback: str = ""
    log: str = ""
    signal: str | None = None
    peak_bytes: int | None = None
    seconds: float | None = None
    host: str | None = None
    paused: bool = False  # the job was not tried, since others kept failing like this

    @property
    def signature(self) -> tuple[str, str]:
        """What failures of one cause share, whichever sizes and addresses they name."""
        return self.kind, _VARYING.sub("#", self.message)


class Conditions(NamedTuple):
    """What a job is tried under. A failure stands until they change."""

    code: str  # a digest of the algorithm's parameters and source
    setting: str  # a digest of the protocol, data, threads and device
    seconds: float | None
    n_bytes: float | None

    def allow_no_more_than(self, earlier: "Conditions") -> bool:
        """Tell whether a job that failed under the earlier conditions would fail again."""
        return (
            (self.code, self.setting) == (earlier.code, earlier.setting)
            and (self.seconds or math.inf) <= (earlier.seconds or math.inf)
            and (self.n_bytes or math.inf) <= (earlier.n_bytes or math.inf)
        )


@dataclass(frozen=True)
class Failure:
    key: ResultKey
    cause: Cause
    conditions: Conditions | None  # None if it fitted no machine, which the next run looks at anew
    was_rerun: bool  # then the result that it should have replaced is still there
    attempts: int = 1

    @property
    def was_tried(self) -> bool:
        """False for a job that was paused, or that fitted no machine."""
        return self.attempts > 0

    def holds_under(self, conditions: Conditions) -> bool:
        return self.conditions is not None and conditions.allow_no_more_than(self.conditions)

    def save(self, paths: Paths) -> None:
        content = {
            **asdict(self.cause),
            "was_rerun": self.was_rerun,
            "attempts": self.attempts,
            "terms": self.conditions and self.conditions._asdict(),
            "time": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        }
        write_file(failure_path(paths, self.key), json.dumps(content, indent=1).encode())

    def to_dict(self) -> dict[str, Any]:
        return {"alg": self.key.series.alg, **self.key.to_dict(), **asdict(self.cause), "attempts": self.attempts}


def failure_path(paths: Paths, key: ResultKey) -> Path:
    return paths.failures() / f"{key.relative()}.json"


def read_failure(paths: Paths, key: ResultKey) -> Failure | None:
    path = failure_path(paths, key)
    try:
        with reading(path):
            content = json.loads(path.read_bytes())
            cause = Cause(**{field.name: content[field.name] for field in fields(Cause)})
            conditions = content["terms"] and Conditions(**content["terms"])
            return Failure(key, cause, conditions, content["was_rerun"], content["attempts"])
    except DamagedFileError as error:
        if path.exists():  # else a runner has just done that job
            warn(f"{error}. That job counts as not tried.")
        return None


def read_failures(paths: Paths, alg: str) -> dict[ResultKey, Failure]:
    failures = {}
    for path in (paths.failures() / alg).glob("*/*/*-fold/*/[0-9]*.json"):
        source, name, folds, split_type = path.parts[-5:-1]
        n_cv = folds.removesuffix("-fold")
        if path.stem.isdecimal() and n_cv.isdecimal():
            key = ResultKey(Series(alg, TaskDescription(source, name), int(n_cv), split_type), int(path.stem))
            failure = read_failure(paths, key)
            if failure:
                failures[key] = failure
    return dict(sorted(failures.items()))


def is_a_loss(paths: Paths, failure: Failure) -> bool:
    """Only a job that ran can lose. A selection or ensemble does if one of its members ran and failed."""
    waiting, seen = [failure], {failure.key.series.alg}
    for current in waiting:
        if current.cause.kind != "blocked":
            if current.was_tried:
                return True
            continue
        members = set(read_config(paths, current.key.series.alg).get("sub_algs") or ()) - seen
        seen |= members
        waiting += filter(None, [read_failure(paths, failure.key.of_alg(member)) for member in members])
    return False


def by_cause(failures: Iterable[Failure]) -> list[list[Failure]]:
    """Group the failures of one algorithm that differ only in numbers. The largest groups of tried jobs come first."""
    groups: dict[tuple[str, ...], list[Failure]] = {}
    for failure in failures:
        groups.setdefault((failure.key.series.alg, *failure.cause.signature), []).append(failure)
    return sorted(groups.values(), key=lambda group: (group[0].cause.paused, -len(group)))
