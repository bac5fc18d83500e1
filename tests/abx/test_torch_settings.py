"""The caller's torch settings hold for the caller's code, change no score, and stay as they were."""

import json
import threading

import numpy as np
import pandas as pd
import pytest
from abx_helpers import Corpus, cells_of, require

from tab_bench import abx
from tab_bench.abx import abxpy

torch = pytest.importorskip("torch", reason="these settings are torch's")

# With an offset of 3, the three digits of TF32 or bfloat16 reorder many triplets.
CORPUS = Corpus.random(60, dim=64, dtype=np.float32, signal=2)
FRAMES = [frames + 3 for frames in CORPUS.frames]

# In a process of its own, since torch cannot go back once its two ways to set the precision were mixed.
SCORE_UNDER_A_SETTING = """
import json, sys
import numpy as np, torch
from tab_bench import abx

def settings():
    backends = torch.backends
    return [owner.fp32_precision for owner in (backends, backends.cuda.matmul, backends.mkldnn.matmul)]

labels = np.arange(120) % 4
points = np.eye(64)[labels] + np.random.default_rng(0).normal(size=(120, 64)) + 3
items = list(np.repeat(points[:, None], 16, axis=1).astype(np.float32))
task = abx.Task({"label": labels}, "label")
expected = abx.score(task, items, device=sys.argv[1]).error_rate
found = []
for setting in sys.argv[2:]:
    exec(setting)
    before = settings()
    found.append([abx.score(task, items, device=sys.argv[1]).error_rate == expected, settings() == before])
print(json.dumps(found))
"""


@pytest.mark.parametrize("device", ["torch-cpu", "cuda"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("distance", ["angular", "euclidean"])
def test_autocast_changes_no_score(distance, dtype, device):
    require(device)
    task = abx.Task(CORPUS.labels, "phone")
    expected = abx.score(task, FRAMES, distance=distance, device=device)
    kind = device.removeprefix("torch-")
    with torch.autocast(kind, dtype):
        found = abx.score(task, FRAMES, distance=distance, device=device)
        assert torch.is_autocast_enabled(kind)
    assert cells_of(found) == cells_of(expected)
    assert found.error_rate == pytest.approx(abx.score(task, FRAMES, distance=distance).error_rate, abs=1e-4)


@pytest.mark.parametrize("device", ["torch-cpu", "cuda"])
def test_the_precision_of_products_changes_no_score_and_is_kept(bench, device):
    require(device)
    settings = [
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.set_float32_matmul_precision('medium')",
        "torch.set_float32_matmul_precision('highest'); torch.backends.cuda.matmul.fp32_precision = 'tf32'",
        "torch.backends.mkldnn.matmul.fp32_precision = 'bf16'",
        "torch.backends.fp32_precision = 'tf32'",
    ]
    output, errors = bench.start("-c", SCORE_UNDER_A_SETTING, device, *settings).communicate()
    assert output, errors
    assert json.loads(output) == [[True, True]] * len(settings)


def modes():
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")


def many_files(n_speakers):
    """Four files of one item for each speaker, in enough dimensions that many speakers are scored in several parts."""
    numbers = np.arange(4 * n_speakers)
    items = {"#file": [f"f{i}" for i in numbers], "onset": 0, "offset": 1, "#phone": numbers % 2}
    return pd.DataFrame(items | {"speaker": numbers // 4})


@pytest.mark.parametrize("n_speakers", [3, 100], ids=["one part", "many parts"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_feature_function_runs_in_the_callers_modes(mode, n_speakers):
    seen = set()

    def features(name):
        seen.add((threading.get_ident(), modes()))
        return torch.ones(1, 16384)

    with mode():
        abx.score(abx.Task(many_files(n_speakers), "phone", "speaker"), features, frequency=1, threads=2)
        assert seen == {(threading.get_ident(), modes())}


def test_a_function_for_times_or_for_the_abxpy_step_runs_under_no_grad(tmp_path):
    items, seen = many_files(3), set()

    def half_a_second(name):
        seen.add(torch.is_grad_enabled())
        return np.full((1, 1), 0.5)

    items.to_csv(tmp_path / "data.item", sep=" ", index=False)
    abxpy.Task(tmp_path / "data.item", "phone").generate_triplets(tmp_path / "data.abx")
    with torch.no_grad():
        frames = dict.fromkeys(items["#file"], np.ones((1, 2)))
        abx.score(abx.Task(items, "phone"), frames, times=half_a_second, threads=2)
        files = tmp_path / "data.abx", tmp_path / "data.distance"
        abxpy.compute_distances(half_a_second, None, *files, normalized=True, n_cpu=2, frequency=1)
    assert seen == {False}
