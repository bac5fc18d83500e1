"""What the file system knows of files, read as quickly as it allows."""

import os
import sys
from collections.abc import Iterable
from operator import attrgetter

# These change whenever a file is changed or replaced. On Windows, `st_ctime` is when it was created.
stamp_of = attrgetter("st_ino", "st_size", "st_mtime_ns" if sys.platform == "win32" else "st_ctime_ns")


class OpenFolder:
    """A stat relative to an open folder spares walking the whole path. Windows cannot open one."""

    def __init__(self, path: str) -> None:
        self._prefix, self._descriptor = b"", None
        if os.stat in os.supports_dir_fd:
            self._descriptor = os.open(path, os.O_RDONLY)
        else:
            self._prefix = os.fsencode(path + "/")
        self.names = os.listdir(path if self._descriptor is None else self._descriptor)

    def stamps(self, paths: Iterable[bytes]) -> list[int]:
        """Return the numbers of each file's stamp in a row, with 0 for a file that is missing."""
        stamps: list[int] = []
        for path in paths:
            try:
                stamps += stamp_of(os.stat(self._prefix + path, dir_fd=self._descriptor))
            except OSError:
                stamps.append(0)
        return stamps

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
