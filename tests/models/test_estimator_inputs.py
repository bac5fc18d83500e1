"""A user's estimator gets what it would get in a notebook, and so scores what scikit-learn gives by hand."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import table
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import f1_score, log_loss, make_scorer, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeRegressor

import tab_bench
from tab_bench.errors import TabBenchWarning
from tab_bench.run.task_execution import RunConfig
from tab_bench.run.task_execution.results import ResultManager

N = 400
RNG = np.random.default_rng(0)
NUMBERS = pd.DataFrame(RNG.normal(size=(N, 3)), columns=["a", "b", "c"])
SIGNAL = NUMBERS @ [1.0, -0.5, 0.2] + RNG.normal(size=N)


def ours(bench, estimator, frame, metric, **roles):
    tab_bench.import_table(frame, "y", name="t", store=bench.store, **roles)
    report = bench.run("mine", estimator, config=RunConfig(1))
    assert not report.failed, report.failed[0].cause.traceback
    (folder,) = bench.store.glob("results/mine/custom/t/1-fold/*/0")
    return ResultManager.load(folder, load_preds=False).metrics_dict["cv"]["test"]["1"]["0"][metric]


def rows_of(bench, frame):
    split = bench.json("export", "splits", "t", "--split", "0")
    return frame.iloc[split["folds"][0]["train"]], frame.iloc[split["test"]]


def assert_as_by_hand(bench, estimator, frame, *, weights_as=None, groups_as=None, **roles):
    is_regression = frame["y"].nunique() > 20
    found = ours(bench, estimator, frame, "rmse" if is_regression else "cross_entropy", **roles)
    train, test = rows_of(bench, frame)
    others = ["y", *roles.values()]
    arguments = {weights_as: train[roles["weight"]]} if weights_as else {}
    arguments |= {groups_as: train[roles["group"]]} if groups_as else {}
    fitted = clone(estimator).fit(train.drop(columns=others), train["y"], **arguments)
    x, weights = test.drop(columns=others), test[roles["weight"]] if "weight" in roles else None
    if is_regression:
        expected = root_mean_squared_error(test["y"], fitted.predict(x), sample_weight=weights)
    else:
        expected = log_loss(test["y"], fitted.predict_proba(x), sample_weight=weights)
    assert found == pytest.approx(expected, rel=1e-6, abs=1e-5 * (expected < 1e-3))
    return found


def hour(frame):
    return frame["when"].dt.hour.to_frame()


def test_a_pipeline_can_take_the_hour_of_a_timestamp(bench):
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 10**7, N), unit="s")
    frame = pd.DataFrame({"when": when, "y": when.hour + RNG.normal(size=N)})
    assert assert_as_by_hand(bench, make_pipeline(FunctionTransformer(hour), LinearRegression()), frame) < 1.2


@pytest.mark.parametrize("other", [0.5, "text"])
def test_the_difference_of_two_epoch_times_is_exact(bench, other):
    start, took = 1_700_000_000 + RNG.integers(0, 3 * 10**7, N), RNG.integers(1, 60, N)
    frame = pd.DataFrame({"start": start, "end": start + took, "other": other, "y": took})
    assert ours(bench, Ridge(1e-6, solver="svd"), frame, "rmse") < 1e-4


def test_a_large_target_keeps_its_digits(bench):
    assert assert_as_by_hand(bench, LinearRegression(), NUMBERS.assign(y=1.7e9 + SIGNAL)) < 1.3


def test_ten_digit_account_numbers_stay_apart(bench):
    account = 4_000_000_000 + RNG.integers(0, 60, N)
    frame = pd.DataFrame({"account": account, "y": np.sin(account) + 0.01 * RNG.normal(size=N)})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore", sparse_output=False), LinearRegression())
    assert assert_as_by_hand(bench, model, frame) < 0.3


def test_an_encoder_gets_the_columns(bench):
    frame = pd.DataFrame({"shop": [f"s{i}" for i in RNG.integers(0, 150, N)], "y": SIGNAL})
    assert_as_by_hand(bench, make_pipeline(TargetEncoder(cv=KFold(3)), Ridge()), frame)


def test_skrubs_pipeline_gets_the_columns(bench):
    skrub = pytest.importorskip("skrub")
    frame = table("regression", n=200).assign(when=pd.date_range("2024-01-01", periods=200, freq="7h"))
    assert_as_by_hand(bench, skrub.tabular_pipeline(HistGradientBoostingRegressor(max_iter=10)), frame)


def test_a_model_that_reads_the_category_dtype_gets_it(bench):
    frame = table("regression", n=200).astype({"colour": "category"})
    assert_as_by_hand(bench, HistGradientBoostingRegressor(max_iter=10), frame)


@pytest.mark.parametrize(
    ("labels", "scoring"), [((2, 1), "f1"), (("good", "bad"), make_scorer(f1_score, pos_label="bad"))]
)
def test_a_search_scores_the_original_labels(bench, labels, scoring):
    frame = NUMBERS.assign(y=np.where(SIGNAL > 1.5, labels[1], labels[0]))
    grid = {"class_weight": [{labels[1]: weight} for weight in (0.1, 1, 5)]}
    assert_as_by_hand(bench, GridSearchCV(LogisticRegression(), grid, scoring=scoring), frame)


def test_labels_in_a_declared_order_keep_their_probabilities(bench):
    y = pd.cut(SIGNAL, [-9, -1, 1, 9], labels=["low", "mid", "high"])
    assert_as_by_hand(bench, LogisticRegression(), NUMBERS.assign(y=y))


def test_a_search_that_scores_nothing_fails(bench):
    bench.add()
    search = GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, scoring="f1")  # 1 is no label here
    with pytest.warns(UserWarning):
        report = bench.run("search", search)
    assert [("NaN" in failure.cause.message) for failure in report.failed] == [True, True]


GROUPED = NUMBERS.assign(site=RNG.integers(0, 25, N), y=SIGNAL)
DEPTHS = GridSearchCV(DecisionTreeRegressor(random_state=1), {"max_depth": [1, 2, 3, 4, 5]}, cv=GroupKFold(3))


@pytest.mark.parametrize(
    ("estimator", "keyword"), [(DEPTHS, "groups"), (make_pipeline(StandardScaler(), DEPTHS), "gridsearchcv__groups")]
)
def test_an_inner_search_gets_the_groups(bench, estimator, keyword):
    assert_as_by_hand(bench, estimator, GROUPED, group="site", groups_as=keyword)


def test_any_inner_cross_validation_gets_the_groups(bench):
    with sklearn.config_context(enable_metadata_routing=True):
        by_hand = LassoCV(cv=GroupKFold(3))
        found = ours(bench, by_hand, GROUPED, "rmse", group="site")
        train, test = rows_of(bench, GROUPED)
        by_hand.fit(train[list(NUMBERS)], train["y"], groups=train["site"])
    assert found == pytest.approx(root_mean_squared_error(test["y"], by_hand.predict(test[list(NUMBERS)])), rel=1e-6)


def test_an_inner_cross_validation_by_groups_needs_them(bench):
    bench.add(kind="regression")
    assert "--group" in bench.run("mine", DEPTHS).failed[0].cause.message


WEIGHTS = RNG.integers(0, 5, N) ** 3


@pytest.mark.parametrize(
    ("estimator", "keyword"),
    [
        (Ridge(50), "sample_weight"),
        (make_pipeline(StandardScaler(), Ridge(50)), "ridge__sample_weight"),
        (GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [1, 500]}), "ridge__sample_weight"),
        (TransformedTargetRegressor(Ridge(50), transformer=StandardScaler()), "sample_weight"),
        (VotingRegressor([("a", Ridge(50)), ("b", LinearRegression())]), "sample_weight"),
        (CalibratedClassifierCV(LogisticRegression()), "sample_weight"),
    ],
)
def test_weights_reach_the_model_inside(bench, estimator, keyword):
    y = SIGNAL > 0 if isinstance(estimator, CalibratedClassifierCV) else SIGNAL
    assert_as_by_hand(bench, estimator, NUMBERS.assign(w=WEIGHTS, y=y), weight="w", weights_as=keyword)


def test_a_model_that_takes_no_weights_is_named(bench):
    with pytest.warns(TabBenchWarning, match="mine: it cannot take row weights"):
        assert_as_by_hand(bench, KNeighborsRegressor(), NUMBERS.assign(w=WEIGHTS, y=SIGNAL), weight="w")
    warnings = bench.cli("run", "--algs", "knn", "linear", "rf", "hist-gbt", "--dry-run").stderr.splitlines()
    assert len(warnings) == 1
    assert "knn" in warnings[0]


class ByName(RegressorMixin, BaseEstimator):
    def fit(self, x, y):
        self.means_ = y.groupby(x["colour"].fillna("none")).mean()
        return self

    def predict(self, x):
        return x["colour"].fillna("none").map(self.means_)


class Centroids:
    """Written for arrays without gaps, and for classes that count from 0."""

    def fit(self, x, y):
        self.centres = np.array([np.asarray(x, float)[y == c].mean(axis=0) for c in (0, 1)])

    def predict(self, x):
        return np.linalg.norm(np.asarray(x, float)[:, None] - self.centres, axis=2).argmin(axis=1)


class Counting(ClassifierMixin, BaseEstimator):
    """It has `classes_`, but still needs class numbers."""

    def fit(self, x, y):
        self.classes_, self.shares_ = np.unique(y), np.bincount(y) / len(y)
        return self

    def predict_proba(self, x):
        return np.tile(self.shares_, (len(x), 1))


def test_the_users_own_class_gets_the_table(bench):
    assert_as_by_hand(bench, ByName(), table("regression"))


@pytest.mark.parametrize("columns", [["a", "y"], ["a", "b", "y"], ["a", "b", "colour", "y"]])
def test_a_class_written_for_numbers_still_gets_them(bench, columns, recwarn):
    assert ours(bench, Centroids(), table(n=N)[columns], "class_error") < 0.2
    assert any("refused the table" in str(warning.message) for warning in recwarn) == ("colour" in columns)


@pytest.mark.parametrize("labels", [("no", "yes"), (1, 2)])
def test_a_class_that_needs_class_numbers_gets_them(bench, labels):
    frame = NUMBERS.assign(y=np.where(np.arange(N) % 4, *labels))
    assert ours(bench, Counting(), frame, "cross_entropy") == pytest.approx(0.56, abs=0.1)


def test_a_table_that_came_as_an_array_is_given_as_one(bench, recwarn):
    model = make_pipeline(FunctionTransformer(lambda x: x[:, :2]), Ridge())
    tab_bench.import_table(NUMBERS.to_numpy(), SIGNAL.to_numpy(), name="t", store=bench.store)
    assert bench.run("mine", model).done == 2
    assert not recwarn


def test_a_mistake_in_a_pipeline_is_reported_as_it_happened_on_the_table(bench):
    bench.add(kind="regression")
    assert "'when'" in bench.run("mine", make_pipeline(FunctionTransformer(hour), Ridge())).failed[0].cause.message


def test_xgboost_gets_the_class_numbers_and_names_that_it_needs(bench):
    xgboost = pytest.importorskip("xgboost")
    frame = NUMBERS.rename(columns={"a": "a [mm]"}).assign(y=np.where(SIGNAL > 0, "yes", "no"))
    assert ours(bench, xgboost.XGBClassifier(n_estimators=5), frame, "class_error") < 0.4


def test_a_dry_run_says_what_each_estimator_gets(bench):
    bench.add()
    tab_bench.import_table(NUMBERS.assign(y=SIGNAL > 0), "y", name="plain", store=bench.store)
    bench.write(
        "mine.py",
        """
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import TargetEncoder

        def encoding():
            return make_pipeline(TargetEncoder(), LogisticRegression())
        """,
    )
    line = ["run", "--algs", "bare=sklearn.linear_model:LogisticRegression", "piped=mine:encoding", "rf", "--dry-run"]
    given = {(job["alg"], job["task"]): job["input"] for job in bench.json(*line)["jobs"]}
    assert "encoded numbers" in given["bare", "custom/t"]
    assert all("DataFrame" in given[key] for key in [("bare", "custom/plain"), ("piped", "custom/t")])
    assert given["rf", "custom/t"] is None
    assert "On custom/t, bare gets encoded numbers with the original labels." in bench.cli(*line).stdout
