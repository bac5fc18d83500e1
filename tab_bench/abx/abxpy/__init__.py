"""ABXpy's four steps, on its files: list the triplets, measure their pairs, score them, and average by cell."""

from tab_bench.abx.abxpy.analysis import analyze
from tab_bench.abx.abxpy.measuring import compute_distances
from tab_bench.abx.abxpy.metrics import cosine_distance, dtw, hellinger_distance, js_divergence, kl_divergence
from tab_bench.abx.abxpy.scores import score
from tab_bench.abx.abxpy.task import Task

__all__ = [
    "Task",
    "analyze",
    "compute_distances",
    "cosine_distance",
    "dtw",
    "hellinger_distance",
    "js_divergence",
    "kl_divergence",
    "score",
]
