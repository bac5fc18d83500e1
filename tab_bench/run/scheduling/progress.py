"""The progress bar."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress

from tqdm import tqdm

_LOG_LINE_SECONDS = 30
_BAR_FORMAT = "{percentage:3.0f}%|{bar:16}| {desc}"


class Progress:
    """A bar on a terminal or in a notebook. A log file gets a plain line now and then."""

    def __init__(self, total: int, show: bool) -> None:
        self._total, self._show, self._n_shown = total, show, 0
        self._start = self._due = time.monotonic()
        self._bar = None
        if show and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            # With `nrows`, tqdm also draws on a terminal that reports no size, as in a container.
            self._bar = tqdm(total=total, desc=f"0/{total} jobs", bar_format=_BAR_FORMAT, ncols=79, nrows=20)

    def show(self, n_ended: int, n_failed: int, seconds_left: Callable[[], float | None]) -> None:
        now, is_last = time.monotonic(), n_ended == self._total
        if not self._show or self._n_shown == self._total or (now < self._due and not is_last):
            return
        left = None if is_last else seconds_left()
        self._due = now + max(0.1, 100 * (time.monotonic() - now))  # estimating takes time in a large run
        parts = [f"{n_ended}/{self._total} jobs in {tqdm.format_interval(now - self._start)}"]
        parts += [f"{n_failed} failed"] if n_failed else []
        parts += [] if left is None else [f"about {tqdm.format_interval(left)} left"]
        if self._bar is not None:
            self._bar.n = self._n_shown = n_ended
            if (text := ", ".join(parts)) != self._bar.desc:  # a notebook keeps every redraw
                self._bar.set_description_str(text)
        elif is_last or left is not None or now - self._start > _LOG_LINE_SECONDS:
            with suppress(OSError):  # nobody reads this any more, which is no reason to stop
                print(", ".join(parts), file=sys.stderr, flush=True)
            self._n_shown, self._due = n_ended, now + _LOG_LINE_SECONDS

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
