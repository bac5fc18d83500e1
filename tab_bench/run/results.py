"""The path under which pytabkit has these."""

from tab_bench.store.results import ResultManager
from tab_bench.store.summaries import save_summaries

__all__ = ["ResultManager", "save_summaries"]
