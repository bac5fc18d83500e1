"""The ABX discrimination test: is X closer to A, which has its label, than to B, which has another?"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tab_bench.abx.features.sources import pack
    from tab_bench.abx.representation import Representation
    from tab_bench.abx.result import Result, compare
    from tab_bench.abx.scoring import score
    from tab_bench.abx.task import Task

__all__ = ["Representation", "Result", "Task", "compare", "pack", "score"]
_MODULES = {
    "Representation": "representation",
    "Result": "result",
    "Task": "task",
    "compare": "result",
    "pack": "features.sources",
    "score": "scoring",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that a command which only lists ABX results needs no LLVM.
    if name in _MODULES:
        import importlib

        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
