"""Direct scoring: from a task and features to the error of each cell, without listing triplets."""

import re
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tab_bench.abx import distances
from tab_bench.abx.cell_table import CellTable
from tab_bench.abx.cells import Cells, find_cells
from tab_bench.abx.distances import Batch, Batches
from tab_bench.abx.features import parse_frequency
from tab_bench.abx.features.frames import POOLINGS, FramePool, Preparation, default_budget
from tab_bench.abx.features.loading import Cutting, Loader
from tab_bench.abx.features.sources import open_source
from tab_bench.abx.indexing import pieces, run_bounds
from tab_bench.abx.kernels import KERNELS
from tab_bench.abx.kernels.layout import LANES, OVERRUN, Frames, Pairs, Rows, Rule, Tally
from tab_bench.abx.result import Result
from tab_bench.abx.task import Constraint, Task
from tab_bench.abx.workers import Workers
from tab_bench.errors import InputError, unknown, warn
from tab_bench.machine.host import usable_memory
from tab_bench.units import parse_bytes

_MeasurePairs = Callable[[Frames, Pairs, np.ndarray], None]
_PART_BYTES = 2 << 20  # counting one frame an item
_READING_COST = 10  # of an item, in distances


def score(
    task: Task,
    features: Any,
    *,
    frequency: float | str | None = None,
    distance: str | Callable[[np.ndarray, np.ndarray], Any] = "angular",
    pooling: str | None = None,
    drop_last_frame: bool = False,
    times: Any = None,
    group: str | None = None,
    threads: int | None = None,
    device: str = "cpu",
    max_memory: int | str | None = None,
    progress: bool = True,
) -> Result:
    """Return the ABX error of `features` on `task`.

    `features` is a folder, an h5features or units file, or maps files' names to (frames, dim) arrays. For items
    without files it has an entry for each item. `frequency` is the frames a second; without it, stored `times` choose
    an item's frames. `distance` is a name, or a function of two items' frames. Frames beyond `max_memory` bytes wait in
    a temporary file.
    """
    if not isinstance(task, Task):
        raise InputError("score takes a Task, as in abx.score(abx.Task('data.item', on='phone'), 'features/').")
    name, rule, measure_pairs = check_options(distance, pooling, device)
    rate = None if frequency is None else parse_frequency(frequency)
    budget = default_budget() if max_memory is None else int(min(parse_bytes(max_memory), usable_memory()))
    cutting = Cutting(rate=rate, drop_last_frame=bool(drop_last_frame), pooling=pooling)
    cells = task_cells(task)
    with ExitStack() as stack:
        if task.items.spans:
            features = stack.enter_context(closing(open_source(features, group=group, times=times)))
        loader = Loader(task.items, cells.order, features, cutting, Preparation(rule and rule.metric), budget)
        stack.callback(loader.close)
        counts = _count_parts(task, cells, loader, rule, measure_pairs, stack.enter_context(Workers(threads, progress)))
    loader.warn_of_unused_frames()
    settings = {
        "distance": name,
        "frequency": rate and float(rate),
        "pooling": pooling,
        "drop_last_frame": drop_last_frame,
    }
    return Result(_table(task, cells, counts), {**task.settings(), **settings})


def check_options(distance: Any, pooling: str | None, device: str) -> tuple[str, Rule | None, _MeasurePairs | None]:
    """Return the distance's name, its rule if it is built in, and what measures it if the CPU's kernels do not."""
    if pooling is not None and pooling not in POOLINGS:
        raise unknown("pooling", pooling, POOLINGS)
    name = getattr(distance, "__name__", "own") if callable(distance) else distances.distance_name(distance)
    rule = None if callable(distance) else distances.DISTANCES[name]
    return name, rule, _other_engine(distance, rule, device)


def task_cells(task: Task) -> Cells:
    labels = [task.on, *task.by, *task.across, *(name for rule in task.constraints for name in rule.columns)]
    levels = task.items.labels[task.on].levels
    if len(levels) > 50 and isinstance(levels[0], float) and any(level % 1 for level in levels):
        warn(f"{task.on} has {len(levels):,} different numbers. ABX takes each for a label, so bin a quantity first.")
    caps = {"max_size_group": task.max_size_group, "max_x_across": task.max_x_across}
    return find_cells(task.items, task.items.labelled(labels), task.on, task.by, task.across, **caps, seed=task.seed)


def _other_engine(distance: Any, rule: Rule | None, device: str) -> _MeasurePairs | None:
    if str(device) == "cpu":
        return partial(distances.measure_with, distance) if rule is None else None
    if not re.fullmatch(r"cuda(:\d{1,3})?|torch-cpu", str(device)):
        raise InputError(f"the device must be cpu, cuda or cuda:N, not {device!r}.")
    if rule is None:
        raise InputError("a distance of your own runs on the CPU. Leave out the device.")
    from tab_bench.abx.gpu import TorchEngine

    return TorchEngine(str(device), rule).measure_pairs


def _count_parts(
    task: Task, cells: Cells, loader: Loader, rule: Rule | None, other: _MeasurePairs | None, workers: Workers
) -> np.ndarray:
    """Return each cell's errors in halves and, with constraints, its size.

    Islands are read and scored a few at a time, so their frames take little memory and are still in the CPU's cache.
    """
    counts = np.zeros((1 + bool(task.constraints), len(cells)), np.int64)
    parts = [(_work(part), (part, own)) for part, own in cells.parts(_PART_BYTES / loader.pool.row_bytes)]
    total = sum(work for work, _ in parts)
    workers.start("Scoring", total)

    def count_part(part: Cells, own: slice, loader: Loader, workers: Workers) -> None:
        loader.load(part.order, part.is_used(), workers, _READING_COST * len(part.order))
        if len(part):
            _Scorer(task, part, loader.pool, rule, other, workers, counts[:, own]).run()

    # A thread takes a small part whole, so that none waits for another. All threads share a large one.
    may_hand_out = other is None and workers.n_threads > 1 and not loader.needs_callers_thread
    most = total / (3 * workers.n_threads) if may_hand_out else 0
    with ExitStack() as stack:
        mine = threading.local()

        def count_alone(step: tuple[Cells, slice]) -> None:
            if not hasattr(mine, "loader"):
                mine.loader = stack.enter_context(closing(loader.share(workers.n_threads)))
            count_part(*step, mine.loader, Workers(1, progress=False))

        workers.run(count_alone, [(work, step) for work, step in parts if work <= most])
    for step in (step for work, step in parts if work > most):
        count_part(*step, loader, workers)
    return counts


def _work(cells: Cells) -> int:
    return _READING_COST * len(cells.order) + cells.n_distances()


@dataclass
class _Scorer:
    _task: Task
    _cells: Cells
    _pool: FramePool
    _rule: Rule | None
    _other: _MeasurePairs | None
    _workers: Workers
    _counts: np.ndarray
    _adding: threading.Lock = field(default_factory=threading.Lock)

    def run(self) -> None:
        pool, workers = self._pool, self._workers
        batches = Batches(self._cells, pool.length, pool.dim, pool.rows_at_once, use_panels=self._other is None)
        unit = self._cells.n_distances() / batches.total_work
        room = np.empty(0, pool.dtype if self._rule else np.float64)
        for batch in batches:
            if len(room) < batch.n_distances + OVERRUN:
                room = np.zeros(batch.n_distances + OVERRUN, room.dtype)
            # Most of the time goes into the distances, unless Python checks each triplet.
            share = unit * (0.2 if self._task.constraints else 0.9)
            if self._other is None:
                frames = pool.take(batch.items()) if pool.is_on_disk else pool.held
                steps = batch.steps(workers.n_threads)
                workers.run(partial(self._measure, frames, batch, room), [(share * work, rows) for work, rows in steps])
            else:
                self._measure_elsewhere(self._other, batch, room, share)
            steps = batch.steps(workers.n_threads, scale=0.25 if self._task.constraints else 8)
            workers.run(partial(self._count, batch, room), [((unit - share) * work, rows) for work, rows in steps])

    def _measure(self, frames: Frames, batch: Batch, out: np.ndarray, rows: tuple[int, int]) -> None:
        assert self._rule
        in_panels = batch.rows.in_panels[slice(*rows)]
        if in_panels.any():
            distances.measure_panels(frames, self._rule, batch.rows, *rows, out)
        if not in_panels.all():
            distances.measure_pairs(frames, self._rule, distances.list_pairs(batch.rows, *rows, len(frames.start)), out)

    def _measure_elsewhere(self, measure: _MeasurePairs, batch: Batch, out: np.ndarray, share: float) -> None:
        """One thread feeds a GPU in large steps, or a user's function in small ones."""
        frames = self._pool.take(batch.items())
        for work, (start, stop) in batch.steps(1, scale=30 if self._rule else 0.02):
            try:
                measure(frames, distances.list_pairs(batch.rows, start, stop, len(frames.start)), out)
            except distances.NotANumberError as error:
                x, other = (self._task.items.describe(self._cells.order[item]) for item in error.args)
                raise InputError(f"the distance gave NaN between {x} and {other}.") from None
            self._workers.advance(share * work)

    def _count(self, batch: Batch, room: np.ndarray, rows: tuple[int, int]) -> None:
        part, tally, cells = batch.part(*rows)
        counts = np.zeros_like(self._counts[:, cells])
        if self._task.constraints:
            count_allowed(self._cells, part, tally, room, self._task.constraints, counts)
        else:
            count_errors(self._cells, part, tally, room, counts[0])
        with self._adding:
            self._counts[:, cells] += counts


def _table(task: Task, cells: Cells, counts: np.ndarray) -> CellTable:
    a, b, x = cells.groups()
    sizes = counts[1] if task.constraints else cells.sizes(a, b, x)
    if not sizes.any():
        raise InputError("the task has no triplet that meets its constraints.")
    with np.errstate(invalid="ignore"):
        errors = counts[0] / (2 * sizes)
    leaders = cells.order[cells.group_start[:-1]]
    labels = {name: task.items.labels[name].at(leaders) for name in (task.on, *task.by, *task.across)}
    return CellTable(task.on, task.by, task.across, labels, a, b, x, errors, sizes)


_SORTED_FROM = 400  # items in a side's average group; below, comparing all with all is faster
_MASK_TRIPLETS = 1 << 20


def count_errors(cells: Cells, rows: Rows, tally: Tally, distances: np.ndarray, errors: np.ndarray) -> None:
    widths = rows.right - rows.left
    is_large = widths >= _SORTED_FROM * (tally.stop - tally.first)
    for low, high in pairwise(run_bounds(is_large, is_large * rows.left).tolist()):
        if is_large[low]:
            edges = cells.group_start[tally.first[low] : tally.stop[low] + 1]
            _sort_groups(distances[rows.offset[low] :], rows.x[low:high], edges)
            KERNELS.call("counting.count_by_merging", rows, tally, low, high, cells.group_start, distances, errors)
        else:
            by_b = np.empty(widths.max() + LANES, distances.dtype)
            KERNELS.call(
                "counting.count_by_comparing", rows, tally, low, high, cells.group_start, distances, by_b, errors
            )


def _sort_groups(distances: np.ndarray, x: np.ndarray, edges: np.ndarray) -> None:
    """Sort each group's distances in the rows from some X to one side, whose groups have these edges."""
    matrix = distances[: len(x) * (edges[-1] - edges[0])].reshape(len(x), -1)
    if edges[0] <= x[0] < edges[-1]:
        matrix[np.arange(len(x)), x - edges[0]] = np.inf
    for low, high in pairwise(edges - edges[0]):
        matrix[:, low:high].sort()


def count_allowed(
    cells: Cells, rows: Rows, tally: Tally, distances: np.ndarray, constraints: Sequence[Constraint], counts: np.ndarray
) -> None:
    """Add to (2, cells) counts the errors among the triplets that meet the constraints, and the number of those."""
    by_link = np.argsort(tally.cell, kind="stable")
    for low, high in pairwise(run_bounds(tally.cell[by_link]).tolist()):
        r = by_link[low]
        edges, own = cells.group_start[tally.first[r] : tally.stop[r] + 1], tally.group[r] - tally.first[r]
        side = np.arange(edges[0], edges[-1])
        is_a = (edges[own] <= side) & (side < edges[own + 1])
        all_a, b, by_b = side[is_a], side[~is_a], np.zeros((2, len(side)), np.int64)
        n_a = max(1, min(len(all_a), _MASK_TRIPLETS // len(b)))
        for first, last in pieces(np.arange(high - low + 1) * n_a * len(b), _MASK_TRIPLETS):
            chosen = by_link[low + first : low + last, None, None]
            x, base = rows.x[chosen], rows.offset[chosen] - edges[0]
            to_b = distances[base + b]
            for i in range(0, len(all_a), n_a):
                a = all_a[i : i + n_a, None]
                members = {"x": cells.order[x], "a": cells.order[a][None], "b": cells.order[b][None, None]}
                allowed, to_a = np.broadcast_to(a != x, (len(x), len(a), len(b))), distances[base + a]
                for constraint in constraints:
                    allowed = allowed & constraint.allows(members)
                halves = ((to_b < to_a).view(np.uint8) + (to_b <= to_a)) * allowed
                by_b[:, ~is_a] += [halves.sum(axis=(0, 1), dtype=np.int32), allowed.sum(axis=(0, 1), dtype=np.int32)]
        by_group = np.add.reduceat(by_b, edges[:-1] - edges[0], axis=1)
        counts[:, tally.cell[r] : tally.cell[r] + len(edges) - 2] += by_group[:, np.arange(len(edges) - 1) != own]
