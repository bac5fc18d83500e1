"""Renaming, removing and restoring take several steps. Each is noted first, so that a later command can finish it."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from tab_bench.data.paths import CONFIG_FILE, Paths
from tab_bench.errors import DamagedFileError, InputError
from tab_bench.fileio.atomic import remove_folder, write_file
from tab_bench.fileio.store_files import reading
from tab_bench.fileio.yaml_files import dump_yaml, read_yaml
from tab_bench.store.former_names import note_former_name
from tab_bench.store.set_aside import SetAside
from tab_bench.store.swaps import Swap


def places_of(paths: Paths, alg: str) -> list[Path]:
    """Return all that a store keeps under an algorithm's name. Summaries go before the results that they stand for."""
    folders = [paths.result_summaries() / alg, paths.results() / alg, paths.failures() / alg, paths.alg_races(alg)]
    files = [paths.alg_cache(alg), paths.alg_costs(alg), paths.rerun(alg), paths.unfinished(alg)]
    return [*files, *folders, *paths.all_times_alg(alg), paths.alg(alg)]


def move_alg(paths: Paths, old: str, new: str | None) -> None:
    """Rename an algorithm, or with None remove it."""
    note_former_name(paths, old)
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
        note_former_name(paths, alg)


def finish_pending(paths: Paths) -> None:
    for note in sorted(paths.pending().glob("[!.]*.json")):
        try:
            _finish(paths, note)
        except OSError as error:
            raise InputError(f"an `algs` command was interrupted, and cannot be finished: {error}") from error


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
                old, new = places_of(paths, content["old"]), content["new"] and places_of(paths, content["new"])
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
    places, new_places = ([aside.order_file(name), *places_of(Paths(aside.folder), name)] for name in (old, new))
    is_taken = any(place.exists() and other.exists() for place, other in zip(places, new_places, strict=True))
    if not is_taken:  # as by an algorithm of that name which was removed
        _rename(places, new_places, new)


def _remove(place: Path) -> None:
    with suppress(FileNotFoundError):
        if place.is_dir() and not place.is_symlink():
            remove_folder(place)
        else:
            place.unlink()


def name_in_config(folder: Path, alg: str) -> None:
    with suppress(DamagedFileError):  # `verify` reports that
        if isinstance(config := read_yaml(folder / CONFIG_FILE), dict) and config.get("alg_name", alg) != alg:
            write_file(folder / CONFIG_FILE, dump_yaml(config | {"alg_name": alg}))
