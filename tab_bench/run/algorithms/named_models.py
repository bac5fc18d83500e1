"""Models that are named as `module:Class`."""

from typing import Any


def model_target(model: Any) -> str | None:
    """Return that name of a model, or of a representation's transformer."""
    for candidate in (model, getattr(model, "transformer", None)):
        if isinstance(candidate, str) and ":" in candidate:
            return candidate
    return None


def model_module(model: Any) -> str | None:
    target = model_target(model)
    return target and target.partition(":")[0]
