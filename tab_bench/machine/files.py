"""Syncing, renaming and sharing files."""

import errno
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

_Path = str | os.PathLike[str]
_IS_WINDOWS = sys.platform == "win32"
_BUSY_SECONDS = 2
_seeking = threading.Lock()


def sync_path(path: _Path) -> None:
    """Return once a file or folder is on the disk. Windows syncs only files, and only those opened for writing."""
    if _IS_WINDOWS and os.path.isdir(path):
        return
    descriptor = os.open(path, os.O_RDWR if _IS_WINDOWS else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def replace_file(source: _Path, target: _Path) -> None:
    _once_closed(os.replace, source, target)


def rename_folder(source: _Path, target: _Path) -> None:
    """Take the place of an empty folder too, and fail with ENOTEMPTY or EEXIST at any other."""
    try:
        _once_closed(os.rename, source, target)
    except FileExistsError:  # Windows says so of an empty one too
        with suppress(OSError):
            os.rmdir(target)
        _once_closed(os.rename, source, target)


def _once_closed(move: Callable[[_Path, _Path], None], source: _Path, target: _Path) -> None:
    """Windows moves nothing that is open, as in another runner or a virus scanner."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while _IS_WINDOWS and time.monotonic() < deadline:
        with suppress(PermissionError):
            return move(source, target)
        time.sleep(0.01)
    return move(source, target)


def append_only(file: IO[bytes]) -> None:
    """Make all who share this open file write at its end. Without that, they write at their shared position."""
    with suppress(ImportError):
        import fcntl

        fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)


def read_at(descriptor: int, n_bytes: int, at: int) -> bytes:
    if hasattr(os, "pread"):
        return os.pread(descriptor, n_bytes, at)
    with _seeking:
        os.lseek(descriptor, at, os.SEEK_SET)
        return os.read(descriptor, n_bytes)
