"""A `--rerun` is noted until it has ended, so that the same command goes on after an interruption."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from tab_bench.data.common import check_name
from tab_bench.data.paths import Paths
from tab_bench.errors import InputError
from tab_bench.fileio.atomic import write_file
from tab_bench.store.origin import Origin
from tab_bench.store.set_aside import SetAside


class _Note(NamedTuple):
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
        note = _Note(self._code, self.number, aside.folder.name)
        write_file(self._file, json.dumps(note._asdict()).encode())

    def end(self) -> None:
        if self._file.exists():
            self._file.unlink(missing_ok=True)

    def _read(self) -> _Note | None:
        with suppress(FileNotFoundError, ValueError, TypeError, InputError):
            note = _Note(**json.loads(self._file.read_bytes()))
            check_name("a folder", note.aside)
            if note.code == self._code and isinstance(note.number, int):
                return note
        return None
