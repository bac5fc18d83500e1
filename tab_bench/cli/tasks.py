"""The commands `tasks` and `check`, and how a task is shown."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tab_bench.cli.parser import Parser, Reply, at_least, store_of
from tab_bench.data.common import ABX, SplitType
from tab_bench.errors import count, some, warn
from tab_bench.formatting.tables import printable, text_table

if TYPE_CHECKING:
    from tab_bench.data.findings import Finding
    from tab_bench.data.tasks import Task, TaskInfo
    from tab_models.data.data import DictDataset

_MOST_NAMES = 30
_TESTED_ON = {
    SplitType.RANDOM: "random rows",
    SplitType.DEFAULT: "the given test rows",
    SplitType.TIME: "later rows than it trains on",
    SplitType.GROUP: "other groups than it trains on",
}


def add_commands(parser: Parser) -> None:
    tasks = parser.command("tasks", list_tasks, "List the tasks in the store.", "tab-bench tasks --tasks 'custom/*'")
    checks = parser.command(
        "check",
        check,
        "Check the stored tables for faults that would spoil results.\n"
        "Those are IDs among the features, leaks, duplicate rows, constant columns, rare classes,\n"
        "and one table under two names. The warnings are kept for the report.",
        "tab-bench check --tasks mine --folds 8",
    )
    checks.add_argument(
        "--folds", type=at_least(1), default=5, metavar="K", help="warn of classes too rare for K folds (default: 5)"
    )
    for command in (tasks, checks):
        command.add_tasks()


def list_tasks(args: Namespace) -> Reply:
    from tab_bench.data.findings import read_findings
    from tab_bench.data.tasks import select_tasks

    paths, rows = store_of(args), []
    if not paths.exists():
        warn(f"there is no store in {paths.base()}.")
    for desc in select_tasks(paths, args.tasks):
        info = desc.load_info(paths)
        ds = info.load_task(paths, with_names=False).ds if desc.has_arrays(paths) else None
        rows.append(task_row(info, ds, read_findings(paths.tasks_task(desc))))
    return Reply(rows, task_table(rows) if rows else "No tasks yet. Add some with `tab-bench import`.")


def check(args: Namespace) -> Reply:
    from tab_bench.importing import check_data

    found = check_data(store_of(args), tasks=args.tasks, n_folds=args.folds)
    rows = [{"task": task, **finding._asdict()} for task, own in found.items() for finding in own]
    lines = [printable(f"{row['task']}: {row['message']}") for row in rows]
    return Reply(rows, "\n".join([*lines, f"Checked {count(len(found), 'task')}: {count(len(rows), 'warning')}."]))


def task_row(info: TaskInfo, ds: DictDataset | None, findings: Sequence[Finding] = ()) -> dict[str, Any]:
    from tab_bench.data.arrays import count_missing

    more = info.more_info_dict or {}
    return {
        "task": str(info.task_desc),
        "task_type": info.task_type,
        "n_samples": info.n_samples,
        "n_cont": info.tensor_infos["x_cont"].get_n_features(),
        "n_cat": info.tensor_infos["x_cat"].get_n_features(),
        "n_classes": info.get_n_classes(),
        "n_missing": None if ds is None else count_missing(ds),
        "n_rows_without_target": more.get("n_rows_without_target", 0),
        "split_types": sorted(info.split_types),
        "default_split_type": info.default_split_type,
        **{key: str(more[key]) if key in more else None for key in ("citation", "version", "licence")},
        "warnings": [finding._asdict() for finding in findings],
    }


def task_table(rows: Sequence[dict[str, Any]]) -> str:
    numbers = ("n_samples", "n_cont", "n_cat", "n_classes", "n_missing")
    cells = [
        [
            row["task"],
            row["task_type"],
            "-" if row["task_type"] == ABX else row["default_split_type"],
            *("-" if row[n] is None else f"{row[n]:,}" for n in numbers),
            str(len(row["warnings"])),
        ]
        for row in rows
    ]
    header = ["Task", "Type", "Split", "Rows", "Numeric", "Categorical", "Classes", "Missing cells", "Warnings"]
    return text_table([header, *cells], n_left=3)


def understood(task: Task) -> list[str]:
    names = task.ds.names
    if names is None:
        return []
    labels = some(list(map(str, names.labels)), _MOST_NAMES)
    levels = {name: count(len(found), "level") for name, found in zip(names.x_cat, names.categories, strict=True)}
    kinds = {
        "Numeric": [name for name in names.x_cont if name not in names.dates],
        "Dates and times": names.dates,
        "Categorical": [f"{name} ({levels[name]})" for name in names.x_cat if name not in names.texts],
        "Free text": names.texts,
        "Row weights": [names.weight] if names.weight else [],
        "Dropped": task.dropped,
        "Split": [_split_text(task.task_info)],
        "With --split-type also": sorted({*task.task_info.split_types} - {task.task_info.default_split_type}),
    }
    lines = [f"{kind}: {some(own, _MOST_NAMES)}" for kind, own in kinds.items() if own]
    return list(map(printable, [f"Target: {names.target}" + (labels and f", with the classes {labels}"), *lines]))


def _split_text(info: TaskInfo) -> str:
    text = f"{info.default_split_type}, which tests on {_TESTED_ON[info.default_split_type]}"
    if info.validation_guide:
        text += f", and validates on {_TESTED_ON[info.validation_guide.split_type]}"
    return text
