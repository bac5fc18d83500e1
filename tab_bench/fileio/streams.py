"""Outputs that are no files: /dev/stdout and its like, pipes and devices."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STDOUT = 1
_NAMED = {"/dev/stdout": STDOUT, "/dev/stderr": 2}
_MOST_LINKS = 40
_diverted: dict[int, int] = {}  # where each descriptor led before it was diverted


def descriptor_named(path: Path) -> int | None:
    """Return 1 for /dev/stdout, /dev/fd/1 or a link to one of them, and None for a file's own name."""
    name = os.path.abspath(path)
    for _ in range(_MOST_LINKS):
        if name in _NAMED:
            return _NAMED[name]
        if match := re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", name):
            return int(match[1])
        if not os.path.islink(name):
            break
        name = os.path.abspath(os.path.join(os.path.dirname(name), os.readlink(name)))
    return None


def is_stream(path: Path) -> bool:
    """Even where the shell has led /dev/stdout into a file, that file must not be replaced."""
    return descriptor_named(path) is not None or (path.exists() and not path.is_file() and not path.is_dir())


@contextmanager
def stdout_diverted() -> Iterator[None]:
    """Send what is printed to standard error. An output called /dev/stdout still reaches the real one."""
    _diverted[STDOUT] = original = os.dup(STDOUT)
    os.dup2(2, STDOUT)
    try:
        yield
    finally:
        os.dup2(original, STDOUT)
        os.close(_diverted.pop(STDOUT))


@contextmanager
def staged_stream(path: Path) -> Iterator[Path]:
    """Yield a temporary file that goes into the stream if the block ends well. Formats such as HDF5 must seek."""
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory(prefix="tab-bench-") as folder:
        staged = Path(folder, path.name)
        staged.touch()
        yield staged
        sys.stdout.flush()  # what was printed earlier comes first
        descriptor = descriptor_named(path)
        # Opening /dev/stdout anew would empty a file that the shell appends to.
        target = path if descriptor is None else _diverted.get(descriptor, descriptor)
        with open(staged, "rb") as content, open(target, "wb", closefd=descriptor is None) as stream:
            shutil.copyfileobj(content, stream)
