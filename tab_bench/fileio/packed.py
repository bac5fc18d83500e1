"""The store's `.msgpack.gz` files, its canonical JSON, and digests."""

import gzip
import hashlib
import json
from collections.abc import Mapping
from os import PathLike
from typing import Any

import msgpack

from tab_bench.fileio.reading import reading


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
