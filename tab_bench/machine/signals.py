"""Letting a run that is told to stop end its workers and write its summaries first."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Besides Ctrl-C's
STOP_SIGNALS: tuple[signal.Signals, ...] = tuple(
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
)


_GRACE_SECONDS = 10


class Terminated(SystemExit):
    """Unlike a model's own `sys.exit`, this ends the run."""


@contextmanager
def stopping_gently() -> Iterator[None]:
    """Turn the first signal into an exception, and let no further one cut into the cleaning up."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, *STOP_SIGNALS)}
    defaults = (signal.SIG_DFL, signal.default_int_handler)  # a handler of the user's stays
    ours = [number for number, handler in before.items() if is_main and handler in defaults]
    deaf_until = 0.0

    def stop(number: int, _: object) -> None:
        nonlocal deaf_until
        if time.monotonic() > deaf_until:
            deaf_until = time.monotonic() + _GRACE_SECONDS
            raise Terminated(128 + number) if before[signal.Signals(number)] == signal.SIG_DFL else KeyboardInterrupt

    for number in ours:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, before[number])
