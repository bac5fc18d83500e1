"""Which versions of a model's code give the same results, as `--keep-results` has declared."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from tab_bench.fileio.atomic import write_file

FOLDER = "same_results"  # in `algs/<name>`
_NO_CODE = "none"


class SameCode:
    """Each declaration is a file that is named after two source hashes, so merging two stores loses none."""

    def __init__(self, *alg_folders: Path) -> None:
        self._pairs: set[frozenset[str | None]] = set()
        for folder in alg_folders:
            for path in (folder / FOLDER).glob("[!.]*-*.json"):
                self._pairs.add(frozenset(None if part == _NO_CODE else part for part in path.stem.split("-")))

    def versions_like(self, source_hash: str | None) -> set[str | None]:
        """Return this hash, and those that a chain of declarations ties to it."""
        versions = {source_hash}
        while more := {other for pair in self._pairs if pair & versions for other in pair} - versions:
            versions |= more
        return versions

    def are_alike(self, source_hashes: Iterable[str | None]) -> bool:
        distinct = set(source_hashes)
        return len(distinct) < 2 or distinct <= self.versions_like(next(iter(distinct)))


def declare_same(alg_folder: Path, old: str | None, new: str | None, reason: str) -> None:
    content = {"old": old, "new": new, "reason": reason, "time": datetime.now(UTC).isoformat(timespec="seconds")}
    path = alg_folder / FOLDER / f"{old or _NO_CODE}-{new or _NO_CODE}.json"
    write_file(path, json.dumps(content, indent=1).encode())


def copy_declarations(alg_folder: Path, target: Path) -> None:
    for path in (alg_folder / FOLDER).glob("[!.]*.json"):
        if not (target / FOLDER / path.name).exists():
            write_file(target / FOLDER / path.name, path.read_bytes())
