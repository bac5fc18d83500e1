"""A user's file as bytes or text: unpacked, in one encoding, within our limits, and never all in memory."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TextIO

from tab_bench.errors import InputError, unknown, warn

MAX_BYTES = 20 * 10**9
MAX_COLUMNS, MAX_CELLS = 200_000, 2 * 10**9
_MAX_RATIO, _BYTES_AT_ANY_RATIO = 200, 500 * 10**6
_BLOCK_BYTES = 2**18  # stays in the CPU's cache
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".gzip": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_MAX_LINE_BYTES = 64 * 10**6
_SAMPLE_BYTES = 2**21
_ASCII = bytes(range(128))
# With other code pages on offer, symbols such as ° and € are taken for their letters.
_GUESSED = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_GARBLED = re.compile(rb"[\x80-\xff]{3}|\xc3[\x80-\xbf]")  # no word of a Western language looks so in Windows-1252
_WAY_OUT = "Save all of it in UTF-8, or name its --encoding, which `import file` takes."
_NOT_TEXT = f"this is not text in UTF-8, UTF-16 or Windows-1252, or it holds a NUL. {_WAY_OUT}"


class TextFile:
    """Text within our limits. `content` stands in for the file."""

    def __init__(self, path: Path, encoding: str | None = None, content: bytes | None = None) -> None:
        is_pipe = path.exists() and not (path.is_file() or path.is_dir())  # it can be read only once
        self.path, self._given_encoding = path, encoding
        self._content = read_bytes(path) if is_pipe and content is None else content
        self.has_padded_quotes = False
        sample, has_nul = self._check_limits()
        self._codec = codecs.lookup(encoding or _guess_encoding(path, sample)).name
        if has_nul and not self._codec.startswith(("utf-16", "utf-32")):  # pandas would end the cell there
            raise InputError(_NOT_TEXT)
        self.is_plain = self._content is None and not _is_packed(path) and self._codec.startswith("utf-8")

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with open(self.path, "rb") if self._content is None else io.BytesIO(self._content) as raw:
                content = _unpacked(raw, self.path) if self._content is None else raw
                text = io.TextIOWrapper(content, self._codec, newline="")
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
        except UnicodeError as error:
            if self._given_encoding:
                raise InputError(f"this is not text in {self._given_encoding}. Give another --encoding.") from error
            raise InputError(f"parts of it are in {self._codec.upper()}, and others are not. {_WAY_OUT}") from error

    def lines(self) -> Iterator[str]:
        with self.open() as text:
            yield from text

    def _check_limits(self) -> tuple[bytes, bool]:
        """Return the first bytes that are not ASCII, which alone tell the encoding, and whether any byte is NUL."""
        sample, line_bytes, has_nul, last_byte = b"", 0, False, b""
        for block in _byte_blocks(self.path) if self._content is None else [self._content]:
            line_bytes = 0 if b"\n" in block or b"\r" in block else line_bytes + len(block)
            if line_bytes > _MAX_LINE_BYTES:
                raise InputError(f"a line is longer than {_MAX_LINE_BYTES // 10**6} MB, which is the limit.")
            if len(sample) < _SAMPLE_BYTES and not block.isascii():
                sample += block
            has_nul = has_nul or b"\0" in block
            self.has_padded_quotes |= b'"' in block and b' "' in last_byte + block
            last_byte = block[-1:]
        return sample.lstrip(_ASCII), has_nul


def read_text(path: Path) -> str:
    with TextFile(path).open() as text:
        return text.read()


def read_bytes(path: Path) -> bytes:
    return b"".join(_byte_blocks(path))


def lines_of(text: str) -> list[str]:
    """`str.splitlines` also splits at characters that a cell may hold."""
    return re.split(r"\r\n?|\n", text)


def without_compression(path: Path) -> Path:
    return path.with_suffix("") if _is_packed(path) else path


def ending_of(path: Path) -> str:
    """Return `.csv` for `a.CSV.gz`, and for `a.zip` the ending of the file in it."""
    if path.suffix.lower() == ".zip" and path.is_file():
        with open(path, "rb") as raw, parsing("a .zip file"):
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
def parsing(kind: str) -> Iterator[None]:
    """A library may raise anything on a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"cut, damaged or not {kind} ({' '.join(str(error).split())[:200]}).") from error


def _open_zip(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(names) != 1:
        raise InputError(f"the archive holds {len(names)} files. Unpack the one that you mean.")
    return archive.open(names[0])


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() in (".zip", *_OPENERS)


def _unpacked(raw: IO[bytes], path: Path) -> IO[bytes]:
    return _OPENERS.get(path.suffix.lower(), _open_zip)(raw) if _is_packed(path) else raw


def _byte_blocks(path: Path) -> Iterator[bytes]:
    """Yield the unpacked content, until it passes a limit."""
    require_file(path)
    n_bytes, size = 0, path.stat().st_size
    check_size(size, size)
    with open(path, "rb") as raw, parsing(f"a {path.suffix} file"):
        file = _unpacked(raw, path)
        for block in iter(lambda: file.read(_BLOCK_BYTES), b""):
            n_bytes += len(block)
            check_size(n_bytes, raw.tell() if raw.seekable() else n_bytes)
            yield block


def _guess_encoding(path: Path, sample: bytes) -> str:
    if not sample:
        return "utf-8"
    import chardet  # slow to load, and most files are ASCII

    encoding = chardet.detect(sample, include_encodings=_GUESSED, max_bytes=_SAMPLE_BYTES)["encoding"]
    if encoding is None:
        raise InputError(f"{_NOT_TEXT} A packed file needs its ending.")
    if encoding == "Windows-1252" and _GARBLED.search(sample):
        warn(f"{path} is read as Windows-1252, and its text looks garbled. {_WAY_OUT}")
    return encoding
