"""Reading compiled code: for functions that have no source, and for modules that may differ from their file."""

import ast
import dis
import inspect
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any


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
    values = list(vars(module).values())
    for member in [*values, *(inner for value in values if isinstance(value, type) for inner in vars(value).values())]:
        is_from_file = inspect.isfunction(member) and member.__code__.co_filename == module.__file__
        if is_from_file and repr(behaviour(member.__code__)) not in compiled:
            yield member.__qualname__, repr(instructions(member.__code__))
    for node in tree.body:
        if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            with suppress(ValueError, TypeError):  # it is no literal
                literal, value = ast.literal_eval(node.value), vars(module).get(target.id)
                # A name that the module assigns twice, or fills as a container, is its own business.
                if assigned.count(target.id) == 1 and isinstance(literal, int | float | str) and value != literal:
                    yield target.id, repr(value)


@lru_cache(maxsize=64)  # many algorithms share one module
def _parsed(source: bytes) -> tuple[ast.Module, set[str], list[str]]:
    """Return the tree, each function's behaviour, and each name that is assigned."""
    tree = ast.parse(source)
    compiled = {repr(behaviour(code)) for code in nested_code(compile(tree, "", "exec", dont_inherit=True))}
    assigned = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return tree, compiled, assigned


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)
