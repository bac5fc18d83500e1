"""Metrics with row weights. The truth is the plain metric on repeated rows, and scikit-learn's where it has one."""

import math

import numpy as np
import pytest
from sklearn import metrics as sk

from tab_models.ensembling import greedy_weights
from tab_models.metrics import metric_names, score, task_type_of
from tab_models.metrics.classification import softmax
from tab_models.metrics.influence import block_influences

N_CLASSES = [0, 2, 4]


def scored_rows(n_classes, n=200, seed=0):
    """Predictions with many ties, their labels, and the type of task."""
    rng = np.random.default_rng(seed)
    if not n_classes:
        y = rng.normal(size=(n, 1)).astype(np.float32)
        return np.round(y + rng.normal(size=(n, 1)), 1).astype(np.float32), y, "regression"
    y = rng.integers(n_classes, size=(n, 1))
    logits = np.round(rng.normal(size=(n, n_classes)) + np.eye(n_classes)[y[:, 0]])
    return logits.astype(np.float32), y, "classification"


def names_for(task_type):
    return [name for name in metric_names() if task_type_of(name) == task_type]


@pytest.mark.parametrize("output", ["probabilities", "margins"])
@pytest.mark.parametrize("unit", [1, 5000.3, 1e-200, 1e306])
@pytest.mark.parametrize("n_classes", N_CLASSES)
def test_whole_weights_in_any_unit_are_repeated_rows(n_classes, unit, output):
    predictions, y, task_type = scored_rows(n_classes)
    repeats = np.random.default_rng(1).choice([0, 1, 2, 9], len(y))
    # Twice as many rows, since a plain quantile may fall between two values, which no weight can say.
    rows = np.repeat(np.arange(len(y)), 2 * repeats)
    expected = score(predictions[rows], y[rows], names_for(task_type), task_type, output=output)
    found = score(predictions, y, expected, task_type, output=output, weights=unit * repeats)
    assert found == pytest.approx(expected, rel=1e-6)
    plain = score(predictions, y, expected, task_type, output=output)
    assert all(found[name] != plain[name] for name in found if "max_error" not in name)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_classification_equals_scikit_learns(n_classes):
    rng = np.random.default_rng(2)
    logits, y, task_type = scored_rows(n_classes)
    logits = logits + rng.normal(size=logits.shape).astype(np.float32)
    p, labels, weighted = softmax(logits.astype(float)), y[:, 0], {"sample_weight": rng.lognormal(size=len(y))}
    expected = {
        "class_error": 1 - sk.accuracy_score(labels, p.argmax(1), **weighted),
        "cross_entropy": sk.log_loss(labels, p, **weighted),
        "brier": sum(sk.brier_score_loss(labels == c, p[:, c], **weighted) for c in range(n_classes)),
        "1-balanced_accuracy": 1 - sk.balanced_accuracy_score(labels, p.argmax(1), **weighted),
        "1-mcc": 1 - sk.matthews_corrcoef(labels, p.argmax(1), **weighted),
        "1-auc_ovr": 1 - sk.roc_auc_score(labels, p[:, 1] if n_classes == 2 else p, multi_class="ovr", **weighted),
    }
    assert score(logits, y, expected, task_type, weights=weighted["sample_weight"]) == pytest.approx(expected)


def test_regression_equals_scikit_learns():
    predictions, y, task_type = scored_rows(0)
    weights = np.random.default_rng(2).lognormal(size=len(y))
    expected = {
        "rmse": sk.root_mean_squared_error(y, predictions, sample_weight=weights),
        "mae": sk.mean_absolute_error(y, predictions, sample_weight=weights),
        "nrmse": math.sqrt(1 - sk.r2_score(y, predictions, sample_weight=weights)),
        "pinball(0.8)": sk.mean_pinball_loss(y, predictions, sample_weight=weights, alpha=0.8),
    }
    assert score(predictions, y, expected, task_type, weights=weights) == pytest.approx(expected)


@pytest.mark.parametrize("n_classes", N_CLASSES)
def test_a_row_of_weight_0_is_not_there(n_classes):
    predictions, y, task_type = scored_rows(n_classes)
    is_kept = y[:, 0] < 1 if n_classes == 0 else y[:, 0] < n_classes - 1
    predictions[~is_kept] = 1e6
    expected = score(predictions[is_kept], y[is_kept], names_for(task_type), task_type)
    np.testing.assert_equal(score(predictions, y, expected, task_type, weights=7.0 * is_kept), expected)
    assert all(map(math.isnan, score(predictions, y, expected, task_type, weights=np.zeros(len(y))).values()))


@pytest.mark.parametrize("n_classes", [2, 4])
def test_sums_of_weights_leave_no_rounding_in_perfect_or_constant_models(n_classes):
    names = ["class_error", "1-balanced_accuracy", "1-mcc", "1-auc_ovr", "1-auc_ovo", "1-auc_mu", "1-auc_ovr_alt"]
    for seed in range(20):
        logits, y, task_type = scored_rows(n_classes, seed=seed)
        weights = np.random.default_rng(seed).lognormal(size=len(y))
        perfect = logits / 10 + 5 * np.eye(n_classes)[y[:, 0]]
        assert score(perfect, y, names, task_type, weights=weights) == dict.fromkeys(names, 0)
        constant = score(0 * logits, y, ["1-mcc", "1-auc_ovr"], task_type, weights=weights)
        assert constant == {"1-mcc": 1, "1-auc_ovr": 0.5}
        same = np.full((len(y), 1), 0.1)
        assert score(same + 1, same, ["nrmse"], "regression", weights=weights) == {"nrmse": math.inf}


def test_an_ensemble_follows_the_heavy_rows():
    y, members = np.array([[0.0], [1.0]]), [np.zeros((2, 1), np.float32), np.ones((2, 1), np.float32)]
    assert greedy_weights(members, y, "rmse", "regression", 4) == [1, 1]
    assert greedy_weights(members, y, "rmse", "regression", 4, np.array([1.0, 3.0])) == [1, 3]


@pytest.mark.parametrize(
    ("n_classes", "metric"),
    [(0, "rmse"), (0, "nrmse"), (0, "mae"), (0, "nmae"), (2, "1-auc_ovr"), (2, "1-mcc"), (4, "cross_entropy")],
)
def test_a_blocks_influence_is_what_more_weight_on_it_does_to_the_error(n_classes, metric):
    predictions, y, task_type = scored_rows(n_classes, n=4000)
    weights, blocks = np.random.default_rng(1).choice([0, 100, 900.0], len(y)), np.arange(len(y)) % 40

    def error(block, factor):
        changed = np.where(blocks == block, factor * weights, weights)
        return score(predictions, y, [metric], task_type, weights=changed)[metric]

    slopes = np.array([error(block, 1.5) - error(block, 0.5) for block in range(40)])
    options = {"output": "probabilities", "blocks": blocks, "n_blocks": 40, "weights": weights}
    found = block_influences(predictions, y, metric, task_type, **options)
    assert np.linalg.norm(found - slopes) < 0.03 * np.linalg.norm(slopes)
