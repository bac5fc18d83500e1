"""A worker's imports. Time in the user's own modules counts against the time limit, and that in libraries does not."""

import builtins
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tab_bench.run.algorithms.ownership import is_own_module
from tab_bench.run.executors.orders import Importing, Imports


def import_all(imports: Imports, tell: Callable[[Importing], None]) -> None:
    with _telling_whose_code_runs(tell):
        for name in imports.user_modules:
            _import_if_present(name)
    for name in imports.libraries:
        with suppress(Exception):  # the model may do without it. If not, its job meets the same error.
            importlib.import_module(name)


def _import_if_present(name: str) -> None:
    """A module that was made in memory has no file, and travels inside the job."""
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise


@contextmanager
def _telling_whose_code_runs(tell: Callable[[Importing], None]) -> Iterator[None]:
    real_import = builtins.__import__
    is_users_code = True

    def watched_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        nonlocal is_users_code
        is_loaded = name in sys.modules and not fromlist
        if not is_users_code or is_loaded or level or is_own_module(name):
            return real_import(name, globals, locals, fromlist, level)
        is_users_code = False
        tell(Importing(False))
        try:
            return real_import(name, globals, locals, fromlist, level)
        finally:
            is_users_code = True
            tell(Importing(True))

    builtins.__import__ = watched_import
    tell(Importing(True))
    try:
        yield
    finally:
        is_users_code = False
        if builtins.__import__ is watched_import:  # or a library has wrapped it, and now it only passes calls on
            builtins.__import__ = real_import
        tell(Importing(False))
