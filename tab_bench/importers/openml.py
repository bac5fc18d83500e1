"""OpenML's suites, tasks and data sets as our tasks."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import pandas as pd

from tab_bench.data.import_tasks import PandasTask
from tab_bench.data.tasks import Task
from tab_bench.errors import InputError, about, count, some, warn, whole_number
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.store_files import digest
from tab_bench.fileio.text_tables import find_column
from tab_bench.fileio.user_files import check_shape
from tab_bench.importers.arff import read_arff, read_arff_blocks
from tab_bench.importers.downloads import Batch, Imported, LeftOut, Reply, Server, listed, understanding
from tab_bench.importers.tables import task_from_declared_types
from tab_bench.importers.typed_tables import read_parquet
from tab_models.data.splits import TEST, TRAIN


@dataclass(frozen=True, kw_only=True)
class Steps:
    """pytabkit's steps, in its order. It always drops the rows that lack a number."""

    replaced_tasks: Mapping[int, int] = field(default_factory=dict)
    excluded_names: Collection[str] = ()
    max_rows: int = 500_000
    max_rows_by_name: Mapping[str, int] = field(default_factory=dict)
    standardise: bool = False
    min_rows: int = 1
    max_one_hot_width: int | None = None
    max_n_trainval: int | None = None


def import_openml(
    batch: Batch,
    server: Server,
    *,
    suites: Sequence[int | str] = (),
    task_ids: Sequence[int] = (),
    dataset_ids: Sequence[int] = (),
    target: str | None = None,
    steps: Steps | None = None,
) -> Imported:
    if not (suites or task_ids or dataset_ids):
        raise InputError("name what to import, with --suite, --task or --dataset.")
    if target is not None and (suites or task_ids):
        raise InputError("--target goes with --dataset. A task has its own.")
    own_tasks, datasets = ([whole_number("an id", own, 0) for own in ids] for ids in (task_ids, dataset_ids))
    own_tasks = [own for suite in suites for own in suite_tasks(server, suite)] + own_tasks
    items: dict[str, tuple[dict[str, Any], Callable[[], Task]]] = {}
    for task_id in (steps.replaced_tasks.get(own, own) if steps else own for own in own_tasks):
        items[f"OpenML task {task_id}"] = (
            {"openml_task_id": task_id},
            partial(_from_task, batch, server, task_id, steps),
        )
    for own in datasets:
        marks = {"openml_dataset_id": own, "openml_task_id": None, "chosen_target": target}
        items[f"OpenML data set {own}"] = marks, partial(_fetch, batch, server, Problem(own, target), marks, None)
    return batch.run(items)


def _from_task(batch: Batch, server: Server, task_id: int, steps: Steps | None) -> Task:
    """Why a task is left out is remembered, since only its download may show that."""
    memo = batch.paths.left_out(batch.source, f"{task_id}-{digest(repr(steps).encode())}")
    with suppress(OSError):
        raise LeftOut(memo.read_text(errors="replace"))
    try:
        own = problem(server, task_id)
        return _fetch(batch, server, own, {"openml_task_id": task_id, "openml_dataset_id": own.dataset_id}, steps)
    except LeftOut as reason:
        if not batch.dry_run:
            write_file(memo, str(reason).encode())
        raise


def _fetch(batch: Batch, server: Server, own: "Problem", marks: dict[str, Any], steps: Steps | None) -> Task:
    about_it = description(server, own.dataset_id)
    desc = batch.name(about_it.name, marks["openml_task_id"] or own.dataset_id)
    if steps and (about_it.name in steps.excluded_names or desc.task_name.endswith(f"-{marks['openml_task_id']}")):
        raise LeftOut(f"{about_it.name} is excluded by name, or an earlier task has that name")
    if own.target is None and len(about_it.targets) != 1:
        has = f"the targets {some(about_it.targets)}" if about_it.targets else "no default target"
        raise InputError(f"{about_it.name} has {has}. Choose one with --target.")
    frame, ignored = table(server, about_it, own.dataset_id)
    target = find_column(own.target or about_it.targets[0], list(frame))
    # The other targets of a multi-target set are not known beforehand.
    unused = {*ignored, *(about_it.targets if own.task_type is None and target in about_it.targets else ())} - {target}
    x, y = frame.loc[:, ~frame.columns.isin([*unused, target])], frame[target]
    task_type = own.task_type or ("regression" if y.dtype.kind in "iufM" else "classification")
    splits = official_splits(server, own, len(frame)) if own.splits_url else None
    notes = [f"the column {name}" for name in frame.columns if name in unused]
    if steps:
        x, y = _after(steps, about_it.name, x, y, task_type)
        splits = None if splits is None else splits[:, x.index]
        notes += [f"{count(len(frame) - len(x), 'row')} by the suite's rules"] * (len(x) < len(frame))
    task = task_from_declared_types(desc, x, y, task_type, official_splits=splits, trusts_classes=True)
    info, task.dropped = task.task_info, notes + task.dropped
    width = task.ds.x_cont.shape[1] + sum(1 if n == 3 else n - 1 for n in info.tensor_infos["x_cat"].cat_sizes)
    if steps and width > (steps.max_one_hot_width or width):
        raise LeftOut(f"{about_it.name} has {width:,} columns when one-hot encoded")
    credit = {
        "citation": f"{server.address}/d/{own.dataset_id}",
        "version": about_it.version,
        "licence": about_it.licence,
    }
    info.more_info_dict = (info.more_info_dict or {}) | credit | {k: v for k, v in marks.items() if v is not None}
    info.max_n_trainval = steps.max_n_trainval if steps else None
    for doubt in about_it.doubts:
        warn(f"{desc}: {doubt}")
    return task


def _after(steps: Steps, name: str, x: pd.DataFrame, y: pd.Series, task_type: str) -> tuple[pd.DataFrame, pd.Series]:
    table = PandasTask(x, y if task_type != "regression" else y.astype(np.float64), [False] * x.shape[1], task_type)
    table.remove_missing_cont()
    table.subsample(steps.max_rows_by_name.get(name, steps.max_rows))
    if len(table.x_df) < steps.min_rows:
        raise LeftOut(f"{name} has only {count(len(table.x_df), 'row')} with all their numbers")
    if steps.standardise:
        table.normalize_regression_y()
    return table.x_df, table.y_df


ADDRESS = "https://www.openml.org"
_API = "/api/v1/json"
_TASK_TYPES = {"1": "classification", "2": "regression"}
_SPLIT_LINES_AT_ONCE = 50_000


class Problem(NamedTuple):
    """What OpenML calls a task."""

    dataset_id: int
    target: str | None = None
    task_type: str | None = None
    splits_url: str | None = None
    n_splits: int | None = None


class Feature(NamedTuple):
    kind: str
    levels: list[str]


@dataclass(frozen=True)
class Description:
    name: str
    version: str
    licence: str
    targets: list[str]
    ignored: list[str]
    arff_url: str | None
    md5: str | None
    parquet_url: str | None
    doubts: list[str]


def suite_tasks(server: Server, suite: int | str) -> list[int]:
    study = server.json(f"{_API}/study/{quote(str(suite), safe='')}")
    with understanding("suite"):
        ids = list(map(int, listed((study["study"].get("tasks") or {}).get("task_id"))))
        if not ids:
            raise InputError(f"the suite {suite} has no tasks.")
        return ids


def problem(server: Server, task_id: int) -> Problem:
    reply = server.json(f"{_API}/task/{task_id}")
    with understanding("task"):
        task = reply["task"]
        task_type = _TASK_TYPES.get(str(task["task_type_id"]))
        if task_type is None:
            raise InputError(f"its type is {task.get('task_type')}, and not classification or regression.")
        inputs = {entry["name"]: entry for entry in listed(task["input"])}
        data = inputs["source_data"]["data_set"]
        procedure = inputs.get("estimation_procedure", {}).get("estimation_procedure") or {}
        counts = {entry["name"]: entry.get("value") for entry in listed(procedure.get("parameter"))}
        n_splits = int(counts.get("number_repeats") or 1) * int(counts.get("number_folds") or 0)
        splits_url = procedure.get("data_splits_url") or None
        return Problem(int(data["data_set_id"]), data.get("target_feature") or None, task_type, splits_url, n_splits)


def description(server: Server, dataset_id: int) -> Description:
    reply = server.json(f"{_API}/data/{dataset_id}")
    with understanding("description"):
        fields = reply["data_set_description"]

        def names(*keys: str) -> list[str]:
            joined = ",".join(str(cell) for key in keys for cell in listed(fields.get(key)))
            return [name.strip(' "') for name in joined.split(",") if name.strip(' "')]

        doubts = [f"OpenML lists it as {fields['status']}."] if fields.get("status", "active") != "active" else []
        return Description(
            str(fields["name"]),
            str(fields.get("version", "")),
            str(fields.get("licence") or "not stated"),
            names("default_target_attribute"),
            names("row_id_attribute", "ignore_attribute"),
            arff_url=fields.get("url") or None,
            md5=str(fields.get("md5_checksum") or ""),
            parquet_url=fields.get("parquet_url") or None,
            doubts=doubts
            + [f"OpenML reports the error {str(fields.get('error'))[:200]!r}."] * bool(fields.get("error")),
        )


def features(server: Server, dataset_id: int) -> tuple[dict[str, Feature], list[str]]:
    """Return each column's type, and the columns to ignore."""
    reply = server.json(f"{_API}/data/features/{dataset_id}")
    with understanding("list of columns"):
        kinds, ignored = {}, []
        for column in listed(reply["data_features"]["feature"]):
            kinds[column["name"]] = Feature(column["data_type"], list(map(str, listed(column.get("nominal_value")))))
            if any(str(column.get(flag)).lower() == "true" for flag in ("is_ignore", "is_row_identifier")):
                ignored.append(column["name"])
        return kinds, ignored


def table(server: Server, about_it: Description, dataset_id: int) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows in the server's types, and the columns to ignore. Parquet is faster, and ARFF its fallback."""
    ways: list[tuple[str | None, Callable[[Reply], pd.DataFrame]]]
    ways = [(about_it.parquet_url, _parquet), (about_it.arff_url, partial(_arff, about_it.md5))]
    try:
        kinds, ignored = features(server, dataset_id)
    except InputError as error:  # then only ARFF tells the types
        if not about_it.arff_url:
            raise
        warn(f"{about_it.name}: {error} The types come from the ARFF header.")
        kinds, ignored, ways = {}, [], ways[1:]
    ignored, errors = [*about_it.ignored, *ignored], []
    for url, read in ways:
        try:
            if url:
                frame = _with_trimmed_names(server.fetch(url, read, about_it.name), kinds)
                lacking = [name for name in kinds if name not in frame and name not in ignored]
                if lacking:
                    raise InputError(f"{url} lacks the columns {some(lacking)}.")
                return _typed(frame, kinds), ignored
        except InputError as error:
            errors.append(str(error))
    raise InputError(" ".join(errors) or "its description names no file.")


def official_splits(server: Server, task: Problem, n_rows: int) -> np.ndarray:
    """Return (splits, rows), with the folds of the first repeat first. Nothing but its shape shows that it is whole."""

    def read(reply: Reply) -> np.ndarray:
        parts, sizes = _read_splits(reply.path, n_rows)
        is_holdout = len(sizes) == 1
        if len(sizes) < (task.n_splits or 1) or set(sizes) != {n_rows if is_holdout else sizes[0]}:
            raise InputError("the file of splits is cut")
        if not all((parts == part).any(axis=1).all() for part in (TRAIN, TEST)):
            raise InputError("a split has no training rows or no test rows")
        return parts

    return server.fetch(str(task.splits_url), read, "splits")


def _read_splits(path: Path, n_rows: int) -> tuple[np.ndarray, list[int]]:
    """Return (splits, rows), and each split's number of lines. The file has a line for each row of each split."""
    parts: dict[tuple[int, int], np.ndarray] = {}
    n_lines: Counter[tuple[int, int]] = Counter()
    with understanding("file of splits"):
        for block in read_arff_blocks(path, _SPLIT_LINES_AT_ONCE):
            numbers = block[["rowid", "repeat", "fold"]].astype(np.int64)
            rows = numbers["rowid"].to_numpy()
            if rows.min() < 0 or rows.max() >= n_rows:
                raise InputError(f"the splits are for other rows than the table's {n_rows:,}")
            part_of_line = np.where(block["type"] == "TEST", TEST, TRAIN)
            for split, lines in numbers.groupby(["repeat", "fold"]).indices.items():
                if split not in parts:
                    check_shape(n_rows, len(parts) + 1)
                    parts[split] = np.zeros(n_rows, np.int8)
                parts[split][rows[lines]] = part_of_line[lines]
                n_lines[split] += len(lines)
    splits = sorted(parts)
    return np.array([parts[split] for split in splits]), [n_lines[split] for split in splits]


def _with_trimmed_names(frame: pd.DataFrame, listed_names: Collection[str]) -> pd.DataFrame:
    """OpenML trims the names of columns in its replies, but not in its files."""
    taken = {*frame.columns}
    trimmed = {}
    for name in frame.columns:
        if name not in listed_names and name.strip() not in taken:
            trimmed[name] = name.strip()
            taken.add(name.strip())
    frame.columns = [trimmed.get(name, name) for name in frame.columns]
    return frame


def _arff(md5: str | None, reply: Reply) -> pd.DataFrame:
    if md5 and md5.lower() != reply.md5:
        raise InputError("the file does not have OpenML's md5 checksum, so it is cut or corrupt")
    return read_arff(reply.path)


def _parquet(reply: Reply) -> pd.DataFrame:
    """OpenML gives no checksum for it. But its object store, like S3, uses the md5 as the ETag of a one-part upload."""
    if re.fullmatch("[0-9a-f]{32}", reply.etag) and reply.etag != reply.md5:
        raise InputError("the file does not have the md5 checksum of its ETag, so it is corrupt")
    return read_parquet(reply.path)


def _typed(frame: pd.DataFrame, kinds: dict[str, Feature]) -> pd.DataFrame:
    """Parquet loses categories whose levels look like numbers or truth values."""
    for name, (kind, levels) in kinds.items():
        cells = frame.get(name)
        if cells is None or isinstance(cells.dtype, pd.CategoricalDtype):
            continue
        with about(f"column {name!r}"), understanding("column"):
            if kind == "nominal":
                frame[name] = _in_declared_order(pd.Categorical(cells), levels)
            elif kind == "numeric":
                frame[name] = pd.to_numeric(cells)
            elif kind == "date" and not pd.api.types.is_numeric_dtype(cells):
                frame[name] = pd.to_datetime(cells, format="mixed", utc=True)
    return frame


def _in_declared_order(cells: pd.Categorical, levels: list[str]) -> pd.Categorical:
    places = {level.strip("'\" ").lower(): i for i, level in enumerate(levels)}
    order = sorted(cells.categories, key=lambda level: places.get(str(level).lower().removesuffix(".0"), len(places)))
    return cells.reorder_categories(order)
