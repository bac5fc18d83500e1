"""Reading `algs/<name>`."""

from typing import Any

from tab_bench.data.paths import Paths
from tab_bench.errors import DamagedFileError
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.reading import subfolders
from tab_bench.fileio.yaml_files import dump_yaml, read_yaml

TAGS_FILE = "tags.yaml"
CONFIG_FILE = "extended_config.yaml"
IDENTITY_FILE = "algorithm.json"
WRAPPER_FILE = "wrapper.pkl"


def list_algs(paths: Paths) -> list[str]:
    """Return every algorithm that the store has any trace of."""
    return sorted(
        {name for top in (paths.algs(), paths.results(), paths.result_summaries()) for name in subfolders(top)}
    )


def read_tags(paths: Paths, alg: str) -> list[str]:
    return [str(tag) for tag in _read(paths, alg, TAGS_FILE, list)]


def write_tags(paths: Paths, alg: str, tags: list[str]) -> None:
    write_file(paths.alg(alg) / TAGS_FILE, dump_yaml(tags))


def read_config(paths: Paths, alg: str) -> dict[str, Any]:
    return _read(paths, alg, CONFIG_FILE, dict)


def _read(paths: Paths, alg: str, name: str, kind: type) -> Any:
    path = paths.alg(alg) / name
    content = read_yaml(path) if path.exists() else kind()
    if not isinstance(content, kind):
        raise DamagedFileError(path, f"it should hold a {kind.__name__}")
    return content
