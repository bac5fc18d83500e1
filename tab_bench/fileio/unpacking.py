"""A user's file as a stream of bytes or of text, unpacked and within our limits."""

import bz2
import gzip
import lzma
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from tab_bench.errors import InputError, unknown

MAX_BYTES, MAX_LINE_BYTES = 20 * 10**9, 64 * 10**6
MAX_COLUMNS, MAX_CELLS, MAX_DEPTH = 200_000, 2 * 10**9, 20
_MAX_RATIO, _BYTES_AT_ANY_RATIO = 200, 500 * 10**6
_BLOCK_BYTES = 2**21
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in this order: judging which text looks likelier misreads symbols
_LINE_END = re.compile(rb"(?s:.*)[^\0]{2}(?:\n|\r(?!\n))(?=[^\0]{2})")  # UTF-16 has none, so it stays in one block


def _open_zip(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(names) != 1:
        raise InputError(f"the archive holds {len(names)} files. Unpack the one that you mean.")
    return archive.open(names[0])


_OPENERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
}


def without_compression(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _OPENERS else path


def ending_of(path: Path) -> str:
    """Return `.csv` for `a.CSV.gz`, and for `a.zip` the ending of the file in it."""
    if path.suffix.lower() == ".zip" and path.is_file():
        with _unpacked(path) as (file, _):
            return Path(file.name).suffix.lower()
    return without_compression(path).suffix.lower()


def require_file(path: Path) -> None:
    if path.is_dir():
        raise InputError("this is a folder, not a file.")
    if not path.exists():
        neighbours = [entry.name for entry in path.parent.iterdir() if entry.is_file()] if path.parent.is_dir() else []
        raise InputError(f"no such file: {unknown('name', path.name, neighbours)}" if neighbours else "no such file.")


def check_size(n_bytes: int, packed_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise InputError(
            f"it holds more than {MAX_BYTES // 10**9} GB, which is the limit. Import a sample of its rows."
        )
    if n_bytes > max(_BYTES_AT_ANY_RATIO, _MAX_RATIO * packed_bytes):
        raise InputError(
            f"it unpacks to over {_BYTES_AT_ANY_RATIO // 10**6} MB and {_MAX_RATIO} times its size, "
            "which is the limit. If that is meant, unpack it yourself."
        )


def check_shape(n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(f"it has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}.")
    if n_rows * n_columns > MAX_CELLS:
        raise InputError(f"its {n_rows:,} rows of {n_columns:,} columns exceed the limit of {MAX_CELLS:,} cells.")


@contextmanager
def _unpacked(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Yield the content, and the file itself."""
    require_file(path)
    with open(path, "rb") as raw:
        try:
            yield (opener(raw) if (opener := _OPENERS.get(path.suffix.lower())) else raw), raw
        except (OSError, EOFError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise InputError(f"cut, damaged or not a {path.suffix} file ({error}).") from error


def check_file(path: Path) -> None:
    """Unpack without keeping anything, so that a file past the limits is refused before it fills the memory."""
    require_file(path)
    n_bytes, size = 0, path.stat().st_size
    check_size(size, size)
    if path.suffix.lower() in _OPENERS:
        with _unpacked(path) as (file, raw):
            while block := file.read(_BLOCK_BYTES):
                check_size(n_bytes := n_bytes + len(block), raw.tell())


def read_bytes(path: Path) -> bytes:
    check_file(path)
    with _unpacked(path) as (file, _):
        return file.read()


def read_text(path: Path) -> str:
    check_file(path)
    return "".join(text_blocks(path))


def text_blocks(path: Path) -> Iterator[str]:
    """Yield the text in whole lines, some megabytes at a time."""
    return (text for text, _ in _decoded(path))


def is_plain_utf8(path: Path) -> bool:
    """Tell whether a library can read the file as it is."""
    is_plain = path.is_file() and path.suffix.lower() not in _OPENERS
    return is_plain and all(encoding == "utf_8" for _, encoding in _decoded(path))


def _decoded(path: Path) -> Iterator[tuple[str, str]]:
    import charset_normalizer

    used = set()
    for block in _blocks(path):
        readings = charset_normalizer.from_bytes(block, cp_isolation=_ENCODINGS, threshold=math.inf)
        decoded = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
        if decoded is None or "\0" in (text := str(decoded)):
            raise InputError(
                "this is not text in UTF-8, UTF-16 or Windows-1252, or it holds a NUL. Save it in UTF-8, or give a "
                "packed file its ending."
            )
        used |= set() if text.isascii() else {decoded.encoding}
        if len(used) > 1:  # then one word could become two categories
            raise InputError("parts of it are in UTF-8, and others are not. Save all of it in UTF-8.")
        yield text, decoded.encoding


def _blocks(path: Path) -> Iterator[bytes]:
    with _unpacked(path) as (file, _):
        parts, last, line_bytes = list[bytes | memoryview](), file.read(_BLOCK_BYTES), 0
        while block := file.read(_BLOCK_BYTES):
            line_bytes = 0 if b"\n" in block or b"\r" in block else line_bytes + len(block)
            if line_bytes > MAX_LINE_BYTES:
                raise InputError(f"a line is longer than {MAX_LINE_BYTES // 10**6} MB, which is the limit.")
            if not line_bytes and (end := _LINE_END.match(last)):
                yield b"".join([*parts, memoryview(last)[: end.end()]])
                parts, last = [], last[end.end() :]
            parts, last = [*parts, last], block
        yield b"".join([*parts, last])
