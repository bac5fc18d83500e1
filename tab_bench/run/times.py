"""Measuring fit and predict times, one job at a time. Those of a run are not comparable: its jobs share the machine."""

import json
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import psutil

from tab_bench.data.common import check_name
from tab_bench.data.paths import RECORD_FILE, Paths
from tab_bench.errors import ConfigDriftError, DamagedFileError, InputError, about, warn
from tab_bench.fileio.store_files import reading, stamp
from tab_bench.run.algorithms import Algorithm, Request, importing_model
from tab_bench.run.executors import LocalExecutor
from tab_bench.run.fitting import Fitting, Timing
from tab_bench.run.jobs import Job
from tab_bench.run.loop import Progress
from tab_bench.run.scheduling import Costs, Needs, Pool
from tab_bench.store.alg_folder import identity_differences
from tab_bench.store.failures import Cause, Failure
from tab_bench.store.keys import Series
from tab_bench.store.origin import Origin, algorithm_fingerprint
from tab_bench.store.results import read_times
from tab_bench.store.runners import Runner, live_runners
from tab_bench.store.staleness import origin_differences

_BUSY_CORES = 0.5


@dataclass
class TimesReport:
    done: int = 0
    times: list[dict[str, Any]] = field(default_factory=list)  # those measured earlier too
    failed: list[Failure] = field(default_factory=list)


def measure_times(paths: Paths, requests: Iterable[Request], rerun: bool) -> TimesReport:
    """Measure what has no times from the same parameters, source, rows and threads."""
    executor, report, costs = LocalExecutor(1), TimesReport(), Costs(paths)
    modules: dict[str, bytes] = {}
    codes: dict[str, set[str | None]] = {}  # the source hashes that count as each algorithm's
    all_jobs = [job for request in requests for job in _jobs(paths, request, executor, modules, codes)]
    if jobs := [job for job in all_jobs if rerun or not _is_measured(job, codes[job.group.series.alg])]:
        algs = {job.group.series.alg: algorithm_fingerprint(job.group.record["algorithm"]) for job in jobs}
        with Runner(paths, algs) as runner, executor.open(runner, modules) as pool:
            _require_solitude(runner)
            if (busy := sum(psutil.cpu_percent(0.5, percpu=True)) / 100) > _BUSY_CORES:
                warn(f"other programs keep {busy:.1f} cores of this machine busy, so the times may be too long.")
            with closing(Progress(len(jobs), True)) as progress:
                for n_ended, job in enumerate(jobs, 1):
                    _require_solitude(runner)
                    if cause := _run_alone(pool, job, costs.needs(job.group)):
                        report.failed.append(Failure(job.key, cause, None, False))
                    progress.show(n_ended, len(report.failed), lambda: None)
    report.done, failed = len(jobs) - len(report.failed), {failure.key for failure in report.failed}
    report.times = [_read_times(job) for job in all_jobs if job.key not in failed]
    return report


def _jobs(
    paths: Paths,
    request: Request,
    executor: LocalExecutor,
    modules: dict[str, bytes],
    codes: dict[str, set[str | None]],
) -> Sequence[Job]:
    name, config = check_name("an algorithm", request.name), replace(request.config, n_cv=1, n_refit=0)
    with about(name), importing_model(request.wrapper.model, request.limits):
        algorithm = Algorithm.resolve(request.wrapper)
        if not isinstance(algorithm.kind, Fitting):
            warn(f"{name}: left out, since it fits no model.")
            return []
        algorithm = replace(algorithm, kind=(kind := Timing(algorithm.kind.model, algorithm.kind.on_gpu)))
        executor.check(kind)
        if changes := identity_differences(paths, name, algorithm.identity):
            raise ConfigDriftError(f"{name} is stored with other parameters ({', '.join(changes)}). Use another name.")
        modules |= algorithm.sources.modules
        codes[name] = {algorithm.code.digest, algorithm.first_release_hash()}
        jobs = []
        for info in kind.usable_tasks(paths, name, request.infos, config):
            setup = kind.setup(paths, info, config)
            series = Series(name, info.task_desc, 1, setup.split_type)
            data = info.data_identity(paths)
            job = Job(algorithm.job_group(series, paths, info, setup, data, config, request.limits), 0)
            jobs.append(job._replace(old_result=stamp(kind.folder(job))))
        return jobs


def _is_measured(job: Job, codes: set[str | None]) -> bool:
    group, path = job.group, job.group.kind.folder(job) / RECORD_FILE
    with suppress(DamagedFileError), reading(path):
        _read_times(job)
        record = json.loads(path.read_bytes())
        if record["source_hash"] not in codes or record["threads"] != group.limits.threads:
            return False
        wanted = {**group.record, "source_hash": record["source_hash"]}
        return not origin_differences(Origin.from_record(record), wanted)
    return False


def _read_times(job: Job) -> dict[str, Any]:
    group = job.group
    stored = read_times(group.kind.folder(job))
    times = {"fit_s": stored.fit_time, "predict_s": stored.predict_time}
    return {"alg": group.series.alg, "task": str(group.series.task), "device": group.kind.device, **times}


def _require_solitude(runner: Runner) -> None:
    for runner_id, other in live_runners(runner.paths, runner.clock()).items():
        if runner_id != runner.id and other.host == runner.info.host:
            raise InputError(f"times need a machine of their own, but {other} is running jobs. Wait for that.")


def _run_alone(pool: Pool, job: Job, needs: Needs) -> Cause | None:
    if cause := pool.obstacle(needs):
        return cause
    pool.submit(job, needs, None)
    while not (endings := pool.wait(0.5)):
        pass
    if (ending := endings[0][1]).is_disturbed:  # by what earlier jobs left in its worker, which has gone now
        return _run_alone(pool, job, needs)
    return ending.cause and replace(ending.cause, seconds=ending.seconds, peak_bytes=ending.peak_bytes)
