"""`tab-bench abx`, its intervals and its confusions."""

import math
import sys
import xml.etree.ElementTree as ET

import abx_coverage
import numpy as np
import pandas as pd
import pytest
from abx_helpers import Corpus
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from tab_bench import InputError, abx, jackknife

SCORE = ("abx", "score", "data.item", "feats", "--frequency", "100")
CORPUS = Corpus.random(150, n_values=(4, 5, 2, 2), signal=1)


@pytest.fixture
def corpus(bench):
    return CORPUS.write(bench.folder)


def scored(corpus=CORPUS, frames=None, keep=lambda row: True, **roles):
    kept = [i for i, row in enumerate(corpus.rows) if keep(row)]
    task = abx.Task(corpus.labels.iloc[kept], "phone", **roles or {"across": "speaker"})
    return abx.score(task, [(frames or corpus.frames)[i] for i in kept])


def test_score_prints_the_error_and_writes_tables_and_a_heat_map(bench, corpus):
    files = ("--cells", "c.csv", "--confusions", "out/pairs.csv", "--heat-map", "map.png")
    found, result = bench.json(*SCORE, "--on", "phone", "--across", "speaker", *files), scored()
    assert [found[key] for key in ("error_rate", "n_cells", "n_triplets")] == [
        result.error_rate,
        result.n_cells,
        result.n_triplets,
    ]
    assert (found["interval"]["low"], found["interval"]["high"]) == result.interval()
    pd.testing.assert_frame_equal(pd.read_csv(bench.folder / "c.csv"), result.cells())
    pd.testing.assert_frame_equal(pd.read_csv(bench.folder / "out/pairs.csv"), result.confusions())
    assert (bench.folder / "map.png").read_bytes().startswith(b"\x89PNG")
    assert not bench.store.exists()


@pytest.mark.parametrize(
    ("flags", "roles"),
    [
        ((), {"by": ["context", "speaker"], "levels": ["context", "speaker"]}),
        (("--speaker", "across", "--context", "any"), {"across": "speaker", "levels": ["speaker"]}),
        (
            ("--on", "phone", "--by", "speed", "context", "--levels", "speed,context"),
            {"by": ["speed", "context"], "levels": [("speed", "context")]},
        ),
        (("--on", "phone", "--by", "speed", "--weighted"), {"by": "speed", "weighted": True}),
    ],
)
def test_conditions_and_levels(bench, corpus, flags, roles):
    assert bench.json(*SCORE, *flags)["error_rate"] == pytest.approx(scored(**roles).error_rate, abs=1e-15)


def test_the_seed_repeats_in_a_new_process_and_is_reported(bench, corpus):
    first, again, other = (bench.json(*SCORE, "--max-size-group", "2", "--seed", seed) for seed in (0, 0, 1))
    assert first == again
    assert (other["settings"]["seed"], other["n_cells"]) == (1, first["n_cells"])
    assert other["error_rate"] != first["error_rate"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--on", "phoen"), "The nearest is 'phone'"),
        (("--on", "phone", "--speaker", "across"), "do not go with --on"),
        (("--on", "phone", "--by", "phone"), "named twice"),
        (("--on", "phone", "--levels", "speed"), "by or across"),
        (("--frequency", "400"), "line"),
        (("--heat-map", "map.gif"), ".png"),
        (("--cells", "data.item"), "data.item"),
        (("--constraint", "speed_a !="), "no Python expression"),
        (("--device", "cuda:999"), "cuda:999"),
    ],
)
def test_bad_input_gets_one_line(bench, corpus, flags, message):
    assert message in bench.refused(*SCORE, *flags)


def test_compare_and_pack(bench, corpus):
    noisy = Corpus(
        CORPUS.rows, [f + np.random.default_rng(i).normal(0, 3, f.shape) for i, f in enumerate(CORPUS.frames)]
    )
    noisy.write(bench.folder, "noisy")
    assert bench.json("abx", "pack", "feats", "clean.h5f", "--frequency", "100")["n_files"] == 3
    command = ("abx", "compare", "data.item", "data.features", "clean.h5f", "--on", "phone", "--across", "speaker")
    found, expected = bench.json(*command), abx.compare(scored(noisy), scored())
    assert (found["low"], found["high"], found["p_value"]) == (expected.low, expected.high, expected.p_value)
    done = bench.cli(*command)
    assert "Better: clean.h5f" in done.stdout
    assert done.stderr.count("only 5 values of speaker") == 1


@pytest.mark.parametrize(
    "roles", [{"across": "speaker"}, {"by": ["context", "speaker"], "levels": ["context", "speaker"]}]
)
def test_intervals_are_the_jackknife_over_speakers(roles):
    other = [frames[:, 3:] for frames in CORPUS.frames]  # without the signal of most phones
    without = np.array(
        [
            [scored(frames=variant, keep=lambda row, s=s: row["speaker"] != s, **roles).error_rate for s in "stuvw"]
            for variant in (None, other)
        ]
    )
    first, second = scored(**roles), scored(frames=other, **roles)
    rate, t = first.error_rate, stats.t(4).ppf(0.95)

    def reaches(left_out):
        extra = stats.skew(-left_out, bias=False) / (6 * 5**0.5) * (2 * t**2 + 1)
        return 2 * left_out.std() * np.array([-t + min(0, extra), t + max(0, extra)])

    logits = [math.log(p / (1 - p) * (1 - rate) / rate) for p in first.interval(confidence=0.9)]
    assert logits == pytest.approx(reaches(without[0]) / (rate * (1 - rate)))
    found = abx.compare(second, first, confidence=0.9)
    assert found.low > 0
    left_out = without[1] - without[0]
    least_reach = 2 * left_out.std() * (t + 3 / (6 * 5**0.5) * (2 * t**2 + 1))  # for a skewness of 3
    below, above = reaches(left_out)
    assert [found.low, found.high] == pytest.approx(found.difference + np.array([below, max(above, least_reach)]))


STEPS = st.lists(st.integers(-50, 50), min_size=2, max_size=12, unique=True)


@given(st.floats(-0.2, 0.2), STEPS)
def test_the_p_value_is_where_the_interval_reaches_zero(difference, steps):
    left_out = [difference + step / 1000 for step in steps]
    p_value = jackknife.difference_test(difference, left_out, 0.95)[2]
    assume(1e-6 < p_value < 0.99)
    assert min(map(abs, jackknife.difference_test(difference, left_out, 1 - p_value)[:2])) < 1e-6
    for level in (0.99 * p_value, 1.01 * p_value):
        low, high, _ = jackknife.difference_test(difference, left_out, 1 - level)
        assert (low > 0 or high < 0) == (p_value < level)


@given(st.floats(-0.2, 0.2) | st.just(0.0), STEPS)
def test_swapping_the_features_mirrors_the_interval(difference, steps):
    left_out = difference + np.array(steps) / 1000
    low, high, p_value = jackknife.difference_test(difference, left_out.tolist(), 0.95)
    assert jackknife.difference_test(-difference, (-left_out).tolist(), 0.95) == pytest.approx((-high, -low, p_value))


def test_intervals_hold_the_truth_with_six_speakers():
    rng = np.random.default_rng(0)
    below, above = abx_coverage.misses([abx_coverage.one_corpus("within", 6, rng) for _ in range(400)])
    error_rate, *differences = 1 - below - above
    assert 0.92 < error_rate < 0.98
    assert 0.94 <= np.mean(differences) < 0.98
    assert min(differences) > 0.93


def test_features_without_any_error_get_no_interval_of_zero_width():
    speaker, phone, _ = np.indices((4, 3, 2)).reshape(3, -1)
    result = abx.score(abx.Task({"phone": phone, "speaker": speaker}, "phone", "speaker"), np.eye(3)[phone])
    assert result.error_rate == 0
    assert np.isnan(result.interval()).all()


def test_too_few_speakers_and_unpaired_results():
    with pytest.warns(UserWarning, match="too few"):
        assert np.isnan(scored(keep=lambda row: row["speaker"] in "st").interval()).all()
    with pytest.raises(InputError, match="--resample"):
        scored(by="speed").interval()
    assert not np.isnan(scored(by="speed").interval("speed")).any()
    with pytest.raises(InputError, match="different tasks"):
        abx.compare(scored(), scored(keep=lambda row: row["speed"] == "fast"))


def test_confusions_put_the_closest_pair_first_and_labels_stay_text(tmp_path):
    labels = ["=1+1", "$x^$", "<b>", "far"]
    points = np.repeat([0, 0.5, 5, 50], 20)[:, None] + np.random.default_rng(0).normal(size=(80, 1))
    result = abx.score(abx.Task({"word": np.repeat(labels, 20)}, "word"), points, distance="euclidean")
    worst, cells = result.most_confused(1)[0], result.cells().set_index(["word", "word_b"])["score"]
    assert worst == (
        "$x^$",
        "=1+1",
        pytest.approx((cells["$x^$", "=1+1"] + cells["=1+1", "$x^$"]) / 2),
        2 * 20 * 19 * 20,
    )
    result.write_confusions(tmp_path / "pairs.csv")
    assert pd.read_csv(tmp_path / "pairs.csv")["second"][0] == "'=1+1"
    result.plot_confusions(tmp_path / "map.svg")
    assert ET.parse(tmp_path / "map.svg").getroot().tag.endswith("svg")


def test_scoring_needs_no_torch_and_no_folder_to_write_to(bench):
    Corpus.random(9, longest=1, n_values=(2, 1, 1, 1)).write(bench.folder)
    bench.write("torch.py", "raise ModuleNotFoundError(name='torch')")
    done = bench.cli(*SCORE, "--no-interval", env={"PYTHONPATH": ".", "NUMBA_CACHE_DIR": "data.item/cache"})
    assert done.stdout == bench.cli(*SCORE, "--no-interval").stdout
    assert done.stderr.count("Compiling ABX kernels") == 1
    assert "every run compiles" in done.stderr
    assert "[nn]" in bench.refused(*SCORE, "--device", "cuda", env={"PYTHONPATH": "."})


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_memory_does_not_grow_with_the_triplets(bench):
    script = """
        import re, sys, numpy as np
        from tab_bench import abx
        n = int(sys.argv[1])
        points = np.random.default_rng(0).random((n, 3), np.float32)
        result = abx.score(abx.Task({"on": np.arange(n) % 2}, "on"), points, threads=1)
        print(result.n_triplets, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    bench.write("peak.py", script)
    _, (few, low), (many, high) = (
        map(int, bench.python("peak.py", n).stdout.split()) for n in (900, 8500, 13600)
    )  # the first compiles
    assert many > 4 * few
    assert high < 1.1 * low
