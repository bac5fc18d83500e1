"""A task's arrays: on disk, checked against their description, and digested."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tab_bench.errors import DamagedFileError, InputError
from tab_bench.fileio.atomic import synced_file, write_file
from tab_bench.fileio.store_files import canonical, plain, reading
from tab_bench.fileio.yaml_files import dump_yaml, read_yaml
from tab_models.data.data import DictDataset, TensorInfo
from tab_models.data.schema import ColumnNames

ARRAY_NAMES = ("x_cont", "x_cat", "y")  # pytabkit's
OPTIONAL_ARRAYS = ("weights", "local_times")
_CHUNK_CELLS = 2**18


def write_arrays(folder: Path, ds: DictDataset) -> None:
    for name, array in (_arrays_of(ds) | ds.guides).items():
        with synced_file(folder / f"{name}.npy") as file:
            np.save(file, array, allow_pickle=False)


def read_arrays(
    folder: Path,
    n_samples: int,
    tensor_infos: Mapping[str, TensorInfo],
    *,
    guides: Iterable[str] = (),
    optional: Collection[str] = (),
) -> DictDataset:
    """Map the arrays into memory, read-only, so that processes share them and no model can change them."""

    def mapped(name: str, kinds: str, fits: Callable[[tuple[int, ...]], bool], expected: object) -> np.ndarray:
        path = folder / f"{name}.npy"
        with reading(path):
            array = np.lib.format.open_memmap(path, mode="r")
        if not fits(array.shape) or array.dtype.kind not in kinds:
            raise DamagedFileError(path, f"holds {array.dtype} of shape {array.shape}, but the task has {expected}")
        return array

    shapes = {name: (n_samples, tensor_infos[name].get_n_features()) for name in ARRAY_NAMES}
    ds = DictDataset({name: mapped(name, "biuf", shape.__eq__, shape) for name, shape in shapes.items()}, tensor_infos)
    for tensor in ds.tensors.values():
        tensor.flags.writeable = False
    rows = f"{n_samples} rows"
    for name in set(OPTIONAL_ARRAYS).intersection(optional):
        setattr(ds, name, np.asarray(mapped(name, "f", lambda shape: shape[:1] == (n_samples,), rows)))
    for name in guides:
        ds.guides[name] = mapped(name, "i", lambda shape: shape[-1:] == (n_samples,), rows)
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
    for name, array in _arrays_of(ds).items():
        cat_sizes = ds.tensor_infos[name].cat_sizes if name in ARRAY_NAMES else ()
        hasher = hashlib.sha256(f"{array.shape} {cat_sizes}".encode())
        for chunk in _chunks(array):
            if chunk.dtype.kind == "f" and np.isnan(chunk).any():
                chunk = np.where(np.isnan(chunk), np.float32("nan"), chunk)
            hasher.update(np.ascontiguousarray(chunk).ravel().data)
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


def _arrays_of(ds: DictDataset) -> dict[str, np.ndarray]:
    optional = {name: getattr(ds, name) for name in OPTIONAL_ARRAYS if getattr(ds, name) is not None}
    return {name: ds.tensors[name] for name in ARRAY_NAMES} | optional


def _chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _CHUNK_CELLS // max(1, array[:1].size))
    return (array[start : start + step] for start in range(0, len(array), step))


NAMES_FILE = "names.yaml"
_MOST_LISTED_LEVELS = 10_000  # every job would parse them


def write_names(folder: Path, names: ColumnNames, *, has_table: bool) -> None:
    write_file(folder / NAMES_FILE, dump_yaml(as_stored(names, has_table=has_table)))


def read_names(folder: Path) -> ColumnNames:
    """Levels that are only counted get their numbers as names."""
    stored = read_yaml(folder / NAMES_FILE)
    categories = [list(range(1, levels + 1)) if isinstance(levels, int) else levels for levels in stored["categories"]]
    readings = {name: shared["rule"] for shared in stored.get("readings", ()) for name in shared["columns"]}
    return ColumnNames(**stored | {"categories": categories, "readings": readings})


def as_stored(names: ColumnNames, *, has_table: bool) -> dict[str, Any]:
    """Beside a table, which has them all, a column's very many levels are only counted."""
    categories = [
        len(levels) if has_table and len(levels) > _MOST_LISTED_LEVELS else levels for levels in names.categories
    ]
    readings: dict[str, dict[str, Any]] = {}  # most columns are read alike
    for name, rule in sorted(names.readings.items()):
        readings.setdefault(canonical(rule), {"rule": rule, "columns": []})["columns"].append(name)
    return plain(vars(names) | {"categories": categories, "readings": list(readings.values())})


_FILE = "checks.yaml"


class Finding(NamedTuple):
    check: str  # id, leak, duplicates, constant, rare-class or same-table
    names: list[str]  # of the columns or tasks that it is about
    message: str


def read_findings(task_folder: Path) -> list[Finding]:
    if not (path := task_folder / _FILE).exists():
        return []
    with reading(path):
        return [Finding(str(own["check"]), list(own["names"]), str(own["message"])) for own in read_yaml(path)]


def write_findings(task_folder: Path, findings: Iterable[Finding]) -> None:
    write_file(task_folder / _FILE, dump_yaml([{**own._asdict(), "names": list(own.names)} for own in findings]))
