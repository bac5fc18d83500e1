"""Reading `algs/<name>`."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tab_bench.data.paths import CONFIG_FILE, RECORD_FILE, Paths
from tab_bench.errors import DamagedFileError
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.store_files import canonical, reading, subfolders
from tab_bench.fileio.yaml_files import dump_yaml, read_yaml
from tab_bench.store.moving import finish_pending
from tab_bench.store.origin import algorithm_differences, foreign_differences

TAGS_FILE = "tags.yaml"
IDENTITY_FILE = "algorithm.json"
WRAPPER_FILE = "wrapper.pkl"


def list_algs(paths: Paths) -> list[str]:
    """Return every algorithm that the store has any trace of."""
    finish_pending(paths)
    return sorted(
        {name for top in (paths.algs(), paths.results(), paths.result_summaries()) for name in subfolders(top)}
    )


def list_names(paths: Paths) -> list[str]:
    """Like `list_algs`, with those that have only been timed."""
    timed = (name[:-4] for name in subfolders(paths.times()) if name[:-4] and name.endswith(("_CPU", "_GPU")))
    return sorted({*list_algs(paths), *timed})


def stale_times(
    paths: Paths, alg: str, identity: Mapping[str, Any], codes: Collection[str | None] | None = None
) -> Iterator[Path]:
    """Yield the folders with times that other parameters, or a source outside `codes`, gave under this name."""
    for folder in paths.all_times_alg(alg):
        for path in sorted(folder.glob(f"[!.]*/[!.]*/{RECORD_FILE}")):
            with suppress(DamagedFileError), reading(path):
                record = json.loads(path.read_bytes())
                changes = algorithm_differences(canonical(record["algorithm"]), canonical(identity))
                if changes or (codes is not None and record["source_hash"] not in codes):
                    yield path.parent


def read_tags(paths: Paths, alg: str) -> list[str]:
    return [str(tag) for tag in _read(paths, alg, TAGS_FILE, list)]


def write_tags(paths: Paths, alg: str, tags: list[str]) -> None:
    write_file(paths.alg(alg) / TAGS_FILE, dump_yaml(tags))


def read_config(paths: Paths, alg: str) -> dict[str, Any]:
    return _read(paths, alg, CONFIG_FILE, dict)


def read_identity(paths: Paths, alg: str) -> dict[str, Any]:
    """Return the model and parameters, or nothing if another tool wrote the folder."""
    if not (path := paths.alg(alg) / IDENTITY_FILE).exists():
        return {}
    with reading(path):
        algorithm_differences(text := path.read_text(), text)  # reads every key
        return json.loads(text)


def identity_differences(paths: Paths, alg: str, identity: Mapping[str, Any]) -> list[str]:
    if stored := read_identity(paths, alg):
        return algorithm_differences(canonical(stored), canonical(identity))
    return foreign_differences(read_config(paths, alg), identity)


def _read(paths: Paths, alg: str, name: str, kind: type) -> Any:
    path = paths.alg(alg) / name
    content = read_yaml(path) if path.exists() else kind()
    if not isinstance(content, kind):
        raise DamagedFileError(path, f"it should hold a {kind.__name__}")
    return content


def read_fingerprint(paths: Paths, alg: str) -> str | None:
    return read_config(paths, alg).get("tab_bench_fingerprint")
