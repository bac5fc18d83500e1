"""What jobs need, learned from those that have finished, and kept in `resources/`."""

import json
import math
import zlib
from bisect import bisect_left, insort
from contextlib import suppress
from typing import NamedTuple

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.fileio.atomic import write_file
from tab_bench.run.executors.base import Needs
from tab_bench.run.jobs import Ending, Recipe
from tab_bench.store.origin import algorithm_fingerprint

_MEMORY_MARGIN = 1.2
_BYTES_OF_A_WORKER = 200e6
_BYTES_PER_CELL = 40  # ten float32 copies of the table
_REMEMBERED_JOBS = 10  # the mean follows about the last so many, so that new hardware shows


class Cost(NamedTuple):
    cells: int  # rows times columns
    fits: int
    n_jobs: int
    seconds: float
    peak_bytes: int
    gpu_bytes: int = 0
    source: int = 0  # a short digest of the user's code


def table_size(info: TaskInfo) -> int:
    return info.n_samples * max(1, sum(own.get_n_features() for own in info.tensor_infos.values()))


def cells_of(recipe: Recipe) -> int:
    return table_size(recipe.info)


class Costs:
    def __init__(self, paths: Paths) -> None:
        self._paths, self._algs = paths, dict[str, _AlgCosts]()
        self._on_whole_gpu: set[Recipe] = set()

    def require_whole_gpu(self, recipe: Recipe) -> None:
        """For the rest of this run, let these jobs share their device with no other."""
        self._on_whole_gpu.add(recipe)

    def is_measured(self, recipe: Recipe) -> bool:
        return _label(recipe) in self._of(recipe).by_label

    def needs(self, recipe: Recipe) -> Needs:
        """Go by the same job on this task, else by the algorithm's tasks of the nearest sizes, else by the limits."""
        own, limits, cells = self._of(recipe), recipe.limits, cells_of(recipe)
        measured = own.by_label.get(_label(recipe))
        cost = measured or own.interpolated(cells, _fits(recipe))
        if cost and cost.peak_bytes:
            n_bytes = min(_MEMORY_MARGIN * cost.peak_bytes, limits.n_bytes or math.inf)
        else:
            n_bytes = limits.n_bytes or _BYTES_OF_A_WORKER + _BYTES_PER_CELL * cells
        gpu = 0.0 if recipe.kind.device == "cpu" else limits.gpu or 1.0
        known_bytes = measured.peak_bytes if measured and measured.source == _source(recipe) else 0
        gpu_bytes = 0.0
        if recipe in self._on_whole_gpu:
            gpu = 1.0
        elif gpu and not limits.gpu and measured and measured.source == _source(recipe):
            gpu_bytes = _MEMORY_MARGIN * measured.gpu_bytes
        return Needs(limits.threads, n_bytes, gpu, cost and cost.seconds, known_bytes, gpu_bytes)

    def learn(self, recipe: Recipe, ending: Ending) -> None:
        own, label = self._of(recipe), _label(recipe)
        old = own.by_label.get(label)
        old = old if old and old.source == _source(recipe) else Cost(0, 0, 0, 0, 0, 0)
        seconds = old.seconds + (ending.seconds - old.seconds) / min(old.n_jobs + 1, _REMEMBERED_JOBS)
        # The peak fades, since one job may have shared its worker with what an earlier one left.
        peak = max(ending.peak_bytes or old.peak_bytes, int(0.9 * old.peak_bytes))
        gpu_bytes = max(ending.gpu_bytes or 0, old.gpu_bytes)
        own.put(label, Cost(cells_of(recipe), _fits(recipe), old.n_jobs + 1, seconds, peak, gpu_bytes, _source(recipe)))
        own.changed.add(label)

    def save(self) -> None:
        for alg, own in self._algs.items():
            if own.changed:
                costs = _read(self._paths, alg, own.fingerprint) | {label: own.by_label[label] for label in own.changed}
                content = {"fingerprint": own.fingerprint, "jobs": {k: cost._asdict() for k, cost in costs.items()}}
                write_file(self._paths.alg_costs(alg), json.dumps(content, indent=1, sort_keys=True).encode())
                own.changed.clear()

    def _of(self, recipe: Recipe) -> "_AlgCosts":
        if (alg := recipe.series.alg) not in self._algs:
            own = self._algs[alg] = _AlgCosts(algorithm_fingerprint(recipe.record["algorithm"]))
            for label, cost in _read(self._paths, alg, own.fingerprint).items():
                own.put(label, cost)
        return self._algs[alg]


class _AlgCosts:
    def __init__(self, fingerprint: str) -> None:
        self.fingerprint, self.by_label, self.changed = fingerprint, dict[str, Cost](), set[str]()
        self._by_size: list[Cost] = []

    def put(self, label: str, cost: Cost) -> None:
        if label in self.by_label:
            del self._by_size[bisect_left(self._by_size, self.by_label[label])]
        self.by_label[label] = cost
        insort(self._by_size, cost)

    def interpolated(self, cells: int, fits: int) -> Cost | None:
        """Take the mean of what the next smaller and larger tasks suggest."""
        place = bisect_left(self._by_size, (cells,))
        if not (near := self._by_size[max(0, place - 1) : place + 1]):
            return None
        # Time grows with the size, but does not shrink as fast: much of a small fit is overhead.
        guesses = [c.seconds / c.fits * max(cells / c.cells, math.sqrt(cells / c.cells)) for c in near]
        peak = near[-1].peak_bytes and near[-1].peak_bytes + _BYTES_PER_CELL * max(0, cells - near[-1].cells)
        return Cost(cells, fits, 0, fits * math.prod(guesses) ** (1 / len(near)), peak, 0)


def _source(recipe: Recipe) -> int:
    return zlib.crc32(str(recipe.record["source_hash"]).encode())


def _fits(recipe: Recipe) -> int:
    return recipe.setup.n_cv + recipe.setup.protocol.get("n_refit", 0)


def _label(recipe: Recipe) -> str:
    sizes = f"cells={cells_of(recipe)} fits={_fits(recipe)} threads={recipe.limits.threads}"
    return f"{recipe.series.task} {sizes} {recipe.kind.device}"


def _read(paths: Paths, alg: str, fingerprint: str) -> dict[str, Cost]:
    """Estimates are only hints, so those of other parameters, or in a damaged file, are forgotten."""
    with suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
        content = json.loads(paths.alg_costs(alg).read_bytes())
        costs = {
            label: Cost(**{name: cost[name] for name in Cost._fields if name in cost})
            for label, cost in content["jobs"].items()
        }
        is_sound = all(c.cells and c.fits and all(0 <= number < math.inf for number in c) for c in costs.values())
        return costs if is_sound and content["fingerprint"] == fingerprint else {}
    return {}
