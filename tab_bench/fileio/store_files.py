"""The store's own files: one error for any damage, listing folders, msgpack, canonical JSON and digests."""

import gzip
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from typing import Any

import msgpack

from tab_bench.errors import DamagedFileError, InputError
from tab_bench.machine.files import stamp_of


@contextmanager
def reading(path: str | PathLike[str]) -> Iterator[None]:
    """Turn whatever goes wrong in reading and interpreting `path` into a `DamagedFileError`."""
    try:
        yield
    except (DamagedFileError, MemoryError, PermissionError):  # the last two say nothing about the file's content
        raise
    except FileNotFoundError as error:
        raise DamagedFileError(path, "the file is missing") from error
    except InputError as error:
        raise DamagedFileError(path, str(error)) from error
    except KeyError as error:
        raise DamagedFileError(path, f"the key {error} is missing") from error
    except (AttributeError, IndexError, TypeError) as error:  # their words are about our code, not the file
        raise DamagedFileError(path, "cut or damaged: it does not hold what it should") from error
    except Exception as error:  # each parser has errors of its own for a cut file
        raise DamagedFileError(path, f"cut or damaged ({type(error).__name__}: {error})") from error


def stamp(path: str | PathLike[str]) -> int | None:
    """Return a number that changes when a file or folder is changed or replaced, or None if there is none."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return hash(stamp_of(status)) or 1


def subfolders(path: str | PathLike[str]) -> list[str]:
    """Return the sorted names of the folders in `path` that are not hidden. A missing folder has none."""
    try:
        with os.scandir(path) as entries:
            return sorted([entry.name for entry in entries if entry.name[0] != "." and entry.is_dir()])
    except (FileNotFoundError, NotADirectoryError):
        return []


def pack(value: Any) -> bytes:
    return gzip.compress(msgpack.packb(value), compresslevel=5, mtime=0)


def unpack(content: bytes) -> Any:
    return msgpack.unpackb(gzip.decompress(content), strict_map_key=False)


def read_packed(path: str | PathLike[str]) -> dict[str, Any]:
    with reading(path), open(path, "rb") as file:
        return {**unpack(file.read())}


def plain(value: Any) -> Any:
    """Return `value` as native numbers, text, lists and dictionaries with text keys, which every reader takes."""
    if hasattr(value, "tolist"):
        listed = value.tolist()
        return listed if getattr(getattr(value, "dtype", None), "kind", "") == "f" else plain(listed)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if value is None or type(value) in (bool, int, float, str) else str(value)


def canonical(value: Any) -> str:
    """Return JSON that is the same for equal values, whatever the order of their keys."""
    return json.dumps(value, sort_keys=True)


def with_unix_lines(text: bytes) -> bytes:
    """Undo what git's `autocrlf` does to a store's text files, which changes no value in them."""
    return text.replace(b"\r\n", b"\n")


def digest(content: bytes) -> str:
    """Return the first 128 bits of the SHA-256."""
    return hashlib.sha256(content).hexdigest()[:32]
