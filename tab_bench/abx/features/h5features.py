"""The h5features format, with h5py alone. Its `properties` may be a pickle, and are never touched."""

from collections.abc import Collection, Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tab_bench.abx.features import Recording, Source
from tab_bench.abx.hdf5 import new_file, open_file, text, texts
from tab_bench.errors import DamagedFileError, InputError, unknown
from tab_bench.fileio.store_files import reading

# The datasets with the files' names, each file's last row, and the times.
_DATASETS = {
    "0.1": ("files", "index", "times"),
    "1.0": ("files", "file_index", "times"),
    "1.1": ("items", "index", "labels"),
    "1.2": ("items", "index", "labels"),
}
_CHUNK_BYTES = 64 << 10


class H5Features(Source):
    def __init__(self, path: Path, group: str | None) -> None:
        self.origin, self._path, self._file = str(path), path, open_file(path)
        try:
            with reading(path):
                self._open(group)
        except BaseException:
            self.close()
            raise

    def _open(self, group: str | None) -> None:
        groups = [name for name, member in self._file.items() if isinstance(member, h5py.Group)]
        group = group or (groups[0] if len(groups) == 1 else "features")
        if not isinstance(self._file.get(group), h5py.Group):
            raise unknown("group", group, groups)
        self._group = self._file[group]
        self._version = text(self._group.attrs.get("version", "0.1"))
        if self._version not in (*_DATASETS, "2.0"):
            raise InputError(f"it has h5features version {self._version}, and tab_bench reads 0.1 to 2.0.")
        if text(self._group.attrs.get("format", "dense")) != "dense":
            raise InputError("it holds sparse features. Store them dense.")
        if self._version == "2.0":  # each file has a group of its own
            self._rows = dict.fromkeys(self._group, (0, 0))
            return
        if not all(key in self._group for key in (*_DATASETS[self._version], "features")):
            raise InputError(f"its group {group!r} holds no h5features. Is this the features file?")
        listed, index, self._times = (self._group[key] for key in _DATASETS[self._version])
        if self._version == "0.1":  # one text, as character codes
            names = [name.replace("/-", "/") for name in "".join(map(chr, listed[()].ravel())).split("/\\")]
            names = names[:-1] if not names[-1] else names
        else:
            names = texts(listed)
        self._frames = self._group["features"]
        stops = index[()].ravel().astype(np.int64) + 1
        n_frames = self._frames.shape[-1 if self._version == "0.1" else 0]
        if len(names) != len(stops) or (np.diff(stops, prepend=0, append=n_frames) < 0).any():
            raise InputError("its index does not fit its files and frames.")
        if len(set(names)) < len(names):
            raise InputError("it lists a file twice.")
        self._rows = dict(zip(names, pairwise([0, *stops.tolist()]), strict=True))

    def names(self) -> Collection[str]:
        return self._rows

    def paths(self, names: Collection[str]) -> list[Path]:
        return [self._path]

    def read(self, name: str) -> Recording:
        with reading(self._path):
            if self._version != "2.0":
                start, stop = self._rows[name]
                return Recording(_Rows(self._frames, start, stop, self._version), self._times[start:stop])
            frames, times = self._group[name]["features"], self._group[name]["times"]
            n_columns = 2 if text(times.attrs["format"]) == "interval" else 1
            n_frames = len(frames) // int(frames.attrs["dim"])
            return Recording(_Rows(frames, 0, n_frames, self._version), times[()].reshape(-1, n_columns))

    def close(self) -> None:
        self._file.close()


class _Rows:
    """One file's frames, which stay on the disk until they are sliced."""

    def __init__(self, dataset: h5py.Dataset, start: int, stop: int, version: str) -> None:
        self._dataset, self._start, self._version, self.dtype = dataset, start, version, dataset.dtype
        if version == "2.0":  # flat
            dim = int(dataset.attrs["dim"])
        elif dataset.ndim > 1:  # version 0.1 has (dim, frames)
            dim = dataset.shape[0 if version == "0.1" else 1]
        else:
            dim = 1
        self.shape = (stop - start, dim)
        if self.dtype.kind not in "fiub" or dataset.ndim > 2 or not dim:
            raise InputError("its features are no frames of real numbers.")

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = (self._start + end for end in rows.indices(self.shape[0]))
        dim = self.shape[1]
        try:
            if self._version == "2.0":
                return self._dataset[start * dim : stop * dim].reshape(-1, dim)
            if self._version == "0.1":
                return self._dataset[..., start:stop].T.reshape(-1, dim)
            return self._dataset[start:stop].reshape(-1, dim)
        except OSError as error:
            raise DamagedFileError(self._dataset.file.filename, f"cut or damaged ({error})") from error


def write_h5features(
    path: Path, group_name: str, parts: Iterable[tuple[str, np.ndarray, np.ndarray]]
) -> tuple[int, ...]:
    """Write version 1.1, the newest that ABXpy reads, from (file, frames, times). Return files, frames and dim."""
    with new_file(path) as file:
        group, last_rows = file.create_group(group_name), {}
        group.attrs.update(version="1.1", format="dense")
        for name, frames, times in parts:
            _append(group, "features", frames)
            _append(group, "labels", times)
            last_rows[name] = len(group["labels"]) - 1
        _append(group, "items", np.array(list(last_rows), h5py.string_dtype()))
        _append(group, "index", np.array(list(last_rows.values()), np.int64))
        return len(last_rows), *group["features"].shape


def _append(group: Any, key: str, rows: np.ndarray) -> None:
    if key not in group:
        chunks = (max(1, _CHUNK_BYTES // rows[:1].nbytes), *rows.shape[1:])
        group.create_dataset(key, (0, *rows.shape[1:]), rows.dtype, maxshape=(None, *rows.shape[1:]), chunks=chunks)
    dataset = group[key]
    dataset.resize(len(dataset) + len(rows), axis=0)
    dataset[-len(rows) :] = rows
