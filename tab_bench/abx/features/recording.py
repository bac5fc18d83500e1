"""The features of one file, and what every source of features offers."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tab_bench.errors import InputError


class Recording(NamedTuple):
    frames: Any  # (frames, dim): an array, or something with its `shape` and `dtype` that reads slices of rows
    times: Any = None  # (frames,) centres, or (frames, 2) starts and ends

    def centres(self) -> np.ndarray:
        if self.times is None:
            raise InputError("it has no times. Give the frames a second with --frequency (frequency=).")
        times = np.asarray(self.times, np.float64)
        if times.shape not in ((n := self.frames.shape[0],), (n, 1), (n, 2)):
            raise InputError(f"it has {n} frames, but times of shape {times.shape}.")
        centres = times if times.ndim == 1 else times.mean(axis=1)
        if not (centres[1:] >= centres[:-1]).all() or not np.isfinite(centres).all():
            raise InputError("its times do not rise.")
        return centres


class Source:
    """Features by the name of their file."""

    origin: str  # what messages call it
    # Reading calls a user's function. That needs the caller's thread, to which torch's no_grad and autocast belong.
    calls_user_code = False

    def names(self) -> Collection[str] | None:
        """Return the files that it has, or None if it cannot tell."""

    def each_file(self) -> list[str]:
        """Return one name for each file."""
        return sorted(self.names() or ())

    def read(self, name: str) -> Recording:
        raise NotImplementedError

    def paths(self, names: Collection[str]) -> list[Path]:
        """Return the files on the disk that hold these."""
        return []

    def close(self) -> None:
        """Release open files."""


def as_frames(array: Any) -> np.ndarray:
    """Return (frames, dim) numbers. A plain sequence is one unit a frame, and a batch of one is unwrapped."""
    if hasattr(array, "detach"):  # a torch tensor; numpy has no bfloat16
        array = array.detach().cpu()
        array = array.float() if array.is_floating_point() and array.element_size() < 4 else array
    try:
        frames = np.asarray(array)
    except ValueError as error:
        raise InputError(f"its frames differ in their dimensions ({error}).") from error
    if frames.ndim == 3 and len(frames) == 1:
        frames = frames[0]
    if frames.ndim == 1:
        frames = frames[:, None]
    if frames.ndim != 2 or frames.dtype.kind not in "fiub" or not frames.shape[1]:
        raise InputError(
            f"expected real numbers of shape (frames, dimensions), got {frames.dtype} of shape {frames.shape}."
        )
    return frames
