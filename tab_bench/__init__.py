"""Benchmark machine-learning methods on tables: which is better, and how sure are we?"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tab_bench import abx as abx
    from tab_bench.api.benchmarking import benchmark, compare, leaderboard, race, report, rescore
    from tab_bench.api.importing import (
        check_data,
        import_abx,
        import_openml,
        import_suite,
        import_table,
        import_uci,
        load_table,
    )
    from tab_bench.errors import ConfigDriftError, InputError, TabBenchWarning
    from tab_bench.run.algorithms import AlgWrapper, Search
    from tab_bench.run.derived import Ensemble, Select
    from tab_models.alg_interfaces.alg_interfaces import scratch_folder
    from tab_models.checks import AlgCheckError, check_alg

_NAMES_BY_MODULE = {
    "tab_bench.api.benchmarking": "benchmark compare leaderboard race report rescore",
    "tab_bench.errors": "ConfigDriftError InputError TabBenchWarning",
    "tab_bench.api.importing": "check_data import_abx import_openml import_suite import_table import_uci load_table",
    "tab_bench.run.algorithms": "AlgWrapper Search",
    "tab_bench.run.derived": "Ensemble Select",
    "tab_models.alg_interfaces.alg_interfaces": "scratch_folder",
    "tab_models.checks": "AlgCheckError check_alg",
}
__all__ = [
    "AlgCheckError",
    "AlgWrapper",
    "ConfigDriftError",
    "Ensemble",
    "InputError",
    "Search",
    "Select",
    "TabBenchWarning",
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
    "load_table",
    "race",
    "report",
    "rescore",
    "scratch_folder",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line and the workers import only what they need.
    from importlib import import_module

    if name == "abx":
        return import_module("tab_bench.abx")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'tab_bench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "abx", "__version__"]
