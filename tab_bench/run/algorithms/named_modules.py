"""The user's modules and files that code may load by a name in a string, as through `importlib`."""

import os
import pkgutil
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from tab_bench.run.algorithms.ownership import file_of, folders_of, is_own_file, is_own_module

LOADERS = frozenset(
    {"import_module", "__import__", "find_spec", "resolve_name", "run_module"}
    | {"spec_from_file_location", "SourceFileLoader", "run_path"}
)


def modules_named(texts: Collection[str], package: str) -> set[str]:
    """A text may be `head`, `head:logits`, a name within `package`, or a part such as `heads.` or `_head`."""
    found: set[str] = set()
    for text in texts:
        name = re.split(r"[:{%]", text)[0]
        if not re.fullmatch(r"[\w.]*[^\W_][\w.]*", name):
            continue
        candidates = [name.lstrip("."), f"{package}.{name.lstrip('.')}"] if package else [name.lstrip(".")]
        for candidate in candidates:
            found.update(_matching(candidate))
    return found


def files_named(texts: Collection[str], folder: Path) -> set[Path]:
    """Look in `folder`, in the working folder, and in the folders that other texts name."""
    tops = [folder, Path.cwd()]
    folders = [*tops, *(top / text for top in tops for text in texts if os.path.isdir(top / text))]
    paths = [place / text for place in folders for text in texts if text.endswith(".py")]
    return {path.resolve() for path in paths if os.path.isfile(path) and is_own_file(path.resolve())}


def submodules(package: str) -> list[str]:
    names = (module.name for module in pkgutil.iter_modules(folders_of(package)))
    return [f"{package}.{name}" for name in names if name != "__main__"]


def _matching(name: str) -> Iterator[str]:
    parent, _, last = name.rpartition(".")
    if not all(name.split(".")[:-1]):
        return
    if not last or last.endswith("_"):
        names = [module for module in _modules_in(parent) if module.startswith(name)]
    elif last.startswith("_"):
        names = [module for module in _modules_in(parent) if module.endswith(last)]
    else:
        names = [name if file_of(name) or not parent else parent]  # `head.logits` names a function of `head`
    yield from (module for module in names if file_of(module) and is_own_module(module))


def _modules_in(package: str) -> list[str]:
    if package:
        return submodules(package)
    folders = [folder for folder in sys.path if is_own_file(Path(folder, "any.py").absolute())]
    return [module.name for module in pkgutil.iter_modules(folders)]
