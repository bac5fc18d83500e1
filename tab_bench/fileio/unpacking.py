"""A user's file as a stream of bytes, unpacked and within our limits."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from tab_bench.errors import InputError, unknown

MAX_BYTES = 20 * 10**9
MAX_COLUMNS, MAX_CELLS, MAX_DEPTH = 200_000, 2 * 10**9, 20
_MAX_RATIO, _BYTES_AT_ANY_RATIO = 200, 500 * 10**6
_BLOCK_BYTES = 2**18  # stays in the CPU's cache


def _open_zip(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(names) != 1:
        raise InputError(f"the archive holds {len(names)} files. Unpack the one that you mean.")
    return archive.open(names[0])


_OPENERS: dict[str, Callable[[IO[bytes]], Any]]
_OPENERS = {".gz": gzip.open, ".gzip": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zip}


def is_packed(path: Path) -> bool:
    return path.suffix.lower() in _OPENERS


def without_compression(path: Path) -> Path:
    return path.with_suffix("") if is_packed(path) else path


def ending_of(path: Path) -> str:
    """Return `.csv` for `a.CSV.gz`, and for `a.zip` the ending of the file in it."""
    if path.suffix.lower() == ".zip" and path.is_file():
        with open(path, "rb") as raw, reading("a .zip file"):
            return Path(_open_zip(raw).name).suffix.lower()
    return without_compression(path).suffix.lower()


def require_file(path: Path) -> None:
    if path.is_dir():
        raise InputError("this is a folder, not a file.")
    if not path.exists():
        neighbours = [entry.name for entry in path.parent.iterdir() if entry.is_file()] if path.parent.is_dir() else []
        raise InputError(f"no such file: {unknown('name', path.name, neighbours)}" if neighbours else "no such file.")


def check_size(n_bytes: int, packed_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise InputError(f"it holds more than the limit of {MAX_BYTES // 10**9} GB. Import a sample of its rows.")
    if n_bytes > max(_BYTES_AT_ANY_RATIO, _MAX_RATIO * packed_bytes):
        limit = f"{_BYTES_AT_ANY_RATIO // 10**6} MB and {_MAX_RATIO} times its size"
        raise InputError(f"it unpacks to over {limit}, which is the limit. If that is meant, unpack it yourself.")


def check_shape(n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(f"it has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}.")
    if n_rows * n_columns > MAX_CELLS:
        raise InputError(f"its {n_rows:,} rows of {n_columns:,} columns exceed the limit of {MAX_CELLS:,} cells.")


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """A library may raise anything on a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"cut, damaged or not {kind} ({' '.join(str(error).split())[:200]}).") from error


def unpacked(raw: IO[bytes], path: Path) -> IO[bytes]:
    return _OPENERS[path.suffix.lower()](raw) if is_packed(path) else raw


def byte_blocks(path: Path) -> Iterator[bytes]:
    """Yield the unpacked content, until it passes a limit."""
    require_file(path)
    n_bytes, size = 0, path.stat().st_size
    check_size(size, size)
    with open(path, "rb") as raw, reading(f"a {path.suffix} file"):
        file = unpacked(raw, path)
        for block in iter(lambda: file.read(_BLOCK_BYTES), b""):
            n_bytes += len(block)
            check_size(n_bytes, raw.tell() if raw.seekable() else n_bytes)
            yield block


def read_bytes(path: Path) -> bytes:
    return b"".join(byte_blocks(path))
