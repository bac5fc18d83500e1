"""What killed commands leave in a store. Nothing reads it, so it harms nothing but the disk."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription, info_file_names
from tab_bench.errors import DamagedFileError
from tab_bench.fileio.atomic import remove_folder, staged_name
from tab_bench.fileio.store_files import reading
from tab_bench.fileio.yaml_files import read_yaml
from tab_bench.store.moving import SetAside

STAGING, SCRATCH, LEASE = "staging folder", "scratch folder", "lease"


class Leftover(NamedTuple):
    kind: str
    path: Path


def find_leftovers(paths: Paths) -> Iterator[Leftover]:
    """Call this only while no runner is alive, since what a live one uses looks the same."""
    yield from (Leftover(LEASE, path) for folder in (paths.leases(), paths.runners()) for path in folder.glob("*"))
    yield from (Leftover(STAGING, path) for path in paths.base().glob(".store.yaml.*") if staged_name(path.name))
    tops = [paths.tasks(), paths.task_collections(), paths.algs(), paths.results(), paths.result_summaries()]
    for top in (
        *tops,
        paths.times(),
        paths.resources(),
        paths.failures(),
        paths.pending(),
        paths.unfinished_runs(),
        paths.cache(),
        paths.races(),
    ):
        for folder, subfolders, files in os.walk(top):
            for name in (name for name in (*subfolders, *files) if name.startswith(".")):
                if re.fullmatch(r"\.\d+\.scratch", name):
                    yield Leftover(SCRATCH, Path(folder, name))
                elif staged_name(name):
                    yield Leftover(STAGING, Path(folder, name))
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]


def clear(paths: Paths, leftover: Leftover, aside: SetAside) -> None:
    """Delete it, but keep what could be the only copy: a checkpoint, or a folder whose replacement never came."""
    kind, path = leftover
    if kind == SCRATCH and not path.with_name(path.name.split(".")[1]).exists():
        aside.move(path)
    elif kind == STAGING and (path / "old").is_dir():
        if (target := _target_of(paths, path)) is None:
            aside.move(path)
        elif not target.exists():
            (path / "old").rename(target)
    with suppress(FileNotFoundError):
        remove_folder(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def _target_of(paths: Paths, staging: Path) -> Path | None:
    if staging.parent != paths.tasks():
        return staging.with_name(staged_name(staging.name) or "")
    for name in info_file_names():  # a task is staged above its source's folder
        with suppress(DamagedFileError), reading(file := staging / "old" / name):
            return paths.tasks_task(TaskDescription.from_dict(read_yaml(file)["task_desc"]))
    return None
