"""YAML that can neither run code nor exhaust memory: the store's files, and the ones that users type."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import yaml

from tab_bench.errors import InputError
from tab_bench.fileio.store_files import reading

MAX_DEPTH = 100
MAX_VALUES = 5_000_000  # with every alias expanded
_NUMBER_CODES = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")


class _InertLoader(yaml.CSafeLoader):
    """Reads the Python tags that pytabkit writes as plain data, and imports nothing."""


def _plain_data(loader: Any, tag: str, node: yaml.Node) -> Iterator[Any]:
    # A generator, as PyYAML asks of containers that may refer to themselves.
    if isinstance(node, yaml.MappingNode):
        mapping: dict[Any, Any] = {}
        yield mapping
        mapping.update(loader.construct_mapping(node))
    elif isinstance(node, yaml.SequenceNode):
        items: list[Any] = []
        yield items
        items.extend(loader.construct_sequence(node))
    else:
        yield node.value or tag.rpartition(":")[2]


def _tuple(loader: Any, node: yaml.Node) -> tuple[Any, ...]:
    return tuple(loader.construct_sequence(node))


def _numpy_scalar(loader: Any, node: yaml.SequenceNode) -> Any:
    dtype, raw = loader.construct_sequence(node, deep=True)
    code, byte_order = dtype["args"][0], dtype["state"][1]
    if code not in _NUMBER_CODES:
        return [dtype, raw]
    return np.frombuffer(raw, byte_order + code).item()


_InertLoader.add_multi_constructor("", _plain_data)
_InertLoader.add_constructor("tag:yaml.org,2002:python/tuple", _tuple)
_InertLoader.add_constructor("tag:yaml.org,2002:python/object/apply:numpy.core.multiarray.scalar", _numpy_scalar)
_InertLoader.add_constructor("tag:yaml.org,2002:python/object/apply:numpy._core.multiarray.scalar", _numpy_scalar)


class _TypedLoader(yaml.CSafeLoader):
    """Reads plain values as people mean them: `1e-3` is a number, and `no` and `1:30` are text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise InputError(f"line {key.start_mark.line + 1}: the key {key.value!r} is given twice.")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _type, _pattern in {
    "null": r"~|null|Null|NULL|None|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+|\.inf)|\.nan",
    "merge": r"<<",
}.items():
    _TypedLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_type}", re.compile(rf"(?:{_pattern})\Z"), None)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def dump_yaml(value: Any) -> bytes:
    """Return block-style YAML with sorted keys, as pytabkit writes it."""
    return yaml.dump(value, Dumper=_Dumper, encoding="utf-8")


def parse_yaml(content: bytes) -> Any:
    _check_size(content)
    return yaml.load(content, _InertLoader)


def read_yaml(path: Path) -> Any:
    with reading(path):
        return parse_yaml(path.read_bytes())


def parse_typed_yaml(text: str) -> Any:
    """Parse a file that a user wrote. Python tags are refused."""
    try:
        _check_size(text)
        return yaml.load(text, _TypedLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "\n\t" in text else ""
        raise InputError(f"{line}not valid YAML: {error.problem}.{hint}") from error
    except yaml.YAMLError as error:
        raise InputError(f"not valid YAML: {error}") from error


def _check_size(content: bytes | str) -> None:
    """Refuse deep nesting, which overflows libyaml's stack, and aliases that multiply."""
    total = 0
    open_collections: list[tuple[str | None, int]] = []
    anchor_sizes: dict[str | None, int] = {}
    for event in yaml.parse(content, yaml.CSafeLoader):
        total += anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            anchor_sizes[anchor] = total - start
        if len(open_collections) > MAX_DEPTH or total > MAX_VALUES:
            raise InputError(f"the YAML is nested over {MAX_DEPTH} deep, or holds over {MAX_VALUES:,} values.")
