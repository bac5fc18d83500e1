"""Opening HDF5 files, and writing them whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from tab_bench.errors import InputError, about
from tab_bench.fileio.outputs import staged_file
from tab_bench.fileio.store_files import reading
from tab_bench.fileio.user_files import require_file

UTF8_NAMES = h5py.h5p.create(h5py.h5p.LINK_CREATE)
UTF8_NAMES.set_char_encoding(h5py.h5t.CSET_UTF8)


def open_file(path: Path) -> h5py.File:
    with about(path):
        require_file(path)
        if not h5py.is_hdf5(path):
            raise InputError("this is no HDF5 file." + " Decompress it first." * (path.suffix == ".gz"))
    with reading(path):
        try:
            return h5py.File(path, "r", locking=False)  # locks fail on many network disks, and files are never changed
        except OSError as error:
            if "locking flag" not in str(error):
                raise
            return h5py.File(path, "r")  # the caller has it open, and HDF5 wants the same flags within a process


@contextmanager
def new_file(path: Path) -> Iterator[h5py.File]:
    """Use the format of HDF5 1.8: every ABXpy reads it, and in older ones many attributes take quadratic time."""
    with staged_file(path) as staged, h5py.File(staged, "w", libver=("v108", "v108"), locking=False) as file:
        yield file


def text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def texts(dataset: h5py.Dataset) -> list[str]:
    return [text(value) for value in dataset[()].ravel()]
