"""ABX tasks through the store: import, run, status, verify and leaderboard."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from abx_helpers import SPEECH, Corpus
from helpers import needs_shared, snapshot, table
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.random_projection import GaussianRandomProjection

import tab_bench
from tab_bench import InputError, abx
from tab_bench.kinds.abx import KIND

ROLES = ("--on", "phone", "--across", "speaker")
LAYERS = {"good": 2, "fair": 1, "twin": 1, "poor": 0}


def layer(name):
    return Corpus.random(120, n_values=(3, 6, 2, 2), signal=LAYERS[name])


@pytest.fixture
def layers(bench):
    for name in LAYERS:
        layer(name).write(bench.folder / "study", name)
    bench.write("study/abx.yaml", "algs:\n" + "".join(f"  {n}: {{features: {n}/, frequency: 100}}\n" for n in LAYERS))
    tab_bench.import_abx(bench.folder / "study/data.item", "phone", across="speaker", store=bench.store)
    return bench


def directly(name, **options):
    return abx.score(abx.Task(layer(name).labels, "phone", across="speaker", **options), layer(name).frames)


def folder_of(bench, alg, task="data", split=0):
    return bench.store / f"results/{alg}/abx/{task}/1-fold/default-split/{split}"


def test_layers_are_ranked_with_intervals_and_a_run_resumes(layers):
    assert layers.json("run", "study/abx.yaml", "--algs", "good", "poor")["done"] == 2
    assert layers.json("run", "study/abx.yaml") == {"done": 2, "skipped": 2, "failed": []}
    assert layers.json("status")["done"] == 4
    assert [layers.json("verify")[key] for key in ("checked", "recomputed", "problems")] == [4, 4, []]
    board = layers.json("leaderboard")
    assert (board["metric"], [row["name"] for row in board["algs"]]) == ("abx_error", list(LAYERS))
    for row in board["algs"]:
        result = directly(row["name"])
        assert (row["mean_error"], row["error_low"], row["error_high"]) == pytest.approx(
            (result.error_rate, *result.interval())
        )
    p_values = sorted(abx.compare(directly(name), directly("good")).p_value for name in list(LAYERS)[1:])
    assert min(row["p_value"] for row in board["algs"][1:]) == pytest.approx(3 * p_values[0])
    assert "not shown to be better than twin" in layers.cli("leaderboard", "--algs", "fair", "twin").stdout
    pd.testing.assert_frame_equal(pd.read_csv(folder_of(layers, "good") / "cells.csv"), directly("good").cells())
    layers.cli("export", "results", "--out", "all.csv")
    assert set(pd.read_csv(layers.folder / "all.csv")["part"]) == {"test"}
    assert [(row["task"], row["task_type"], row["n_classes"]) for row in layers.json("tasks")] == [
        ("abx/data", "abx", 3)
    ]


def test_features_count_by_their_content(layers):
    run = ("run", "moved/abx.yaml", "--algs", "good", "--workers", "0")
    layers.cli("run", "study/abx.yaml", *run[2:])
    shutil.copytree(layers.folder / "study", layers.folder / "moved")
    np.save(layers.folder / "moved/good/unused.npy", np.eye(5))
    assert layers.json(*run)["skipped"] == 1
    before = snapshot(layers.store)
    assert (layers.json(*run)["skipped"], snapshot(layers.store)) == (1, before)
    layer("poor").write(layers.folder / "moved", "good")
    assert "other features" in layers.refused(*run)
    assert layers.json(*run, "--rerun")["done"] == 1
    assert layers.json("leaderboard")["algs"][0]["mean_error"] == directly("poor").error_rate
    layers.write("moved/abx.yaml", "algs: {good: {features: good, frequency: 100.0, distance: cosine}}")
    assert layers.json(*run)["skipped"] == 1
    layers.write("moved/abx.yaml", "algs: {good: {features: good, frequency: 100, distance: euclidean}}")
    assert 'distance: "angular" -> "euclidean"' in layers.refused(*run)


def test_features_that_change_during_a_run_give_no_result(layers):
    manager = layers.manager("good", abx.Representation(layers.folder / "study/good", frequency=100))
    layer("poor").write(layers.folder / "study", "good")
    (failure,) = manager.run_jobs(workers=0).failed
    assert "changed after this job was planned" in failure.cause.message


def test_only_other_items_or_roles_make_results_stale(layers):
    layers.run("good", abx.Representation(layers.folder / "study/good", frequency=100))
    layers.write("data.csv", layer("good").table.to_csv(index=False, sep=";"))
    assert layers.cli("import", "abx", "data.csv", *ROLES).stderr == ""
    assert layers.json("status")["done"] == 1
    assert "stale" in layers.cli("import", "abx", "data.csv", *ROLES, "--by", "context", "--replace").stderr
    assert layers.json("status")["stale"] == 1
    assert 'by: [] -> ["context"]' in layers.refused("run", "study/abx.yaml")


def test_the_seeds_of_a_subsampled_task_are_its_splits(layers):
    layers.cli("import", "abx", "study/data.item", *ROLES, "--max-size-group", "3", "--name", "s", "--collection", "c")
    assert layers.json("run", "study/abx.yaml", "--tasks", "c", "--algs", "fair", "--splits", "3")["done"] == 3
    errors = [directly("fair", max_size_group=3, seed=seed).error_rate for seed in range(3)]
    assert layers.json("leaderboard")["algs"][0]["mean_error"] == pytest.approx(np.mean(errors))
    assert json.loads((folder_of(layers, "fair", "s", 2) / "run.json").read_text())["seed"] == 2


@pytest.mark.parametrize("options", [{"max_x_across": 2}, {"weighted": True}, {"levels": ["speaker"]}])
def test_confusions_are_the_mean_over_all_seeds(layers, options):
    options = {"max_size_group": 3, **options}
    items = layers.folder / "study/data.item"
    tab_bench.import_abx(items, "phone", across="speaker", name="s", collection="c", store=layers.store, **options)
    layers.cli("run", "study/abx.yaml", "--tasks", "c", "--algs", "fair", "--splits", "3", "--workers", "0")
    by_seed = pd.concat(directly("fair", **options, seed=seed).confusions() for seed in range(3))
    expected = by_seed.groupby(["first", "second"]).agg({"error": "mean", "n_triplets": "sum"})
    found = pd.DataFrame(KIND.confusions(layers.paths, "fair", "abx/s").pairs).set_index(["first", "second"])
    pd.testing.assert_frame_equal(found.sort_index(), expected)


@pytest.mark.parametrize(
    ("distance", "kind", "dtype", "warning"),
    [
        ("identical", "units", np.int64, None),
        ("levenshtein", "units", np.int64, None),
        ("kl_symmetric", "probabilities", np.float32, None),
        ("identical", "normal", np.float32, "look continuous"),
    ],
)
def test_a_run_warns_only_of_features_that_do_not_suit_their_distance(bench, distance, kind, dtype, warning):
    Corpus.random(40, kind=kind, dtype=dtype).write(bench.folder)
    tab_bench.import_abx(bench.folder / "data.item", "phone", store=bench.store)
    bench.write("abx.yaml", f"algs:\n  a: {{features: feats, frequency: 100, distance: {distance}}}")
    said = bench.cli("run", "abx.yaml", "--workers", "0").stderr
    assert warning in said if warning else "warning" not in said.lower()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{features: absent, frequency: 100}", "no such file or folder"),
        ("{features: good}", "`frequency`"),
        ("{features: good, frequncy: 100}", "The nearest is 'frequency'"),
        ("{features: good, frequency: 100, distance: angle}", "The nearest is 'angular'"),
        ("{features: good, frequency: 100, pooling: max}", "pooling"),
        ("{features: good, model: 'sklearn.decomposition:PCA'}", "one of the two"),
        ("{model: rf, distance: angular}", "is for ABX"),
        ("{model: 'sklearn.decomposition:PCA'}", "without a table"),
        ("{model: rf}", "type abx"),
    ],
)
def test_a_bad_algorithm_is_refused_before_anything_runs(layers, entry, message):
    layers.write("study/bad.yaml", f"algs:\n  first: {{features: good, frequency: 100}}\n  bad: {entry}")
    assert message in layers.refused("run", "study/bad.yaml")


def test_a_task_that_matches_no_features_stops_the_run(layers):
    layers.write("other.item", layer("good").text.replace("\nf", "\nother"))
    layers.cli("import", "abx", "other.item", *ROLES)
    assert "other.item, line 2" in layers.refused("run", "study/abx.yaml")


def test_a_nan_frame_fails_its_job_alone(layers):
    np.save(layers.folder / "study/fair/f1.npy", layer("fair").files["f1"] * np.nan)
    report = layers.json("run", "study/abx.yaml", code=1)
    assert (report["done"], [failure["alg"] for failure in report["failed"]]) == (3, ["fair"])
    assert "NaN" in layers.json("status")["failed"][0]["message"]
    assert layers.json("leaderboard")["incomplete"] == ["fair"]
    layer("fair").write(layers.folder / "study", "fair")
    assert layers.json("run", "study/abx.yaml")["done"] == 1


@pytest.mark.parametrize("damage", ["cells", "no cells", "items", "average"])
def test_verify_finds_damage(layers, damage):
    layers.run("good", abx.Representation(layers.folder / "study/good", frequency=100))
    folder = folder_of(layers, "good")
    path = layers.store / "tasks/abx/data/items.msgpack.gz" if damage == "items" else folder / "cells.csv"
    if damage == "no cells":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes().rpartition(b"\ni,u,")[0] + b"\n")
    if damage == "average":  # without its record, only the cells can tell
        (folder / "run.json").unlink()
        path = folder / "metrics.yaml"
    assert [problem["path"] for problem in layers.json("verify", code=1)["problems"]] == [str(path)]


def test_abx_and_supervised_errors_are_never_pooled(layers):
    layers.add()
    layers.run("constant", "constant")
    layers.run("good", abx.Representation(layers.folder / "study/good", frequency=100))
    for options, metric, name in (
        ({}, "1-auc_ovr", "constant"),
        ({"metric": "abx_error"}, "abx_error", "good"),
        ({"tasks": "abx/*"}, "abx_error", "good"),
        ({"algs": "good"}, "abx_error", "good"),
    ):
        board = tab_bench.leaderboard(layers.store, **options)
        assert (board.metric, board.n_tasks, [row.name for row in board.algs], board.incomplete) == (
            metric,
            1,
            [name],
            {},
        )
    assert "--metric abx_error" in str(tab_bench.leaderboard(layers.store))
    assert "no rows to split" in layers.refused("export", "splits", "abx/data")
    assert "takes no ABX task" in layers.refused("import", "abx", "study/data.item", *ROLES, "--source", "custom")


def test_a_table_ranks_transformers_that_see_no_label(bench):
    frame = table("multiclass").dropna(subset="colour").assign(noise=lambda rows: 100 * np.sin(rows.index))
    tab_bench.import_table(frame, "y", name="t", store=bench.store)
    assert bench.json("import", "abx", "custom/t", "--across", "colour", "--resample", "colour")["n_cat"] == 0
    x = frame[["a", "b", "noise"]].astype(np.float32)
    x = x.fillna(x.median()).to_numpy(float)
    np.save(bench.folder / "own.npy", x[:, :1])
    transformers = {
        "raw": FunctionTransformer(),
        "scaled": StandardScaler(),
        "pca": make_pipeline(StandardScaler(), PCA(2)),
        "clusters": KMeans(3, random_state=1),
    }
    algs = {
        name: abx.Representation(transformer=transformer, distance="euclidean")
        for name, transformer in transformers.items()
    }
    algs["own"] = abx.Representation(bench.folder / "own.npy", distance="euclidean")
    board = tab_bench.benchmark(algs, ["abx/t"], store=bench.store, workers=0).to_frame()
    embeddings = {name: transformer.fit_transform(x) for name, transformer in transformers.items()} | {"own": x[:, :1]}
    task = abx.Task(frame, "y", across="colour")
    assert board["mean_error"].to_dict() == pytest.approx(
        {name: abx.score(task, rows, distance="euclidean").error_rate for name, rows in embeddings.items()}
    )
    assert board.index[0] == "own"
    with pytest.raises(InputError, match="Analysis learns from labels"):
        tab_bench.benchmark({"peek": make_pipeline(NeighborhoodComponentsAnalysis())}, ["abx/t"], store=bench.store)


def test_transformers_by_name_on_a_csv_repeat_exactly(bench):
    bench.write("t.csv", table().to_csv(index=False))
    bench.cli("import", "abx", "t.csv", "--on", "y")
    name = f"{GaussianRandomProjection.__module__}:GaussianRandomProjection"
    bench.write("t.yaml", f"algs:\n  a: &a {{model: '{name}', params: {{n_components: 2}}}}\n  b: *a\n")
    bench.cli("run", "t.yaml")
    first, second = bench.json("leaderboard")["algs"]
    assert 0 < first["mean_error"] == second["mean_error"]
    assert first["error_low"] is None
    assert bench.json("verify")["recomputed"] == 2


def test_no_code_gets_into_a_task_or_out_of_one(layers):
    with pytest.raises(InputError, match="code"):
        tab_bench.import_abx(layer("good").table, "phone", name="c", constraints="True", store=layers.store)
    path = layers.store / "tasks/abx/data/abx_task.yaml"
    path.write_text(path.read_text().replace("settings:\n", "settings:\n  constraints: open('ran', 'w')\n"))
    layers.cli("run", "study/abx.yaml", "--algs", "good")
    assert not (layers.folder / "ran").exists()


@needs_shared
def test_spoken_digits_through_the_store(bench):
    for role in ("by", "across"):
        bench.cli("import", "abx", SPEECH / "digits.item", "--on", "digit", f"--{role}", "speaker", "--name", role)
    entries = (f"  {name}: {{features: '{SPEECH / name}', frequency: 100}}\n" for name in ("logmel", "mfcc"))
    bench.cli("run", bench.write("digits.yaml", "algs:\n" + "".join(entries)))
    for role, percents in {"by": (1.6558, 1.6971), "across": (19.6194, 19.7587)}.items():
        rows = bench.json("leaderboard", "--tasks", role)["algs"]
        assert [row["name"] for row in rows] == ["mfcc", "logmel"]
        # The figures are rounded to 4 decimals, and float32 may flip a near tie, which moves one by 4e-5.
        assert [100 * row["mean_error"] for row in rows] == pytest.approx(percents, abs=9e-5)


def test_a_workbook_is_a_table_and_folds_do_not_touch_abx(bench):
    table().to_excel(bench.folder / "t.xlsx", index=False)
    with pytest.raises(tab_bench.InputError, match="The nearest is 'levels'"):
        tab_bench.import_abx(bench.folder / "t.xlsx", "y", levles="y", store=bench.store)
    tab_bench.import_abx(bench.folder / "t.xlsx", "y", store=bench.store)
    algs = {"scaled": "sklearn.preprocessing:StandardScaler"}
    assert tab_bench.benchmark(algs, n_folds=3, store=bench.store, workers=0).algs[0].mean_error < 0.5
