"""Where compiled kernels are kept: in the user's cache folder, or else in a private temporary one."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

_spares_home = [False]


@contextmanager
def sparing_home() -> Iterator[None]:
    """A benchmark run writes only to its store and the temporary folder, and a store must hold no code to run."""
    _spares_home.append(True)
    try:
        yield
    finally:
        _spares_home.pop()


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def load(symbol: str) -> bytes | None:
    for folder in _folders(with_home=True):
        with suppress(OSError), open(folder / f"{symbol}.kernel", "rb") as file:
            if _is_private(os.fstat(file.fileno())):
                checksum, _, code = file.read().partition(b"\n")
                if checksum == _checksum(symbol, code):
                    return code
    return None


def save(symbol: str, code: bytes) -> bool:
    """A reader who meets half a file sees that by the checksum, and compiles too."""
    for folder in _folders(with_home=not _spares_home[-1]):
        path = folder / f"{symbol}.kernel"
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # it may be another user's
            # If it exists again, another process has just compiled the same.
            with suppress(FileExistsError), open(path, "xb", opener=partial(os.open, mode=0o644)) as file:
                file.write(_checksum(symbol, code) + b"\n" + code)
            if _is_private(path.stat()):  # some disks give every file to one user, or to all
                return True
    return False


def _checksum(symbol: str, code: bytes) -> bytes:
    """It covers the name, since whoever can write to the folder can rename our files."""
    return digest(symbol.encode() + code).encode()


def _is_private(status: os.stat_result) -> bool:
    """Tell whether no other user can have written a file, since its content will run."""
    if not hasattr(os, "getuid"):
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _folders(with_home: bool) -> Iterator[Path]:
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    if chosen:
        yield Path(chosen, "tab_bench")
        return
    if with_home:
        yield Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tab_bench")
    if not hasattr(os, "getuid"):  # Windows gives each user a temporary folder
        yield Path(tempfile.gettempdir(), "tab_bench-kernels")
        return
    with suppress(OSError):
        temporary = Path(tempfile.gettempdir(), f"tab_bench-kernels-{os.getuid()}")
        temporary.mkdir(0o700, exist_ok=True)
        status = temporary.lstat()
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield temporary  # only if no other user can have put code there
