"""Prepared frames: checked, in the form that a distance needs, and held in memory or else in a temporary file."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedRandom
from typing import NamedTuple

import numpy as np

from tab_bench.abx.indexing import bounds, covered, expand
from tab_bench.abx.kernels import ANGULAR, CHECK_ONLY, KERNELS, KL, KL_EPSILON, OVERRUN, SKIP, Frames, aligned, padded
from tab_bench.errors import warn
from tab_bench.machine.host import usable_memory

POOLINGS = ("mean", "hamming")
_USUAL_BUDGET = 640 << 20
_LARGE = 2.0**60


class BadFrameError(Exception):
    def __init__(self, frame: int, problem: str) -> None:
        self.frame, self.problem = frame, problem


class Layout(NamedTuple):
    """A prepared frame has `dim` values in a row of `width`. `kernels.Frames` says what else is in that row."""

    dim: int
    width: int
    dtype: np.dtype

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize


@dataclass(frozen=True)
class Preparation:
    metric: int | None  # None keeps the frames as they are, for a user's own distance
    pooling: str | None = None
    as_abxpy: bool = False  # in float64, and with ABXpy's rules for empty items, zero frames and KL

    def layout(self, dim: int, dtype: np.dtype) -> Layout:
        """Return what becomes of frames with these dimensions and this dtype."""
        if self.as_abxpy and self.metric == ANGULAR:
            dim += 1
        # Under an offset, float32 lacks the digits in which the means of frames differ.
        needs_float64 = self.metric is not None and (self.as_abxpy or self.pooling)
        dtype = np.dtype(np.float64) if needs_float64 else _float_type(dtype)
        if self.metric == KL:
            width = 2 * padded(dim)
        elif self.metric == ANGULAR and dtype == np.float32:
            width = padded(dim + 2)
        else:
            width = padded(dim)
        if width % 512 == 0:  # rows a power of two apart would share a few cache sets
            width += 16
        return Layout(dim, width, dtype)

    def copy(self, raw: np.ndarray, targets: np.ndarray, out: np.ndarray, written: slice) -> None:
        """Write each of the (frames, dim) `raw` to its target among `out[written]`, or raise `BadFrameError`."""
        frames, dim = _as_floats(raw), raw.shape[1]
        bad = KERNELS.call("reading.copy_frames", frames, targets, self.metric == ANGULAR, out)
        if bad >= 0:
            is_finite = np.isfinite(frames[bad]).all()
            problem = "a frame with values too large to square" if is_finite else "a NaN or infinite frame"
            raise BadFrameError(bad, problem)
        out = out[written]
        if self.metric == ANGULAR and self.as_abxpy:
            # One more dimension, too small to matter between other frames, puts a zero frame opposite all of them.
            out[:, dim] = np.where(out.any(axis=1), -1 / _LARGE, _LARGE)
        if self.metric == KL:
            _refuse(frames.min(axis=1) < 0, targets, "a negative value, and KL needs probabilities")
            p = out[:, :dim]
            if self.as_abxpy:
                _refuse(frames.max(axis=1) == 0, targets, "a frame of zeros, and KL needs probabilities")
                p[:] = p / p.sum(axis=1, keepdims=True) + np.finfo(frames.dtype).eps
                p /= p.sum(axis=1, keepdims=True)
            elif (np.abs(p.sum(axis=1) - 1) > 0.02).any():
                warn("kl_symmetric is meant for probabilities, but some frames do not sum to 1.")
            out[:, padded(dim) : padded(dim) + dim] = np.log(p if self.as_abxpy else p + KL_EPSILON) / 2

    def pooled(self, raw: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Check the items' frames, and return (items, dim) float64 means of them, perhaps under a Hamming window."""
        layout = self.layout(raw.shape[1], raw.dtype)
        targets = np.where(covered(starts, stops, len(raw)), CHECK_ONLY, SKIP)
        self.copy(raw, targets, np.empty((0, layout.width), layout.dtype), slice(0))
        lengths = stops - starts
        items, positions = expand(np.zeros_like(starts), lengths)
        weights = np.ones(len(positions))
        if self.pooling == "hamming":
            weights = 0.54 - 0.46 * np.cos(2 * np.pi * positions / np.maximum(lengths - 1, 1)[items])
        means = np.zeros((len(starts), raw.shape[1]))
        KERNELS.call("reading.weighted_means", _as_floats(raw), starts, stops, weights, means)
        return means


class FramePool:
    """Items' frames, with one copy of those that they share. Threads may add at the same time.

    Item i has the rows from `start[i]` on, `length[i]` in all. Rows beyond `budget` bytes lie in a temporary file.
    """

    def __init__(self, layout: Layout, budget: int) -> None:
        self.layout = layout
        self._capacity = budget // layout.row_bytes
        self._memory = self._new_rows(self._capacity + OVERRUN)  # pages cost nothing until they are written
        self._lock = threading.Lock()
        self._file: BufferedRandom | None = None
        self.clear(0)

    def clear(self, n_items: int) -> None:
        """Make room for other items, in the same memory."""
        self.close()
        self.start, self.length = np.zeros((2, n_items), np.int64)
        self._n_rows, self._file = 0, None

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # after a full disk, closing tries to write once more
                self._file.close()

    @property
    def is_on_disk(self) -> bool:
        return self._file is not None

    @property
    def held(self) -> Frames:
        """All frames, unless some are on the disk."""
        return Frames(self._memory, self.start, self.length, self.layout.dim)

    @property
    def rows_at_once(self) -> float:
        """How many frames `take` should be asked for."""
        return max(self._capacity // 4, 1) if self.is_on_disk else np.inf

    @contextmanager
    def adding(self, n_rows: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the number of the first new row, and the rows to fill."""
        with self._lock:
            fits = self._n_rows + n_rows <= self._capacity
            first = self._n_rows if fits else max(self._n_rows, self._capacity)
            self._n_rows = first + n_rows
        rows = self._memory[first : first + n_rows] if fits else self._new_rows(n_rows)
        yield first, rows
        if not fits:
            try:
                with self._lock:
                    file = self._file_at(first)
                    file.write(rows.data)
                    file.flush()
            except OSError as error:
                reason = f"{error.strerror}. Features that exceed memory wait here; set TMPDIR to a larger disk"
                raise OSError(error.errno, reason, tempfile.gettempdir()) from error

    def take(self, items: np.ndarray) -> Frames:
        """Return a copy of these items' frames. Items that overlap form a run, which is copied once."""
        items = items[np.argsort(self.start[items], kind="stable")]
        starts = self.start[items]
        reach = np.maximum.accumulate(starts + self.length[items])
        is_on_disk = starts >= self._capacity
        starts_run = np.append(True, (starts[1:] > reach[:-1]) | (is_on_disk[1:] != is_on_disk[:-1]))
        run_starts = starts[starts_run]
        run_sizes = reach[np.append(starts_run[1:], True)] - run_starts
        places = bounds(run_sizes)  # of the runs in the copy
        n_held = run_starts.searchsorted(self._capacity)
        values = self._new_rows(places[-1] + OVERRUN)
        _, held_rows = expand(run_starts[:n_held], run_sizes[:n_held])
        self._memory.take(held_rows, axis=0, out=values[: places[n_held]], mode="clip")
        for run in range(n_held, len(run_starts)):
            self._file_at(run_starts[run]).readinto(values[places[run] : places[run + 1]].data)
        values[places[-1] :] = 0
        start = np.zeros_like(self.start)
        start[items] = starts + (places[:-1] - run_starts)[np.cumsum(starts_run) - 1]
        return Frames(values, start, self.length, self.layout.dim)

    def _new_rows(self, n_rows: int) -> np.ndarray:
        return aligned(n_rows, self.layout.width, self.layout.dtype)

    def _file_at(self, row: int) -> BufferedRandom:
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        self._file.seek((row - self._capacity) * self.layout.row_bytes)
        return self._file


def default_budget() -> int:
    """Return the bytes for frames: a fixed amount, or a quarter of what this process may use if that is less."""
    return min(_USUAL_BUDGET, usable_memory() // 4)


def _float_type(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def _as_floats(raw: np.ndarray) -> np.ndarray:
    return np.require(raw, _float_type(raw.dtype), ["C_CONTIGUOUS", "ALIGNED"])


def _refuse(is_bad: np.ndarray, targets: np.ndarray, problem: str) -> None:
    bad = np.flatnonzero(is_bad & (targets != SKIP))
    if len(bad):
        raise BadFrameError(bad[0], problem)
