"""Reading each file's features once, checking every item against them, and keeping the frames that are needed."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tab_bench.abx.features import Recording, Source, frames_at, frames_between
from tab_bench.abx.features.frames import BadFrameError, FramePool, Preparation, pooled
from tab_bench.abx.features.sources import joined_entries, require_files
from tab_bench.abx.indexing import bounds, ordered, run_bounds
from tab_bench.abx.items import Items
from tab_bench.abx.kernels.layout import ANGULAR, CHECK_ONLY, IDENTICAL, SKIP
from tab_bench.abx.workers import Workers
from tab_bench.errors import InputError, about, count, warn

MAX_ITEM_FRAMES = 100_000
_STEP_BYTES = 4 << 20  # files are handled together, in steps that fit the CPU's cache
_JOINED_BYTES = 128 << 10  # below this, joining files is faster than a call for each
_SLICE_BYTES = 4 << 20
_LEAST_REACH = 0.55
_EDGE_SECONDS, _EDGE_FRAMES = 0.25, 5  # what a window may cost at either end of a file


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
    """Fills one pool again and again. `features` is a source, or has an entry for each item that has no file."""

    def __init__(
        self, items: Items, among: np.ndarray, features: Any, cutting: Cutting, preparation: Preparation, budget: int
    ) -> None:
        self._items, self._cutting, self._preparation = items, cutting, preparation
        self.needs_callers_thread = bool(items.spans) and features.calls_user_code
        if items.spans:
            self._source: Source = features
            self._first_name = require_files(features, items, among)[0]
            self._first = features.read(self._first_name)
            if (rate := cutting.rate) is not None:
                _warn_of_other_rate(self._first, rate)
            self._all_ends = np.zeros((2, len(items)), np.int64) if rate is None else frames_at(rate, items.spans)
        else:
            frames, lengths = joined_entries(features, items, preparation.metric == IDENTICAL)
            self._first_name, self._first, edges = "", Recording(frames), bounds(lengths)
            self._all_ends = np.array([edges[:-1], edges[1:]])
        self._dim, dtype = self._first.frames.shape[1], self._first.frames.dtype
        if preparation.metric == ANGULAR and self._dim == 1 and dtype.kind != "f":
            other = "-d levenshtein" if preparation.as_abxpy else "the distance `identical` or `levenshtein`"
            raise InputError(f"the features are discrete units, which have no angle. Use {other}.")
        if preparation.metric == IDENTICAL and dtype.kind == "f" and _are_all_distinct(self._first.frames[:1000]):
            warn("this distance asks only whether frames are equal, and these look continuous. Use angular.")
        self._reach = [0.0]  # the largest share of a file up to the end of an item, from all threads
        self._layout, self._budget = preparation.layout(self._dim, dtype, is_pooled=bool(cutting.pooling)), budget
        self.pool = FramePool(*self._layout, budget)

    def share(self, n_threads: int) -> "Loader":
        """Return a loader for one of several threads, with its share of the memory."""
        other = copy(self)
        other.pool = FramePool(*self._layout, self._budget // n_threads)
        return other

    def close(self) -> None:
        self.pool.close()

    def warn_of_unused_frames(self) -> None:
        """Too high a frequency puts items outside their files. Too low a one shows only in this."""
        if self._items.spans and self._cutting.rate is not None and 0 < self._reach[0] < _LEAST_REACH:
            warn(
                f"all items end within the first {self._reach[0]:.0%} of their files' frames. "
                f"Are there more than {float(self._cutting.rate):g} frames a second?"
            )

    def load(self, chosen: np.ndarray, is_needed: np.ndarray, workers: Workers, work: float) -> None:
        """Check the items `chosen`, and give item `chosen[i]` the place `i` in the pool if `is_needed[i]`."""
        spans, self._chosen, self._is_needed = self._items.spans, chosen, is_needed
        files = spans.files.codes[chosen] if spans else np.zeros_like(chosen)
        self._order = ordered(files)
        rows, edges = chosen[self._order], run_bounds(files[self._order])
        self._file_bounds, self._ends = edges.tolist(), self._all_ends[:, rows]
        self._names = spans.files.values(rows[edges[:-1]]).tolist() if spans else [self._first_name]
        self.pool.clear(len(chosen))
        n_files = len(self._names)
        n_steps = min(n_files, 4 * workers.n_threads - 3 + n_files // 256)
        cuts = np.linspace(0, n_files, n_steps + 1).astype(int).tolist()
        steps = [(work / n_steps, range(start, stop)) for start, stop in pairwise(cuts)]
        workers.run(self._load_files, steps, in_this_thread=self.needs_callers_thread)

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
        recording = self._first if name == self._first_name else self._source.read(name)
        frames, (n_frames, dim) = recording.frames, recording.frames.shape
        if dim != self._dim:
            raise InputError(
                f"{self._source.origin}: the features of {name} have {count(dim, 'dimension')}, but those of "
                f"{self._first_name} have {self._dim}. Each must be (frames, dimensions)."
            )
        if self._items.spans and self._cutting.rate is None:
            times = self._items.spans.times[:, self._chosen[self._order[start:stop]]]
            with about(f"{self._source.origin}, file {name}"):
                self._ends[:, start:stop] = frames_between(centres := recording.centres(), times)
            if n_frames and not self._cutting.allow_empty:
                self._require_within(centres, times, self._chosen[self._order[start:stop]])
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

    def _require_within(self, centres: np.ndarray, times: np.ndarray, items: np.ndarray) -> None:
        first, last = centres[0], centres[-1]
        edge = max(_EDGE_SECONDS, _EDGE_FRAMES * (last - first) / max(1, len(centres) - 1))
        edge = edge if len(centres) > 1 else np.inf  # one frame may stand for a whole file
        if (is_outside := (times[0] < first - edge) | (times[1] > last + edge)).any():
            raise InputError(
                f"{self._items.describe(items[is_outside].min())} lies outside the times of its file, "
                f"which has frames from {first:g} to {last:g} s."
            )

    def _load(self, step: list[_Piece]) -> None:
        start, stop = step[0].start, step[-1].stop
        raws = [piece.frames for piece in step]
        if len(raws) > 1 and (self._cutting.pooling or sum(raw.nbytes for raw in raws) < _JOINED_BYTES * len(raws)):
            raws = [np.concatenate(raws)]
        table = np.array([(len(p.frames), p.first_row, p.n_frames, p.stop - p.start) for p in step]).T
        places, (starts, stops) = self._order[start:stop], self._ends[:, start:stop]
        starts, stops = self._checked(places, starts, stops, np.repeat(table[2], table[3]))
        shifts = np.repeat(np.cumsum(table[0]) - table[0] - table[1], table[3])
        starts, stops = (np.where(stops > starts, ends + shifts, 0) for ends in (starts, stops))
        n_rows, low = int(table[0].sum()), 0
        try:
            if self._cutting.pooling:
                self._preparation.check(raws[0], _covered(starts, stops, n_rows))
                raws, n_rows = [pooled(raws[0], starts, stops, self._cutting.pooling)], len(starts)
                starts, stops = np.arange(n_rows), np.arange(n_rows) + 1
            is_needed = self._is_needed[places]
            is_kept = _covered(starts[is_needed], stops[is_needed], n_rows)
            n_before = bounds(is_kept)
            targets = np.where(is_kept, n_before[:-1], np.where(_covered(starts, stops, n_rows), CHECK_ONLY, SKIP))
            with self.pool.adding(int(n_before[-1])) as (first_row, rows):
                for raw in raws:
                    high = low + len(raw)
                    self._preparation.copy(raw, targets[low:high], rows, slice(n_before[low], n_before[high]))
                    low = high
        except BadFrameError as bad:
            item = self._chosen[places[((starts <= low + bad.frame) & (low + bad.frame < stops)).argmax()]]
            raise InputError(f"{self._items.describe(item)} has {bad.problem}.") from None
        self.pool.start[places], self.pool.length[places] = first_row + n_before[starts], stops - starts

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
        if (reach := (stops / np.maximum(n_frames, 1)).max(initial=0)) > self._reach[0]:
            self._reach[0] = reach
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


def _warn_of_other_rate(recording: Recording, rate: Fraction) -> None:
    with suppress(InputError):  # it has no usable times
        steps = np.diff(recording.centres())
        if len(steps) and (step := np.median(steps)) > 0 and abs(step * float(rate) - 1) > 0.05:
            warn(f"the stored times have {1 / step:.4g} frames a second, but {float(rate):g} are given and used.")


def _are_all_distinct(frames: np.ndarray) -> bool:
    return len(frames) > 20 and bool((frames % 1).any()) and len(np.unique(frames, axis=0)) == len(frames)


def _covered(starts: np.ndarray, stops: np.ndarray, n_frames: int) -> np.ndarray:
    return (np.bincount(starts, minlength=n_frames + 1) - np.bincount(stops, minlength=n_frames + 1)).cumsum()[:-1] > 0
