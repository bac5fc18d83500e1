"""Leases keep runners from repeating each other's jobs. They only save work: no result's correctness rests on them.

A lease is a folder that holds one file, named after its runner. Renaming onto a folder works only if that is empty, so
one claim wins. To take over, a runner first removes the dead holder's file by its name, which can harm no later lease.
"""

import errno
import itertools
import json
import os
import shutil
from contextlib import suppress
from typing import Any

from tab_bench.data.paths import Paths
from tab_bench.fileio.store_files import digest
from tab_bench.machine.files import look_again, once_closed, rename_folder
from tab_bench.store.keys import ResultKey
from tab_bench.store.state.runners import Runner, live_runner, live_runners, store_clock


class Leases:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._folder = runner, str(runner.paths.leases())
        self._staged = f"{self._folder}/.{runner.id}"
        self._held: dict[ResultKey, str] = {}
        self._spares: list[str] = []  # ended leases serve again, since deleting is slow on many disks
        self._numbers = itertools.count()

    def claim(self, key: ResultKey) -> str | None:
        """Return the lease's file, or None if a live runner has it."""
        if key not in self._held:
            lease, own = self._path(key), self._runner.id
            self._spares = self._spares or [self._new_spare()]
            spare, place = self._spares[-1], {"host": self._runner.info.host, "gpu": None}
            with open(f"{spare}/{own}", "r+") as file:
                file.write(json.dumps({"alg": key.series.alg, **key.to_dict(), **place}))
                file.truncate()
            if not (self._rename(spare, lease) or (self.is_free(key) and self._rename(spare, lease))):
                return None
            self._held[key] = f"{lease}/{own}"
            self._spares.pop()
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
        if file := self._held.pop(key, None):
            with suppress(OSError):  # another runner has taken it over
                os.stat(file)
                rename_folder(os.path.dirname(file), spare := f"{self._staged}/{next(self._numbers)}")
                os.stat(f"{spare}/{self._runner.id}")
                self._spares.append(spare)

    def close(self) -> None:
        for key in list(self._held):
            self.release(key)
        shutil.rmtree(self._staged, ignore_errors=True)

    def _path(self, key: ResultKey) -> str:
        return f"{self._folder}/{digest(key.relative().encode())}"

    def _new_spare(self) -> str:
        os.makedirs(spare := f"{self._staged}/{next(self._numbers)}")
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
