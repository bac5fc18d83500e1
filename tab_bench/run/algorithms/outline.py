"""A module's top-level statements, without comments, docstrings or formatting."""

import ast
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from tab_bench.fileio.store_files import digest
from tab_bench.run.algorithms.uses import Import, Uses, uses_of

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_NEVER_ON_IMPORT = ("__name__ == '__main__'", "'__main__' == __name__", "TYPE_CHECKING", "typing.TYPE_CHECKING")


@dataclass(frozen=True, eq=False)
class Statement:
    digest: str
    uses: Uses
    binds: frozenset[str] = frozenset()  # the names whose values it sets or may change
    has_effects: bool = True  # then it counts even if nobody uses those names
    calls: frozenset[str] = frozenset()  # the names that it calls on import, such as its decorators
    defines: str | None = None  # the name of a function or class
    is_subclass: bool = False


@dataclass
class Outline:
    statements: list[Statement] = field(default_factory=list)
    imported: dict[str, list[str]] = field(default_factory=dict)  # as {"norm": ["numpy.linalg.norm"]}
    star_imports: list[str] = field(default_factory=list)
    loads: list[str] = field(default_factory=list)  # all that its imports name, some of which are no modules


@lru_cache(maxsize=256)  # many algorithms share one module
def outline_of(source: bytes, package: str) -> Outline:
    outline = Outline()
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
        return Outline([Statement(digest(source), Uses())])
    return outline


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


def _add_import(outline: Outline, node: ast.Import | ast.ImportFrom, package: str) -> None:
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


def _statement(node: ast.stmt, defined: Mapping[str, ast.stmt], imported: Mapping[str, Any]) -> Statement:
    uses = uses_of(compile(ast.Module([node], []), "", "exec", dont_inherit=True))
    if isinstance(node, _DEFINITIONS):
        binds, called = {node.name}, node.decorator_list
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and not _stores_into_object(node):
        binds = {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
        called = [part.func for part in ast.walk(node) if isinstance(part, ast.Call)]
    else:
        return Statement(syntax_digest(node), uses)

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
    return Statement(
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
