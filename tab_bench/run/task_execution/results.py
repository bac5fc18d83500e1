"""The path under which pytabkit's format page names these."""

from tab_bench.run.results import ResultManager, save_summaries

__all__ = ["ResultManager", "save_summaries"]
