"""How much each block of test rows moves an error. Intervals for a fixed test set are made from that."""

import numpy as np

from tab_models.data.schema import TaskType
from tab_models.metrics import classification, regression, score


def block_influences(
    predictions: np.ndarray,
    y: np.ndarray,
    metric: str,
    task_type: str,
    *,
    output: str,
    blocks: np.ndarray,
    n_blocks: int,
) -> np.ndarray:
    """Return what each block adds to the error, beyond its share of it. `blocks` has a number for each row."""
    with np.errstate(all="ignore"):
        by_row = _row_influences(predictions, y, metric, task_type)
    if by_row is not None:
        return np.bincount(blocks, by_row, n_blocks) / len(y)

    def error_on(rows: np.ndarray) -> float:
        return score(predictions[rows], y[rows], [metric], task_type, output=output)[metric] if rows.any() else np.nan

    # Any metric can be scored without each block in turn, but that takes as many times longer.
    error, influences = error_on(np.ones(len(y), bool)), np.zeros(n_blocks)
    for block in np.unique(blocks):
        rest = blocks != block
        influences[block] = (error - error_on(rest)) * rest.mean()
    return influences


def _row_influences(predictions: np.ndarray, y: np.ndarray, metric: str, task_type: str) -> np.ndarray | None:
    """Return None for a metric without a formula."""
    if task_type == TaskType.REGRESSION:
        losses = regression.Scored(predictions, y).row_losses()
        if metric in ("rmse", "nrmse"):
            return _of_root_mean_square(losses["rmse"], y[:, 0].astype(np.float64), is_normalised=metric == "nrmse")
    else:
        scored = classification.Scored(predictions, y[:, 0])
        if metric == "1-auc_ovr" and predictions.shape[1] == 2:
            return _of_auc(scored.binary_scores(), y[:, 0] == 1)
        losses = scored.row_losses()
    return losses[metric] - losses[metric].mean() if metric in losses else None


def _of_root_mean_square(squares: np.ndarray, y: np.ndarray, *, is_normalised: bool) -> np.ndarray:
    if not squares.any():
        return squares
    rmse, relative_squares = np.sqrt(squares.mean()), squares / squares.mean()
    if not is_normalised:
        return rmse / 2 * (relative_squares - 1)
    return rmse / y.std() / 2 * (relative_squares - np.square(y - y.mean()) / y.var())


def _of_auc(scores: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """DeLong's terms: the share of the other class that each row is wrongly ordered with. A tie counts half."""
    influences = np.empty(len(scores))
    for in_class, sign in ((is_positive, -1), (~is_positive, 1)):
        ours, others = sign * scores[in_class], np.sort(sign * scores[~in_class])
        wrong = (others.searchsorted(ours, "left") + others.searchsorted(ours, "right")) / (2 * len(others))
        influences[in_class] = (wrong - wrong.mean()) * np.divide(len(scores), len(ours) - 1)
    return influences
