"""The statements in the user's modules that a model can reach. In doubt, a statement counts."""

import inspect
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tab_bench.run.algorithms.bytecode import unlike_file
from tab_bench.run.algorithms.named_modules import LOADERS, files_named, modules_named, submodules
from tab_bench.run.algorithms.outline import Statement, outline_of
from tab_bench.run.algorithms.ownership import file_of, folders_of, is_own_module
from tab_bench.run.algorithms.uses import Uses

_LOOKUPS_BY_TEXT = {("globals",), ("eval",), ("exec",), ("sys", "modules")}
_FINDS_SUBCLASSES = {"__init_subclass__", "__subclasses__", "metaclass"}
_MAX_DEPTH = 8  # of attributes; a package that imports a name from its namesake would else grow it without end


@dataclass
class _Module:
    name: str
    path: Path
    reached: set[Statement] = field(default_factory=set)
    names: set[str] = field(default_factory=set)  # those that were asked for

    def __post_init__(self) -> None:
        self.source = self.path.read_bytes()
        self.package = self.name if self.path.stem == "__init__" else self.name.rpartition(".")[0]
        self.outline = outline_of(self.source, self.package)


class Reach:
    """Follows names from one statement to the next, across the user's modules."""

    def __init__(self) -> None:
        self.texts: set[str] = set()  # any of these may name a module to load
        self.loaded_by_name: set[str] = set()
        self._modules: dict[str, _Module | None] = {}
        self._followed: set[tuple[str, ...]] = set()
        self._loaders: set[tuple[str, Path]] = set()  # the package and folder of code that loads modules by name
        self._finds_subclasses = False
        self._waiting: list[partial[None]] = []  # in place of recursion, which a large code base would exhaust

    def defines(self, module_name: str, name: str) -> bool:
        """Tell whether the module's file has a statement for this name. Its effects on import count from now on."""
        module = self._enter(module_name)
        return module is not None and any(name in statement.binds for statement in module.outline.statements)

    def add(self, dotted: Sequence[str]) -> None:
        """Reach what a name such as ("models", "layers", "Block") stands for. A module stands for all that it has."""
        if tuple(dotted) not in self._followed:
            self._followed.add(tuple(dotted))
            self._waiting.append(partial(self._follow, dotted))

    def add_uses(self, uses: Uses, package: str, folder: Path) -> None:
        """Take all from some code but its globals."""
        self.texts |= uses.texts
        self._finds_subclasses |= bool(_FINDS_SUBCLASSES & (uses.words | uses.texts))
        if LOADERS & uses.words:
            self.add_loader(package, folder)
        for statement in uses.imports:
            module = statement.absolute(package).split(".")
            for name in statement.names or ["*"]:
                self.add(module if name == "*" else [*module, name])

    def add_loader(self, package: str, folder: Path) -> None:
        self._loaders.add((package, folder))

    def described(self) -> dict[str, Any]:
        """Return what was reached of each module, as plain data."""
        self._add_what_is_not_named()
        while self._waiting:
            while self._waiting:
                self._waiting.pop()()
            self._add_what_is_not_named()
        parts = {name: _describe(module) for name, module in self._modules.items() if module}
        return {name: part for name, part in parts.items() if any(part)}

    def _add_what_is_not_named(self) -> None:
        for package, folder in list(self._loaders):
            for name in modules_named(self.texts, package):
                self.loaded_by_name.add(name)
                self.add(name.split("."))
            for path in sorted(files_named(self.texts, folder)):
                key = f"{path.parent.name}/{path.name}" if path.parent != folder.resolve() else path.name
                if key not in self._modules:
                    self._modules[key] = module = _Module(path.stem, path)
                    self._reach_all(module)
        for module in filter(None, list(self._modules.values())):
            for statement in module.outline.statements:
                if self._finds_subclasses and statement.is_subclass:
                    self._reach(module, statement)

    def _follow(self, dotted: Sequence[str]) -> None:
        name, rest = dotted[0], list(dotted[1:])
        if not is_own_module(name):
            return
        module = self._enter(name)
        while rest and _is_module(f"{name}.{rest[0]}"):
            if module:  # a package may give the name of a module to something else, as to its main class
                self._reach_name(module, rest)
            name = f"{name}.{rest.pop(0)}"
            module = self._enter(name)
        if module and rest:
            self._reach_name(module, rest)
        elif not rest:
            if module:
                self._reach_all(module)
            for inner in submodules(name):
                self.add(inner.split("."))

    def _enter(self, name: str) -> _Module | None:
        """Reach what importing a module does, whichever of its names are used."""
        if name in self._modules:
            return self._modules[name]
        path = file_of(name) if name != "__main__" and is_own_module(name) else None
        self._modules[name] = module = _Module(name, path) if path else None
        if "." in name:
            self._enter(name.rpartition(".")[0])
        if module is None:
            return None
        for loaded in module.outline.loads:
            self._enter(loaded)
        for statement in module.outline.statements:
            sources = [target for called in statement.calls for target in module.outline.imported[called]]
            calls_own_code = any(is_own_module(source.partition(".")[0]) for source in sources)
            if statement.has_effects or calls_own_code or statement.defines == "__getattr__":
                self._reach(module, statement)
        return module

    def _reach_all(self, module: _Module) -> None:
        for statement in module.outline.statements:
            self._reach(module, statement)
        for name in module.outline.imported:
            self._reach_name(module, [name])
        for source in module.outline.star_imports:
            self.add(source.split("."))

    def _reach_name(self, module: _Module, dotted: Sequence[str]) -> None:
        name, attributes = dotted[0], dotted[1:]
        module.names.add(name)
        statements = [statement for statement in module.outline.statements if name in statement.binds]
        for statement in statements:
            self._reach(module, statement)
        for target in module.outline.imported.get(name, ()):
            self.add([*target.split("."), *attributes[:_MAX_DEPTH]])
            if target.rpartition(".")[2] in LOADERS:
                self.add_loader(module.package, module.path.parent)
        for source in module.outline.star_imports:
            self.add([*source.split("."), *dotted[:_MAX_DEPTH]])
        value = getattr(sys.modules.get(module.name), "__dict__", {}).get(name)
        if statements and inspect.ismodule(value) and is_own_module(value.__name__):  # assigned, as from a loader
            self.loaded_by_name.add(value.__name__)
            self.add([*value.__name__.split("."), *attributes[:_MAX_DEPTH]])

    def _reach(self, module: _Module, statement: Statement) -> None:
        if statement not in module.reached:
            module.reached.add(statement)
            self._waiting.append(partial(self._follow_uses, module, statement.uses))

    def _follow_uses(self, module: _Module, uses: Uses) -> None:
        self.add_uses(uses, module.package, module.path.parent)
        for dotted in uses.globals:
            self._reach_name(module, dotted)
            if dotted[:2] in _LOOKUPS_BY_TEXT:
                self._reach_all(module)


def _is_module(name: str) -> bool:
    return bool(file_of(name) or folders_of(name))


def _describe(module: _Module) -> list[Any]:
    """Imports and definitions may be reordered, but the order of other statements counts."""
    reached = [statement for statement in module.outline.statements if statement in module.reached]
    definitions = sorted((s for s in reached if s.defines), key=lambda statement: str(statement.defines))
    imports = {name: sorted(set(targets)) for name, targets in module.outline.imported.items() if name in module.names}
    bound = {name for statement in reached for name in statement.binds}
    loaded = unlike_file(sys.modules.get(module.name), module.source)
    return [
        [statement.digest for statement in definitions],
        [statement.digest for statement in reached if not statement.defines],
        imports,
        module.outline.star_imports if reached else [],
        {name: form for name, form in loaded if name.partition(".")[0] in bound},
    ]
