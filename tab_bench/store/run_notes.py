"""What a run has set out to do, noted until it ends.

So the same command goes on with an interrupted `--rerun`, and an interrupted run does not look like a smaller one.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from tab_bench.data.common import check_name
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription
from tab_bench.errors import DamagedFileError, InputError, warn
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.store_files import reading
from tab_bench.store.alg_folder import read_fingerprint
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.moving import SetAside
from tab_bench.store.origin import Origin


class _RerunNote(NamedTuple):
    code: str
    number: int
    aside: str  # the name of its folder under `set_aside/`


class Rerun:
    """An algorithm's reruns are numbered, and each result records the one that made it.

    `code` is a digest of the algorithm's parameters and source. With other code, a rerun starts afresh.
    """

    def __init__(self, paths: Paths, alg: str, code: str, stored: Iterable[Origin]) -> None:
        self._paths, self._file, self._code = paths, paths.rerun(alg), code
        note = self._read()
        self.is_under_way = note is not None
        # Runners that start together find the same number, and so share the work.
        self.number = note.number if note else 1 + max((origin.rerun_number for origin in stored), default=0)

    def has_made(self, origin: Origin | None) -> bool:
        return self.is_under_way and origin is not None and origin.rerun_number == self.number

    def aside(self) -> SetAside | None:
        """Return where this rerun has put results so far, so that `algs restore` undoes all of it."""
        note = self._read()
        return SetAside(self._paths, note.aside) if note else None

    def begin(self, aside: SetAside) -> None:
        note = _RerunNote(self._code, self.number, aside.folder.name)
        write_file(self._file, json.dumps(note._asdict()).encode())

    def end(self) -> None:
        if self._file.exists():
            self._file.unlink(missing_ok=True)

    def _read(self) -> _RerunNote | None:
        with suppress(FileNotFoundError, ValueError, TypeError, InputError):
            note = _RerunNote(**json.loads(self._file.read_bytes()))
            check_name("a folder", note.aside)
            if note.code == self._code and isinstance(note.number, int):
                return note
        return None


def note_run(paths: Paths, alg: str, to_do: Mapping[Series, Collection[int]]) -> None:
    """Replace what earlier runs wanted of these series. A series without splits to do is finished."""
    before = _read_jobs(paths, alg)
    after = {series: sorted(splits) for series, splits in {**before, **to_do}.items() if splits}
    if after == before:
        return
    if not after:
        paths.unfinished(alg).unlink(missing_ok=True)
        return
    rows = [[str(series.task), series.n_cv, series.split_type, splits] for series, splits in after.items()]
    write_file(paths.unfinished(alg), json.dumps({"fingerprint": read_fingerprint(paths, alg), "jobs": rows}).encode())


def noted_jobs(paths: Paths, alg: str) -> list[ResultKey]:
    """Return the jobs of runs that have not ended. Some of them may be done by now."""
    return [ResultKey(series, split) for series, splits in _read_jobs(paths, alg).items() for split in splits]


def _read_jobs(paths: Paths, alg: str) -> dict[Series, list[int]]:
    path = paths.unfinished(alg)
    try:
        with reading(path):
            content = json.loads(path.read_bytes())
            if content["fingerprint"] != read_fingerprint(paths, alg):  # the name has gone to other parameters
                return {}
            return {
                Series(alg, TaskDescription(*task.split("/")), int(n_cv), str(split_type)): list(map(int, splits))
                for task, n_cv, split_type, splits in content["jobs"]
            }
    except DamagedFileError as error:
        if path.exists():
            warn(f"{error}. An interrupted run of {alg} may look finished.")
        return {}
