"""RealMLP, RealMLP-S and TabM."""

import numpy as np
import pytest
import torch
from run_helpers import copy_of, metrics, start_run, wait_until

import tab_bench
from tab_bench import AlgWrapper, InputError
from tab_bench.run.results import ResultManager
from tab_bench.run.task_execution import Limits, RunConfig
from tab_models.data.data import DictDataset, TensorInfo
from tab_models.gpus import visible_gpus
from tab_models.nn.inputs import RobustInputs
from tab_models.nn.network import (
    ACTIVATIONS,
    KERNELS,
    Dropout,
    Group,
    Network,
    Rates,
    Rows,
    activate,
    activate_in_torch,
    waves,
)
from tab_models.nn.training import FlatAdam, step_in_torch
from tab_models.registry import BUILTIN_MODELS

SMALL = {
    "realmlp": {"n_epochs": 40, "hidden_sizes": [32, 32], "batch_size": 32},
    "realmlp-s": {"n_epochs": 40, "hidden_sizes": [32, 32], "batch_size": 32},
    "tabm": {"n_epochs": 40, "tabm_k": 4, "d_block": 32, "lr": 0.01, "batch_size": 32},
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not visible_gpus(), reason="there is no GPU"))]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", SMALL)
def test_they_learn_each_type_of_task_with_folds_and_refits(bench, name, device):
    for kind in ("binary", "multiclass", "regression"):
        bench.add(kind, kind, n=200)
    config = RunConfig(1, 2, 1, save_y_pred=True)
    assert bench.run("net", AlgWrapper(name, SMALL[name], device=device), config=config).done == 3
    for kind, metric in (("binary", "class_error"), ("multiclass", "class_error"), ("regression", "nrmse")):
        result = ResultManager.load(bench.result("net", kind, n_cv=2))
        assert result.metrics_dict["cv"]["test"]["2"]["0"][metric] < 0.35
        assert result.metrics_dict["refit"]["test"]["1"]["0"][metric] < 0.4
        assert len({str(mode["fit_params"]["stop_epoch"]) for mode in result.other_dict.values()}) == 1


@pytest.mark.skipif(not visible_gpus(), reason="there is no GPU")
@pytest.mark.parametrize("name", ["xgb-d", "catboost-d"])
def test_boosters_learn_on_a_gpu(bench, name):
    bench.add(n=400)
    assert bench.run("a", AlgWrapper(name, device="cuda"), workers=1).done == 2
    assert tab_bench.leaderboard(bench.store).algs[0].mean_error < 0.2


@pytest.mark.parametrize("name", SMALL)
def test_the_epoch_is_chosen_by_the_validation_metric(bench, name):
    bench.add(kind="multiclass")
    names, found = ("class_error", "cross_entropy"), []
    for metric in names:
        bench.run(
            metric,
            name,
            SMALL[name] | ({"patience": 99} if name == "tabm" else {}),
            config=RunConfig(1, val_metric=metric),
        )
        found.append(ResultManager.load(bench.result(metric)).metrics_dict["cv"]["val"]["1"]["0"])
    assert found[0]["class_error"] <= found[1]["class_error"]
    assert found[1]["cross_entropy"] < found[0]["cross_entropy"]


def test_a_fit_that_the_time_limit_cuts_short_is_flagged_and_runs_again_under_a_higher_one(bench):
    bench.add()
    long = {**SMALL["realmlp"], "n_epochs": 10**6}
    runs = [
        bench.run("net", "realmlp", long, config=RunConfig(1, 2), limits=Limits(time=s)) for s in (0.4, 0.4, 0.3, 0.6)
    ]
    assert [run.done for run in runs] == [1, 0, 0, 1]
    assert bench.record("net", n_cv=2)["cut_at"] == 0.6
    board = tab_bench.leaderboard(bench.store, n_folds=2)
    assert (board.to_dict()["cut_short"], "net *" in str(board)) == ({"net": 1}, True)
    assert len(bench.manager("net", "realmlp", long, config=RunConfig(1, 2)).pending()) == 1
    bench.run("quick", "realmlp", {"n_epochs": 2}, limits=Limits(time=600))
    assert bench.record("quick")["cut_at"] is None


def test_a_killed_training_resumes_and_gives_the_result_of_an_unbroken_one(bench):
    bench.add()
    calm, params = copy_of(bench, "calm"), {**SMALL["realmlp"], "n_epochs": 150}
    path = bench.write(
        "spec.yaml", f"protocol: {{n_tt_splits: 1}}\nalgs: {{net: {{model: realmlp, params: {params}}}}}"
    )
    # The first worker writes a checkpoint at once, and waits there.
    bench.write(
        "site/sitecustomize.py",
        """
        import time
        from tab_models.nn.training import Checkpoints
        save = Checkpoints.save
        Checkpoints.is_due = lambda self: True
        Checkpoints.save = lambda self, state: len(state["errors"]) == 60 and (save(self, state), time.sleep(600))
        """,
    )
    runner = start_run(bench, path, env={"PYTHONPATH": "site"})
    calm.run("net", "realmlp", params, config=RunConfig(1, val_metric="cross_entropy"))
    wait_until(lambda: list(bench.store.glob("results/**/training.npz")))
    runner.kill(), runner.communicate()
    bench.cli("run", path)
    assert (bench.result("net") / "log.txt").read_text().endswith("Resumed after epoch 60.\n")
    assert metrics(bench) == metrics(calm)


@pytest.mark.parametrize(
    "error", ["torch.OutOfMemoryError('CUDA out of memory')", "RuntimeError('cudaErrorMemoryAllocation')"]
)
def test_a_full_gpu_is_a_memory_failure(bench, error):
    class Full:
        def fit(self, x, y):
            raise eval(error)

        def predict(self, x): ...

    bench.add()
    assert {failure.cause.kind for failure in bench.run("a", Full()).failed} == {"memory"}


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        (AlgWrapper("realmlp", {"epochs": 3}), "nearest is 'n_epochs'"),
        (AlgWrapper("realmlp", {"hidden_sizes": 3}), "list of widths"),
        (AlgWrapper("tabm", {"dropout": 1}), "from 0 to 0.99"),
        (AlgWrapper("rf", device="cuda"), "CPU only"),
    ],
)
def test_bad_parameters_are_refused(bench, wrapper, message):
    bench.add()
    with pytest.raises(InputError, match=message):
        bench.manager("a", wrapper)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("is_mixed", [False, True])
def test_compiled_activations_and_their_gradients_equal_torchs(name, is_mixed):
    generator = torch.Generator().manual_seed(0)
    x = (torch.randn(50, 37, generator=generator) * torch.logspace(-2, 2.5, 37)).requires_grad_()
    mix = torch.rand(37, generator=generator).requires_grad_() if is_mixed else None
    mask = activate("relu", torch.ones(x.shape), None, Dropout(0.3, generator.manual_seed(1)))
    ours = activate(name, x, mix, Dropout(0.3, generator.manual_seed(1)))
    theirs, weights = mask * activate_in_torch(name, x, mix, None), torch.rand(x.shape, generator=generator)
    gradients = [torch.autograd.grad(output, [x, mix][: 1 + is_mixed], weights) for output in (ours, theirs)]
    torch.testing.assert_close((ours, gradients[0]), (theirs, gradients[1]), rtol=1e-4, atol=1e-4)


def test_compiled_waves_equal_torchs():
    x, frequencies, phases = torch.randn(3, 3, 41, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(torch.no_grad()(waves)(x, frequencies, phases), waves(x, frequencies, phases))


@pytest.mark.parametrize("row_weights", [None, torch.linspace(0, 2, 60)], ids=["alike", "weighted"])
@pytest.mark.parametrize("task_type", ["classification", "regression"])
@pytest.mark.parametrize(
    ("name", "embedding"), [("realmlp", "pbld"), ("realmlp", "pl"), ("realmlp", "plr"), ("realmlp-s", "none")]
)
def test_realmlps_gradient_on_a_cpu_equals_autograds(name, embedding, task_type, row_weights):
    rng, is_class, model = np.random.default_rng(0), task_type == "classification", BUILTIN_MODELS[name]({})
    y = rng.integers(3, size=60) if is_class else rng.normal(size=(60, 1)).astype(np.float32)
    infos = {"x_cont": TensorInfo([3]), "x_cat": TensorInfo(cat_sizes=[4, 12, 20])}
    ds = DictDataset(
        {"x_cont": rng.normal(size=(60, 3)), "x_cat": rng.integers([4, 12, 20], size=(60, 3)), "y": y},
        infos | {"y": TensorInfo(cat_sizes=[3]) if is_class else TensorInfo([1])},
    )
    params = {**model.presets[task_type], "hidden_sizes": [19, 7], "num_emb_type": embedding}
    network, inputs = model.build(params, ds, generator := torch.Generator().manual_seed(0))
    weights = FlatAdam(network.groups(), network.betas).weights
    weights += 0.2 * torch.randn(len(weights), generator=generator)
    rows, found = Rows(*map(torch.from_numpy, inputs(ds)), torch.from_numpy(y), row_weights), []
    for way in (type(network), Network):
        network.zero_grad(set_to_none=False)
        way.find_gradient(network, rows, torch.arange(9, 50)[None], Dropout(0.2, generator.manual_seed(1)))
        found.append({name: weights.grad.clone() for name, weights in network.named_parameters() if weights.numel()})
    assert all(gradient.any() for gradient in found[0].values())
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("function", [activate, activate_in_torch])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(function):
    dropout = Dropout(0.15, torch.Generator().manual_seed(0))
    masks = torch.cat([function("relu", torch.ones(50_001, 4), None, dropout) for _ in range(2)], dim=1)
    assert (masks == 0).float().mean(dim=0).tolist() == pytest.approx([0.15] * 8, abs=0.005)
    assert masks.mean().item() == pytest.approx(1, abs=0.005)
    torch.testing.assert_close(torch.cat([masks[1:], masks[:-1]], 1).T.corrcoef(), torch.eye(16), rtol=0, atol=0.02)


def test_the_optimiser_is_adamw_with_the_factor_in_its_decay_too():
    ours, theirs = (torch.nn.Parameter(torch.linspace(-1, 1, 6)) for _ in range(2))
    flat = FlatAdam([Group([ours], factor=6)], (0.9, 0.95))
    reference = torch.optim.AdamW([theirs], 0.01 * 6, (0.9, 0.95), weight_decay=0.02 * 6)
    for step in range(1, 9):
        reference.zero_grad()
        (ours.exp().sum() + theirs.exp().sum()).backward()
        flat.step(step, Rates(0.01, 0.02)), reference.step()
    torch.testing.assert_close(ours, theirs)


def test_the_compiled_optimiser_equals_the_one_for_gpus():
    rng = np.random.default_rng(0)
    state, *rest = (rng.random(shape, np.float32) for shape in ((4, 99), 3, (3, 2)))
    rest.insert(0, np.array([0, 40, 99]))
    step_in_torch(theirs := torch.tensor(state), *rest)
    KERNELS.call("adam_step", state, *rest)
    torch.testing.assert_close(torch.from_numpy(state), theirs)


def test_realmlps_inputs_follow_the_recipe():
    codes = np.c_[[0, 1, 2, 2, 2, 1, 1, 1, 0], np.arange(1, 10)]
    tensors = {"x_cont": np.c_[np.arange(9), [0] * 8 + [4], [7] * 9], "x_cat": codes, "y": np.zeros(9)}
    ds = DictDataset(tensors, {"x_cont": TensorInfo([3]), "x_cat": TensorInfo(cat_sizes=[3, 10]), "y": TensorInfo([1])})
    values, embedded = RobustInputs(ds, 8)(ds)
    scaled = np.c_[(np.arange(9) - 4) / 4, [0] * 8 + [2], [0] * 9, np.array([0, 1, -1])[codes[:, 0]] / 2]
    assert values == pytest.approx(scaled / np.sqrt(1 + (scaled / 3) ** 2))
    assert embedded[:, 0].tolist() == list(range(1, 10))
