"""The progress bar, and its estimate of the time left."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from tqdm import tqdm

from tab_bench.run.jobs import Executor, Job, Outcome, Recipe

_LOG_LINE_SECONDS = 30
_BAR_FORMAT = "{percentage:3.0f}%|{bar:16}| {desc}"


class TimeLeft:
    """Jobs differ in length by orders of magnitude, so this goes by what each algorithm took on each task."""

    def __init__(self, jobs: Sequence[Job], executor: Executor) -> None:
        self._left = Counter(job.recipe for job in jobs)
        self._parallelism = {recipe: executor.parallelism(recipe.limits) for recipe in self._left}
        self._ended = Counter[Recipe]()
        self._seconds: defaultdict[Recipe, float] = defaultdict(float)
        self._untimed_algs = {recipe.series.alg for recipe in self._left}

    @property
    def is_known(self) -> bool:
        return not self._untimed_algs

    def add(self, outcome: Outcome) -> None:
        recipe = outcome.job.recipe
        self._left[recipe] -= 1
        self._ended[recipe] += 1
        self._seconds[recipe] += outcome.seconds
        self._untimed_algs.discard(recipe.series.alg)

    def seconds(self) -> float:
        """Where an algorithm has not met a task yet, its time is taken to grow with the rows."""
        seconds, rows = defaultdict[str, float](float), Counter[str]()
        for recipe, n in self._ended.items():
            seconds[recipe.series.alg] += self._seconds[recipe]
            rows[recipe.series.alg] += n * recipe.info.n_samples

        def expected(recipe: Recipe) -> float:
            if recipe in self._ended:
                return self._seconds[recipe] / self._ended[recipe]
            return seconds[recipe.series.alg] / rows[recipe.series.alg] * recipe.info.n_samples

        return sum(n * expected(recipe) / self._parallelism[recipe] for recipe, n in self._left.items() if n)


class Progress:
    """A bar on a terminal or in a notebook. A log file gets a plain line now and then."""

    def __init__(self, jobs: Sequence[Job], executor: Executor, show: bool) -> None:
        self._time_left, self._total, self._show = TimeLeft(jobs, executor), len(jobs), show and bool(jobs)
        self._n_ended = self._n_failed = 0
        self._start = self._shown = time.monotonic()
        self._bar = None
        if self._show and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            # With `nrows`, tqdm also draws on a terminal that reports no size, as in a container.
            self._bar = tqdm(total=len(jobs), desc=self._line(), bar_format=_BAR_FORMAT, ncols=79, nrows=20)

    def add(self, outcome: Outcome) -> None:
        was_known = self._time_left.is_known
        self._time_left.add(outcome)
        self._n_ended += 1
        self._n_failed += outcome.cause is not None
        is_due = time.monotonic() - self._shown > (_LOG_LINE_SECONDS if self._bar is None else 0.1)
        if self._show and (is_due or self._n_ended == self._total or was_known != self._time_left.is_known):
            self._shown = time.monotonic()
            if self._bar is None:
                print(self._line(), file=sys.stderr, flush=True)
            else:
                self._bar.n = self._n_ended
                self._bar.set_description_str(self._line())

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _line(self) -> str:
        parts = [f"{self._n_ended}/{self._total} jobs in {tqdm.format_interval(time.monotonic() - self._start)}"]
        if self._n_failed:
            parts.append(f"{self._n_failed} failed")
        if self._time_left.is_known and self._n_ended < self._total:
            parts.append(f"about {tqdm.format_interval(self._time_left.seconds())} left")
        return ", ".join(parts)
