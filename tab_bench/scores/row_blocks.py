"""Test errors taken apart by blocks of rows, from the stored predictions.

Time splits and a given test set are not drawn at random, so their splits cannot show the luck of the sample.
Blocks of their rows can. A task has the same blocks in every split and for every algorithm.
"""

import json
from functools import cached_property
from pathlib import Path

import numpy as np

from tab_bench.data.common import SplitType
from tab_bench.data.metric_choice import ONE_MINUS_R2
from tab_bench.data.paths import RECORD_FILE, Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import DamagedFileError
from tab_bench.fileio.store_files import reading
from tab_bench.scores.protocols import default_splitter
from tab_bench.scores.scores import Blocks
from tab_bench.scores.variants import Variant
from tab_bench.store.keys import ResultKey
from tab_bench.store.result_manager import read_predictions
from tab_bench.store.stored import StoredResult
from tab_models.data.data import DictDataset
from tab_models.data.schema import PROBABILITIES
from tab_models.data.splits import splitter_from
from tab_models.ensembling import average
from tab_models.metrics import score, task_type_of, weighting
from tab_models.metrics.influence import block_influences

_N_BLOCKS = 40
_N_PERIODS = 20  # of the whole table, of which ten time splits test twelve
_N_PERIODS_OF_A_TEST_SET = 10
_SAME_ERROR = 0.02  # predictions that give another error than the stored one were scored on other rows


class RowBlocks:
    """Reads the results of one task."""

    def __init__(self, paths: Paths, info: TaskInfo, split_type: str) -> None:
        self._paths, self._info, self._split_type = paths, info, split_type
        self._test_rows: dict[int, np.ndarray] = {}

    def read(self, key: ResultKey, result: StoredResult, variant: Variant, metric: str) -> Blocks | None:
        """Return None where there are no predictions, or the metric is the user's own."""
        errors = variant.errors(result, "nrmse" if metric == ONE_MINUS_R2 else metric)
        if errors is None or not np.isfinite(errors.error):
            return None
        if metric == ONE_MINUS_R2:  # the square of nrmse
            root = self.read(key, result, variant, "nrmse")
            return root and root._replace(influences=2 * errors.error * root.influences)
        if not task_type_of(metric):
            return None
        folder = key.folder(self._paths)
        try:
            predictions = read_predictions(folder, variant.mode)
            if predictions is None or predictions.shape[1] != len(self._ds):
                return None
            rows = self._rows_of(folder, key.split)
        except DamagedFileError:  # published stores have no arrays, or only summaries
            return None
        models = predictions[: variant.n_models, rows].astype(np.float32)
        predicted = models[0] if len(models) == 1 else average(models, self._ds.task_type)
        y, blocks, task_type = self._ds.y[rows], self._blocks[rows], self._ds.task_type
        weights = weighting.of_rows(self._ds.weights, rows)
        output = result.origin.output if result.origin else PROBABILITIES
        recomputed = score(predicted, y, [metric], task_type, output=output, weights=weights)[metric]
        if not np.isclose(recomputed, errors.error, rtol=_SAME_ERROR):
            return None
        influences = block_influences(
            predicted, y, metric, task_type, output=output, blocks=blocks, n_blocks=_N_BLOCKS, weights=weights
        )
        return Blocks(weighting.shares(blocks, _N_BLOCKS, weights), influences)

    @cached_property
    def _ds(self) -> DictDataset:
        return self._info.load_task(self._paths, with_names=False).ds

    @cached_property
    def _blocks(self) -> np.ndarray:
        """Each row's block. Rows that resemble each other, by their group or their time, share one."""
        groups, times = (self._ds.guides.get(guide) for guide in (SplitType.GROUP, SplitType.TIME))
        is_given = self._split_type == SplitType.DEFAULT
        first = (self._info.default_split_idx or 0) if is_given else 0
        blocks = np.zeros(len(self._ds), int)
        if times is not None and (self._split_type == SplitType.TIME or groups is None):
            blocks[first:] = _periods(times[first:], _N_PERIODS_OF_A_TEST_SET if is_given else _N_PERIODS)
        else:
            units = np.arange(len(self._ds)) if groups is None else groups
            distinct, numbers = np.unique(units[first:], return_inverse=True)
            blocks[first:] = np.random.default_rng(0).permutation(len(distinct))[numbers] % _N_BLOCKS
        return blocks

    def _rows_of(self, folder: Path, split: int) -> np.ndarray:
        """The results that are ranked together share their test rows."""
        if split not in self._test_rows:
            path = folder / RECORD_FILE
            if path.exists():
                with reading(path):
                    splitter = splitter_from(json.loads(path.read_bytes())["splitter"])
            else:
                splitter = default_splitter(self._info, self._split_type)
            self._test_rows[split] = splitter.split(self._ds, split).test
        return self._test_rows[split]


def _periods(times: np.ndarray, n_periods: int) -> np.ndarray:
    """Cut the times into periods with about equal rows. Equal times stay together."""
    n_earlier = np.sort(times).searchsorted(times)
    return n_earlier * n_periods // len(times)
