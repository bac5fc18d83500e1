"""ABXpy's four steps: against the oracle, on what ABXpy gets wrong, and on files that do not belong together."""

import ast
import signal
import sys
import time
from pathlib import Path

import abx_oracle as oracle
import h5py
import numpy as np
import pytest
from abx_helpers import Corpus, assert_same_cells, four_steps, read_analysis
from helpers import snapshot
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tab_bench import InputError
from tab_bench.abx import abxpy


def as_cells(table, by=(), across=(), extra=()):
    """Return the CSV in the oracle's form."""
    found = {}
    for row in table.to_dict("records"):
        block = ast.literal_eval(row["by"]) if len(by) > 1 else [row["by"]][: len(by)]
        first, second = ([row[f"{name}_{side}"] for name in ("phone", *across)] for side in (1, 2))
        key = (first[0], *block, *first[1:], *second, *(row[name] for name in extra))
        assert key not in found
        found[key] = (1 - float(row["score"]), int(row["n"]))
    return found


def expected(corpus, by=(), across=(), distance=oracle.abxpy_distance, **options):
    return oracle.cells(corpus.rows, corpus.lists, distance, "phone", by, across, **options)


@pytest.fixture
def corpus(tmp_path):
    return Corpus.random(36).write(tmp_path)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    kind=st.sampled_from(["normal", "ties"]),
    by=st.sampled_from([(), ("context",), ("context", "speed")]),
    across=st.sampled_from([(), ("speaker",)]),
    normalized=st.booleans(),
    layout=st.sampled_from(["flat", "per-block"]),
)
def test_every_cell_matches(tmp_path_factory, seed, kind, by, across, normalized, layout):
    corpus, folder = Corpus.random(22, seed, kind=kind), tmp_path_factory.mktemp("steps")
    wanted = expected(corpus, by, across, lambda other, x: oracle.abxpy_distance(other, x, normalized))
    assume(wanted)
    corpus.write(folder)
    table = four_steps(folder, "phone", by=by, across=across, normalized=normalized, generate={"layout": layout})
    assert_same_cells(as_cells(table, by, across), wanted)


@pytest.mark.parametrize(
    ("filters", "allows"),
    [
        ("[a == b for a, b in zip(speed_A, speed_B)]", lambda a, b, x: a["speed"] == b["speed"]),
        ("[s == 'fast' for s in speed]", lambda a, b, x: a["speed"] == b["speed"] == x["speed"] == "fast"),
        ("[c != 'b' for c in context]", lambda a, b, x: a["context"] != "b"),
        (
            ["import numpy as np\nnp.array(phone_2) != 'a'", lambda speaker_2: [s != "t" for s in speaker_2]],
            lambda a, b, x: b["phone"] != "a" and x["speaker"] != "t",
        ),
        ("rule.py", lambda a, b, x: x["speed"] == "slow"),
    ],
)
def test_filters(tmp_path, corpus, monkeypatch, filters, allows):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rule.py").write_text("def slow(s):\n    return s == 'slow'\n\n[slow(s) for s in speed_X]\n")
    roles = {"by": ["context"], "across": ["speaker"]}
    wanted = expected(corpus, **roles, allows=allows)
    assert_same_cells(as_cells(four_steps(tmp_path, "phone", filters=filters, **roles), **roles), wanted)
    stats = abxpy.Task(tmp_path / "data.item", "phone", filters=filters, **roles).stats
    assert stats["nb_triplets"] == sum(size for _, size in wanted.values())


def test_regressors_by_name_and_as_code(tmp_path, corpus):
    regressors = ["speed_A", "context_B", "speed_X", "[a + x for a, x in zip(context_A, context_X)]"]
    table = four_steps(tmp_path, "phone", across="speaker", regressors=regressors)
    assert_same_cells(
        as_cells(table, (), ["speaker"], [*regressors[:3], "regressor_1"]),
        expected(
            corpus,
            (),
            ["speaker"],
            extra=lambda a, b, x: (a["speed"], b["context"], x["speed"], a["context"] + x["context"]),
        ),
    )


@pytest.mark.parametrize("regressors", [[], ["speed_X"]])
def test_a_threshold_keeps_that_many_real_triplets_of_each_cell(tmp_path, regressors):
    corpus = Corpus.random(66, n_values=(2, 2, 1, 2)).write(tmp_path)

    def drawn(name, **generate):
        table = four_steps(tmp_path, "phone", name=name, across="speaker", regressors=regressors, generate=generate)
        with h5py.File(tmp_path / f"{name}.abx") as file:
            return table["n"].astype(int).tolist(), set(map(tuple, file["triplets/data"][()].tolist()))

    sizes, triplets = drawn("first", threshold=3, seed=1)
    assert sizes == [3] * len(drawn("all")[0])
    assert len(triplets) == sum(sizes)
    assert triplets < set(oracle.triplets(corpus.rows, "phone", (), ["speaker"]))
    assert drawn("again", threshold=3, seed=1)[1] == triplets != drawn("other", threshold=3, seed=2)[1]
    assert drawn("high", threshold=10**6) == drawn("none")


def test_high_item_numbers_in_a_task_of_few_triplets(tmp_path):
    corpus = Corpus.random(300)
    for i, row in enumerate(corpus.rows):
        row["speaker"] = str(i) if i < 297 else "last"
        row["phone"] = f"own{i}" if i < 296 else "aaab"[i - 296]
    corpus.write(tmp_path)
    table = four_steps(tmp_path, "phone", across="speaker")
    assert_same_cells(as_cells(table, (), ["speaker"]), expected(corpus, (), ["speaker"]))


@pytest.mark.parametrize("layout", ["flat", "per-block"])
def test_odd_labels_file_names_and_side_tables(tmp_path, layout):
    corpus = Corpus.random(60, n_values=(3, 2, 3, 1))
    names = {"a": "NA", "e": "ʃ", "i": "ɔ̃", "b": "a/b", "d": ".", "g": "a%2Fb"}
    corpus.rows = [{key: names.get(value, value) for key, value in row.items()} for row in corpus.rows]
    (tmp_path / "data.item").write_text(corpus.text.replace("\nf", "\n00"))
    (tmp_path / "data.speaker").write_text("speaker accent\ns s\nt t\n")
    features = {name.replace("f", "00"): frames for name, frames in corpus.files.items()}
    task = abxpy.Task(tmp_path / "data.item", "phone", "accent", "context").generate_triplets(layout=layout)
    distances = abxpy.compute_distances(features, None, task, tmp_path / "d.distance", normalized=True, frequency=100)
    table = read_analysis(abxpy.analyze(task, abxpy.score(task, distances), tmp_path / "d.csv"))
    assert_same_cells(as_cells(table, ["context"], ["accent"]), expected(corpus, ["context"], ["speaker"]))


def test_the_programs_with_their_defaults(bench):
    corpus = Corpus.random(kind="units", dtype=float).write(bench.folder)
    n_triplets = len(list(oracle.triplets(corpus.rows, "phone", ["context"])))
    counted = bench.program("abx-task", "data.item", "-o", "phone", "-b", "context", "--stats-only")
    assert f"nb_triplets: {n_triplets}\n" in counted.stdout
    assert not (bench.folder / "data.abx").exists()
    bench.program("abx-task", "data.item", "-o", "phone", "-b", "context")
    bench.program("abx-distance", "data.features", "data.abx", "data.distance", "-d", "levenshtein", "-n", "1")
    bench.program("abx-score", "data.abx", "data.distance")
    assert "warning" in bench.program("abx-score", "data.abx", "data.distance", "data.score").stderr  # overwrites
    bench.program("abx-analyze", "data.score", "data.abx", "data.csv")
    found = as_cells(read_analysis(bench.folder / "data.csv"), ["context"])
    assert_same_cells(found, expected(corpus, ["context"], distance=oracle.levenshtein))
    for command in (
        ["abx-task", "data.item", "-o", "phoen"],
        ["abx-distance", "data.features", "data.abx", "out"],
        ["abx-distance", "data.features", "data.abx", "data.abx", "-n", "1"],
        ["abx-score", "data.distance", "data.abx", "out"],
        ["abx-analyze", "data.abx", "data.score", "out"],
    ):
        before, done = snapshot(bench.folder), bench.program(*command, code=2)
        assert (len(done.stderr.splitlines()), snapshot(bench.folder)) == (1, before), done.stderr


def distances_in(path):
    with h5py.File(path) as file:
        assert file.attrs["done"]
        return file["distances/data"][:, 0]


def test_jobs_and_own_distances_change_nothing(bench):
    Corpus.random(40, n_values=(3, 2, 3, 1)).write(bench.folder)
    bench.write(
        "code/mine.py",
        """
        from tab_bench.abx.abxpy import cosine_distance, dtw

        def distance(x, y, normalized):
            return dtw(x, y, cosine_distance, normalized)
        """,
    )
    first, *others = (four_steps(bench.folder, "phone", name=f"j{n}", by="context", n_cpu=n) for n in (1, 2, 8))
    assert all(first.equals(other) for other in others)
    built_in = distances_in(bench.folder / "j1.distance")
    assert built_in.tolist() == distances_in(bench.folder / "j8.distance").tolist()
    with_own_distance = ("-d", "code/mine.distance", "-n", "1", "-j", "2")
    bench.program(
        "abx-distance", "data.features", "j1.abx", "own", *with_own_distance, env={}
    )  # a warm one would wait for its pool
    assert distances_in(bench.folder / "own") == pytest.approx(built_in, abs=1e-12)


def test_the_metrics_for_own_distances(tmp_path):
    from scipy.spatial.distance import cdist, jensenshannon

    x, y = Corpus.random(kind="probabilities").write(tmp_path).frames[:2]
    assert abxpy.js_divergence(x, 3 * y) == pytest.approx(cdist(x, y, jensenshannon) ** 2)
    assert abxpy.hellinger_distance(x, y) == pytest.approx(np.sqrt(1 - np.sqrt(x) @ np.sqrt(y).T))
    assert abxpy.cosine_distance([[1, 0], [0, 0]], [[2, 0], [-1, 0], [0, 0]]).tolist() == [[0, 1, 1], [1, 1, 0]]
    four_steps(tmp_path, "phone", name="kl", by="speaker", distance="dtw_kl", normalized=None)
    four_steps(
        tmp_path,
        "phone",
        by="speaker",
        distance=lambda x, y: abxpy.dtw(x, y, abxpy.kl_divergence, True),
        normalized=None,
    )
    assert distances_in(tmp_path / "out.distance") == pytest.approx(distances_in(tmp_path / "kl.distance"))


def test_dtw_breaks_ties_as_abxpy_does():
    first, x = np.eye(3)[[0, 1, 0]], np.eye(3)[[0, 2, 0, 1]]
    assert [abxpy.dtw(*pair, abxpy.cosine_distance, True) for pair in ((first, x), (x, first))] == [0.25, 0.2]


def test_empty_items_keep_abxpys_rule_with_a_warning(tmp_path, corpus):
    with open(tmp_path / "data.item", "a") as file:
        file.write("f0 0.011 0.012 a s b fast\nf0 900 901 a t b fast\n")
    corpus.rows += [{"phone": "a"}] * 2
    corpus.frames += [np.empty((0, 5))] * 2
    with pytest.warns(UserWarning, match="no frame lies in 2 items"):
        table = four_steps(tmp_path, "phone")

    def distance(other, x):
        return oracle.abxpy_distance(other, x) if other and x else np.inf if other or x else 0

    assert_same_cells(as_cells(table), expected(corpus, distance=distance))


def test_the_shapes_of_the_format_page_are_read(tmp_path, corpus):
    table = four_steps(tmp_path, "phone", by="context", generate={"layout": "per-block"})
    for ending, groups in {"abx": ["triplets", "unique_pairs"], "distance": ["distances"], "score": ["scores"]}.items():
        with h5py.File(tmp_path / f"out.{ending}", "a") as file:
            file.attrs.clear()
            for group in (file[name] for name in groups):
                for name in list(group):
                    group[name] = group.pop(name)[()].T.squeeze()
    task, files = tmp_path / "out.abx", [tmp_path / "out.score"]
    files.append(abxpy.score(task, tmp_path / "out.distance", tmp_path / "1.score"))
    files.append(
        abxpy.score(task, abxpy.compute_distances(tmp_path / "data.features", None, task, tmp_path / "2", None, 1))
    )
    assert all(read_analysis(abxpy.analyze(task, file, tmp_path / "again.csv")).equals(table) for file in files)


def test_files_of_different_tasks_are_refused_even_at_equal_sizes(tmp_path):
    first, second = Corpus.random(), Corpus.random()
    second.rows.reverse()
    for name, corpus in {"first": first, "second": second}.items():
        corpus.write(tmp_path)
        four_steps(tmp_path, "phone", name=name)
    assert len(distances_in(tmp_path / "first.distance")) == len(distances_in(tmp_path / "second.distance"))
    with pytest.raises(InputError, match="another task"):
        abxpy.score(tmp_path / "first.abx", tmp_path / "second.distance", tmp_path / "mixed")
    with pytest.raises(InputError, match="another task"):
        abxpy.analyze(tmp_path / "first.abx", tmp_path / "second.score", tmp_path / "mixed")
    assert not list(tmp_path.glob("*mixed*"))


@pytest.mark.parametrize(
    ("rows", "value", "message"), [(slice(5, 6), np.nan, "NaN"), (slice(40, None), 0, "still zero")]
)
def test_a_distance_file_with_nan_or_an_unfinished_one_is_refused(tmp_path, corpus, rows, value, message):
    four_steps(tmp_path, "phone")
    with h5py.File(tmp_path / "out.distance", "a") as file:
        file["distances/data"][rows], file.attrs["done"] = value, False
    with pytest.raises(InputError, match=message):
        abxpy.score(tmp_path / "out.abx", tmp_path / "out.distance", tmp_path / "new.score")
    assert not list(tmp_path.glob("*new.score*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filters": "speed_A == speed_B"}, "one value for each"),
        ({"filters": "[s == 'fast' for s in sped_A]"}, "The nearest is 'speed_A'"),
        ({"filters": "[a == b for a, b in zip(speed, speed_B)]"}, "mixes 'speed'"),
        ({"filters": "[False for s in speed_A]"}, "no triplet"),
        ({"filters": "[1 +"}, "no Python code"),
        ({"regressors": "speed"}, "_A, _B or _X"),
        ({"distance": lambda x, y, normalized: np.nan}, r"NaN between .*f\d from"),
        ({"distance": "dtw_kl"}, "negative"),
        ({"distance": "nowhere/mine.distance"}, "cannot import"),
    ],
)
def test_bad_code_and_distances_leave_no_file(tmp_path, corpus, options, message):
    with pytest.raises(InputError, match=message):
        four_steps(tmp_path, "phone", **options)
    assert [path.name for path in tmp_path.glob("*out*")] == ["out.abx"] * ("distance" in options)


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_step_leaves_the_earlier_output_whole(bench, sent):
    Corpus.random().write(bench.folder)
    four_steps(bench.folder, "phone")
    bench.write("slow.py", "import time\ndef distance(x, y):\n    open('started', 'w')\n    time.sleep(60)\n")
    before = (bench.folder / "out.distance").read_bytes()
    command = Path(sys.executable).with_name("abx-distance"), "data.features", "out.abx", "out.distance"
    process = bench.start(*command, "-d", "slow.distance")
    while not (bench.folder / "started").exists() and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(sent)
    process.communicate()
    assert process.returncode == (130 if sent == signal.SIGINT else -sent)
    assert (bench.folder / "out.distance").read_bytes() == before
