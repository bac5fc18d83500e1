"""Names such as `m[1]` are also globs. Once such an algorithm is gone, its name must not choose others to delete."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tab_bench.data.paths import Paths
from tab_bench.errors import InputError
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.store_files import digest


def note_former_name(paths: Paths, alg: str) -> None:
    if set(alg) & set("*?["):
        write_file(_note(paths, alg), b"")  # an empty file takes no room on a full disk


def refuse_former_names(paths: Paths, patterns: Iterable[str], names: Sequence[str]) -> None:
    for pattern in patterns:
        if pattern not in names and _note(paths, pattern).exists():
            raise InputError(f"the algorithm {pattern!r} has been removed or renamed already. Its name is no glob.")


def _note(paths: Paths, name: str) -> Path:
    return paths.former_names() / digest(name.encode(errors="replace"))
