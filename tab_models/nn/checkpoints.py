"""A training's state on the disk, as plain arrays."""

import time
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

_LEAST_SECONDS = 2  # between two checkpoints
_SHARE_OF_TIME = 0.01


class Checkpoints:
    """Without a folder, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self._path, self._due = folder and folder / "training.npz", time.monotonic() + _LEAST_SECONDS
        self.exists = bool(self._path and self._path.exists())

    def load(self) -> dict[str, np.ndarray] | None:
        """A damaged one only costs its time."""
        if self._path and self.exists:
            with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(self._path) as arrays:
                return dict(arrays)
        return None

    def is_due(self) -> bool:
        return self._path is not None and time.monotonic() > self._due

    def save(self, arrays: Mapping[str, Any]) -> None:
        assert self._path
        start, staged = time.monotonic(), self._path.with_name("next.npz")
        staged.parent.mkdir(parents=True, exist_ok=True)
        np.savez(staged, **arrays)
        staged.replace(self._path)
        self.exists, self._due = True, start + max(_LEAST_SECONDS, (time.monotonic() - start) / _SHARE_OF_TIME)
