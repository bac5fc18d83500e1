"""A task's three arrays: on disk, checked against their description, and digested."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tab_bench.errors import DamagedFileError, InputError
from tab_bench.fileio.atomic import synced_file
from tab_bench.fileio.reading import reading
from tab_models.data.data import ColumnNames, DictDataset, TensorInfo

ARRAY_NAMES = ("x_cont", "x_cat", "y")
_CHUNK_CELLS = 2**18


def write_arrays(folder: Path, ds: DictDataset) -> None:
    for name, array in {**{name: ds.tensors[name] for name in ARRAY_NAMES}, **ds.guides}.items():
        with synced_file(folder / f"{name}.npy") as file:
            np.save(file, array, allow_pickle=False)


def read_arrays(
    folder: Path,
    n_samples: int,
    tensor_infos: Mapping[str, TensorInfo],
    names: ColumnNames | None,
    guides: Iterable[str] = (),
) -> DictDataset:
    """Map the arrays into memory, read-only, so that processes share them and no model can change them."""
    tensors = {}
    for name in ARRAY_NAMES:
        path = folder / f"{name}.npy"
        with reading(path):
            tensors[name] = array = np.lib.format.open_memmap(path, mode="r")
        declared = (n_samples, tensor_infos[name].get_n_features())
        if array.shape != declared or array.dtype.kind not in "biuf":
            raise DamagedFileError(path, f"holds {array.dtype} of shape {array.shape}, but the task has {declared}")
    ds = DictDataset(tensors, tensor_infos, names=names)
    for tensor in ds.tensors.values():
        tensor.flags.writeable = False
    for name in guides:
        with reading(path := folder / f"{name}.npy"):
            ds.guides[name] = guide = np.lib.format.open_memmap(path, mode="r")
        if guide.shape[-1:] != (n_samples,) or guide.dtype.kind != "i":
            raise DamagedFileError(
                path, f"holds {guide.dtype} of shape {guide.shape}, but the task has {n_samples} rows"
            )
    return ds


def check_array(ds: DictDataset, name: str) -> None:
    """Refuse an array that contradicts its description."""
    array, info = ds.tensors[name], ds.tensor_infos[name]
    if array.shape != (len(ds), info.get_n_features()):
        raise InputError(f"{name} has shape {array.shape}, but should have {(len(ds), info.get_n_features())}.")
    for chunk in _chunks(array):
        if info.is_cat() and ((chunk < 0) | (chunk >= info.cat_sizes)).any():
            hint = " pytabkit stores a missing label as -1; import the table again." if name == "y" else ""
            raise InputError(f"{name} has a code that is negative or beyond its cat_sizes.{hint}")
        if name == "y" and not np.isfinite(chunk).all():
            raise InputError("y has missing or infinite values.")


def array_digests(ds: DictDataset) -> dict[str, str]:
    """Digest the values, so that neither the order in memory nor the kind of NaN matters."""
    digests = {}
    for name in ARRAY_NAMES:
        array = ds.tensors[name]
        hasher = hashlib.sha256(f"{array.shape} {ds.tensor_infos[name].cat_sizes}".encode())
        for chunk in _chunks(array):
            has_gaps = chunk.dtype.kind == "f" and (gaps := np.isnan(chunk)).any()
            hasher.update(
                np.ascontiguousarray(np.where(gaps, np.float32("nan"), chunk) if has_gaps else chunk).ravel().data
            )
        digests[name] = hasher.hexdigest()[:32]
    return digests


def describe_guides(ds: DictDataset) -> dict[str, dict[str, Any]]:
    """Return, by split type, a digest and the number of groups, times or official splits."""
    return {
        name: {
            "digest": hashlib.sha256(np.ascontiguousarray(guide).data).hexdigest()[:32],
            "n": len(guide) if guide.ndim == 2 else int(guide.max()) + 1,
        }
        for name, guide in ds.guides.items()
    }


def count_missing(ds: DictDataset) -> int:
    numbers = sum(np.count_nonzero(np.isnan(chunk)) for chunk in _chunks(ds.x_cont))
    return int(numbers + ds.x_cat.size - np.count_nonzero(ds.x_cat))


def _chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _CHUNK_CELLS // max(1, array.shape[1]))
    return (array[start : start + step] for start in range(0, len(array), step))
