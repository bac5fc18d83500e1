"""Scorers and functions give what scikit-learn gives by hand, as an error."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

from tab_bench.data.metric_choice import metric_for
from tab_bench.data.tasks import TaskDescription
from tab_bench.errors import InputError
from tab_bench.importers.options import Roles
from tab_bench.importers.tables import task_from_memory
from tab_bench.ranking.row_errors import RowError
from tab_bench.scores.predictions import Predicted
from tab_models.estimators import TabClassifier
from tab_models.metrics import errors_on

N = 400
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 2))
SIGNAL = X[:, 0] + RNG.normal(size=N)
WEIGHTS = RNG.integers(0, 4, N).astype(float)
TARGETS = {
    "binary": np.where(SIGNAL > 0.8, "bad", "good"),  # the rarer class comes first
    "multiclass": np.array(["low", "mid", "high"])[np.digitize(SIGNAL, [-1, 0.5])],
    "regression": 1e6 + 20 * SIGNAL,  # an import takes an offset off these
}
ROWS = np.arange(1, N, 2)


def task(kind, y=None, weight=None, **roles):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "w": WEIGHTS, "y": TARGETS[kind] if y is None else y})
    return task_from_memory(TaskDescription("s", "t"), frame, "y", Roles(weight=weight, **roles)).ds


def fitted(kind):
    return (Ridge() if kind == "regression" else GaussianNB()).fit(X[::2], TARGETS[kind][::2])


def stored_predictions(model, ds):
    if not ds.get_n_classes():
        return model.predict(X[ROWS])[:, None] - ds.names.target_offset
    return model.predict_log_proba(X[ROWS])[:, [list(model.classes_).index(label) for label in ds.names.labels]]


def error(option, ds, predictions, **options):
    name = metric_for(option, ds)
    return name, errors_on(ds, ROWS, predictions, [name], **options)[name]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("kind", TARGETS)
def test_every_scorer_name_gives_scikit_learns_value(kind, weight):
    ds, y = task(kind, weight=weight), TARGETS[kind]
    predictions = stored_predictions(fitted(kind), ds)
    y = (y == "bad").astype(int) if kind == "binary" else y
    model = (Ridge() if kind == "regression" else GaussianNB()).fit(X[::2], y[::2])
    rows = ROWS[WEIGHTS[ROWS] > 0] if weight else ROWS
    options = {"sample_weight": WEIGHTS[rows]} if weight else {}
    compared = []
    for name in metrics.get_scorer_names():
        if weight and name in ("neg_max_error", "roc_auc_ovo"):  # only ours take weights
            continue
        try:
            label, found = error(name, ds, predictions)
        except InputError:
            continue
        score = metrics.get_scorer(name)(model, X[rows], y[rows], **options)
        is_negated = name.startswith("neg_") or label.startswith("neg_")
        assert found == pytest.approx(-score if is_negated else 1 - score, rel=1e-4), name
        compared.append(name)
    expected = {
        "binary": {"roc_auc", "average_precision", "f1", "recall", "neg_log_loss", "neg_brier_score"},
        "multiclass": {"f1_macro", "roc_auc_ovr_weighted", "top_k_accuracy", "neg_log_loss", "accuracy"},
        "regression": {"r2", "neg_mean_absolute_percentage_error", "neg_mean_poisson_deviance", "explained_variance"},
    }
    assert expected[kind] <= set(compared)


@pytest.mark.parametrize(
    ("option", "kind", "label"),
    [
        ("roc_auc", "binary", "1-auc_ovr"),
        ("average_precision", "binary", "1-average_precision"),
        ("1-average_precision", "binary", "1-average_precision"),
        ("neg_mean_absolute_percentage_error", "regression", "mean_absolute_percentage_error"),
        ("sklearn.metrics:f1_score", "binary", "1-f1"),
        (metrics.cohen_kappa_score, "multiclass", "1-cohen_kappa_score"),
        (metrics.get_scorer("f1_macro"), "multiclass", "1-f1_macro"),
        (metrics.log_loss, "multiclass", "log_loss"),
        (metrics.hamming_loss, "multiclass", "hamming_loss"),
        ("user_code.own_metrics:f2", "binary", "1-f2"),
        ("user_code.own_metrics:profit", "binary", "neg_profit"),
        ("user_code.own_metrics:rmse", "regression", "user_code.own_metrics.rmse"),
        ("gain=user_code.own_metrics:profit", "binary", "neg_gain"),
        ({"regression": "r2"}, "binary", "1-auc_ovr"),
        (None, "regression", "nrmse"),
    ],
)
def test_the_name_tells_what_the_error_is(option, kind, label):
    assert metric_for(option, task(kind)) == label


@pytest.mark.parametrize(
    ("option", "kind"),
    [("roc_auc", "multiclass"), ("f1", "multiclass"), ("r2", "binary"), ("user_code.own_metrics:rmse", "binary")],
)
def test_a_metric_that_does_not_fit_is_refused(option, kind):
    with pytest.raises(InputError, match="does not fit"):
        metric_for(option, task(kind))


@pytest.mark.parametrize("positive", ["bad", "good"])
def test_scorers_get_the_labels_and_the_positive_class(positive):
    # In this order, the classes have other numbers than in scikit-learn.
    ds = task("binary", pd.Categorical(TARGETS["binary"], ["good", "bad"]), positive=positive)
    model, y = fitted("binary"), TARGETS["binary"][ROWS]
    predictions, labels = stored_predictions(model, ds), model.predict(X[ROWS])
    by_hand = {
        "precision": metrics.precision_score(y, labels, pos_label=positive),
        partial(metrics.fbeta_score, beta=2): metrics.fbeta_score(y, labels, beta=2, pos_label=positive),
        metrics.make_scorer(metrics.recall_score, pos_label="good"): metrics.recall_score(y, labels, pos_label="good"),
        metrics.make_scorer(lambda y, p: np.mean(p[y == "bad"] == "bad")): np.mean(labels[y == "bad"] == "bad"),
        metrics.make_scorer(metrics.roc_auc_score, response_method="predict_proba"): metrics.roc_auc_score(
            y, model.predict_proba(X[ROWS])[:, 1]
        ),
    }
    for option, score in by_hand.items():
        assert error(option, ds, predictions)[1] == pytest.approx(1 - score)


def test_large_margins_keep_their_order():
    y = TARGETS["binary"]
    margins = 1000 * LinearSVC().fit(X[::2], y[::2]).decision_function(X[ROWS])
    _, found = error("average_precision", task("binary"), np.c_[np.zeros(len(ROWS)), margins], output="margins")
    assert found == pytest.approx(1 - metrics.average_precision_score(y[ROWS] == "bad", -margins))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda y, p: 1 / 0, "ZeroDivisionError"),
        (lambda y, p: np.nan, "NaN"),
        (lambda y, p: "0.3", "not one number"),
        (lambda y, p: p[:, 0], "not one number"),
        (lambda y, p, rows: rows["amount"].sum(), "amount"),
        (lambda y, p: metrics.f1_score(y, p), "make_scorer"),
        (lambda y, p: y.mean(), "whether a higher"),
        (metrics.make_scorer(metrics.zero_one_loss), "greater_is_better=False"),
        ("user_code.own_metrics:np", "no function"),
        ("average_precison", "nearest is 'average_precision'"),
    ],
)
def test_a_function_that_cannot_rank_is_refused(function, cause):
    with pytest.raises(InputError, match=cause):
        metric_for(function, task("binary"))


def test_rows_that_lack_a_class_leave_a_scorer_undefined():
    ds = task("multiclass")
    rows, name = np.flatnonzero(ds.y[:, 0] > 0), metric_for("roc_auc_ovo_weighted", ds)
    assert np.isnan(errors_on(ds, rows[ds.y[rows, 0] == 1], RNG.normal(size=(np.sum(ds.y == 1), 3)), [name])[name])


@pytest.mark.parametrize("total", [np.mean, np.sum])
def test_a_mean_and_a_total_get_the_interval_of_the_built_in_metric(total):
    ds = task("regression")
    predicted = Predicted(ROWS, stored_predictions(fitted("regression"), ds), "probabilities")
    own = RowError.of(ds, predicted, metric_for(lambda y, p: total(np.abs(y - p)), ds))
    scale = total(np.ones(len(ROWS)))
    assert np.array(own.interval()) / scale == pytest.approx(RowError.of(ds, predicted, "mae").interval(), rel=1e-3)


def test_an_estimator_stops_by_a_function_of_its_validation_rows():
    pytest.importorskip("lightgbm")
    frame, y = pd.DataFrame({"a": X[:, 0], "row": np.arange(N)}), TARGETS["binary"]

    def log_loss(y_true, y_pred, rows):
        assert np.array_equal(y[rows["row"]] == "good", y_true)
        return metrics.log_loss(y_true, y_pred)

    def probabilities(val_metric):
        return TabClassifier("lgbm", {"n_estimators": 60}, val_metric=val_metric).fit(frame, y).predict_proba(frame)

    assert probabilities(log_loss) == pytest.approx(probabilities("cross_entropy"))
    assert probabilities("recall") != pytest.approx(probabilities("cross_entropy"))
