"""Small ABX corpora, in memory and as files."""

import gzip
import shutil
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED

from tab_bench import abx
from tab_bench.abx import abxpy

REFERENCE = SHARED / "spec/abx/reference"
SPEECH = SHARED / "data/speech"
LABELS = {"phone": "aeiou", "speaker": "stuvwxyzpqrm", "context": "bdg", "speed": ["fast", "slow"]}


def require(device):
    """Skip the test unless it can run on this device."""
    if device != "cpu":
        torch = pytest.importorskip("torch", reason="the GPU code needs torch")
        if device == "cuda" and not torch.cuda.is_available():
            pytest.skip("there is no GPU")


@dataclass
class Corpus:
    """Items with their frames. Each of three files has its items end to end, at 100 frames a second."""

    rows: list
    frames: list

    @classmethod
    def random(cls, n=30, seed=0, dim=5, longest=6, kind="normal", dtype=np.float64, n_values=(3, 3, 2, 2), signal=0):
        rng = np.random.default_rng(seed)
        rows = [
            {name: LABELS[name][rng.integers(k)] for name, k in zip(LABELS, n_values, strict=True)} for _ in range(n)
        ]
        draw = {
            "normal": lambda length: rng.normal(size=(length, dim)),
            "probabilities": lambda length: rng.dirichlet(np.ones(dim), length),
            # Zero frames and unit vectors: all distances are exact, so ties are ties in any arithmetic.
            "ties": lambda length: (
                np.eye(dim)[rng.integers(min(dim, 2), size=length)] * rng.choice([-1, 0, 1, 1], (length, 1))
            ),
            "units": lambda length: rng.integers(3, size=(length, 1)),
        }[kind]
        frames = [draw(rng.integers(1, longest + 1)).astype(dtype) for _ in rows]
        for row, item_frames in zip(rows, frames, strict=True) if signal else ():
            item_frames[:, LABELS["phone"].index(row["phone"])] += signal
        return cls(rows, frames)

    @property
    def labels(self):
        return pd.DataFrame(self.rows)

    @property
    def files(self):
        return {f"f{k}": np.concatenate(self.frames[k::3]) for k in range(min(3, len(self.rows)))}

    @property
    def table(self):
        spans, ends = [], [0, 0, 0]
        for i, frames in enumerate(self.frames):
            spans.append(
                {"#file": f"f{i % 3}", "onset": ends[i % 3] / 100, "offset": (ends[i % 3] + len(frames)) / 100}
            )
            ends[i % 3] += len(frames)
        labels = self.labels
        return pd.concat(
            [pd.DataFrame(spans), labels.rename(columns={labels.columns[0]: f"#{labels.columns[0]}"})], axis=1
        )

    @property
    def text(self):
        table = self.table
        return "".join(" ".join(map(str, row)) + "\n" for row in [table.columns, *table.to_numpy()])

    def write(self, folder, features="feats"):
        """Write `data.item`, a folder of `.npy` files, and `data.features`."""
        (folder / features).mkdir(parents=True, exist_ok=True)
        (folder / "data.item").write_text(self.text)
        for name, frames in self.files.items():
            np.save(folder / features / f"{name}.npy", frames)
        abx.pack(folder / features, folder / "data.features", frequency=100)
        return self

    @property
    def lists(self):
        return [frames.tolist() for frames in self.frames]


def cells_of(result):
    return {tuple(row[:-2]): tuple(row[-2:]) for row in result.cells().itertuples(index=False) if row[-1]}


def assert_same_cells(found, expected):
    assert found.keys() == expected.keys()
    for key, (error, size) in expected.items():
        assert found[key] == (pytest.approx(error, abs=1e-12), size), key


def unpacked(case, folder):
    """Copy a reference case, with its HDF5 files decompressed."""
    folder.mkdir(exist_ok=True)
    for path in (REFERENCE / case).iterdir():
        if path.suffix == ".gz":
            (folder / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
        elif path.is_file():
            shutil.copyfile(path, folder / path.name)
    return folder


def read_analysis(path):
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)


def four_steps(folder, on, *, name="out", distance=None, normalized=True, n_cpu=1, generate=None, **task):
    """Run the steps on `data.item` and `data.features`, and return the CSV as text cells."""
    files = {ending: folder / f"{name}.{ending}" for ending in ("abx", "distance", "score", "csv")}
    abxpy.Task(folder / "data.item", on, **task).generate_triplets(files["abx"], **generate or {})
    abxpy.compute_distances(
        folder / "data.features", "features", files["abx"], files["distance"], distance, normalized, n_cpu
    )
    abxpy.score(files["abx"], files["distance"], files["score"])
    abxpy.analyze(files["abx"], files["score"], files["csv"])
    return read_analysis(files["csv"])
