"""`cache/<alg>.index` spares parsing the results whose files have not changed. It may be deleted at any time."""

import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from tab_bench.store.origin import Origin
from tab_bench.store.results import SeriesResults

_VERSION = 6


class Entry(NamedTuple):
    """One series. Its stamps change whenever a file that they cover does."""

    results: SeriesResults
    files: tuple[str, ...]  # those of each result that `stamp` covers
    stamp: int
    quick_stamp: int | None  # covers `metrics.yaml` alone; None if another tool has written here


@dataclass
class AlgCache:
    series: dict[str, Entry] = field(default_factory=dict)  # by their paths below the algorithm's folder
    summaries: dict[str, int] = field(default_factory=dict)  # a stamp of each one with its results, when they agreed

    def dump(self) -> bytes:
        """Store each layout, list of files and part of an origin once, and refer to it by its position."""
        positions: dict[Any, int] = {}

        def position(value: Any) -> int:
            return positions.setdefault(value, len(positions))

        table = {}
        for path, (results, files, *stamps) in self.series.items():
            shapes = [(position(layout), o and list(map(position, o)), edited) for layout, o, edited in results.shapes]
            columns = position(results.splits), shapes, position(results.shape_of), results.packed, results.digests
            table[path] = (*columns, position(files), *stamps)
        body = msgpack.packb([_VERSION, list(positions), table, self.summaries])
        return zlib.crc32(body).to_bytes(4) + body

    @classmethod
    def load(cls, path: Path) -> "AlgCache":
        with suppress(OSError, ValueError, TypeError, LookupError):
            content = path.read_bytes()
            if zlib.crc32(body := memoryview(content)[4:]).to_bytes(4) == content[:4]:
                version, shared, table, summaries = msgpack.unpackb(body, use_list=False)
                if version == _VERSION:
                    return cls({name: _entry(shared, *row) for name, row in table.items()}, summaries)
        return cls()


def _entry(shared: Any, splits: int, shapes: Any, shape_of: int, packed: bytes, digests: str, *rest: Any) -> Entry:
    shapes = [(shared[layout], o and Origin._make([shared[i] for i in o]), edited) for layout, o, edited in shapes]
    return Entry(SeriesResults(shared[splits], shapes, shared[shape_of], packed, digests), shared[rest[0]], *rest[1:])
