"""Built-in models understand offsets, timestamps, amounts and text, in a benchmark and as estimators alike."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import root_mean_squared_error

import tab_bench
from tab_bench.errors import InputError
from tab_bench.run.task_execution import RunConfig
from tab_bench.run.task_execution.results import ResultManager
from tab_models.estimators import TabClassifier, TabRegressor

N = 600
RNG = np.random.default_rng(0)
NOISE = 0.1 * RNG.normal(size=N)
WHEN = pd.Series(pd.Timestamp("2015-01-01") + pd.to_timedelta(RNG.integers(0, 3 * 10**8, N), unit="s"))
WORDS = np.array([f"{a}{b}{c}" for a in ("ka", "lo", "mi", "nu") for b in ("ra", "se", "ti") for c in "bdfg"])
IS_PRAISE = RNG.random(N) < 0.5
REVIEWS = [" ".join([*RNG.choice(WORDS, 4), "excellent" if praise else "dreadful"]) for praise in IS_PRAISE]


def error(bench, model, frame, metric="nrmse", target="y", **roles):
    tab_bench.import_table(frame, target, name="t", store=bench.store, task_type="regression", **roles)
    assert not bench.run(model, model, config=RunConfig(1, save_y_pred=True)).failed
    return ResultManager.load(bench.result(model), load_preds=False).metrics_dict["cv"]["test"]["1"]["0"][metric]


def test_timestamps_a_second_apart_and_large_targets_stay_apart(bench):
    frame = pd.DataFrame({"when": pd.date_range("2024-05-01", periods=60, freq="s"), "y": 1.7e9 + np.arange(60) % 45})
    ds = tab_bench.import_table(frame, "y", name="t", store=bench.store).load_task(bench.paths).ds
    assert (len(np.unique(ds.x_cont)), len(np.unique(ds.y))) == (60, 45)


def test_ordinary_numbers_are_stored_as_they_are(bench):
    frame = pd.DataFrame({"year": 2015 + np.arange(N) % 3, "kelvin": 290 + NOISE * 50, "y": 100 + NOISE * 10})
    ds = tab_bench.import_table(frame, "y", name="t", store=bench.store).load_task(bench.paths).ds
    assert np.array_equal(np.c_[ds.x_cont, ds.y], frame.to_numpy(np.float32))


CASES = {
    "offset": pd.DataFrame({"x": 4e9 + np.arange(N) % 50, "y": 1.7e9 + np.arange(N) % 50 / 10 + NOISE}),
    "hour": pd.DataFrame({"x": WHEN, "y": WHEN.dt.hour.between(8, 17) + NOISE}),
    "local hour": pd.DataFrame(
        {
            "x": WHEN.dt.tz_localize("UTC").dt.tz_convert("America/New_York"),
            "y": (WHEN.dt.tz_localize("UTC").dt.tz_convert("America/New_York").dt.hour % 12 < 6) + NOISE,
        }
    ),
    "weekday": pd.DataFrame({"x": WHEN.dt.strftime("%d.%m.%Y"), "y": (WHEN.dt.day_of_week == 2) * 2 + NOISE}),
    "season": pd.DataFrame({"x": WHEN.dt.floor("D"), "y": WHEN.dt.month.between(6, 8) + NOISE}),
    "amount": pd.DataFrame({"x": [f"${1000 + 7 * i:,}" for i in range(N)], "y": np.arange(N) / 100 + NOISE}),
    "percentage": pd.DataFrame({"x": [f"{i / 10}%" for i in range(N)], "y": np.arange(N) / 100 + NOISE}),
    "text": pd.DataFrame({"x": REVIEWS, "y": IS_PRAISE + NOISE}),
}


@pytest.mark.parametrize("model", ["linear", "hist-gbt"])
@pytest.mark.parametrize("case", CASES)
def test_a_column_gives_its_signal_to_benchmark_and_estimator_alike(bench, case, model):
    frame = CASES[case]
    found = error(bench, model, frame)
    assert found < 0.35
    split = bench.json("export", "splits", "t", "--split", "0")
    train, test = frame.iloc[split["folds"][0]["train"]], frame.iloc[split["test"]]
    fitted = pickle.loads(pickle.dumps(TabRegressor(model).fit(train[["x"]], train["y"])))
    by_estimator = root_mean_squared_error(test["y"], fitted.predict(test[["x"]])) / test["y"].std(ddof=0)
    assert by_estimator == pytest.approx(found, rel=0.1 if case == "text" else 0.02)


def test_words_without_spaces_are_text_if_named_so(bench):
    frame = pd.DataFrame({"x": [review.replace(" ", "_") for review in REVIEWS], "y": IS_PRAISE + NOISE})
    assert error(bench, "linear", frame, text="x") < 0.35


def test_codes_and_declared_categories_are_no_text(bench):
    frame = pd.DataFrame({"code": [f"AB {i % 90}" for i in range(N)], "a": REVIEWS, "b": REVIEWS, "y": NOISE})
    info = tab_bench.import_table(frame, "y", name="t", categorical="b", store=bench.store)
    assert info.load_names(bench.paths).texts == ["a"]


def test_the_text_of_test_rows_plays_no_part_in_fitting(bench):
    frame = CASES["text"].assign(part=np.where(np.arange(N) < 400, "train", "test"))
    changed = frame.assign(x=frame["x"].where(np.arange(N) < 500, "quite another wording " + frame.index.astype(str)))
    predictions = []
    for name, table in (("a", frame), ("b", changed)):
        tab_bench.import_table(table, "y", name=name, split_column="part", store=bench.store)
        bench.run("linear", "linear", tasks=name, config=RunConfig(1, save_y_pred=True))
        (folder,) = bench.store.glob(f"results/linear/custom/{name}/1-fold/*/0")
        predictions.append(ResultManager.load(folder).y_preds_cv[0, :500])
    assert np.allclose(*predictions, atol=1e-6)


def test_only_a_model_that_reads_features_pays_for_encoding_text(monkeypatch):
    encoded = []
    fit_transform = TfidfVectorizer.fit_transform
    monkeypatch.setattr(TfidfVectorizer, "fit_transform", lambda *args: encoded.append(1) or fit_transform(*args))
    frame = pd.DataFrame({"review": REVIEWS})
    assert TabRegressor("constant").fit(frame, NOISE).predict(frame) == pytest.approx(NOISE.mean())
    assert not encoded
    TabRegressor("linear").fit(frame, NOISE)
    assert encoded


@pytest.mark.parametrize("cells", [[None] * N, ["a"] * N, [""] * (N - 1) + ["b"]], ids=["gaps", "one", "nearly empty"])
def test_text_with_nothing_to_learn_from_does_no_harm(bench, cells):
    frame = pd.DataFrame({"x": NOISE, "note": pd.Series(cells, dtype=object), "y": NOISE})
    assert error(bench, "linear", frame, text="note") < 0.01


def test_postcodes_that_come_back_as_numbers_are_read_as_in_training():
    codes = pd.DataFrame({"zip": ["01007", "02134", "N1 9GU"] * 20})
    model = TabClassifier("linear").fit(codes, ["a", "b", "c"] * 20)
    assert model.predict(pd.DataFrame({"zip": [2134, 1007]})).tolist() == ["b", "a"]
    assert model.predict(pd.DataFrame({"zip": [2134, np.nan, 1007]}))[[0, 2]].tolist() == ["b", "a"]
    model = TabClassifier("linear").fit(pd.DataFrame({"zip": pd.Categorical([1007, 2134] * 20)}), ["a", "b"] * 20)
    assert model.predict(pd.DataFrame({"zip": ["02134", "01007"]})).tolist() == ["b", "a"]


@pytest.mark.parametrize(
    ("trained", "given", "cause"),
    [
        (["007", "7"], [7], "could be '007' or '7'"),
        (["red", "blue"], [0, 1], "such as 0"),
        ([1.5, 2.5], ["red"], "'red'"),
        (["$5.10", "$6.10"], ["€5.10"], "€5.10"),
    ],
)
def test_a_column_that_no_longer_reads_as_it_did_is_refused_by_name(trained, given, cause):
    model = TabClassifier("linear").fit(pd.DataFrame({"x": trained * 20}), ["a", "b"] * 20)
    with pytest.raises(InputError, match=f"column 'x'.*{cause}"):
        model.predict(pd.DataFrame({"x": given}))


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y"])
def test_a_batch_of_ambiguous_dates_is_read_in_the_order_of_training(spelling):
    days = pd.Series(pd.date_range("2024-01-01", periods=366))
    model = TabRegressor("rf").fit(days.dt.strftime(spelling).to_frame("day"), days.dt.month)
    batch = pd.Series(pd.to_datetime(["2024-02-09", "2024-11-10"]))
    assert model.predict(batch.dt.strftime(spelling).to_frame("day")) == pytest.approx([2, 11], abs=0.1)
    assert model.predict(batch.to_frame("day")) == pytest.approx([2, 11], abs=0.1)


@needs_shared
def test_the_estimator_repeats_the_benchmark_on_a_real_file(bench):
    path, leaks = SHARED / "data/wild/bike_days/day.csv", ["instant", "casual", "registered"]
    found = error(bench, "hist-gbt", path, "rmse", "cnt", drop=leaks)
    frame = pd.read_csv(path).drop(columns=leaks)
    split = bench.json("export", "splits", "t", "--split", "0")
    train, test = frame.iloc[split["folds"][0]["train"]], frame.iloc[split["test"]]
    model = TabRegressor("hist-gbt").fit(train.drop(columns="cnt"), train["cnt"])
    assert root_mean_squared_error(test["cnt"], model.predict(test.drop(columns="cnt"))) == pytest.approx(found, 1e-4)
