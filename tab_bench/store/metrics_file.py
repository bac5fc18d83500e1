"""Parsing `metrics.yaml` quickly, and telling a whole one from one that was cut."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from tab_bench.data.common import ABX_METRIC
from tab_bench.errors import InputError
from tab_bench.fileio.yaml_files import parse_yaml

ValueKey = tuple[str, str, str, str, str]  # mode, part, n_models, start_idx, metric
Layout = tuple[ValueKey, ...]

ABX_KEY: ValueKey = ("cv", "test", "1", "0", ABX_METRIC)
_NUMBER = re.compile(rb": (-?\d+\.\d+(?:e[-+]\d+)?|\.nan|-?\.inf)\n")
_MAX_KNOWN_LAYOUTS = 1000
_known_layouts: dict[bytes, Layout] = {}


def parse_metrics(content: bytes) -> tuple[Layout, list[float]]:
    """Return the keys and the values. Files mostly differ in their numbers alone, so YAML parses each shape once."""
    pieces = _NUMBER.split(content)
    shape = b"\0".join(pieces[::2])
    numbers = [float(text.replace(b".", b"") if text[-1] > ord("9") else text) for text in pieces[1::2]]
    if shape in _known_layouts:
        return _known_layouts[shape], numbers
    if not content.endswith((b"\n", b"}")):
        raise InputError("the file was cut in the middle of a line" if content else "the file is empty")
    leaves = dict(flatten(parse_yaml(content), depth=5))
    layout, values = tuple(leaves), [float(value) for value in leaves.values()]
    # YAML's NaN has other bits than Python's, and results are compared by their bits.
    values = [math.nan if math.isnan(value) else value for value in values]
    if repr(values) == repr(numbers) and len(_known_layouts) < _MAX_KNOWN_LAYOUTS:
        _known_layouts[shape] = layout
    return layout, values


def flatten(tree: Any, depth: int) -> Iterator[tuple[Any, Any]]:
    """Yield (keys, leaf) for dictionaries that are nested exactly `depth` deep."""
    if not depth:
        yield (), tree
    elif isinstance(tree, Mapping):
        for key, branch in tree.items():
            yield from (((str(key), *keys), leaf) for keys, leaf in flatten(branch, depth - 1))
    else:
        raise InputError("the file is cut, or does not hold [mode][part][n_models][start_idx][metric]")


@lru_cache(maxsize=_MAX_KNOWN_LAYOUTS)
def first_gap(layout: Layout, n_cv: int, has_refit: bool) -> str | None:
    """Name a value that a finished result would have, and this one lacks."""
    if layout == (ABX_KEY,):  # nothing is trained, so there is no train or validation error
        return None
    n_refit = max(len({key[3] for key in layout if key[0] == "refit"}), has_refit)
    blocks = [("cv", part, "1", str(j)) for part in ("test", "train", "val") for j in range(n_cv)]
    blocks += [("refit", part, "1", str(j)) for part in ("test", "train") for j in range(n_refit)]
    metrics = sorted({key[4] for key in layout if key[:4] == blocks[0]}) or ["any metric"]
    present = set(layout)
    return next(("/".join((*block, m)) for block in blocks for m in metrics if (*block, m) not in present), None)
