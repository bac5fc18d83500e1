"""A user's file as text, in one encoding, and never all in memory."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tab_bench.errors import InputError, warn
from tab_bench.fileio.unpacking import byte_blocks, is_packed, unpacked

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
        self._content = b"".join(byte_blocks(path)) if is_pipe and content is None else content
        self.has_padded_quotes = False
        sample, has_nul = self._check_limits()
        self._codec = codecs.lookup(encoding or _guess_encoding(path, sample)).name
        if has_nul and not self._codec.startswith(("utf-16", "utf-32")):  # pandas would end the cell there
            raise InputError(_NOT_TEXT)
        self.is_plain = self._content is None and not is_packed(path) and self._codec.startswith("utf-8")

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with open(self.path, "rb") if self._content is None else io.BytesIO(self._content) as raw:
                content = unpacked(raw, self.path) if self._content is None else raw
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
        for block in byte_blocks(self.path) if self._content is None else [self._content]:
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


def lines_of(text: str) -> list[str]:
    """`str.splitlines` also splits at characters that a cell may hold."""
    return re.split(r"\r\n?|\n", text)


def _guess_encoding(path: Path, sample: bytes) -> str:
    if not sample:
        return "utf-8"
    import chardet

    encoding = chardet.detect(sample, include_encodings=_GUESSED, max_bytes=_SAMPLE_BYTES)["encoding"]
    if encoding is None:
        raise InputError(f"{_NOT_TEXT} A packed file needs its ending.")
    if encoding == "Windows-1252" and _GARBLED.search(sample):
        warn(f"{path} is read as Windows-1252, and its text looks garbled. {_WAY_OUT}")
    return encoding
