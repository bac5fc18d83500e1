"""The statements in the user's modules that a model can reach. In doubt, a statement counts.

A module's `_Outline` lists its top-level statements without comments or formatting, and `Reach` follows names there.
"""

from __future__ import annotations

import ast
import inspect
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from tab_bench.fileio.store_files import digest
from tab_bench.run.user_code import (
    LOADERS,
    Import,
    Uses,
    file_of,
    files_named,
    folders_of,
    is_user_module,
    modules_named,
    package_of,
    submodules,
    unlike_file,
    uses_of,
)

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_NEVER_ON_IMPORT = ("__name__ == '__main__'", "'__main__' == __name__", "TYPE_CHECKING", "typing.TYPE_CHECKING")
_LOOKUPS_BY_TEXT = {("globals",), ("eval",), ("exec",), ("sys", "modules")}
_FINDS_SUBCLASSES = {"__init_subclass__", "__subclasses__", "metaclass"}
_MAX_DEPTH = 8  # of attributes; a package that imports a name from its namesake would else grow it without end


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
        if not is_user_module(name):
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
        path = file_of(name) if name != "__main__" and is_user_module(name) else None
        self._modules[name] = module = _Module(name, path) if path else None
        if "." in name:
            self._enter(name.rpartition(".")[0])
        if module is None:
            return None
        for loaded in module.outline.loads:
            self._enter(loaded)
        for statement in module.outline.statements:
            sources = [target for called in statement.calls for target in module.outline.imported[called]]
            calls_user_code = any(is_user_module(source.partition(".")[0]) for source in sources)
            if statement.has_effects or calls_user_code or statement.defines == "__getattr__":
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
        if statements and inspect.ismodule(value) and is_user_module(value.__name__):  # assigned, as from a loader
            self.loaded_by_name.add(value.__name__)
            self.add([*value.__name__.split("."), *attributes[:_MAX_DEPTH]])

    def _reach(self, module: _Module, statement: _Statement) -> None:
        if statement not in module.reached:
            module.reached.add(statement)
            self._waiting.append(partial(self._follow_uses, module, statement.uses))

    def _follow_uses(self, module: _Module, uses: Uses) -> None:
        self.add_uses(uses, module.package, module.path.parent)
        for dotted in uses.globals:
            self._reach_name(module, dotted)
            if dotted[:2] in _LOOKUPS_BY_TEXT:
                self._reach_all(module)


def parse_bare(source: bytes | str) -> ast.Module:
    """Parse code, and drop its docstrings."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *_DEFINITIONS)):
            kept = [statement for statement in node.body if not _does_nothing(statement)]
            node.body = kept or [ast.Pass()]
    return ast.fix_missing_locations(tree)


def syntax_digest(node: ast.AST) -> str:
    return digest(repr(_as_data(node)).encode())


@dataclass(frozen=True, eq=False)
class _Statement:
    digest: str
    uses: Uses
    binds: frozenset[str] = frozenset()  # the names whose values it sets or may change
    has_effects: bool = True  # then it counts even if nobody uses those names
    calls: frozenset[str] = frozenset()  # the names that it calls on import, such as its decorators
    defines: str | None = None  # the name of a function or class
    is_subclass: bool = False


@dataclass
class _Outline:
    statements: list[_Statement] = field(default_factory=list)
    imported: dict[str, list[str]] = field(default_factory=dict)  # as {"norm": ["numpy.linalg.norm"]}
    star_imports: list[str] = field(default_factory=list)
    loads: list[str] = field(default_factory=list)  # all that its imports name, some of which are no modules


@dataclass
class _Module:
    name: str
    path: Path
    reached: set[_Statement] = field(default_factory=set)
    names: set[str] = field(default_factory=set)  # those that were asked for

    def __post_init__(self) -> None:
        self.source = self.path.read_bytes()
        self.package = package_of(self.name, self.path)
        self.outline = _outline_of(self.source, self.package)


@lru_cache(maxsize=256)  # many algorithms share one module
def _outline_of(source: bytes, package: str) -> _Outline:
    outline = _Outline()
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has given them on import
            nodes = list(_run_on_import(parse_bare(source).body))
            defined = {node.name: node for node in nodes if isinstance(node, _DEFINITIONS)}
            for node in nodes:
                if isinstance(node, ast.Import | ast.ImportFrom):
                    _add_import(outline, node, package)
            for node in nodes:
                if not isinstance(node, ast.Import | ast.ImportFrom):
                    outline.statements.append(_statement(node, defined, outline.imported))
    except (SyntaxError, ValueError):  # the job that imports it will say so
        return _Outline([_Statement(digest(source), Uses())])
    return outline


def _as_data(node: Any) -> Any:
    """Unlike `ast.dump`, this leaves out empty fields, which each version of Python has more of."""
    if isinstance(node, list):
        return [_as_data(item) for item in node]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _as_data(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
    return type(node).__name__, sorted(fields.items())


def _does_nothing(node: ast.stmt) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _run_on_import(nodes: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in nodes:
        if isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_ON_IMPORT:
            yield from node.orelse
        elif not _does_nothing(node):
            yield node


def _add_import(outline: _Outline, node: ast.Import | ast.ImportFrom, package: str) -> None:
    for alias in node.names:
        if isinstance(node, ast.Import):
            target = alias.name if alias.asname else alias.name.partition(".")[0]
            outline.loads.append(alias.name)
            outline.imported.setdefault(alias.asname or target, []).append(target)
            continue
        module = Import(node.level, node.module or "", ()).absolute(package)
        if alias.name == "*":
            outline.loads.append(module)
            outline.star_imports.append(module)
        else:
            outline.loads.append(f"{module}.{alias.name}")
            outline.imported.setdefault(alias.asname or alias.name, []).append(f"{module}.{alias.name}")


def _statement(node: ast.stmt, defined: Mapping[str, ast.stmt], imported: Mapping[str, Any]) -> _Statement:
    uses = uses_of(compile(ast.Module([node], []), "", "exec", dont_inherit=True))
    if isinstance(node, _DEFINITIONS):
        binds, called = {node.name}, node.decorator_list
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and not _stores_into_object(node):
        binds = {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
        called = [part.func for part in ast.walk(node) if isinstance(part, ast.Call)]
    else:
        return _Statement(syntax_digest(node), uses)

    has_effects, calls = False, set()
    for callee in called:
        dotted = ast.unparse(callee).partition("(")[0].split(".")
        first, last = dotted[0], dotted[-1]
        if "register" in last.lower():
            has_effects = True
        elif last[:1].isupper():  # a class, which only makes an object
            continue
        elif first in imported:
            calls.add(first)
        elif isinstance(defined.get(first), ast.FunctionDef) and len(dotted) == 1:
            has_effects = has_effects or _may_change_state(defined[first])
        else:  # a method may change its object, as a draw does its generator
            binds.add(first)
    return _Statement(
        syntax_digest(node),
        uses,
        binds=frozenset(binds),
        has_effects=has_effects,
        calls=frozenset(calls),
        defines=node.name if isinstance(node, _DEFINITIONS) else None,
        is_subclass=isinstance(node, ast.ClassDef) and bool(node.bases or node.keywords),
    )


def _stores_into_object(node: ast.AST) -> bool:
    parts = [part for part in ast.walk(node) if isinstance(part, ast.Attribute | ast.Subscript)]
    return any(not isinstance(part.ctx, ast.Load) for part in parts)


def _may_change_state(function: ast.stmt) -> bool:
    """A call whose value is dropped can only be there for its effect."""
    return _stores_into_object(function) or any(isinstance(part, ast.Global | ast.Expr) for part in ast.walk(function))


def _is_module(name: str) -> bool:
    return bool(file_of(name) or folders_of(name))


def _describe(module: _Module) -> list[Any]:
    """Imports and definitions may be reordered, but the order of other statements counts."""
    reached = [statement for statement in module.outline.statements if statement in module.reached]
    definitions = [statement for statement in reached if statement.defines]
    definitions.sort(key=lambda statement: str(statement.defines))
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
