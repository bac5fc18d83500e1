"""The source of `pick`'s jobs: the untuned models, cheapest first, and steps that tune the promising ones."""

from collections import defaultdict
from collections.abc import Callable

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import ConfigDriftError, warn
from tab_bench.fileio.store_files import canonical
from tab_bench.picking.budget import Budget
from tab_bench.picking.field import CONSTANT, Candidate, Field
from tab_bench.picking.trials import Trials
from tab_bench.run.jobs import Job
from tab_bench.run.loop import Source
from tab_bench.run.task_execution import TabBenchJobManager
from tab_bench.store.failures import Failure
from tab_bench.store.staleness import Expected
from tab_bench.store.store import Store

_WORTH_OF_A_NEW_FAMILY = 4


class PickSource(Source):
    """`rerun` names the algorithms whose stored results are replaced. `show` is called now and then."""

    def __init__(
        self, field: Field, trials: Trials, budget: Budget, *, rerun: set[str], show: Callable[[], None]
    ) -> None:
        self.manager = TabBenchJobManager(trials.paths)
        self.failures: list[Failure] = []
        self._trials, self._budget, self._rerun, self._show = trials, budget, rerun, show
        self._waiting = [*field.untuned, *field.steps]
        self._running: dict[str, Candidate] = {}
        self._unread: list[Candidate] = []
        self._seconds_by_family: dict[str, float] = defaultdict(float)  # as expected when its jobs began
        # Whatever the budget, it needs the constant and one model, and stored results cost nothing.
        stored = {entry.name for entry in self._waiting if trials.key(entry.name).folder(trials.paths).exists()}
        self._due = {entry.name for entry in field.untuned[:2]} | (stored - rerun)

    @property
    def is_over(self) -> bool:
        return self._budget.left_for_jobs < 0 and not any(entry.name in self._due for entry in self._open)

    @property
    def untried(self) -> list[str]:
        """The untuned models that there was no time for."""
        return [entry.name for entry in self._open if not entry.is_step]

    @property
    def _open(self) -> list[Candidate]:
        return [*self._running.values(), *self._waiting]

    def more(self) -> list[Job]:
        self.read_results()
        while candidate := self._next():
            self._waiting.remove(candidate)
            jobs = self._add(candidate)
            if jobs:
                self._running[candidate.name] = candidate
                self._seconds_by_family[candidate.family] += self._budget.job_seconds(candidate)
                return jobs
        return []

    def ended(self, job: Job, failure: Failure | None) -> None:
        candidate = self._running.pop(job.key.series.alg)
        if failure:
            self.failures.append(failure)
        else:
            self._unread.append(candidate)

    def while_busy(self) -> None:
        self.read_results()
        self._show()

    def read_results(self) -> None:
        while self._unread:
            self._trials.add(self._unread.pop())

    def _next(self) -> Candidate | None:
        for candidate in self._waiting:
            if candidate.name in self._due:
                return candidate
        untuned = [candidate for candidate in self._waiting if not candidate.is_step]
        next_steps = {step.family: step for step in reversed(self._waiting) if step.is_step}
        promising = [step for step in next_steps.values() if self._trials.is_worth_tuning(step.family)]
        return next(filter(self._budget.allows, sorted([*untuned, *promising], key=self._turn)), None)

    def _turn(self, candidate: Candidate) -> float:
        """The families share the time. A new one is worth more than a step, and so may cost several times as much."""
        if candidate.is_step:
            return self._seconds_by_family[candidate.family] + self._budget.job_seconds(candidate)
        return self._budget.job_seconds(candidate) / _WORTH_OF_A_NEW_FAMILY

    def _add(self, candidate: Candidate) -> list[Job]:
        """Return its job, or take note of the result or failure that the store has."""
        name, trials = candidate.name, self._trials
        rerun = name in self._rerun or has_results_on_other_rows(trials.paths, trials.info, name)
        try:
            self.manager.add_jobs([trials.info], trials.config, name, candidate.wrapper, rerun=rerun)
        except ConfigDriftError:
            if name == CONSTANT:
                raise
            warn(f"left out {name}, since the store has results of another model or protocol under that name.")
            return []
        failed = self.manager.found().failed
        jobs = self.manager.join_run()
        self.failures += failed
        if not (jobs or failed):
            trials.add(candidate)
        return jobs


def has_results_on_other_rows(paths: Paths, info: TaskInfo, alg: str) -> bool:
    """Tell whether the algorithm ran on other rows under this task's name, which `info` has replaced or will."""
    data = Expected(data=canonical(info.data_identity(paths)))
    stored = Store(paths).scan(alg, with_values=False).done
    on_task = [results for series, results in stored.items() if series.task == info.task_desc]
    return any(data.differences(origin) for results in on_task for origin in results.origins)
