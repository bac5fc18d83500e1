"""Features under offsets and scales get the answer that float64 gives."""

from functools import cache

import abx_oracle as oracle
import numpy as np
import pytest
from abx_helpers import Corpus, assert_same_cells, cells_of, four_steps, require
from scipy.spatial.distance import cdist
from scipy.special import softmax

from tab_bench import abx
from tab_bench.abx import abxpy

DEVICES = ["cpu", "torch-cpu", "cuda"]
FRAME_DISTANCES = oracle.FRAME_DISTANCES | {"angular": oracle.angular_by_chords}
OFFSETS = {"s": 3000, "t": 0}  # by speaker
# The distance, the dtype, and what is done to an item's frames.
CASES = {
    "offset": ("angular", np.float32, lambda x, row: x + 3000),
    "huge offset": ("angular", np.float32, lambda x, row: x + 1e6),
    "offset in one column": ("angular", np.float32, lambda x, row: x + 1e5 * np.eye(x.shape[1])[-1]),
    "offset of one speaker": ("angular", np.float32, lambda x, row: x + OFFSETS[row["speaker"]]),
    "offset in float64": ("angular", np.float64, lambda x, row: x + 1e9),
    "offset in int16": ("angular", np.int16, lambda x, row: 10 * x + 30_000),
    "tiny angular": ("angular", np.float32, lambda x, row: (x + 3000) * 1e-30),
    "large angular": ("angular", np.float32, lambda x, row: (x + 3000) * 1e30),
    "euclidean offset": ("euclidean", np.float32, lambda x, row: x + 1e4),
    "tiny euclidean": ("euclidean", np.float32, lambda x, row: x * 1e-25),
    "saturated KL": ("kl_symmetric", np.float32, lambda x, row: softmax(x + 40 * np.eye(x.shape[1])[0], axis=1)),
    "flat KL": ("kl_symmetric", np.float32, lambda x, row: softmax(x * 1e-6, axis=1)),
    "tiny identical": ("identical", np.float32, lambda x, row: (x[:, :1] > 0.5) * 1e-30),
}


def changed(change, dtype, n=48, dim=15):
    corpus = Corpus.random(n, dim=dim, longest=5, n_values=(3, 2, 2, 2), signal=1)
    frames = [change(x, row).astype(dtype) for x, row in zip(corpus.frames, corpus.rows, strict=True)]
    return Corpus(corpus.rows, frames)


def by_dtw(distance):
    return lambda other, x: oracle.dtw(x, other, FRAME_DISTANCES[distance])


@cache
def expected_cells(case, by):
    distance, dtype, change = CASES[case]
    corpus = changed(change, dtype)
    return oracle.cells(corpus.rows, corpus.lists, by_dtw(distance), "phone", by)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("by", [("speaker",), ("speaker", "context")], ids=["large blocks", "small blocks"])
@pytest.mark.parametrize("case", CASES)
def test_every_cell_has_the_float64_error(case, by, device):
    require(device)
    distance, dtype, change = CASES[case]
    corpus = changed(change, dtype)
    result = abx.score(abx.Task(corpus.labels, "phone", by), corpus.frames, distance=distance, device=device)
    assert_same_cells(cells_of(result), expected_cells(case, by))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("offset", [10, 30, 100, 3000, -1e6])
def test_four_classes_in_64_dimensions_under_an_offset(offset, device):
    require(device)
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(4), 30)
    points = (0.5 * rng.normal(size=(4, 64))[labels] + rng.normal(size=(120, 64)) + offset).astype(np.float32)
    directions = points / np.linalg.norm(points.astype(np.float64), axis=1, keepdims=True)
    chords = cdist(directions, directions)
    errors = []
    for x, label in enumerate(labels):
        is_a = (labels == label) & (np.arange(120) != x)
        errors.append((chords[x, is_a, None] > chords[x, labels != label]).mean())
    found = abx.score(abx.Task({"label": labels}, "label"), points, device=device).error_rate
    assert found == pytest.approx(np.mean(errors), abs=5e-5)
    assert found < 0.2


@pytest.mark.parametrize("device", DEVICES)
def test_frames_that_are_nearly_opposite(device):
    require(device)
    corpus = changed(lambda x, row: x[:1] + (1000 if row["speaker"] == "s" else -1000), np.float32)
    expected = oracle.cells(corpus.rows, corpus.lists, by_dtw("angular"), "phone", (), ["speaker"])
    result = abx.score(abx.Task(corpus.labels, "phone", across="speaker"), corpus.frames, device=device)
    # The distances are near 1, where float32 ties a few of them.
    assert result.error_rate == pytest.approx(np.mean([error for error, _ in expected.values()]), abs=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("distance", ["angular", "euclidean"])
@pytest.mark.parametrize(("pooling", "window"), [("mean", np.ones), ("hamming", np.hamming)])
def test_pooled_frames_under_an_offset(pooling, window, distance, device):
    require(device)
    corpus = changed(lambda x, row: x + 1e5, np.float32)
    means = [[np.average(frames, 0, window(len(frames))).tolist()] for frames in corpus.lists]
    task = abx.Task(corpus.labels, "phone")
    result = abx.score(task, corpus.frames, distance=distance, pooling=pooling, device=device)
    expected = oracle.cells(corpus.rows, means, by_dtw(distance), "phone")
    assert_same_cells(cells_of(result), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", ["offset", "offset in float64", "tiny euclidean", "saturated KL"])
@pytest.mark.parametrize("n", [6, 40])
def test_copies_of_a_close_item_tie(n, case, device):
    require(device)
    distance, dtype, change = CASES[case]
    corpus = changed(lambda x, row: change(x[:1], row), dtype, n)
    # B is a copy of A under the other label.
    task = abx.Task({"on": [0] * n + [1] * n, "copy_of": [*range(n)] * 2}, "on", constraints="copy_of_b == copy_of_a")
    result = abx.score(task, corpus.frames * 2, distance=distance, device=device)
    assert result.error_rate == 0.5


def test_neither_threads_nor_the_disk_change_a_result_under_an_offset():
    corpus = changed(lambda x, row: x + 45, np.float32, n=200)  # about half of all pairs of frames are close
    task = abx.Task(corpus.table, "phone", "speaker")
    alone = abx.score(task, corpus.files, frequency=100, threads=1)
    shared = abx.score(task, corpus.files, frequency=100, threads=3, max_memory="20kB")
    assert cells_of(shared) == cells_of(alone)


def own_cosine(first, x, normalized):
    return abxpy.dtw(first, x, abxpy.cosine_distance, normalized)


@pytest.mark.parametrize("distance", [None, own_cosine], ids=["built in", "own"])
@pytest.mark.parametrize("case", ["offset", "offset in float64"])
def test_the_four_commands_under_an_offset(tmp_path, case, distance):
    _, dtype, change = CASES[case]
    corpus = changed(change, dtype, n=24).write(tmp_path)
    expected = oracle.cells(corpus.rows, corpus.lists, by_dtw("angular"), "phone")
    rows = four_steps(tmp_path, "phone", distance=distance)
    found = {(row.phone_1, row.phone_2): (1 - float(row.score), int(row.n)) for row in rows.itertuples()}
    assert_same_cells(found, expected)
