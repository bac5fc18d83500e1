"""One result's folder: writing it, reading it, and telling a whole one from one that was cut."""

import io
import json
import math
import os
import re
import struct
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tab_bench.data.paths import METRICS_FILE, OTHER_FILE, PREDICTION_FILES, RECORD_FILE, TIMES_FILE
from tab_bench.data.task_kinds import task_kinds
from tab_bench.errors import DamagedFileError, InputError
from tab_bench.fileio.atomic import hidden_sibling, synced_file, write_folder
from tab_bench.fileio.store_files import digest, pack, plain, read_packed, reading, with_unix_lines
from tab_bench.fileio.yaml_files import dump_yaml, parse_yaml, read_yaml
from tab_bench.machine.files import replace_file
from tab_bench.store.origin import Origin

_NUMBER = re.compile(rb": (-?\d+\.\d+(?:e[-+]\d+)?|\.nan|-?\.inf)\n")
_MAX_KNOWN_LAYOUTS = 1000
_TELLING_METRICS = ("class_error", "cross_entropy", "rmse", "mae")
_T = TypeVar("_T")


class ValueKey(NamedTuple):
    """The place of one number in `metrics.yaml`."""

    mode: str  # cv or refit
    part: str  # train, val or test
    n_models: str  # how many models' predictions were averaged
    start_idx: str  # the first of them
    metric: str


Layout = tuple[ValueKey, ...]  # all numbers of a `metrics.yaml`, in their order
_known_layouts: dict[bytes, Layout] = {}  # by the file's text without its numbers


class Shape(NamedTuple):
    """What many results share. Most questions about results are asked once for each shape."""

    layout: Layout
    origin: Origin | None  # None if another tool wrote the result
    edited: bool  # metrics.yaml is no longer the one that run.json describes


class StoredResult(NamedTuple):
    """A whole result, without its predictions. Two are equal if their files say the same."""

    layout: Layout
    packed_values: bytes  # doubles; as bytes, a NaN equals itself
    digest: str  # of metrics.yaml, or of the summary that stands in for it
    origin: Origin | None
    edited: bool
    fit_seconds: float | None
    refit_seconds: float | None

    @property
    def shape(self) -> Shape:
        return Shape(self.layout, self.origin, self.edited)

    def values(self) -> dict[Any, float]:
        """Return the numbers by their `ValueKey`."""
        return dict(zip(self.layout, np.frombuffer(self.packed_values).tolist(), strict=True))


class StoredTimes(NamedTuple):
    """What `tab-bench times` or pytabkit has measured."""

    fit_time: float
    predict_time: float
    origin: Origin | None  # None if another tool wrote them


class ResultManager:
    """One result's folder in memory, under pytabkit's names.

    Attributes
    ----------
    metrics_dict : dict
        The errors, as ``[mode][part][n_models][start_idx][metric]``. The mode is ``"cv"`` or ``"refit"``.
    other_dict : dict
        By mode: the fit's seconds, its parameters, and whatever else the model returned.
    y_preds_cv, y_preds_refit : ndarray of shape (n_models, n_rows, n_outputs) or None
        The predictions for all rows of the task.
    """

    def __init__(self) -> None:
        self.metrics_dict: dict[str, Any] = {}
        self.other_dict: dict[str, Any] = {}
        self.y_preds_cv: np.ndarray | None = None
        self.y_preds_refit: np.ndarray | None = None

    def add_results(self, is_cv: bool, results_dict: Mapping[str, Any]) -> None:
        """Set the results of one mode.

        Parameters
        ----------
        is_cv : bool
            True for the models of the folds, and False for the refitted ones.
        results_dict : mapping
            ``"metrics"``, and perhaps ``"y_preds"``. All other keys go to `other_dict`.
        """
        mode = "cv" if is_cv else "refit"
        other = dict(results_dict)
        self.metrics_dict[mode] = other.pop("metrics")
        y_preds = other.pop("y_preds", None)
        if y_preds is not None:
            setattr(self, f"y_preds_{mode}", np.asarray(y_preds))
        self.other_dict[mode] = other

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the folder as a whole.

        Parameters
        ----------
        path : path
            The result's folder. A result that is there is replaced, and any other folder with files is refused.
        """
        folder = Path(path)
        if folder.is_dir() and any(folder.iterdir()) and not (folder / METRICS_FILE).exists():
            raise FileExistsError(f"{folder} holds other files than a result's, and saving would replace them.")
        write_folder(folder, self.to_files(), replace=True)

    def to_files(self, y_pred_format: str = "npz") -> dict[str, bytes]:
        """Return the content of each file. Predictions get `.npz` files, or else go into `other.msgpack.gz`."""
        files = {METRICS_FILE: dump_yaml(plain(self.metrics_dict))}
        other = plain(self.other_dict)
        for mode, name in PREDICTION_FILES.items():
            y_preds = getattr(self, f"y_preds_{mode}")
            if y_preds is None:
                continue
            if y_pred_format == "npz":
                files[name] = _npz(y_preds)
            else:
                other.setdefault(mode, {})["y_preds"] = y_preds.tolist()
        return {**files, OTHER_FILE: pack(other)}

    @staticmethod
    def load(path: str | os.PathLike[str], load_other: bool = True, load_preds: bool = True) -> "ResultManager":
        """Read a result.

        Parameters
        ----------
        path : path
            The result's folder, as from ``Paths.results_alg_task_split``.
        load_other : bool, default True
            Whether to fill `other_dict`.
        load_preds : bool, default True
            Whether to read the predictions, from the `.npz` files or else from `other.msgpack.gz`.

        Returns
        -------
        ResultManager
        """
        folder = Path(path)
        result = ResultManager()
        result.metrics_dict = read_yaml(folder / METRICS_FILE)
        if load_preds:
            result.y_preds_cv = read_predictions(folder, "cv")
            result.y_preds_refit = read_predictions(folder, "refit")
        if load_other:
            result.other_dict = read_other(folder)
        return result


def commit_result(
    folder: Path, files: Mapping[str, bytes], record: Mapping[str, Any], *, replace: bool, sync: bool
) -> None:
    """Let a result appear whole, with a `run.json` that holds the record and the digests of its other files."""
    digests = {name: digest(content) for name, content in files.items()}
    described = json.dumps({**record, "files": digests}, indent=1, sort_keys=True).encode()
    write_folder(folder, {**files, RECORD_FILE: described}, replace=replace, sync=sync)


def read_result(folder: str, n_cv: int) -> StoredResult:
    """Read a result's folder. pytabkit writes its files in place, so any of them may be missing or cut."""
    metrics_path = f"{folder}/{METRICS_FILE}"
    with reading(metrics_path), open(metrics_path, "rb") as file:
        content = with_unix_lines(file.read())
        layout, values = _parse_metrics(content)
    other = read_packed(f"{folder}/{OTHER_FILE}")
    gap = _first_gap(layout, n_cv, "refit" in other)
    if gap:
        raise DamagedFileError(metrics_path, f"the file is cut: it lacks {gap}")
    for name in PREDICTION_FILES.values():
        path = f"{folder}/{name}"
        if os.path.exists(path) and not zipfile.is_zipfile(path):
            raise DamagedFileError(path, "the file is cut")

    origin, edited, metrics_digest = None, False, digest(content)
    record_path = f"{folder}/{RECORD_FILE}"
    if os.path.exists(record_path):
        with reading(record_path), open(record_path, "rb") as file:
            record = json.load(file)
            origin = _shared(Origin._make(map(_shared, Origin.from_record(record))))
            edited = metrics_digest not in (record["files"][METRICS_FILE], record.get("earlier_metrics"))
    return StoredResult(
        layout=layout,
        packed_values=struct.pack(f"{len(values)}d", *values),
        digest=metrics_digest,
        origin=origin,
        edited=edited,
        fit_seconds=_fit_seconds(other.get("cv")),
        refit_seconds=_fit_seconds(other.get("refit")),
    )


def read_other(folder: Path) -> dict[str, Any]:
    """Return `other.msgpack.gz` without predictions."""
    other = read_packed(folder / OTHER_FILE)
    with reading(folder / OTHER_FILE):
        for mode in PREDICTION_FILES:
            (other.get(mode) or {}).pop("y_preds", None)
    return other


def read_predictions(folder: Path, mode: str) -> np.ndarray | None:
    path = folder / PREDICTION_FILES[mode]
    if path.exists():
        with reading(path), np.load(path, allow_pickle=False) as archive:
            return archive["y_preds"]
    with reading(folder / OTHER_FILE):
        listed = (read_packed(folder / OTHER_FILE).get(mode) or {}).get("y_preds")
        return None if listed is None else np.array(listed, dtype=np.float64)


def read_times(folder: Path) -> StoredTimes:
    with reading(folder / TIMES_FILE):
        stored = read_yaml(folder / TIMES_FILE)
        fit_time, predict_time = float(stored["fit_time"]), float(stored["predict_time"])
    if not (folder / RECORD_FILE).exists():
        return StoredTimes(fit_time, predict_time, None)
    with reading(folder / RECORD_FILE):
        record = json.loads((folder / RECORD_FILE).read_bytes())
        return StoredTimes(fit_time, predict_time, Origin.from_record(record))


def replace_result_file(path: Path, content: bytes) -> None:
    """Replace one file of a result, in a way that the index notices.

    The index watches the folder of splits. A rename out of that folder changes it in the same step as the file.
    """
    staged = hidden_sibling(path.parent.parent, path.name)
    try:
        with synced_file(staged) as file:
            file.write(content)
        replace_file(staged, path)
    finally:
        staged.unlink(missing_ok=True)


def inputs_digest(members: Iterable[StoredResult | None]) -> str:
    """Tell the members' results from any others, by values that `rescore` leaves as they are."""
    parts = [member and _telling_values(member) for member in members]
    return digest(repr(parts).encode())


def values_by_key(tree: Any) -> dict[ValueKey, Any]:
    """Flatten the nested dictionaries of `metrics.yaml` or a summary."""
    return {ValueKey._make(keys): leaf for keys, leaf in _leaves(tree, depth=len(ValueKey._fields))}


def _leaves(tree: Any, depth: int) -> Iterator[tuple[tuple[str, ...], Any]]:
    if depth == 0:
        yield (), tree
        return
    if not isinstance(tree, Mapping):
        raise InputError("the file is cut, or does not hold [mode][part][n_models][start_idx][metric]")
    for name, branch in tree.items():
        for keys, leaf in _leaves(branch, depth - 1):
            yield (str(name), *keys), leaf


def _parse_metrics(content: bytes) -> tuple[Layout, list[float]]:
    """Return the keys and the values. Files mostly differ in their numbers alone, so YAML parses each layout once."""
    pieces = _NUMBER.split(content)
    without_numbers = b"\0".join(pieces[::2])
    # YAML writes `.nan` and `.inf`, which Python reads without the point.
    numbers = [float(text.replace(b".", b"") if text.endswith((b"n", b"f")) else text) for text in pieces[1::2]]
    if without_numbers in _known_layouts:
        return _known_layouts[without_numbers], numbers
    if not content.endswith((b"\n", b"}")):
        raise InputError("the file was cut in the middle of a line" if content else "the file is empty")
    parsed = values_by_key(parse_yaml(content))
    layout = tuple(parsed)
    # YAML's NaN has other bits than Python's, and results are compared by their bits.
    values = [math.nan if math.isnan(value) else value for value in map(float, parsed.values())]
    if repr(values) == repr(numbers) and len(_known_layouts) < _MAX_KNOWN_LAYOUTS:
        _known_layouts[without_numbers] = layout
    return layout, values


@lru_cache(maxsize=_MAX_KNOWN_LAYOUTS)
def _first_gap(layout: Layout, n_cv: int, has_refit: bool) -> str | None:
    """Name a value that a finished result would have, and this one lacks."""
    if len(layout) == 1:  # a kind of task without splits trains nothing, and has only a test error
        single_metrics = [kind.metric for kind in task_kinds() if not kind.has_splits]
        if layout[0] in [("cv", "test", "1", "0", metric) for metric in single_metrics]:
            return None
    n_refit = max(len({key.start_idx for key in layout if key.mode == "refit"}), has_refit)
    models = [("cv", part, "1", str(fold)) for part in ("test", "train", "val") for fold in range(n_cv)]
    models += [("refit", part, "1", str(fold)) for part in ("test", "train") for fold in range(n_refit)]
    metrics = sorted(key.metric for key in layout if key[:-1] == models[0]) or ["any metric"]
    present = set(layout)
    for model in models:
        for metric in metrics:
            if (*model, metric) not in present:
                return "/".join((*model, metric))
    return None


def _fit_seconds(other_of_mode: Any) -> float | None:
    """Another tool need not store them."""
    seconds = other_of_mode.get("fit_time_s") if isinstance(other_of_mode, dict) else None
    return float(seconds) if isinstance(seconds, int | float) and not math.isnan(seconds) else None


def _telling_values(result: StoredResult) -> list[float]:
    added_metrics = result.origin.added_metrics if result.origin else "null"
    values = np.frombuffer(result.packed_values).tolist()
    return [values[position] for position in _telling_positions(result.layout, added_metrics)]


@lru_cache(maxsize=256)
def _telling_positions(layout: Layout, added_metrics: str) -> list[int]:
    added = json.loads(added_metrics) or ()
    original = [position for position, key in enumerate(layout) if key.metric not in added]
    telling = [position for position in original if layout[position].metric in _TELLING_METRICS]
    return sorted(telling or original, key=layout.__getitem__)


@lru_cache(maxsize=4096)
def _shared(value: _T) -> _T:
    """Return one object for equal values, so that each is in memory once."""
    return value


def _npz(y_preds: np.ndarray) -> bytes:
    """Like `np.savez_compressed`, whose fixed compression level takes several times as long."""
    buffer = io.BytesIO()
    archive = zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("y_preds.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array(member, y_preds.astype(np.float64), allow_pickle=False)
    return buffer.getvalue()
