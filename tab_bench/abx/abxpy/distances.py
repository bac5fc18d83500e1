"""A user's own distance between two items, on several cores."""

import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tab_bench.abx.abxpy.files import DISTANCES, TaskFile, chunks, new_values
from tab_bench.abx.distances import item_frames, measure_pairs, warp
from tab_bench.abx.features import as_frames, parse_frequency
from tab_bench.abx.features.frames import FramePool, Preparation, default_budget
from tab_bench.abx.features.loading import Cutting, Loader
from tab_bench.abx.features.sources import open_source
from tab_bench.abx.indexing import distinct, ordered, pieces
from tab_bench.abx.items import Items
from tab_bench.abx.kernels import layout
from tab_bench.abx.kernels.layout import CLOSE_COSINE_FLOAT64, MEAN_COST, TOTAL_COST, Frames, Pairs, Rule
from tab_bench.abx.outputs import PathLike, output_path
from tab_bench.abx.workers import Workers
from tab_bench.errors import InputError, count, unknown, warn


@dataclass(frozen=True)
class NamedFunction:
    """`path/module.function`. It is imported where it is called, so that each worker process finds it."""

    folder: str
    module: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "NamedFunction":
        folder, rest = os.path.split(text)
        module, _, name = rest.replace(":", ".").rpartition(".")
        function = cls(os.path.abspath(folder), module.removesuffix(".py"), name)
        try:
            function._load()
        except (Exception, SystemExit) as error:
            reason = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}."
            raise InputError(f"cannot import the distance {text!r}, as path/module.function: {reason}") from error
        return function

    def _load(self) -> Callable[..., Any]:
        if self.folder not in sys.path:
            sys.path.insert(0, self.folder)
        module = sys.modules.get(self.module) or importlib.import_module(self.module)
        if not callable(getattr(module, self.name, None)):
            raise unknown("function", self.name, [name for name, value in vars(module).items() if callable(value)])
        return getattr(module, self.name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._load()(*args, **kwargs)


def measure_each(
    function: Callable[..., Any], frames: Frames, first: np.ndarray, x: np.ndarray
) -> tuple[np.ndarray, str]:
    """Return the distances up to the first pair that fails, and what went wrong there."""
    found: list[float] = []
    for i, j in zip(first.tolist(), x.tolist(), strict=True):
        try:
            value = np.asarray(function(item_frames(frames, i), item_frames(frames, j)), np.float64)
        except (Exception, SystemExit) as error:
            return np.array(found), f"failed ({type(error).__name__}: {error})"
        if value.size != 1 or np.isnan(value).any():
            return np.array(
                found
            ), "gave NaN" if value.size == 1 else f"gave an array of shape {value.shape}, not a number,"
        found.append(value.item())
    return np.array(found), ""


_METRICS = {
    "cosine": layout.ANGULAR,
    "angular": layout.ANGULAR,
    "euclidean": layout.EUCLIDEAN,
    "dtw_kl": layout.KL,
    "levenshtein": layout.IDENTICAL,
}
_STEP_WORK = 1e8  # in multiplications
_OWN_STEP_PAIRS = 2000


def compute_distances(
    feature_file: Any,
    feature_group: str | None,
    pair_file: PathLike,
    distance_file: PathLike,
    distance: str | Callable[..., Any] | None = None,
    normalized: bool | None = None,
    n_cpu: int | None = None,
    *,
    frequency: float | str | None = None,
) -> Path:
    """Write the distance file for the task `pair_file`.

    `distance` is a name, `path/module.function`, or a function that is called as `distance(first, x, normalized=...)`,
    without the keyword if that is None. `feature_file` may be any features that `abx.score` takes.
    """
    measure = _rule_or_function(distance, normalized)
    cutting = Cutting(rate=None if frequency is None else parse_frequency(frequency), allow_empty=True)
    preparation = Preparation(measure.metric if isinstance(measure, Rule) else None, as_abxpy=True)
    with closing(TaskFile(pair_file)) as task, Workers(n_cpu, progress=True) as workers:
        items, item_start = task.items()
        is_used = np.zeros(len(items), bool)
        for pairs in _each_chunk(task, item_start):
            is_used[pairs] = True
        used, place_of = np.flatnonzero(is_used), np.cumsum(is_used) - 1
        with ExitStack() as stack:
            source = stack.enter_context(closing(open_source(feature_file, group=feature_group)))
            path = output_path(distance_file, [pair_file, feature_file], overwrite=True)
            loader = stack.enter_context(closing(Loader(items, used, source, cutting, preparation, default_budget())))
            workers.start("Reading", 1)
            loader.load(used, is_used[used], workers, 1)
            pool, out = loader.pool, stack.enter_context(new_values(path, task, DISTANCES))
            _check_empty_items(items, used, pool.length)
            measurer = _Measurer(measure, pool, workers, lambda place: items.describe(used[place]))
            workers.start("Measuring", task.pair_start[-1])
            for pairs in _each_chunk(task, item_start):
                out.append(measurer.distances(*place_of[pairs]))
    return path


def _rule_or_function(distance: Any, normalized: bool | None) -> Rule | Callable[..., Any]:
    if isinstance(distance, str) and "." in distance.replace(":", "."):
        distance = NamedFunction.parse(distance)
    if callable(distance):
        return distance if normalized is None else partial(distance, normalized=bool(normalized))
    if distance is None and normalized is None:
        raise InputError(
            "say whether DTW divides by the length of its path: -n 1 (normalized=True), as is usual, or -n 0."
        )
    if (name := "cosine" if distance is None else str(distance).lower()) not in _METRICS:
        raise InputError(f"{unknown('distance', distance, _METRICS)} Name your own as path/module.function.")
    if name != "levenshtein":
        return Rule(_METRICS[name], layout.MEAN_COST if normalized is None or normalized else layout.TOTAL_COST)
    if normalized:
        warn("the Levenshtein distance has no path length, and is not normalised.")
    return Rule(_METRICS[name], layout.EDITS)


def _each_chunk(task: TaskFile, item_start: np.ndarray) -> Iterator[np.ndarray]:
    """Yield (2, pairs): the A or B, and the X, as positions among the items of all blocks."""
    for start, stop in chunks(0, task.pair_start[-1]):
        block, pairs = task.pairs(start, stop)
        yield np.divmod(pairs, task.bases[block])[::-1] + item_start[block]


def _check_empty_items(items: Items, used: np.ndarray, lengths: np.ndarray) -> None:
    if len(empty := used[lengths == 0]) == len(used):
        raise InputError(f"no item has a frame, such as {items.describe(used[0])}. Are the times in the same unit?")
    if len(empty):
        warn(
            f"no frame lies in {count(len(empty), 'item')}, such as {items.describe(empty[0])}. As in ABXpy, such "
            "items are at 0 from each other, and infinitely far from the rest."
        )


class _Measurer:
    def __init__(
        self, measure: Rule | Callable[..., Any], pool: FramePool, workers: Workers, describe: Callable[[int], str]
    ) -> None:
        self._measure, self._pool, self._workers, self._describe = measure, pool, workers, describe

    def distances(self, first: np.ndarray, x: np.ndarray) -> np.ndarray:
        has_first, has_x = self._pool.length[first] > 0, self._pool.length[x] > 0
        out, is_real = np.where(has_first | has_x, np.inf, 0), has_first & has_x
        if is_real.any():
            if isinstance(self._measure, Rule):
                out[is_real] = self._by_rule(self._measure, first[is_real], x[is_real])
            else:
                out[is_real] = self._by_function(self._measure, first[is_real], x[is_real])
        return out

    def _by_rule(self, rule: Rule, first: np.ndarray, x: np.ndarray) -> np.ndarray:
        pool, frames, out = self._pool, self._pool.held, np.empty(len(x))
        if pool.is_on_disk:
            items = distinct(np.append(first, x))
            if pool.length[items].sum() > pool.rows_at_once and (half := len(x) // 2):
                return np.append(
                    self._by_rule(rule, first[:half], x[:half]), self._by_rule(rule, first[half:], x[half:])
                )
            frames = pool.take(items)
        # One alignment serves a pair in both orders.
        order = ordered(np.maximum(first, x), np.minimum(first, x))
        is_mirror = np.append(False, (first[order[1:]] == x[order[:-1]]) & (x[order[1:]] == first[order[:-1]]))
        forward, backward = order[~is_mirror], np.where(np.roll(is_mirror, -1), np.roll(order, -1), -1)[~is_mirror]
        pairs = np.array([first[forward], x[forward], forward, backward])
        work = np.append(0, np.cumsum(pool.length[pairs[0]] * pool.length[pairs[1]] * (pool.dim + 50.0)))
        steps = [
            ((high - low) * len(x) / len(forward), Pairs(*pairs[:, low:high])) for low, high in pieces(work, _STEP_WORK)
        ]
        self._workers.run(lambda step: measure_pairs(frames, rule, step, out), steps)
        return out

    def _by_function(self, function: Callable[..., Any], first: np.ndarray, x: np.ndarray) -> np.ndarray:
        from joblib import Parallel, delayed  # processes, since Python code holds the interpreter's lock

        size = min(_OWN_STEP_PAIRS, -(-len(x) // self._workers.n_threads))
        steps = [(first[low : low + size], x[low : low + size]) for low in range(0, len(x), size)]
        calls = (delayed(measure_each)(function, self._pool.take(distinct(np.append(*step))), *step) for step in steps)
        found = []
        results = Parallel(self._workers.n_threads, return_as="generator", max_nbytes=None)(calls)
        for step, (values, fault) in zip(steps, results, strict=True):
            if fault:
                one, other = (self._describe(items[len(values)]) for items in step)
                raise InputError(f"the distance {fault} between {one} and {other}.")
            found.append(values)
            self._workers.advance(len(values))
        return np.concatenate(found)


def dtw(x: np.ndarray, y: np.ndarray, metric: Callable[[np.ndarray, np.ndarray], Any], normalized: bool) -> float:
    """Return the cost of the best alignment, divided by its length if `normalized`."""
    if not len(x) or not len(y):
        return np.inf if len(x) or len(y) else 0.0
    return warp(metric(x, y), MEAN_COST if normalized else TOTAL_COST)


def cosine_distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The angle over pi. A frame of zeros is at 0 from another such frame, and at 1 from the rest."""
    x, y = (as_frames(frames).astype(np.float64) for frames in (x, y))
    x_size, y_size = np.linalg.norm(x, axis=1)[:, None], np.linalg.norm(y, axis=1)
    cosines = np.where(x_size == y_size, 1.0, -1.0)
    np.divide(x @ y.T, x_size * y_size, out=cosines, where=x_size * y_size != 0)
    angles = np.arccos(np.clip(cosines, -1, 1))
    # A cosine near 1 or -1 has few digits left for the angle. The chords between the directions have all.
    is_close = (1 - np.abs(cosines) < CLOSE_COSINE_FLOAT64) & (x_size * y_size != 0)
    for row in np.flatnonzero(is_close.any(axis=1)):
        columns = is_close[row]
        direction, others = x[row] / x_size[row], y[columns] / y_size[columns, None]
        apart = np.linalg.norm(direction - others, axis=1)
        together = np.linalg.norm(direction + others, axis=1)
        angles[row, columns] = 2 * np.arctan2(apart, together)
    return angles / np.pi


def kl_divergence(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The mean of the Kullback-Leibler divergences in both directions."""
    p, q = _probabilities(x)[:, None], _probabilities(y)
    return ((p - q) * (np.log(p) - np.log(q))).sum(axis=2) / 2


def js_divergence(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The Jensen-Shannon divergence, in nats."""
    p, q = _probabilities(x)[:, None], _probabilities(y)
    return (p * np.log(2 * p / (p + q)) + q * np.log(2 * q / (p + q))).sum(axis=2) / 2


def hellinger_distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The Hellinger distance, from 0 to 1."""
    p, q = (np.sqrt(_probabilities(frames, smooth=False)) for frames in (x, y))
    return np.linalg.norm(p[:, None] - q, axis=2) / np.sqrt(2)


def _probabilities(frames: np.ndarray, smooth: bool = True) -> np.ndarray:
    frames = as_frames(frames)
    if (frames < 0).any() or not frames.any(axis=1).all():
        raise InputError("this metric needs probabilities, but a frame has a negative value, or only zeros.")
    epsilon = float(np.finfo(np.promote_types(frames.dtype, np.float32)).eps) if smooth else 0
    p = frames / frames.sum(axis=1, keepdims=True, dtype=np.float64) + epsilon
    return p / p.sum(axis=1, keepdims=True)
