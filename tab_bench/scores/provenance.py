"""How stored results were made, and how long their fits took. Only comparisons and reports read that much."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from tab_bench.data.paths import OTHER_FILE, RECORD_FILE, TIMES_FILE, Paths
from tab_bench.data.task_files import Finding
from tab_bench.data.tasks import TaskDescription, TaskInfo
from tab_bench.errors import count, some
from tab_bench.fileio.store_files import canonical, read_packed, reading
from tab_bench.store.alg_folder import read_identity
from tab_bench.store.failures import Failure
from tab_bench.store.keys import ResultKey
from tab_bench.store.origin import Origin
from tab_bench.store.results import StoredResult, read_times
from tab_bench.store.staleness import stale_times

UNKNOWN_MACHINE = "hardware that was not recorded"


@dataclass
class Provenance:
    protocol: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # the values of each setting
    versions: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    machines: dict[str, set[str]] = field(
        default_factory=lambda: defaultdict(set)
    )  # the algorithms that each one timed
    members: set[str] = field(default_factory=set)  # of selections and ensembles
    failures: list[Failure] = field(default_factory=list)
    findings: dict[str, list[Finding]] = field(default_factory=dict)  # of the data checks, by task
    times: str = "as the file gives them"

    def read(self, paths: Paths, key: ResultKey) -> dict[str, float]:
        """Take note of a result, and return the seconds of its fits by mode."""
        folder, series = key.folder(paths), key.series
        self.protocol["split_type"].add(series.split_type)
        self.protocol["n_cv"].add(str(series.n_cv))
        self.machines[_machine(record := _record(folder))].add(series.alg)
        with reading(folder / RECORD_FILE):
            self.members.update(record.get("members") or ())
            for part, values in (("protocol", self.protocol), ("versions", self.versions)):
                for name, value in record.get(part, {}).items():
                    values[name].add(str(value))
        if not (path := folder / OTHER_FILE).exists():  # only its summary is left
            return {}
        with reading(path):
            times = {mode: (own or {}).get("fit_time_s") for mode, own in read_packed(path).items()}
            return {mode: math.nan if seconds is None else float(seconds) for mode, seconds in times.items()}

    def read_times_alone(
        self, paths: Paths, algs: list[str], infos: Mapping[TaskDescription, TaskInfo]
    ) -> dict[tuple[str, str], float] | None:
        """Return the seconds from `times/` by algorithm and task, if all are of today's parameters and rows."""
        seconds, machines = {}, defaultdict(set)
        rows_of = cache(lambda task: canonical(infos[task].data_identity(paths)))
        for alg in algs:
            stale = set(stale_times(paths, alg, identity)) if (identity := read_identity(paths, alg)) else set()
            for task in infos:
                folders = [top / str(task) for top in paths.all_times_alg(alg)]
                times = {own: read_times(own) for own in folders if (own / TIMES_FILE).exists() and own not in stale}
                origins = {folder: measured.origin for folder, measured in times.items()}
                found = [folder for folder, made in origins.items() if not (made and made.data_changes(rows_of(task)))]
                if not found:
                    return None
                seconds[alg, str(task)] = times[found[0]].fit_time
                machines[_machine(_record(found[0]))].add(alg)
        self.machines, self.times = machines, "from `tab-bench times`, one job at a time"
        return seconds

    def hardware_warnings(self, algs: set[str]) -> list[str]:
        used = {machine: sorted(own & algs) for machine, own in sorted(self.machines.items()) if own & algs}
        listed = "; ".join(f"{some(own)} on {machine}" for machine, own in used.items())
        return [f"The times come from different hardware or threads: {listed}."] if len(used) > 1 else []


def _record(folder: Path) -> dict[str, Any]:
    if not (path := folder / RECORD_FILE).exists():
        return {}
    with reading(path):
        return json.loads(path.read_bytes())


def _machine(record: dict[str, Any]) -> str:
    if not isinstance(hardware := record.get("hardware"), dict):
        return UNKNOWN_MACHINE
    gpu = " and a GPU" if record.get("device") == "cuda" else ""
    return f"{count(record.get('threads', 1), 'thread')} of {hardware.get('cpu')}{gpu} ({hardware.get('system')})"


class Origins:
    def __init__(self) -> None:
        self._by_alg: dict[str, set[Origin | None]] = defaultdict(set)
        self._edited: set[str] = set()
        self.stale: dict[str, int] = defaultdict(int)

    def add(self, alg: str, results: Iterable[StoredResult]) -> None:
        for origin, edited in {(result.origin, result.edited) for result in results}:
            self._by_alg[alg].add(origin)
            if edited:
                self._edited.add(alg)

    def warnings(self) -> list[str]:
        found, origins = [], self._by_alg
        if self._edited:
            edited = some(sorted(self._edited))
            found.append(f"Results of {edited} were changed after they were written. Run `tab-bench verify`.")
        foreign = [alg for alg, of_alg in origins.items() if None in of_alg]
        if foreign:
            found.append(f"Unverified, since pytabkit does not store which split fractions it used: {some(foreign)}.")
        stale = [alg for alg, n in self.stale.items() if n]
        if stale:
            found.append(
                f"Left out {count(sum(self.stale.values()), 'stale result')} of {some(stale)}. Run them again."
            )
        return found
