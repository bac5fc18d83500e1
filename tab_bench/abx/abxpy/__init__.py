"""ABXpy's four steps, on its files: list the triplets, measure their pairs, score them, and average by cell."""

from tab_bench.abx.abxpy.distances import (
    compute_distances,
    cosine_distance,
    dtw,
    hellinger_distance,
    js_divergence,
    kl_divergence,
)
from tab_bench.abx.abxpy.scores import analyze, score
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
