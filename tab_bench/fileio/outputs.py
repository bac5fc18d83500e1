"""Files that a user asked for: one file, a stream such as /dev/stdout, or a set of files that change together."""

import errno
import itertools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tab_bench.fileio.atomic import hidden_sibling, synced_file
from tab_bench.machine.files import exchange_folders, replace_file, sync_path

STDOUT = 1
_NAMED = {"/dev/stdout": STDOUT, "/dev/stderr": 2}
_MOST_LINKS = 40
_diverted: dict[int, int] = {}  # where each descriptor led before it was diverted
_MOST_ENTRIES = 1000  # a larger folder is no folder of outputs, and other programs may be at work in it


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yield the path of a new file that replaces `path` if the block ends well. A stream gets its content then."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "this is a folder", str(path))
    if is_stream(path):
        with _staged_stream(path) as staged:
            yield staged
        return
    target = path.resolve()
    staged = hidden_sibling(target.parent, target.name[:50])
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        staged.touch()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    try:
        yield staged
        sync_path(staged)
        replace_file(staged, target)
    finally:
        staged.unlink(missing_ok=True)


def replace_files(
    folder: Path, files: Mapping[str, bytes], obsolete: Collection[str], in_use: Collection[Path]
) -> None:
    """Write `files` and remove `obsolete`. After an error or Ctrl-C, the folder has all old files or all new ones.

    That holds after a kill too where a stand-in can be used. Elsewhere some files may be absent then, but old and new
    ones are never mixed. A folder that holds a path `in_use` gets no stand-in.
    """
    folder.mkdir(parents=True, exist_ok=True)
    folder = folder.resolve()
    changed = [name for name, content in files.items() if not _holds(folder / name, content)]
    if not changed and not obsolete:
        return
    staging = hidden_sibling(folder, "staging")
    try:
        (staging / "old").mkdir(parents=True)
        (staging / "new").mkdir()
        for name in changed:
            with synced_file(staging / "new" / name) as file:
                file.write(files[name])
        is_busy = any(path.resolve().is_relative_to(folder) for path in in_use)
        with nullcontext(folder) if is_busy else _behind_a_stand_in(folder, staging.name) as place:
            present = [name for name in (*obsolete, *reversed(changed)) if os.path.lexists(place / name)]
            moves = [(place / name, place / staging.name / "old" / name) for name in present]
            moves += [(place / staging.name / "new" / name, place / name) for name in changed]
            _move_all_or_none(moves)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def descriptor_named(path: Path) -> int | None:
    """Return 1 for /dev/stdout, /dev/fd/1 or a link to one of them, and None for an ordinary file."""
    name = os.path.abspath(path)
    for _ in range(_MOST_LINKS):
        if name in _NAMED:
            return _NAMED[name]
        match = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", name)
        if match:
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
def _staged_stream(path: Path) -> Iterator[Path]:
    """Yield a temporary file that goes into the stream if the block ends well. Formats such as HDF5 must seek."""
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


def _holds(path: Path, content: bytes) -> bool:
    """Reading raises for a folder of that name, which must not be replaced."""
    return path.exists() and path.read_bytes() == content


def _move_all_or_none(moves: list[tuple[Path, Path]]) -> None:
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            replace_file(source, target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                replace_file(target, source)
        raise


@contextmanager
def _behind_a_stand_in(folder: Path, left_out: str) -> Iterator[Path]:
    """Yield where the folder lies while a copy of it, made of hard links, has its name.

    The folder itself comes back afterwards, since a shell or an editor may be open in it.
    """
    hidden = hidden_sibling(folder.parent, folder.name[:50]) / folder.name
    inode = folder.stat().st_ino

    def is_away() -> bool:
        return hidden.exists() and hidden.stat().st_ino == inode

    try:
        if _link_into(folder, hidden, left_out):
            exchange_folders(folder, hidden)
        yield hidden if is_away() else folder
    finally:
        if is_away():
            exchange_folders(folder, hidden)
            if is_away():
                raise OSError(f"{folder} could not be put back. It is now {hidden}.")
            _keep_new_files(hidden, folder)
        shutil.rmtree(hidden.parent, ignore_errors=True)


def _keep_new_files(stand_in: Path, folder: Path) -> None:
    """A file without a second link was saved by another program while the stand-in had the folder's name."""
    for path in list(stand_in.rglob("*")):
        if path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1:
            target = folder / path.relative_to(stand_in)
            target.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, target)


def _link_into(folder: Path, copy: Path, left_out: str) -> bool:
    """Tell whether the copy could be made."""
    if any(itertools.islice(folder.rglob("*"), _MOST_ENTRIES, None)):
        return False
    try:
        shutil.copytree(folder, copy, symlinks=True, ignore=shutil.ignore_patterns(left_out), copy_function=os.link)
    except OSError:
        return False
    return True
