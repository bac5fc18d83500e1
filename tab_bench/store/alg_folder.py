"""The algorithms of a store, and what `algs/<name>` says about each."""

import json
from collections.abc import Mapping
from typing import Any

from tab_bench.data.paths import CONFIG_FILE, Paths
from tab_bench.errors import DamagedFileError
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.store_files import canonical, reading, subfolders
from tab_bench.fileio.yaml_files import dump_yaml, read_yaml
from tab_bench.store.moving import finish_pending
from tab_bench.store.origin import algorithm_differences, foreign_differences

TAGS_FILE = "tags.yaml"
IDENTITY_FILE = "algorithm.json"
WRAPPER_FILE = "wrapper.pkl"
_FINGERPRINT_KEY = "tab_bench_fingerprint"
_DEVICE_SUFFIXES = ("_CPU", "_GPU")


def list_algs(paths: Paths) -> list[str]:
    """Return every algorithm that the store has any trace of."""
    finish_pending(paths)
    tops = paths.algs(), paths.results(), paths.result_summaries()
    return sorted({name for top in tops for name in subfolders(top)})


def list_names(paths: Paths) -> list[str]:
    """Like `list_algs`, with those that have only been timed."""
    timed = [name.rpartition("_")[0] for name in subfolders(paths.times()) if name.endswith(_DEVICE_SUFFIXES)]
    return sorted({*list_algs(paths), *filter(None, timed)})


def read_tags(paths: Paths, alg: str) -> list[str]:
    return [str(tag) for tag in _read(paths, alg, TAGS_FILE, list)]


def write_tags(paths: Paths, alg: str, tags: list[str]) -> None:
    write_file(paths.alg(alg) / TAGS_FILE, dump_yaml(tags))


def read_config(paths: Paths, alg: str) -> dict[str, Any]:
    return _read(paths, alg, CONFIG_FILE, dict)


def read_fingerprint(paths: Paths, alg: str) -> str | None:
    return read_config(paths, alg).get(_FINGERPRINT_KEY)


def foreign_config(paths: Paths, alg: str) -> dict[str, Any]:
    """Return the config if another tool wrote it, and else nothing."""
    try:
        config = read_config(paths, alg)
    except DamagedFileError:  # half-written; a run writes it anew
        return {}
    return {} if _FINGERPRINT_KEY in config else config


def is_ours(paths: Paths, alg: str) -> bool:
    """Tell whether tab_bench was the last tool to write the config."""
    try:
        return read_fingerprint(paths, alg) is not None
    except DamagedFileError:
        return False


def read_identity(paths: Paths, alg: str) -> dict[str, Any]:
    """Return the model and parameters, or nothing if another tool wrote the folder."""
    path = paths.alg(alg) / IDENTITY_FILE
    if not path.exists():
        return {}
    with reading(path):
        text = path.read_text()
        algorithm_differences(text, text)  # fails here, with the file's name, if a key is missing
        return json.loads(text)


def identity_differences(paths: Paths, alg: str, identity: Mapping[str, Any]) -> list[str]:
    stored = read_identity(paths, alg)
    if stored:
        return algorithm_differences(canonical(stored), canonical(identity))
    return foreign_differences(read_config(paths, alg), identity)


def _read(paths: Paths, alg: str, name: str, kind: type) -> Any:
    path = paths.alg(alg) / name
    content = read_yaml(path) if path.exists() else kind()
    if not isinstance(content, kind):
        raise DamagedFileError(path, f"it should hold a {kind.__name__}")
    return content
