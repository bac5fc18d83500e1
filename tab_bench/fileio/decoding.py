"""A user's file as text, in one encoding, and never all in memory."""

import codecs
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tab_bench.errors import InputError, warn
from tab_bench.fileio.unpacking import byte_blocks, is_packed, unpacked

_MAX_LINE_BYTES = 64 * 10**6
_GUESSED_BLOCKS = 128  # 32 MB
# With other code pages on offer, symbols such as ° and € are taken for their letters.
_GUESSED = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_UTF8 = ("utf-8", "utf-8-sig")
_GARBLED = re.compile(rb"[\x80-\xff]{3}|\xc3[\x80-\xbf]")  # no word of a Western language looks so in Windows-1252
_WAY_OUT = "Save all of it in UTF-8, or name its --encoding, which `import file` takes."
_NOT_TEXT = f"this is not text in UTF-8, UTF-16 or Windows-1252, or it holds a NUL. {_WAY_OUT}"


class TextFile:
    """Text that is known to decode, and to be within our limits."""

    def __init__(self, path: Path, encoding: str | None = None, content: bytes | None = None) -> None:
        """`content` stands in for the file."""
        is_pipe = path.exists() and not (path.is_file() or path.is_dir())  # it can be read only once
        self.path = path
        self._kept = [content] if content is not None else list(byte_blocks(path)) if is_pipe else None
        self._codec = codecs.lookup(encoding or self._guess_encoding()).name
        self.is_plain = self._kept is None and not is_packed(path) and self._codec in _UTF8  # pandas can open it
        self.may_be_padded = not self.is_plain
        try:
            self._check()
        except UnicodeError as error:
            if encoding:
                raise InputError(f"this is not text in {encoding}. Give another --encoding, or none.") from error
            mixed = f"parts of it are in UTF-8, and others are not. {_WAY_OUT}"
            raise InputError(mixed if self._codec in _UTF8 else _NOT_TEXT) from error

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        with open(self.path, "rb") if self._kept is None else io.BytesIO(b"".join(self._kept)) as raw:
            content = unpacked(raw, self.path) if self._kept is None else raw
            text = io.TextIOWrapper(content, self._codec, newline="")
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text

    def lines(self) -> Iterator[str]:
        with self.open() as text:
            yield from text

    def _blocks(self) -> Iterable[bytes]:
        return byte_blocks(self.path) if self._kept is None else self._kept

    def _guess_encoding(self) -> str:
        start = b"".join(itertools.islice(self._blocks(), _GUESSED_BLOCKS))
        if start.isascii():
            return "utf-8"
        import chardet

        start = start.lstrip(bytes(range(128)))  # or a first column called BMI would make the file a bitmap
        encoding = chardet.detect(start, include_encodings=_GUESSED)["encoding"]
        if encoding is None:
            raise InputError(f"{_NOT_TEXT} A packed file needs its ending.")
        if encoding == "Windows-1252" and _GARBLED.search(start):
            warn(f"{self.path} is read as Windows-1252, and its text looks garbled. {_WAY_OUT}")
        return encoding

    def _check(self) -> None:
        decoder = codecs.getincrementaldecoder(self._codec)()
        line_bytes, last_byte = 0, b"\n"
        for block in self._blocks():
            line_bytes = 0 if b"\n" in block or b"\r" in block else line_bytes + len(block)
            if line_bytes > _MAX_LINE_BYTES:
                raise InputError(f"a line is longer than {_MAX_LINE_BYTES // 10**6} MB, which is the limit.")
            if "\0" in decoder.decode(block):  # pandas would end the cell there
                raise InputError(_NOT_TEXT)
            self.may_be_padded = self.may_be_padded or (b" " in block and _is_padded(last_byte + block))
            last_byte = block[-1:]
        decoder.decode(b"", final=True)


def read_text(path: Path) -> str:
    with TextFile(path).open() as text:
        return text.read()


def lines_of(text: str) -> list[str]:
    """`str.splitlines` also splits at characters that a cell may hold."""
    return re.split(r"\r\n?|\n", text)


def _is_padded(block: bytes) -> bool:
    """Tell whether a space follows anything but a letter or a digit. To skip padding takes pandas a third longer."""
    import numpy as np

    codes = np.frombuffer(block, np.uint8)
    before_spaces = codes[np.flatnonzero(codes[1:] == ord(" "))]
    return not (b"a" + before_spaces.tobytes()).isalnum()
