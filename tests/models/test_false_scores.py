"""An estimator is scored rightly, or refused."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import tab_bench
from tab_bench.errors import InputError

X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
RANDOM_LABELS = np.random.default_rng(1).integers(0, 2, 300)


class Memory:
    """Each fit adds to what it knows."""

    def __init__(self):
        self.labels = {}

    def fit(self, x, y):
        self.labels.update(zip(x[:, 0].tolist(), y, strict=True))
        return self

    def predict(self, x):
        return [self.labels.get(value, 0) for value in x[:, 0].tolist()]


class EstimatorWithMemory(Memory, ClassifierMixin, BaseEstimator):
    pass


class FitsOnce:
    def __init__(self, n_trees=10):
        self.forest, self.is_fitted = RandomForestClassifier(n_trees), False

    def fit(self, x, y):
        if not self.is_fitted:
            self.forest.fit(x, y)
        self.is_fitted = True
        return self

    def predict(self, x):
        return self.forest.predict(x)


class KeepsLearning:
    def __init__(self):
        self.weights = np.ones(4)

    def fit(self, x, y):
        self.weights += (2 * y - 1) @ x
        return self

    def predict(self, x):
        return (x @ self.weights > 0).astype(int)


class Scaled:
    def __init__(self, factor, dtype="float64"):
        self.factor, self.dtype = factor, dtype

    def fit(self, x, y):
        pass

    def predict_proba(self, x):
        p = 1 / (1 + np.exp(-x[:, 0]))
        return (self.factor * np.c_[1 - p, p]).astype(self.dtype)


def fitted(model=None):
    return (RandomForestClassifier(10, random_state=0) if model is None else model).fit(X, RANDOM_LABELS)


def in_a_closure():
    forest = fitted()
    return make_pipeline(FunctionTransformer(lambda x: forest.predict_proba(x)), LogisticRegression())


FITTED_BEFOREHAND = {
    "frozen": lambda: FrozenEstimator(fitted()),
    "frozen step": lambda: make_pipeline(FrozenEstimator(fitted(StandardScaler())), LogisticRegression()),
    "frozen and calibrated": lambda: CalibratedClassifierCV(FrozenEstimator(fitted())),
    "frozen voter": lambda: VotingClassifier([("a", FrozenEstimator(fitted()))], voting="soft"),
    "frozen in a grid": lambda: GridSearchCV(make_pipeline(SVC()), {"svc": [FrozenEstimator(fitted())]}),
    "prefit stack": lambda: StackingClassifier([("a", fitted())], cv="prefit"),
    "prefit selector": lambda: make_pipeline(SelectFromModel(fitted(), prefit=True), LogisticRegression()),
    "bound method": lambda: make_pipeline(FunctionTransformer(fitted().predict_proba), LogisticRegression()),
    "closure": in_a_closure,
    "plain memory": lambda: fitted(Memory()),
    "plain memory as a step": lambda: make_pipeline(StandardScaler(), fitted(Memory())),
    "estimator with a memory": lambda: fitted(EstimatorWithMemory()),
    "plain wrapper": lambda: fitted(FitsOnce()),
    "plain weights": lambda: fitted(KeepsLearning()),
}


def errors(bench, algs, x=X, y=RANDOM_LABELS):
    options = {"metric": "class_error", "n_splits": 2, "store": bench.store, "workers": 0}
    return {row.name: row.mean_error for row in tab_bench.benchmark(algs, {"t": (x, y)}, **options).algs}


@pytest.mark.parametrize("name", FITTED_BEFOREHAND)
def test_what_would_keep_an_earlier_fit_is_refused_before_any_job(bench, name):
    with pytest.raises(InputError, match="fitted beforehand may have seen the test rows"):
        errors(bench, {"mine": FITTED_BEFOREHAND[name]()})
    assert not (bench.store / "results").exists()


def test_what_starts_afresh_cannot_learn_random_labels(bench):
    algs = {
        "warm": fitted(RandomForestClassifier(10, warm_start=True)),
        "warm step": fitted(make_pipeline(StandardScaler(), RandomForestClassifier(10, warm_start=True))),
        "search": fitted(GridSearchCV(RandomForestClassifier(5), {"max_depth": [None]}, cv=2)),
        "pandas output": make_pipeline(StandardScaler(), LogisticRegression()).set_output(transform="pandas"),
        **{cls.__name__: cls() for cls in (Memory, EstimatorWithMemory, FitsOnce, KeepsLearning)},
    }
    assert errors(bench, algs) == pytest.approx(dict.fromkeys(algs, 0.5), abs=0.15)


@pytest.mark.parametrize("n_classes", [3, 4])
def test_one_against_one_scores_are_not_taken_for_those_of_classes(bench, n_classes):
    y = np.arange(300) % n_classes
    search = GridSearchCV(SVC(), {"decision_function_shape": ["ovo", "ovr"]}, cv=2)
    algs = {"direct": SVC(decision_function_shape="ovo"), "search": search, "step": make_pipeline(search)}
    assert errors(bench, algs, X + 10 * np.eye(4)[y], y) == dict.fromkeys(algs, 0)


@pytest.mark.parametrize("factor", [0, 0.5, 100])
def test_probabilities_that_do_not_sum_to_one_fail_the_job(bench, factor):
    bench.add()
    report = bench.run("odd", Scaled(factor))
    assert report.done == 0
    assert f"sum to {factor}, not 1" in report.failed[0].cause.message


def test_probabilities_may_be_rounded(bench):
    found = errors(bench, {"exact": Scaled(1), "rounded": Scaled(1, "float16")})
    assert found["rounded"] == pytest.approx(found["exact"], abs=0.01)
