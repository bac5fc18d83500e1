"""Every write to the store goes through here, so that files and folders appear whole or not at all."""

import errno
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tab_bench.machine.files import rename_folder, replace_file, sync_path


def write_file(path: Path, content: bytes) -> None:
    """Replace a file in one step. A file that already has this content is left alone."""
    if path.is_file() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = hidden_sibling(path.parent, path.name)
    try:
        with synced_file(staged) as file:
            file.write(content)
        replace_file(staged, path)
    finally:
        staged.unlink(missing_ok=True)


def write_folder(target: Path, files: Mapping[str, bytes], *, replace: bool = False, sync: bool = True) -> None:
    """Without `sync` it is as safe from a kill, but a power cut in the next seconds may leave its files cut."""
    with staged_folder(target, replace=replace, sync=sync) as folder:
        for name, content in files.items():
            if "/" in name:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        if sync:  # after all are written, so that the disk's journal commits once
            for name in files:
                sync_path(folder / name)


@contextmanager
def staged_folder(
    target: Path, *, replace: bool = False, stage_in: Path | None = None, sync: bool = True
) -> Iterator[Path]:
    """Yield an empty folder that becomes `target` if the block ends well.

    Where `target` has files, the first writer wins, unless `replace` is set. The folder lies one level inside a
    hidden one, so that what a killed process leaves matches no pattern such as `*/metrics.yaml`.
    """
    staging = hidden_sibling(stage_in or target.parent, target.name)
    new, old = staging / "new", staging / "old"
    staging.mkdir(parents=True)
    try:
        new.mkdir()
        yield new
        if sync:
            sync_path(new)
        target.parent.mkdir(parents=True, exist_ok=True)
        if replace and target.exists():
            rename_folder(target, old)
        try:
            rename_folder(new, target)
        except FileNotFoundError:
            if not (old.exists() and target.exists()):  # else a reader has called `finish_replacement`
                raise
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
        if replace:  # the old folder is about to go, so the new one must outlive a power cut
            sync_path(target.parent)
    finally:
        if old.exists() and not target.exists():
            rename_folder(old, target)
        shutil.rmtree(staging, ignore_errors=True)


def waiting_replacements(stage_in: Path) -> list[Path]:
    """Return the new folders of `staged_folder` whose old ones have left their place. Each is whole."""
    return [old.with_name("new") for old in stage_in.glob(".*/old") if old.with_name("new").is_dir()]


def finish_replacement(new: Path, target: Path) -> None:
    """Take the last step of `staged_folder`. That is right whether its process was killed or is about to take it."""
    rename_folder(new, target)
    sync_path(target.parent)
    shutil.rmtree(new.parent, ignore_errors=True)


@contextmanager
def synced_file(path: Path) -> Iterator[BinaryIO]:
    """Create a file whose content is on the disk when the block ends."""
    with open(path, "xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def copy_files(folder: Path, staged: Path) -> None:
    """Fill a staged folder with what another one holds. Hidden names and links to folders stay behind."""
    for path in folder.iterdir():
        if path.name.startswith(".") or (path.is_symlink() and path.is_dir()):
            continue
        if path.is_dir():
            (staged / path.name).mkdir()
            copy_files(path, staged / path.name)
        else:
            sync_path(shutil.copyfile(path, staged / path.name))


def copy_folder(folder: Path, target: Path) -> None:
    """Make a copy that appears whole, and that is on the disk when this returns. The first writer wins."""
    with staged_folder(target) as staged:
        copy_files(folder, staged)
    sync_path(target.parent)


def staged_name(name: str) -> str | None:
    """Return the name that a staging file or folder was made for, or None if this is none."""
    match = re.fullmatch(r"\.(.+)\.[0-9a-f]{12}", name)
    return match[1] if match else None


def remove_folder(path: Path) -> None:
    """Make a folder vanish at once, and then delete it."""
    hidden = hidden_sibling(path.parent, path.name[:50])
    rename_folder(path, hidden)
    shutil.rmtree(hidden, ignore_errors=True)


def hidden_sibling(folder: Path, name: str) -> Path:
    return folder / f".{name}.{os.urandom(6).hex()}"
