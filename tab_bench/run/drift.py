"""Which stored results under an algorithm's name do not belong to what is about to run."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tab_bench.data.common import ABX
from tab_bench.errors import ConfigDriftError
from tab_bench.fileio.packed import canonical
from tab_bench.run.index import AlgResults
from tab_bench.run.jobs import Recipe
from tab_bench.run.keys import ResultKey
from tab_bench.run.origin import algorithm_differences, differences, foreign_differences

_MAX_REASONS = 4


@dataclass
class Drift:
    stale: set[ResultKey] = field(default_factory=set)
    reasons: dict[str, list[str]] = field(default_factory=dict)  # each difference, with the tasks that have it
    n_other_code: int = 0  # results that are not stale, but came from another version of the user's source
    n_unverified: int = 0  # results of another tool, which say nothing of their origin

    def error(self, alg: str) -> ConfigDriftError:
        reasons = [f"{reason}{_on(tasks)}" for reason, tasks in self.reasons.items()]
        more = f"; and {len(reasons) - _MAX_REASONS} more" if len(reasons) > _MAX_REASONS else ""
        return ConfigDriftError(
            f"{alg} has stored results from {'; '.join(reasons[:_MAX_REASONS])}{more}. "
            "Use another name, or --rerun (in Python, rerun=True) to replace them."
        )


def find_drift(recipes: Sequence[Recipe], stored: AlgResults, foreign_config: Mapping[str, Any]) -> Drift:
    """Compare parameters with every result of the name, rows with those on the same task, and protocols by series."""
    record = recipes[0].record
    algorithm, source_hash = canonical(record["algorithm"]), canonical(record["source_hash"])
    protocols = {recipe.series: canonical(recipe.record["protocol"]) for recipe in recipes}
    data = {recipe.series.task: canonical(recipe.record["data"]) for recipe in recipes}
    earlier = {recipe.series.task: recipe.info.earlier_results for recipe in recipes}
    abx_tasks = {recipe.series.task for recipe in recipes if recipe.info.task_type == ABX}
    n_refits = {recipe.series: recipe.config.n_refit for recipe in recipes}
    foreign_changes = foreign_differences(foreign_config, json.loads(algorithm))
    algorithm_changes, changes = cache(algorithm_differences), cache(differences)

    drift = Drift()
    for key, result in stored.items():
        series, task, origin = key.series, key.series.task, result.origin
        if origin:
            found = {
                "other parameters": algorithm_changes(origin.algorithm, algorithm),
                "other features" if task in abx_tasks else "another protocol": changes(
                    origin.protocol, protocols.get(series, origin.protocol)
                ),
                "other data": changes(origin.data, data.get(task, origin.data)),
            }
        else:
            n_refit = len({value_key[3] for value_key in result.layout if value_key[0] == "refit"})
            found = {
                "other parameters": foreign_changes,
                "another protocol": changes(
                    canonical({"n_refit": n_refit}), canonical({"n_refit": n_refits.get(series, n_refit)})
                ),
                "other data": ["the task was imported again"] if result.digest in earlier.get(task, ()) else [],
            }
        for what, lines in found.items():
            if lines:
                drift.stale.add(key)
                tasks = drift.reasons.setdefault(f"{what} ({', '.join(lines)})", [])
                if what != "other parameters" and str(task) not in tasks:
                    tasks.append(str(task))
        if key not in drift.stale:
            drift.n_unverified += origin is None
            drift.n_other_code += origin is not None and origin.source_hash != source_hash
    return drift


def _on(tasks: Sequence[str]) -> str:
    return "" if not tasks else f" on {tasks[0]}" + (f" and {len(tasks) - 1} more" if len(tasks) > 1 else "")
