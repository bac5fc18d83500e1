"""Items as plain data, so that a store keeps what was read and does not depend on how a file was spelled."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgpack
import numpy as np

from tab_bench.abx.items import Column, Items, Spans
from tab_bench.errors import InputError
from tab_bench.fileio.store_files import digest


def items_to_plain(items: Items) -> dict[str, Any]:
    return {
        "origin": items.origin,
        "line_word": items.line_word,
        "lines": items.lines.astype("<i8").tobytes(),
        **_content(items, items.names),
    }


def items_from_plain(stored: Mapping[str, Any]) -> Items:
    lines, spans = np.frombuffer(stored["lines"], "<i8"), stored["spans"]

    def column(plain: Mapping[str, Any]) -> Column:
        codes = np.frombuffer(plain["codes"], "<i4").astype(np.int64)
        if len(codes) != len(lines) or not -1 <= codes.min() <= codes.max() < len(plain["levels"]):
            raise InputError("a column does not fit the items")
        return Column(np.array(plain["levels"], object), codes)

    if spans:
        times = np.frombuffer(spans["times"], "<f8").reshape(2, len(lines))
        spans = Spans(column(spans["files"]), times, {(side, i): text for side, i, text in spans["exact"]})
    labels = {name: column(plain) for name, plain in stored["labels"].items()}
    return Items(stored["origin"], labels, spans, lines, stored["line_word"])


def items_digest(items: Items, labels: Iterable[str]) -> str:
    """Digest the items' places and these labels."""
    return digest(msgpack.packb(_content(items, sorted(set(labels)))))


def _content(items: Items, labels: Iterable[str]) -> dict[str, Any]:
    spans = items.spans and {
        "files": _plain(items.spans.files),
        "times": items.spans.times.astype("<f8").tobytes(),
        "exact": sorted([*place, text] for place, text in items.spans.exact.items()),
    }
    return {"labels": {name: _plain(items.labels[name]) for name in labels}, "spans": spans}


def _plain(column: Column) -> dict[str, Any]:
    return {"levels": column.levels.tolist(), "codes": column.codes.astype("<i4").tobytes()}
