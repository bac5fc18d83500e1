"""Folders of `.npy`, `.npz` and `.pt` files."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from tab_bench.abx.features.recording import Recording, Source, as_frames
from tab_bench.errors import InputError
from tab_bench.fileio.store_files import reading
from tab_bench.machine.files import READ_BYTES
from tab_models.errors import missing_extra

_READ_WHOLE_BYTES = 4 << 20
_NPY_HEADER = re.compile(rb"\{'descr': '([<>|][fiub]\d)', 'fortran_order': False, 'shape': \((\d+), (\d+)\), \}")


class Folder(Source):
    """Files at any depth. Each goes by its name without the ending, and by its path from the folder."""

    def __init__(self, root: Path) -> None:
        self.origin = str(root)
        self._paths: dict[str, list[str]] = {}
        seen = set()
        for folder, subfolders, files in os.walk(root, followlinks=True):
            real = os.path.realpath(folder)
            subfolders[:] = [] if real in seen else sorted(name for name in subfolders if name[0] != ".")
            prefix = os.path.relpath(folder, root)
            for file in () if real in seen else files:
                stem, _, ending = file.rpartition(".")
                if ending.lower() in _READERS and file[0] != ".":
                    for name in {stem, stem if prefix == "." else f"{prefix}/{stem}"}:
                        self._paths.setdefault(name, []).append(f"{folder}/{file}")
            seen.add(real)
        if not self._paths:
            raise InputError(f"{root} holds no .npy, .npz or .pt file.")

    def names(self) -> Collection[str]:
        return self._paths

    def each_file(self) -> list[str]:
        """Return one name for each file: the bare one, unless two files share it."""
        by_path = {
            found[0]: name
            for name, found in sorted(self._paths.items(), key=lambda item: -len(item[0]))
            if len(found) == 1
        }
        for name, found in self._paths.items():
            if any(path not in by_path for path in found):
                self._path(name)
        return sorted(by_path.values())

    def paths(self, names: Collection[str]) -> list[Path]:
        return [Path(self._path(name)) for name in names]

    def read(self, name: str) -> Recording:
        return read_array_file(self._path(name))

    def _path(self, name: str) -> str:
        first, *others = self._paths[name]
        if others:
            raise InputError(
                f"the features of {name!r} could be {first} or {others[0]}. Keep one, or name a subfolder."
            )
        return first


def read_array_file(path: str) -> Recording:
    with reading(path):
        return _READERS[path.rpartition(".")[2].lower()](path)


def is_array_file(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix[1:].lower() in _READERS and not os.path.isdir(path)


class _MappedRows:
    """A large `.npy` file. It is mapped anew for each slice, since pages that stay mapped count as memory in use."""

    def __init__(self, path: str) -> None:
        self._path = path
        frames = self[:]
        self.shape, self.dtype = frames.shape, frames.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return as_frames(np.load(self._path, mmap_mode="r", allow_pickle=False))[rows]


def _read_npy(path: str) -> Recording:
    descriptor = os.open(path, READ_BYTES)
    try:
        size = os.fstat(descriptor).st_size
        content = os.read(descriptor, size) if size <= _READ_WHOLE_BYTES else b""
    finally:
        os.close(descriptor)
    # numpy takes longer over a header than over a short file's frames, so the usual one is parsed here.
    if content.startswith(b"\x93NUMPY\x01") and (layout := _layout(content[10:128])):
        dtype, shape = layout
        return Recording(np.frombuffer(content, dtype, prod(shape), 10 + content[8] + 256 * content[9]).reshape(shape))
    _require_start(path, b"\x93NUMPY", ".npy")
    return Recording(_MappedRows(path))


@lru_cache(maxsize=4096)
def _layout(header: bytes) -> tuple[np.dtype, tuple[int, int]] | None:
    match = _NPY_HEADER.match(header)
    return (np.dtype(match[1].decode()), (int(match[2]), int(match[3]))) if match and int(match[3]) else None


def _require_start(path: str, start: bytes, kind: str) -> None:
    """numpy takes any other file for a pickle, and advises loading it unsafely."""
    with open(path, "rb") as file:
        if file.read(len(start)) != start:
            raise InputError(f"this is no {kind} file.")


def _read_npz(path: str) -> Recording:
    _require_start(path, b"PK", ".npz")
    with np.load(path, allow_pickle=False) as archive:
        try:
            return from_named_arrays(archive)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise InputError("it holds Python objects, which are never loaded. Save arrays of numbers.") from None


def _read_pt(path: str) -> Recording:
    try:
        import torch
    except ModuleNotFoundError:
        raise missing_extra("reading .pt files", "torch") from None
    if torch.__version__ < "2.10":  # compares as a version
        raise InputError("reading .pt files needs torch 2.10 or later. In older ones, a file could run code.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # its message advises loading the file unsafely
        raise InputError(
            f"it is cut, or holds more than tensors, which is never loaded ({type(error).__name__})."
        ) from None
    return from_named_arrays(content) if isinstance(content, Mapping) else Recording(as_frames(content))


def from_named_arrays(arrays: Mapping[str, Any]) -> Recording:
    times = next((key for key in ("time", "times") if key in arrays), None)
    others = [key for key in arrays if key != times]
    if "features" not in others and len(others) != 1:
        raise InputError(
            f"it should hold one array, or one called `features`, but has {', '.join(map(str, arrays)) or 'none'}."
        )
    return Recording(as_frames(arrays["features" if "features" in others else others[0]]), times and arrays[times])


_READERS: dict[str, Callable[[str], Recording]] = {"npy": _read_npy, "npz": _read_npz, "pt": _read_pt}
