"""A `--rerun` is noted until it has ended, so that the same command goes on after an interruption."""

from contextlib import suppress

from tab_bench.data.paths import METRICS_FILE, Paths
from tab_bench.fileio.atomic import write_file
from tab_bench.store.keys import ResultKey


class Rerun:
    """`code` is a digest of the algorithm's parameters and source. With other code, a rerun starts afresh."""

    def __init__(self, paths: Paths, alg: str, code: str) -> None:
        self._paths, self._note, self._code = paths, paths.rerun(alg), code.encode()
        self._since: int | None = None
        with suppress(FileNotFoundError):
            if self._note.read_bytes() == self._code:
                self._since = self._note.stat().st_mtime_ns

    @property
    def is_under_way(self) -> bool:
        return self._since is not None

    def has_replaced(self, key: ResultKey) -> bool:
        with suppress(FileNotFoundError):
            return self._since is not None and (key.folder(self._paths) / METRICS_FILE).stat().st_mtime_ns > self._since
        return False

    def begin(self) -> None:
        write_file(self._note, self._code)

    def end(self) -> None:
        self._note.unlink(missing_ok=True)
