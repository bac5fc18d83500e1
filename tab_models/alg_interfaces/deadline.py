"""The time that a job's fits have, for models that can stop early and keep what they have learned."""

import time

_SHARE_FOR_FITS = 0.9  # the rest is for scoring and storing


class Deadline:
    """Each fit gets an equal share of what is left when it begins."""

    def __init__(self, seconds: float, n_fits: int) -> None:
        self._end = self._own_end = time.monotonic() + _SHARE_FOR_FITS * seconds
        self._n_fits, self.was_reached = n_fits, False

    def begin_fit(self) -> None:
        now = time.monotonic()
        self._own_end, self._n_fits = now + (self._end - now) / self._n_fits, self._n_fits - 1

    def is_within(self, seconds: float) -> bool:
        is_near = time.monotonic() + seconds > self._own_end
        self.was_reached |= is_near
        return is_near
