"""What the data checks found, as it is stored with a task."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.reading import reading
from tab_bench.fileio.yaml_files import dump_yaml, read_yaml

_FILE = "checks.yaml"


class Finding(NamedTuple):
    check: str  # id, leak, duplicates, constant, rare-class or same-table
    names: list[str]  # of the columns or tasks that it is about
    message: str


def read_findings(task_folder: Path) -> list[Finding]:
    if not (path := task_folder / _FILE).exists():
        return []
    with reading(path):
        return [Finding(str(own["check"]), list(own["names"]), str(own["message"])) for own in read_yaml(path)]


def write_findings(task_folder: Path, findings: Iterable[Finding]) -> None:
    write_file(task_folder / _FILE, dump_yaml([{**own._asdict(), "names": list(own.names)} for own in findings]))
