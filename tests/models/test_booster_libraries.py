"""XGBoost and CatBoost do what their results say."""

import numpy as np
import pytest

import tab_bench
from tab_bench.run.results import ResultManager
from tab_bench.run.task_execution import AlgWrapper, RunConfig
from tab_models.estimators import TabClassifier
from tab_models.gpus import visible_gpus

catboost = pytest.importorskip("catboost", reason="the extra gbdt is not installed")


class AskedForGpu(Exception):
    pass


def noisy_rows(n_classes=2):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3)).astype(np.float32)
    return x, np.digitize(x[:, 0] + rng.normal(size=300), np.linspace(-1, 1, n_classes + 1)[1:-1])


def test_xgboost_does_not_fall_back_to_the_cpu(bench):
    script = bench.write(
        "fit.py",
        """
        import numpy as np
        from tab_models.estimators import TabClassifier
        TabClassifier("xgb-d", device="cuda").fit(np.arange(40.0)[:, None], np.arange(40) % 2)
        """,
    )
    done = bench.python(script, code=1, env={"CUDA_VISIBLE_DEVICES": "99"})  # listed, but absent
    assert "XGBoost would train on the CPU" in done.stderr


@pytest.fixture
def checked_for_gpu(monkeypatch):
    """CatBoost checks a GPU's parameters without one. The list gets those that passed."""
    passed = []

    def stop_before_training(model, *_, **__):
        passed.append(model.get_params())
        raise AskedForGpu

    monkeypatch.setattr(catboost.CatBoost, "_train", stop_before_training)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    return passed


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_catboost_accepts_our_parameters_for_the_device(bench, checked_for_gpu, kind):
    bench.add(kind=kind)
    wrappers = {
        "tuned": AlgWrapper.of("catboost", device="cuda"),
        "sampled": AlgWrapper.of("catboost-d", {"subsample": 0.8}, device="cuda"),
        "default": AlgWrapper.of(tab_bench.Search("catboost", n=2), device="cuda"),
        "tabarena": AlgWrapper.of(tab_bench.Search("catboost", n=2, space="tabarena"), device="cuda"),
    }
    for name, wrapper in wrappers.items():
        failed = bench.run(name, wrapper, config=RunConfig(1)).failed
        assert {failure.cause.message for failure in failed} == {"AskedForGpu"}
    assert [params["task_type"] for params in checked_for_gpu] == ["GPU"] * 6


@pytest.mark.skipif(not visible_gpus(), reason="there is no GPU")
def test_catboosts_tabarena_space_trains_on_a_gpu(bench):
    bench.add()
    search = tab_bench.Search("catboost", n=2, space="tabarena")
    report = bench.run("s", AlgWrapper.of(search, {"n_estimators": 20}, device="cuda"), config=RunConfig(1), workers=1)
    assert (report.done, report.failed) == (2, [])


def test_catboost_subsamples_with_several_classes():
    x, y = noisy_rows(n_classes=3)
    half, most = (TabClassifier("catboost-d", {"n_estimators": 10, "subsample": s}).fit(x, y) for s in (0.5, 0.9))
    assert not np.allclose(half.predict_proba(x), most.predict_proba(x))


@pytest.mark.parametrize("val_metric", ["cross_entropy", "brier"])
def test_default_catboost_has_the_learning_rate_that_catboost_picks(bench, val_metric):
    x, y = noisy_rows()
    tab_bench.import_table(x, y, name="t", store=bench.store)
    bench.run("m", "catboost-d", {"n_estimators": 100}, config=RunConfig(1, val_metric=val_metric))
    (fold,) = bench.json("export", "splits", "t")["folds"]
    itself = catboost.CatBoostClassifier(100, silent=True, allow_writing_files=False, thread_count=1)
    itself.fit(x[fold["train"]], y[fold["train"]], eval_set=(x[fold["val"]], y[fold["val"]]))
    fit_params = ResultManager.load(bench.result("m")).other_dict["cv"]["fit_params"]
    assert fit_params["learning_rate"] == pytest.approx(itself.learning_rate_)


def test_default_catboost_can_stop_after_the_best_log_loss(bench):
    """CatBoost would cut the model there, while another metric may be best later."""
    x, y = noisy_rows()
    tab_bench.import_table(x, y, name="t", store=bench.store)
    config = RunConfig(1, val_metric="class_error")
    bench.run("picked", "catboost-d", {"n_estimators": 100}, config=config)
    picked = ResultManager.load(bench.result("picked"))
    rate = picked.other_dict["cv"]["fit_params"]["learning_rate"]
    bench.run("given", "catboost-d", {"n_estimators": 100, "learning_rate": rate}, config=config)
    assert ResultManager.load(bench.result("given")).metrics_dict == picked.metrics_dict
    assert [bench.record(name)["algorithm"]["version"] for name in ("picked", "given")] == ["2", "1"]
