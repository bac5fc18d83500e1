"""Results as read from a store: their values and origins."""

import io
import json
import math
import os
import re
import struct
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tab_bench.data.common import ABX_METRIC
from tab_bench.data.paths import METRICS_FILE, OTHER_FILE, PREDICTION_FILES, RECORD_FILE, TIMES_FILE
from tab_bench.errors import DamagedFileError, InputError
from tab_bench.fileio.atomic import write_folder
from tab_bench.fileio.store_files import digest, pack, plain, read_packed, reading, unpack, with_unix_lines
from tab_bench.fileio.yaml_files import dump_yaml, parse_yaml, read_yaml
from tab_bench.store.origin import Origin

ValueKey = tuple[str, str, str, str, str]  # mode, part, n_models, start_idx, metric
Layout = tuple[ValueKey, ...]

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


class StoredTimes(NamedTuple):
    fit_time: float
    predict_time: float
    origin: Origin | None  # None if another tool wrote them


def read_times(folder: Path) -> StoredTimes:
    with reading(path := folder / TIMES_FILE):
        stored, origin = read_yaml(path), None
        seconds = float(stored["fit_time"]), float(stored["predict_time"])
    if (path := folder / RECORD_FILE).exists():
        with reading(path):
            origin = Origin.from_record(json.loads(path.read_bytes()))
    return StoredTimes(*seconds, origin)


class ResultManager:
    """The metrics, the other values and the predictions of one split. Predictions are (models, all rows, outputs)."""

    def __init__(self) -> None:
        self.metrics_dict: dict[str, Any] = {}
        self.other_dict: dict[str, Any] = {}
        self.y_preds_cv: np.ndarray | None = None
        self.y_preds_refit: np.ndarray | None = None

    def add_results(self, is_cv: bool, results_dict: Mapping[str, Any]) -> None:
        """Take `metrics` and perhaps `y_preds`. All other keys go to `other_dict`."""
        mode, other = "cv" if is_cv else "refit", dict(results_dict)
        self.metrics_dict[mode] = other.pop("metrics")
        if (y_preds := other.pop("y_preds", None)) is not None:
            setattr(self, f"y_preds_{mode}", np.asarray(y_preds))
        self.other_dict[mode] = other

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the folder as a whole, in place of any that is there."""
        folder = Path(path)
        if folder.is_dir() and any(folder.iterdir()) and not (folder / METRICS_FILE).exists():
            raise FileExistsError(f"{folder} holds other files than a result's, and saving would replace them.")
        write_folder(folder, self.to_files(), replace=True)

    def to_files(self, y_pred_format: str = "npz") -> dict[str, bytes]:
        files, other = {METRICS_FILE: dump_yaml(plain(self.metrics_dict))}, plain(self.other_dict)
        for mode, name in PREDICTION_FILES.items():
            if (y_preds := getattr(self, f"y_preds_{mode}")) is None:
                continue
            if y_pred_format == "npz":
                files[name] = _npz(y_preds)
            else:
                other.setdefault(mode, {})["y_preds"] = y_preds.tolist()
        return {**files, OTHER_FILE: pack(other)}

    @staticmethod
    def load(path: str | os.PathLike[str], load_other: bool = True, load_preds: bool = True) -> "ResultManager":
        """Read a result. Predictions come from the `.npz` files, or else from `other.msgpack.gz`."""
        folder, result = Path(path), ResultManager()
        result.metrics_dict = read_yaml(folder / METRICS_FILE)
        for mode in PREDICTION_FILES if load_preds else ():
            setattr(result, f"y_preds_{mode}", read_predictions(folder, mode))
        result.other_dict = read_other(folder) if load_other else {}
        return result


def read_other(folder: Path) -> dict[str, Any]:
    """Return `other.msgpack.gz` without predictions."""
    other = read_packed(folder / OTHER_FILE)
    with reading(folder / OTHER_FILE):
        for mode in PREDICTION_FILES:
            (other.get(mode) or {}).pop("y_preds", None)
    return other


def read_predictions(folder: Path, mode: str) -> np.ndarray | None:
    if (path := folder / PREDICTION_FILES[mode]).exists():
        with reading(path), np.load(path, allow_pickle=False) as archive:
            return archive["y_preds"]
    with reading(folder / OTHER_FILE):
        listed = (read_packed(folder / OTHER_FILE).get(mode) or {}).get("y_preds")
        return None if listed is None else np.array(listed, dtype=np.float64)


def _npz(y_preds: np.ndarray) -> bytes:
    """Like `np.savez_compressed`, whose fixed compression level takes several times as long."""
    buffer = io.BytesIO()
    archive = zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("y_preds.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array(member, y_preds.astype(np.float64), allow_pickle=False)
    return buffer.getvalue()
