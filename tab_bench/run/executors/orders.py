"""What a worker is sent, and what it answers. A job with any code but ours and the usual libraries' starts clean."""

import inspect
import io
import sys
from typing import Any, NamedTuple

import cloudpickle

from tab_bench.run.algorithms.ownership import is_own_module
from tab_bench.run.config import Limits
from tab_bench.run.jobs import Ending, Job

# The built-in models are made of these. Their estimators leave the process as they find it.
_TIDY_PACKAGES = {
    *("tab_bench", "tab_models", "numpy", "scipy", "pandas"),
    *("sklearn", "lightgbm", "xgboost", "catboost"),
}
# Where the user's code imports one of these inside a function, each job would otherwise spend seconds on it.
_SLOW_IMPORTS = {"pandas", "sklearn", "lightgbm", "xgboost", "catboost", "torch"}


class Imports(NamedTuple):
    """What a job that starts clean finds imported. The user's modules go first: they may set a library's variables."""

    user_modules: tuple[str, ...]
    libraries: tuple[str, ...] = ()


class Order(NamedTuple):
    """A job in a form that can be watched without importing its model."""

    pickled: bytes | None  # None only tries the imports
    limits: Limits
    imports: Imports | None  # None if the job may share its process with others
    libraries: frozenset[str] = frozenset()
    is_retry: bool = False

    @classmethod
    def of(cls, job: Job) -> "Order":
        recipe = job.recipe
        file = io.BytesIO()
        pickler = _NotingPickler(file)
        pickler.dump(job)
        # A module that only makes a library's estimator is not in the pickle, but may set that library up.
        modules = list(dict.fromkeys(filter(None, [recipe.model_module, *pickler.modules])))
        imports = None
        # Only the end of its process frees all of a job's memory on a GPU.
        if recipe.kind.device != "cpu" or not all(map(is_tidy, modules)):
            user_modules = [name for name in modules if is_own_module(name)]
            libraries = {*modules, *recipe.kind.libraries, *(recipe.libraries & _SLOW_IMPORTS)} - {*user_modules}
            imports = Imports(tuple(name for name in user_modules if name != "__main__"), tuple(sorted(libraries)))
        return cls(file.getvalue(), recipe.limits, imports, recipe.libraries, bool(job.attempts))


class Importing(NamedTuple):
    """The worker has passed from a library's import to the user's code, or back."""

    is_users_code: bool


class Started(NamedTuple):
    """The imports are done."""

    pid: int
    n_bytes: int
    is_fork: bool
    has_children: bool


class Ended(NamedTuple):
    ending: Ending
    is_worn: bool  # the worker must get no other job


def is_tidy(module: str) -> bool:
    package = module.partition(".")[0]
    return package in _TIDY_PACKAGES or package in sys.stdlib_module_names


class _NotingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the module of every class and function that it meets."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: dict[str, None] = {}

    def reducer_override(self, value: Any) -> Any:
        if inspect.ismodule(value):
            module = value.__name__
        elif inspect.isfunction(value):
            module = value.__module__ or "__main__"
        elif isinstance(value, type) or inspect.isbuiltin(value):
            module = value.__module__ or "builtins"
        else:
            module = type(value).__module__
        self.modules[module] = None
        return super().reducer_override(value)
