"""Files as people publish them, and OpenML's and UCI's recorded replies."""

import json
import runpy
import warnings

import numpy as np
import pandas as pd
import pytest
from fake_servers import serving
from helpers import SHARED, needs_shared

import tab_bench

pytestmark = needs_shared
NEEDS_AN_OPTION = {"air_quality": {"na_values": -200}, "wine_quality_red": {"task_type": "regression"}}
UNSEEN_LEAKS = {"duration"}  # known only after the target, which no number shows


@pytest.mark.parametrize("folder", sorted(SHARED.glob("data/wild/*/")), ids=lambda folder: folder.name)
def test_a_wild_file_gives_what_is_expected(bench, folder):
    expected = json.loads((folder / "expected.json").read_text())
    target = expected["target"] or str(expected["target_index"])
    options = {"header": expected["has_header"], "store": bench.store}
    if needed := NEEDS_AN_OPTION.get(folder.name, {}):
        with (
            warnings.catch_warnings(action="error"),
            pytest.raises(Exception, match=next(iter(needed)).replace("_", "-")),
        ):
            tab_bench.import_table(folder / expected["file"], target, **options)
    info = tab_bench.import_table(folder / expected["file"], target, **options, **needed)
    ds, columns = (
        info.load_task(bench.paths).ds,
        [c for c in expected["columns"] if c["index"] != expected["target_index"]],
    )
    assert (info.kind, len(ds)) == (expected["task_type"], expected["rows_with_target"])
    if counts := expected.get("class_counts"):
        assert dict(zip(map(str, ds.names.labels), np.bincount(ds.y[:, 0]).tolist(), strict=True)) == counts
    frame, findings = ds.to_df(), tab_bench.check_data(bench.store)[str(info.task_desc)]
    warned = {(finding.check, name) for finding in findings for name in finding.names}
    for name, column in zip(ds.names.columns, columns, strict=True):
        kind = "date" if name in ds.names.dates else "numeric" if name in ds.names.x_cont else "categorical"
        assert kind == column["kind"] or column["kind"] in ("id", "text")
        assert (("id", name) in warned) == (column["kind"] == "id") or column["kind"] == "text"
        assert (("leak", name) in warned) == ("leaks_target" in column and name not in UNSEEN_LEAKS)
        if expected["rows"] == len(ds):
            assert (frame[name].isna().sum(), frame[name].nunique()) == (column["missing"], column["distinct"])
            assert (
                kind != "numeric" or "mean" not in column or frame[name].mean() == pytest.approx(column["mean"], 1e-6)
            )


@pytest.fixture(scope="module")
def replay():
    with serving(runpy.run_path(SHARED / "data/openml/replay.py")["Handler"]) as server:
        yield server.url


def test_a_recorded_suite_imports_with_its_folds(bench, replay):
    rows = bench.json("import", "openml", "--suite", "replay-all", "--server", replay)
    shapes = {row["task"][7:]: (row["n_samples"], row["n_cont"], row["n_cat"], row["n_classes"]) for row in rows}
    assert shapes == {
        "kr-vs-kp": (3196, 0, 36, 2),
        "iris": (150, 4, 0, 3),
        "anneal": (898, 6, 32, 5),
        "cpu": (209, 6, 1, 0),
        "zoo": (101, 1, 15, 7),
        "Titanic": (1309, 6, 7, 2),
        "penguins": (344, 4, 2, 3),
    }
    tests = [
        bench.json("export", "splits", "anneal", "--split-type", "official-split", "--split", i)["test"]
        for i in (98, 99)
    ]
    assert ({len(rows) for rows in tests}, set(tests[0]) & set(tests[1])) == ({89}, set())


def test_recorded_data_sets_and_errors(bench, replay):
    done = tab_bench.import_openml(
        datasets=[292, 1119, 40966, 40675, 900030, 40589, 999999, 999112, 999404], server=replay, store=bench.store
    )
    assert [info.n_samples for info in done.tasks] == [85, 10, 7, 163, 4177]
    assert done.tasks[2].tensor_infos["x_cat"].cat_sizes == ()  # without its ID and three leaks
    assert len(done.tasks[1].load_task(bench.paths).ds.names.columns) == 14  # without its row ID
    for reason, part in zip(
        done.failed.values(), ("--target", "Unknown dataset", "No access", "No dataset"), strict=True
    ):
        assert part in reason
    done = tab_bench.import_uci([53, 15, 999998, 999999], server=replay, store=bench.store)
    rows = pd.DataFrame(bench.json("tasks", "--tasks", "uci/*"))
    assert rows[["n_samples", "n_cont", "n_classes", "n_missing"]].to_numpy().tolist() == [
        [699, 9, 2, 16],
        [150, 4, 3, 0],
    ]
    assert len(done.failed) == 2
