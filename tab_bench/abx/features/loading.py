"""Reading each file's features once, checking every item against them, and keeping the frames that are needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tab_bench.abx.coding import bounds, ordered, run_bounds
from tab_bench.abx.features.pool import FramePool
from tab_bench.abx.features.preparing import BadFrameError, Preparation, pooled
from tab_bench.abx.features.recording import Recording, Source, as_frames
from tab_bench.abx.features.slicing import frames_at, frames_between
from tab_bench.abx.features.sources import require_files
from tab_bench.abx.items import Items
from tab_bench.abx.kernels.layout import ANGULAR, CHECK_ONLY, SKIP
from tab_bench.abx.workers import Workers
from tab_bench.errors import InputError, about, count

MAX_ITEM_FRAMES = 100_000
_STEP_BYTES = 512 << 10  # short files are handled together, in steps that fit a core's cache
_SLICE_BYTES = 4 << 20


@dataclass(frozen=True, kw_only=True)
class Cutting:
    """How items are cut out of their files."""

    rate: Fraction | None = None  # None goes by stored times
    drop_last_frame: bool = False
    pooling: str | None = None
    allow_empty: bool = False


class _Piece(NamedTuple):
    """Rows `first_row:` of a file of `n_frames`, for the items `start:stop` in the loader's order."""

    frames: np.ndarray
    first_row: int
    n_frames: int
    start: int
    stop: int


class Loader:
    """Checks the items `chosen`, and gives item `chosen[i]` the place `i` in a pool if `is_needed[i]`."""

    def __init__(
        self, items: Items, chosen: np.ndarray, is_needed: np.ndarray, cutting: Cutting, preparation: Preparation
    ) -> None:
        self._items, self._chosen, self._is_needed = items, chosen, is_needed
        self._cutting, self._preparation = cutting, preparation

    def from_source(self, source: Source, budget: int, workers: Workers) -> FramePool:
        spans, rate = self._items.spans, self._cutting.rate
        assert spans
        self._source, self._names = source, require_files(source, self._items, self._chosen)
        self._order = ordered(spans.files.codes[self._chosen])
        rows = self._chosen[self._order]
        self._file_bounds, self._times = run_bounds(spans.files.codes[rows]).tolist(), spans.times[:, rows]
        self._ends = np.zeros(self._times.shape, np.int64) if rate is None else frames_at(rate, spans)[:, rows]
        first = source.read(self._names[0])
        self._pool, self._first = self._new_pool(first.frames, budget), first
        n_files = len(self._names)
        edges = np.linspace(0, n_files, min(n_files, 8 * workers.n_threads + n_files // 256) + 1).astype(int).tolist()
        steps = [(stop - start, range(start, stop)) for start, stop in pairwise(edges)]
        return self._filled(workers, steps)

    def from_entries(self, entries: Any, budget: int, workers: Workers) -> FramePool:
        """Take an (items, dim) array, or a sequence of each item's frames."""
        if not hasattr(entries, "__len__") or len(entries) != len(self._items) or isinstance(entries, str | dict):
            raise InputError(
                f"{self._items.origin} has no columns `#file`, `onset` and `offset`, so the features must be an array "
                f"or a list with an entry for each of its {count(len(self._items), 'item')}."
            )
        with about("the features"):
            if len(getattr(entries, "shape", ())) == 2 or np.ndim(next(iter(entries))) == 0:
                frames, lengths = as_frames(entries), np.ones(len(self._items), np.int64)
            else:
                arrays = [as_frames(entry) for entry in entries]
                if odd := [i for i, array in enumerate(arrays) if array.shape[1] != arrays[0].shape[1]]:
                    raise InputError(f"{self._items.describe(odd[0])} has other dimensions than the first.")
                frames, lengths = np.concatenate(arrays), np.array([len(array) for array in arrays])
                is_flat = frames.dtype.kind == "f" and all(np.ndim(entry) == 1 for entry in entries)
                if is_flat and (lengths == lengths[0]).all():  # rows of a matrix, not sequences of units
                    frames, lengths = frames.reshape(len(arrays), -1), np.ones_like(lengths)
        self._order, self._names, self._first = np.arange(len(self._chosen)), ["the features"], Recording(frames)
        self._ends, self._file_bounds = bounds(lengths)[[self._chosen, self._chosen + 1]], [0, len(self._chosen)]
        self._pool = self._new_pool(frames, budget)
        return self._filled(workers, [(1, range(1))])

    def _new_pool(self, frames: Any, budget: int) -> FramePool:
        self._dim = frames.shape[1]
        if self._preparation.metric == ANGULAR and self._dim == 1 and frames.dtype.kind != "f":
            other = "-d levenshtein" if self._preparation.as_abxpy else "the distance `identical` or `levenshtein`"
            raise InputError(f"the features are discrete units, which have no angle. Use {other}.")
        return FramePool(len(self._chosen), *self._preparation.layout(self._dim, frames.dtype), budget)

    def _filled(self, workers: Workers, steps: list[tuple[int, range]]) -> FramePool:
        try:
            workers.start("Reading", len(self._names))
            workers.run(self._load_files, steps)
        except BaseException:
            self._pool.close()
            raise
        return self._pool

    def _load_files(self, files: range) -> None:
        step, n_bytes = list[_Piece](), 0
        for file in files:
            for piece in self._pieces(file):
                if step and piece.frames.dtype != step[0].frames.dtype:
                    self._load(step)
                    step, n_bytes = [], 0
                step.append(piece)
                if (n_bytes := n_bytes + piece.frames.nbytes) >= _STEP_BYTES:
                    self._load(step)
                    step, n_bytes = [], 0
        if step:
            self._load(step)

    def _pieces(self, file: int) -> Iterator[_Piece]:
        name, start, stop = self._names[file], self._file_bounds[file], self._file_bounds[file + 1]
        recording = self._source.read(name) if file else self._first
        frames, (n_frames, dim) = recording.frames, recording.frames.shape
        if dim != self._dim:
            raise InputError(
                f"{self._source.origin}: the features of {name} have {count(dim, 'dimension')}, but those of "
                f"{self._names[0]} have {self._dim}. Each must be (frames, dimensions)."
            )
        if self._items.spans and self._cutting.rate is None:
            with about(f"{self._source.origin}, file {name}"):
                self._ends[:, start:stop] = frames_between(recording.centres(), self._times[:, start:stop])
        rows_at_once = max(1, _SLICE_BYTES // (dim * frames.dtype.itemsize))
        if n_frames <= rows_at_once:
            yield _Piece(frames[:], 0, n_frames, start, stop)
            return
        by_start = start + np.argsort(self._ends[0, start:stop], kind="stable")
        self._order[start:stop], self._ends[:, start:stop] = self._order[by_start], self._ends[:, by_start]
        for low, high in pairwise((start + run_bounds(self._ends[0, start:stop] // rows_at_once)).tolist()):
            first_row, last_row = np.clip([self._ends[0, low], self._ends[1, low:high].max()], 0, n_frames)
            last_row = min(last_row, first_row + rows_at_once + MAX_ITEM_FRAMES)
            yield _Piece(frames[first_row:last_row], first_row, n_frames, low, high)

    def _load(self, step: list[_Piece]) -> None:
        start, stop = step[0].start, step[-1].stop
        raw = step[0].frames if len(step) == 1 else np.concatenate([piece.frames for piece in step])
        table = np.array([(len(p.frames), p.first_row, p.n_frames, p.stop - p.start) for p in step]).T
        places, (starts, stops) = self._order[start:stop], self._ends[:, start:stop]
        starts, stops = self._checked(places, starts, stops, np.repeat(table[2], table[3]))
        shifts = np.repeat(np.cumsum(table[0]) - table[0] - table[1], table[3])
        starts, stops = (np.where(stops > starts, ends + shifts, 0) for ends in (starts, stops))
        try:
            if self._cutting.pooling:
                self._preparation.check(raw, _covered(starts, stops, len(raw)))
                raw = pooled(raw, starts, stops, self._cutting.pooling)
                starts, stops = np.arange(len(raw)), np.arange(len(raw)) + 1
            is_needed = self._is_needed[places]
            is_kept = _covered(starts[is_needed], stops[is_needed], len(raw))
            n_before = bounds(is_kept)
            targets = np.where(is_kept, n_before[:-1], np.where(_covered(starts, stops, len(raw)), CHECK_ONLY, SKIP))
            with self._pool.adding(int(n_before[-1])) as (first_row, rows):
                self._preparation.copy(raw, targets, rows)
        except BadFrameError as bad:
            item = self._chosen[places[((starts <= bad.frame) & (bad.frame < stops)).argmax()]]
            raise InputError(f"{self._items.describe(item)} has {bad.problem}.") from None
        self._pool.start[places], self._pool.length[places] = first_row + n_before[starts], stops - starts

    def _checked(
        self, places: np.ndarray, starts: np.ndarray, stops: np.ndarray, n_frames: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        stops = stops - self._cutting.drop_last_frame
        if self._cutting.allow_empty:
            starts, stops = np.clip(starts, 0, n_frames), np.clip(stops, 0, n_frames)
        is_bad = stops - starts > MAX_ITEM_FRAMES
        if not self._cutting.allow_empty:
            is_bad |= (stops <= starts) | (starts < 0) | (stops > n_frames)
        if is_bad.any():
            i = min(np.flatnonzero(is_bad), key=lambda i: self._chosen[places[i]])
            raise InputError(
                f"{self._items.describe(self._chosen[places[i]])} {self._fault(starts[i], stops[i], n_frames[i])}"
            )
        return starts, stops

    def _fault(self, start: int, stop: int, n_frames: int) -> str:
        if self._cutting.rate is not None and stop > start and (start < 0 or stop > n_frames):
            return (
                f"lies outside its file: it needs frames {start} to {stop - 1}, but the file has {n_frames}. "
                f"Are there {float(self._cutting.rate):g} frames a second?"
            )
        if stop > start:
            return f"has {stop - start:,} frames, and the limit is {MAX_ITEM_FRAMES:,}."
        if self._items.spans and self._cutting.rate is None and (start == n_frames or stop <= 0):
            return "has no frame: it lies outside the times of its file."
        dropped = ", once the last is dropped" if self._cutting.drop_last_frame else ""
        return f"has no frame{dropped}." + (
            " No frame's centre lies in it." if self._items.spans and not dropped else ""
        )


def _covered(starts: np.ndarray, stops: np.ndarray, n_frames: int) -> np.ndarray:
    return (np.bincount(starts, minlength=n_frames + 1) - np.bincount(stops, minlength=n_frames + 1)).cumsum()[:-1] > 0
