"""The runner imports a `module:Class` to read its parameters. That import must neither hang it nor change it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tab_bench.errors import InputError
from tab_bench.run.algorithms.named_models import model_module, model_target
from tab_bench.run.config import Limits
from tab_bench.run.executors.settings import Settings, restoring_settings
from tab_models.registry import import_named

_set_by_import: dict[str, Settings] = {}  # a module runs only once, so what it sets is kept for its other models


def settings_of(module: str | None) -> Settings:
    return _set_by_import.get(module or "", {})


@contextmanager
def importing_model(model: Any, limits: Limits) -> Iterator[None]:
    """Run the block under the settings that the model's module makes, and leave none of them behind."""
    target, module = model_target(model), model_module(model)
    if not (target and module):
        yield
        return
    if module not in sys.modules:
        if limits.seconds:
            _try_in_worker(module, limits.seconds)
        with restoring_settings() as changes:
            import_named(target)
        _set_by_import[module] = changes
    with restoring_settings(settings_of(module)):
        yield


def _try_in_worker(module: str, seconds: float) -> None:
    """Only another process can be ended whatever it does. An exception is left to our own import to report."""
    from tab_bench.run.executors.orders import Imports, Order, is_tidy
    from tab_bench.run.executors.process import Worker

    if is_tidy(module):
        return
    order = Order(None, Limits(time=seconds), Imports((module,)))
    worker = Worker(order, None, {}, sys.path)
    try:
        worker.start(order)
        cause = worker.wait().cause
    finally:
        worker.stop()
    if cause and cause.kind in ("timeout", "crash"):
        raise InputError(f"cannot import {module!r}: {cause.message}.")
