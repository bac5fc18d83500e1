"""What a piece of compiled code refers to."""

import dis
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from tab_bench.run.algorithms.bytecode import nested_code

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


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


def _dotted_name(steps: list[dis.Instruction], start: int) -> tuple[str, ...]:
    stop = start + 1
    while stop < len(steps) and steps[stop].opname in _ATTRIBUTE_LOADS:
        stop += 1
    return tuple(step.argval for step in steps[start:stop])


def _texts_in(constant: Any) -> list[str]:
    if isinstance(constant, tuple | frozenset):
        return [text for item in constant for text in _texts_in(item)]
    return [constant] if isinstance(constant, str) else []
