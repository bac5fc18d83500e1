"""Room for prepared frames: in memory up to a budget, and in a temporary file beyond it."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from tab_bench.abx.coding import bounds, expand
from tab_bench.abx.kernels.layout import OVERRUN, Frames, aligned
from tab_bench.machine.files import read_into, write_at
from tab_bench.machine.host import usable_memory

_USUAL_BUDGET = 640 << 20


def default_budget() -> int:
    """Return the bytes for frames: a fixed amount, or a quarter of what this process may use if that is less."""
    return min(_USUAL_BUDGET, usable_memory() // 4)


class FramePool:
    """Items' frames, with one copy of those that they share. Threads may add at the same time."""

    def __init__(self, dim: int, width: int, dtype: DTypeLike, budget: int) -> None:
        self.dim, self.dtype, self.row_bytes = dim, np.dtype(dtype), width * np.dtype(dtype).itemsize
        self._capacity = budget // self.row_bytes
        self._memory = aligned(self._capacity + OVERRUN, width, dtype)  # pages cost nothing until they are written
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self.clear(0)

    def clear(self, n_items: int) -> None:
        """Make room for other items, in the same memory."""
        self.close()
        self.start, self.length = np.zeros(n_items, np.int64), np.zeros(n_items, np.int64)
        self._n_rows, self._file = 0, None

    @property
    def is_on_disk(self) -> bool:
        return self._file is not None

    @property
    def held(self) -> Frames:
        """All frames, unless some are on the disk."""
        return Frames(self._memory, self.start, self.length, self.dim)

    @property
    def rows_at_once(self) -> float:
        """How many frames `take` should be asked for."""
        return np.inf if self._file is None else max(self._capacity // 4, 1)

    @contextmanager
    def adding(self, n_rows: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the number of the first new row, and the rows to fill."""
        with self._lock:
            fits = self._n_rows + n_rows <= self._capacity
            first = self._n_rows if fits else max(self._n_rows, self._capacity)
            self._n_rows = first + n_rows
            if not fits and self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        rows = self._memory[first : first + n_rows] if fits else aligned(n_rows, self._memory.shape[1], self.dtype)
        yield first, rows
        if not fits and self._file:
            content, at = rows.reshape(-1).view(np.uint8), (first - self._capacity) * self.row_bytes
            try:
                while len(content):
                    n_written = write_at(self._file.fileno(), content.data, at)
                    content, at = content[n_written:], at + n_written
            except OSError as error:
                reason = f"{error.strerror}. Features that exceed memory wait here; set TMPDIR to a larger disk"
                raise OSError(error.errno, reason, tempfile.gettempdir()) from error

    def take(self, items: np.ndarray) -> Frames:
        """Return a copy of these items' frames."""
        items = items[np.argsort(self.start[items], kind="stable")]
        starts = self.start[items]
        reach = np.maximum.accumulate(starts + self.length[items])
        is_new = np.append(
            True, (starts[1:] > reach[:-1]) | ((starts[1:] >= self._capacity) > (starts[:-1] >= self._capacity))
        )
        run_starts, run_of = starts[is_new], np.cumsum(is_new) - 1
        run_sizes = reach[np.append(is_new[1:], True)] - run_starts
        places, n_held = bounds(run_sizes), run_starts.searchsorted(self._capacity)
        values = aligned(places[-1] + OVERRUN, self._memory.shape[1], self.dtype)
        self._memory.take(expand(run_starts[:n_held], run_sizes[:n_held])[1], 0, values[: places[n_held]], "clip")
        values[places[-1] :] = 0
        for run in range(n_held, len(run_starts)):
            self._read(values[places[run] : places[run + 1]], (run_starts[run] - self._capacity) * self.row_bytes)
        start = np.zeros_like(self.start)
        start[items] = starts + (places[:-1] - run_starts)[run_of]
        return Frames(values, start, self.length, self.dim)

    def _read(self, rows: np.ndarray, at: int) -> None:
        content = rows.reshape(-1).view(np.uint8)
        while len(content) and self._file:
            n_read = read_into(self._file.fileno(), content.data, at)
            assert n_read
            content, at = content[n_read:], at + n_read

    def close(self) -> None:
        if self._file:
            self._file.close()
