"""The further measures of TabArena and pytabkit, under their own names. The grid must be whole."""

from collections.abc import Callable

import numpy as np

from tab_bench.ranking import stats
from tab_bench.scores.grid import ELSEWHERE, GEOMEAN_SHIFT, Grid

Columns = dict[str, np.ndarray]  # a value for each algorithm


@np.errstate(invalid="ignore", divide="ignore")
def tabarena_measures(grid: Grid, reference: int) -> Columns:
    errors = np.where(np.isinf(grid.order), grid.errors, grid.order)  # without rounding
    ordered, base = np.sort(errors, axis=0), errors[reference]
    best = ordered[0]
    best_other = np.where(errors == best, ordered[1] if len(errors) > 1 else np.nan, best)
    relative = np.select([best < 0, errors == base], [np.nan, 1], errors / base)
    improvable = grid.by_data_set(grid.by_task(stats.improvability(grid.order)))
    low, high = stats.central_range(stats.bootstrap_counts(grid.n_data_sets) @ improvable.T / grid.n_data_sets)
    is_honest = (low < high) & (grid.scope == ELSEWHERE)  # as for Elo
    first, last = stats.places(grid.order)
    places = {f"rank={k}_count": ((first <= k) & (k <= last)) / (last - first + 1) for k in (1, 2, 3)}
    places["rank>3_count"] = 1 - sum(places.values())
    return {
        "improvability_low": np.where(is_honest, low, np.nan),
        "improvability_high": np.where(is_honest, high, np.nan),
        "mrr": grid.mean(2 / (first + last)),
        "loss_rescaled": grid.mean(np.where(errors == best, 0, (errors - best) / (ordered[-1] - best))),
        "relative_error": grid.mean(relative),
        "skill_score": 1 - np.exp((np.log(grid.by_task(relative)) * grid.weights).sum(axis=1)),
        "baseline_advantage": grid.mean(advantage(errors, base)),
        "frontier_advantage": grid.mean(advantage(errors, best_other)),
        **{name: grid.mean(shares) * len(grid.tasks) for name, shares in places.items()},
    }


@np.errstate(invalid="ignore", divide="ignore")
def advantage(errors: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return by what share the smaller error lies below the larger: above 0 where that is `errors`."""
    return np.where(errors == others, 0, (others - errors) / np.maximum(np.abs(errors), np.abs(others)))


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def pytabkit_measures(grid: Grid, reference: int) -> Columns:
    errors, logs, best = grid.errors, grid.log_errors, grid.errors.min(axis=0)
    first = stats.places(np.where(np.isinf(grid.order), np.inf, errors))[0]  # pytabkit ties only equal errors
    is_regression = np.repeat([grid.scores.tasks[task].kind == "regression" for task in grid.tasks], grid.sizes)
    top = np.where(is_regression, np.quantile(errors, 0.9, axis=0), errors.max(axis=0))
    measures: dict[str, tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]] = {
        "mean": (errors, np.positive),
        "log_shifted_geometric_mean": (logs, np.positive),
        "shifted_geometric_mean": (logs, np.exp),
        "rank": (first, np.positive),
        "normalized_error": ((errors - best) / (errors.max(axis=0) - best + 1e-30), np.positive),
        "grinsztajn_normalized_error": (((errors - best) / (top - best + 1e-30)).clip(0, 1), np.positive),
        "win_fraction": (first == 1, np.positive),
        "percent_above_geometric": (logs - logs[reference], lambda mean: 100 * np.expm1(mean)),
        "percent_above_arithmetic": (
            errors - errors[reference],
            lambda mean: 100 * mean / grid.mean(errors[reference]),
        ),
    }
    return {
        name + ending: finish(figure)
        for name, (values, finish) in measures.items()
        for ending, figure in _with_intervals(grid, values.astype(float)).items()
    }


def greedy_portfolio(grid: Grid) -> list[dict[str, object]]:
    """Add the algorithm that lowers the least validation error most, and score the member that is chosen by it."""
    with np.errstate(invalid="ignore", divide="ignore"):
        val = np.log(np.where(grid.filled, np.inf, grid.scores.results["val"]) + GEOMEAN_SHIFT)
    left = [i for i, name in enumerate(grid.names) if name not in grid.scores.groups and not np.isnan(val[i]).any()]
    least, chosen, steps = np.full(val.shape[1], np.inf), np.full(val.shape[1], np.nan), []
    while left:
        added = left.pop(int(grid.by_task(np.minimum(least, val[left])).mean(axis=1).argmin()))
        chosen = np.where((val[added] < least) | np.isnan(chosen), grid.log_errors[added], chosen)
        least = np.minimum(least, val[added])
        score = {f"value{ending}": float(figure) for ending, figure in _with_intervals(grid, chosen).items()}
        steps.append({"added": grid.names[added], **score})
    return steps


@np.errstate(invalid="ignore")
def _with_intervals(grid: Grid, values: np.ndarray) -> Columns:
    """Both of pytabkit's intervals hold the tasks fixed, and show only how the splits vary."""
    mean, spread = grid.mean(values), values - np.repeat(grid.by_task(values), grid.sizes, axis=-1)
    reach = 2 * np.sqrt((grid.by_task(spread**2) * grid.weights**2 / grid.sizes).sum(axis=-1))
    n = int(grid.sizes.min())
    by_split = (values[..., np.arange(n)[:, None] + grid.starts] * grid.weights).sum(axis=-1)
    t_reach = stats.t_quantile(n - 1) * by_split.std(axis=-1, ddof=1) / n**0.5 if n > 1 else np.nan
    centre = by_split.mean(axis=-1)
    return {
        "": mean,
        "_low": mean - reach,
        "_high": mean + reach,
        "_t_low": centre - t_reach,
        "_t_high": centre + t_reach,
    }
