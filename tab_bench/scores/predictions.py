"""What stored results predicted, and for which rows of their task."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tab_bench.data.paths import METRICS_FILE, RECORD_FILE, Paths
from tab_bench.data.tasks import TaskDescription, TaskInfo
from tab_bench.errors import DamagedFileError
from tab_bench.fileio.store_files import reading
from tab_bench.scores.scores import Scores, Source
from tab_bench.scores.selection import PARTS
from tab_bench.scores.task_facts import default_splitter
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.results import ValueKey, read_predictions, read_result
from tab_models.data.data import DictDataset
from tab_models.data.schema import PROBABILITIES
from tab_models.data.splits import Fold, GuidedSplitter, Split, Splitter, splitter_from
from tab_models.ensembling import average
from tab_models.metrics import errors_on

# Errors that move with every row, so that other rows give others. float32 moves them by less than the tolerance.
_TELLING_METRICS = ("cross_entropy", "brier", "rmse", "mae")
_SAME_ERROR = {"rel_tol": 2e-4, "abs_tol": 2e-6}


class NoPredictions(Exception):
    """A result's predictions cannot be had. The message says why, in words that follow "3 results"."""


class Predicted(NamedTuple):
    """Some rows of a task, with a model's predictions for them."""

    rows: np.ndarray
    values: np.ndarray  # (rows, classes) logits, or (rows, 1) values
    output: str  # what a classifier's logits were made from


class HeldOut(NamedTuple):
    val: Predicted  # each row by the model of the fold that left it out
    test: Predicted  # by the bag of the folds' models


class _Stored(NamedTuple):
    """One result's folds or refits."""

    y_preds: np.ndarray  # (models, all rows, outputs)
    fits: Sequence[Fold]
    test: np.ndarray
    output: str


class TaskPredictions:
    """Reads the predictions of results on one task."""

    def __init__(self, paths: Paths, info: TaskInfo) -> None:
        self._paths, self._info = paths, info
        self._splits: dict[tuple[Splitter | GuidedSplitter, int], Split] = {}

    @cached_property
    def ds(self) -> DictDataset:
        return self._info.load_task(self._paths).ds

    def read(self, key: ResultKey) -> HeldOut | None:
        """Return None if the result keeps no predictions, or their rows are unknown."""
        try:
            stored = self._load(key, "cv", parts=["val", "test"])
            return HeldOut(val=self._on_part(stored, "val"), test=self._on_part(stored, "test"))
        except NoPredictions:
            return None

    def read_part(self, key: ResultKey, source: Source, part: str) -> Predicted:
        """Return the predictions for the test, val or train rows, or raise `NoPredictions`.

        As in a ranking, `source.n_models` matters only for test rows, and refits have the validation rows of the folds.
        """
        stored = self._load(key, "cv" if part == "val" else source.mode, parts=[part, "test"])
        return self._on_part(stored, part, source.n_models)

    def _load(self, key: ResultKey, mode: str, parts: Sequence[str]) -> _Stored:
        folder = key.folder(self._paths)
        y_preds = read_predictions(folder, mode) if (folder / METRICS_FILE).exists() else None  # else it is a summary
        if y_preds is None:
            raise NoPredictions("without predictions (run again with --rerun --predictions npz)")
        if not self._info.task_desc.has_arrays(self._paths):
            raise NoPredictions("on a task whose rows the store lacks")
        if y_preds.shape[1:] != (len(self.ds), self.ds.get_n_classes() or 1):
            raise NoPredictions("whose predictions do not fit the task's rows and target")

        splitter: Splitter | GuidedSplitter = default_splitter(self._info, key.series.split_type, key.series.n_cv)
        output, has_record = PROBABILITIES, (folder / RECORD_FILE).exists()
        if has_record:
            with reading(folder / RECORD_FILE):
                record = json.loads((folder / RECORD_FILE).read_bytes())
                splitter, output = splitter_from(record["splitter"]), record.get("classifier_output") or output
        splitter = replace(splitter, n_refit=len(y_preds) if mode == "refit" else 0)
        if (splitter, key.split) not in self._splits:
            self._splits[splitter, key.split] = splitter.split(self.ds, key.split)
        split = self._splits[splitter, key.split]
        stored = _Stored(y_preds.astype(np.float32), split.refits or split.folds, split.test, output)
        if len(y_preds) != len(stored.fits):
            raise DamagedFileError(folder, f"it has the predictions of {len(y_preds)} models, not {len(stored.fits)}")
        if not has_record and not self._gives_stored_errors(stored, folder, key.series.n_cv, mode, parts):
            raise NoPredictions("whose rows are unknown, since their errors do not fit pytabkit's default split sizes")
        return stored

    def _gives_stored_errors(self, stored: _Stored, folder: Path, n_cv: int, mode: str, parts: Sequence[str]) -> bool:
        """pytabkit does not record the sizes of its splits. Only its errors can confirm that they were the defaults."""
        values = read_result(str(folder), n_cv).values()
        agreements = []
        for number, fit in enumerate(stored.fits):
            for part in set(parts):
                rows = stored.test if part == "test" else getattr(fit, part)
                keys = [ValueKey(mode, part, "1", str(number), metric) for metric in _TELLING_METRICS]
                expected = {key.metric: values[key] for key in keys if key in values}
                found = errors_on(self.ds, rows, stored.y_preds[number, rows], expected)
                agreements += [math.isclose(found[name], expected[name], **_SAME_ERROR) for name in expected]
        return bool(agreements) and all(agreements)

    def _on_part(self, stored: _Stored, part: str, n_models: int | None = None) -> Predicted:
        if part == "test":
            rows, values = stored.test, self._bagged(stored.y_preds[:n_models, stored.test])
        else:
            rows, values = self._by_own_models(stored.y_preds, [getattr(fit, part) for fit in stored.fits])
        if not np.isfinite(values).all():
            raise NoPredictions(f"without predictions for the {PARTS[part].lower()} rows")
        return Predicted(rows, values, stored.output)

    def _by_own_models(self, y_preds: np.ndarray, rows_by_model: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Predict each row by the models that have it: one for a validation row, and several for a training row."""
        listed = np.concatenate(rows_by_model)
        rows = listed[np.sort(np.unique(listed, return_index=True)[1])]
        has_row = np.array([np.isin(rows, own) for own in rows_by_model])
        teams, team_of_row = np.unique(has_row, axis=1, return_inverse=True)
        values = np.empty((len(rows), y_preds.shape[2]), y_preds.dtype)
        for number, team in enumerate(teams.T):
            is_theirs = team_of_row.ravel() == number
            values[is_theirs] = self._bagged(y_preds[np.ix_(team, rows[is_theirs])])
        return rows, values

    @np.errstate(invalid="ignore")
    def _bagged(self, y_preds: np.ndarray) -> np.ndarray:
        return y_preds[0] if len(y_preds) == 1 else average(y_preds, self.ds.task_type)


class RankedResults:
    """Finds the stored results behind the errors of `Scores` that came from a store."""

    def __init__(self, scores: Scores) -> None:
        self._scores = scores
        self._is_tried = scores.is_tried
        self._failed = {failure.key for failure in scores.provenance.failures}  # a stale result may lie in their place
        self._columns: dict[str, list[int]] = {}
        for column, (task, _) in enumerate(scores.cells):
            self._columns.setdefault(task, []).append(column)

    @property
    def tasks(self) -> list[str]:
        return list(self._columns)

    def of(self, name: str, task: str) -> dict[int, tuple[ResultKey, Source]]:
        """Return the results of one row of the scores on a task, by split."""
        scores, found = self._scores, {}
        is_tried = self._is_tried[scores.names.index(name)]
        for cell in (scores.cells[column] for column in self._columns[task] if is_tried[column]):
            member = scores.chosen[name].get(cell) if name in scores.chosen else name
            if member is None:  # all of the group have failed
                continue
            source = scores.sources[member]
            series = Series(source.alg, task_named(task), scores.n_folds, scores.tasks[task].split_type)
            key = ResultKey(series, int(cell[1]))
            if key not in self._failed:
                found[key.split] = key, source
        return found


def task_named(task: str) -> TaskDescription:
    return TaskDescription(*task.split("/"))
