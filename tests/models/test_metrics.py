"""Our metrics against scikit-learn's, which share no code with them."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from tab_models.errors import InputError
from tab_models.metrics import score


@given(st.integers(0, 1000), st.integers(2, 5))
def test_classification(seed, n_classes):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(n_classes), rng.integers(0, n_classes, 60)]
    p = rng.dirichlet(np.ones(n_classes), 12)[rng.integers(0, 12, len(y))]  # few different rows, so there are ties
    predicted, ranked = p.argmax(axis=1), p[:, 1] if n_classes == 2 else p
    confidence, right = (p[:, 1], y) if n_classes == 2 else (p.max(axis=1), predicted == y)
    bins = (confidence * 15).astype(int)
    expected = {
        "class_error": 1 - sk.accuracy_score(y, predicted),
        "cross_entropy": sk.log_loss(y, p),
        "brier": np.square(p - np.eye(n_classes)[y]).sum(axis=1).mean(),
        "1-balanced_accuracy": 1 - sk.balanced_accuracy_score(y, predicted),
        "1-mcc": 1 - sk.matthews_corrcoef(y, predicted),
        "1-auc_ovr": 1 - sk.roc_auc_score(y, ranked, multi_class="ovr"),
        "1-auc_ovo": 1 - sk.roc_auc_score(y, ranked, multi_class="ovo"),
        "ece": sum(abs((confidence - right)[bins == b].sum()) for b in range(15)) / len(y),
    }
    assert score(np.log(p), y[:, None], expected, "classification") == pytest.approx(expected, abs=1e-5)


@given(st.integers(0, 1000))
def test_regression(seed):
    y, predicted = np.random.default_rng(seed).normal(size=(2, 41, 1)).astype(np.float32)
    expected = {
        "rmse": sk.root_mean_squared_error(y, predicted),
        "mae": sk.mean_absolute_error(y, predicted),
        "max_error": sk.max_error(y, predicted),
        "nrmse": math.sqrt(1 - sk.r2_score(y, predicted)),
        "nmae": 1 - sk.d2_absolute_error_score(y, predicted),
        "pinball(0.9)": sk.mean_pinball_loss(y, predicted, alpha=0.9),
    }
    assert score(predicted, y, expected, "regression") == pytest.approx(expected, rel=1e-5)


def test_a_class_absent_from_the_test_rows_keeps_its_probability_in_the_log_loss():
    logits = np.log([[0.7, 0.2, 0.1], [0.2, 0.5, 0.3]])
    assert score(logits, np.array([[0], [1]]), ["cross_entropy"], "classification")["cross_entropy"] == pytest.approx(
        0.5249, abs=1e-4
    )
    one_class = score(logits, np.array([[0], [0]]), ["1-auc_ovr", "class_error"], "classification")
    assert math.isnan(one_class["1-auc_ovr"])
    assert one_class["class_error"] == 0.5


def test_an_unknown_metric_names_the_nearest():
    with pytest.raises(InputError, match="nearest is 'rmse'"):
        score(np.zeros((2, 1)), np.zeros((2, 1)), ["rmsee"], "regression")


def test_a_vote_share_on_an_edge_lies_in_the_upper_bin():
    logits, y = np.log([[0.2, 0.8], [0.18, 0.82]]), np.array([[0], [1]])  # 0.8 is 12/15
    assert score(logits, y, ["ece"], "classification")["ece"] == pytest.approx((0.8 - 0.18) / 2)
