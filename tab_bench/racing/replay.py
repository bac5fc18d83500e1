"""A race on published results. Nothing runs, and nothing is stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tab_bench.data.common import Names, select_names
from tab_bench.errors import InputError, some, unknown
from tab_bench.racing.betting import RULE, Rule
from tab_bench.racing.evidence import Counted, Result
from tab_bench.racing.heat import Heat
from tab_bench.racing.order import COST_POWER, draw
from tab_bench.racing.outcome import Race
from tab_bench.racing.rules import Budget, Rules
from tab_bench.scores.published import load_published
from tab_bench.scores.scores import Cell, Scores
from tab_bench.scores.selection import Selection

_LEAST_SECONDS = 1e-3


def race_published(
    results: Any, suite: str | None, tasks: Names, n_splits: int | None, alg: str, against: Sequence[str], rules: Rules
) -> Race:
    selection = Selection(results=results, suite=suite, tasks=tasks, n_splits=n_splits, metric=rules.metric)
    return replay(load_published(selection), alg, against, rules)


def replay(
    scores: Scores, alg: str, against: Sequence[str], rules: Rules, rule: Rule = RULE, cost_power: float = COST_POWER
) -> Race:
    """Each pair races on the cells that both have. A budget of time is one of the challenger's fits."""
    if alg not in scores.names:
        raise unknown("method", alg, scores.names)
    opponents = [name for name in select_names("method", against or None, scores.names) if name != alg]
    if not opponents:
        raise InputError(f"{alg} needs an opponent other than itself.")
    rows = {name: scores.results[scores.names.index(name)] for name in (alg, *opponents)}
    is_there = {name: ~np.isnan(row["error"]) | row["failed"] for name, row in rows.items()}
    most_seconds, columns = Budget.parse(rules.budget).seconds, {cell: j for j, cell in enumerate(scores.cells)}
    if most_seconds < np.inf and np.isnan(rows[alg]["seconds"]).all():
        raise InputError(f"a budget of time needs the fit times of {alg}, in a column `fit_s`.")
    verdicts, apart = [], []
    for name in opponents:
        shared = np.flatnonzero(is_there[alg] & is_there[name])
        if not len(shared):
            apart.append(name)
            continue
        cells = [scores.cells[j] for j in shared]
        costs = _costs([task for task, _ in cells], rows[name]["seconds"][shared])
        heat = Heat(name, draw(cells, costs, rules.seed, cost_power), rules, len(opponents), rule)
        while (cell := heat.next_cell) and heat.seconds < most_seconds:
            ours, theirs = (_result(scores, method, rows[method][columns[cell]], cell) for method in (alg, name))
            heat.count(Counted(ours, theirs, scores.tasks[cell[0]]))
        rest = rows[alg]["seconds"][[columns[cell] for cell in heat.cells[len(heat.counted) :]]]
        verdicts.append(heat.summary(alg, float(np.nansum(rest)) if heat.seconds else np.nan))
    if not verdicts:
        raise InputError(f"{alg} shares no split with {some(apart)}.")
    warnings = scores.warnings + [f"Left out {some(apart)}, with which {alg} shares no split."] * bool(apart)
    anyone = np.any([*is_there.values()], axis=0)
    partial = [name for name, row in rows.items() if (~is_there[name] & anyone).any() or row["imputed"].any()]
    if partial:
        warnings.append(
            f"Results of {some(partial)} are absent or imputed, and each pair races on the cells that both have. "
            "If those crashed, this may flatter them."
        )
    return Race(alg=alg, verdicts=verdicts, rules=rules, warnings=warnings)


def _result(scores: Scores, method: str, values: np.void, cell: Cell) -> Result:
    return Result(float(values["error"]), float(values["seconds"]), scores.blocks.get(method, {}).get(cell))


def _costs(tasks: Sequence[str], opponent_seconds: np.ndarray) -> dict[str, float]:
    """Go by the opponent's times, since the challenger's are not known before its race."""
    names, task_of = np.unique(tasks, return_inverse=True)
    is_known = np.isfinite(opponent_seconds)
    n_known = np.bincount(task_of, is_known)
    means = np.bincount(task_of, np.where(is_known, opponent_seconds, 0)) / n_known.clip(min=1)
    means[n_known == 0] = np.median(means[n_known > 0]) if is_known.any() else 1
    return dict(zip(names.tolist(), means.clip(min=_LEAST_SECONDS).tolist(), strict=True))
