"""Packing features into one h5features file."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tab_bench.abx.features.slicing import parse_frequency
from tab_bench.abx.features.sources import open_source
from tab_bench.abx.outputs import check_outputs
from tab_bench.abx.workers import Workers
from tab_bench.errors import InputError, about


class Packed(NamedTuple):
    n_files: int
    n_frames: int
    dim: int


def pack(
    features: Any,
    out: str | os.PathLike[str],
    *,
    frequency: float | str | None = None,
    times: Any = None,
    group: str = "features",
    progress: bool = True,
) -> Packed:
    """Write a folder, units or arrays as an h5features file. With `frequency`, frame i is at (i + 1/2) / frequency."""
    from tab_bench.abx.features.h5features import write_h5features

    check_outputs([out], [features])
    rate = None if frequency is None else parse_frequency(frequency)
    with closing(open_source(features, times=times)) as source, Workers(1, progress) as workers:
        names = source.each_file()
        if not names:
            raise InputError(f"{source.origin}: there is no file to pack.")
        first = source.read(names[0]).frames
        dtype = np.promote_types(first.dtype, np.float32).newbyteorder("=")  # ABXpy takes only float32 and float64

        def parts() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
            workers.start("Packing", len(names))
            for name in names:
                recording = source.read(name)
                n_frames, dim = recording.frames.shape
                with about(f"{source.origin}, file {name}"):
                    if not n_frames:
                        raise InputError("it has no frame, which the format cannot hold.")
                    if dim != first.shape[1] or not np.can_cast(recording.frames.dtype, dtype):
                        raise InputError(
                            f"it has {dim} dimensions of {recording.frames.dtype}, but {names[0]} has "
                            f"{first.shape[1]} of {first.dtype}."
                        )
                    # One division of whole numbers, so that a centre is the float nearest to its decimal.
                    centres = (
                        recording.centres()
                        if rate is None
                        else (2.0 * np.arange(n_frames) + 1) * rate.denominator / (2 * rate.numerator)
                    )
                step = max(1, 2**22 // dim)
                for start in range(0, n_frames, step):
                    yield name, recording.frames[start : start + step].astype(dtype), centres[start : start + step]
                workers.advance(1)

        return Packed(*write_h5features(Path(out), group, parts()))
