"""One result folder in memory, under pytabkit's names."""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tab_bench.data.paths import METRICS_FILE, OTHER_FILE, PREDICTION_FILES
from tab_bench.fileio.atomic import write_folder
from tab_bench.fileio.store_files import pack, plain, read_packed, reading
from tab_bench.fileio.yaml_files import dump_yaml, read_yaml


class ResultManager:
    """The metrics, the other values and the predictions of one split. Predictions are (models, all rows, outputs)."""

    def __init__(self) -> None:
        self.metrics_dict: dict[str, Any] = {}
        self.other_dict: dict[str, Any] = {}
        self.y_preds_cv: np.ndarray | None = None
        self.y_preds_refit: np.ndarray | None = None

    def add_results(self, is_cv: bool, results_dict: Mapping[str, Any]) -> None:
        """Take `metrics` and perhaps `y_preds`. All other keys go to `other_dict`."""
        mode, other = "cv" if is_cv else "refit", dict(results_dict)
        self.metrics_dict[mode] = other.pop("metrics")
        if (y_preds := other.pop("y_preds", None)) is not None:
            setattr(self, f"y_preds_{mode}", np.asarray(y_preds))
        self.other_dict[mode] = other

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the folder as a whole, in place of any that is there."""
        folder = Path(path)
        if folder.is_dir() and any(folder.iterdir()) and not (folder / METRICS_FILE).exists():
            raise FileExistsError(f"{folder} holds other files than a result's, and saving would replace them.")
        write_folder(folder, self.to_files(), replace=True)

    def to_files(self, y_pred_format: str = "npz") -> dict[str, bytes]:
        files, other = {METRICS_FILE: dump_yaml(plain(self.metrics_dict))}, plain(self.other_dict)
        for mode, name in PREDICTION_FILES.items():
            if (y_preds := getattr(self, f"y_preds_{mode}")) is None:
                continue
            if y_pred_format == "npz":
                files[name] = _npz(y_preds)
            else:
                other.setdefault(mode, {})["y_preds"] = y_preds.tolist()
        return {**files, OTHER_FILE: pack(other)}

    @staticmethod
    def load(path: str | os.PathLike[str], load_other: bool = True, load_preds: bool = True) -> "ResultManager":
        """Read a result. Predictions come from the `.npz` files, or else from `other.msgpack.gz`."""
        folder, result = Path(path), ResultManager()
        result.metrics_dict = read_yaml(folder / METRICS_FILE)
        for mode in PREDICTION_FILES if load_preds else ():
            setattr(result, f"y_preds_{mode}", read_predictions(folder, mode))
        result.other_dict = read_other(folder) if load_other else {}
        return result


def read_other(folder: Path) -> dict[str, Any]:
    """Return `other.msgpack.gz` without predictions."""
    other = read_packed(folder / OTHER_FILE)
    with reading(folder / OTHER_FILE):
        for mode in PREDICTION_FILES:
            (other.get(mode) or {}).pop("y_preds", None)
    return other


def read_predictions(folder: Path, mode: str) -> np.ndarray | None:
    if (path := folder / PREDICTION_FILES[mode]).exists():
        with reading(path), np.load(path, allow_pickle=False) as archive:
            return archive["y_preds"]
    with reading(folder / OTHER_FILE):
        listed = (read_packed(folder / OTHER_FILE).get(mode) or {}).get("y_preds")
        return None if listed is None else np.array(listed, dtype=np.float64)


def _npz(y_preds: np.ndarray) -> bytes:
    """Like `np.savez_compressed`, whose fixed compression level takes several times as long."""
    buffer = io.BytesIO()
    archive = zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("y_preds.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array(member, y_preds.astype(np.float64), allow_pickle=False)
    return buffer.getvalue()
