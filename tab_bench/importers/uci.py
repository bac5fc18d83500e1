"""Data sets of the UCI Machine Learning Repository as our tasks. Each download is kept in the store."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tab_bench.data.tasks import Task
from tab_bench.errors import InputError, count, some, warn, whole_number
from tab_bench.fileio.atomic import staged_folder
from tab_bench.fileio.text_tables import DelimitedText, find_column
from tab_bench.importers.downloads import Batch, Download, Imported, Reply, Server, listed, understanding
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
    downloads = {}
    for uci_id in ids:
        data_set = _DataSet(batch, server, whole_number("an id", uci_id, 0), target, task_type, date_order)
        downloads[f"UCI data set {uci_id}"] = Download(data_set.identity, data_set.fetch)
    return batch.run(downloads)


@dataclass(frozen=True)
class _DataSet:
    """One data set, with the user's choices. A `description` is the server's."""

    batch: Batch
    server: Server
    uci_id: int
    target: str | None
    task_type: str | None
    date_order: str | None

    @property
    def identity(self) -> dict[str, Any]:
        return {"uci_id": self.uci_id, "chosen_target": self.target, "chosen_task_type": self.task_type}

    def fetch(self) -> Task:
        folder = self.batch.paths.uci_download() / str(self.uci_id)
        if not self.batch.replace:
            with suppress(OSError, ValueError):  # a kept download that does not work is fetched again
                kept = json.loads((folder / _DESCRIPTION).read_bytes())
                _count_lacking_rows(kept, folder / _TABLE, arrived_whole=True)
                return self._task(kept, folder / _TABLE)
        description = self._describe()
        url = str(description["data_url"])

        def read(reply: Reply) -> Task | InputError:
            n_lacking = _count_lacking_rows(description, reply.path, reply.is_whole)
            try:
                task = self._task(description, reply.path)
            except InputError as error:  # returned, since another try would not help
                return InputError(f"{error} For such options, download {url} and use `import file`.")
            if n_lacking:
                warn(f"{task.task_info.task_desc}: the table has {count(n_lacking, 'row')} fewer than UCI states.")
            if not self.batch.dry_run:
                with staged_folder(folder, replace=True) as staged:
                    shutil.copyfile(reply.path, staged / _TABLE)
                    (staged / _DESCRIPTION).write_text(json.dumps(description, indent=1))
            return task

        outcome = self.server.fetch(url, read, str(description.get("name")))
        if isinstance(outcome, InputError):
            raise outcome
        return outcome

    def _describe(self) -> dict[str, Any]:
        reply = self.server.json(f"/api/dataset?id={self.uci_id}")
        description = reply.get("data")
        if reply.get("status") != 200 or not isinstance(description, dict):
            raise InputError(f"the server says: {str(reply.get('message', 'no such data set'))[:200].rstrip('.')}.")
        if not description.get("data_url"):
            raise InputError(
                f"{description.get('name')} has no standard CSV. Download its files, and use `import file`."
            )
        self._target(description)  # refuses before the download
        return description

    def _target(self, description: dict[str, Any]) -> str:
        targets = list(map(str, listed(description.get("target_col"))))
        if self.target is None and len(targets) != 1:
            has = f"the targets {some(targets)}" if targets else "no target"
            raise InputError(f"{description.get('name')} has {has}. Choose one with --target.")
        return self.target or targets[0]

    def _roles(self, description: dict[str, Any], header: list[str], target: str) -> Roles:
        variables = {variable["name"].strip(): variable for variable in listed(description.get("variables"))}
        unused = {name for name in variables if variables[name].get("role") != "Feature"}
        unused |= {*map(str, listed(description.get("target_col"))), *listed(description.get("index_col"))}
        coded = {name for name in variables if variables[name].get("type") in ("Categorical", "Binary")}
        stated_types = {name.lower() for name in listed(description.get("tasks"))} & {"classification", "regression"}
        stated_type = stated_types.pop() if len(stated_types) == 1 and not self.target else None
        return Roles(
            task_type=self.task_type or stated_type,
            categorical=[name for name in header if name in coded],
            drop=[name for name in header if name in unused and name != target],
        )

    def _task(self, description: dict[str, Any], path: Path) -> Task:
        with understanding("description"):
            header = DelimitedText.read(path, None, ",").sample[0]
            target = find_column(self._target(description), header)
            roles = self._roles(description, header, target)
            desc = self.batch.name(str(description["name"]), self.uci_id)
        # Naming the usual marks would say that NA is always missing, also among the codes of countries.
        marks = list(map(str, listed(description.get("missing_values_symbol"))))
        are_usual = set(marks) <= set(MISSING_MARKS) - {"NA"}
        na_values = [] if are_usual else [*MISSING_MARKS, *marks]
        options = ReadOptions(separator=",", decimal=".", date_order=self.date_order, na_values=na_values)
        table = read_tables([path], target, roles.read_as(target), options)
        table.frame[target] = _without_stray_dots(table.frame[target], desc)
        task = task_from_table(desc, table, target, roles)
        more_info = self.identity | {
            "citation": f"{self.server.address}/dataset/{self.uci_id}",
            "version": str(description.get("last_updated") or "not stated"),
            "licence": _LICENCE,
            "doi": description.get("dataset_doi"),
        }
        task.task_info.add_more_info({key: value for key, value in more_info.items() if value is not None})
        return task


def _count_lacking_rows(description: dict[str, Any], path: Path, arrived_whole: bool) -> int:
    """Refuse a table that is cut. There is no checksum, and the stated number of rows is not exact."""
    table, stated = DelimitedText.read(path, None, ","), description.get("num_instances")
    widths = pd.Series([len(cells) for _, cells in table.rows()])
    with open(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        is_ended = file.read() in b"\r\n"
    if widths.nunique() != 1 or widths[0] < 2 or not is_ended:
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
