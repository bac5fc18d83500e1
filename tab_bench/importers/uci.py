"""Data sets of the UCI Machine Learning Repository as our tasks."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from tab_bench.data.tasks import Task
from tab_bench.errors import InputError, count, some, warn, whole_number
from tab_bench.fileio.atomic import staged_folder
from tab_bench.fileio.text_tables import DelimitedText, find_column
from tab_bench.importers.downloads import Batch, Imported, Reply, Server, listed, understanding
from tab_bench.importers.frame import task_from_table
from tab_bench.importers.options import ReadOptions, Roles
from tab_bench.importers.tables import read_tables
from tab_models.reading import MISSING_MARKS

ADDRESS = "https://archive.ics.uci.edu"
_LICENCE = "CC BY 4.0"  # the repository's own, which its API does not repeat
_DESCRIPTION, _TABLE = "description.json", "data.csv"
_MOST_LACKING = 0.01  # of the stated rows. Bike Sharing states 17,389, and has 17,379.


def import_uci(
    batch: Batch,
    server: Server,
    ids: Sequence[int],
    target: str | None = None,
    task_type: str | None = None,
    date_order: str | None = None,
) -> Imported:
    items = {}
    for uci_id in (whole_number("an id", own, 0) for own in ids):
        marks = {"uci_id": uci_id, "chosen_target": target, "chosen_task_type": task_type}
        items[f"UCI data set {uci_id}"] = marks, partial(_fetch, batch, server, marks, date_order)
    return batch.run(items)


def _fetch(batch: Batch, server: Server, marks: dict[str, Any], date_order: str | None) -> Task:
    folder = batch.paths.uci_download() / str(marks["uci_id"])
    if not batch.replace:
        with suppress(OSError, ValueError):  # a kept download that does not work is fetched again
            kept = json.loads((folder / _DESCRIPTION).read_bytes())
            _count_lacking_rows(kept, folder / _TABLE, arrived_whole=True)
            return _task(batch, server, kept, folder / _TABLE, marks, date_order)
    reply = server.json(f"/api/dataset?id={marks['uci_id']}")
    if reply.get("status") != 200 or not isinstance(about_it := reply.get("data"), dict):
        raise InputError(f"the server says: {str(reply.get('message', 'no such data set'))[:200].rstrip('.')}.")
    if not about_it.get("data_url"):
        raise InputError(f"{about_it.get('name')} has no standard CSV. Download its files, and use `import file`.")
    _targets(about_it, marks["chosen_target"])

    def read(download: Reply) -> Task | InputError:
        n_lacking = _count_lacking_rows(about_it, download.path, download.is_whole)
        try:
            task = _task(batch, server, about_it, download.path, marks, date_order)
        except InputError as error:  # another try would not help
            return InputError(f"{error} For such options, download {about_it['data_url']} and use `import file`.")
        if n_lacking:
            warn(f"{task.task_info.task_desc}: the table has {count(n_lacking, 'row')} fewer than UCI states.")
        if not batch.dry_run:
            with staged_folder(folder, replace=True) as staged:
                shutil.copyfile(download.path, staged / _TABLE)
                (staged / _DESCRIPTION).write_text(json.dumps(about_it, indent=1))
        return task

    if isinstance(task := server.fetch(str(about_it["data_url"]), read, str(about_it.get("name"))), InputError):
        raise task
    return task


def _targets(about_it: dict[str, Any], chosen: str | None) -> list[str]:
    targets = list(map(str, listed(about_it.get("target_col"))))
    if chosen is None and len(targets) != 1:
        has = f"the targets {some(targets)}" if targets else "no target"
        raise InputError(f"{about_it.get('name')} has {has}. Choose one with --target.")
    return targets


def _count_lacking_rows(about_it: dict[str, Any], path: Path, arrived_whole: bool) -> int:
    """Refuse a table that is cut. There is no checksum, and the stated number of rows is not exact."""
    table, stated = DelimitedText.read(path, None, ","), about_it.get("num_instances")
    widths = pd.Series([len(cells) for _, cells in table.rows()])
    with open(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        is_ended = file.read() in b"\r\n"
    if widths.nunique() > 1 or widths[0] < 2 or not is_ended:
        raise InputError("the reply is no table, or is cut")
    if not isinstance(stated, int):
        return 0
    n_rows = len(widths) - 1
    n_lacking = max(0, stated - n_rows)
    allowed = _MOST_LACKING * stated if arrived_whole else int(stated > 1000)  # some count the header too
    if n_lacking > allowed:
        raise InputError(f"the table has {n_rows:,} of its {stated:,} rows, so it is cut")
    return n_lacking


def _without_stray_dots(labels: pd.Series, subject: object) -> pd.Series:
    """Adult joins two files, one of which ends each label with a dot."""
    if pd.api.types.is_numeric_dtype(labels):
        return labels
    found = {label for label in labels.dropna().unique() if isinstance(label, str)}
    plain = {f"{label}.": label for label in sorted(found) if f"{label}." in found}
    if not plain:
        return labels
    warn(f"{subject}: the labels {some(list(map(repr, plain)))} count as those without the dot.")
    return labels.replace(plain)


def _task(
    batch: Batch, server: Server, about_it: dict[str, Any], path: Path, marks: dict[str, Any], date_order: str | None
) -> Task:
    with understanding("description"):
        targets, header = _targets(about_it, marks["chosen_target"]), DelimitedText.read(path, None, ",").sample[0]
        target = find_column(marks["chosen_target"] or targets[0], header)
        variables = {own["name"].strip(): own for own in listed(about_it.get("variables"))}
        others = {name for name, own in variables.items() if own.get("role") != "Feature"}
        others |= {*targets, *listed(about_it.get("index_col"))}
        coded = {name for name, own in variables.items() if own.get("type") in ("Categorical", "Binary")}
        kinds = {kind.lower() for kind in listed(about_it.get("tasks"))} & {"classification", "regression"}
        symbols = [str(own) for own in listed(about_it.get("missing_values_symbol"))]
        desc = batch.name(str(about_it["name"]), marks["uci_id"])
    roles = Roles(
        task_type=marks["chosen_task_type"]
        or (kinds.pop() if len(kinds) == 1 and not marks["chosen_target"] else None),
        categorical=[name for name in header if name in coded],
        drop=[name for name in header if name in others - {target}],
    )
    # Naming the usual marks would say that NA is always missing, also among the codes of countries.
    are_usual = set(symbols) <= set(MISSING_MARKS) - {"NA"}
    missing = [] if are_usual else [*MISSING_MARKS, *symbols]
    options = ReadOptions(separator=",", decimal=".", date_order=date_order, na_values=missing)
    table = read_tables([path], target, roles.read_as(target), options)
    table.frame[target] = _without_stray_dots(table.frame[target], desc)
    task = task_from_table(desc, table, target, roles)
    credit = {
        "citation": f"{server.address}/dataset/{marks['uci_id']}",
        "version": str(about_it.get("last_updated") or "not stated"),
        "licence": _LICENCE,
        "doi": about_it.get("dataset_doi"),
    }
    known = {key: value for key, value in (credit | marks).items() if value is not None}
    task.task_info.more_info_dict = (task.task_info.more_info_dict or {}) | known
    return task
