"""The smallest ABX inputs, whose scores can be worked out by hand."""

import h5py
import numpy as np
import pandas as pd
import pytest

from tab_bench import InputError, abx


def items(labels, **columns):
    files = [f"f{i}" for i in range(len(labels))]
    return pd.DataFrame({"#file": files, "onset": 0, "offset": 1, "#phone": list(labels), **columns})


@pytest.mark.parametrize(
    ("version", "keys"), [("1.0", ("files", "file_index", "times")), ("1.1", ("items", "index", "labels"))]
)
def test_items_of_one_frame_and_one_column_in_each_layout(tmp_path, version, keys):
    table = items("aabb")
    with h5py.File(tmp_path / "data.h5f", "w") as file:
        group = file.create_group("features")
        group.attrs.update({"version": np.bytes_(version), "format": "dense"})
        group.update(dict(zip(keys, (list(table["#file"]), np.arange(4), np.full(4, 0.5)), strict=True)))
        group["features"] = np.array([[0.0], [1], [10], [11]])
    result = abx.score(abx.Task(table, "phone"), tmp_path / "data.h5f", distance="euclidean")
    assert (result.error_rate, result.cells()["size"].tolist()) == (0, [4, 4])


def test_an_item_between_two_frame_centres_is_named_as_empty():
    table = items("aab", onset=[0.02, 0.035, 0.02], offset=[0.08, 0.045, 0.08])
    with pytest.raises(InputError, match=r"f1 from 0.035 to 0.045\) has no frame"):
        abx.score(abx.Task(table, "phone"), dict.fromkeys(table["#file"], np.ones((9, 2))), frequency=50)


@pytest.mark.parametrize("flags", ["--distance angular euclidean", "--distance euclidean --distance angular"])
def test_each_score_carries_its_own_distance_in_any_order(bench, flags):
    table = items("aabb" * 2, speaker=list("sssstttt"))
    bench.write("data.item", table.to_csv(sep=" ", index=False))
    (bench.folder / "feats").mkdir()
    for name, frame in zip(table["#file"], [[1, 0], [9, 0], [1, 0.2], [9, 2]] * 2, strict=True):
        np.save(bench.folder / f"feats/{name}.npy", np.array([frame], float))  # the angle tells a from b
    command = f"abx compare data.item feats feats --frequency 1 --on phone --by speaker {flags}"
    found = bench.json(*command.split())
    errors = {
        settings["distance"]: found[key] for settings, key in zip(found["settings"], ("first", "second"), strict=True)
    }
    assert errors == {"angular": 0, "euclidean": 0.625}
