"""Choosing the reader for what a user calls features."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from tab_bench.abx.features.folders import Folder, from_named_arrays, is_array_file, read_array_file
from tab_bench.abx.features.recording import Recording, Source, as_frames
from tab_bench.abx.items import Items
from tab_bench.errors import InputError, about, count, unknown
from tab_bench.fileio.text_tables import json_lines
from tab_bench.fileio.user_files import lines_of, read_text, without_compression

_UNIT_ENDINGS = (".jsonl", ".ndjson", ".units", ".txt", ".tsv")
_NAME_KEYS = ("audio", "file", "#file", "name")
_AUDIO_ENDING = re.compile(r"\.(wav|flac|mp3|ogg|opus|m4a|sph)$", re.IGNORECASE)


def open_source(features: Any, *, group: str | None = None, times: Any = None) -> Source:
    """Take a path, a mapping from files' names to frames, or a function from a name to frames."""
    if times is not None:
        return _WithTimes(open_source(features, group=group), open_source(times))
    if isinstance(features, Mapping):
        arrays = {str(name): frames for name, frames in features.items()}
        return _Arrays("the features", arrays.__getitem__, arrays)
    if callable(features):
        return _Function("the features", features, None)
    if not isinstance(features, str | os.PathLike):
        raise InputError(f"features are a path, or map each file's name to its frames. Got {type(features).__name__}.")
    path = Path(features)
    ending = without_compression(path).suffix.lower()
    if path.is_dir():
        return Folder(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder of features.")
    if ending in _UNIT_ENDINGS:
        return _Units(path, is_json=ending in _UNIT_ENDINGS[:2])
    if is_array_file(path):
        raise InputError(f"{path} holds the features of one file. Name its folder.")
    from tab_bench.abx.features.h5features import H5Features

    return H5Features(path, group)


def require_files(source: Source, items: Items, among: np.ndarray) -> list[str]:
    """Return the files of some items, all of which the source must have."""
    assert items.spans
    files, known = items.spans.files, source.names()
    codes = np.flatnonzero(np.bincount(files.codes[among]))
    absent = [code for code in codes if known is not None and files.levels[code] not in known]
    if absent and known is not None:
        item = among[np.isin(files.codes[among], absent).argmax()]
        others = f" {len(absent):,} of {len(codes):,} files are missing." if len(absent) > 1 else ""
        nearest = unknown("file", files.values(item), list(known)[:5000])
        raise InputError(f"{source.origin} has no features for {items.describe(item)}: {nearest}{others}")
    return files.levels[codes].tolist()


def joined_entries(entries: Any, items: Items, are_units: bool) -> tuple[np.ndarray, np.ndarray]:
    """Take an (items, dim) array, or a sequence of each item's frames. Return all frames, and each item's number."""
    if isinstance(entries, str | os.PathLike) and is_array_file(entries):
        entries = read_array_file(os.fspath(entries)).frames[:]
    if not hasattr(entries, "__len__") or len(entries) != len(items) or isinstance(entries, str | dict):
        raise InputError(
            f"{items.origin} has no columns `#file`, `onset` and `offset`, so the features must be an array "
            f"(or its file) or a list, with an entry for each of its {count(len(items), 'item')}."
        )
    with about("the features"):
        if len(getattr(entries, "shape", ())) == 2 or np.ndim(next(iter(entries))) == 0:
            return as_frames(entries), np.ones(len(items), np.int64)
        arrays = [as_frames(entry) for entry in entries]
        if odd := [i for i, array in enumerate(arrays) if array.shape[1] != arrays[0].shape[1]]:
            raise InputError(f"{items.describe(odd[0])} has other dimensions than the first.")
    frames, lengths = np.concatenate(arrays), np.array([len(array) for array in arrays])
    is_flat = not are_units and all(np.ndim(entry) == 1 for entry in entries)
    if is_flat and (lengths == lengths[0]).all():  # rows of a matrix, not sequences of units
        return frames.reshape(len(arrays), -1), np.ones_like(lengths)
    return frames, lengths


class _Arrays(Source):
    def __init__(self, origin: str, get: Callable[[str], Any], names: Collection[str] | None) -> None:
        self.origin, self._get, self._names = origin, get, names

    def names(self) -> Collection[str] | None:
        return self._names

    def read(self, name: str) -> Recording:
        found = self._get(name)
        with about(f"{self.origin} of {name}"):
            if isinstance(found, Mapping):
                return from_named_arrays(found)
            if isinstance(found, tuple) and len(found) == 2 and np.ndim(found[0]):
                return Recording(as_frames(found[0]), found[1])
            return Recording(as_frames(found))


class _Function(_Arrays):
    calls_user_code = True


class _Units(_Arrays):
    """One line a file: `{"audio": "a.wav", "units": [3, 3, 7]}`, or `a 3 3 7` with blanks, commas or a `|`."""

    def __init__(self, path: Path, is_json: bool) -> None:
        self._path, units = path, dict[str, np.ndarray]()
        with about(path):
            text = read_text(path)
            for number, name, listed in _json_units(text) if is_json else _text_units(text):
                name = _AUDIO_ENDING.sub("", PurePath(name).name)
                if name in units:
                    raise InputError(f"line {number} lists {name!r} a second time.")
                try:
                    units[name] = np.array(listed.replace(",", " ").split() if isinstance(listed, str) else listed)
                    if units[name].dtype.kind == "f" and (units[name] % 1).any():
                        raise ValueError("a fraction")
                    units[name] = units[name].astype(np.int64)
                except (ValueError, TypeError, OverflowError) as error:
                    raise InputError(f"line {number}: units must be whole numbers ({error}).") from error
        super().__init__(str(path), units.__getitem__, units)

    def paths(self, names: Collection[str]) -> list[Path]:
        return [self._path]


def _json_units(text: str) -> Sequence[tuple[int, str, Any]]:
    rows = []
    for number, record in json_lines(lines_of(text)):
        key = next((key for key in _NAME_KEYS if key in record), None)
        if key is None or "units" not in record:
            raise InputError(f"line {number} needs the keys `audio` and `units`, but has {', '.join(record)}.")
        rows.append((number, str(record[key]), record["units"]))
    return rows


def _text_units(text: str) -> Sequence[tuple[int, str, Any]]:
    matches = (re.match(r"\s*([^\s|,]+)[\s|,]*(.*)", line) for line in text.splitlines())
    return [(number, match[1], match[2]) for number, match in enumerate(matches, start=1) if match]


class _WithTimes(Source):
    def __init__(self, frames: Source, times: Source) -> None:
        self.origin, self._frames, self._times = frames.origin, frames, times
        self.calls_user_code = frames.calls_user_code or times.calls_user_code

    def names(self) -> Collection[str] | None:
        return self._frames.names()

    def each_file(self) -> list[str]:
        return self._frames.each_file()

    def paths(self, names: Collection[str]) -> list[Path]:
        return self._frames.paths(names) + self._times.paths([self._timed(name) for name in names])

    def read(self, name: str) -> Recording:
        return Recording(self._frames.read(name).frames, self._times.read(self._timed(name)).frames[:])

    def _timed(self, name: str) -> str:
        if (known := self._times.names()) is not None and name not in known:
            raise InputError(f"{self._times.origin} has no times for the file {name!r}.")
        return name

    def close(self) -> None:
        self._frames.close()
        self._times.close()
