"""What one algorithm still has to do. Planning only reads; `apply` makes the first change to the store."""

import json
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription
from tab_bench.errors import ConfigDriftError, DamagedFileError, about, count, some, warn
from tab_bench.fileio.atomic import remove_folder, write_file
from tab_bench.fileio.store_files import canonical, stamp
from tab_bench.run.algorithms import Algorithm
from tab_bench.run.combining import Combining
from tab_bench.run.config import Limits, RunConfig
from tab_bench.run.jobs import Job, JobGroup
from tab_bench.run.planning.checks import KeptCode, Members, Wanted, find_drift
from tab_bench.store.alg_folder import read_config, read_tags, write_tags
from tab_bench.store.columns import SeriesResults
from tab_bench.store.failures import Failure, failure_path, read_failures
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.moving import SetAside
from tab_bench.store.origin import SAME_CODE_FOLDER, Origin, algorithm_differences, code_digest, differences
from tab_bench.store.results import read_result
from tab_bench.store.run_notes import Rerun, note_run
from tab_bench.store.staleness import stale_times
from tab_bench.store.store import Store
from tab_bench.store.summaries import Summariser


@dataclass
class _Sorted:
    """The requested splits of one series. Those that are neither to run nor failed are done."""

    wanted: Wanted
    splits: range | set[int]
    jobs: dict[int, Job] = field(default_factory=dict)
    failed: dict[int, Failure] = field(default_factory=dict)


class AlgPlan:
    """Sorts the requested jobs of one name into those to run, those that are done, and those that failed before."""

    def __init__(self, index: Store, name: str, algorithm: Algorithm, members: Members) -> None:
        self.name, self.algorithm, self._members = name, algorithm, members
        self.tags: list[str] | None = None
        self.left_out: set[TaskDescription] = set()  # tasks that it cannot do
        self.extra_files: dict[str, bytes] = {}
        self._index, self._paths = index, index.paths
        self._series: dict[Series, _Sorted] = {}
        self._to_set_aside: set[ResultKey] = set()  # stale results, and those that a rerun replaces
        self._stored = index.scan(name)
        self._failures = read_failures(self._paths, name)
        self._troubled = {key.series for key in (*self._failures, *self._stored.unfinished)}
        self._foreign_config = _foreign_config(self._paths, name)
        self._summariser = Summariser(index, name)
        self._cache_files: dict[Path, bytes] = {}
        self._record = algorithm.record
        origins = {origin for results in self._stored.done.values() for _, origin, _ in results.shapes if origin}
        self._kept = KeptCode(self._paths.alg(name), algorithm, {origin.code for origin in origins})
        self._rerun = Rerun(self._paths, name, JobGroup.code_of(self._record), origins)
        self._is_rerun = False

    @property
    def n_jobs(self) -> int:
        return sum(len(own.jobs) for own in self._series.values())

    @property
    def n_skipped(self) -> int:
        return sum(len(own.splits) - len(own.jobs) - len(own.failed) for own in self._series.values())

    @property
    def n_to_set_aside(self) -> int:
        return len(self._to_set_aside)

    def code_digests(self) -> set[str]:
        """Return `JobGroup.code_of` for each version of the code that counts as the present one."""
        return {code_digest(canonical(self.algorithm.identity), code) for code in self._kept.codes}

    def jobs(self) -> Iterator[Job]:
        """Within a series, jobs that have really failed before come last, so that a retry reaches the paused ones."""
        for own in self._series.values():
            yield from sorted(own.jobs.values(), key=lambda job: (self._was_tried(job), job.split))

    def requested(self) -> list[ResultKey]:
        return [ResultKey(series, split) for series, own in self._series.items() for split in own.splits]

    def job_for(self, key: ResultKey) -> Job | None:
        return self._series[key.series].jobs.get(key.split) if key.series in self._series else None

    def declines(self, key: ResultKey) -> bool:
        return key.series.task in self.left_out

    def failed(self) -> Iterator[Failure]:
        return (failure for own in self._series.values() for failure in own.failed.values())

    def require_same(self, algorithm: Algorithm) -> None:
        if changes := algorithm_differences(canonical(self.algorithm.identity), canonical(algorithm.identity)):
            raise ConfigDriftError(f"{self.name} was already added with other parameters ({', '.join(changes)}).")
        if (self.algorithm.code.digest, self.algorithm.kind.device) != (algorithm.code.digest, algorithm.kind.device):
            raise ConfigDriftError(f"{self.name} was already added with other code, or for another kind of device.")

    def add(
        self, tasks: Sequence[Wanted], config: RunConfig, limits: Limits, *, rerun: bool, retry: bool, keep: bool
    ) -> None:
        by_series = {Series(self.name, w.info.task_desc, w.setup.n_cv, w.setup.split_type): w for w in tasks}
        for series in by_series.keys() & self._series.keys():
            if changes := differences(self._series[series].wanted.protocol, by_series[series].protocol):
                raise ConfigDriftError(f"{self.name} was already added with another protocol ({', '.join(changes)}).")
        elsewhere = {
            series: canonical(protocol)
            for series in self._stored.done.keys() - by_series.keys()
            if not series.task.task_kind(self._paths).has_splits
            and (info := self._index.task_info(series.task))
            and (protocol := self.algorithm.kind.protocol_now(self._paths, info, config))
        }
        self._is_rerun |= rerun
        if keep:
            self._kept.keep_all()
        drift = find_drift(self._record, by_series, elsewhere, self._stored, self._foreign_config, self._kept.codes)
        if drift.stale - self._to_set_aside and not rerun:
            raise drift.error(self.name)
        self._to_set_aside |= drift.stale
        self._troubled |= {key.series for key in drift.stale}
        for series, wanted in by_series.items():
            self._add_series(series, wanted, config, limits, rerun, retry)
        if drift.n_unverified and not rerun:
            warn(
                f"{self.name}: {count(drift.n_unverified, 'stored result')} from pytabkit count as done, but are "
                "unverified: they do not say which model and split fractions made them."
            )

    def record_kept_code(self) -> None:
        self._kept.record()

    def apply(self, aside: SetAside) -> None:
        """Set aside what is replaced, and write `algs/<name>`."""
        paths, has_jobs = self._paths, self.n_jobs > 0
        keep_config = bool(self._foreign_config) and any(
            result.origin is None and key not in self._to_set_aside and not self.job_for(key)
            for key, result in self._stored.items()
        )
        self.record_kept_code()
        if self._is_rerun:
            aside = self._begin_rerun(aside)
        if has_jobs and self._foreign_config and not keep_config:
            aside.copy(paths.alg(self.name))
        self._set_results_aside(aside)
        with suppress(OSError):  # a cache is no reason to refuse a read-only store
            for path, content in self._cache_files.items():
                write_file(path, content)
        if has_jobs and any(folder.exists() for folder in paths.all_times_alg(self.name)):
            codes = {*self._kept.codes, self.algorithm.first_release_hash()}
            for folder in list(stale_times(paths, self.name, self.algorithm.identity, codes)):
                aside.move(folder)
        code = JobGroup.code_of(self._record)
        for key, failure in self._failures.items():
            if failure.terms and failure.terms.code != code:
                failure_path(paths, key).unlink(missing_ok=True)
        tags = self.tags if self.tags is not None else read_tags(paths, self.name) or ["default"]
        if has_jobs or not paths.alg(self.name).exists():
            self.algorithm.save(paths, self.name, tags, self.extra_files, keep_config)
        elif self.tags is not None:
            write_tags(paths, self.name, tags)

    def begin(self) -> None:
        """The run means to try every job."""
        note_run(self._paths, self.name, {series: planned.jobs.keys() for series, planned in self._series.items()})

    def complete(self) -> None:
        """Every job has been tried."""
        note_run(self._paths, self.name, dict.fromkeys(self._series, ()))
        if self._is_rerun or self.n_jobs:
            self._rerun.end()

    def summarise(self, series: Series) -> None:
        self._summariser.refresh(series.task, series.n_cv)

    def finish(self) -> None:
        """Write the summaries, and say if the results now come from several library versions."""
        changed = {series for series, own in self._series.items() if own.jobs} | {
            key.series for key in self._to_set_aside
        }
        self._summariser.refresh_all(self._series.keys() - changed, self._stored)
        origins: dict[Series, set[Origin]] = {}
        for series in changed:
            results = self._summariser.refresh(series.task, series.n_cv).done.get(series)
            origins[series] = {origin for _, origin, _ in (results.shapes if results else ()) if origin}
        self._summariser.report()
        if any(origins.values()):
            self._warn_of_versions({origin.versions for found in origins.values() for origin in found})
        self._warn_of_refusals(origins)

    def _begin_rerun(self, new: SetAside) -> SetAside:
        aside = self._rerun.aside() or new
        remaining = (key for key in self._to_set_aside if aside.place_of(key.folder(self._paths)).exists())
        if any(map(self._is_as_planned, remaining)):  # the rerun replaces its own results, as under another protocol
            aside = new
        if not self._rerun.is_under_way:
            for job in self.jobs():
                shutil.rmtree(job.scratch, ignore_errors=True)
        self._rerun.begin(aside)
        return aside

    def _set_results_aside(self, aside: SetAside) -> None:
        """All go before the first job, so that no old result can pass for a new one, however the run ends."""
        paths, folder = self._paths, self._paths.alg(self.name)
        keys = sorted(filter(self._is_as_planned, self._to_set_aside))  # another runner may have been here first
        if not keys:
            return
        aside.mark_as_latest(self.name)
        if folder.exists():
            aside.copy(folder)
        else:
            aside.place_of(folder).mkdir(parents=True, exist_ok=True)  # `algs restore` looks for it
        # Summaries go first: one that outlived its results would be read in their place.
        for series in {key.series for key in keys}:
            summary = paths.summary_alg_task(series.task, self.name, series.n_cv)
            (SetAside(paths) if aside.place_of(summary).exists() else aside).move(summary)
        for key in keys:
            if self._is_as_planned(key):
                aside.move(key.folder(paths))
        if len(keys) == sum(map(len, self._stored.done.values())):
            with suppress(FileNotFoundError):  # the declarations have left with the results that they were about
                remove_folder(folder / SAME_CODE_FOLDER)
        warn(
            f"{self.name}: moved {count(len(keys), 'result')} to {aside.folder}. "
            "`tab-bench algs restore` brings them back."
        )

    def _add_series(
        self, series: Series, wanted: Wanted, config: RunConfig, limits: Limits, rerun: bool, retry: bool
    ) -> None:
        splits, results = wanted.setup.splits, self._stored.done.get(series)
        self._cache_files |= wanted.setup.cache_files
        if own := self._series.get(series):
            own.splits = {*own.splits, *splits}
        else:
            own = self._series[series] = _Sorted(wanted, splits)
        done = set(results.splits) if results else set()
        is_derived = isinstance(self.algorithm.kind, Combining)
        outdated = self._outdated(series, results, limits) if results else set()
        if not (rerun or is_derived or outdated) and series not in self._troubled and done.issuperset(splits):
            return
        number = self._rerun.number if rerun or self._rerun.is_under_way else None
        group = self.algorithm.job_group(
            series, self._paths, wanted.info, wanted.setup, wanted.data, config, limits, number
        )
        for split in splits:
            if split in own.jobs:
                continue
            key = ResultKey(series, split)
            own.failed.pop(split, None)
            if rerun and results and split in done and not self._rerun.has_made(results[split].origin):
                self._to_set_aside.add(key)
            is_done, failure = split in done and key not in self._to_set_aside, self._failures.get(key)
            is_wanted_again = split in outdated or self._members.will_change(group, key)
            if is_done and not is_wanted_again and not (failure and failure.was_rerun):
                continue
            if failure and not (rerun or retry or is_derived) and failure.holds_under(group.terms):
                own.failed[split] = failure
            else:
                if is_derived:
                    with about(self.name):
                        self._members.require_ready(group, key)
                old_result = stamp(key.folder(self._paths)) if is_done or key in self._stored.unfinished else None
                own.jobs[split] = Job(
                    group, split, old_result, stamp(failure_path(self._paths, key)) if failure else None
                )

    def _outdated(self, series: Series, results: SeriesResults, limits: Limits) -> set[int]:
        """Return the splits that are done again unasked: with other members, or with more time than cut them short."""
        if isinstance(kind := self.algorithm.kind, Combining):
            others = {i for i, own in results.items() if own.origin and own.origin.member_names != list(kind.members)}
            return others | self._index.stale_splits(series, results)
        cut = {o for _, o, _ in results.shapes if o and o.time_limit and o.time_limit < (limits.seconds or math.inf)}
        return {split for split, result in results.rows() if result.origin in cut} if cut else set()

    def _was_tried(self, job: Job) -> bool:
        return job.old_failure is not None and self._failures[job.key].attempts > 0

    def _is_as_planned(self, key: ResultKey) -> bool:
        with suppress(DamagedFileError):
            found = read_result(str(key.folder(self._paths)), key.series.n_cv)
            return found == self._stored.done[key.series][key.split]
        return False

    def _warn_of_refusals(self, origins: Mapping[Series, set[Origin]]) -> None:
        refusals = {
            str(series.task): json.loads(origin.refusal)
            for series in sorted(origins)
            for origin in sorted(origins[series])
            if origin.refusal != "null"
        }
        if refusals:
            error = next(iter(refusals.values()))
            warn(
                f"{self.name}: it got encoded numbers on {some(list(refusals))}, since it refused the table ({error})."
            )

    def _warn_of_versions(self, versions: set[str]) -> None:
        old = {
            result.origin.versions
            for key, result in self._stored.items()
            if result.origin and key not in self._to_set_aside and not self.job_for(key)
        }
        changes = {line for before in old for after in versions - old for line in differences(before, after)}
        if changes := {line for line in changes if "(not set)" not in line}:
            warn(f"{self.name}: its results come from different versions ({', '.join(sorted(changes))}).")


def _foreign_config(paths: Paths, alg: str) -> dict[str, Any]:
    try:
        config = read_config(paths, alg)
    except DamagedFileError:  # half-written; it is written anew
        return {}
    return {} if "tab_bench_fingerprint" in config else config
