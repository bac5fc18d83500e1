"""Direct scoring against the slow, obvious implementation."""

import abx_oracle as oracle
import numpy as np
import pytest
from abx_helpers import Corpus, assert_same_cells, cells_of, require
from hypothesis import assume, given
from hypothesis import strategies as st

from tab_bench import abx

CONDITIONS = [
    ((), ()),
    (("speaker",), ()),
    ((), ("speaker",)),
    (("context",), ("speaker",)),
    (("context", "speed"), ()),
    ((), ("speaker", "context")),
]
# The distance, the kind of frames, and their dtype.
SETUPS = [
    ("angular", "normal", np.float64),
    ("angular", "ties", np.float32),
    ("angular", "ties", np.float64),
    ("euclidean", "normal", np.float64),
    ("kl_symmetric", "probabilities", np.float64),
    ("identical", "units", np.int16),
    ("levenshtein", "units", np.int64),
    ("levenshtein", "ties", np.float32),
]


def check(corpus, distance, by=(), across=(), **options):
    expected = oracle.cells(corpus.rows, corpus.lists, oracle.direct_distance(distance), "phone", by, across)
    result = abx.score(
        abx.Task(corpus.table, "phone", by, across), corpus.files, frequency=100, distance=distance, **options
    )
    assert_same_cells(cells_of(result), expected)
    assert (result.n_cells, result.n_triplets) == (len(expected), sum(size for _, size in expected.values()))
    return result, expected


@pytest.mark.parametrize(("distance", "kind", "dtype"), SETUPS)
@given(
    st.integers(0, 10**6),
    st.integers(3, 24),
    st.sampled_from([3, 7, 8, 17]),
    st.integers(1, 11),
    st.sampled_from(CONDITIONS),
)
def test_every_cell_matches(distance, kind, dtype, seed, n, dim, longest, conditions):
    corpus = Corpus.random(n, seed, dim, longest, kind, dtype)
    assume(any(oracle.triplets(corpus.rows, "phone", *conditions)))
    check(corpus, distance, *conditions, threads=1)


@pytest.mark.parametrize("device", ["cpu", "torch-cpu", "cuda"])
@pytest.mark.parametrize(("distance", "kind", "dtype"), SETUPS)
@pytest.mark.parametrize("across", [(), ("speaker",)])
def test_large_blocks_match_on_each_device(distance, kind, dtype, across, device):
    require(device)
    check(
        Corpus.random(70, 1, 9, 5, kind, dtype, n_values=(3, 2, 1, 1)), distance, (), across, device=device, threads=2
    )


@pytest.mark.parametrize("across", [(), ("speaker",)])
def test_groups_of_many_hundred_items_are_counted_right(across):
    rng = np.random.default_rng(0)
    labels = {"phone": rng.integers(2, size=1800), "speaker": rng.integers(2, size=1800)}
    points = rng.integers(40, size=1800) + 10.0 * labels["phone"]
    found = cells_of(abx.score(abx.Task(labels, "phone", across=across), points[:, None], distance="euclidean"))
    assert len(found) == 2 + 2 * len(across)
    for key, (error, size) in found.items():
        sides = [labels["speaker"] == key[i] if across else True for i in (1, -1)]
        is_a = labels["phone"] == key[0]
        a, b, x = (np.flatnonzero(mask) for mask in (is_a & sides[0], ~is_a & sides[0], is_a & sides[1]))
        halves = 0
        for third in x:
            to_a, to_b = (
                np.bincount(abs(points[side] - points[third]).astype(int), minlength=50) for side in (a[a != third], b)
            )
            halves += to_a @ (2 * to_b.cumsum() - to_b)
        assert size == (len(a) - (not across)) * len(b) * len(x)
        assert error == halves / (2 * size)


@pytest.mark.parametrize(
    "levels", [[["context"], ["speaker"]], [["speaker"], ["context"]], [["context", "speaker"]], [["speaker"]], []]
)
def test_levels_are_averaged_in_turn(levels):
    corpus = Corpus.random(45)
    result, expected = check(corpus, "angular", ("context",), ("speaker",))
    wanted = pytest.approx(oracle.collapse(expected, "phone", ["context"], ["speaker"], levels), abs=1e-12)
    assert result.collapse(levels) == wanted
    assert result.details(levels)["score"].mean() == wanted
    assert (
        abx.score(abx.Task(corpus.labels, "phone", "context", "speaker", levels=levels), corpus.frames).error_rate
        == wanted
    )
    assert result.collapse(weighted=True) == pytest.approx(sum(e * n for e, n in expected.values()) / result.n_triplets)


@pytest.mark.parametrize(
    ("options", "allows"),
    [
        ({"constraints": "speed_a != speed_x"}, lambda a, b, x: a["speed"] != x["speed"]),
        (
            {"constraints": ["(speed_b == 'fast') | (phone_a == 'e')", lambda speaker_x: speaker_x != "s"]},
            lambda a, b, x: (b["speed"] == "fast" or a["phone"] == "e") and x["speaker"] != "s",
        ),
        ({"all_different": "speaker"}, lambda a, b, x: len({a["speaker"], b["speaker"], x["speaker"]}) == 3),
    ],
)
@pytest.mark.parametrize("conditions", [(("context",), ()), ((), ("context",))])
def test_constraints_mask_triplets(options, allows, conditions):
    corpus = Corpus.random(40, kind="ties")
    expected = oracle.cells(corpus.rows, corpus.lists, oracle.direct_distance("angular"), "phone", *conditions, allows)
    result = abx.score(abx.Task(corpus.labels, "phone", *conditions, **options), corpus.frames)
    assert_same_cells(cells_of(result), expected)
    assert result.error_rate == pytest.approx(np.mean([error for error, _ in expected.values()]))


def test_a_cell_that_constraints_empty_has_no_score():
    corpus = Corpus.random()
    cells = abx.score(abx.Task(corpus.labels, "phone", constraints="phone_b != 'a'"), corpus.frames).cells()
    assert list(cells["score"].isna()) == list(cells["size"] == 0) == list(cells["phone_b"] == "a")


@pytest.mark.parametrize(("pooling", "window"), [("mean", np.ones), ("hamming", np.hamming)])
def test_pooling_averages_the_raw_frames(pooling, window):
    corpus = Corpus.random()
    pooled = [[np.average(frames, 0, window(len(frames))).tolist()] for frames in corpus.frames]
    result = abx.score(abx.Task(corpus.table, "phone"), corpus.files, frequency=100, pooling=pooling)
    assert_same_cells(cells_of(result), oracle.cells(corpus.rows, pooled, oracle.direct_distance("angular"), "phone"))


def test_own_distances_give_a_number_or_a_matrix_for_dtw():
    corpus = Corpus.random(20)
    task = abx.Task(corpus.labels, "phone", across="speaker")
    result = abx.score(task, corpus.frames, distance=lambda x, other: np.linalg.norm(x[:, None] - other, axis=2))
    assert_same_cells(cells_of(result), cells_of(abx.score(task, corpus.frames, distance="euclidean")))
    expected = oracle.cells(
        corpus.rows, corpus.lists, lambda other, x: abs(x[0][0] - other[-1][1]), "phone", (), ["speaker"]
    )
    assert_same_cells(
        cells_of(abx.score(task, corpus.frames, distance=lambda x, other: abs(x[0, 0] - other[-1, 1]))), expected
    )


@pytest.mark.parametrize("conditions", CONDITIONS[1:4])
def test_neither_threads_nor_frames_on_the_disk_change_a_result(conditions):
    corpus = Corpus.random(500, dim=39, longest=12, dtype=np.float32, n_values=(5, 6, 3, 2))
    task = abx.Task(corpus.table, "phone", *conditions)
    options = [{"threads": 1}, {"threads": 2}, {"threads": 8}, {"threads": 3, "max_memory": "40kB"}, {"max_memory": 1}]
    first, *others = (cells_of(abx.score(task, corpus.files, frequency=100, **option)) for option in options)
    assert all(other == first for other in others)


def test_subsampling_caps_the_cells_and_follows_its_seed():
    corpus = Corpus.random(200, n_values=(3, 6, 1, 1))

    def cells(seed):
        task = abx.Task(corpus.labels, "phone", across="speaker", max_size_group=3, max_x_across=2, seed=seed)
        return abx.score(task, corpus.frames).cells()

    assert set(cells(0)["size"]) == {27}
    assert set(cells(0).groupby(["phone", "speaker", "phone_b"]).size()) == {2}
    assert cells(0).equals(cells(0))
    assert not cells(0).equals(cells(1))
    within = abx.score(abx.Task(corpus.labels, "phone", "speaker", max_size_group=3), corpus.frames)
    assert set(within.cells()["size"]) == {3 * 2 * 3}


@pytest.mark.parametrize(
    ("b", "error"),
    [([1, 2], 0.5), ([3, 6], 0.5), ([-1, -2], 0), ([0, 0], 0)],
    ids=["equal", "scaled", "opposite", "zero"],
)
def test_items_of_one_frame(b, error):
    result = abx.score(abx.Task({"phone": ["a", "a", "b"]}, "phone"), np.array([[1, 2], [1, 2], b], np.float32))
    assert cells_of(result) == {("a", "b"): (error, 2)}
