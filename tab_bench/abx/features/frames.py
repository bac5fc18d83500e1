"""Checking frames, and bringing them into the form that a distance needs."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from tab_bench.abx.indexing import bounds, expand
from tab_bench.abx.kernels import KERNELS
from tab_bench.abx.kernels.layout import ANGULAR, CHECK_ONLY, KL, KL_EPSILON, OVERRUN, SKIP, Frames, aligned, padded
from tab_bench.errors import warn
from tab_bench.machine.files import read_into, write_at
from tab_bench.machine.host import usable_memory

POOLINGS = ("mean", "hamming")
_LARGE = 2.0**60


class BadFrameError(Exception):
    def __init__(self, frame: int, problem: str) -> None:
        self.frame, self.problem = frame, problem


@dataclass(frozen=True)
class Preparation:
    metric: int | None  # None keeps the frames as they are, for a user's own distance
    as_abxpy: bool = False  # in float64, and with ABXpy's rules for zero frames and for KL

    def layout(self, dim: int, dtype: np.dtype, is_pooled: bool = False) -> tuple[int, int, np.dtype]:
        """Return the dimensions, the width of a row, and the dtype of frames that are prepared from such ones."""
        dim += self.as_abxpy and self.metric == ANGULAR
        # Under an offset, float32 lacks the digits in which the means of frames differ.
        needs_float64 = self.metric is not None and (self.as_abxpy or is_pooled)
        dtype = np.dtype(np.float64) if needs_float64 else _as_float(dtype)
        if self.metric == KL:
            width = 2 * padded(dim)
        elif self.metric == ANGULAR and dtype == np.float32:
            width = padded(dim + 2)
        else:
            width = padded(dim)
        return dim, width + 16 * (width % 512 == 0), dtype  # rows a power of two apart would share a few cache sets

    def copy(self, raw: np.ndarray, targets: np.ndarray, out: np.ndarray, written: slice) -> None:
        """Write each frame to its target among the rows `written` of `out`, or raise `BadFrameError`."""
        frames, dim = np.require(raw, _as_float(raw.dtype), ["C", "A"]), raw.shape[1]
        if (bad := KERNELS.call("copying.copy_frames", frames, targets, self.metric == ANGULAR, out)) >= 0:
            is_huge = np.isfinite(frames[bad]).all()
            raise BadFrameError(
                bad, "a frame with values too large to square" if is_huge else "a NaN or infinite frame"
            )
        out = out[written]
        if self.metric == ANGULAR and self.as_abxpy:
            # One more dimension, too small to matter between other frames, puts a zero frame opposite all of them.
            out[:, dim] = np.where(out.any(axis=1), -1 / _LARGE, _LARGE)
        if self.metric == KL:
            _refuse(frames.min(axis=1) < 0, targets, "a negative value, and KL needs probabilities")
            p, epsilon = out[:, :dim], KL_EPSILON
            if self.as_abxpy:
                _refuse(frames.max(axis=1) == 0, targets, "a frame of zeros, and KL needs probabilities")
                p[:] = p / p.sum(axis=1, keepdims=True) + np.finfo(frames.dtype).eps
                p, epsilon = np.divide(p, p.sum(axis=1, keepdims=True), out=p), 0
            elif (np.abs(p.sum(axis=1) - 1) > 0.02).any():
                warn("kl_symmetric is meant for probabilities, but some frames do not sum to 1.")
            out[:, padded(dim) : padded(dim) + dim] = np.log(p + epsilon) / 2

    def check(self, raw: np.ndarray, is_covered: np.ndarray) -> None:
        """Raise `BadFrameError` for a frame that is about to be pooled."""
        _, width, dtype = self.layout(raw.shape[1], raw.dtype, is_pooled=True)
        self.copy(raw, np.where(is_covered, CHECK_ONLY, SKIP), np.empty((0, width), dtype), slice(0))


def _as_float(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def _refuse(is_bad: np.ndarray, targets: np.ndarray, problem: str) -> None:
    if len(bad := np.flatnonzero(is_bad & (targets != SKIP))):
        raise BadFrameError(bad[0], problem)


def pooled(raw: np.ndarray, starts: np.ndarray, stops: np.ndarray, pooling: str) -> np.ndarray:
    """Return one float64 frame for each item: the mean of its frames, perhaps under a Hamming window."""
    lengths = stops - starts
    owners, rows = expand(starts, lengths)
    weights = np.ones(len(rows))
    if pooling == "hamming":
        weights = 0.54 - 0.46 * np.cos(2 * np.pi * (rows - starts[owners]) / np.maximum(lengths - 1, 1)[owners])
    frames = np.require(raw, _as_float(raw.dtype), ["C", "A"])
    means = np.zeros((len(starts), raw.shape[1]))
    KERNELS.call("pooling.weighted_means", frames, starts, stops, weights, means)
    return means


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
