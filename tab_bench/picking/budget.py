"""How `pick` shares its time between trying models, combining them, and the final fit."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from tab_bench.picking.field import Candidate
from tab_bench.picking.trials import Trial, Trials

_MOST_FOR_MEMBERS = 0.1  # of the budget, for the final fits of an ensemble's members besides the leader
_USUAL_MEMBERS = 5
_MOST_TO_COMBINE = 0.15  # of the budget
_SCORINGS_FOR_EACH = 60  # calls of the metric, for each candidate of an ensemble
_SECONDS_TO_FINISH = 3  # to import the models' libraries and to save, or at most this share of a short budget:
_MOST_TO_FINISH = 0.25
_TELLING_GUESS = 0.2  # seconds. Quicker fits are mostly overhead, and say little about this machine's speed.


@dataclass(frozen=True, kw_only=True)
class Budget:
    trials: Trials
    start: float  # by `time.monotonic`
    seconds: float
    final_rows: float  # the rows of the final fit, as a multiple of one fold's. 0 if there is no such fit.

    @property
    def left(self) -> float:
        return self.start + self.seconds - time.monotonic()

    @property
    def left_for_jobs(self) -> float:
        likely = self.trials.worth_combining()[:_USUAL_MEMBERS]
        members = self._within(likely, self._final_seconds(likely[:1]) + _MOST_FOR_MEMBERS * self.seconds)
        to_combine = len(self.to_combine()) * _SCORINGS_FOR_EACH * self.trials.scoring_seconds
        return self._left_for_fits - to_combine - self._final_seconds(members)

    def allows(self, candidate: Candidate) -> bool:
        """Tell whether its job should end in time, and leave enough for its own final fit."""
        seconds = self.job_seconds(candidate)
        return seconds < self.left_for_jobs and seconds + self._for_all_rows(seconds) < self._left_for_fits

    def job_seconds(self, candidate: Candidate) -> float:
        """Go by its family's jobs so far, or else by its guess and by how the other guesses have turned out."""
        n_folds = self.trials.config.n_cv
        relatives = self.trials.of_family(candidate.family)
        if relatives:
            return statistics.median(trial.job_seconds for trial in relatives)
        telling = [trial for trial in self.trials.best_of_each_family() if trial.candidate.guess > _TELLING_GUESS]
        slowness = [trial.job_seconds / (n_folds * trial.candidate.guess) for trial in telling]
        return n_folds * candidate.guess * statistics.median([1, *slowness])

    def to_combine(self) -> list[Trial]:
        """Return the candidates for an ensemble, as far as there is time to weigh them."""
        seconds_for_each = _SCORINGS_FOR_EACH * self.trials.scoring_seconds
        candidates = enumerate(self.trials.worth_combining())
        return [trial for place, trial in candidates if place * seconds_for_each < _MOST_TO_COMBINE * self.seconds]

    def affordable(self, trials: Sequence[Trial]) -> list[Trial]:
        """Return those for whose final fits there is time left. The first is always among them."""
        return self._within(trials, self._left_for_fits)

    def _within(self, trials: Sequence[Trial], seconds: float) -> list[Trial]:
        chosen = list(trials[:1])
        for trial in trials[1:]:
            if self._final_seconds([*chosen, trial]) <= max(seconds, self._final_seconds(chosen)):
                chosen.append(trial)
        return chosen

    @property
    def _left_for_fits(self) -> float:
        return self.left - min(_SECONDS_TO_FINISH, _MOST_TO_FINISH * self.seconds)

    def _final_seconds(self, trials: Sequence[Trial]) -> float:
        """More cores do not count, since on a small table they gain little."""
        return self._for_all_rows(sum(trial.fit_seconds for trial in trials))

    def _for_all_rows(self, seconds_of_folds: float) -> float:
        return self.final_rows * seconds_of_folds / self.trials.config.n_cv
