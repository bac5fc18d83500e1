"""`python sample_store.py NEW_FOLDER` writes a small store with every kind of result, and packs it beside this file.

Run it once for each new format version, and never replace an archive that was released.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from tab_bench.data.paths import FORMAT_VERSION

MODELS = """import time

from sklearn.dummy import DummyClassifier


class Sleeps(DummyClassifier):
    def fit(self, x, y):
        time.sleep(600)


def misses(y_true, y_pred):
    return float((y_pred.argmax(axis=1) != y_true).mean())
"""
SPECS = {
    "plain.yaml": """
tasks: [tables]
protocol: {n_tt_splits: 2}
algs:
  constant: {model: constant, tags: [baseline]}
  linear: linear
  lgbm: {model: lgbm, params: {n_estimators: 5}}
  net: {model: realmlp-s, params: {n_epochs: 2}}
  tree: {model: "sklearn.tree:DecisionTreeRegressor", params: {max_depth: 2}, version: 2}
  near: {model: knn, search: {n: 2, space: {n_neighbors: {int: [1, 9]}}}}
  tuned: {select: near}
  blend: {ensemble: [near, linear]}
""",
    "bagged.yaml": """
tasks: [churn]
protocol: {n_tt_splits: 1, n_cv: 2, n_refit: 1, y_pred_format: msgpack}
algs: {linear: linear}
""",
    "failing.yaml": """
tasks: [churn]
protocol: {n_tt_splits: 1}
algs: {sleeps: {model: "models:Sleeps", limits: {time: 0.2s}}}
""",
    "abx.yaml": """
tasks: ["abx/*"]
algs:
  frames: {features: features, frequency: 10}
  scaled: {model: "sklearn.preprocessing:StandardScaler", distance: euclidean}
""",
}
_SPLITS = [f"run bagged.yaml --split-type {kind}-split" for kind in ("random", "default", "group", "time")]
RUNS = ["run plain.yaml", *_SPLITS, "run abx.yaml", "times plain.yaml --algs constant"]
RACE = "race linear --spec plain.yaml --against constant"
READINGS = [
    "tasks",
    "check",
    "status",
    "algs list",
    "algs show lgbm",
    "leaderboard --tasks tables",
    "leaderboard --tasks churn --metric misses --algs linear constant",
    "leaderboard --folds 2 --split-type group-split --models all",
    "leaderboard --metric abx_error --missing pairs",
    "compare linear constant",
    "export splits churn --split 1 --folds 2",
]


def with_first_defaults(line):
    """Name the split type and the metrics that were the defaults when the first store was written."""
    words = line.split()
    if words[0] in ("run", "race", "times"):
        words += ["--val-metric", "classification=class_error"]
    if words[0] in ("leaderboard", "compare") and "--metric" not in words:
        words += ["--metric", "classification=class_error"]
    has_split_type = words[0] in ("run", "race", "leaderboard", "compare") and "abx_error" not in words
    has_split_type = has_split_type or words[:2] == ["export", "splits"]
    if has_split_type and "--split-type" not in words:
        words += ["--split-type", "random-split"]
    return words


def write_inputs(folder):
    rng, n = np.random.default_rng(0), 60
    frame = pd.DataFrame({"a": rng.normal(size=n).round(2), "colour": rng.choice(["red", "grün", None], n), "same": 1})
    frame["b"] = np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n).round(2))
    splits = {"patient": np.arange(n) // 3, "day": pd.date_range("2020-01-01", periods=n), "test": np.arange(n) >= 45}
    frame.assign(y=np.where(frame["a"] + frame["b"].fillna(0) > 0, "yes", "no"), **splits).to_csv(
        folder / "churn.csv", index=False
    )
    frame.assign(y=rng.choice(["p", "q", "r"], n)).to_csv(folder / "kinds.csv", index=False)
    frame.assign(y=frame["a"] + rng.normal(size=n)).to_csv(folder / "price.csv", index=False)
    (folder / "features").mkdir()
    lines = ["#file onset offset #phone speaker"]
    for speaker in "stu":
        np.save(folder / f"features/{speaker}.npy", rng.normal(size=(18, 3)).astype("float32"))
        lines += [f"{speaker} {0.3 * i:.1f} {0.3 * i + 0.3:.1f} {'abc'[i % 3]} {speaker}" for i in range(6)]
    for name, text in {"phones.item": "\n".join(lines), "models.py": MODELS, **SPECS}.items():
        (folder / name).write_text(text)


def write_store(folder):
    def call(line, code=0):
        command = [sys.executable, "-B", "-m", "tab_bench", *line.split(), "--store", "store", "--json"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout)

    write_inputs(folder)
    splits = "--group patient --time day --split-column test --test-value True"
    for name, options in (("churn", splits), ("kinds", ""), ("price", "")):
        call(f"import file {name}.csv --target y --collection tables {options}")
    call("import abx phones.item --on phone --across speaker")
    call("import abx custom/kinds --name rows")
    for line in RUNS:
        call(line)
    call("run failing.yaml", code=1)
    call("rescore --metric misses=models:misses --tasks churn --algs linear constant")
    call("export results --out results.csv")
    expected = {line: call(line) for line in (RACE, *READINGS)}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1))


if __name__ == "__main__":
    (folder := Path(sys.argv[1]).absolute()).mkdir()
    write_store(folder)
    shutil.make_archive(str(Path(__file__).with_name(f"store_v{FORMAT_VERSION}")), "xztar", folder)
