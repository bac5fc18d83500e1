"""Models that only an environment with old-library can import."""

import importlib.util
import os
import signal
import time
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import old_library

from tab_bench import InputError
from tab_models.alg_interfaces.alg_interfaces import AlgInterface


@dataclass(frozen=True)
class Reports(AlgInterface):
    """Prints the library's version, and which of the runner's own libraries it can find."""

    act: str = "nothing"
    level: float = 0.0

    uses_validation = False
    applies: ClassVar = {"max_classes": 2}

    def accepts(self, task_type):
        return task_type == "classification"

    def check(self, task_types):
        if self.level < 0:
            raise InputError("level must not be negative.")

    def fit(self, train, val, ctx):
        found = [name for name in ("dill", "numba", "pytest", "by_target") if importlib.util.find_spec(name)]
        print(f"library {old_library.__version__}, leaked {found}")
        if self.act == "raise":
            raise ValueError("it went wrong")
        if self.act == "hang":
            time.sleep(600)
        if self.act == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        return self

    def predict(self, x):
        return np.tile([0.0, self.level], (len(x), 1))


def made_by_a_function():
    return Reports(level=float(old_library.__version__))
