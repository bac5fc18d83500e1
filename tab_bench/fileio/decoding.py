"""A user's file as text, in one encoding, and never all in memory."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path

from tab_bench.errors import InputError
from tab_bench.fileio.unpacking import BLOCK_BYTES, byte_blocks, is_packed, unpacked

MAX_LINE_BYTES = 64 * 10**6
LARGE_BYTES = 2**21
_ASCII = bytes(range(128))
# With other code pages on offer, symbols such as ° and € are taken for their letters.
_GUESSED = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_NOT_TEXT = (
    "this is not text in UTF-8, UTF-16 or Windows-1252, or it holds a NUL. Save it in UTF-8, or give a packed file its "
    "ending. `import file` also takes --encoding."
)
_MIXED_ENCODINGS = "parts of it are in UTF-8, and others are not. Save all of it in UTF-8."


class TextFile:
    """One quick pass over the bytes checks the limits, and finds what the readers must know beforehand."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, is_pipe = path, path.exists() and not (path.is_file() or path.is_dir())
        self._kept = b"".join(byte_blocks(path)) if is_pipe else None  # a pipe can be read only once
        is_large = path.is_file() and not is_packed(path) and path.stat().st_size >= LARGE_BYTES
        sample, last, line_bytes, has_nul, self.may_be_padded = b"", b"", 0, False, not is_large
        for block in byte_blocks(path) if self._kept is None else [self._kept]:
            line_bytes = 0 if b"\n" in block or b"\r" in block else line_bytes + len(block)
            if line_bytes > MAX_LINE_BYTES:
                raise InputError(f"a line is longer than {MAX_LINE_BYTES // 10**6} MB, which is the limit.")
            if len(sample) < LARGE_BYTES and (sample or not block.isascii()):
                sample += block if sample else block.lstrip(_ASCII)  # ASCII fits all, so it tells nothing
            has_nul = has_nul or b"\0" in block
            self.may_be_padded = self.may_be_padded or (b" " in block and _is_padded(last[-1:] + block))
            last = block
        self._codec = codecs.lookup(encoding or (_guessed(sample) if sample else "utf-8")).name
        is_utf8 = self._codec in ("utf-8", "utf-8-sig")
        self.is_plain = is_large and is_utf8 and not has_nul  # a library can read it as it is
        self.why_unreadable = _MIXED_ENCODINGS if is_utf8 else _NOT_TEXT
        if encoding:
            self.why_unreadable = f"this is not text in {encoding}. Give another --encoding, or none."
            self.may_be_padded |= not is_utf8  # a space may be another byte

    def blocks(self) -> Iterator[str]:
        """Yield the text in whole lines, some at a time."""
        content = unpacked(self.path) if self._kept is None else io.BytesIO(self._kept)
        try:
            with content as file, io.TextIOWrapper(file, self._codec, newline="") as text:
                block = (text.read(BLOCK_BYTES) + text.readline()).removeprefix("\ufeff")
                while block:
                    if "\0" in block:
                        raise InputError(_NOT_TEXT)
                    yield block
                    block = text.read(BLOCK_BYTES) + text.readline()
        except UnicodeError as error:
            raise InputError(self.why_unreadable) from error


def read_text(path: Path) -> str:
    return "".join(TextFile(path).blocks())


def _guessed(sample: bytes) -> str:
    import chardet

    encoding = chardet.detect(sample, include_encodings=_GUESSED, max_bytes=LARGE_BYTES)["encoding"]
    if encoding is None:
        raise InputError(_NOT_TEXT)
    return encoding


def _is_padded(block: bytes) -> bool:
    """Tell whether a space follows anything but a letter or a digit."""
    import numpy as np

    codes = np.frombuffer(block, np.uint8)
    return not (b"a" + codes[np.flatnonzero(codes[1:] == ord(" "))].tobytes()).isalnum()
