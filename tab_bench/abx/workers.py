"""Threads for steps that release the GIL, and a progress bar for long work."""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

from tab_bench.errors import whole_number
from tab_bench.machine.host import usable_cores

_Step = TypeVar("_Step")
_BAR_FORMAT = "{percentage:3.0f}%|{bar:16}| {desc}"
_QUIET_SECONDS = 2
_LOG_LINE_SECONDS = 15


class Workers:
    """A pool of threads, by default one for each core, that reports the progress of one stage at a time."""

    def __init__(self, n_threads: int | None, progress: bool) -> None:
        self.n_threads = usable_cores() if n_threads is None else whole_number("threads", n_threads, 1, 4096)
        self._pool = ThreadPoolExecutor(self.n_threads) if self.n_threads > 1 else None
        self._show = progress
        self._bar: Any = None
        self.start("", 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self.start("", 0)

    def start(self, title: str, total: float) -> None:
        """Begin a stage of `total` work."""
        if self._bar is not None:
            self._bar.close()
        self._bar, self._title, self._total, self._done = None, title, float(total), 0.0
        self._began = self._first_work = self._next_line = 0.0

    def run(
        self,
        function: Callable[[_Step], None],
        steps: Sequence[tuple[float, _Step]],
        *,
        work_unit: float = 1,
        in_this_thread: bool = False,
    ) -> None:
        """Call `function` for each (work, step). The first step that fails raises, whatever the number of threads."""
        mapping = self._pool.map if self._pool and len(steps) > 1 and not in_this_thread else map
        try:
            for (work, _), _ in zip(steps, mapping(function, [step for _, step in steps]), strict=True):
                self.advance(work * work_unit)
        except BaseException:
            if self._pool:  # what the running steps use must outlive them
                self._pool.shutdown(cancel_futures=True)
            raise

    def advance(self, work: float) -> None:
        now = time.monotonic()
        if not self._done:  # the clock starts after the first step, which may have compiled kernels
            self._began, self._first_work, self._next_line = now, work, now + _QUIET_SECONDS
        self._done += work
        if self._show and work and now >= self._next_line:
            self._report(now)

    def _report(self, now: float) -> None:
        """Draw a bar in a terminal or a notebook, and write a line now and then to a log."""
        from tqdm import tqdm

        share = min(self._done / self._total, 1)
        seconds_per_work = (now - self._began) / (self._done - self._first_work)
        left = tqdm.format_interval((1 - share) * self._total * seconds_per_work)
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            if self._bar is None:
                self._bar = tqdm(total=1, bar_format=_BAR_FORMAT, leave=False, ncols=79, nrows=20)
            self._bar.n = share
            self._bar.set_description_str(f"{self._title}, about {left} left")
            self._next_line = now + 0.1
        else:
            print(f"{self._title}: {share:.0%}, about {left} left", file=sys.stderr, flush=True)
            self._next_line = now + _LOG_LINE_SECONDS
