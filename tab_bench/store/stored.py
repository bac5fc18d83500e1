"""Results as read from a store: their values and origins."""

import json
import os
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from tab_bench.data.paths import METRICS_FILE, OTHER_FILE, PREDICTION_FILES, RECORD_FILE
from tab_bench.errors import DamagedFileError
from tab_bench.fileio.store_files import digest, read_packed, reading, unpack, with_unix_lines
from tab_bench.store.metrics_file import Layout, first_gap, flatten, parse_metrics
from tab_bench.store.origin import Origin

_DIGEST_LENGTH = len(digest(b""))


class StoredResult(NamedTuple):
    layout: Layout
    packed_values: bytes
    digest: str  # of metrics.yaml, or of the summary that stands in for it
    origin: Origin | None  # None if another tool wrote it
    edited: bool  # metrics.yaml is no longer the one that run.json describes

    @property
    def shape(self) -> "Shape":
        return self.layout, self.origin, self.edited

    def value(self, position: int) -> float:
        return struct.unpack_from("<d", self.packed_values, 8 * position)[0]

    def values(self) -> dict[Any, float]:
        return dict(zip(self.layout, struct.unpack(f"<{len(self.layout)}d", self.packed_values), strict=True))


Shape = tuple[Layout, Origin | None, bool]  # what many results share


class SeriesResults(Mapping[int, StoredResult]):
    """The results of one series by split, held in a few long strings. Most callers need only `splits` and `shapes`."""

    def __init__(
        self, splits: Sequence[int], shapes: Sequence[Shape], shape_of: Sequence[int], packed: bytes, digests: str
    ) -> None:
        self.splits, self.shapes, self.shape_of, self.packed, self.digests = splits, shapes, shape_of, packed, digests

    @classmethod
    def of(cls, results: Mapping[int, StoredResult]) -> "SeriesResults":
        splits, shapes = tuple(sorted(results)), dict[Shape, int]()
        rows = [results[split] for split in splits]
        shape_of = tuple(shapes.setdefault(row.shape, len(shapes)) for row in rows)
        packed, digests = b"".join(row.packed_values for row in rows), "".join(row.digest for row in rows)
        return cls(splits, tuple(shapes), shape_of, packed, digests)

    def rows(self) -> Iterator[tuple[int, StoredResult]]:
        """Like `items`, without keeping anything."""
        stop = 0
        for i, split in enumerate(self.splits):
            layout, origin, edited = self.shapes[self.shape_of[i]]
            start, stop, own = stop, stop + 8 * len(layout), self.digests[i * _DIGEST_LENGTH : (i + 1) * _DIGEST_LENGTH]
            yield split, StoredResult(layout, self.packed[start:stop], own, origin, edited)

    @cached_property
    def _by_split(self) -> dict[int, StoredResult]:
        return dict(self.rows())

    def __getitem__(self, split: int) -> StoredResult:
        return self._by_split[split]

    def __iter__(self) -> Iterator[int]:
        return iter(self.splits)

    def __len__(self) -> int:
        return len(self.splits)


def inputs_digest(members: Iterable[StoredResult | None]) -> str:
    """Tell the members' results from any others, by values that `rescore` leaves as they are."""
    parts = [member and _telling_values(member) for member in members]
    return digest(repr(parts).encode())


def _telling_values(result: StoredResult) -> list[float]:
    added_metrics = result.origin.added_metrics if result.origin else "null"
    return [result.value(i) for i in _telling_positions(result.layout, added_metrics)]


@lru_cache(maxsize=256)
def _telling_positions(layout: Layout, added_metrics: str) -> list[int]:
    added = json.loads(added_metrics) or ()
    original = [i for i, key in enumerate(layout) if key[4] not in added]
    telling = [i for i in original if layout[i][4] in ("class_error", "cross_entropy", "rmse", "mae")]
    return sorted(telling or original, key=layout.__getitem__)


def read_result(folder: str, n_cv: int) -> StoredResult:
    """Read a result folder. pytabkit writes its files in place, so any of them may be missing or cut."""
    with reading(path := f"{folder}/{METRICS_FILE}"), open(path, "rb") as file:
        content = with_unix_lines(file.read())
        layout, values = parse_metrics(content)
    if gap := first_gap(layout, n_cv, "refit" in read_packed(f"{folder}/{OTHER_FILE}")):
        raise DamagedFileError(path, f"the file is cut: it lacks {gap}")
    for name in PREDICTION_FILES.values():
        if os.path.exists(path := f"{folder}/{name}") and not _has_zip_ending(path):
            raise DamagedFileError(path, "the file is cut")
    origin, edited = None, False
    if os.path.exists(path := f"{folder}/{RECORD_FILE}"):
        with reading(path), open(path, "rb") as file:
            record = json.load(file)
            origin = Origin(*map(_shared, Origin.from_record(record)))
            edited = digest(content) not in (record["files"][METRICS_FILE], record.get("earlier_metrics"))
    return StoredResult(layout, _pack(values), digest(content), origin and _shared(origin), edited)


def read_summary(path: Path) -> dict[str, SeriesResults]:
    """Return a summary's results by split type."""
    with reading(path):
        content = path.read_bytes()
        results = {}
        for split_type, tree in unpack(content).items():
            if not (isinstance(tree, dict) and "cv" in tree):  # pytabkit tolerates other keys here
                continue
            columns, own = dict(flatten(tree, depth=5)), digest(content)
            layout, by_split = tuple(columns), enumerate(zip(*columns.values(), strict=True))
            rows = {i: StoredResult(layout, _pack(row), own, None, False) for i, row in by_split}
            results[split_type] = SeriesResults.of(rows)
        return results


@lru_cache(maxsize=4096)
def _shared(value: Any) -> Any:
    """Return one object for equal values, so that each is in memory once."""
    return value


def _pack(values: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(values)}d", *values)


def _has_zip_ending(path: str) -> bool:
    import zipfile

    return zipfile.is_zipfile(path)
