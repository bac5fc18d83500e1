"""Why jobs failed. The records lie apart from `results/`, where pytabkit would take them for results."""

import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription
from tab_bench.errors import DamagedFileError, warn
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.reading import reading
from tab_bench.run.keys import ResultKey, Series


@dataclass(frozen=True)
class Cause:
    kind: str  # error, timeout, memory or crash
    message: str
    traceback: str = ""
    log: str = ""


@dataclass(frozen=True)
class Failure:
    """A failed job. It is tried again once `code` or `setting` would be another."""

    key: ResultKey
    cause: Cause
    code: str  # a digest of the algorithm's parameters and source
    setting: str  # a digest of the protocol, data and limits
    was_rerun: bool  # then the result that it should have replaced is still there

    def path(self, paths: Paths) -> Path:
        return failure_path(paths, self.key)

    def save(self, paths: Paths) -> None:
        content = {**asdict(self.cause), "code": self.code, "setting": self.setting, "was_rerun": self.was_rerun}
        content["time"] = time.strftime("%Y-%m-%dT%H:%M:%S%z")
        write_file(self.path(paths), json.dumps(content, indent=1).encode())

    def to_dict(self) -> dict[str, Any]:
        return {"alg": self.key.series.alg, **self.key.to_dict(), **asdict(self.cause)}


def failure_path(paths: Paths, key: ResultKey) -> Path:
    return paths.failures() / f"{key.relative(paths)}.json"


def read_failures(paths: Paths, alg: str) -> dict[ResultKey, Failure]:
    failures = {}
    for path in (paths.failures() / alg).glob("*/*/*-fold/*/[0-9]*.json"):
        try:
            with reading(path):
                source, name, folds, split_type = path.parts[-5:-1]
                series = Series(alg, TaskDescription(source, name), int(folds.partition("-")[0]), split_type)
                key, content = ResultKey(series, int(path.stem)), json.loads(path.read_bytes())
                cause = Cause(content["kind"], content["message"], content["traceback"], content["log"])
                failures[key] = Failure(key, cause, content["code"], content["setting"], content["was_rerun"])
        except DamagedFileError as error:
            warn(f"{error}. That job counts as not tried.")
    return dict(sorted(failures.items()))
