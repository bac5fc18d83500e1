"""Tables of published results, made from arrays."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import tab_bench
from tab_models.alg_interfaces.alg_interfaces import AlgInterface

HOSTILE = ["<script>alert(1)</script>", r"\input{x}", "$x^$", "50% & a_b", "=1+1", "_[é 中 β](x) *a--b* |"]


@dataclass(frozen=True)
class Picky(AlgInterface):
    """Fails on classification tasks."""

    def fit(self, train, val, ctx):
        if train.get_n_classes():
            raise ValueError("I only do regression")
        return self

    def predict(self, x):
        return np.full((len(x), 1), 0.5)


def results_of(errors, names=None, tasks=None, **columns):
    """`errors` and further columns are (methods, tasks, splits). An error of -1 has no row."""
    errors = np.asarray(errors, dtype=float)
    method, task, split = np.indices(errors.shape).reshape(3, -1)
    frame = pd.DataFrame(
        {
            "method": np.array(list(names or "abcdefgh"))[method],
            "task": np.array(tasks or [f"t{t}" for t in range(errors.shape[1])])[task],
            "split": split,
            "error": errors.ravel(),
            **{name: np.broadcast_to(values, errors.shape).ravel() for name, values in columns.items()},
        }
    )
    return frame[frame["error"] != -1]


def board_of(errors, names=None, **options):
    return tab_bench.leaderboard(results=results_of(errors, names), **options)


def graded(n_methods, n_tasks=12, n_splits=3, step=0.1, seed=0):
    """Errors that rise with the method's number."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(0, 0.1, (n_methods, n_tasks, n_splits))
    return rng.uniform(0.05, 0.4, (n_tasks, 1)) * np.exp(step * np.arange(n_methods)[:, None, None] + noise)
