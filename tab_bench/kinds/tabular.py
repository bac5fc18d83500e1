"""Tables, from which models learn a target."""

from tab_bench.data.paths import Paths
from tab_bench.data.task_files import INFO_FILES
from tab_bench.data.task_kinds import TaskKind
from tab_bench.data.tasks import Task, TaskDescription, TaskInfo


class TabularKind(TaskKind):
    name = "table"
    title = "tabular"
    info_files = INFO_FILES
    has_splits = True
    units = "rows"

    def load_info(self, paths: Paths, desc: TaskDescription) -> TaskInfo:
        return TaskInfo.read(paths, desc)

    def save_task(self, paths: Paths, task: Task, *, replace: bool) -> None:
        from tab_bench.importers.replacing import write_task  # workers and `status` only read tasks

        write_task(paths, task, replace=replace)


KIND = TabularKind()
