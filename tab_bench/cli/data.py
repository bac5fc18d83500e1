"""The commands `import file`, `import index`, `import abx` and `tasks`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tab_bench.cli.abx import add_task_options, roles_text, task_options
from tab_bench.cli.parser import Parser, Reply, store_of
from tab_bench.errors import InputError, count, warn
from tab_bench.tables import printable, text_table

if TYPE_CHECKING:
    from tab_bench.data.importers.files import ReadOptions
    from tab_bench.data.tasks import Task, TaskInfo
    from tab_models.data.data import DictDataset


def add_commands(parser: Parser) -> None:
    example = "tab-bench import file churn.csv --target churned --drop customer_id"
    importing = parser.group("import", "Store tables and ABX items as tasks.", example)
    file = importing.command("file", import_file, "Store one CSV or Parquet table as the task SOURCE/NAME.", example)
    file.add_argument("path", type=Path, metavar="PATH", help="CSV, also as .gz, .bz2, .xz or .zip; or Parquet")
    file.add_argument("--target", required=True, metavar="COL", help="the column to predict")
    file.add_argument("--name", help="default: the file's name without its endings")
    file.add_argument(
        "--task-type",
        choices=("classification", "regression"),
        help="default: classification for text and for at most 20 different whole numbers",
    )
    file.add_names("--drop", "columns to leave out", "COL")
    file.add_names("--categorical", "columns of numbers that are codes", "COL")
    index = importing.command(
        "index",
        import_index,
        "Store the tables that a CSV lists.\nIt needs the columns name, file, target and task_type, and may have "
        "categorical and drop.\nFiles are found relative to it.",
        "tab-bench import index tables/index.csv --collection mine",
    )
    index.add_argument("path", type=Path, metavar="CSV")
    for command in (file, index):
        command.add_argument("--source", default="custom", help="the first part of the task's name (default: custom)")
        command.add_argument("--collection", metavar="NAME", help="add the tasks to this collection")
        command.add_argument("--no-header", action="store_true", help="the first row is data; columns are 0, 1, ...")
        command.add_argument("--separator", metavar="CHAR", help="a character, or `tab` (default: found from the file)")
        command.add_argument("--decimal", choices=(".", ","), metavar="CHAR", help="the decimal mark, where in doubt")
        command.add_argument(
            "--date-order", choices=("dmy", "mdy", "ymd"), help="how to read 01/02/2024, where in doubt"
        )
        command.add_names("--missing", "what marks a missing value, in place of NA, N/A, NaN, null and ?", "MARK")
    abx = importing.command(
        "abx",
        import_abx,
        "Store an ABX task, on which `run` scores features or transformers.\n"
        "ITEM is an item file, or a table (a file or a stored task) whose other columns are to be embedded.",
        "tab-bench import abx digits.item --on digit --across speaker --name digits-across\n"
        "tab-bench import abx custom/churn --on churned --by region",
    )
    abx.add_argument("item", metavar="ITEM", help="an .item, CSV or JSONL file, or SOURCE/NAME")
    add_task_options(abx)
    abx.add_argument("--resample", metavar="COL", help="the by or across column of the intervals (default: speaker)")
    abx.add_names("--drop", "columns of a table that are not to be embedded, such as an ID", "COL")
    abx.add_argument("--name", help="default: that of ITEM, without its endings")
    abx.add_argument("--source", default="abx", help="the first part of the task's name (default: abx)")
    abx.add_argument("--collection", metavar="NAME", help="add the task to this collection")
    tasks = parser.command("tasks", list_tasks, "List the tasks in the store.", "tab-bench tasks --tasks 'custom/*'")
    tasks.add_tasks()


def import_file(args: Namespace) -> Reply:
    from tab_bench.data.importers.tables import save_tasks, task_from_file

    paths = store_of(args)
    task = task_from_file(
        args.path,
        args.target,
        source=args.source,
        name=args.name,
        task_type=args.task_type,
        categorical=args.categorical or (),
        drop=args.drop or (),
        options=_read_options(args),
    )
    save_tasks(paths, [task], args.collection)
    row = _row(task.task_info, task.ds)
    return Reply(row, "\n".join([_table([row]), "", *map(printable, _understood(task))]))


def import_index(args: Namespace) -> Reply:
    from tab_bench.data.importers.tables import save_tasks, tasks_from_index

    paths = store_of(args)
    with tasks_from_index(args.path, args.source, _read_options(args)) as tasks:
        save_tasks(paths, tasks, args.collection)
        rows = [_row(task.task_info, task.ds) for task in tasks]
    return Reply(rows, _table(rows))


def import_abx(args: Namespace) -> Reply:
    from tab_bench.data.importers import abx

    paths = store_of(args)
    where = {name: getattr(args, name) for name in ("name", "source", "collection", "resample")}
    info = abx.import_abx(paths, args.item, **where, drop=args.drop or (), **task_options(args))
    row = _row(info, info.load_task(paths).ds if info.has_table else None)
    return Reply(row | info.settings, "\n".join([_table([row]), "", printable(roles_text(info.settings))]))


def list_tasks(args: Namespace) -> Reply:
    from tab_bench.data.tasks import select_tasks

    paths, rows = store_of(args), []
    if not paths.exists():
        warn(f"there is no store in {paths.base()}.")
    for desc in select_tasks(paths, args.tasks):
        info = desc.load_info(paths)
        has_arrays = any(paths.tasks_task(desc).glob("*.npy"))  # pytabkit's published stores leave them out
        rows.append(_row(info, info.load_task(paths, with_names=False).ds if has_arrays else None))
    return Reply(rows, _table(rows) if rows else "No tasks yet. Add some with `tab-bench import`.")


def _read_options(args: Namespace) -> ReadOptions:
    from tab_bench.data.importers.files import ReadOptions

    separator = "\t" if args.separator in ("tab", r"\t") else args.separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"--separator takes one character, or `tab`, not {separator!r}.")
    return ReadOptions(
        header=not args.no_header,
        separator=separator,
        decimal=args.decimal,
        date_order=args.date_order,
        missing=args.missing or ReadOptions.missing,
    )


def _row(info: TaskInfo, ds: DictDataset | None) -> dict[str, Any]:
    from tab_bench.data.arrays import count_missing

    return {
        "task": str(info.task_desc),
        "task_type": info.task_type,
        "n_samples": info.n_samples,
        "n_cont": info.tensor_infos["x_cont"].get_n_features(),
        "n_cat": info.tensor_infos["x_cat"].get_n_features(),
        "n_classes": info.get_n_classes(),
        "n_missing": None if ds is None else count_missing(ds),
        "n_rows_without_target": (info.more_info_dict or {}).get("n_rows_without_target", 0),
    }


def _table(rows: Sequence[dict[str, Any]]) -> str:
    numbers = ("n_samples", "n_cont", "n_cat", "n_classes", "n_missing")
    cells = [
        [row["task"], row["task_type"], *("-" if row[n] is None else f"{row[n]:,}" for n in numbers)] for row in rows
    ]
    return text_table(
        [["Task", "Type", "Rows", "Numeric", "Categorical", "Classes", "Missing cells"], *cells], n_left=2
    )


def _understood(task: Task) -> list[str]:
    def some(items: Sequence[Any]) -> str:
        return ", ".join(map(str, items[:20])) + (f" and {len(items) - 20:,} more" if len(items) > 20 else "") or "none"

    names = task.ds.names
    assert names
    categorical = [
        f"{name} ({count(len(levels), 'level')})" for name, levels in zip(names.x_cat, names.categories, strict=True)
    ]
    return [
        f"Target: {names.target}" + (f", with the classes {some(names.labels)}" if names.labels else ""),
        f"Numeric: {some(names.x_cont)}",
        f"Categorical: {some(categorical)}",
    ]
