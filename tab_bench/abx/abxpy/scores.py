"""The third step: 1 for each triplet whose X is closer to A, -1 if it is closer to B, and 0 for a tie."""

from contextlib import closing
from pathlib import Path

import numpy as np

from tab_bench.abx.abxpy.task_file import TaskFile, chunks
from tab_bench.abx.abxpy.triplets import CHUNK
from tab_bench.abx.abxpy.value_files import DISTANCES, SCORES, ValueFile, new_values
from tab_bench.abx.coding import bounds, pieces
from tab_bench.abx.outputs import PathLike, output_path
from tab_bench.abx.workers import Workers
from tab_bench.errors import DamagedFileError


def score(
    task_file: PathLike, distance_file: PathLike, score_file: PathLike | None = None, *, overwrite: bool = False
) -> Path:
    """Write the score file, by default under the distance file's name with the ending `.score`."""
    with closing(TaskFile(task_file)) as task, closing(ValueFile(distance_file, task, DISTANCES)) as values:
        path = output_path(
            score_file or Path(distance_file).with_suffix(".score"), [task_file, distance_file], overwrite
        )
        key_start = bounds(task.bases**2)
        with new_values(path, task, SCORES) as out, Workers(1, progress=True) as workers:
            workers.start("Scoring", task.triplet_start[-1])
            for low, high in pieces(task.pair_start, CHUNK):
                keys, distances = _by_key(task, values, key_start, *task.pair_start[[low, high]])
                for start, stop in chunks(*task.triplet_start[[low, high]]):
                    block, items = task.triplets(start, stop)
                    wanted = items.T[:2] + (key_start[block] + task.bases[block] * items[:, 2])
                    places = keys.searchsorted(wanted)
                    if places.max() == len(keys) or (keys[places] != wanted).any():
                        raise DamagedFileError(task_file, "a triplet needs a pair that it does not list.")
                    to_a, to_b = distances[places]
                    out.append((to_a < to_b).view(np.int8) - (to_a > to_b))
                    workers.advance(stop - start)
    return path


def _by_key(
    task: TaskFile, values: ValueFile, key_start: np.ndarray, first: int, last: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rising keys of some whole blocks' pairs, and their distances."""
    keys, distances = np.empty(last - first, np.int64), np.empty(last - first)
    for start, stop in chunks(first, last):
        block, pairs = task.pairs(start, stop)
        keys[start - first : stop - first] = pairs + key_start[block]
        distances[start - first : stop - first] = values.read(start, stop)
    order = slice(None) if (keys[1:] > keys[:-1]).all() else np.argsort(keys)
    return keys[order], distances[order]
