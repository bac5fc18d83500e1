"""Built-in models with row weights, on tables whose weighted and plain best predictions differ."""

import numpy as np
import pytest

from tab_models.alg_interfaces.alg_interfaces import FitContext
from tab_models.data.data import DictDataset, TensorInfo
from tab_models.errors import InputError
from tab_models.metrics import score
from tab_models.metrics.classification import softmax
from tab_models.registry import make_model

BOOSTERS = ["lgbm", "xgb", "catboost"]
LEARNERS = [*BOOSTERS, "realmlp", "realmlp-s", "tabm"]


def small(name, **params):
    net = {"n_epochs": 40, "batch_size": 256}
    realmlp = {**net, "hidden_sizes": [32], "lr": 0.2, "ls_eps": 0}
    nets = {"tabm": {**net, "tabm_k": 2, "d_block": 16, "lr": 0.01}, "realmlp": realmlp, "realmlp-s": realmlp}
    return make_model(name, {"constant": {}, "linear": {}, **nets}.get(name, {"n_estimators": 80}) | params)


def rows(x, y, n_classes, weights):
    target = TensorInfo(cat_sizes=[n_classes]) if n_classes else TensorInfo([1])
    infos = {"x_cont": TensorInfo([x.shape[1]]), "y": target}
    return DictDataset({"x_cont": x, "y": y}, infos, weights=weights)


def two_sides(n_classes, n=1200):
    """Each label is as common as any on both sides. Weights favour 0 on the left and 1 on the right, by 4 to 1."""
    side, y = np.arange(n) % 2, np.arange(n) // 2 % (n_classes or 2)
    return rows(side[:, None], y, n_classes, np.where(y == side, 4.0, 1.0))


def noisy(n_classes, n, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 2))
    signal = x[:, 0] + rng.normal(size=n)
    y = np.digitize(signal, [0, 1][: n_classes - 1]) if n_classes else signal
    return rows(x, y, n_classes, rng.lognormal(size=n))


def context(ds, metric=None):
    return FitContext(val_metric=metric or ("cross_entropy" if ds.get_n_classes() else "rmse"))


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("name", LEARNERS)
def test_each_learns_what_only_the_weights_say(name, n_classes):
    ds, model = two_sides(n_classes), small(name)
    assert model.takes_weights(ds.task_type)
    outputs = model.fit(ds, ds, context(ds)).predict(ds.take(np.arange(2)))
    of_label_1 = softmax(outputs)[:, 1] if n_classes else outputs[:, 0]
    assert of_label_1 == pytest.approx([1 / 6, 4 / 6] if n_classes == 3 else [1 / 5, 4 / 5], abs=0.04)


def test_the_constant_is_the_weighted_mean_or_the_weighted_shares():
    x, y, weights = np.arange(3)[:, None], np.array([0, 1, 1]), np.array([6.0, 1, 1])
    values, classes = rows(x, y, 0, weights), rows(x, y, 2, weights)
    assert small("constant").takes_weights("regression")
    assert small("constant").fit(values, None, context(values)).predict(values)[0] == pytest.approx([0.25])
    logits = small("constant").fit(classes, None, context(classes)).predict(classes)
    assert softmax(logits)[0] == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize(
    ("n_classes", "metric"),
    [
        *((0, metric) for metric in ("rmse", "mae", "pinball(0.9)")),
        *((2, metric) for metric in ("cross_entropy", "class_error", "1-auc_ovr")),
        *((3, metric) for metric in ("cross_entropy", "class_error")),
    ],
)
@pytest.mark.parametrize("name", [*BOOSTERS, "realmlp"])
def test_the_best_iteration_is_that_of_the_least_weighted_error(name, n_classes, metric):
    train, val = noisy(n_classes, 300, seed=0), noisy(n_classes, 200, seed=1)
    model = small(name, **{"n_estimators": 15} if name in BOOSTERS else {"n_epochs": 4})
    fitted = model.fit(train, val, context(train, metric))
    error = score(fitted.predict(val), val.y, [metric], val.task_type, weights=val.weights)[metric]
    assert min(fitted.fit_params["curve"]) == pytest.approx(error, rel=1e-4)


@pytest.mark.parametrize("name", ["constant", "lgbm-d", "xgb-d", "catboost-d", "realmlp", "tabm"])
def test_neither_the_unit_of_the_weights_nor_rows_of_weight_0_change_a_model(name):
    ds = noisy(2, 300, seed=0)
    x, y = np.vstack([ds.x_cont, 50 + ds.x_cont]), np.vstack([ds.y, 1 - ds.y])
    padded = rows(x, y, 2, np.append(4096 * ds.weights, np.zeros(len(ds))))
    expected, found = (small(name).fit(table, table, context(ds)).predict(ds) for table in (ds, padded))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", ["constant", "linear", "rf", *BOOSTERS, "realmlp"])
def test_a_class_without_weight_is_absent(name, n_classes):
    ds = noisy(n_classes, 300, seed=0)
    ds.weights[ds.y[:, 0] == 0] = 0
    p = softmax(small(name).fit(ds, ds, context(ds)).predict(ds))
    assert p.shape == (300, n_classes)
    assert p[:, 0] == pytest.approx(1 / (np.count_nonzero(ds.weights) + n_classes), rel=1e-4)


def test_validation_rows_without_weight_are_none_and_such_training_rows_are_refused():
    ds, unweighted = noisy(0, 100, seed=0), noisy(0, 50, seed=1)
    unweighted.weights[:] = 0
    assert small("lgbm").fit(ds, unweighted, context(ds)).fit_params["n_estimators"] == 80
    with pytest.raises(InputError, match="weight 0"):
        small("lgbm").fit(unweighted, ds, context(ds))
