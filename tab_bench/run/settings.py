"""The settings of a whole process that a model may change, and that can be put back.

This protects the runner, which imports models to plan their jobs, and with 0 workers also fits them.
"""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

# By kind and name. A library's default is left out, so that importing the library changes nothing.
Settings = Mapping[tuple[str, Any], Any]

_set_by_import: dict[str, Settings] = {}  # a module runs only once, so what it sets is kept for its other models


@contextmanager
def restoring_settings(start_with: Settings | None = None) -> Iterator[dict[tuple[str, Any], Any]]:
    """Undo what the block changes. Afterwards, the dictionary that it was given holds those changes."""
    before = _current()
    changes: dict[tuple[str, Any], Any] = {}
    try:
        _apply(start_with or {})
        yield changes
    finally:
        after = _current()
        changes |= {key: after.get(key) for key in before.keys() | after.keys() if before.get(key) != after.get(key)}
        _apply({key: before.get(key) for key in changes})


@contextmanager
def noting_settings_of(module: str) -> Iterator[None]:
    """Undo what the block changes as it imports a module, and keep that for `settings_of`."""
    with restoring_settings() as changes:
        yield
    _set_by_import[module] = changes


def settings_of(*modules: str) -> Settings:
    return {key: value for module in modules for key, value in _set_by_import.get(module, {}).items()}


def _current() -> Settings:
    settings: dict[tuple[str, Any], Any] = {}
    with suppress(FileNotFoundError):  # the folder has been deleted
        settings["folder", ""] = os.getcwd()
    settings |= {("variable", name): value for name, value in os.environ.items()}
    settings |= {("numpy", name): value for name, value in np.geterr().items()}
    # Libraries add filters as they are imported, and those must stay. They raise only warnings of their own.
    for entry in warnings.filters:
        action, _, category, *_ = entry
        if action == "error" and category.__module__ == "builtins":
            settings["warning", entry] = True
    sklearn, torch = sys.modules.get("sklearn"), sys.modules.get("torch")
    if sklearn:
        defaults = _sklearn_defaults()
        settings |= {("sklearn", name): now for name, now in sklearn.get_config().items() if now != defaults[name]}
    if torch:
        for name, (read, _, default) in _torch_settings(torch).items():
            if read() != default:
                settings["torch", name] = read()
    return settings


def _apply(settings: Settings) -> None:
    """A value of None stands for the default."""
    for (kind, name), value in settings.items():
        if kind == "folder" and value:
            os.chdir(value)
        elif kind == "variable" and value is None:
            os.environ.pop(name, None)
        elif kind == "variable":
            os.environ[name] = value
        elif kind == "numpy":
            np.seterr(**{name: value})
        elif kind == "warning":
            others = [entry for entry in warnings.filters if entry != name]
            warnings.resetwarnings()  # also makes Python forget which warnings it has shown
            warnings.filters.extend([name, *others] if value else others)  # type: ignore[attr-defined]
        elif kind == "sklearn":
            sys.modules["sklearn"].set_config(**{name: _sklearn_defaults()[name] if value is None else value})
        elif kind == "torch":
            _, write, default = _torch_settings(sys.modules["torch"])[name]
            write(default if value is None else value)


@cache
def _sklearn_defaults() -> Mapping[str, Any]:
    """Each thread has a configuration of its own, so a new one shows the defaults."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(sys.modules["sklearn"].get_config).result()


def _torch_settings(torch: Any) -> dict[str, tuple[Any, Any, Any]]:
    """Return how to read and write each, and its default."""
    return {
        "dtype": (torch.get_default_dtype, torch.set_default_dtype, torch.float32),
        "gradients": (torch.is_grad_enabled, torch.set_grad_enabled, True),
        "deterministic": (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, False),
    }
