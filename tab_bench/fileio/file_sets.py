"""Replacing a set of files together, in a folder that may hold other files too."""

import itertools
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tab_bench.fileio.atomic import hidden_sibling, synced_file
from tab_bench.machine.files import exchange_folders, replace_file

_MOST_LINKS = 1000  # a larger folder is no folder of outputs, and other programs may be at work in it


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
    if any(itertools.islice(folder.rglob("*"), _MOST_LINKS, None)):
        return False
    try:
        shutil.copytree(folder, copy, symlinks=True, ignore=shutil.ignore_patterns(left_out), copy_function=os.link)
    except OSError:
        return False
    return True
