"""The source code behind a model: a copy for the store and for workers, and the libraries that it imports."""

import ast
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from tab_bench.fileio.store_files import canonical, digest
from tab_bench.run.user_code import (
    Import,
    file_of,
    instructions,
    is_user_file,
    is_user_module,
    named_operations,
    package_of,
    unlike_file,
)
from tab_models.alg_interfaces.estimator_parts import declared_params


class Sources:
    """Collects the files of `code`, which holds classes and functions.

    The user's modules are taken whole, with those that they import and those in `loaded_by_name`. Of a script or
    notebook, the model's definitions and the globals that they use are followed.
    """

    def __init__(
        self,
        code: Iterable[Any],
        state: Mapping[str, str],
        loaded_by_name: Iterable[str] = (),
        is_users: Callable[[str], bool] = is_user_module,
    ) -> None:
        self._is_users = is_users
        self.files: dict[str, bytes] = {}
        self.user_files: list[str] = []
        self.modules: dict[str, bytes] = {}  # the user's, which another machine needs
        self.libraries: set[str] = set()
        self.unlike_file: list[str] = []  # what this process has loaded otherwise than a worker would
        self._hashed = dict(state)
        self._definitions: list[str] = []
        self._seen: set[int] = set()
        self._ours: list[str] = []
        for item in code:
            self._add(item)
            module = getattr(item, "__module__", None)
            if module and not self._is_users(module):
                self._copy_library_file(module)
        for name in loaded_by_name:
            self._add_module(name)
        script = Path(getattr(sys.modules["__main__"], "__file__", None) or "")
        if script.suffix == ".py" and script.is_file() and is_user_file(script):
            self.files[script.name] = script.read_bytes()
            self.user_files.append(script.name)
        elif self._definitions:
            self.files["interactive.py"] = "\n".join(self._definitions).encode()
            self.user_files.append("interactive.py")

    def to_data(self) -> dict[str, Any]:
        """Return what `take_in` needs in another environment."""
        return {
            "files": self.all_files(),
            "user_files": self.user_files,
            "modules": self.modules,
            "libraries": sorted(self.libraries),
        }

    def take_in(self, data: Mapping[str, Any]) -> None:
        self.files |= data["files"]
        self.user_files += data["user_files"]
        self.modules |= data["modules"]
        self.libraries.update(data["libraries"])

    @property
    def whole_files_hash(self) -> str | None:
        """Results of the first release record this, which changes with each byte of a module."""
        return digest(canonical(self._hashed).encode()) if self._hashed else None

    def all_files(self) -> dict[str, bytes]:
        """Return `files` with our own modules behind the model, which take time to find and only a backup needs."""
        while self._ours:
            self._add_our_module(self._ours.pop())
        return self.files

    def _add(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
        if isinstance(value, type):
            for base in value.__bases__:
                self._add(base)
        if not isinstance(module, str):
            return
        if module.partition(".")[0] == "tab_models":
            self._ours.append(module)
        elif not self._is_users(module):
            self.libraries.add(module.partition(".")[0])
        elif module != "__main__" and file_of(module):
            self._add_module(module)
        elif isinstance(value, type):
            self._add_class(value)
        elif inspect.isfunction(inspect.unwrap(value)):
            self._add_function(inspect.unwrap(value))
        elif not inspect.ismodule(value):
            self._add(type(value))

    def _add_module(self, name: str) -> None:
        """Add one of the user's modules, with its package and their other modules that it imports."""
        path = file_of(name)
        if path is None or _stored_name(name, path) in self.files:
            return
        stored_name, content = _stored_name(name, path), path.read_bytes()
        self.files[stored_name] = self.modules[stored_name] = content
        self.user_files.append(stored_name)
        parent = name.rpartition(".")[0]
        if parent and self._is_users(parent):
            self._add_module(parent)
        self._hashed[name] = digest(content.replace(b"\r\n", b"\n"))
        for attribute, loaded in unlike_file(sys.modules.get(name), content):
            self.unlike_file.append(f"{name}.{attribute}")
            self._hashed[f"{name}.{attribute}"] = digest(loaded.encode())
        for imported in _imports(content, package_of(name, path)):
            if self._is_users(imported) and file_of(imported):
                self._add_module(imported)
            else:
                self.libraries.add(imported.partition(".")[0])

    def _add_our_module(self, name: str) -> None:
        path = file_of(name)
        if path is None or _stored_name(name, path) in self.files:
            return
        content = self.files[_stored_name(name, path)] = path.read_bytes()
        self._ours += [
            imported for imported in _imports(content, package_of(name, path)) if imported.startswith("tab_models")
        ]

    def _add_class(self, cls: type) -> None:
        self._definitions.append(f"class {cls.__name__}({', '.join(base.__name__ for base in cls.__bases__)}):")
        self._hashed[cls.__qualname__] = self._definitions[-1]
        for name, member in vars(cls).items():
            member = getattr(member, "__func__", getattr(member, "fget", member))
            if inspect.isfunction(member) or not name.startswith("__"):
                self._add_global(f"{cls.__qualname__}.{name}", member)

    def _add_function(self, function: FunctionType) -> None:
        try:
            source = inspect.getsource(function)
            self._definitions.append(source)
        except OSError:
            source = None
        # The source of a lambda is the whole line that it stands on.
        text = source if source and function.__name__ != "<lambda>" else repr(instructions(function.__code__))
        self._hashed[f"{function.__qualname__} {digest(text.encode())}"] = ""
        for operation, name in named_operations(function.__code__):
            if operation in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                self._add_global(name, function.__globals__[name])
            elif operation == "IMPORT_NAME" and file_of(name) and self._is_users(name):
                self._add_module(name)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a cell that is still empty
                self._add_global(f"{function.__qualname__}.{name}", cell.cell_contents)

    def _add_global(self, name: str, value: Any) -> None:
        try:
            self._hashed[name] = digest(canonical(value).encode())
        except (TypeError, ValueError):  # no plain data, so perhaps code
            params = declared_params(value)
            if params is not None:
                self._hashed[name] = digest(re.sub(r" at 0x[0-9a-f]+", "", repr(params)).encode())
            elif isinstance(value, np.ndarray):
                self._hashed[name] = digest(repr(value.tolist()).encode() if value.dtype == object else value.tobytes())
            self._add(value)

    def _copy_library_file(self, module: str) -> None:
        path = file_of(module)
        if path:
            self.files.setdefault(_stored_name(module, path), path.read_bytes())


def _stored_name(module: str, path: Path) -> str:
    return module.replace(".", "/") + ("/__init__.py" if path.stem == "__init__" else ".py")


@lru_cache(maxsize=256)
def _imports(source: bytes, package: str) -> list[str]:
    return list(_imported_names(source, package))


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    """Yield every name in a file's import statements that might be a module."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the job that imports it will say so
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = Import(node.level, node.module or "", ()).absolute(package)
            if base:
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
