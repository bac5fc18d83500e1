"""How much each block of test rows moves an error. Intervals for a fixed test set are made from that."""

from contextlib import suppress

import numpy as np

from tab_models.data.schema import TaskType
from tab_models.errors import InputError
from tab_models.metrics import classification, regression, score, weighting
from tab_models.metrics.measure import Measure
from tab_models.metrics.weighting import Weights, of_rows


def block_influences(
    predictions: np.ndarray,
    y: np.ndarray,
    metric: str,
    task_type: str,
    *,
    output: str,
    blocks: np.ndarray,
    n_blocks: int,
    weights: Weights = None,
) -> np.ndarray:
    """Return what each block adds to the error, beyond its share of it. `blocks` has a number for each row."""
    if isinstance(metric, Measure):
        return _of_function(metric, predictions, y, output, blocks, n_blocks, weights)
    predictions, y, blocks = (weighting.counted(values, weights) for values in (predictions, y, blocks))
    weights = weighting.relative(weights)
    with np.errstate(all="ignore"):
        by_row = _row_influences(predictions, y, metric, task_type, weights)
    if by_row is not None:
        return np.bincount(blocks, weighting.weighted(by_row, weights), n_blocks) / len(y)

    def error_on(rows: np.ndarray) -> float:
        if not rows.any():
            return np.nan
        errors = score(predictions[rows], y[rows], [metric], task_type, output=output, weights=of_rows(weights, rows))
        return errors[metric]

    # Any metric can be scored without each block in turn, but that takes as many times longer.
    error, influences = error_on(np.ones(len(y), bool)), np.zeros(n_blocks)
    for block in np.unique(blocks):
        rest = blocks != block
        influences[block] = (error - error_on(rest)) * weighting.mean(rest, weights)
    return influences


def _of_function(
    measure: Measure,
    predictions: np.ndarray,
    y: np.ndarray,
    output: str,
    blocks: np.ndarray,
    n_blocks: int,
    weights: Weights,
) -> np.ndarray:
    """Score without each block in turn. The function may be a mean over the rows, or a total such as a profit."""
    assert measure.rows is not None
    error, drops = measure.error(predictions, y, weights, output), np.zeros(n_blocks)
    for block in np.unique(weighting.counted(blocks, weights)):
        rest = blocks != block
        drops[block] = np.nan
        with suppress(InputError):  # as for a precision whose predicted positives all lie in this block
            on_rest = measure.at(measure.ds, measure.rows[rest])
            drops[block] = error - on_rest.error(predictions[rest], y[rest], of_rows(weights, rest), output)
    shares = weighting.shares(blocks, n_blocks, weights)
    # A total drops by a block's share of it for the lack of the rows alone. That is no luck.
    beyond_share = drops - shares * np.nansum(drops)
    is_total = np.isclose(drops.sum(), error)
    return beyond_share if is_total else beyond_share * (1 - shares)


def _row_influences(
    predictions: np.ndarray, y: np.ndarray, metric: str, task_type: str, weights: Weights
) -> np.ndarray | None:
    """Return each row's influence for a weight of 1, or None for a metric without a formula."""
    if task_type == TaskType.REGRESSION:
        losses = regression.Scored(predictions, y).row_losses()
        if metric in ("rmse", "nrmse"):
            targets = y[:, 0].astype(np.float64)
            return _of_root_mean_square(losses["rmse"], targets, weights, is_normalised=metric == "nrmse")
    else:
        scored = classification.Scored(predictions, y[:, 0])
        if metric == "1-auc_ovr" and predictions.shape[1] == 2:
            return _of_auc(scored.binary_scores(), y[:, 0] == 1, weights)
        losses = scored.row_losses()
    if metric not in losses:
        return None
    return losses[metric] - weighting.mean(losses[metric], weights)


def _of_root_mean_square(squares: np.ndarray, y: np.ndarray, weights: Weights, *, is_normalised: bool) -> np.ndarray:
    if not squares.any():
        return squares
    mean_square = weighting.mean(squares, weights)
    rmse, relative_squares = np.sqrt(mean_square), squares / mean_square
    if not is_normalised:
        return rmse / 2 * (relative_squares - 1)
    variance = weighting.variance(y, weights)
    relative_deviations = np.square(y - weighting.mean(y, weights)) / variance
    return rmse / np.sqrt(variance) / 2 * (relative_squares - relative_deviations)


def _of_auc(scores: np.ndarray, is_positive: np.ndarray, weights: Weights) -> np.ndarray:
    """DeLong's terms: the share of the other class that each row is wrongly ordered with. A tie counts half."""
    influences = np.empty(len(scores))
    row_weights = np.ones(len(scores)) if weights is None else weights
    for in_class, sign in ((is_positive, 1), (~is_positive, -1)):
        ours, others = sign * scores[in_class], sign * scores[~in_class]
        wrong = classification.weight_above(others, ours, of_rows(weights, ~in_class)) / row_weights[~in_class].sum()
        rest_of_class = row_weights[in_class].sum() - row_weights[in_class]
        above_mean = wrong - weighting.mean(wrong, of_rows(weights, in_class))
        influences[in_class] = above_mean * (len(scores) / rest_of_class)
    return influences
