"""A user's own distance between two items, on several cores."""

import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tab_bench.abx.distances import item_frames
from tab_bench.abx.kernels.layout import Frames
from tab_bench.errors import InputError, unknown


@dataclass(frozen=True)
class NamedFunction:
    """`path/module.function`. It is imported where it is called, so that each worker process finds it."""

    folder: str
    module: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "NamedFunction":
        folder, rest = os.path.split(text)
        module, _, name = rest.replace(":", ".").rpartition(".")
        function = cls(os.path.abspath(folder), module.removesuffix(".py"), name)
        try:
            function._load()
        except (Exception, SystemExit) as error:
            reason = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}."
            raise InputError(f"cannot import the distance {text!r}, as path/module.function: {reason}") from error
        return function

    def _load(self) -> Callable[..., Any]:
        if self.folder not in sys.path:
            sys.path.insert(0, self.folder)
        module = sys.modules.get(self.module) or importlib.import_module(self.module)
        if not callable(getattr(module, self.name, None)):
            raise unknown("function", self.name, [name for name, value in vars(module).items() if callable(value)])
        return getattr(module, self.name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._load()(*args, **kwargs)


def measure_each(
    function: Callable[..., Any], frames: Frames, first: np.ndarray, x: np.ndarray
) -> tuple[np.ndarray, str]:
    """Return the distances up to the first pair that fails, and what went wrong there."""
    found: list[float] = []
    for i, j in zip(first.tolist(), x.tolist(), strict=True):
        try:
            value = np.asarray(function(item_frames(frames, i), item_frames(frames, j)), np.float64)
        except (Exception, SystemExit) as error:
            return np.array(found), f"failed ({type(error).__name__}: {error})"
        if value.size != 1 or np.isnan(value).any():
            return np.array(
                found
            ), "gave NaN" if value.size == 1 else f"gave an array of shape {value.shape}, not a number,"
        found.append(value.item())
    return np.array(found), ""
