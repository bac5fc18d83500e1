"""What a run would do, and how long that should take."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tab_bench.run.executors.base import Machines, Needs
from tab_bench.run.jobs import Job, Recipe
from tab_bench.run.scheduling.costs import Costs
from tab_bench.run.scheduling.scheduler import seconds_for
from tab_bench.store.keys import Series


class Planned(NamedTuple):
    """The jobs of one series."""

    series: Series
    splits: list[int]
    needs: Needs
    obstacle: str | None
    input: str | None  # what a user's estimator gets

    def to_dicts(self) -> list[dict[str, Any]]:
        (alg, task, n_cv, split_type), needs = self.series, self.needs
        where = {"alg": alg, "task": str(task), "n_cv": n_cv, "split_type": split_type}
        costs = {"threads": needs.threads, "gpu": needs.gpu, "bytes": int(needs.n_bytes), "seconds": needs.seconds}
        return [
            {**where, "split": split, **costs, "obstacle": self.obstacle, "input": self.input} for split in self.splits
        ]


@dataclass(frozen=True)
class Forecast:
    planned: list[Planned]
    seconds: float  # for the jobs that have an estimate
    n_unknown: int  # jobs of algorithms that have finished none yet

    @classmethod
    def of(cls, jobs: Iterable[Job], costs: Costs, machines: Machines) -> "Forecast":
        splits: dict[Recipe, list[int]] = {}
        for job in jobs:
            splits.setdefault(job.recipe, []).append(job.split)
        planned = []
        for recipe, own in splits.items():
            cause = machines.obstacle(needs := costs.needs(recipe))
            given = recipe.kind.describe_input(recipe.paths, recipe.info)
            planned.append(Planned(recipe.series, sorted(own), needs, cause.message if cause else None, given))
        possible = [(own.needs, len(own.splits)) for own in planned if not own.obstacle]
        seconds = seconds_for([(needs, n) for needs, n in possible if needs.seconds is not None], machines.parallelism)
        return cls(planned, seconds or 0.0, sum(n for needs, n in possible if needs.seconds is None))
