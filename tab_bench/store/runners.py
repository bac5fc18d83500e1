"""Who is at work on a store, and what they hold: algorithms, tasks and single jobs.

Each runner keeps a file in the store, and touches it as its heartbeat.
"""

import errno
import itertools
import json
import os
import shutil
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription
from tab_bench.errors import ConfigDriftError, InputError
from tab_bench.fileio.atomic import copy_folder, write_file
from tab_bench.fileio.store_files import digest
from tab_bench.machine.files import look_again, once_closed, rename_folder
from tab_bench.machine.host import birth, host_name, process_namespace
from tab_bench.store.keys import ResultKey
from tab_bench.store.moving import SetAside

HEARTBEAT_SECONDS = 10
DEAD_AFTER_SECONDS = 120


class RunnerInfo(NamedTuple):
    host: str
    pid: int
    born: float  # tells the process from a later one with its id
    namespace: str  # processes that share it can see each other
    algs: Mapping[str, str]  # each one's fingerprint

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


class Runner:
    """This process as a runner, while the `with` block lasts.

    It announces the fingerprints of its `algs`, and in `series` a digest of each one's protocol and rows. A runner that
    announces another value for the same name is refused.
    """

    def __init__(self, paths: Paths, algs: Mapping[str, str], series: Mapping[str, str] | None = None) -> None:
        self._series = dict(series or {})
        self.paths, self.id = paths, os.urandom(8).hex()
        self.file = paths.runners() / self.id
        self.info = RunnerInfo(host_name(), os.getpid(), birth(os.getpid()) or 0, process_namespace(), algs)
        self._stopped = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        try:
            self._announce()
        except BaseException:
            self._leave()
            raise
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._heart.join()
        self._leave()

    def hold_too(self, algs: Mapping[str, str], series: Mapping[str, str]) -> None:
        """Announce further algorithms, which have joined the run."""
        self.info = self.info._replace(algs={**self.info.algs, **algs})
        self._series |= series
        self._announce()

    def leases(self) -> "closing[Leases]":
        """Return a context in which the runner can claim jobs."""
        return closing(Leases(self))

    def _announce(self) -> None:
        write_file(self._series_file(self.id), json.dumps(self._series).encode())
        self._write()
        # Of two that start at once, at least one sees the other, since each writes before it looks.
        for runner_id, other in live_runners(self.paths, self.clock()).items():
            self._require_agreement(runner_id, other)

    def _require_agreement(self, runner_id: str, other: RunnerInfo) -> None:
        theirs = {}
        with suppress(OSError, ValueError):
            theirs = json.loads(self._series_file(runner_id).read_bytes())
        for name, fingerprint in self.info.algs.items():
            if other.algs.get(name, fingerprint) != fingerprint:
                raise ConfigDriftError(f"{name} is being run with other parameters, or changed, by {other}.")
        for name, setting in self._series.items():
            if theirs.get(name, setting) != setting:
                raise ConfigDriftError(f"{name} is being run under another protocol, or on other rows, by {other}.")

    def _series_file(self, runner_id: str) -> Path:
        return self.paths.runners() / f".{runner_id}.series"  # apart from the heartbeat, which is read often

    def _leave(self) -> None:
        for file in (self.file, self._series_file(self.id)):
            with suppress(OSError):
                file.unlink()

    def clock(self) -> float:
        """Return the time of our last heartbeat. It comes from the file server, as the others' do."""
        with suppress(FileNotFoundError):
            return self.file.stat().st_mtime
        self._write()  # we were taken for dead
        return self.file.stat().st_mtime

    def _write(self) -> None:
        write_file(self.file, json.dumps(self.info._asdict()).encode())

    def _beat(self) -> None:
        while not self._stopped.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):  # a store that cannot be written stops the run at its next result
                self.clock()
                os.utime(self.file)


class Leases:
    """Leases keep runners from repeating each other's jobs. They only save work: no result's correctness rests on them.

    A lease is a folder that holds one file, named after its runner. Renaming onto a folder works only if that is empty,
    so one claim wins. To take over, a runner removes the dead holder's file by its name, which harms no later lease.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner, self._folder = runner, str(runner.paths.leases())
        self._staged = f"{self._folder}/.{runner.id}"
        self._held: dict[ResultKey, str] = {}
        self._spares: list[str] = []  # ended leases serve again, since deleting is slow on many disks
        self._numbers = itertools.count()

    def claim(self, key: ResultKey) -> str | None:
        """Return the lease's file, or None if a live runner has it."""
        if key in self._held:
            return self._held[key]
        if not self._spares:
            self._spares.append(self._new_spare())
        spare, lease = self._spares[-1], self._path(key)
        with open(f"{spare}/{self._runner.id}", "r+") as file:
            file.write(
                json.dumps({"alg": key.series.alg, **key.to_dict(), "host": self._runner.info.host, "gpu": None})
            )
            file.truncate()
        has_won = self._rename(spare, lease) or (self.is_free(key) and self._rename(spare, lease))
        if not has_won:
            return None
        self._spares.pop()
        self._held[key] = f"{lease}/{self._runner.id}"
        return self._held[key]

    def is_free(self, key: ResultKey) -> bool:
        """Tell whether no live runner has the lease, and end that of a dead one."""
        lease = self._path(key)
        look_again(lease)
        with suppress(FileNotFoundError):
            for holder in once_closed(os.listdir, lease):
                look_again(self._runner.paths.runners() / holder)
                if live_runner(self._runner.paths, holder, self._runner.clock()):
                    return False
                once_closed(os.unlink, f"{lease}/{holder}")
        return True

    def release(self, key: ResultKey) -> None:
        if key not in self._held:
            return
        file, spare = self._held.pop(key), f"{self._staged}/{next(self._numbers)}"
        with suppress(OSError):  # another runner has taken it over, so that our file is gone
            os.stat(file)
            rename_folder(os.path.dirname(file), spare)
            os.stat(f"{spare}/{self._runner.id}")
            self._spares.append(spare)

    def close(self) -> None:
        for key in list(self._held):
            self.release(key)
        shutil.rmtree(self._staged, ignore_errors=True)

    def _path(self, key: ResultKey) -> str:
        return f"{self._folder}/{digest(key.relative().encode())}"

    def _new_spare(self) -> str:
        spare = f"{self._staged}/{next(self._numbers)}"
        os.makedirs(spare)
        open(f"{spare}/{self._runner.id}", "x").close()
        return spare

    def _rename(self, spare: str, lease: str) -> bool:
        try:
            rename_folder(spare, lease)
        except OSError as error:
            if os.path.exists(f"{lease}/{self._runner.id}"):  # NFS may report a rename that worked as failed
                return True
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            return False
        return True


def store_clock(paths: Paths) -> float:
    """Return the time on the file server, which stamps the heartbeats. This host's own clock may be minutes off."""
    try:
        os.utime(paths.runners())  # needs no room on the disk
        return paths.runners().stat().st_mtime
    except OSError:  # who cannot write here cannot harm a runner either
        return time.time()


def live_runner(paths: Paths, runner_id: str, now: float) -> RunnerInfo | None:
    try:
        with open(paths.runners() / runner_id, "rb") as file:  # opening makes NFS fetch the time anew
            info, beat = RunnerInfo(**json.load(file)), os.fstat(file.fileno()).st_mtime
        if info.namespace == process_namespace() and birth(info.pid) != info.born:
            return None
    except (OSError, ValueError, TypeError):
        return None
    return info if now - beat < DEAD_AFTER_SECONDS else None


def live_runners(paths: Paths, now: float | None = None) -> dict[str, RunnerInfo]:
    look_again(paths.runners())
    runner_ids = [path.name for path in paths.runners().glob("[!.]*")]
    if not runner_ids:
        return {}
    now = now or store_clock(paths)
    found = {runner_id: live_runner(paths, runner_id, now) for runner_id in runner_ids}
    return {runner_id: info for runner_id, info in found.items() if info}


def require_idle(paths: Paths, *algs: str) -> None:
    for info in live_runners(paths).values():
        for alg in info.algs.keys() & algs:
            raise InputError(f"{alg} is in use by {info}. Wait for that, or stop it.")


def note_place(lease: str, host: str | None, gpu: str | None) -> None:
    """Say in a lease's file where its job runs from now on."""
    with suppress(OSError, ValueError), open(lease, "r+") as file:
        content = json.load(file) | {"host": host, "gpu": gpu}
        file.seek(0)
        file.write(json.dumps(content))
        file.truncate()


def running_jobs(paths: Paths) -> list[dict[str, Any]]:
    """Describe the jobs that live runners hold, the oldest first."""
    runners, jobs = live_runners(paths), []
    if not runners:
        return []
    now = store_clock(paths)
    for lease in paths.leases().glob("[!.]*"):
        with suppress(OSError, ValueError, KeyError):  # it has just ended, or is being written
            for file in lease.iterdir():
                job = json.loads(file.read_bytes())
                seconds = max(0, now - file.stat().st_mtime)  # it is written as the job starts
                jobs.append({**job, "seconds": seconds, "runner": str(runners[file.name])})
    return sorted(jobs, key=lambda job: -job["seconds"])


def shared_holds(tasks: Iterable[TaskDescription]) -> dict[str, str]:
    """Return the settings that a `Runner` announces for its tasks. All runs agree on them, and no import does."""
    return {str(task): "in use" for task in tasks}


@contextmanager
def holding_alone(paths: Paths, task: TaskDescription) -> Iterator[None]:
    """Refuse a task that a run or another import holds, and keep them from starting meanwhile."""
    with ExitStack() as stack:
        try:
            stack.enter_context(Runner(paths, {}, {str(task): os.urandom(8).hex()}))
        except ConfigDriftError:
            raise InputError(
                f"{task} is in use by a run or another import, so it cannot be replaced. Wait for that, or stop it."
            ) from None
        yield


def copy_aside(paths: Paths, task: TaskDescription) -> Path:
    """Return where the copy lies. The task itself stays, so that a kill cannot hide it."""
    place = SetAside(paths).folder / "tasks" / str(task)
    copy_folder(paths.tasks_task(task), place)
    return place
