"""One error for every way in which a stored file can be unreadable, and listing folders."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from tab_bench.errors import DamagedFileError, InputError
from tab_bench.machine.files import stamp_of


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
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


def stamp(path: str | os.PathLike[str]) -> int | None:
    """Return a number that changes when a file or folder is changed or replaced, or None if there is none."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return hash(stamp_of(status)) or 1


def subfolders(path: str | os.PathLike[str]) -> list[str]:
    """Return the sorted names of the folders in `path` that are not hidden. A missing folder has none."""
    try:
        with os.scandir(path) as entries:
            return sorted([entry.name for entry in entries if entry.name[0] != "." and entry.is_dir()])
    except (FileNotFoundError, NotADirectoryError):
        return []
