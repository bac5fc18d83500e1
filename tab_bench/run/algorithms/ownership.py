"""Which modules are the user's source, and where their files are. Nothing is imported to find that out."""

import csv
import sys
import sysconfig
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path

_OUR_PACKAGES = ("tab_bench", "tab_models")


def is_own_module(name: str | None) -> bool:
    """Tell the user's code from ours, from Python's and from installed packages, wherever those were installed."""
    if not name or not is_outside_environment(name):
        return False
    file = _any_file_of(name)
    return name == "__main__" or file is None or not _was_installed(file)


def is_outside_environment(name: str | None) -> bool:
    """Tell whether a module lies outside Python's own folders, as the user's code and `pip --target` packages do."""
    package = (name or "").partition(".")[0]
    if not name or package in _OUR_PACKAGES or package in sys.stdlib_module_names:
        return False
    file = _any_file_of(name)
    return name == "__main__" or file is None or _lies_outside_environment(file)


def is_own_file(path: Path) -> bool:
    return _lies_outside_environment(path) and not _was_installed(path)


def file_of(module: str) -> Path | None:
    """Return a module's Python source, if it has any."""
    file = getattr(sys.modules.get(module), "__file__", None)
    parent = sys.modules.get(module.rpartition(".")[0])
    if parent and file is None and "__path__" not in vars(parent):
        return None  # a name from a module, such as a class
    if file is None and module != "__main__":
        file, _ = _locate(module)
    return Path(file) if file and file.endswith(".py") and Path(file).is_file() else None


def folders_of(package: str) -> list[str]:
    """Return the folders that hold a package's modules. A plain module has none."""
    if package in sys.modules:
        return list(vars(sys.modules[package]).get("__path__", ()))
    _, folders = _locate(package)
    return folders


def _locate(module: str) -> tuple[str | None, list[str]]:
    file, folders = None, None
    for part in module.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return None, []
        file, folders = spec.origin, list(spec.submodule_search_locations or [])
    return file, folders or []


def _any_file_of(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None) or file_of(module) or file_of(module.partition(".")[0])
    return Path(file) if file else None


@lru_cache(maxsize=1024)
def _lies_outside_environment(path: Path) -> bool:
    if not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return False
    ours = [Path(__file__).parents[3] / package for package in _OUR_PACKAGES]
    return not any(path.is_relative_to(top) for top in (Path(sysconfig.get_path("stdlib")), *ours))


@lru_cache(maxsize=1024)
def _was_installed(path: Path) -> bool:
    return any(path.relative_to(folder).as_posix() in _installed_files(folder) for folder in path.parents)


@lru_cache(maxsize=256)
def _installed_files(folder: Path) -> frozenset[str]:
    """An installer lists each file that it wrote, so the user's modules may lie in the same folder."""
    files: set[str] = set()
    for record in folder.glob("*.dist-info/RECORD"):
        lines = record.read_text(encoding="utf-8", errors="replace").splitlines()
        files.update(row[0] for row in csv.reader(lines) if row)
    return frozenset(files)
