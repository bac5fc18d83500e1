"""Scoring the models of one split, alone and bagged, into the nested form that `metrics.yaml` holds."""

from collections.abc import Iterator, Sequence

import numpy as np

from tab_models.data.data import DictDataset, TaskType
from tab_models.data.splits import Fold
from tab_models.metrics import score
from tab_models.metrics.classification import logits_of_mean, softmax
from tab_models.metrics.weighting import of_rows
from tab_models.outputs import PROBABILITIES

Scores = dict[str, dict[str, dict[str, dict[str, float]]]]  # [part][n_models][start_idx][metric]


def average(predictions: np.ndarray, task_type: str) -> np.ndarray:
    """Bag (models, rows, outputs) predictions: the mean of probabilities, or of values."""
    if task_type == TaskType.CLASSIFICATION:
        members = [(1 / len(predictions), logits) for logits in predictions]
        return logits_of_mean(softmax(predictions).mean(axis=0), members)
    return predictions.mean(axis=0)


def scored_parts(
    predictions: np.ndarray, folds: Sequence[Fold], test: np.ndarray, task_type: str
) -> Iterator[tuple[tuple[str, str, str], np.ndarray, np.ndarray]]:
    """Yield ((part, n_models, start_idx), predictions, row numbers) for everything that a result reports."""
    for j, fold in enumerate(folds):
        for part, rows in (("train", fold.train), ("val", fold.val), ("test", test)):
            if rows is not None:
                yield (part, "1", str(j)), predictions[j, rows], rows
    for n_models in range(2, len(folds) + 1):
        yield ("test", str(n_models), "0"), average(predictions[:n_models, test], task_type), test


def score_folds(
    predictions: np.ndarray,
    ds: DictDataset,
    folds: Sequence[Fold],
    test: np.ndarray,
    metrics: Sequence[str],
    output: str = PROBABILITIES,
) -> Scores:
    """Score (models, all rows, outputs) predictions, one model for each fold."""
    scores: Scores = {}
    for (part, n_models, start_idx), predicted, rows in scored_parts(predictions, folds, test, ds.task_type):
        values = score(predicted, ds.y[rows], metrics, ds.task_type, output=output, weights=of_rows(ds.weights, rows))
        scores.setdefault(part, {}).setdefault(n_models, {})[start_idx] = values
    return scores
