"""What a stored result predicted for rows that its models had not trained on."""

import json
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tab_bench.data.paths import RECORD_FILE, Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.fileio.store_files import reading
from tab_bench.scores.task_facts import default_splitter
from tab_bench.store.keys import ResultKey
from tab_bench.store.results import read_predictions
from tab_models.data.data import DictDataset
from tab_models.data.schema import PROBABILITIES
from tab_models.data.splits import GuidedSplitter, Split, Splitter, splitter_from
from tab_models.ensembling import average


class Predicted(NamedTuple):
    """Some rows of a task, with a model's predictions for them."""

    rows: np.ndarray
    values: np.ndarray  # (rows, classes) logits, or (rows, 1) values
    output: str  # what a classifier's logits were made from


class HeldOut(NamedTuple):
    val: Predicted  # each row by the model of the fold that left it out
    test: Predicted  # by the bag of the folds' models


class TaskPredictions:
    """Reads the predictions of results on one task."""

    def __init__(self, paths: Paths, info: TaskInfo) -> None:
        self._paths, self._info = paths, info
        self._splits: dict[tuple[Splitter | GuidedSplitter, int], Split] = {}

    @cached_property
    def ds(self) -> DictDataset:
        return self._info.load_task(self._paths).ds

    def read(self, key: ResultKey) -> HeldOut | None:
        """Return None if the result keeps no predictions."""
        folder = key.folder(self._paths)
        y_preds = read_predictions(folder, "cv")
        if y_preds is None:
            return None
        splitter: Splitter | GuidedSplitter = default_splitter(self._info, key.series.split_type, key.series.n_cv)
        output = PROBABILITIES
        if (folder / RECORD_FILE).exists():
            with reading(folder / RECORD_FILE):
                record = json.loads((folder / RECORD_FILE).read_bytes())
                splitter, output = splitter_from(record["splitter"]), record.get("classifier_output") or output
        if (splitter, key.split) not in self._splits:
            self._splits[splitter, key.split] = splitter.split(self.ds, key.split)
        split = self._splits[splitter, key.split]

        y_preds = y_preds.astype(np.float32)
        val_rows = np.concatenate([fold.val for fold in split.folds])
        on_val = np.concatenate([by_fold[fold.val] for by_fold, fold in zip(y_preds, split.folds, strict=True)])
        on_test = y_preds[:, split.test]
        bagged = on_test[0] if len(on_test) == 1 else average(on_test, self.ds.task_type)
        return HeldOut(val=Predicted(val_rows, on_val, output), test=Predicted(split.test, bagged, output))
