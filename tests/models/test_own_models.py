"""Users' estimators, pipelines and AlgInterface subclasses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from helpers import table
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier, StackingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import tab_bench
from tab_bench.errors import InputError, TabBenchWarning
from tab_bench.run.results import ResultManager
from tab_bench.run.task_execution import AlgWrapper, Limits, RunConfig
from tab_models.alg_interfaces.alg_interfaces import AlgInterface

SEEN = []


@pytest.fixture(autouse=True)
def forget():
    SEEN.clear()


class Spy(ClassifierMixin, BaseEstimator):
    def __init__(self, random_state=None, n_jobs=-1):
        self.random_state, self.n_jobs = random_state, n_jobs

    def fit(self, x, y):
        SEEN.append((self, x, y))
        return self

    def predict_proba(self, x):
        return np.full((len(x), 2), 0.5)


class Threshold:
    """No base class, no get_params, and labels only."""

    def fit(self, x, y):
        self.cut = np.median(x[:, 0])

    def predict(self, x):
        return (x[:, 0] > self.cut).astype(int)


class Backwards(Threshold):
    classes_ = (1, 0)

    def predict_proba(self, x):
        return np.eye(2)[1 - self.predict(x)]


class Returns:
    def __init__(self, row):
        self.row = row

    def fit(self, x, y):
        pass

    def predict_proba(self, x):
        return np.tile(self.row, (len(x), 1))

    predict = predict_proba


@dataclass(frozen=True)
class Peeker(AlgInterface):
    def fit(self, train, val, ctx):
        SEEN.append((train, val))
        return self

    def predict(self, x):
        assert "y" not in x.tensors
        return np.zeros((len(x), 1))


def test_estimators_work_in_one_line(bench):
    frame = table(n=300)
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), (SimpleImputer(), ["a", "b"]))
    algs = {
        "logistic": LogisticRegression(),
        "margins only": RidgeClassifier(),
        "svm": SVC(),
        "bayes": GaussianNB(),
        "pipeline": make_pipeline(StandardScaler(), LogisticRegression()),
        "by column name": make_pipeline(columns, LogisticRegression()),
        "search": GridSearchCV(make_pipeline(columns, LogisticRegression()), {"logisticregression__C": [1, 10]}),
        "vote": VotingClassifier([("a", GaussianNB()), ("b", RandomForestClassifier(10))], voting="soft"),
        "stack": StackingClassifier([("a", GaussianNB())]),
        "union": make_pipeline(make_union(columns), LogisticRegression()),
        "plain class": Threshold(),
        "classes in another order": Backwards(),
        "a class": GaussianNB,
    }
    board = tab_bench.benchmark(algs, {"t": (frame, "y")}, n_splits=2, store=bench.store, workers=0)
    assert board.incomplete == {}
    assert board.to_frame()["mean_error"].max() < 0.25


def test_the_boosters_own_estimators_work_and_leave_no_files(bench, monkeypatch):
    from catboost import CatBoostClassifier
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    monkeypatch.chdir(bench.folder)
    bench.add(n=300)
    algs = {cls.__name__: cls(n_estimators=20) for cls in (CatBoostClassifier, LGBMClassifier, XGBClassifier)}
    for _ in range(2):
        board = tab_bench.benchmark(algs, n_splits=1, store=bench.store, workers=0)
    assert (len(board.algs), [path.name for path in bench.folder.iterdir()]) == (3, ["store"])
    for cls in (LGBMClassifier, XGBClassifier):
        with pytest.raises(InputError, match="nearest is 'max_depth'"):
            bench.run("typo", cls(max_deptth=3))


def test_catboost_in_any_form_is_seeded_and_leaves_no_files(bench, monkeypatch):
    from catboost import CatBoost, CatBoostRegressor

    class Short(CatBoostRegressor):
        def __init__(self, **options):
            super().__init__(iterations=3, **options)

    monkeypatch.chdir(bench.folder)
    bench.add(kind="regression")
    algs = {
        "base": CatBoost({"iterations": 3}),
        "subclass": Short(),
        "fitted": CatBoostRegressor(3, allow_writing_files=False).fit([[0], [1]], [0, 1]),
        "grid": GridSearchCV(make_pipeline(LinearRegression()), {"linearregression": [CatBoostRegressor(3)]}, cv=2),
    }
    for name, model in {**algs, "plain": CatBoostRegressor(3)}.items():
        assert bench.run(name, model, config=RunConfig(1, save_y_pred=True)).done == 1, name
    assert [path.name for path in bench.folder.iterdir()] == ["store"]
    for name in ("base", "subclass", "fitted"):
        np.testing.assert_array_equal(*(ResultManager.load(bench.result(alg)).y_preds_cv for alg in (name, "plain")))


def test_catboosts_class_weights_follow_the_users_labels(bench):
    from catboost import CatBoostClassifier

    bench.add()
    bench.run("weighted", CatBoostClassifier(3, class_weights={"yes": 1000, "no": 1}))
    assert ResultManager.load(bench.result("weighted")).y_preds_cv.argmax(axis=-1).mean() > 0.9


def test_a_synonym_cannot_take_more_threads_than_the_job_has(bench):
    from lightgbm import LGBMClassifier

    class Kept(LGBMClassifier):
        def fit(self, x, y):
            SEEN.append(super().fit(x, y))

    bench.add()
    bench.run("lgbm", Kept(n_estimators=1, num_threads=7), limits=Limits(threads=2))
    assert SEEN[0].booster_.params["num_threads"] == 2


@pytest.mark.filterwarnings("error::FutureWarning")
def test_threads_go_to_no_parameter_that_is_deprecated(bench):
    bench.add()
    assert bench.run("linear", "linear", limits=Limits(threads=2)).done == 2


def test_least_squares_survives_unscaled_columns(bench):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 2)) * [1e5, 1]
    board = tab_bench.benchmark(
        {"ols": LinearRegression()}, {"t": (x, x[:, 1])}, n_splits=1, store=bench.store, workers=0
    )
    assert board.algs[0].mean_error < 1e-3


def test_seed_and_threads_are_set_but_a_chosen_seed_stays(bench):
    bench.add()
    original = Spy()
    bench.run("spy", make_pipeline(StandardScaler(), original), limits=Limits(threads=2))
    assert [spy.n_jobs for spy, *_ in SEEN] == [2, 2]
    assert len({spy.random_state for spy, *_ in SEEN} - {None}) == 2
    assert original.get_params() == {"random_state": None, "n_jobs": -1}
    bench.run("seeded", Spy(random_state=7))
    assert SEEN[-1][0].random_state == 7


def test_missing_numbers_are_filled_only_for_those_who_need_it(bench):
    bench.add()
    bench.run("plain", AlgWrapper.of(Spy(), input="array"))
    assert not np.isnan(SEEN[-1][1]).any()
    bench.run("own imputer", make_pipeline(SimpleImputer(strategy="constant", fill_value=-99), Spy()))
    assert (SEEN[-1][1] == -99).any()


def test_the_dataframe_has_the_original_names_order_dtypes_and_values(bench):
    frame = table().assign(n=range(120), flag=[True, False] * 60, grade=pd.Categorical(["low", "high"] * 60))
    frame["colour"] = frame["colour"].fillna("grey")
    tab_bench.import_table(frame, "y", name="t", store=bench.store)
    bench.run("frame", AlgWrapper.of(Spy(), input="dataframe"), config=RunConfig(1))
    rows = bench.json("export", "splits", "custom/t", "--split", "0", "--folds", "1")["folds"][0]["train"]
    expected = frame.iloc[rows]
    pd.testing.assert_frame_equal(SEEN[0][1], expected.drop(columns="y"), check_exact=True)
    assert SEEN[0][2].tolist() == (expected["y"] == "yes").tolist()  # it has no classes_


def test_a_selector_by_dtype_finds_its_columns_or_fails_the_job(bench):
    def pipeline(dtype):
        numbers = (SimpleImputer(), make_column_selector(dtype_include="number"))
        return make_pipeline(
            make_column_transformer(numbers, (OneHotEncoder(), make_column_selector(dtype_include=dtype))), Spy()
        )

    bench.add()
    bench.run("text", pipeline([object, "string"]))
    assert SEEN[-1][1].shape[1] == 2 + 4
    assert "'colour' of dtype" in bench.run("category", pipeline("category")).failed[0].cause.message


class BendsTheRules(Spy):
    def __init__(self, layers=(1, 2), seed=None, **options):
        self.layers, self.seed, self.options, self.rng = list(layers), seed, options, np.random.default_rng(seed)


def test_an_estimator_that_clone_would_break_keeps_its_parameters_and_gets_its_seed(bench):
    bench.add()
    for name in ("first", "second"):
        bench.run(name, BendsTheRules([3], rate=5), config=RunConfig(1))
    first, second = (model for model, *_ in SEEN)
    assert (first.layers, first.options) == ([3], {"rate": 5})
    assert first.rng.random() == second.rng.random()


def test_a_fitted_estimator_starts_afresh(bench):
    bench.add()
    fitted = Spy()
    fitted.memory_ = "of the test labels"
    bench.run("fitted", fitted)
    assert not hasattr(SEEN[0][0], "memory_")


@pytest.mark.parametrize(("labels", "favoured"), [([1, 2], 1), (["a", "b"], "a"), (["a", "b"], 0)])
def test_class_weights_follow_the_users_labels(bench, labels, favoured):
    tab_bench.import_table(table().assign(y=labels * 60), "y", name="t", store=bench.store)
    bench.run("weighted", LogisticRegression(class_weight={favoured: 1000}))
    assert not ResultManager.load(bench.result("weighted")).y_preds_cv.argmax(axis=-1).any()


def test_a_misspelt_grid_key_is_refused_and_a_threshold_warns(bench):
    bench.add()
    with pytest.raises(InputError, match="nearest is 'C'"):
        bench.manager("search", GridSearchCV(LogisticRegression(), {"Cc": [1]}))
    with pytest.warns(TabBenchWarning, match="threshold has no effect"):
        bench.manager("cut", FixedThresholdClassifier(LogisticRegression(), threshold=0.9))


def test_workers_get_the_callers_sklearn_config(bench):
    bench.add()
    first = make_column_transformer((SimpleImputer(), ["a", "b"]), verbose_feature_names_out=False)
    with config_context(transform_output="pandas"):
        model = make_pipeline(first, make_column_transformer((StandardScaler(), ["a"])), LogisticRegression())
        assert bench.run("pandas all the way", model, workers=1).done == 2


def test_a_model_never_holds_a_test_label(bench):
    tab_bench.import_table(np.arange(100.0)[:, None], np.arange(100.0), name="t", store=bench.store)
    assert bench.run("peek", Peeker(), config=RunConfig(1, n_cv=3, n_refit=1)).done == 1
    test = set(bench.json("export", "splits", "t", "--folds", "3")["test"])
    assert [val is None for _, val in SEEN] == [False, False, False, True]
    for ds in (ds for pair in SEEN for ds in pair if ds is not None):
        assert test.isdisjoint(ds.y[:, 0])
        assert ds.y.base is None  # a copy, and no view into all labels


@pytest.mark.parametrize(
    ("kind", "row", "message"),
    [
        ("binary", [np.nan, 0.5], "NaN"),
        ("binary", [-0.5, 1.5], "negative"),
        ("binary", [0.2, 0.3, 0.5], "shape"),
        ("regression", [np.nan], "NaN"),
        ("regression", [1e300], "infinity"),
    ],
)
def test_a_bad_prediction_fails_the_job(bench, kind, row, message):
    bench.add(kind=kind)
    report = bench.run("bad", Returns(row))
    assert (report.done, [failure.cause.kind for failure in report.failed]) == (0, ["error", "error"])
    assert message in report.failed[0].cause.message
    assert not (bench.store / "results").exists()


def test_a_probability_of_zero_costs_what_it_costs_in_pytabkit(bench):
    bench.add()
    bench.run("sure", Returns([1.0, 0.0]))
    test = ResultManager.load(bench.result("sure")).metrics_dict["cv"]["test"]["1"]["0"]
    assert test["cross_entropy"] == pytest.approx(69.0776 * test["class_error"], rel=1e-5)


def test_a_regressor_is_never_scored_on_class_numbers(bench):
    bench.add("classes")
    with pytest.raises(InputError, match="of type classification, which it cannot do"):
        bench.run("reg", HistGradientBoostingRegressor())
    bench.add("numbers", "regression")
    with pytest.warns(TabBenchWarning, match="left out 1 task of type classification"):
        assert bench.run("reg", LinearRegression()).done == 2


def test_an_estimator_settles_the_task_type_only_if_it_would_have_no_task(bench):
    x, options = np.arange(90.0)[:, None], {"n_splits": 1, "store": bench.store, "workers": 0}
    grades = tab_bench.benchmark({"ols": LinearRegression()}, {"grades": (x, np.arange(90) // 30)}, **options)
    assert grades.metric == "nrmse"
    mixed = {"classes": (x, np.arange(90) // 30), "counts": (x, np.arange(90) // 2)}
    board = tab_bench.benchmark({"bayes": GaussianNB(), "constant": "constant"}, mixed, **options)
    assert board.metric == {"multiclass": "cross_entropy", "regression": "nrmse"}
    assert board.not_applicable == {"bayes": {"custom/counts": "it does no regression"}}
