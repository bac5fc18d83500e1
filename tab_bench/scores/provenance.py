"""How stored results were made, and what that says against comparing them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from tab_bench.data.paths import TIMES_FILE, Paths
from tab_bench.data.task_files import Finding
from tab_bench.data.tasks import TaskDescription, TaskInfo
from tab_bench.errors import count, some
from tab_bench.fileio.store_files import canonical
from tab_bench.store.alg_folder import read_identity
from tab_bench.store.columns import AlgResults
from tab_bench.store.failures import Failure
from tab_bench.store.origin import Origin
from tab_bench.store.results import Shape, StoredResult, read_times
from tab_bench.store.staleness import Expected, stale_times

UNKNOWN_MACHINE = "hardware that was not recorded"


def _sets_by_name() -> dict[str, set[str]]:
    return defaultdict(set)


@dataclass
class Provenance:
    """What comparisons and reports say about the results that they show."""

    protocol: dict[str, set[str]] = field(default_factory=_sets_by_name)  # the values of each setting
    versions: dict[str, set[str]] = field(default_factory=_sets_by_name)
    machines: dict[str, set[str]] = field(default_factory=_sets_by_name)  # the algorithms that each one timed
    members: set[str] = field(default_factory=set)  # of selections and ensembles
    failures: list[Failure] = field(default_factory=list)
    findings: dict[str, list[Finding]] = field(default_factory=dict)  # of the data checks, by task
    times: str = "as the file gives them"

    def add(self, results: AlgResults) -> None:
        for series, by_split in results.done.items():
            self.protocol["split_type"].add(series.split_type)
            self.protocol["n_cv"].add(str(series.n_cv))
            for shape in by_split.shapes:
                self.machines[_machine(shape.origin)].add(series.alg)
        origins = results.origins
        self.members.update(name for origin in origins for name in origin.member_names)
        _add_settings(self.protocol, {origin.protocol for origin in origins})
        _add_settings(self.versions, {origin.versions for origin in origins})

    def read_times_alone(
        self, paths: Paths, algs: Iterable[str], infos: Mapping[TaskDescription, TaskInfo]
    ) -> dict[tuple[str, str], float] | None:
        """Return the seconds from `times/` by algorithm and task, if all are of today's parameters and rows."""
        seconds, machines = {}, _sets_by_name()
        expected: dict[TaskDescription, Expected] = {}
        for alg in algs:
            identity = read_identity(paths, alg)
            stale = set(stale_times(paths, alg, identity)) if identity else set()
            for task, info in infos.items():
                folders = [top / str(task) for top in paths.all_times_alg(alg)]
                found = [read_times(at) for at in folders if (at / TIMES_FILE).exists() and at not in stale]
                if task not in expected and any(times.origin for times in found):
                    expected[task] = Expected(data=canonical(info.data_identity(paths)))
                current = [times for times in found if not (times.origin and expected[task].differences(times.origin))]
                if not current:
                    return None
                seconds[alg, str(task)] = current[0].fit_time
                machines[_machine(current[0].origin)].add(alg)
        self.machines, self.times = machines, "from `tab-bench times`, one job at a time"
        return seconds

    def hardware_warnings(self, algs: set[str]) -> list[str]:
        used = {machine: sorted(timed & algs) for machine, timed in sorted(self.machines.items()) if timed & algs}
        listed = "; ".join(f"{some(timed)} on {machine}" for machine, timed in used.items())
        return [f"The times come from different hardware or threads: {listed}."] if len(used) > 1 else []


class Origins:
    """Gathers the algorithms whose results were edited, come from another tool, or are stale."""

    def __init__(self) -> None:
        self._edited: set[str] = set()
        self._foreign: dict[str, None] = {}  # in the order in which they came
        self.stale: Counter[str] = Counter()

    def add(self, alg: str, results: Iterable[Shape | StoredResult]) -> None:
        for result in results:
            if result.edited:
                self._edited.add(alg)
            if result.origin is None:
                self._foreign[alg] = None

    def warnings(self) -> list[str]:
        found, stale = [], +self.stale
        if self._edited:
            edited = some(sorted(self._edited))
            found.append(f"Results of {edited} were changed after they were written. Run `tab-bench verify`.")
        if self._foreign:
            foreign = some(list(self._foreign))
            found.append(f"Unverified, since pytabkit does not store which split fractions it used: {foreign}.")
        if stale:
            found.append(f"Left out {count(stale.total(), 'stale result')} of {some(list(stale))}. Run them again.")
        return found


def _add_settings(values_by_name: dict[str, set[str]], settings: Iterable[str]) -> None:
    for text in settings:
        for name, value in json.loads(text).items():
            values_by_name[name].add(str(value))


def _machine(origin: Origin | None) -> str:
    return _describe_machine(origin.hardware, origin.threads, origin.device_kind) if origin else UNKNOWN_MACHINE


@lru_cache(maxsize=256)
def _describe_machine(hardware_json: str, threads_json: str, device: str) -> str:
    hardware = json.loads(hardware_json)
    if not isinstance(hardware, dict):
        return UNKNOWN_MACHINE
    threads = count(json.loads(threads_json) or 1, "thread")
    gpu = " and a GPU" if device == "cuda" else ""
    return f"{threads} of {hardware.get('cpu')}{gpu} ({hardware.get('system')})"
