"""Who is running on a store. Each runner keeps a file there, and touches it as its heartbeat."""

import json
import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from tab_bench.data.paths import Paths
from tab_bench.errors import ConfigDriftError, InputError
from tab_bench.fileio.atomic import write_file
from tab_bench.machine.files import look_again
from tab_bench.machine.host import birth, host_name, process_namespace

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
    """This process as a runner, while the `with` block lasts. `series` has a digest of each one's protocol and rows."""

    def __init__(self, paths: Paths, algs: Mapping[str, str], series: Mapping[str, str] | None = None) -> None:
        self._series = series or {}
        self.paths, self.id = paths, os.urandom(8).hex()
        self.file = paths.runners() / self.id
        self.info = RunnerInfo(host_name(), os.getpid(), birth(os.getpid()) or 0, process_namespace(), algs)
        self._stopped = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        try:
            write_file(self._series_file(self.id), json.dumps(self._series).encode())
            self._write()
            # Of two that start at once, at least one sees the other, since each writes before it looks.
            for runner_id, other in live_runners(self.paths, self.clock()).items():
                self._require_agreement(runner_id, other)
        except BaseException:
            self._leave()
            raise
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._heart.join()
        self._leave()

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
