"""Looking at the user's code without running it: which modules are theirs, and what compiled code refers to."""

import ast
import csv
import dis
import inspect
import os
import pkgutil
import re
import sys
import sysconfig
from bisect import bisect_left
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

_OUR_PACKAGES = ("tab_bench", "tab_models")
# The functions that load a module or file by a name in a string
LOADERS = frozenset(
    {"import_module", "__import__", "find_spec", "resolve_name", "run_module"}
    | {"spec_from_file_location", "SourceFileLoader", "run_path"}
)
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def is_user_module(name: str | None) -> bool:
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


def is_user_file(path: Path) -> bool:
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


def package_of(module: str, file: Path) -> str:
    """Return the package that a module's relative imports start from."""
    return module if file.stem == "__init__" else module.rpartition(".")[0]


def folders_of(package: str) -> list[str]:
    """Return the folders that hold a package's modules. A plain module has none."""
    if package in sys.modules:
        return list(vars(sys.modules[package]).get("__path__", ()))
    _, folders = _locate(package)
    return folders


def modules_named(texts: Collection[str], package: str) -> set[str]:
    """Return the user's modules that a loader might get from these strings.

    A text may be `head`, `head:logits`, a name within `package`, or a part such as `heads.` or `_head`.
    """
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
    """Return the user's files that these strings name: in `folder`, the working folder, or one that they name too."""
    tops = [folder, Path.cwd()]
    folders = [*tops, *(top / text for top in tops for text in texts if os.path.isdir(top / text))]
    paths = [place / text for place in folders for text in texts if text.endswith(".py")]
    return {path.resolve() for path in paths if os.path.isfile(path) and is_user_file(path.resolve())}


def submodules(package: str) -> list[str]:
    names = (module.name for module in pkgutil.iter_modules(folders_of(package)))
    return [f"{package}.{name}" for name in names if name != "__main__"]


def instructions(constant: Any) -> Any:
    """Return what code does, without its line numbers, file name or anything else that varies between starts."""
    if isinstance(constant, CodeType):
        return constant.co_code, constant.co_names, [instructions(inner) for inner in constant.co_consts]
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def behaviour(code: CodeType) -> list[Any]:
    """Like `instructions`, and also without what docstrings and line breaks leave in compiled code."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]
    offsets = [step.offset for step in steps]
    described = []
    for step in steps:
        argument: Any = step.argval
        if isinstance(step.argval, CodeType):
            argument = behaviour(step.argval)
        elif step.opcode in dis.hasjrel:
            argument = bisect_left(offsets, step.argval)
        elif step.opcode in dis.hasconst:
            argument = instructions(code.co_consts[step.arg or 0])
        described.append((step.opname, argument))
    return described


def named_operations(code: CodeType) -> Iterator[tuple[str, str]]:
    """Yield pairs such as ("LOAD_GLOBAL", "np"), for `code` and the functions inside it."""
    for inner in nested_code(code):
        yield from ((op.opname, op.argval) for op in dis.get_instructions(inner) if isinstance(op.argval, str))


def unlike_file(module: ModuleType | None, source: bytes) -> Iterator[tuple[str, str]]:
    """Yield (name, loaded form) for the functions and constants that a fresh import of `source` would not give."""
    if module is None or type(module.__loader__).__name__ != "SourceFileLoader":  # other loaders may rewrite the code
        return
    try:
        tree, compiled, assigned = _parsed(source)
    except SyntaxError:
        return
    classes = [value for value in vars(module).values() if isinstance(value, type)]
    for member in [member for owner in (module, *classes) for member in vars(owner).values()]:
        is_from_file = inspect.isfunction(member) and member.__code__.co_filename == module.__file__
        if is_from_file and repr(behaviour(member.__code__)) not in compiled:
            yield member.__qualname__, repr(instructions(member.__code__))
    for node in tree.body:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            name = node.targets[0].id
            with suppress(ValueError, TypeError):  # it is no literal
                literal, value = ast.literal_eval(node.value), vars(module).get(name)
                # A name that the module assigns twice, or fills as a container, is its own business.
                if assigned.count(name) == 1 and isinstance(literal, int | float | str) and value != literal:
                    yield name, repr(value)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


class Import(NamedTuple):
    level: int  # the number of leading dots
    module: str
    names: tuple[str, ...]  # empty for a plain `import module`

    def absolute(self, package: str) -> str:
        """Return the full name of the module, for an import that stands in `package`."""
        parent = package.rsplit(".", self.level - 1)[0] if self.level else ""
        return ".".join(part for part in (parent, self.module) if part)


@dataclass
class Uses:
    """What a piece of compiled code refers to."""

    globals: set[tuple[str, ...]] = field(default_factory=set)  # with their attributes, as ("np", "linalg", "norm")
    imports: set[Import] = field(default_factory=set)
    words: set[str] = field(default_factory=set)  # every name and attribute
    texts: set[str] = field(default_factory=set)  # every string constant


def uses_of(code: CodeType) -> Uses:
    """Include the functions and classes that `code` defines."""
    uses = Uses()
    for inner in nested_code(code):
        uses.words.update(inner.co_names)
        uses.texts.update(_texts_in(inner.co_consts))
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for position, step in enumerate(steps):
            if step.opname in _GLOBAL_LOADS:
                uses.globals.add(_dotted_name(steps, position))
            elif step.opname == "IMPORT_NAME":
                level, names = steps[position - 2].argval, steps[position - 1].argval
                uses.imports.add(Import(level, step.argval, names or ()))
    return uses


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
    ours = [Path(__file__).parents[2] / package for package in _OUR_PACKAGES]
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
    yield from (module for module in names if file_of(module) and is_user_module(module))


def _modules_in(package: str) -> list[str]:
    if package:
        return submodules(package)
    folders = [folder for folder in sys.path if is_user_file(Path(folder, "any.py").absolute())]
    return [module.name for module in pkgutil.iter_modules(folders)]


@lru_cache(maxsize=64)  # many algorithms share one module
def _parsed(source: bytes) -> tuple[ast.Module, set[str], list[str]]:
    """Return the tree, each function's behaviour, and each name that is assigned."""
    tree = ast.parse(source)
    compiled = {repr(behaviour(code)) for code in nested_code(compile(tree, "", "exec", dont_inherit=True))}
    assigned = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return tree, compiled, assigned


def _dotted_name(steps: list[dis.Instruction], start: int) -> tuple[str, ...]:
    stop = start + 1
    while stop < len(steps) and steps[stop].opname in _ATTRIBUTE_LOADS:
        stop += 1
    return tuple(step.argval for step in steps[start:stop])


def _texts_in(constant: Any) -> list[str]:
    if isinstance(constant, tuple | frozenset):
        return [text for item in constant for text in _texts_in(item)]
    return [constant] if isinstance(constant, str) else []
