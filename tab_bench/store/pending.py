"""Renaming and removing an algorithm take several steps. Each is noted first, so that a later command can finish it."""

import json
import os
from contextlib import suppress
from pathlib import Path

from tab_bench.data.paths import CONFIG_FILE, Paths
from tab_bench.errors import DamagedFileError, InputError
from tab_bench.fileio.atomic import remove_folder, write_file
from tab_bench.fileio.reading import reading
from tab_bench.fileio.yaml_files import dump_yaml, read_yaml


def places_of(paths: Paths, alg: str) -> list[Path]:
    """Return all that a store keeps under an algorithm's name. Summaries go before the results that they stand for."""
    folders = [paths.result_summaries() / alg, paths.results() / alg, paths.failures() / alg, paths.alg_races(alg)]
    files = [paths.alg_cache(alg), paths.alg_costs(alg), paths.rerun(alg), paths.unfinished(alg)]
    return [*files, *folders, *paths.all_times_alg(alg), paths.alg(alg)]


def move_alg(paths: Paths, old: str, new: str | None) -> None:
    """Rename an algorithm, or with None remove it."""
    write_file(note := paths.pending() / f"{os.urandom(8).hex()}.json", json.dumps({"old": old, "new": new}).encode())
    _finish(paths, note)


def finish_pending(paths: Paths) -> None:
    for note in sorted(paths.pending().glob("[!.]*.json")):
        try:
            _finish(paths, note)
        except OSError as error:
            raise InputError(f"an `algs` command was interrupted, and cannot be finished: {error}") from error


def _finish(paths: Paths, note: Path) -> None:
    try:
        with reading(note):
            content = json.loads(note.read_bytes())
            old, new = places_of(paths, content["old"]), content["new"] and places_of(paths, content["new"])
    except DamagedFileError:
        if note.exists():
            raise
        return  # another process has just finished it
    for i, place in enumerate(old):
        with suppress(FileNotFoundError):
            if new:
                place.rename(new[i])
            elif place.is_dir() and not place.is_symlink():
                remove_folder(place)
            else:
                place.unlink()
    if new:
        name_in_config(new[-1], content["new"])
    note.unlink(missing_ok=True)


def name_in_config(folder: Path, alg: str) -> None:
    with suppress(DamagedFileError):  # `verify` reports that
        if isinstance(config := read_yaml(folder / CONFIG_FILE), dict) and config.get("alg_name", alg) != alg:
            write_file(folder / CONFIG_FILE, dump_yaml(config | {"alg_name": alg}))
