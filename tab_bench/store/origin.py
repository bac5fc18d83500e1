"""Where a result came from, as its `run.json` says, and how two origins differ."""

import json
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.store_files import canonical, digest
from tab_models.data.schema import OUTPUTS, PROBABILITIES

SAME_CODE_FOLDER = "same_results"  # in `algs/<name>`
_NO_CODE = "none"
_REQUIRED_PARTS = ("algorithm", "protocol", "data", "source_hash", "versions")


class MetricStamp(NamedTuple):
    """What a value of a scorer or a user's function was computed with. It names no module."""

    code: str  # a digest of the function
    trial: str  # a digest of what it gave for made-up predictions on the task
    positive_class: int | None  # if it depends on that


STANDARD_SCORER = "scikit-learn"  # the `code` of a scorer that goes by its name


class Origin(NamedTuple):
    """The parts of `run.json` that many results share.

    Each is canonical JSON, so equal parts compare as equal text without being parsed.
    """

    algorithm: str
    protocol: str
    data: str
    source_hash: str
    versions: str
    cut_at: str  # the time limit at which the fit stopped early
    members: str  # the algorithms that a selection or ensemble was made from
    inputs: str  # a digest of their results
    classifier_output: str
    device: str
    hardware: str
    threads: str
    rerun: str
    added_metrics: str  # those that came from `rescore`
    own_metrics: str  # a `MetricStamp` for each stored metric that is not built in
    refusal: str  # the error of an estimator that could not take the table, and so got numbers

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Origin":
        parts = [record[name] if name in _REQUIRED_PARTS else record.get(name) for name in cls._fields]
        return cls._make(map(canonical, parts))

    @property
    def code(self) -> str | None:
        """The hash of the user's source, or None for a model that has none."""
        return None if self.source_hash == "null" else self.source_hash.strip('"')

    @property
    def device_kind(self) -> str:
        """`cpu` or `cuda`."""
        return "cpu" if self.device == "null" else self.device.strip('"')

    @property
    def rerun_number(self) -> int:
        """Which `--rerun` of its algorithm made the result, or 0."""
        return int(self.rerun) if self.rerun.isdecimal() else 0

    @property
    def time_limit(self) -> float | None:
        """The limit that cut the fit short, if one did."""
        return None if self.cut_at == "null" else float(self.cut_at)

    @property
    def output(self) -> str:
        """`probabilities`, `margins` or `labels`. The first is also for regression, and for results that do not say."""
        recorded = self.classifier_output.strip('"')
        return recorded if recorded in OUTPUTS else PROBABILITIES

    @property
    def member_names(self) -> list[str]:
        return [] if self.members == "null" else list(map(str, json.loads(self.members)))

    @property
    def metric_stamps(self) -> dict[str, MetricStamp]:
        return {name: MetricStamp(*parts) for name, parts in (json.loads(self.own_metrics) or {}).items()}

    def data_changes(self, data: str) -> list[str]:
        """Return how a task's present identity differs from that of the input that the result came from."""
        if self.data == data:
            return []
        # A result that did not get the table holds unless it is an estimator's, which would get the table now.
        if not _is_estimator(self.algorithm, self.protocol):
            data = _as_seen_by(self.data, data)
        return differences(self.data, data)


def reads_table(identity: Mapping[str, Any]) -> bool:
    """Tell whether an algorithm can see a task's table: any that is named as `module:Class`."""
    return ":" in identity["model"]


def without_table(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key != "table"}


def fingerprints(record: Mapping[str, Any]) -> dict[str, str]:
    return {
        "algorithm": algorithm_fingerprint(record["algorithm"]),
        "protocol": digest(canonical(record["protocol"]).encode()),
        "data": digest(canonical(record["data"]).encode()),
    }


def algorithm_fingerprint(identity: Mapping[str, Any]) -> str:
    return digest(canonical({key: identity[key] for key in ("model", "version", "params")}).encode())


def code_digest(algorithm: str, source_hash: str | None) -> str:
    """Return one digest of the parameters, as an `Origin` has them, and the source."""
    return digest(f"{algorithm_fingerprint(json.loads(algorithm))} {source_hash}".encode())


def differences(old: str, new: str) -> list[str]:
    """Return `key: old -> new` for each key in which two flat JSON objects differ."""
    if old == new:
        return []
    before, after = json.loads(old), json.loads(new)
    return _changes(before, after, {*before, *after}, absent="(not set)")


def algorithm_differences(old: str, new: str) -> list[str]:
    """Like `differences`. A default that only one side knows is a new or dropped option, and no difference."""
    return list(_algorithm_differences(old, new))


def foreign_differences(config: Mapping[str, Any], identity: Mapping[str, Any]) -> list[str]:
    """Compare another tool's `extended_config.yaml` with ours, on the single values that both name."""
    ours = _resolved_params(identity)
    differing = [key for key in ours if isinstance(config.get(key), int | float | str) and config[key] != ours[key]]
    return _changes(config, ours, differing)


class SameCode:
    """Which versions of a model's code give the same results, as `--keep-results` has declared.

    Each declaration is a file that is named after two source hashes, so merging two stores loses none.
    """

    def __init__(self, *alg_folders: Path) -> None:
        self._pairs: set[frozenset[str | None]] = set()
        for folder in alg_folders:
            for path in (folder / SAME_CODE_FOLDER).glob("[!.]*-*.json"):
                self._pairs.add(frozenset(None if part == _NO_CODE else part for part in path.stem.split("-")))

    def versions_like(self, source_hash: str | None) -> set[str | None]:
        """Return this hash, and those that a chain of declarations ties to it."""
        versions = {source_hash}
        while True:
            tied = versions.union(*(pair for pair in self._pairs if pair & versions))
            if tied == versions:
                return versions
            versions = tied

    def are_alike(self, source_hashes: Iterable[str | None]) -> bool:
        distinct = set(source_hashes)
        return len(distinct) < 2 or distinct <= self.versions_like(next(iter(distinct)))


def declare_same(alg_folder: Path, old: str | None, new: str | None, reason: str) -> None:
    content = {"old": old, "new": new, "reason": reason, "time": datetime.now(UTC).isoformat(timespec="seconds")}
    path = alg_folder / SAME_CODE_FOLDER / f"{old or _NO_CODE}-{new or _NO_CODE}.json"
    write_file(path, json.dumps(content, indent=1).encode())


def copy_declarations(alg_folder: Path, target: Path) -> None:
    for path in (alg_folder / SAME_CODE_FOLDER).glob("[!.]*.json"):
        copy = target / SAME_CODE_FOLDER / path.name
        if not copy.exists():
            write_file(copy, path.read_bytes())


@lru_cache(maxsize=256)
def _is_estimator(algorithm: str, protocol: str) -> bool:
    """Among users' models, only an `AlgInterface` validates."""
    return reads_table(json.loads(algorithm)) and "val_metric" not in json.loads(protocol)


@lru_cache(maxsize=4096)  # once for each task
def _as_seen_by(old_data: str, data: str) -> str:
    return data if "table" in json.loads(old_data) else canonical(without_table(json.loads(data)))


@lru_cache(maxsize=256)  # all results of an algorithm are compared with the same text
def _algorithm_differences(old: str, new: str) -> tuple[str, ...]:
    before, after = json.loads(old), json.loads(new)
    if before["model"] != after["model"]:
        return tuple(_changes(before, after, ["model"]))
    shared_defaults = before["defaults"].keys() & after["defaults"].keys()
    keys = {*before["params"], *after["params"], *shared_defaults}
    of_params = _changes(_resolved_params(before), _resolved_params(after), keys, absent="(default)")
    return *_changes(before, after, ["version"]), *of_params


def _resolved_params(identity: Mapping[str, Any]) -> dict[str, Any]:
    return {**identity["defaults"], **identity["params"]}


def _changes(before: Mapping[str, Any], after: Mapping[str, Any], keys: Collection[str], absent: str = "") -> list[str]:
    lines = []
    for key in sorted(keys):
        old = canonical(before[key]) if key in before else absent
        new = canonical(after[key]) if key in after else absent
        if old != new:
            lines.append(f"{key}: {old} -> {new}")
    return lines
