"""Benchmark machine-learning methods on tables: which is better, and how sure are we?"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tab_bench.api import (
        AlgWrapper,
        Ensemble,
        InputError,
        Search,
        Select,
        benchmark,
        check_alg,
        check_data,
        compare,
        import_abx,
        import_openml,
        import_suite,
        import_table,
        import_uci,
        leaderboard,
        race,
        report,
        rescore,
        scratch_folder,
    )

__all__ = [
    "AlgWrapper",
    "Ensemble",
    "InputError",
    "Search",
    "Select",
    "benchmark",
    "check_alg",
    "check_data",
    "compare",
    "import_abx",
    "import_openml",
    "import_suite",
    "import_table",
    "import_uci",
    "leaderboard",
    "race",
    "report",
    "rescore",
    "scratch_folder",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line and the workers import only what they need.
    if name in __all__:
        import importlib

        return getattr(importlib.import_module("tab_bench.api"), name)
    raise AttributeError(f"module 'tab_bench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
