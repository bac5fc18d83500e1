"""What a random search gains from more steps."""

from collections.abc import Iterable

import numpy as np

from tab_bench.run.derived import search_of
from tab_bench.scores.grid import Grid
from tab_bench.scores.scores import Scores

_MOST_BUDGETS = 30


def searches(names: Iterable[str]) -> dict[str, list[str]]:
    """Return the steps of each search."""
    found: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: (len(name), name)):  # step 2 precedes step 10
        search = search_of(name)
        if search:
            found.setdefault(search, []).append(name)
    return dict(sorted(found.items()))


def tuning_curves(steps: Scores, grid: Grid) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return numbers of steps, and the overall error of the best by validation among so many.

    That is the expectation over all subsets of the stored steps, so no lucky order shows. A failed step uses up budget.
    """
    curves = {}
    for search, names in searches(steps.names).items() if set(grid.scores.cells) <= set(steps.cells) else ():
        results = steps.results[np.ix_(*steps.positions(names, grid.scores.cells))]
        results = results[(results["failed"] | ~np.isnan(results["val"] + results["error"])).all(axis=1)]
        if len(results) < 2 or results["failed"].all(axis=0).any():
            continue
        errors = np.where(results["failed"], np.fmax.reduce(results["error"], axis=0), results["error"])
        best_first = np.argsort(np.where(results["failed"], np.nan, results["val"]), axis=0, kind="stable")
        budgets = np.unique(np.geomspace(1, len(results), _MOST_BUDGETS).round().astype(int))
        chances = np.array([_chances_to_be_best(len(results), n) for n in budgets])
        curves[search] = budgets, grid.overall(np.take_along_axis(errors, best_first, axis=0), chances)
    return {search: curve for search, curve in curves.items() if np.isfinite(curve[1]).all()}


def _chances_to_be_best(n_steps: int, n_drawn: int) -> np.ndarray:
    left = n_steps - np.arange(n_steps)
    none_so_far = np.cumprod((left - n_drawn).clip(min=0) / left)
    return -np.diff(none_so_far, prepend=1)
