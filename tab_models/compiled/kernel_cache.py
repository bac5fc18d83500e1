"""Where compiled kernels are kept: in the user's cache folder, or else in a private temporary one."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
        with suppress(OSError):
            checksum, _, code = (folder / f"{symbol}.kernel").read_bytes().partition(b"\n")
            if checksum == digest(code).encode():
                return code
    return None


def save(symbol: str, code: bytes) -> bool:
    """A reader who meets half a file sees that by the checksum, and compiles too."""
    for folder in _folders(with_home=not _spares_home[-1]):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{symbol}.kernel").write_bytes(digest(code).encode() + b"\n" + code)
            return True
    return False


def _folders(with_home: bool) -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "tab_bench")
        return
    if with_home:
        yield Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tab_bench")
    if not hasattr(os, "getuid"):  # Windows gives each user a temporary folder
        yield Path(tempfile.gettempdir(), "tab_bench-kernels")
        return
    with suppress(OSError):
        (temporary := Path(tempfile.gettempdir(), f"tab_bench-kernels-{os.getuid()}")).mkdir(0o700, exist_ok=True)
        status = temporary.lstat()
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield temporary  # only if no other user can have put code there
