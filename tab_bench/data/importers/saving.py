"""The last step of every import: the data checks, and the store."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tab_bench.data.checks import Checker
from tab_bench.data.common import SplitType
from tab_bench.data.findings import Finding, write_findings
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import Task, TaskCollection, TaskInfo, add_to_collection, require_own_source, select_tasks
from tab_bench.errors import DamagedFileError, warn


def require_room(paths: Paths, source: str, collection: str | None) -> None:
    """Refuse what would stop an import half-way."""
    if collection is not None and paths.task_collection(collection).exists():
        TaskCollection.from_name(collection, paths)
    require_own_source(paths, source, is_abx=False)


def save_tasks(paths: Paths, tasks: Sequence[Task], collection: str | None = None, dry_run: bool = False) -> None:
    """Check the tasks, store those that differ from what is there, and add all of them to `collection`."""
    for source in {task.task_info.task_desc.task_source for task in tasks}:
        require_room(paths, source, collection)
    checker = Checker(paths)
    for task in tasks:
        task.findings = checker.check(task)
    if not dry_run:
        for task in tasks:
            _save_task(paths, task)
        add_to_collection(paths, collection, [task.task_info.task_desc for task in tasks])
    for task in tasks:
        for finding in task.findings or ():
            warn(f"{task.task_info.task_desc}: {finding.message}")


def check_stored(paths: Paths, patterns: Sequence[str], n_folds: int) -> dict[str, list[Finding]]:
    """Check stored tables again, and keep the findings with them if the store can be written."""
    checker, found = Checker(paths, n_folds), {}
    for desc in select_tasks(paths, patterns):
        if desc.is_abx(paths):
            continue
        if not desc.has_arrays(paths):
            warn(f"{desc} has no arrays to check.")
            continue
        found[str(desc)] = checker.check(desc.load_task(paths))
        with suppress(OSError):
            write_findings(paths.tasks_task(desc), found[str(desc)])
    return found


def _save_task(paths: Paths, task: Task) -> None:
    desc, old = task.task_info.task_desc, None
    with suppress(DamagedFileError):
        old = desc.load_info(paths) if desc.exists_task(paths) else None
    if old is not None:
        identity, same_rows = task.data_identity(), old.has_sizes_of(task.task_info)  # all that is known without arrays
        with suppress(DamagedFileError):
            same_rows = old.data_identity(paths) == identity
        if not same_rows:
            warn(f"{desc} now has other data. Results on its old rows are stale until `run --rerun` replaces them.")
        elif _inherit(paths, task, old):
            return
    task.save(paths)


def _inherit(paths: Paths, task: Task, old: TaskInfo) -> bool:
    """The same rows keep their splits, cap and credits, unless new ones are given. Tell whether nothing is new."""
    from tab_bench.data.arrays import describe_guides
    from tab_bench.data.importers.frame import choose_validation_guide

    new = task.task_info
    task.task_info = replace(
        old,
        default_split_idx=new.default_split_idx or old.default_split_idx,
        declares_test_rows=new.declares_test_rows or old.declares_test_rows,
        validation_guide=new.validation_guide,
        max_n_trainval=new.max_n_trainval or old.max_n_trainval,
        more_info_dict=(old.more_info_dict or {}) | (new.more_info_dict or {}),
    )
    with suppress(DamagedFileError):
        old.data_identity(paths, check=True)
        stored = old.load_task(paths).ds
        task.ds.guides = stored.guides | task.ds.guides
        if new.default_split_type == SplitType.RANDOM:  # this import declares no split
            task.task_info.validation_guide = old.validation_guide
        else:
            task.task_info.validation_guide = choose_validation_guide(task.task_info, task.ds)
        old.task_desc.check_descriptions(paths)
        return (task.task_info, task.ds.names, describe_guides(task.ds)) == (old, stored.names, old.guides)
    return False
