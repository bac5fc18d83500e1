"""Taking files out of the store's sight without deleting them."""

import errno
import filecmp
import os
import time
from contextlib import suppress
from pathlib import Path

from tab_bench.data.paths import Paths
from tab_bench.fileio.atomic import copy_folder, remove_folder, write_file
from tab_bench.fileio.store_files import subfolders
from tab_bench.machine.files import rename_folder


class SetAside:
    """One folder under `set_aside/`, laid out like a store. A new one is created when the first thing goes into it."""

    def __init__(self, paths: Paths, name: str | None = None) -> None:
        self.folder = paths.set_aside() / (name or f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")
        self._paths = paths
        self._tops = {"results": paths.results(), "result_summaries": paths.result_summaries(), "algs": paths.algs()}
        self._tops |= {"tasks": paths.tasks(), "times": paths.times()}

    @classmethod
    def all_in(cls, paths: Paths) -> list["SetAside"]:
        return [cls(paths, name) for name in subfolders(paths.set_aside())]

    def order(self, alg: str) -> int:
        """Of two folders with results of an algorithm, the later has the higher number."""
        with suppress(OSError, ValueError):
            return int(self.order_file(alg).read_text())
        return 0

    def order_file(self, alg: str) -> Path:
        return self.folder / "order" / alg

    def mark_as_latest(self, alg: str) -> None:
        """Neither clocks nor file times tell which of two folders came later."""
        others = [aside.order(alg) for aside in self.all_in(self._paths) if aside.folder != self.folder]
        write_file(self.order_file(alg), f"{max(others, default=0) + 1}\n".encode())

    def copy(self, folder: Path) -> None:
        """A copy that is there already stays."""
        _copy_once(folder, self.place_of(folder))

    def move(self, folder: Path) -> None:
        move_folder(folder, self.place_of(folder))

    def relative(self, folder: Path) -> str:
        """Return the path of one of the store's folders, as if none of its parts had been moved elsewhere."""
        name, top = next((name, top) for name, top in self._tops.items() if folder.is_relative_to(top))
        return f"{name}/{folder.relative_to(top).as_posix()}"

    def place_of(self, folder: Path) -> Path:
        return self.folder / self.relative(folder)

    def home_of(self, relative: str) -> Path:
        """The inverse of `relative`. The path may come from a file, so it must not lead out of the store."""
        top, *parts = relative.split("/")
        if not parts or any(not part or part.startswith(".") or "\\" in part for part in parts):
            raise ValueError(f"{relative!r} is no path within a store")
        return self._tops[top].joinpath(*parts)


def move_folder(source: Path, target: Path) -> None:
    """This may be repeated after a kill, and by two processes at once. It never replaces other files."""
    if not source.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        rename_folder(source, target)
    except FileNotFoundError:  # another process was quicker
        return
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return
        _copy_once(source, target)  # `results/` may lie on another disk
        if _is_copied(source, target):
            remove_folder(source)


def _copy_once(source: Path, target: Path) -> None:
    try:
        if not target.exists():
            copy_folder(source, target)
    except OSError:
        if not target.exists():  # else another process was quicker
            raise


def _is_copied(source: Path, target: Path) -> bool:
    files = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    names = [str(file) for file in files if not any(part.startswith(".") for part in file.parts)]
    same, _, _ = filecmp.cmpfiles(source, target, names, shallow=False)
    return len(same) == len(names)
