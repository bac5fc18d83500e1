"""Each adapter against a direct call of its package, and how weights are fetched and told apart."""

import pickle
import shutil
from pathlib import Path

import checkpoints
import numpy as np
import pandas as pd
import pytest
from helpers import table

import tab_bench
from tab_bench import ConfigDriftError, InputError, check_alg
from tab_bench.data.tasks import select_tasks
from tab_bench.run.task_execution import RunConfig
from tab_bench.store.results import read_predictions
from tab_models.estimators import TabClassifier, TabRegressor
from tab_models.metrics.classification import softmax

ONE = RunConfig(1, save_y_pred=True)
KINDS = {"multiclass": "classification", "regression": "regression"}
CLASSIFIER = "tabicl-classifier-v2-20260212.ckpt"
both_kinds = pytest.mark.parametrize("kind", KINDS)


class Job:
    """One job of an adapter, with the user's own rows for a direct call."""

    def __init__(self, bench, kind, model, params):
        bench.add(kind=kind)
        report = bench.run(model, model, params, config=ONE)
        assert report.done == 1, report.failed[0].cause.traceback
        info = select_tasks(bench.paths, None)[0].load_info(bench.paths)
        split = ONE.splitter_for(info).split(info.load_task(bench.paths).ds, 0)
        (fold,) = split.folds
        frame = table(kind).astype({"colour": "category"})
        for name in ("a", "b", "y") if kind == "regression" else ("a", "b"):
            frame[name] = frame[name].astype(np.float32).astype(float)
        self.kind, self.seed = kind, fold.seed
        self.x, self.x_val, self.x_test = (frame.drop(columns="y").iloc[i] for i in (fold.train, fold.val, split.test))
        self.y, self.y_val = (frame["y"].to_numpy()[rows] for rows in (fold.train, fold.val))
        stored = read_predictions(bench.result(model), "cv")[0]
        self.was_asked_for_training_rows = not np.isnan(stored[fold.train]).all()
        self.predicted = stored[split.test, 0] if kind == "regression" else softmax(stored[split.test])

    def codes(self, x):
        """The numbers, and then the colours from 1."""
        return np.c_[x[["a", "b"]], (x["colour"].cat.codes + 1).where(x["colour"].notna())]

    def assert_equals(self, estimator, x=None):
        method = estimator.predict if self.kind == "regression" else estimator.predict_proba
        self.assert_gives(method(self.x_test if x is None else x))

    def assert_gives(self, direct):
        assert np.ptp(direct, axis=0).max() > 1e-3, "these weights ignore the features"
        np.testing.assert_allclose(self.predicted, direct, atol=2e-5, rtol=1e-4)


def class_of(package, stem, kind):
    return getattr(package, stem + ("Regressor" if kind == "regression" else "Classifier"))


@both_kinds
@pytest.mark.parametrize(("name", "stem"), [("tabicl", "TabICL"), ("tabpfn", "TabPFN")])
def test_tabicl_and_tabpfn_equal_a_direct_call(bench, name, stem, kind):
    package = pytest.importorskip(name)
    params = {"model_path": getattr(checkpoints, name)(bench.folder / "tiny.ckpt", KINDS[kind]), "n_estimators": 2}
    job = Job(bench, kind, name, params)
    job.assert_equals(class_of(package, stem, kind)(**params, random_state=job.seed, device="cpu").fit(job.x, job.y))
    assert not job.was_asked_for_training_rows


@both_kinds
def test_tabdpt_equals_a_direct_call(bench, kind):
    package = pytest.importorskip("tabdpt")
    path = checkpoints.tabdpt(bench.folder / "tiny.safetensors", KINDS[kind])
    job = Job(bench, kind, "tabdpt", {"model_weight_path": path, "n_ensembles": 2})
    direct = class_of(package, "TabDPT", kind)(model_weight_path=path, device="cpu")
    direct.fit(job.codes(job.x), job.y)
    method = direct.predict if kind == "regression" else direct.ensemble_predict_proba
    job.assert_gives(method(job.codes(job.x_test), n_ensembles=2, seed=job.seed))


@both_kinds
def test_kumo_equals_a_direct_call(bench, kind, hub_at):
    sdm, torch = pytest.importorskip("sdm"), pytest.importorskip("torch")
    weights = Path(checkpoints.kumo(bench.folder / "small.pt", KINDS[kind])).read_bytes()
    with checkpoints.hub({".pt": weights}) as (url, requests):
        hub_at(url)
        job = Job(bench, kind, "kumo-tabular", {"size": "small", "num_estimators": 2})
        assert all(path.endswith(".pt") for _, path, _ in requests)
        network = sdm.models.KumoTabular(KINDS[kind], "small")
    frame = pd.concat([job.x, job.x_test]).assign(y=np.resize(job.y, len(job.x) + len(job.x_test)))
    stypes = sdm.infer_stypes(frame, overrides={"y": "numerical" if kind == "regression" else "categorical"})
    rows, n = sdm.TableTensor.from_pandas(frame, stypes=stypes), len(job.x)
    x, generator = rows.drop_columns("y"), torch.Generator().manual_seed(job.seed)
    with torch.no_grad():
        direct = network(x[:n], rows[:n, "y"], x[n:], num_estimators=2, generator=generator).to_pandas()
    job.assert_gives(direct.mean(axis=1).to_numpy() if kind == "regression" else direct[["0", "1", "2"]].to_numpy())


@both_kinds
def test_ebm_equals_a_direct_call(bench, kind):
    package, params = pytest.importorskip("interpret.glassbox"), {"outer_bags": 1, "max_rounds": 30, "interactions": 0}
    job = Job(bench, kind, "ebm", params)
    direct = class_of(package, "ExplainableBoosting", kind)(**params, random_state=job.seed, n_jobs=1)
    job.assert_equals(direct.fit(job.x[["a", "b", "colour"]], job.y))


@both_kinds
def test_xrfm_equals_a_direct_call(bench, kind):
    package = pytest.importorskip("xrfm")
    job = Job(bench, kind, "xrfm", {"bandwidth": 3})
    filled = job.x[["a", "b"]].fillna(job.x["b"].median())

    def encode(x):
        numbers = (x[["a", "b"]].fillna(job.x["b"].median()) - filled.mean()) / filled.std(ddof=0)
        return np.c_[numbers, pd.get_dummies(x["colour"])].astype(np.float32)

    metric = "mse" if kind == "regression" else "accuracy"
    direct = package.xRFM(tuning_metric=metric, random_state=job.seed, verbose=False, device="cpu")
    direct.rfm_params["model"]["bandwidth"] = 3
    mean, std = (job.y.mean(), job.y.std()) if kind == "regression" else (0, 1)
    y, y_val = ((values - mean) / std if kind == "regression" else values for values in (job.y, job.y_val))
    direct.fit(encode(job.x), y, encode(job.x_val), y_val)
    x = encode(job.x_test)
    predicted = mean + std * direct.predict(x)[:, 0] if kind == "regression" else direct.predict_proba(x)
    np.testing.assert_allclose(job.predicted, predicted, atol=1e-3)


def test_the_adapters_pass_check_alg(tmp_path):
    pytest.importorskip("tabicl")
    paths = {task_type: checkpoints.tabicl(tmp_path / task_type, task_type) for task_type in KINDS.values()}
    try:
        check_alg("tabicl", {"model_path": paths, "n_estimators": 1})
    except tab_bench.AlgCheckError as error:  # random weights may happen to prefer another order
        assert all(name.startswith("class order") for name in error.faults), error
    assert "refit (regression)" in check_alg("xrfm", {"iters": 1})
    assert "row weights (binary)" in check_alg(
        "ebm", {"outer_bags": 1, "max_rounds": 20, "interactions": 0, "smoothing_rounds": 0, "learning_rate": 0.2}
    )


@pytest.mark.parametrize("name", ["tabicl", "tabpfn", "tabdpt"])
def test_a_pickle_holds_the_weights(tmp_path, name):
    pytest.importorskip(name)
    path, frame = tmp_path / "tiny.ckpt", table()
    params = {
        "model_weight_path" if name == "tabdpt" else "model_path": getattr(checkpoints, name)(path, "classification")
    }
    model = TabClassifier(name, params).fit(frame.drop(columns="y"), frame["y"])
    saved, rows = pickle.dumps(model), frame.drop(columns="y")[:5]
    path.unlink()
    np.testing.assert_allclose(pickle.loads(saved).predict_proba(rows), model.predict_proba(rows), atol=1e-6)


def test_a_checkpoint_counts_by_its_content(bench):
    pytest.importorskip("tabicl")
    bench.add()

    def run(path):
        return bench.run("icl", "tabicl", {"model_path": str(path), "n_estimators": 1}, config=ONE)

    path = checkpoints.tabicl(bench.folder / "tiny.ckpt", "classification")
    assert run(path).done == 1
    assert run(shutil.copy(path, bench.folder / "moved.ckpt")).skipped == 1
    with pytest.raises(ConfigDriftError, match="checkpoint"):
        run(checkpoints.tabicl(path, "classification", seed=1))
    with pytest.raises(InputError, match="is no file"):
        run(bench.folder / "absent.ckpt")
    with pytest.raises(InputError, match="n_estimators"):
        bench.run("typo", "tabicl", {"n_estimator": 1})


@pytest.fixture
def hub_at(monkeypatch, tmp_path):
    constants = pytest.importorskip("huggingface_hub.constants")

    def point_at(url):
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

    return point_at


def test_weights_are_fetched_once_and_only_for_jobs_that_need_them(bench, hub_at):
    pytest.importorskip("tabicl")
    bench.add()
    weights = Path(checkpoints.tabicl(bench.folder / "tiny.ckpt", "classification")).read_bytes()
    with checkpoints.hub({CLASSIFIER: weights}) as (url, requests):
        hub_at(url)
        manager = bench.manager("tabicl", "tabicl", {"n_estimators": 1})
        assert requests == []
        assert manager.run_jobs(workers=0, progress=False).done == 2
        assert bench.run("other", "tabicl", {"n_estimators": 2}).done == 2
    assert [method for method, _, _ in requests] == ["HEAD", "GET"]
    assert not any("torch" in agent for _, _, agent in requests)  # which its telemetry would name
    assert bench.record("tabicl")["algorithm"]["params"]["checkpoint (classification)"] == CLASSIFIER


@pytest.mark.parametrize(("refusal", "step"), [((401, "GatedRepo"), "HF_TOKEN"), ((403, ""), "HF_HOME")])
def test_weights_that_cannot_be_had_stop_the_run_before_any_job(bench, hub_at, refusal, step):
    pytest.importorskip("tabicl")
    bench.add()
    with checkpoints.hub({}, refusal) as (url, _), pytest.raises(InputError, match=step):
        hub_at(url)
        tab_bench.benchmark(["constant", "tabicl"], store=bench.store, workers=0)
    assert not list(bench.store.glob("results/*")) and not list(bench.store.glob("failures/*"))


def test_tabpfn_without_a_key_asks_for_one_and_calls_nobody(bench, monkeypatch):
    pytest.importorskip("tabpfn")
    bench.add()
    monkeypatch.setattr("tabpfn.browser_auth.get_cached_token", lambda: None)
    monkeypatch.setattr("tabpfn.model_loading.get_cache_dir", lambda: bench.folder)
    monkeypatch.setattr("tabpfn.model_loading.download_model", lambda *_, **__: pytest.fail("it would log in"))
    with pytest.raises(InputError, match="TABPFN_TOKEN"):
        bench.run("tabpfn", "tabpfn")


def test_tabms_embeddings_fit_a_jagged_function_that_it_misses_without():
    x = pd.DataFrame({"a": np.random.default_rng(0).uniform(size=500), "flag": np.arange(500) % 2.0})
    y = np.sign(np.sin(40 * x["a"]))
    params = {"n_epochs": 15, "tabm_k": 2, "d_block": 16, "n_blocks": 1, "lr": 0.02, "batch_size": 64}

    def fitted(**more):
        return TabRegressor("tabm", params | more).fit(x[:400], y[:400])

    embedded = fitted(num_emb_type="pwl")
    assert fitted().score(x[400:], y[400:]) < 0.3 < 0.6 < embedded.score(x[400:], y[400:])
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(embedded)).predict(x), fitted(num_emb_type="pwl").predict(x)
    )
    with pytest.raises(InputError, match="pwl"):
        fitted(num_emb_type="pbld")
