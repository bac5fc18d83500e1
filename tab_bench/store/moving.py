"""Moving what a store holds: aside, back, to another name, or away.

Renaming, removing and restoring take several steps. Each is noted first, so that a later command can finish it.
"""

import errno
import filecmp
import json
import os
import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tab_bench.data.common import check_name
from tab_bench.data.paths import CONFIG_FILE, Paths
from tab_bench.errors import DamagedFileError, InputError
from tab_bench.fileio.atomic import copy_folder, remove_folder, write_file
from tab_bench.fileio.store_files import digest, reading, subfolders
from tab_bench.fileio.yaml_files import dump_yaml, read_yaml
from tab_bench.machine.files import rename_folder


class SetAside:
    """One folder under `set_aside/`, laid out like a store. A new one is created when the first thing goes into it."""

    def __init__(self, paths: Paths, name: str | None = None) -> None:
        self.folder = paths.set_aside() / (name or f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")
        self._paths = paths
        self._tops = {
            "results": paths.results(),
            "result_summaries": paths.result_summaries(),
            "algs": paths.algs(),
            "tasks": paths.tasks(),
            "times": paths.times(),
        }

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


class Swap(NamedTuple):
    """An exchange of folders with ones that were set aside. Each step may be repeated after a kill.

    Folders are named by their paths within a store.
    """

    alg: str
    source: str  # the folder under `set_aside/` that `incoming` comes from
    target: str  # the one that `outgoing` goes to
    incoming: list[str]
    outgoing: list[str]
    failures: list[str]  # the records to delete, by their paths below the algorithm's failures

    def check(self, paths: Paths) -> None:
        """A swap is read from a file, which must not make it touch anything outside the store."""
        parts_of_failures = [part for relative in self.failures for part in relative.split("/")]
        for name in (self.alg, self.source, self.target, *parts_of_failures):
            check_name("a folder", name)
        for relative in (*self.incoming, *self.outgoing):
            SetAside(paths).home_of(relative)

    def carry_out(self, paths: Paths) -> None:
        source, target = SetAside(paths, self.source), SetAside(paths, self.target)
        incoming = set(self.incoming)
        for relative in self.outgoing:
            is_swapped = relative in incoming and not (source.folder / relative).exists()
            if not is_swapped:
                target.move(target.home_of(relative))
        for relative in self.incoming:
            move_folder(source.folder / relative, source.home_of(relative))
        for relative in self.failures:
            (paths.failures() / self.alg / relative).unlink(missing_ok=True)
        paths.rerun(self.alg).unlink(missing_ok=True)
        source.order_file(self.alg).unlink(missing_ok=True)
        for folder, _, _ in os.walk(source.folder, topdown=False):
            with suppress(OSError):  # it is not empty
                os.rmdir(folder)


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


def places_of(paths: Paths, alg: str) -> list[Path]:
    """Return all that a store keeps under an algorithm's name. Summaries go before the results that they stand for."""
    folders = [paths.result_summaries() / alg, paths.results() / alg, paths.failures() / alg, paths.alg_races(alg)]
    files = [paths.alg_cache(alg), paths.alg_costs(alg), paths.rerun(alg), paths.unfinished(alg)]
    return [*files, *folders, *paths.all_times_alg(alg), paths.alg(alg)]


def move_alg(paths: Paths, old: str, new: str | None) -> None:
    """Rename an algorithm, or with None remove it."""
    _note_former_name(paths, old)
    _begin(paths, {"old": old, "new": new})


def swap_folders(paths: Paths, swap: Swap) -> None:
    _begin(paths, {"swap": swap._asdict()})


def remove_without_note(paths: Paths, alg: str) -> None:
    """For a full disk. A kill leaves fewer results, each of them whole, and the command can be repeated."""
    for place in places_of(paths, alg):
        try:
            _remove(place)
        except OSError:  # even a new name may need room
            shutil.rmtree(place)
    with suppress(OSError):
        _note_former_name(paths, alg)


def finish_pending(paths: Paths) -> None:
    for note in sorted(paths.pending().glob("[!.]*.json")):
        try:
            _finish(paths, note)
        except OSError as error:
            raise InputError(f"an `algs` command was interrupted, and cannot be finished: {error}") from error


def name_in_config(folder: Path, alg: str) -> None:
    """Write a new name into the config of an algorithm's folder."""
    with suppress(DamagedFileError):  # `verify` reports that
        config = read_yaml(folder / CONFIG_FILE)
        if isinstance(config, dict) and config.get("alg_name", alg) != alg:
            write_file(folder / CONFIG_FILE, dump_yaml(config | {"alg_name": alg}))


def refuse_former_names(paths: Paths, patterns: Iterable[str], names: Sequence[str]) -> None:
    """Names such as `m[1]` are also globs. Once such an algorithm is gone, its name must not choose others."""
    for pattern in patterns:
        if pattern not in names and _former_name_file(paths, pattern).exists():
            raise InputError(f"the algorithm {pattern!r} has been removed or renamed already. Its name is no glob.")


def _begin(paths: Paths, content: dict[str, Any]) -> None:
    note = paths.pending() / f"{os.urandom(8).hex()}.json"
    write_file(note, json.dumps(content).encode())
    _finish(paths, note)


def _finish(paths: Paths, note: Path) -> None:
    try:
        with reading(note):
            content = json.loads(note.read_bytes())
            swap = Swap(**content["swap"]) if "swap" in content else None
            if swap:
                swap.check(paths)
            else:
                old = places_of(paths, content["old"])
                new = content["new"] and places_of(paths, content["new"])
    except DamagedFileError:
        if note.exists():
            raise
        return  # another process has just finished it
    if swap:
        swap.carry_out(paths)
    elif new:
        _rename(old, new, content["new"])
        for aside in SetAside.all_in(paths):  # so that `algs restore` finds them under the new name
            _rename_within(aside, content["old"], content["new"])
    else:
        for place in old:
            _remove(place)
    note.unlink(missing_ok=True)


def _rename(old: list[Path], new: list[Path], name: str) -> None:
    for place, new_place in zip(old, new, strict=True):
        with suppress(FileNotFoundError):
            place.rename(new_place)
    name_in_config(new[-1], name)


def _rename_within(aside: SetAside, old: str, new: str) -> None:
    places = [aside.order_file(old), *places_of(Paths(aside.folder), old)]
    new_places = [aside.order_file(new), *places_of(Paths(aside.folder), new)]
    is_taken = any(place.exists() and other.exists() for place, other in zip(places, new_places, strict=True))
    if not is_taken:  # as by an algorithm of that name which was removed
        _rename(places, new_places, new)


def _remove(place: Path) -> None:
    with suppress(FileNotFoundError):
        if place.is_dir() and not place.is_symlink():
            remove_folder(place)
        else:
            place.unlink()


def _note_former_name(paths: Paths, alg: str) -> None:
    if set(alg) & set("*?["):
        write_file(_former_name_file(paths, alg), b"")  # an empty file takes no room on a full disk


def _former_name_file(paths: Paths, name: str) -> Path:
    return paths.former_names() / digest(name.encode(errors="replace"))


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
