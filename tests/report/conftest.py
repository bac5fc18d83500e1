"""Reports take seconds, so the tests of this folder share a few, in one process."""

import numpy as np
import pytest
from abx_helpers import Corpus
from helpers import Bench
from result_tables import HOSTILE, Picky, graded, results_of

import tab_bench
from tab_bench import Search, Select, abx


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A store with two task types, a search, a failure and an ABX task, and its report."""
    bench = Bench(tmp_path_factory.mktemp("study"))
    for i, kind in enumerate(["binary", "binary", "regression"]):
        bench.add(f"t{i}", kind, n=100 + 50 * i, seed=i)
    algs = {
        "constant": "constant",
        "linear": "linear",
        "knn": Search("knn", 4, space={"n_neighbors": [1, 3, 9, 20, 40]}),
        "tuned": Select("knn_step-*"),
        "picky": Picky(),
    }
    tab_bench.benchmark(algs, n_splits=2, store=bench.store, workers=0, progress=False)
    for name, signal in (("weak", 0.5), ("strong", 2)):
        Corpus.random(90, n_values=(3, 4, 1, 1), signal=signal).write(bench.folder, name)
    features = {name: abx.Representation(bench.folder / name, frequency=100) for name in ("weak", "strong")}
    tab_bench.import_abx(bench.folder / "data.item", "phone", "speaker", name="vowels", store=bench.store)
    tab_bench.benchmark(features, ["abx/vowels"], store=bench.store, workers=0, progress=False)
    bench.written = bench.json("report", "--without", "*_step-*", "--baseline", "linear")
    return bench


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """70 methods and 45 tasks, of which the first have names that would be code elsewhere."""
    errors = graded(70, n_tasks=45, n_splits=1, step=0.02)
    errors[:6] /= 2
    errors[1, :3] = -1
    names = [*HOSTILE, "W" * 150, *(f"Method_with_a_long_name_{i} (tuned + ensemble)" for i in range(63))]
    tasks = [*HOSTILE, "../../outside", "long" * 40, *(f"task {i}" for i in range(37))]
    seconds = np.random.default_rng(0).lognormal(2, 3, (70, 1, 1))
    results = results_of(
        errors, names, tasks, fit_s=seconds, n_samples=100 * 1.3 ** np.arange(45)[:, None], n_features=7
    )
    out = tmp_path_factory.mktemp("hostile") / "report"
    tab_bench.report(results=results, out=out, missing="worst", pair=HOSTILE[:2])
    return out
