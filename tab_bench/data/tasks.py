"""Tasks and collections of tasks, under pytabkit's names. numpy is imported only where arrays are touched."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tab_bench.data.common import SplitType, as_list, check_name, matching
from tab_bench.data.paths import Paths
from tab_bench.data.task_files import NAMES_FILE, Finding, read_findings, read_names
from tab_bench.data.task_kinds import TaskKind, kind_named, task_kinds
from tab_bench.errors import DamagedFileError, InputError, unknown, warn
from tab_bench.fileio.atomic import finish_replacement, waiting_replacements, write_file
from tab_bench.fileio.store_files import plain, reading, subfolders
from tab_bench.fileio.yaml_files import dump_yaml, parse_yaml, read_yaml
from tab_models.data.schema import ColumnNames, TaskType, TensorInfo

if TYPE_CHECKING:
    from tab_models.data.data import DictDataset

# pytabkit's code uses the first and its format page the second. The first wins: pytabkit rewrites only that one.
INFO_FILES = ("info.yaml", "task_info.yaml")
_DERIVED_INPUTS = ("table", "texts", "local_times")
_parsed = lru_cache(maxsize=1024)(parse_yaml)  # a command looks at a task several times


@dataclass(frozen=True, order=True)
class TaskDescription:
    """A task's address, written `source/name`."""

    task_source: str
    task_name: str

    def __post_init__(self) -> None:
        check_name("a source", self.task_source)
        check_name("a task", self.task_name)

    def __hash__(self) -> int:
        return hash(self.task_name)

    def __str__(self) -> str:
        return f"{self.task_source}/{self.task_name}"

    @classmethod
    def from_dict(cls, data: Mapping[str, str]) -> TaskDescription:
        return cls(data["task_source"], data["task_name"])

    def to_dict(self) -> dict[str, str]:
        return {"task_source": self.task_source, "task_name": self.task_name}

    def has_arrays(self, paths: Paths) -> bool:
        """pytabkit's published stores leave them out."""
        return any(paths.tasks_task(self).glob("*.npy"))

    def exists_task(self, paths: Paths) -> bool:
        return _info_file(paths, self) is not None

    def task_kind(self, paths: Paths) -> TaskKind:
        """A task that is absent counts as a table."""
        tables, *others = task_kinds()
        folder = paths.tasks_task(self)
        return next((kind for kind in others if (folder / kind.info_files[0]).exists()), tables)

    def load_info(self, paths: Paths) -> TaskInfo:
        return TaskInfo.load(paths, self)

    def load_task(self, paths: Paths) -> Task:
        return self.load_info(paths).load_task(paths)

    def check_descriptions(self, paths: Paths) -> None:
        """Raise `DamagedFileError` for an info file or the findings, even if loading the task would not read them."""
        folder = paths.tasks_task(self)
        for path in filter(Path.exists, (folder / name for name in info_file_names())):
            with reading(path):
                if (described := TaskDescription.from_dict(read_yaml(path)["task_desc"])) != self:
                    raise DamagedFileError(path, f"it describes another task, {described}")
        read_findings(folder)


@dataclass(frozen=True)
class ValidationGuide:
    """The times or groups that validation rows follow when the test rows are given."""

    split_type: str
    n_units: int  # the times or groups outside the test rows


@dataclass
class TaskInfo:
    """What is known about a task without its arrays."""

    task_desc: TaskDescription
    n_samples: int
    tensor_infos: dict[str, TensorInfo]
    default_split_idx: int | None = None
    more_info_dict: dict[str, Any] | None = None
    max_n_trainval: int | None = None
    guides: dict[str, dict[str, Any]] = field(default_factory=dict, kw_only=True, repr=False)  # by split type
    # An import was given the test rows. A `default_split_idx` from pytabkit or a script only offers them.
    declares_test_rows: bool = field(default=False, kw_only=True, repr=False)
    validation_guide: ValidationGuide | None = field(default=None, kw_only=True, repr=False)
    array_digests: dict[str, str] | None = field(default=None, kw_only=True, compare=False, repr=False)
    # Of the table's values, and of its file. A task that came as arrays has neither.
    table_digests: dict[str, str] = field(default_factory=dict, kw_only=True, compare=False, repr=False)
    table_file_digest: str | None = field(default=None, kw_only=True, compare=False, repr=False)
    # pytabkit's results name no data. When the rows are replaced, this maps each result's digest to the old rows'.
    earlier_results: dict[str, str] = field(default_factory=dict, kw_only=True, compare=False, repr=False)

    @property
    def task_kind(self) -> TaskKind:
        return kind_named("table")

    @property
    def task_type(self) -> str:
        return TaskType.CLASSIFICATION if self.get_n_classes() else TaskType.REGRESSION

    @property
    def kind(self) -> str:
        """`binary`, `multiclass` or `regression`."""
        return {0: "regression", 2: "binary"}.get(self.get_n_classes(), "multiclass")

    @property
    def split_types(self) -> list[str]:
        return [SplitType.RANDOM, *[SplitType.DEFAULT] * (self.default_split_idx is not None), *self.guides]

    @property
    def default_split_type(self) -> str:
        """What was declared at import: the given test rows, else time, else groups. Otherwise the random split."""
        if self.declares_test_rows and self.default_split_idx is not None:
            return SplitType.DEFAULT
        for split_type in (SplitType.TIME, SplitType.GROUP):
            if split_type in self.guides:
                return split_type
        return SplitType.RANDOM

    @property
    def has_weights(self) -> bool:
        return "weights" in (self.array_digests or {})

    def disowns(self, result_digest: str) -> bool:
        """Tell whether a result of pytabkit's is stale: it came from earlier rows, or ignores the weights."""
        return self.has_weights or result_digest in self.earlier_results

    def get_n_classes(self) -> int:
        return self.tensor_infos["y"].cat_sizes[0]

    def add_more_info(self, entries: Mapping[str, Any]) -> None:
        self.more_info_dict = {**(self.more_info_dict or {}), **entries}

    def has_sizes_of(self, other: TaskInfo) -> bool:
        return (self.n_samples, self.tensor_infos) == (other.n_samples, other.tensor_infos)

    def get_ds_size_gb(self) -> float:
        return 4 * self.n_samples * sum(info.get_n_features() for info in self.tensor_infos.values()) / 2**30

    @classmethod
    def from_ds(
        cls,
        task_desc: TaskDescription,
        ds: DictDataset,
        default_split_idx: int | None = None,
        more_info_dict: dict[str, Any] | None = None,
    ) -> TaskInfo:
        return cls(task_desc, len(ds), dict(ds.tensor_infos), default_split_idx, more_info_dict or {})

    @classmethod
    def load(cls, paths: Paths, task_desc: TaskDescription) -> TaskInfo:
        if not task_desc.exists_task(paths):
            raise unknown("task", str(task_desc), list_tasks(paths))
        return task_desc.task_kind(paths).load_info(paths, task_desc)

    @classmethod
    def read(cls, paths: Paths, task_desc: TaskDescription) -> TaskInfo:
        """Read the info file of a table."""
        path = _info_file(paths, task_desc) or paths.tasks_task(task_desc) / INFO_FILES[0]
        with reading(path):
            stored = _parsed(path.read_bytes())
            tensor_infos = {name: TensorInfo(**stored["tensor_infos"][name]) for name in ("x_cont", "x_cat", "y")}
            if not tensor_infos["y"].cat_sizes:
                raise InputError("it describes no target")
            for key, most in (("default_split_idx", stored["n_samples"]), ("max_n_trainval", sys.maxsize)):
                if stored.get(key) is not None and not (isinstance(stored[key], int) and 0 < stored[key] <= most):
                    raise InputError(f"{key} is {stored[key]!r}, which is no number of its rows")
            return cls(
                task_desc,
                int(stored["n_samples"]),
                tensor_infos,
                stored.get("default_split_idx"),
                copy.deepcopy(stored.get("more_info_dict") or {}),
                stored.get("max_n_trainval"),
                guides={
                    name: {"digest": str(own["digest"]), "n": int(own["n"])}
                    for name, own in stored.get("guides", {}).items()
                    if name in SplitType.ALL
                },
                declares_test_rows=_declares_test_rows(stored, path.parent),
                validation_guide=_validation_guide(stored),
                array_digests=copy.copy(stored.get("array_digests")),
                table_digests=dict(stored.get("table_digests", {})),
                table_file_digest=stored.get("table_file_digest"),
                earlier_results=dict(stored.get("earlier_results", {})),
            )

    def save(self, paths: Paths) -> None:
        paths.prepare_for_writing()
        self.write_info_files(paths.tasks_task(self.task_desc))

    def load_names(self, paths: Paths) -> ColumnNames | None:
        """Return None for a task that came without names."""
        folder = paths.tasks_task(self.task_desc)
        if not self.table_digests and not (folder / NAMES_FILE).exists():
            return None
        with reading(folder / NAMES_FILE):
            names = read_names(folder)
            if names.fits(self.tensor_infos):
                # pytabkit drops our keys when it rewrites a task, and then the table does not count.
                return names if self.table_digests else dataclasses.replace(names, timestamps=[], texts=[])
            if self.array_digests:
                raise InputError("the names do not fit the task's columns")
        return None  # pytabkit has put another table here

    def load_task(self, paths: Paths, *, with_names: bool = True) -> Task:
        """Without names, the task also comes without its table."""
        from tab_bench.data.table_file import open_table
        from tab_bench.data.task_files import read_arrays

        folder = paths.tasks_task(self.task_desc)
        names = self.load_names(paths) if with_names else None
        ds = read_arrays(
            folder, self.n_samples, self.tensor_infos, guides=self.guides, optional=self.array_digests or ()
        )
        ds.names = names
        if names and self.table_digests:
            ds.table = open_table(folder)
        return Task(self, ds)

    def data_identity(self, paths: Paths, *, check: bool = False) -> dict[str, Any]:
        """Return what tells these rows from any others. With `check`, the files must agree with what was imported."""
        digests = self._checked_digests(paths) if check or not self.array_digests else self.array_digests
        return {"n_samples": self.n_samples, **digests, **self.table_digests}

    def with_digests_of(self, ds: DictDataset) -> TaskInfo:
        from concurrent.futures import ThreadPoolExecutor

        from tab_bench.data.table_file import table_digests
        from tab_bench.data.task_files import array_digests

        with ThreadPoolExecutor(1) as pool:
            of_table = pool.submit(table_digests, ds)
            return dataclasses.replace(self, array_digests=array_digests(ds), table_digests=of_table.result())

    def _checked_digests(self, paths: Paths) -> dict[str, str]:
        from tab_bench.data.table_file import TABLE_FILE, file_digest
        from tab_bench.data.task_files import ARRAY_NAMES, array_digests, check_array, describe_guides

        folder, ds = paths.tasks_task(self.task_desc), self.load_task(paths, with_names=False).ds
        digests = array_digests(ds)
        expected = self.array_digests or digests
        changed = [f"{name}.npy" for name in digests if expected.get(name) != digests[name]]
        changed += [f"{name}.npy" for name, guide in describe_guides(ds).items() if guide != self.guides[name]]
        if self.table_file_digest and file_digest(folder) != self.table_file_digest:
            changed.append(TABLE_FILE)
        if changed:
            message = "its values have changed since the import. Import the table again."
            raise DamagedFileError(folder / changed[0], message)
        for name in ARRAY_NAMES:
            with reading(folder / f"{name}.npy"):
                check_array(ds, name)
        return digests

    def write_info_files(self, folder: Path) -> None:
        for name, content in self._files().items():
            write_file(folder / name, dump_yaml(plain(content)))

    def _files(self) -> dict[str, dict[str, Any]]:
        content: dict[str, Any] = {
            "task_desc": self.task_desc.to_dict(),
            "n_samples": self.n_samples,
            "tensor_infos": {name: info.to_dict() for name, info in self.tensor_infos.items()},
            "default_split_idx": self.default_split_idx,
            "more_info_dict": self.more_info_dict or {},
            "max_n_trainval": self.max_n_trainval,
        }
        if self.default_split_idx is not None:
            content["declares_test_rows"] = self.declares_test_rows
        if self.validation_guide is not None:
            content["validation_guide"] = asdict(self.validation_guide)
        ours = ("array_digests", "table_digests", "table_file_digest", "earlier_results", "guides")
        return dict.fromkeys(INFO_FILES, content | {key: getattr(self, key) for key in ours if getattr(self, key)})


@dataclass
class Task:
    """A task with its rows."""

    task_info: TaskInfo
    ds: DictDataset
    dropped: list[str] = field(default_factory=list, kw_only=True)  # what its import left out
    findings: list[Finding] | None = field(default=None, kw_only=True)  # of the data checks, if they ran

    def save(self, paths: Paths, *, replace: bool = False) -> None:
        """Write the task as a whole. If other rows have its name, `replace` sets those aside; else it is refused."""
        kind_named("table").save_task(paths, self, replace=replace)


@dataclass
class TaskCollection:
    """A named list of tasks."""

    coll_name: str
    task_descs: list[TaskDescription]

    @classmethod
    def from_name(cls, coll_name: str, paths: Paths) -> TaskCollection:
        path = paths.task_collection(coll_name)
        if not path.exists():
            raise unknown("collection", coll_name, list_collections(paths))
        with reading(path):
            return cls(coll_name, [TaskDescription.from_dict(entry) for entry in read_yaml(path)["task_descs"]])

    @classmethod
    def from_source(cls, task_source: str, paths: Paths) -> TaskCollection:
        if not paths.task_source(task_source).is_dir():
            raise unknown("source", task_source, subfolders(paths.tasks()))
        descs = [desc for desc in list_tasks(paths) if desc.task_source == task_source]
        return cls(task_source, sorted(descs, key=lambda desc: desc.task_name.lower()))

    def load_infos(self, paths: Paths) -> list[TaskInfo]:
        return [desc.load_info(paths) for desc in self.task_descs]

    def save(self, paths: Paths) -> None:
        path = paths.task_collection(self.coll_name)
        paths.prepare_for_writing()
        write_file(path, dump_yaml({"coll_name": self.coll_name, "task_descs": [d.to_dict() for d in self.task_descs]}))


def add_to_collection(paths: Paths, name: str | None, descs: Iterable[TaskDescription]) -> None:
    if name is not None:
        members = TaskCollection.from_name(name, paths).task_descs if paths.task_collection(name).exists() else []
        TaskCollection(name, list(dict.fromkeys([*members, *descs]))).save(paths)


def finish_imports(paths: Paths) -> None:
    """An import that is killed between its two renames leaves the task's place empty. Put the new task there."""
    for new in waiting_replacements(paths.tasks()):
        try:
            with reading(new):
                described = next(new / name for name in info_file_names() if (new / name).is_file())
                desc = TaskDescription.from_dict(read_yaml(described)["task_desc"])
        except DamagedFileError:  # another process has just moved it
            continue
        try:
            finish_replacement(new, paths.tasks_task(desc))
        except OSError as error:
            if not paths.tasks_task(desc).exists():
                warn(f"the import of {desc} was interrupted, and cannot be finished: {error.strerror}.")


def list_tasks(paths: Paths) -> list[TaskDescription]:
    finish_imports(paths)
    descs = (TaskDescription(s, name) for s in subfolders(paths.tasks()) for name in subfolders(paths.task_source(s)))
    return [desc for desc in descs if desc.exists_task(paths)]


def require_source_of(kind: TaskKind, paths: Paths, source: str) -> None:
    """pytabkit fails on a source that has any task but tables, so kinds never share one."""
    for name in subfolders(paths.task_source(source)):
        desc = TaskDescription(source, name)
        found = desc.task_kind(paths)
        if found is not kind and desc.exists_task(paths):
            raise InputError(
                f"the source {source!r} has the {found.title} task {name}, so for pytabkit's sake it takes no "
                f"{kind.title} task. Name another with --source (source=)."
            )


def info_file_names() -> list[str]:
    return [name for kind in task_kinds() for name in kind.info_files]


def list_collections(paths: Paths) -> list[str]:
    return sorted(path.stem for path in paths.task_collections().glob("[!.]*.yaml"))


def select_tasks(paths: Paths, patterns: str | Iterable[str] | None) -> list[TaskDescription]:
    """Return the tasks named by collections, `source/name`, bare names and globs; all if nothing is named."""
    by_name = {str(desc): desc for desc in list_tasks(paths)}
    names, collections = list(by_name), list_collections(paths)
    selected: dict[TaskDescription, None] = {}
    for pattern in as_list(patterns):
        if pattern in collections:
            if not (found := TaskCollection.from_name(pattern, paths).task_descs):
                raise InputError(f"the collection {pattern!r} is empty.")
        elif "/" in pattern:
            found = [by_name[name] for name in matching(pattern, names)]
        else:
            found = [desc for desc in by_name.values() if matching(pattern, [desc.task_name])]
            if sum(desc.task_name == pattern for desc in found) > 1:
                raise InputError(f"{pattern!r} could be {' or '.join(map(str, found))}. Name its source too.")
            found += [
                d for name in matching(pattern, collections) for d in TaskCollection.from_name(name, paths).task_descs
            ]
        if not found:
            raise unknown("task or collection", pattern, [*collections, *names])
        selected |= dict.fromkeys(found)
    return list(selected or by_name.values())


def _info_file(paths: Paths, desc: TaskDescription) -> Path | None:
    folder = paths.tasks_task(desc)
    if not folder.exists():
        finish_imports(paths)
    return next((folder / name for name in info_file_names() if (folder / name).is_file()), None)


def _declares_test_rows(stored: Mapping[str, Any], folder: Path) -> bool:
    if stored.get("default_split_idx") is None:
        return False
    # Where the file does not say, an import shows by its digests and names. pytabkit writes neither.
    was_imported = bool(stored.get("array_digests")) and (folder / NAMES_FILE).exists()
    return bool(stored.get("declares_test_rows", was_imported))


def _validation_guide(stored: Mapping[str, Any]) -> ValidationGuide | None:
    entry = stored.get("validation_guide")
    if entry is None:
        return None
    if entry["split_type"] not in stored.get("guides", {}):
        raise InputError(f"its validation rows follow the {entry['split_type']}, which it does not have")
    return ValidationGuide(entry["split_type"], int(entry["n_units"]))


def rows_identity(paths: Paths, info: TaskInfo) -> dict[str, Any]:
    """Return the part of a task's identity that says which rows it has, whatever models derive from them."""
    return {key: value for key, value in info.data_identity(paths).items() if key not in _DERIVED_INPUTS}
