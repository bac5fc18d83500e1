"""Importing several data sets from a server. One that fails does not stop the rest."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tab_bench.data.common import MAX_NAME_BYTES
from tab_bench.data.findings import read_findings
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import Task, TaskDescription, TaskInfo, add_to_collection, list_tasks
from tab_bench.errors import InputError, count, warn
from tab_bench.formatting.tables import printable
from tab_bench.importers.saving import require_room, save_tasks


@dataclass
class Imported:
    """`tasks` were stored now or before. The others are named by their ids, with the reasons."""

    tasks: list[TaskInfo] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)


class LeftOut(Exception):
    """A suite's own rules exclude this data set."""


class Batch:
    """`seen` is told of each task, while its rows are still in memory.

    With `replace`, data sets that the store has are fetched again, and keep their names.
    """

    def __init__(
        self,
        paths: Paths,
        source: str,
        collection: str | None,
        dry_run: bool = False,
        seen: Callable[[Task], None] | None = None,
        *,
        replace: bool = False,
    ) -> None:
        TaskDescription(source, "any")
        require_room(paths, source, collection)
        self.paths, self.source, self.dry_run, self._collection, self._seen = paths, source, dry_run, collection, seen
        self.replace = replace
        self._earlier: TaskInfo | None = None  # the stored task of the data set that is being fetched
        self._known = {desc: desc.load_info(paths) for desc in list_tasks(paths) if desc.task_source == source}

    def run(self, items: Mapping[str, tuple[dict[str, Any], Callable[[], Task]]]) -> Imported:
        """Each item has a label, the entries of `more_info_dict` that tell its task, and a way to fetch that."""
        done = Imported()
        for number, (label, (marks, fetch)) in enumerate(items.items(), 1):
            try:
                info = self._earlier = self._stored(marks)
                if info is None or self.replace:
                    if len(items) > 1:
                        print(f"{number} of {len(items)}: {printable(label)}", file=sys.stderr, flush=True)
                    info = self._store(fetch())
                elif self._seen:
                    findings = read_findings(self.paths.tasks_task(info.task_desc))
                    self._seen(dataclasses.replace(info.load_task(self.paths), findings=findings))
                done.tasks.append(info)
                if not self.dry_run:
                    add_to_collection(self.paths, self._collection, [info.task_desc])
            except LeftOut as reason:
                done.left_out[label] = str(reason)
            except InputError as error:
                if len(items) == 1:
                    raise InputError(f"{label}: {error}") from error
                done.failed[label] = str(error)
                warn(f"{label}: {error}")
        if done.failed and not done.tasks:
            raise InputError(f"none of the {count(len(items), 'data set')} could be imported.")
        return done

    def name(self, wanted: str, ending: object) -> TaskDescription:
        """Return a name that can be a folder, and that no other task of the source has."""
        if self._earlier:
            return self._earlier.task_desc
        name = "".join(char if char.isprintable() and char not in "/\\" else "_" for char in wanted).strip().lstrip(".")
        name = name.encode()[: MAX_NAME_BYTES - 30].decode(errors="ignore") or str(ending)
        while TaskDescription(self.source, name) in self._known:
            name += f"-{ending}"
        return TaskDescription(self.source, name)

    def _stored(self, marks: Mapping[str, Any]) -> TaskInfo | None:
        return next(
            (own for own in self._known.values() if all((own.more_info_dict or {}).get(k) == marks[k] for k in marks)),
            None,
        )

    def _store(self, task: Task) -> TaskInfo:
        save_tasks(self.paths, [task], dry_run=self.dry_run, replace=self._earlier is not None)
        self._known[task.task_info.task_desc] = task.task_info
        if self._seen:
            self._seen(task)
        return task.task_info


@contextmanager
def understanding(subject: str) -> Iterator[None]:
    """A reply of another shape is the server's fault, and no bug of ours to trace."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, StopIteration) as error:
        raise InputError(f"the server's {subject} is not as documented ({type(error).__name__}: {error}).") from error
