"""`names.yaml`: what a task's columns, categories and classes are called, and how its cells were read."""

from pathlib import Path
from typing import Any

from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.packed import canonical, plain
from tab_bench.fileio.yaml_files import dump_yaml, read_yaml
from tab_models.data.schema import ColumnNames

NAMES_FILE = "names.yaml"
_MOST_LISTED_LEVELS = 10_000  # every job would parse them


def write_names(folder: Path, names: ColumnNames, *, has_table: bool) -> None:
    write_file(folder / NAMES_FILE, dump_yaml(as_stored(names, has_table=has_table)))


def read_names(folder: Path) -> ColumnNames:
    """Levels that are only counted get their numbers as names."""
    stored = read_yaml(folder / NAMES_FILE)
    categories = [list(range(1, levels + 1)) if isinstance(levels, int) else levels for levels in stored["categories"]]
    readings = {name: shared["rule"] for shared in stored.get("readings", ()) for name in shared["columns"]}
    return ColumnNames(**stored | {"categories": categories, "readings": readings})


def as_stored(names: ColumnNames, *, has_table: bool) -> dict[str, Any]:
    """Beside a table, which has them all, a column's very many levels are only counted."""
    categories = [
        len(levels) if has_table and len(levels) > _MOST_LISTED_LEVELS else levels for levels in names.categories
    ]
    readings: dict[str, dict[str, Any]] = {}  # most columns are read alike
    for name, rule in sorted(names.readings.items()):
        readings.setdefault(canonical(rule), {"rule": rule, "columns": []})["columns"].append(name)
    return plain(vars(names) | {"categories": categories, "readings": list(readings.values())})
