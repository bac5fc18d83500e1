"""Syncing, renaming, sharing and stamping files, and the standard streams, on every system."""

import errno
import io
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import IO, TypeVar

# These change whenever a file is changed or replaced. On Windows, `st_ctime` is when it was created.
stamp_of = attrgetter("st_ino", "st_size", "st_mtime_ns" if sys.platform == "win32" else "st_ctime_ns")
_Path = str | os.PathLike[str]
_T = TypeVar("_T")
_IS_WINDOWS = sys.platform == "win32"
_BUSY_SECONDS = 2
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # see rename(2)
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
    once_closed(os.replace, source, target)


def rename_folder(source: _Path, target: _Path) -> None:
    """Take the place of an empty folder too, and fail with ENOTEMPTY or EEXIST at any other."""
    try:
        once_closed(os.rename, source, target)
    except FileExistsError:  # Windows says so of an empty one too
        with suppress(OSError):
            os.rmdir(target)
        once_closed(os.rename, source, target)


def exchange_folders(first: _Path, second: _Path) -> None:
    """Swap two names in one step. Only Linux can, and not on every file system; elsewhere nothing happens."""
    if sys.platform == "linux":
        import ctypes

        libc = ctypes.CDLL(None)
        if hasattr(libc, "renameat2"):
            libc.renameat2(_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE)


def once_closed(call: Callable[..., _T], *paths: _Path) -> _T:
    """Windows refuses to move what is open, as in another runner or a virus scanner, and to open what is moving."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while _IS_WINDOWS and time.monotonic() < deadline:
        with suppress(PermissionError):
            return call(*paths)
        time.sleep(0.01)
    return call(*paths)


def look_again(path: _Path) -> None:
    """Let the next look at `path` see what other hosts have done to it.

    NFS remembers what a name led to, "no such file" included, until it next asks about the folder. Opening that asks.
    """
    folder = os.path.dirname(path)
    if folder == os.fspath(path):
        return
    if not os.path.isdir(folder):  # which may be a remembered miss too
        look_again(folder)
    with suppress(OSError), os.scandir(folder) as entries:
        next(entries, None)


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


def escape_unwritable_text() -> None:
    """On Windows, redirected output has an encoding that lacks most characters."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")


def flush_c_streams() -> None:
    ctypes = sys.modules.get("ctypes")
    if ctypes:  # then a C library may have left text in its own buffer
        ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
