"""Rank feature sets of spoken digits by ABX: `python digits.py FOLDER`.

The folder has `digits.item`, and `mfcc/` and `logmel/` with 100 frames a second in one `.npy` file for each speaker.
"""

import sys
from pathlib import Path

import numpy as np

import tab_bench
from tab_bench.abx import Representation

folder = Path(sys.argv[1])
Path("normalised").mkdir(exist_ok=True)
for path in (folder / "mfcc").glob("*.npy"):
    frames = np.load(path)
    np.save(Path("normalised", path.name), (frames - frames.mean(axis=0)) / frames.std(axis=0))

tab_bench.import_abx(folder / "digits.item", on="digit", across="speaker", name="digits")
features = {
    "logmel": Representation(folder / "logmel", frequency=100),
    "mfcc": Representation(folder / "mfcc", frequency=100),
    "mfcc-normalised": Representation("normalised", frequency=100),
    "mfcc-mean": Representation(folder / "mfcc", frequency=100, pooling="mean"),
}
print(tab_bench.benchmark(features, "abx/digits"))
print(tab_bench.report(tasks="abx/digits"))
